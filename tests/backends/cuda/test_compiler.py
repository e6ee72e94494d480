"""What NVRTC makes of generated code, and the parts of the language that CUDA does its own way."""

import re

import numpy as np
import pytest

import cubelet as cb
from tests.support import run

pytest.importorskip("cuda.bindings")


@cb.kernel
def saxpy(a: cb.f32, x, y):
    i = cb.ABSOLUTE_POS
    y[i] = a * x[i] + y[i]


@cb.kernel
def row_sums(x, out):
    row = cb.CUBE_POS * (cb.CUBE_DIM // cb.PLANE_DIM) + cb.PLANE_POS
    if row >= x.shape[0]:
        return
    total = 0.0
    for column in range(cb.UNIT_POS_PLANE, x.shape[1], cb.PLANE_DIM):
        total += x[row, column].sum()
    total = cb.plane_sum(total)
    if cb.UNIT_POS_PLANE == 0:
        out[row] = total


def aligned(shape, dtype):
    flat = np.zeros(np.prod(shape) + 16, dtype)
    return flat[-flat.ctypes.data % 16 // flat.itemsize :][: np.prod(shape)].reshape(shape)


def saxpy_task():
    return saxpy.forall(100).task(2.0, *[np.zeros(100, np.float32)] * 2)


def ptx_of(task):
    """The kernel itself, without the functions that it calls."""
    return task.compile("cuda:compute_90").binary.decode().partition(".entry")[2]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90"])
def test_a_cubin_needs_no_gpu(architecture):
    compiled = saxpy_task().compile(f"cuda:{architecture}")
    assert compiled.binary.startswith(b"\x7fELF")
    assert "__global__ void" in compiled.source


def test_unknown_architectures_and_options_are_refused():
    with pytest.raises(ValueError, match=r"'sm_35'.*sm_90"):
        saxpy_task().compile("cuda:sm_35")
    with pytest.raises(ValueError, match="fast"):
        saxpy_task().compile("cuda", {"fast": True})


def test_saxpy_indexes_in_32_bits():
    ptx = ptx_of(saxpy_task())
    assert "fma.rn.f32" in ptx
    assert not re.search(r"(setp\.\w+|mul\.lo|mad\.lo)\.[su]64", ptx)


@pytest.mark.parametrize(("dtype", "size"), [(np.float32, 4), (np.float16, 8)])
def test_a_row_sum_has_wide_loads_shuffles_and_no_local_memory(dtype, size):
    x, out = cb.vectorized(aligned((8, 512), dtype), size), np.zeros(8, np.float32)
    ptx = ptx_of(row_sums[1, 256].task(x, out))
    assert set(re.findall(r"ld\.global\.nc\.(v\d\.)?[a-z](\d+)", ptx)) == {("v4.", "32")}
    assert ptx.count("shfl.sync") == 5
    assert "vote" not in ptx and ".local" not in ptx
    assert ("cvt.f32.f16" in ptx) == (dtype is np.float16)


def test_profilers_see_the_python_lines_of_the_kernel_that_ran():
    def here(x):
        x[0] = 1

    def there(x):
        x[0] = 1

    there.__name__ = here.__name__
    for function in (here, there):
        ptx = cb.kernel(function).forall(1).task(np.zeros(9)).compile("cuda:compute_80").binary
        file = re.search(rb'\.file\s+(\d+) "[^"]*test_compiler\.py"', ptx)[1].decode()
        assert re.search(rf"\.loc\s+{file} {function.__code__.co_firstlineno + 1} ", ptx.decode())


def test_any_name_and_path_stay_text(gpu, tmp_path):
    path = tmp_path / 'é "*\\\n??/'.strip("/") / "kernel.py"
    path.parent.mkdir()
    path.write_text("def float_λ(__syncthreads):\n    __syncthreads[0] = 3\n", encoding="utf-8")
    namespace = {}
    exec(compile(path.read_text("utf-8"), str(path), "exec"), namespace)
    assert run(gpu, cb.kernel(namespace["float_λ"]).forall(1), np.zeros(1))[0] == 3


def test_all_the_shared_memory_of_the_card_can_be_used(gpu):
    size = gpu.properties.max_shared_memory

    @cb.kernel
    def ends(out, extra: cb.Comptime[int]):
        odd = cb.shared(cb.u8, size - 16 + extra)
        wide = cb.shared(cb.f64, 2)
        odd[-1], wide[1] = 7, 0.5
        cb.sync_cube()
        while out[0] == 0:
            out[0] = odd[-1] + wide[1]
            cb.sync_cube()

    assert size > 48 << 10
    assert run(gpu, ends[1, 1], np.zeros(1), 0)[0] == 7.5
    with pytest.raises(cb.LaunchError, match=str(size)):
        run(gpu, ends[1, 1], np.zeros(1), 1)


def test_atomic_addition_keeps_subnormals(gpu):
    @cb.kernel
    def add(total, addends):
        cb.atomic_add(total, 0, addends[cb.ABSOLUTE_POS])

    addends = np.float32([2.0**-140, 0] * 20)
    assert (
        run(gpu, lambda x, total: add.forall(40)(total, x), addends, np.zeros(1, np.float32))[0]
        == 20 * 2.0**-140
    )


def test_printing_more_than_fits_warns(gpu, monkeypatch, capsys):
    @cb.kernel
    def chatter(x):
        print(cb.ABSOLUTE_POS, x[0] > 0)

    for module in ("reports", "dialect"):
        monkeypatch.setattr(f"cubelet.backends.cuda.{module}.PRINT_WORDS", 15)
    with pytest.warns(RuntimeWarning, match="more than the 3 lines"):
        run(cb.client(gpu, shared=False), chatter.forall(9), np.ones(1))
    assert re.fullmatch(r"(\d True\n){3}", capsys.readouterr().out)


def test_cards_before_ampere_give_the_same_results(emulate):
    @cb.kernel
    def mixed(x, halves, out):
        i = cb.UNIT_POS
        halves[i] = x[i]
        out[i, 0], out[i, 1] = cb.plane_sum(cb.i32(i)), cb.plane_max(x[i])
        out[i, 2] = min(x[i], 1)

    from tests.backends.cuda.emulator.driver import Gpu

    emulate(Gpu(capability=75))
    x = np.float32([np.nan, *np.linspace(0, 3, 31)])
    halves, out = np.zeros(32, cb.bf16), np.zeros((32, 3), np.float32)
    run("cuda", mixed[1, 32], x, halves, out)
    np.testing.assert_array_equal(halves.astype(np.float32), x.astype(cb.bf16).astype(np.float32))
    np.testing.assert_array_equal(out.T, [[496] * 32, [np.nan] * 32, np.minimum(x, 1)])
