"""What WGSL lacks or gets wrong, and the dialect makes up for."""

import numpy as np
import pytest

import cubelet as cb
from tests.reductions.cases import put
from tests.stdlib.test_maths import FAMILIES, check_accuracy, public
from tests.support import needs, run, run_script


@cb.kernel
def add(x, y, out):
    i = cb.ABSOLUTE_POS
    out[i] = x[i] + y[i]


def test_users_names_stay_out_of_the_shader(client):
    @cb.kernel
    def main(filter, target, α):
        ref, double, _ = filter[0], α * 2, 1
        target[0] = ref + double + _

    arguments = np.int32([4]), np.int32([0]), 3
    assert run(client, main.forall(1), *arguments) == 11
    source = main.forall(1).task(*arguments).compile("wgpu").source
    assert not any(name in source for name in ("filter", "target", "double", "α"))  # noqa: RUF001


@pytest.mark.parametrize("dtype", [cb.f16, cb.bf16, cb.f32, cb.f64])
def test_constants_that_wgsl_cannot_spell_are_stored(client, dtype):
    needs(client, dtype)
    tiny = float(np.ones(1, f"u{dtype.itemsize}").view(dtype.dtype)[0])
    values = (np.inf, -np.inf, np.nan, -0.0, tiny, dtype.max, dtype.min)

    @cb.kernel
    def store(out):
        for k, value in enumerate(values):
            out[0, k] = value
        for k in range(len(values)):
            out[1, k] = values[k]

    out = run(client, store.forall(1), np.ones((2, len(values)), dtype.dtype))
    assert out.tobytes() == np.array([values] * 2, dtype.dtype).tobytes()


def test_division_by_a_known_zero_gives_what_it_does_at_run_time(client):
    @cb.kernel
    def divide(x, out):
        out[0], out[1], out[2] = x[0] / 0, 0 / x[1], x[1] / x[1]

    out = run(client, divide.forall(1), np.float32([-2, 0]), np.zeros(3, np.float32))
    np.testing.assert_array_equal(out, [-np.inf, np.nan, np.nan])


