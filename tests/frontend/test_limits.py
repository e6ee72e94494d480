"""Each stated limit is refused by name and value. What lies just inside it works."""

import tracemalloc

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import define, expand, kernel_of
from tests.support import run

HELPERS = """
    @cb.func
    def down(v, n):
        if v < 0:
            return 0
        return v if n == 0 else down(v + 1, n - 1)

    @cb.func
    def fibonacci(n):
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def until(v):
        return 0 if v == 0 else until(v - 1)

    def forever(n):
        return forever(n + 1)
"""


def chain(branches):
    return "if x[0] == 0: x[0] = 1\n" + "".join(
        f"elif x[0] == {k}: x[0] = {k + 1}\n" for k in range(1, branches)
    )


def kernel_with_helpers(body):
    helpers = {name: value for name, value in define(HELPERS).items() if name[0] != "_"}
    return kernel_of(body, **helpers)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("for k in cb.unroll(range(10**12)): x[0] += k", "over 65,536 unrolled iterations"),
        ("v = [k for k in range(10**12)]", "over 65,536 unrolled iterations"),
        (
            "for i in cb.unroll(range(900)):\n  for j in cb.unroll(range(900)): pass",
            r"over 65,536 unrolled iterations \(about 810,900\)",
        ),
        ("v = sum(range(10**12))", "over 65,536 unrolled iterations"),
        ("v = sorted(range(10**12))", "over 65,536"),
        ("v = [j for k in range(300) for j in range(300)]", "over 65,536 unrolled iterations"),
        ("x[0] = fibonacci(60)", "over 65,536"),
        ("v = (0,) * 10**12", "over 65,536"),
        ("v = 10**10**10", "over 65536 bits"),
        ("v = 1 << 10**12", "over 65536 bits"),
        ("x[0] = down(x[0], 64)", "nested over 64 deep"),
        ("x[0] = until(x[0])", "nested over 64 deep"),
        (chain(65), "nested over 64 deep"),
        ("x[0] = forever(0)", "nested too deeply"),
    ],
    ids=lambda text: text[:40],
)
@pytest.mark.slow
def test_a_limit_is_refused_by_name(body, message):
    with pytest.raises(cb.KernelCompileError, match=message) as caught:
        expand(kernel_with_helpers(body), np.zeros(1, np.int32))
    assert caught.value.location is not None


def test_blocks_nested_past_the_limit_are_refused_in_little_memory():
    kernel = kernel_of(chain(150))
    tracemalloc.start()
    try:
        with pytest.raises(cb.KernelCompileError, match="branches and loops are nested over 64"):
            expand(kernel, np.zeros(1, np.int32))
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()


def test_the_deepest_branches_that_are_allowed_work(device):
    assert run(device, kernel_of(chain(64))[1, 1], np.int32([60]))[0] == 61


@pytest.mark.parametrize("device", ["cpu", "sim"])
def test_the_deepest_helpers_and_long_expressions_fit_on_pythons_stack(device):
    kernel = kernel_with_helpers("x[0] = down(x[0], 63)\nv = x[0]\nx[0] = v" + " + v" * 599)
    assert run(device, kernel[1, 1], np.int32([60]))[0] == 123 * 600


def test_the_most_unrolled_iterations_that_are_allowed_work():
    kernel = kernel_of("n = 0\nfor k in cb.unroll(range(65_536)): n += 1\nx[0] = n")
    assert run("sim", kernel[1, 1], np.int32([0]))[0] == 65_536


@pytest.mark.parametrize("space", ["shared", "local"])
def test_memory_past_the_devices_limit_is_refused_before_it_is_taken(device, space):
    kernel = kernel_of(f"m = cb.{space}(cb.f32, (10**6, 10**6))\nm[0, 0] = 1\nx[0] = m[0, 0]")
    limit = getattr(device.properties, f"max_{space}_memory")
    with pytest.raises(cb.LaunchError, match=f"{limit}|{limit:,}"):
        run(device, kernel[1, 1], np.int32([0]))
