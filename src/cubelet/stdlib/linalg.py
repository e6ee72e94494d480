"""`np.linalg` on small matrices, with no branch, so that every unit does the same work.

`eigh` and `svd` take a fixed number of Jacobi sweeps of plain arithmetic. Near repeated values the
derivatives of those sweeps are noise, so each has its own rule.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np

from cubelet import language as cb
from cubelet.errors import KernelCompileError
from cubelet.frontend import func
from cubelet.frontend.numpy_calls import substitute
from cubelet.language import numpy_functions
from cubelet.language.complex_numbers import promote_types
from cubelet.language.elementwise import as_operand, require_small
from cubelet.language.folds import inexact
from cubelet.language.promotion import accumulator
from cubelet.language.shaped import Shaped

_LARGEST_SOLVED, _LARGEST_DIAGONALISED = 6, 3
_SWEEPS = {(1, 32): 0, (1, 64): 0, (2, 32): 2, (2, 64): 2, (3, 32): 4, (3, 64): 5}
"""By order and width: enough for the hardest matrices that a search has found."""
_NARROWEST_GAP = 64
"""Two values that are closer than this many roundings count as one that is repeated."""


class EighResult(NamedTuple):
    eigenvalues: Any
    eigenvectors: Any


class SVDResult(NamedTuple):
    U: Any
    S: Any
    Vh: Any


@func
def _swap_if(condition: Any, a: Any, b: Any) -> None:
    a[:], b[:] = cb.where(condition, b, a), cb.where(condition, a, b)


@func
def _eliminate(a: Any, b: Any) -> Any:
    """Make `a` upper triangular, with partial pivoting, and do the same to `b`. Gives the sign."""
    sign = a.dtype.part(1)
    for k in cb.unroll(range(len(a) - 1)):
        for i in cb.unroll(range(k + 1, len(a))):
            new, old = a[i, k], a[k, k]
            is_larger = abs(new) > abs(old) if a.dtype.is_float else _one_norm(new) > _one_norm(old)
            _swap_if(is_larger, a[k, k:], a[i, k:])
            _swap_if(is_larger, b[k], b[i])
            sign = cb.where(is_larger, -sign, sign)
        pivot = cb.where(a[k, k] == 0, 1, a[k, k])  # If it is zero, so is all below it.
        for i in cb.unroll(range(k + 1, len(a))):
            factor = a[i, k] / pivot
            a[i, k + 1 :] -= factor * a[k, k + 1 :]
            b[i] -= factor * b[k]
    return sign


@func
def _one_norm(z: Any) -> Any:
    return abs(z.real) + abs(z.imag)


@func
def _det(a: Any) -> Any:
    if len(a) == 2:
        return a[0, 0] * a[1, 1] - a[0, 1] * a[1, 0]
    if len(a) == 3:
        return a[0] @ np.cross(a[1], a[2])
    sign = _eliminate(a, np.zeros((len(a), 0), a.dtype))
    return _refuse_singular_gradient(sign * np.diag(a).prod())


@func
def _refuse_singular_gradient(determinant: Any) -> Any:
    """The same number. Its rule refuses the one case in which elimination loses a derivative."""
    return determinant


@_refuse_singular_gradient.defvjp  # type: ignore[attr-defined, untyped-decorator]
def _assert_not_singular(args: Any, determinant: Any, g: Any) -> Any:
    assert (determinant != 0) | (g == 0), (
        "the gradient of a determinant larger than 3x3 needs a matrix that is not singular; "
        "add a small multiple of the identity"
    )
    return (g,)


@func
def _solve(a: Any, b: Any) -> Any:
    x = b[:, None] if b.ndim == 1 else b
    _eliminate(a, x)
    for k in cb.unroll(reversed(range(len(a)))):
        x[k] = x[k] / a[k, k] if x.shape[1] == 1 else x[k] * (1 / a[k, k])
        x[:k] -= a[:k, k, None] * x[k]
    return b


@func
def _inv(a: Any) -> Any:
    return _solve(a, np.eye(len(a), dtype=a.dtype))


@func
def _cholesky(a: Any) -> Any:
    low = np.zeros_like(a)
    for k in cb.unroll(range(len(a))):
        column = a[k:, k] - low[k:, :k] @ low[k, :k].conj() if k else a[:, 0]
        root = cb.sqrt(cb.where(column[0].real > 0, column[0].real, math.nan))
        low[k, k], low[k + 1 :, k] = root, column[1:] / root
    return low


@func
def _normalised(a: Any) -> Any:
    """`a` divided by its largest element, so that no square overflows; and that element."""
    scale = cb.clip(abs(a).max(), 4 / a.dtype.max, a.dtype.max / 4)
    return a * (1 / scale), scale


@func
def _tangent(gap: Any, coupling: Any) -> Any:
    """Of the smaller rotation that makes `[[p, coupling], [coupling, p + gap]]` diagonal."""
    eps = gap.dtype.eps
    # Rounding to a multiple of eps squared avoids subnormal numbers, which are slow, and unlike a
    # comparison it keeps the derivative.
    twice = (coupling + eps) * 2 - 2 * eps
    root = cb.sqrt(gap * gap + (twice * twice + eps**4))
    return twice / (gap + cb.where(gap < 0, -root, root))


@func
def _rotate(cos: Any, sin: Any, a: Any, b: Any) -> None:
    a[:], b[:] = cos * a - sin * b, sin * a + cos * b


@func
def _sort(keys: Any, *matrices: Any) -> None:
    """Put `keys` in ascending order, and the rows of each matrix in the same."""
    for p, q in combinations(range(len(keys)), 2):
        is_after = keys[p] > keys[q]
        for rows in (keys[:, None], *matrices):
            _swap_if(is_after, rows[p], rows[q])


@func
def _eigh(a: Any) -> Any:
    n = len(a)
    a, scale = _normalised(
        np.array([[a[max(i, j), min(i, j)] for j in range(n)] for i in range(n)])
    )
    vectors = np.eye(n, dtype=a.dtype)
    for _ in range(_SWEEPS[n, a.dtype.bits]):
        for p, q in combinations(range(n), 2):
            tan = _tangent(a[q, q] - a[p, p], a[p, q])
            cos = cb.rsqrt(1 + tan * tan)
            sin, shift = tan * cos, tan * a[p, q]
            a[p, p], a[q, q], a[p, q], a[q, p] = a[p, p] - shift, a[q, q] + shift, 0, 0
            for r in cb.unroll([r for r in range(n) if r not in (p, q)]):
                _rotate(cos, sin, a[r, p : p + 1], a[r, q : q + 1])
                a[p, r], a[q, r] = a[r, p], a[r, q]
            _rotate(cos, sin, vectors[p], vectors[q])
    values = np.diag(a) * scale
    _sort(values, vectors)
    return EighResult(values, vectors.T.copy())


@func
def _svd(a: Any) -> Any:
    """Rotate the columns until they are orthogonal. Their QR factors are then U and S.

    Rotations make that Q, so it is orthogonal even where a singular value is zero.
    """
    n = len(a)
    columns, scale = _normalised(a.T)
    u, vh = np.eye(n, dtype=a.dtype), np.eye(n, dtype=a.dtype)
    for _ in range(_SWEEPS[n, a.dtype.bits]):
        for p, q in combinations(range(n), 2):
            first, second = columns[p], columns[q]
            tan = _tangent(second @ second - first @ first, first @ second)
            cos = cb.rsqrt(1 + tan * tan)
            _rotate(cos, tan * cos, first, second)
            _rotate(cos, tan * cos, vh[p], vh[q])
    _sort(-(columns * columns).sum(1), columns, vh)
    r = columns.T
    for p, q in combinations(range(n), 2):
        length2 = r[p, p] * r[p, p] + r[q, p] * r[q, p]
        is_zero = length2 < a.dtype.eps**4
        inverse = cb.rsqrt(cb.where(is_zero, 1, length2))
        cos, sin = cb.where(is_zero, 1, r[p, p] * inverse), cb.where(is_zero, 0, -r[q, p] * inverse)
        _rotate(cos, sin, r[p], r[q])
        _rotate(cos, sin, u[:, p], u[:, q])
    signs = cb.where(np.diag(r) < 0, a.dtype(-1), 1)
    s = np.diag(r) * signs * scale
    for k in cb.unroll(range(1, n)):  # Rounding may have swapped two that are equal.
        s[k] = min(s[k - 1], s[k])
    return SVDResult(u * signs, s, vh)


@func
def _over_gap(values: Any, i: int, j: int, numerator: Any, g: Any) -> Any:
    """`numerator / (values[j] - values[i])`. The rows of `g` are the cotangents of the vectors."""
    gap = values[j] - values[i]
    is_repeated = abs(gap) <= _NARROWEST_GAP * values.dtype.eps * abs(values).max()
    assert not is_repeated or not ((g[i] != 0).any() or (g[j] != 0).any()), (
        "the vectors of a repeated eigenvalue or singular value have no gradient; "
        "use only the values, or perturb the matrix so that they differ"
    )
    return cb.where(is_repeated, 0, numerator / gap)


@_eigh.defvjp  # type: ignore[attr-defined, untyped-decorator]
def _eigh_gradient(args: Any, result: Any, cotangent: Any) -> Any:
    (values, vectors), (by_values, by_vectors) = result, cotangent
    turns, middle = vectors.T @ by_vectors, np.diag(by_values).copy()
    for i, j in combinations(range(len(values)), 2):
        middle[i, j] = _over_gap(values, i, j, turns[i, j] - turns[j, i], by_vectors.T)
    full, lower = vectors @ middle @ vectors.T, np.zeros_like(middle)
    for k in cb.unroll(range(len(values))):  # Only the lower triangle was read.
        lower[k, k], lower[k, :k] = full[k, k], full[k, :k] + full[:k, k]
    return (lower,)


@_svd.defvjp  # type: ignore[attr-defined, untyped-decorator]
def _svd_gradient(args: Any, result: Any, cotangent: Any) -> Any:
    (u, s, vh), (by_u, by_s, by_vh) = result, cotangent
    left, right, middle = u.T @ by_u, vh @ by_vh.T, np.diag(by_s).copy()
    used = abs(by_u.T) + abs(by_vh)
    for i, j in combinations(range(len(s)), 2):
        first, second = left[i, j] - left[j, i], right[i, j] - right[j, i]
        alike = _over_gap(s, i, j, (first + second) / 2, used)
        opposite = cb.where(first == second, 0, (first - second) / (2 * (s[i] + s[j])))
        middle[i, j], middle[j, i] = alike + opposite, alike - opposite
    return (u @ middle @ vh,)


def _matrices(name: str, largest: int, a: Any, *others: Any) -> list[Any]:
    """Copies of a function's arguments, in the type to work in. The first is square matrices."""
    arrays = [as_operand(value) for value in (a, *others)]
    shapes = [require_small(x) if isinstance(x, Shaped) else () for x in arrays]
    rows, columns = (0, 0, *shapes[0])[-2:]
    if rows != columns or not 1 <= rows <= largest:
        raise KernelCompileError(
            f"In a kernel, `{name}` takes a square matrix of up to {largest}x{largest}, but this "
            f"has the shape {shapes[0]}.\nWrite a loop over cb.local, or call NumPy outside."
        )
    dtype = accumulator(inexact(promote_types(arrays[0].dtype, arrays[-1].dtype)))
    if dtype.is_complex and largest == _LARGEST_DIAGONALISED:
        raise KernelCompileError(
            f"In a kernel, `{name}` takes a real matrix.\nCall NumPy outside, on all the matrices."
        )
    return [array.astype(dtype) for array in arrays]


