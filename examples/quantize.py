"""Quantise a checkpoint's matrices to int8: python examples/quantize.py [MODEL]

Each row gets its own scale. The error and the time are printed beside NumPy's.
Needs `pip install huggingface_hub safetensors`.
"""

from __future__ import annotations

import argparse
import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np
from huggingface_hub import hf_hub_download
from safetensors import SafetensorError
from safetensors.numpy import load_file

import cubelet as cb

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
FLOATS = (np.float16, ml_dtypes.bfloat16, np.float32, np.float64)


class Quantized(NamedTuple):
    """A weight is about `code * scale`, with one scale for each row."""

    codes: np.ndarray
    scales: np.ndarray
    squared_error: float
    squared_norm: float


@cb.ufunc
def encode(weight, scale):
    return cb.i8(cb.rint(cb.f32(weight) / scale) if scale > 0 else 0)


def with_cubelet(matrix: np.ndarray, device: str | cb.ComputeClient | None = None) -> Quantized:
    weights = cb.asarray(matrix, device=device)
    scales = cb.max_abs(weights, axis=1, out=cb.empty(len(matrix), cb.f32, device=device))
    scales /= 127
    codes = encode(weights, scales[:, None])
    errors = cb.map(lambda w, c, s: (cb.f32(w) - c * s) ** 2, weights, codes, scales[:, None])
    error, norm = cb.sum(errors), cb.sum(cb.map(lambda w: cb.f32(w) ** 2, weights))
    return Quantized(codes.numpy(), scales.numpy(), error.item(), norm.item())


def with_numpy(matrix: np.ndarray) -> Quantized:
    weights = matrix.astype(np.float32, copy=False)
    scales = np.abs(weights).max(axis=1, keepdims=True) / 127
    codes = np.rint(weights / np.where(scales > 0, scales, 1)).astype(np.int8)
    error, norm = np.square(weights - codes * scales).sum(), np.square(weights).sum()
    return Quantized(codes, scales[:, 0], float(error), float(norm))


def load_matrices(model: str) -> dict[str, np.ndarray]:
    """The float tensors with two axes or more, each with one row for each of its first."""
    path = Path(model)
    if path.is_dir():
        path /= "model.safetensors"
    elif not path.exists() and path.suffix != ".safetensors":
        path = Path(hf_hub_download(model, "model.safetensors"))
    tensors = load_file(path).items()
    matrices = {
        name: tensor.reshape(len(tensor), -1)
        for name, tensor in tensors
        if tensor.ndim > 1 and tensor.size and tensor.dtype in FLOATS
    }
    if not matrices:
        raise ValueError("it holds no matrix of floats")
    for name, matrix in matrices.items():
        if not cb.max_abs(matrix).astype(np.float64) <= cb.f32.max:
            raise ValueError(f"{name} has a weight that is not a finite float32")
    return matrices


def timed(quantize: Callable[[Any], Quantized], matrices: list[np.ndarray]) -> list[Quantized]:
    """Quantise twice, so that the time which is printed leaves out compiling."""
    for matrix in matrices:
        quantize(matrix)
    start = time.perf_counter()
    results = [quantize(matrix) for matrix in matrices]
    seconds = time.perf_counter() - start
    error = sum(result.squared_error for result in results)
    norm = sum(result.squared_norm for result in results)
    print(f"relative error {math.sqrt(error / norm) if norm else 0:.4%} in {seconds * 1e3:.1f} ms")
    return results


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    help = "a .safetensors file, a folder that holds model.safetensors, or a name on the hub"
    parser.add_argument("model", nargs="?", default=MODEL, help=help)
    parser.add_argument("--device")
    args = parser.parse_args(argv)
    try:
        matrices = list(load_matrices(args.model).values())
    except (OSError, ValueError, TypeError, SafetensorError) as error:
        parser.exit(1, f"cannot quantise {args.model}: {error}\n")

    print(f"{len(matrices)} matrices, {sum(matrix.size for matrix in matrices):,} weights")
    print("Cubelet: ", end="")
    ours = timed(lambda matrix: with_cubelet(matrix, args.device), matrices)
    print("NumPy:   ", end="")
    theirs = timed(with_numpy, matrices)
    pairs = zip(ours, theirs, strict=True)
    print(f"{sum(np.count_nonzero(a.codes != b.codes) for a, b in pairs)} codes differ")


if __name__ == "__main__":
    main()
