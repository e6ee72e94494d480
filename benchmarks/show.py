"""Print the code that Cubelet makes for a row of `everyday` or `best`."""

from __future__ import annotations

import argparse

import numpy as np

from benchmarks import best, everyday
from benchmarks.workloads.program import Program

RACES = {race.name: race for race in everyday.RACES + best.RACES}


def program(name: str) -> Program:
    """Cubelet's side of a row, on fresh data. Call it to run it, or look at its `launches`."""
    race = RACES[name]
    inputs, _ = race.problem(np.random.default_rng(0), *race.sizes)
    return race.workload()(*inputs)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.show", description=__doc__)
    parser.add_argument("row", choices=RACES, metavar="ROW")
    stages = ("ir", "generated", "optimized", "assembly")
    parser.add_argument("stage", choices=stages, nargs="?", default="assembly")
    args = parser.parse_args()
    if not (launches := program(args.row).launches):
        parser.error(f"{args.row} launches its kernels from a function of its own")
    for launch, arguments in launches:
        task = launch.task(*arguments)
        if args.stage == "ir":
            print(task.kernel_definition())
        else:
            print(task.compile("cpu", {"source": args.stage}).source)


if __name__ == "__main__":
    main()