def _each(function: Callable[..., Any], a: Any, *others: Any) -> Any:
    """`function` of one matrix, or its stacked results on a stack of them."""
    if a.ndim == 2:
        return function(a, *others)
    results = [
        _each(function, matrix, *(b[k] if b.ndim == a.ndim else b.astype(b.dtype) for b in others))
        for k, matrix in enumerate(a)
    ]
    if isinstance(results[0], tuple):
        return type(results[0])(*map(numpy_functions.stack, zip(*results, strict=True)))
    return numpy_functions.stack(results)


def det(a: Any) -> Any:
    return _each(_det, *_matrices("det", _LARGEST_SOLVED, a))


def inv(a: Any) -> Any:
    return _each(_inv, *_matrices("inv", _LARGEST_SOLVED, a))


def solve(a: Any, b: Any) -> Any:
    a, b = _matrices("solve", _LARGEST_SOLVED, a, b)
    stacks = b.shape[:-2] in ((), a.shape[:-2])
    if not (b.ndim and stacks and b.shape[-2:][0] == a.shape[-1]):
        raise KernelCompileError(
            f"`solve` cannot match a matrix of shape {a.shape} with right sides of shape {b.shape}."
        )
    return _each(_solve, a, b)


def cholesky(a: Any, *, upper: bool = False) -> Any:
    (a,) = _matrices("cholesky", _LARGEST_SOLVED, a)
    if upper:
        return cholesky(a.mT).mT
    return _each(_cholesky, a)


def eigh(a: Any, UPLO: str = "L") -> Any:
    if UPLO.upper() not in ("L", "U"):
        raise KernelCompileError(f"`UPLO` is 'L' or 'U', not {UPLO!r}.")
    (a,) = _matrices("eigh", _LARGEST_DIAGONALISED, a)
    return _each(_eigh, a.mT if UPLO.upper() == "U" else a)


def eigvalsh(a: Any, UPLO: str = "L") -> Any:
    return eigh(a, UPLO).eigenvalues


def svd(a: Any, full_matrices: bool = True, compute_uv: bool = True) -> Any:
    result = _each(_svd, *_matrices("svd", _LARGEST_DIAGONALISED, a))
    return result if compute_uv else result.S


for _function in (det, inv, solve, cholesky, eigh, eigvalsh, svd):
    substitute(getattr(np.linalg, _function.__name__), _function)
