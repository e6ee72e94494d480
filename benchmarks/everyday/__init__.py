"""Everyday programs, written as Numba's users write them, beside Numba.

A problem in `data`, `physics` or `images` has its two programs under the same name, in the modules
that end in `_cubelet` and `_numba`.
"""

from __future__ import annotations

from collections.abc import Sequence

from benchmarks import settings
from benchmarks.everyday import data, images, physics
from benchmarks.harness import Group, Result, Verdict, floor_verdict, mean_verdict
from benchmarks.workloads import Race

MILLION = 1_000_000
PEERS = {"Numba": lambda race: race.workload("numba")}

# fmt: off
CORE = [
    Race("csr_5", "CSR product, 5 entries a row", data.csr_product, (400_000, 5), (70, 5)),
    Race("csr_50", "CSR product, 50 entries a row", data.csr_product, (40_000, 50), (70, 50)),
    Race("csr_power_law", "CSR product, rows by a power law",
         data.csr_product, (200_000, None), (700, None)),
    Race("cg_4096", "Conjugate gradients, 4,096 unknowns",
         data.conjugate_gradients, (64, 50), (9, 5)),
    Race("cg_160000", "Conjugate gradients, 160,000 unknowns",
         data.conjugate_gradients, (400, 10), (9, 5)),
    Race("fdtd_c", "FDTD, 200x220, C order",
         physics.fdtd, ((200, 220), 50, "C"), ((9, 41), 3, "C")),
    Race("fdtd_fortran", "FDTD, 200x220, Fortran order",
         physics.fdtd, ((200, 220), 50, "F"), ((41, 9), 3, "F")),
    Race("kmeans_assign", "k-means in 64 dimensions: assignment",
         data.kmeans_assign, (20_000, 16), (70, 5)),
    Race("kmeans_update", "k-means in 64 dimensions: update by atomics",
         data.kmeans_update, (100_000, 16), (70, 5)),
    Race("biquad_2", "Biquad filter, 2 channels", data.biquad, (2, 480_000), (2, 70)),
    Race("biquad_8", "Biquad filter, 8 channels", data.biquad, (8, 120_000), (8, 70)),
    Race("biquad_256", "Biquad filter, 256 channels", data.biquad, (256, 4800), (41, 70)),
    Race("time_warping", "Dynamic time warping in one unit", data.time_warping, (1000,), (41,)),
    Race("group_12", "Group-by mean, 12 groups", data.group_mean, (2 * MILLION, 12), (700, 12)),
    Race("group_10000", "Group-by mean, 10,000 groups",
         data.group_mean, (2 * MILLION, 10_000), (700, 100)),
    Race("group_million", "Group-by mean, a million groups",
         data.group_mean, (MILLION, MILLION), (700, 1000)),
    Race("rolling_first", "Rolling mean along the first axis",
         data.rolling_mean, ((2000, 500), 0), ((70, 41), 0)),
    Race("rolling_last", "Rolling mean along the last axis",
         data.rolling_mean, ((500, 4000), 1), ((41, 70), 1)),
    Race("rolling_4", "Rolling mean of 4 columns",
         data.rolling_mean, ((250_000, 4), 0), ((70, 4), 0)),
    Race("particle_rows", "Particles as `(n, 3)` arrays", physics.particle_rows, (400_000,), (70,)),
    Race("particle_records", "Particles as fields of records",
         physics.particle_records, (400_000,), (70,)),
    Race("gravity", "All-pairs gravity with `** -1.5`", physics.gravity, (1200,), (70,)),
    Race("cell_binning", "Lennard-Jones with cell lists: binning",
         physics.cell_binning, (28,), (3,)),
    Race("lennard_jones", "Lennard-Jones with cell lists: forces",
         physics.lennard_jones, (8,), (3,)),
]
OTHERS = [
    Race("lattice_boltzmann", "Lattice Boltzmann on an `(h, w, 9)` array",
         physics.lattice_boltzmann, ((300, 400),), ((9, 41),)),
    Race("cloud_in_cell", "Charge deposited on a grid",
         physics.cloud_in_cell, (500_000, 256), (700, 9)),
    Race("springs", "Forces of a cloth's springs", physics.springs, (300,), (9,)),
    Race("nan_statistics", "Mean and deviation of rows with NaN",
         data.nan_statistics, ((5000, 300),), ((70, 41),)),
    Race("decision_forest", "A decision forest's predictions",
         data.decision_forest, (5000, 30), (70, 3)),
    Race("edit_distance", "Edit distances to a list of words",
         data.edit_distance, (20_000,), (70,)),
    Race("binomial_tree", "American options by a binomial tree",
         data.binomial_tree, (1000, 128), (41, 9)),
    Race("haversine", "All-pairs distances on a sphere", data.haversine, (500,), (41,)),
    Race("point_in_polygon", "Points in a polygon", data.point_in_polygon, (50_000, 100), (70, 9)),
    Race("game_of_life", "Game of Life on a torus",
         images.game_of_life, ((700, 900),), ((9, 70),)),
    Race("convolution", "7x7 convolution", images.convolution, ((480, 640),), ((9, 70),)),
    Race("grey_levels", "RGB bytes to grey", images.grey_levels, ((2160, 3840),), ((9, 70),)),
    Race("rotation", "Bilinear rotation of RGB bytes", images.rotation, ((600, 800),), ((20, 41),)),
    Race("volume_rendering", "Volume rendering", images.volume_rendering, (64, 128), (20, 9)),
]
# fmt: on
RACES = CORE + OTHERS


def summary(results: Sequence[Result]) -> list[Verdict]:
    return [
        *mean_verdict("1.5x Numba in geometric mean", results, 1.5),
        # A few of the others suit lanes so well that they could hide losses among these.
        *mean_verdict(f"The same over the first {len(CORE)} rows", results[: len(CORE)], 1.5),
        *floor_verdict(results, 0.8),
    ]


SIDES = "both sides" if settings.fastmath() else "neither side"
TITLE = f"Everyday programs, with `fastmath` on {SIDES}"
GROUPS = [Group("everyday", TITLE, [race.row(PEERS) for race in RACES], summary)]
