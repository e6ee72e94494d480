"""Matrix products and attention, beside NumPy's OpenBLAS and PyTorch.

Every contender writes into an array that it has been given, but for attention. `--haswell` holds
PyTorch to AVX2 as well. OpenBLAS has loaded by then, so set `OPENBLAS_CORETYPE=Haswell` beforehand.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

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

AHEAD = [Target(1.0)]


def operand(rng, shape, dtype, is_transposed):
    if is_transposed:
        return rng.standard_normal(shape[::-1], dtype).T
    return rng.standard_normal(shape, dtype)


def dense(m, n, k, dtype, transposed, batch, rng) -> Case:
    import cubelet as cb

    a = operand(rng, (*batch, m, k), dtype, "a" in transposed)
    b = operand(rng, (*batch, k, n), dtype, "b" in transposed)
    out = np.empty((*batch, m, n), dtype)

    def pytorch():
        import torch

        x, y, z = map(torch.from_numpy, (a, b, out))
        return lambda: torch.matmul(x, y, out=z)

    contenders = [
        Contender(OURS, lambda: lambda: cb.matmul(a, b, out)),
        Contender("NumPy", lambda: lambda: np.matmul(a, b, out)),
        Contender("PyTorch", pytorch),
    ]
    return Case(contenders, close_to(a @ b, atol=k * 10 * np.finfo(dtype).eps))


def bfloat(size, rng) -> Case:
    import torch

    import cubelet as cb

    a, b = torch.from_numpy(rng.standard_normal((2, size, size), np.float32)).bfloat16()
    out, agrees = torch.empty_like(a), close_to((a.float() @ b.float()).numpy(), 2**-7, 1e-2)
    contenders = [
        Contender(OURS, lambda: lambda: cb.matmul(a, b, out)),
        Contender("PyTorch", lambda: lambda: torch.matmul(a, b, out=out)),
    ]
    return Case(contenders, lambda result: agrees(result.float()))


def dequantised(weight, scale):
    return weight * scale


def quantised(size, rng) -> Case:
    import cubelet as cb

    weights = rng.integers(-127, 128, (size, size), np.int8)
    scales, x = rng.random(size, np.float32) / 127, rng.standard_normal(size, np.float32)
    floats, out = weights * scales[:, None], np.empty(size, np.float32)

    def ours():
        return cb.matmul(cb.map(dequantised, weights, scales[:, None]), x, out)

    def pytorch():
        import torch

        w, s, v = map(torch.from_numpy, (weights, scales, x))
        return lambda: torch.mv(w.float(), v) * s

    def packed():
        import torch

        w, s, v = map(torch.from_numpy, (weights, scales, x))
        return lambda: torch._weight_int8pack_mm(v[None], w, s)[0]

    contenders = [
        Contender(OURS, lambda: ours),
        Contender("NumPy", lambda: lambda: weights @ x * scales),
        Contender("PyTorch", pytorch),
        Contender("PyTorch int8pack", packed),
        Contender("NumPy on f32", lambda: lambda: np.matmul(floats, x, out)),
    ]
    return Case(contenders, close_to(floats @ x, atol=1e-2))


def causal_attention(shape, rng) -> Case:
    import torch

    import cubelet as cb
    from examples.attention import attention

    inputs = rng.standard_normal((3, *shape), np.float32)
    arrays, tensors = (
        [cb.asarray(x, device="cpu") for x in inputs],
        torch.from_numpy(inputs[:, None]),
    )

    def pytorch():
        return torch.nn.functional.scaled_dot_product_attention(*tensors, is_causal=True)[0]

    contenders = [
        Contender(OURS, lambda: lambda: attention(*arrays)),
        Contender("PyTorch", lambda: pytorch),
    ]
    return Case(contenders, close_to(pytorch().numpy(), atol=1e-4))


def dense_row(name, sizes, dtype, transposed="", batch=(), targets=()) -> Row:
    m, n, k = sizes
    kind = f"f{8 * np.dtype(dtype).itemsize}"
    title = f"{kind} {m}x{k} by {k}x{n}" + "".join(f", `{x}` transposed" for x in transposed)
    title = f"{batch[0]:,} of {title}" if batch else title
    case = functools.partial(dense, m, n, k, dtype, transposed, batch)
    return Row(f"matmul-{kind}-{name}", title, case, targets)


def level(results: Sequence[Result]) -> list[Verdict]:
    return mean_verdict("0.9x the faster peer in geometric mean", results, 0.9)


SHAPES = [
    ("256", (256, 256, 256), ""),
    ("1024", (1024, 1024, 1024), ""),
    ("2048", (2048, 2048, 2048), ""),
    ("tall", (100_000, 64, 64), ""),
    ("thin", (16, 4096, 4096), ""),
    ("gram", (64, 64, 100_000), "a"),
    ("vector", (4096, 1, 4096), ""),
    ("ta", (1024, 1024, 1024), "a"),
    ("tb", (1024, 1024, 1024), "b"),
]
GROUPS = [
    Group(
        "products",
        "Matrix products",
        [
            dense_row(name, sizes, dtype, transposed)
            for dtype in (np.float32, np.float64)
            for name, sizes, transposed in SHAPES
        ],
        level,
    ),
    Group(
        "special-products",
        "Small, narrow and fused products",
        [
            dense_row("many4", (4, 4, 4), np.float32, batch=(10_000,), targets=AHEAD),
            dense_row("many32", (32, 32, 32), np.float32, batch=(10_000,), targets=AHEAD),
            dense_row("one8", (8, 8, 8), np.float32),
            Row("matmul-bf16", "bf16 1024x1024 by itself", functools.partial(bfloat, 1024), AHEAD),
            Row(
                "matmul-i8",
                "i8 weights of 4096x4096 by a vector, through `cb.map`",
                functools.partial(quantised, 4096),
                AHEAD,
            ),
            Row(
                "attention",
                "Causal attention, 8 heads of 2,048 by 64",
                functools.partial(causal_attention, (8, 2048, 64)),
                [Target(1.3)],
            ),
        ],
    ),
]
