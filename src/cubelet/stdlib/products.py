"""`cube_matmul` on ordinary units, for a target that has nothing better."""

from __future__ import annotations

from typing import Any

from cubelet import language as cb
from cubelet.frontend import func


@func
def product(a: Any, b: Any, out: Any, adds: Any, accumulator: Any, height: int, width: int) -> None:
    """Each unit sums blocks of `height` by `width` in registers, which reuses what it loads.

    The columns of a block are spread out, so that neighbouring units touch neighbouring elements.
    """
    rows, columns = out.shape
    down, across = (rows + height - 1) // height, (columns + width - 1) // width
    for block in range(cb.UNIT_POS, down * across, cb.CUBE_DIM):
        top, left = block // across * height, block % across
        # A block that passes the edge repeats the last row or column, and does not store that.
        lefts = [a[min(top + r, rows - 1)] for r in range(height)]
        rights = [b[:, min(left + c * across, columns - 1)] for c in range(width)]
        sums = [accumulator(0) for _ in range(height * width)]
        for k in range(a.shape[1]):
            xs, ys = [accumulator(x[k]) for x in lefts], [accumulator(y[k]) for y in rights]
            sums = [total + xs[n // width] * ys[n % width] for n, total in enumerate(sums)]
        for n in cb.unroll(range(height * width)):
            i, j, total = top + n // width, left + n % width * across, sums[n]
            if i < rows and j < columns:
                if adds:
                    total += accumulator(out[i, j])
                out[i, j] = out.dtype(total)
