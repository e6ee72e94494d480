"""Kernels, launches and reductions on an NVIDIA GPU, beside PyTorch, CuPy and Triton.

Every contender reads the same device memory and works on the default stream, where events time it.
"""

from __future__ import annotations

import functools
import math
import statistics
import time
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

import cubelet as cb
from benchmarks.harness import (
    OURS,
    Case,
    Contender,
    Group,
    Result,
    Row,
    Target,
    Verdict,
    close_to,
    mean_verdict,
)

DEVICE = "cuda"
BYTES = 1 << 30
"""The size of a reduction's input, and of saxpy's and softmax's two arrays together."""
CALLS = 10
SLOW_CALL = 0.02
"""A call that takes more seconds than this is not repeated."""
LAUNCHES = 200
ROW = PRODUCT = 4096
COPY = "copy"

Run = Callable[[], Any]


def on_host(result: Any) -> np.ndarray:
    return cb.asarray(result).numpy().astype(np.float64)


def timed(name: str, make: Callable[[], Run], check: Callable[[Any], None]) -> Contender:
    def prepare() -> Callable[[], float]:
        run = make()
        check(on_host(run()))
        return functools.partial(device_seconds, run)

    return Contender(name, prepare, self_timed=True)


def device_seconds(run: Run) -> float:
    def repeat() -> None:
        for _ in range(CALLS):
            run()

    server = cb.client(DEVICE).server
    if (once := server.timed(run)()) > SLOW_CALL:
        return once
    run()  # The GPU is then busy while the host queues the calls that count.
    return server.timed(repeat)() / CALLS


def in_torch(array: cb.DeviceArray) -> Any:
    import torch

    if not torch.cuda.is_available():
        raise ImportError("this build of PyTorch lacks CUDA")
    return torch.from_dlpack(array)


def in_cupy(array: cb.DeviceArray) -> Any:
    import cupy

    if array.dtype is cb.bf16:
        raise ImportError("CuPy's reductions lack bf16")
    return cupy.from_dlpack(array)


# Kernels.


@cb.kernel
def saxpy(a: cb.f32, x: Any, y: Any) -> None:
    i = cb.ABSOLUTE_POS
    y[i] = a * x[i] + y[i]


