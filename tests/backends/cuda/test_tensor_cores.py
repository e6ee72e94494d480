import re

import numpy as np
import pytest

pytest.importorskip("cuda.bindings")

import cubelet as cb
from cubelet.backends.cuda import nvrtc
from cubelet.backends.cuda.compiler import GENERATED_FLAGS
from tests.products.operands import LAYOUTS, assert_is_product, laid_out, numbers


def multiply(a, b, out):
    cb.cube_matmul(a, b, out)


exact, fast = cb.kernel(multiply), cb.kernel(fastmath=True)(multiply)


def instructions(kernel, dtype, architecture):
    """The kinds of `mma` in the PTX that NVRTC has made machine code from."""
    x, out = np.ones((8, 8), dtype.dtype), np.ones((8, 8), "f4" if dtype.is_float else "i4")
    compiled = kernel[1, 256].task(x, x, out).compile(f"cuda:{architecture}")
    build = nvrtc.build(compiled.source, compiled.metadata["entry"], architecture, GENERATED_FLAGS)
    assert build.image.startswith(b"\x7fELF") and ".local" not in build.ptx
    return set(re.findall(r"mma\.sync\.aligned\.(\S+)", build.ptx))


@pytest.mark.parametrize("architecture", ["sm_80", "sm_90"])
@pytest.mark.parametrize(
    ("kernel", "dtype", "expected"),
    [
        (exact, cb.f16, {"m16n8k16.row.col.f32.f16.f16.f32"}),
        (exact, cb.bf16, {"m16n8k16.row.col.f32.bf16.bf16.f32"}),
        (exact, cb.i8, {"m16n8k32.row.col.s32.s8.s8.s32"}),
        (fast, cb.f32, {"m16n8k8.row.col.f32.tf32.tf32.f32"}),
        (exact, cb.f32, set()),
    ],
)
def test_halves_and_bytes_get_tensor_cores_and_f32_only_under_fastmath(
    kernel, dtype, expected, architecture
):
    assert instructions(kernel, dtype, architecture) == expected


def test_an_older_gpu_gets_ordinary_units():
    assert not instructions(exact, cb.f16, "sm_75")


@pytest.mark.parametrize(
    ("dtype", "units", "layouts"),
    [(cb.bf16, 256, "CCC"), (cb.f16, 150, "FFF"), (cb.i8, 64, "CCF"), (cb.i8, 32, "FFC")],
)
def test_aligned_and_ragged_tiles_are_right_whichever_way_they_lie(gpu, dtype, units, layouts):
    rng = np.random.default_rng(0)
    for m, n, k in [(144, 160, 96), (131, 67, 75)]:
        a, b = numbers(rng, dtype, (m, k)), numbers(rng, dtype, (k, n))
        out = np.zeros((m, n), "f4" if dtype.is_float else "i4")
        held = [laid_out(x, LAYOUTS[c], gpu) for x, c in zip((a, b, out), layouts, strict=True)]
        exact[1, units](*held)
        assert_is_product(held[2].numpy(), a, b)


def test_tf32_rounds_each_operand_to_ten_bits(gpu):
    if not gpu.properties.matrix_types:
        pytest.skip("this GPU is older than sm_80")
    a, b = numbers(np.random.default_rng(1), cb.f32, (2, 40, 40))
    out = cb.empty((40, 40), cb.f32, device=gpu)
    fast[1, 128](cb.asarray(a, device=gpu), cb.asarray(b, device=gpu), out)
    rounded = [((x.view("u4") + 0x1000) & 0xFFFFE000).view("f4") for x in (a, b)]
    assert_is_product(out.numpy(), *rounded)


def test_matmul_gives_the_tensor_cores_what_a_map_makes(gpu):
    rng = np.random.default_rng(2)
    x, weights = numbers(rng, cb.f16, (70, 90)), numbers(rng, cb.i8, (90, 75))
    halves = cb.map(lambda w: cb.f16(w) / 64, cb.asarray(weights, device=gpu))
    found = cb.matmul(cb.asarray(x, device=gpu), halves, dtype=cb.f32)
    assert_is_product(found.numpy(), x, weights / 64)


def test_no_room_to_stage_tiles_is_named(gpu):
    if not gpu.properties.matrix_types:
        pytest.skip("this GPU is older than sm_80")
    rows = gpu.properties.max_shared_memory // (4 * 64)

    @cb.kernel
    def crowded(a, b):
        cb.cube_matmul(a, b, cb.shared(cb.f32, (rows, 64)))

    with pytest.raises(cb.LaunchError, match="with what cube_matmul stages"):
        crowded[1, 32](*[cb.zeros(shape, cb.f16, device=gpu) for shape in [(rows, 8), (8, 64)]])
