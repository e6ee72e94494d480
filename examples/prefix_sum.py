"""Running totals, by plane, then by cube, then across cubes: python examples/prefix_sum.py

This shows how a scan is built. For real work, call `cb.cumsum` or `cb.scan`.
"""

import argparse
import math

import numpy as np

import cubelet as cb

UNITS = 256


@cb.kernel
def scan_cubes(x, out, cube_totals):
    """Running totals that start afresh in each cube. `cb.cube_inclusive_sum` does the same."""
    i = cb.ABSOLUTE_POS
    running = cb.plane_inclusive_sum(x[i] if i < len(x) else x.dtype(0))

    # One slot for each plane, however narrow the device makes them.
    offsets = cb.shared(x.dtype, cb.CUBE_DIM // cb.PLANE_DIM_MIN)
    if cb.UNIT_POS_PLANE == cb.PLANE_DIM - 1:
        offsets[cb.PLANE_POS] = running
    cb.sync_cube()

    if cb.UNIT_POS == 0:
        total = x.dtype(0)
        for plane in range(cb.CUBE_DIM // cb.PLANE_DIM):
            offsets[plane], total = total, total + offsets[plane]
        cube_totals[cb.CUBE_POS] = total
    cb.sync_cube()

    if i < len(x):
        out[i] = running + offsets[cb.PLANE_POS]


@cb.kernel
def add_earlier_cubes(out, running_totals):
    i = cb.ABSOLUTE_POS
    if i >= UNITS:
        out[i] += running_totals[i // UNITS - 1]


def scan(x: cb.DeviceArray) -> cb.DeviceArray:
    cubes = math.ceil(x.size / UNITS)
    out = cb.empty(x.shape, x.dtype, device=x.client)
    cube_totals = cb.empty(cubes, x.dtype, device=x.client)
    scan_cubes[cubes, UNITS](x, out, cube_totals)
    if cubes > 1:  # Cubes cannot wait for one another, so the rest takes further launches.
        add_earlier_cubes.forall(x.size)(out, scan(cube_totals))
    return out


def prefix_sum(x: np.ndarray, device: str | cb.ComputeClient | None = None) -> np.ndarray:
    return scan(cb.asarray(x, device=device)).numpy()


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=1_000_000)
    parser.add_argument("--device")
    args = parser.parse_args(argv)

    x = np.random.default_rng(0).integers(-100, 100, args.size, np.int32)
    np.testing.assert_array_equal(prefix_sum(x, args.device), np.cumsum(x))
    print(f"the running totals of {args.size:,} numbers agree with NumPy")


if __name__ == "__main__":
    main()