@pytest.mark.parametrize("dtype", [cb.bool_, cb.i8, cb.u16])
def test_a_narrow_store_leaves_the_rest_of_its_word(client, dtype):
    @cb.kernel
    def interleave(x, even, odd):
        i = cb.ABSOLUTE_POS
        if i % 2:
            odd[i // 2] = x[i]
        else:
            even[i // 2] = x[i]

    x = np.random.default_rng(0).integers(-3, 3, 1002).astype(dtype.dtype)
    out = np.ones(1006, dtype.dtype)
    run(client, interleave.forall(x.size), x, out[1:-3:2], out[2:-3:2])
    np.testing.assert_array_equal(out, np.r_[True, x, True, True, True])


@pytest.mark.parametrize("dtype", [np.int8, np.int32, np.uint32])
def test_a_widened_integer_compares_rightly_with_constants(client, dtype):
    needs(client, cb.i64)

    def compare(v):
        return v < 5, v <= 0, v > 0, v >= -3, v == -3

    @cb.kernel
    def widen(x, out):
        for k, truth in enumerate(compare(cb.i64(x[cb.ABSOLUTE_POS]))):
            out[k, cb.ABSOLUTE_POS] = truth

    x = np.array([0, 5, -3, 1, -128]).astype(dtype)
    out = run(client, widen.forall(5), x, np.zeros((5, 5), bool))
    np.testing.assert_array_equal(out, compare(x.astype(np.int64)))


def test_one_array_may_be_every_argument(client):
    x = cb.asarray(np.float32([1, 2]), device=client)
    add.forall(2)(x, x, x)
    assert x.numpy().tolist() == [2, 4]


def test_one_half_of_an_array_may_be_written_from_the_other(client):
    x = cb.asarray(np.arange(10, dtype=np.float32), device=client)
    add.forall(5)(x[:5], x[4::-1], x[5:])
    assert x.numpy().tolist() == [0, 1, 2, 3, 4, 4, 4, 4, 4, 4]


def test_a_store_is_seen_through_an_overlapping_argument(client):
    @cb.kernel
    def relay(first, counts, second):
        before = second[0]
        first[1] = before + 1
        cb.atomic_add(counts, 1, 10)
        first[0] = second[0]

    x = cb.asarray(np.float32([0, 5]), device=client)
    relay.forall(1)(x, x, x[1:])
    assert x.numpy().tolist() == [16, 16]


@cb.kernel
def churn(out, outer, inner):
    state = cb.u32(1)
    for _ in range(outer):
        for _ in range(inner):
            state = state * 1664525 + 1013904223
    out[cb.ABSOLUTE_POS] = state


@pytest.mark.parametrize(("outer", "inner"), [(1, 70_000), (300, 300)])
def test_a_loop_that_the_driver_cuts_short_is_an_error(client, outer, inner):
    needs(client, "max_loop_iterations")
    out = np.zeros(3, np.uint32)
    with pytest.raises(cb.LaunchError, match=r"'churn' short.* 65535 iterations"):
        run(client, churn.forall(3), out, outer, inner)
    state = 1
    for _ in range(60_000):
        state = (state * 1664525 + 1013904223) % 2**32
    assert run(client, churn.forall(3), out, 2, 30_000).tolist() == [state] * 3


def test_a_long_sum_neither_stalls_nor_runs_out_of_iterations(client):
    ones = put(np.broadcast_to(np.float32(1), (2**25, 2)), client)
    assert cb.sum(ones, 0).numpy().tolist() == [2**25] * 2


def test_the_padding_of_a_partial_plane_runs_no_loop(client):
    @cb.kernel
    def count_up(start, out):
        k = start[cb.CUBE_POS]
        while k != 3:
            cb.sync_cube()
            k += 2
        out[cb.UNIT_POS] = k

    assert run(client, count_up[1, 11], np.int32([1]), np.zeros(11, np.int32)).tolist() == [3] * 11


def test_print_is_refused_with_its_line():
    @cb.kernel
    def chatty(x):
        print(x[0])

    with pytest.raises(cb.KernelCompileError, match=r"(?s)print\(x\[0\]\).*wgpu has no print"):
        chatty.forall(1).task(np.ones(1, np.float32)).compile("wgpu")


def test_a_type_that_the_adapter_lacks_is_refused_by_name(core_client):
    @cb.kernel
    def widen(x):
        x[0] = cb.i64(x[0]) * x[1] >> 32

    with pytest.raises(cb.KernelCompileError, match="'x' holds f64, which this wgpu adapter lacks"):
        run(core_client, add.forall(1), np.ones(1), np.ones(1), np.ones(1))
    with pytest.raises(cb.KernelCompileError, match=r"(?s)cb\.i64\(x\[0\]\).*computes in i64"):
        run(core_client, widen.forall(1), np.ones(2, np.int32))


def test_without_subgroups_each_unit_is_a_plane(core_client):
    @cb.kernel
    def alone(out):
        i = cb.ABSOLUTE_POS
        out[i, 0], out[i, 1], out[i, 2] = cb.PLANE_DIM, cb.PLANE_POS, cb.plane_elect()
        out[i, 3], out[i, 4] = cb.plane_sum(i + 5), cb.plane_exclusive_sum(i + 5)

    assert not core_client.properties.has_plane_ops
    out = run(core_client, alone[1, 3], np.zeros((3, 5), np.int32))
    assert out.tolist() == [[1, i, 1, i + 5, 0] for i in range(3)]


def test_compiling_needs_no_wgpu_py_and_a_launch_says_what_to_install():
    output = run_script("""
        import sys
        sys.modules["wgpu"] = None
        import numpy as np
        import cubelet as cb

        @cb.kernel
        def total(x):
            x[0] = cb.plane_sum(x[1])

        task = total[1, 8].task(np.ones(2, np.float32))
        print(["subgroupAdd" in task.compile(target).source for target in ("wgpu", "wgpu:core")])
        try:
            cb.client("wgpu")
        except cb.DeviceError as error:
            print(error)
    """)
    assert (
        output
        == '[True, False]\nwgpu needs wgpu-py: pip install ".[wgpu]", in a clone of Cubelet\n'
    )


def test_unknown_targets_and_options_are_refused():
    task = add.forall(1).task(*np.ones((3, 1), np.float32))
    with pytest.raises(ValueError, match="unknown target 'wgpu:metal'"):
        task.compile("wgpu:metal")
    with pytest.raises(ValueError, match="unknown options for wgpu: fast"):
        task.compile("wgpu", {"fast": True})


def test_a_hundred_early_exits_in_a_row_are_all_taken(client):
    @cb.func
    def position(value):
        for k in cb.unroll(range(100)):
            if value == 3 * k:
                return k
        return -1

    @cb.kernel
    def locate(x, out):
        i = cb.ABSOLUTE_POS
        out[i] = found = position(x[i])
        for k in cb.unroll(range(100)):
            if found == k:
                return
        out[i] = -2

    out = run(client, locate.forall(5), np.int32([0, 150, 255, 297, 1]), np.zeros(5, np.int32))
    assert out.tolist() == [0, 50, 85, 99, -2]


def test_nesting_that_the_driver_would_ignore_is_refused(client):
    needs(client, "max_loop_iterations")

    @cb.func
    def descend(x, levels):
        for k in cb.unroll(range(8)):
            if x[k] == levels:
                return
        if levels:
            descend(x, levels - 1)
        x[0] = levels

    @cb.kernel
    def deep(x):
        descend(x, 10)

    with pytest.raises(cb.KernelCompileError, match="nest over 72 deep"):
        run(client, deep.forall(1), np.zeros(8, np.int32))


def test_a_long_chain_of_arithmetic_on_scalars_compiles(client):
    def mix(state):
        for _ in cb.unroll(range(64)):
            state = (state ^ (state >> 3)) * 5 & 0xFFFF
        return state

    @cb.kernel
    def decide(seed, out):
        if mix(seed) % 2:
            out[0] = 1

    for seed in (1, 2, 3):
        assert run(client, decide.forall(1), seed, np.zeros(1, np.int32)) == mix(seed) % 2


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("family", FAMILIES)
def test_maths_is_as_accurate_as_on_the_cpu(client, family, dtype):
    needs(client, dtype)
    if not client.server.compiler.features.llvmpipe:
        pytest.skip("the adapter may lack subnormals and exact division")
    check_accuracy(client, public, family, dtype)


def test_doubles_round_rightly_on_a_processor_without_avx512(client):
    needs(client, cb.f64)
    script = """
        import numpy as np
        import cubelet as cb

        @cb.kernel
        def rounded(x, out):
            i = cb.ABSOLUTE_POS
            for k, function in enumerate((cb.rint, cb.trunc, cb.floor, cb.ceil)):
                out[k, i] = function(x[i])

        sizes = [0, 0.3, 0.5, 0.49999999999999994, 1.5, 2.5, 2**31 + 0.5, 2**51 + 0.5, 2**51 + 1.5]
        x = np.outer([1, -1], [*sizes, 2**52 + 1, 1e300, np.inf]).ravel()
        out = cb.empty((4, x.size), cb.f64, device="wgpu")
        rounded.forall(x.size)(cb.asarray(x, device="wgpu"), out)
        expected = np.array([f(x) for f in (np.rint, np.trunc, np.floor, np.ceil)])
        np.testing.assert_array_equal(out.numpy().view(np.int64), expected.view(np.int64))
        """
    run_script(script, env={"GALLIUM_OVERRIDE_CPU_CAPS": "avx"})


def test_the_working_float_is_f32_with_no_float_argument(client):
    @cb.kernel
    def third(n, out):
        out[0] = cb.bitcast(n / 3, cb.i32)

    out = run(client, third.forall(1), 6, np.zeros(1, np.int32))
    assert out.view(np.float32)[0] == pytest.approx(2.0)


def test_a_64_bit_atomic_that_the_adapter_lacks_is_refused(client):
    from cubelet.backends.wgpu.compiler import WgslCompiler
    from cubelet.backends.wgpu.features import Features

    @cb.kernel
    def count(total):
        cb.atomic_add(total, 0, 1)

    task = count.forall(1).task(np.zeros(1, np.int64))
    with pytest.raises(cb.KernelCompileError, match=r"(?s)cb\.atomic_add.*no 64-bit atomics"):
        task.compile(WgslCompiler(Features(int64=True)))
