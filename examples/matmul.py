"""Multiply matrices through tiles in shared memory: python examples/matmul.py

This is the textbook GPU kernel, to show tiles and barriers. For real work, call `cb.matmul`.
"""

import argparse
import math

import numpy as np

import cubelet as cb

TILE = 16


@cb.kernel
def tiled_matmul(a: cb.Array[cb.f32], b: cb.Array[cb.f32], out: cb.Array[cb.f32]) -> None:
    a_tile = cb.shared(cb.f32, (TILE, TILE))
    b_tile = cb.shared(cb.f32, (TILE, TILE))
    y, x = cb.UNIT_POS_Y, cb.UNIT_POS_X
    row, col = cb.ABSOLUTE_POS_Y, cb.ABSOLUTE_POS_X
    rows, inner = a.shape
    cols = b.shape[1]

    # Units past the matrix's edge stay, and load zeros: every unit must reach each barrier.
    total = 0.0
    for start in range(0, inner, TILE):
        a_tile[y, x] = a[row, start + x] if row < rows and start + x < inner else 0.0
        b_tile[y, x] = b[start + y, col] if start + y < inner and col < cols else 0.0
        cb.sync_cube()  # The tiles are full before anyone reads them.
        for k in range(TILE):
            total += a_tile[y, k] * b_tile[k, x]
        cb.sync_cube()  # Everyone has read them before anyone refills them.
    if row < rows and col < cols:
        out[row, col] = total


def matmul(
    a: np.ndarray, b: np.ndarray, device: str | cb.ComputeClient | None = None
) -> np.ndarray:
    if a.shape[1] != b.shape[0]:
        raise ValueError(f"cannot multiply shapes {a.shape} and {b.shape}")
    rows, cols = a.shape[0], b.shape[1]
    out = cb.empty((rows, cols), cb.f32, device=device)
    cubes = (math.ceil(cols / TILE), math.ceil(rows / TILE))
    tiled_matmul[cubes, (TILE, TILE)](
        cb.asarray(a, device=device), cb.asarray(b, device=device), out
    )
    return out.numpy()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=250)
    parser.add_argument("--device")
    args = parser.parse_args(argv)

    a, b = np.random.default_rng(0).random((2, args.size, args.size), np.float32)
    np.testing.assert_allclose(matmul(a, b, args.device), a.astype(np.float64) @ b, rtol=1e-4)
    print(f"the product of two {args.size} x {args.size} matrices agrees with NumPy")


if __name__ == "__main__":
    main()
