"""Count bytes with atomics in shared memory: python examples/histogram.py

This is the GPU idiom, written out. `cb.bincount`, or `counts[data[i]] += 1` under `forall`, gives
the same counts.
"""

import argparse
import math

import numpy as np

import cubelet as cb

BINS = 256
BYTES_PER_CUBE = 1 << 16


@cb.kernel
def count_bytes(data: cb.Array[cb.u8], counts: cb.Array[cb.u32]) -> None:
    # A cube counts on its own, so that it contends with the others only once for each bin.
    bins = cb.shared(cb.u32, BINS)
    bins[cb.UNIT_POS] = 0
    cb.sync_cube()

    start = cb.CUBE_POS * BYTES_PER_CUBE
    for i in range(start + cb.UNIT_POS, min(start + BYTES_PER_CUBE, len(data)), cb.CUBE_DIM):
        cb.atomic_add(bins, data[i], 1)
    cb.sync_cube()

    cb.atomic_add(counts, cb.UNIT_POS, bins[cb.UNIT_POS])


def histogram(data: np.ndarray, device: str | cb.ComputeClient | None = None) -> np.ndarray:
    counts = cb.zeros(BINS, cb.u32, device=device)
    count_bytes[math.ceil(len(data) / BYTES_PER_CUBE), BINS](
        cb.asarray(data, device=device), counts
    )
    return counts.numpy()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--device")
    args = parser.parse_args(argv)

    data = np.random.default_rng(0).integers(0, BINS, args.size, np.uint8)
    np.testing.assert_array_equal(histogram(data, args.device), np.bincount(data, minlength=BINS))
    print(f"the histogram of {args.size:,} bytes agrees with NumPy")


if __name__ == "__main__":
    main()