@cb.kernel
def softmax(x: Any, out: Any) -> None:
    """A cube for each row, which it holds in registers, as Triton's tutorial does."""
    columns = [k * cb.CUBE_DIM + cb.UNIT_POS for k in range(ROW // 4 // cb.CUBE_DIM)]
    values = [x[cb.CUBE_POS, column] for column in columns]
    largest = cb.cube_max(max([value.max() for value in values]))
    weights = [cb.exp(value - largest) for value in values]
    scale = 1.0 / cb.cube_sum(sum([weight.sum() for weight in weights]))
    for column, weight in zip(columns, weights, strict=True):
        out[cb.CUBE_POS, column] = weight * scale


@cb.kernel
def gate(x: Any, y: Any, out: Any) -> None:
    i, j = cb.grid_index()
    out[i, j] = x[i, j] * y[i, j]


def gate_case(rng: np.random.Generator) -> Case:
    x, y = rng.random((2, BYTES // 8 // ROW, ROW), np.float32).astype(cb.bf16.dtype)
    check = close_to(x.astype(np.float64) * y.astype(np.float64), rtol=1e-2)
    gx, gy = cb.asarray(x, device=DEVICE), cb.asarray(y, device=DEVICE)
    out = cb.empty(x.shape, cb.bf16, device=DEVICE)

    def ours() -> Run:
        return lambda: gate.forall(x.shape)(gx, gy, out) or out

    def pytorch() -> Run:
        import torch

        return functools.partial(torch.mul, in_torch(gx), in_torch(gy), out=in_torch(out.copy()))

    return Case([timed(OURS, ours, check), timed("PyTorch", pytorch, check)])


def saxpy_case(size: int, rng: np.random.Generator) -> Case:
    x, y = rng.random((2, BYTES // 8), np.float32)
    check = close_to(2.0 * x.astype(np.float64) + y, rtol=1e-6)
    gx = cb.asarray(x, device=DEVICE)

    def ours() -> Run:
        gy = cb.asarray(y, device=DEVICE)
        arrays = [cb.vectorized(array, size) if size > 1 else array for array in (gx, gy)]
        return lambda: saxpy.forall(x.size // size)(2.0, *arrays) or gy

    def triton() -> Run:
        from benchmarks import gpu_triton

        return functools.partial(
            gpu_triton.saxpy, 2.0, in_torch(gx), in_torch(cb.asarray(y, device=DEVICE))
        )

    return Case([timed(OURS, ours, check), timed("Triton", triton, check)])


def softmax_case(rng: np.random.Generator) -> Case:
    x = rng.standard_normal((BYTES // 8 // ROW, ROW), np.float32)
    weights = np.exp(x, dtype=np.float64)
    check = close_to(weights / weights.sum(axis=1, keepdims=True), rtol=1e-4)
    gx = cb.asarray(x, device=DEVICE)

    def ours() -> Run:
        out = cb.empty(x.shape, device=DEVICE)
        arrays = cb.vectorized(gx, 4), cb.vectorized(out, 4)
        return lambda: softmax[len(x), 256](*arrays) or out

    def triton() -> Run:
        from benchmarks import gpu_triton

        return functools.partial(
            gpu_triton.softmax, in_torch(gx), in_torch(cb.empty(x.shape, device=DEVICE))
        )

    return Case([timed(OURS, ours, check), timed("Triton", triton, check)])


def host_time(bind: Callable[[cb.DeviceArray, cb.DeviceArray], Run]) -> Callable[[], float]:
    x, y = cb.full(64, 1, device=DEVICE), cb.zeros(64, device=DEVICE)
    launch = bind(x, y)

    def sample() -> float:
        before, start = y.numpy(), time.perf_counter()
        for _ in range(LAUNCHES):
            launch()
        seconds = time.perf_counter() - start
        assert (y.numpy() - before == 2 * LAUNCHES).all()
        return seconds / LAUNCHES

    sample()
    return sample


def launch_case(rng: np.random.Generator) -> Case:
    def ours(x: cb.DeviceArray, y: cb.DeviceArray) -> Run:
        return lambda: saxpy[1, 64](2.0, x, y)

    def raw_kernel(x: cb.DeviceArray, y: cb.DeviceArray) -> Run:
        import cupy

        kernel = cupy.RawKernel(
            'extern "C" __global__ void saxpy(float a, const float* x, float* y) {'
            " y[threadIdx.x] += a * x[threadIdx.x]; }",
            "saxpy",
        )
        arguments = np.float32(2), in_cupy(x), in_cupy(y)
        return lambda: kernel((1,), (64,), arguments)

    binds = {OURS: ours, "CuPy": raw_kernel}
    return Case(
        [Contender(n, functools.partial(host_time, b), self_timed=True) for n, b in binds.items()]
    )


# Reductions. Each takes a library, its array and the axis.


def by_name(name: str) -> Callable[[Any, Any, int | None], Any]:
    return lambda library, x, axis: getattr(library, name)(x, axis=axis)


LIKE_NUMPY = {name: by_name(name) for name in ("sum", "max", "argmax", "var", "cumsum")} | {
    "max_abs": lambda library, x, axis: abs(x).max(axis),
    "topk": lambda library, x, axis: library.sort(library.partition(x, -8)[:, -8:])[:, ::-1],
}
IN_CUBELET = LIKE_NUMPY | {
    "max_abs": by_name("max_abs"),
    "topk": lambda library, x, axis: library.topk(x, 8)[0],
}
IN_TORCH = LIKE_NUMPY | {
    "max": by_name("amax"),
    "max_abs": lambda library, x, axis: library.linalg.vector_norm(x, math.inf, axis),
    "var": lambda library, x, axis: x.var(axis, correction=0),
    "topk": IN_CUBELET["topk"],
}

# The operation, the type, the shape with -1 for what fills `BYTES`, and the axis.
REDUCTIONS = [
    ("sum", cb.f32, (-1,), None),
    ("sum", cb.f32, (-1, 16384), 1),
    ("sum", cb.f32, (-1, 16384), 0),
    *(("sum", cb.f32, (-1, length), 1) for length in (64, 768, 1001, 50257)),
    ("sum", cb.f32, (-1, 4), 1),
    ("sum", cb.f32, (-1, 4), 0),
    ("sum", cb.f32, (-1, 512, 512), 1),
    ("max", cb.f32, (-1, 16384), 1),
    ("max", cb.f32, (-1, 16384), 0),
    ("argmax", cb.f32, (-1,), None),
    ("argmax", cb.f32, (-1, 16384), 1),
    ("argmax", cb.f32, (-1, 16384), 0),
    ("argmax", cb.f32, (-1, 16), 1),
    ("max_abs", cb.f32, (-1, 16384), 1),
    ("var", cb.f32, (-1, 16384), 1),
    ("topk", cb.f32, (-1, 16384), 1),
    ("sum", cb.f16, (-1, 16384), 1),
    ("sum", cb.bf16, (-1, 16384), 0),
    ("sum", cb.u8, (-1, 16384), 1),
    ("cumsum", cb.f32, (-1, 16384), 1),
    ("cumsum", cb.f32, (-1, 1001), 1),
]
SAMPLED = 64


@functools.lru_cache(maxsize=1)
def random_input(dtype: Any) -> tuple[np.ndarray, cb.DeviceArray]:
    """Consecutive rows share it, since making it takes far longer than timing them."""
    rng, count = np.random.default_rng(), BYTES // dtype.itemsize
    if dtype is cb.u8:
        data = np.frombuffer(rng.bytes(count), np.uint8)
    else:
        data = rng.random(count, np.float32).astype(dtype.dtype, copy=False)
    return data, cb.asarray(data, device=DEVICE)


def reduction_check(name: str, x: np.ndarray, axis: int | None) -> Callable[[Any], None]:
    """Compares about `SAMPLED` evenly spread lines of the result with NumPy's in float64."""
    kept = 1 if axis == 0 else 0
    lines = slice(None, None, 1 if axis is None else x.shape[kept] // SAMPLED | 1)
    expected = LIKE_NUMPY[name](np, x[(slice(None),) * kept + (lines,)].astype(np.float64), axis)
    tolerance = 0 if name == "argmax" else 1e-2 if x.itemsize == 2 else 1e-4
    compare = close_to(expected, rtol=tolerance)
    return lambda result: compare(result if axis is None else result[lines])


def reduction_case(name: str, dtype: Any, shape: tuple[int, ...], axis: int | None, _: Any) -> Case:
    size = BYTES // dtype.itemsize
    size -= size % -math.prod(shape)
    x, gx = (array[:size].reshape(shape) for array in random_input(dtype))
    check = reduction_check(name, x, axis)

    def ours() -> Run:
        return functools.partial(IN_CUBELET[name], cb, gx, axis)

    def pytorch() -> Run:
        import torch

        return functools.partial(IN_TORCH[name], torch, in_torch(gx), axis)

    def cupy() -> Run:
        import cupy

        return functools.partial(LIKE_NUMPY[name], cupy, in_cupy(gx), axis)

    def copy() -> Callable[[], float]:
        """Half of the input to another array moves as many bytes as reading all of it."""
        half = in_torch(gx).view(-1)[: gx.size // 2]
        return functools.partial(device_seconds, functools.partial(half.clone().copy_, half))

    makers = {OURS: ours, "PyTorch": pytorch, "CuPy": cupy}
    contenders = [timed(contender, make, check) for contender, make in makers.items()]
    return Case([*contenders, Contender(COPY, copy, yardstick=True, self_timed=True)])


def reduction_row(name: str, dtype: Any, shape: tuple[int, ...], axis: int | None) -> Row:
    layout = "x".join("N" if extent < 0 else str(extent) for extent in shape)
    along = "all" if axis is None else axis
    return Row(
        f"gpu-{name}-{dtype}-{layout}-{along}",
        f"{name}, {dtype} {layout}, axis {along}",
        functools.partial(reduction_case, name, dtype, shape, axis),
    )


def reduction_verdicts(results: Sequence[Result]) -> Iterator[Verdict]:
    yield from mean_verdict("Ahead of the fastest peer in geometric mean", results, 1.0)
    shares = [share for result in results if (share := result.speedup(COPY)) is not None]
    if len(shares) == len(results):
        median = statistics.median(shares)
        yield Verdict(
            "The median row at 85% of a copy's bandwidth", f"{median:.0%}", median >= 0.85
        )


# Products.


def product_case(dtype: Any, rng: np.random.Generator) -> Case:
    """Small integers, whose products are exact in every type."""
    a, b = (x.astype(dtype.dtype) for x in rng.integers(-2, 3, (2, PRODUCT, PRODUCT), np.int8))
    result = cb.i32 if dtype is cb.i8 else dtype
    ga, gb = cb.asarray(a, device=DEVICE), cb.asarray(b, device=DEVICE)
    out = cb.empty(a.shape, result, device=DEVICE)
    agrees = close_to(a[::61].astype(np.float64) @ b.astype(np.float64), 2**-8)

    def pytorch() -> Run:
        x, y = in_torch(ga), in_torch(gb)
        import torch

        return functools.partial(torch._int_mm if dtype is cb.i8 else torch.mm, x, y)

    makers = {OURS: lambda: lambda: cb.matmul(ga, gb, out, dtype=result), "cuBLAS": pytorch}
    return Case([timed(name, make, lambda x: agrees(x[::61])) for name, make in makers.items()])


def product_row(dtype: Any) -> Row:
    title, case = f"{dtype} {PRODUCT}x{PRODUCT}", functools.partial(product_case, dtype)
    return Row(f"gpu-matmul-{dtype}", title, case, [Target(0.5)] if dtype is cb.bf16 else [])


LEVEL = [Target(0.95, "Triton")]
GROUPS = [
    Group(
        "gpu-kernels",
        "Kernels on an NVIDIA GPU",
        [
            Row("gpu-saxpy", "saxpy on 128M", functools.partial(saxpy_case, 1), LEVEL),
            Row("gpu-saxpy4", "The same in vectors of 4", functools.partial(saxpy_case, 4), LEVEL),
            Row("gpu-softmax", f"Softmax on 32768x{ROW}", softmax_case, LEVEL),
            Row("gpu-gate", f"A bf16 product of 32768x{ROW}", gate_case, [Target(0.95, "PyTorch")]),
            Row("gpu-launch", "Host time of a launch", launch_case, [Target(1.0, "CuPy")]),
        ],
        by_default=False,
    ),
    Group(
        "gpu-reductions",
        "Reductions of 1 GiB on an NVIDIA GPU",
        [reduction_row(*row) for row in REDUCTIONS],
        reduction_verdicts,
        by_default=False,
    ),
    Group(
        "gpu-products",
        "Matrix products on an NVIDIA GPU, beside cuBLAS through PyTorch",
        [product_row(dtype) for dtype in (cb.bf16, cb.f16, cb.i8, cb.f32)],
        by_default=False,
    ),
]
