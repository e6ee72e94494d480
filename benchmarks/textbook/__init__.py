"""NumPy inside kernels: the examples beside Numba and Warp, and arrays beside scalars.

A problem in `examples` or `idioms` has its programs under the same name, in the modules that end in
a library's name.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

from benchmarks.harness import Group, Result, Target, Verdict, floor_verdict, mean_verdict
from benchmarks.textbook import examples, idioms
from benchmarks.workloads import Race

PEERS = {"Numba": lambda race: race.workload("numba"), "Warp": lambda race: race.workload("warp")}
SCALARS = {"In scalars": lambda race: race.workload("scalars")}

# fmt: off
EXAMPLES = [
    Race("mpm", "Snow by MPM: 40,000 particles, 64³ nodes, 2 steps",
         examples.snow, (40_000, 64, 2), (70, 12, 2)),
    Race("vortices", "Lattice Boltzmann, 160x640, 10 steps",
         examples.vortices, (160, 640, 10), (12, 41, 3)),
    Race("newton", "Newton fractal, 512x512", examples.newton, (512, 40), (41, 40)),
]
IDIOMS = [
    Race("arrays_deform", "Products of 3x3 matrices, and lengths of vectors",
         idioms.deform, (20_000,), (70,)),
    Race("arrays_gravity", "All-pairs gravity on 3-vectors", idioms.gravity, (1500,), (70,)),
    Race("arrays_indexed", "Small arrays indexed in `range` loops", idioms.spin, (20_000,), (70,)),
    Race("arrays_nearest", "Distances between rows of 200", idioms.nearest, (2000, 200), (41, 70)),
]
# fmt: on
RACES = EXAMPLES + IDIOMS


def summary(results: Sequence[Result]) -> list[Verdict]:
    target = "1.5x the faster of Numba and Warp in geometric mean"
    return [*mean_verdict(target, results, 1.5), *floor_verdict(results, 0.8)]


GROUPS = [
    Group("textbook", "Textbook formulas", [race.row(PEERS) for race in EXAMPLES], summary),
    Group(
        "arrays",
        "Arrays beside the same arithmetic in scalars",
        [replace(race.row(SCALARS), targets=[Target(0.95)]) for race in IDIOMS],
    ),
]
