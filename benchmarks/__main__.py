"""Time Cubelet beside its peers, and print the tables in Markdown.

Every contender uses the cores that this process may run on: limit them with `taskset`.
"""

from __future__ import annotations

import argparse
import fnmatch
import importlib
import json
import os
import subprocess
import sys
import warnings
from pathlib import Path

from benchmarks import report, settings
from benchmarks.harness import FEWEST_ROUNDS, Group, Row, measure

MODULES = [
    "kernels",
    "untuned",
    "everyday",
    "best",
    "textbook",
    "kmeans",
    "reductions",
    "products",
    "sorting",
    "latency",
    "calls",
    "ufuncs",
    "gradients",
    "compile_time",
    "first_calls",
    "tuning",
    "gpt2",
    "dask_arrays",
    "webgpu",
    "gpu",
    "gpu_sorting",
]
ROUNDS = 9
THREAD_VARIABLES = (
    "CUBELET_NUM_THREADS",
    "HL_NUM_THREADS",
    "NUMBA_NUM_THREADS",
    "OMP_NUM_THREADS",
    "POCL_MAX_PTHREAD_COUNT",
)


def parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", metavar="NAME", help="a group, a row, or a pattern such as 'sum*'")
    add("--list", action="store_true", help="show the groups and their rows")
    add("--peers", metavar="A,B", help="time only these beside Cubelet; 'none' for Cubelet alone")
    add("--quick", action="store_true", help=f"take {FEWEST_ROUNDS} samples instead of {ROUNDS}")
    add("--warm-up", type=float, default=0, metavar="SECONDS", help="first run Cubelet this long")
    add("--fastmath", action="store_true", help="give both sides of `everyday` fastmath")
    add("--haswell", action="store_true", help="hold Cubelet and its peers to AVX2")
    add("--json", type=Path, metavar="FILE", help="also write the results here")
    add("--chart", type=Path, metavar="FILE", help="draw the speedups, as .png or .svg")
    return parser


def matches(pattern: str, group: Group, row: Row) -> bool:
    return pattern == group.name or fnmatch.fnmatchcase(row.name, pattern)


def main(argv: list[str] | None = None) -> None:
    args = parser().parse_args(argv)
    os.environ.update(dict.fromkeys(THREAD_VARIABLES, str(report.thread_count())))
    if args.fastmath:
        os.environ.update(settings.FASTMATH)
    if args.haswell and not settings.haswell():
        # NumPy has already chosen its instructions, so a new process takes over.
        command = [sys.executable, "-m", "benchmarks", *(sys.argv[1:] if argv is None else argv)]
        sys.exit(subprocess.call(command, env=os.environ | settings.HASWELL))
    groups = [g for name in MODULES for g in importlib.import_module(f"benchmarks.{name}").GROUPS]
    # Nothing may load Cubelet or a peer before the environment above is set.
    warnings.simplefilter("error", importlib.import_module("cubelet").KernelWarning)
    if args.list:
        for group in groups:
            print(f"{group.name}: {' '.join(row.name for row in group.rows)}")
        return
    for name in args.names:
        if not any(matches(name, group, row) for group in groups for row in group.rows):
            parser().error(f"no group or row is called {name!r}; see --list")
    for path in (args.json, args.chart):
        if path and not path.parent.is_dir():
            parser().error(f"cannot write {path}: there is no directory {path.parent}")
    names = args.names or [group.name for group in groups if group.by_default]

    def wanted(peer: str) -> bool:
        return args.peers is None or peer.lower() in args.peers.lower().split(",")

    print(f"Measured on {report.machine()}.\n")
    tables = []
    for group in groups:
        results = []
        for row in group.rows:
            if any(matches(name, group, row) for name in names):
                if sys.stderr.isatty():
                    print(f"{row.name}...\x1b[K", end="\r", file=sys.stderr)
                rounds = FEWEST_ROUNDS if args.quick else ROUNDS
                results.append(measure(row, rounds, wanted, args.warm_up))
        if results:
            tables.append((group, results))
            print(*report.markdown(group, results), sep="\n", flush=True)
    if args.json:
        args.json.write_text(json.dumps(report.as_json(tables), indent=2) + "\n")
    if args.chart:
        report.draw_chart(tables, args.chart)


if __name__ == "__main__":
    main()
