"""What NVRTC makes of the kernels that Cubelet's own algorithms launch on a large GPU."""

import re

import numpy as np
import pytest

pytest.importorskip("cuda.bindings")

import cubelet as cb
from cubelet.backends.cuda.compiler import CudaCompiler
from cubelet.runtime.contract.watchers import Watcher, watching
from tests.backends.cuda.test_aliasing import two_steps
from tests.backends.cuda.test_compiler import ptx_of
from tests.reductions.cases import posing_sim


def launches(function, shape, dtype=cb.f32, **options):
    """The definition of each kernel that a call would launch. None of them runs."""
    found = []

    class Listing(Watcher):
        defers = True

        def launching(self, client, kernel, *_):
            found.append(kernel.definition)

    x = cb.empty(shape, dtype, device=posing_sim("large GPU"))
    with watching(Listing()):
        function(x, **options)
    return found


def ptx(definition):
    binary = CudaCompiler("compute_90").compile(definition, {}).binary
    return binary.decode().partition(".entry")[2]


def wide_loads(code):
    return len(re.findall(r"ld\.global(\.nc)?\.v4\.[a-z]32", code))


@pytest.mark.parametrize(
    ("length", "dtype", "shuffles"), [(33, cb.f32, 2), (200, cb.bf16, 3), (511, cb.f32, 4)]
)
def test_short_and_odd_rows_have_teams_and_16_byte_loads(length, dtype, shuffles):
    (code,) = map(ptx, launches(cb.sum, (4096, length), dtype, axis=1))
    assert wide_loads(code) and code.count("shfl.sync") == shuffles
    assert "vote" not in code and ".local" not in code


@pytest.mark.parametrize("length", [1001, 32768])
def test_a_scan_of_many_rows_is_one_pass_of_16_byte_loads_and_stores(length):
    (code,) = map(ptx, launches(cb.cumsum, (4096, length), axis=1))
    assert wide_loads(code) and re.search(r"st\.global\.v4\.[a-z]32", code)


def test_the_best_8_are_found_in_registers_by_at_most_two_launches():
    assert len(launches(cb.topk, (1, 1 << 24), k=8)) <= 2
    (code,) = map(ptx, launches(cb.topk, (4096, 4096), k=8))
    assert wide_loads(code) and ".local" not in code


def test_a_second_load_starts_before_the_first_ones_arithmetic():
    code = ptx_of(two_steps[1, 8].task(*np.ones((4, 8), np.float32)))
    order = re.findall(r"ld\.global\.\w+|sqrt\.rn|st\.global\.f32", code)
    assert order[:3] == ["ld.global.nc", "ld.global.nc", "sqrt.rn"]
