"""Results as Markdown tables, as JSON and as a chart."""

from __future__ import annotations

import dataclasses
import os
import platform
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from benchmarks import settings
from benchmarks.harness import Group, Result, Target, Verdict

Tables = Sequence[tuple[Group, Sequence[Result]]]


def thread_count() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def machine() -> str:
    from llvmlite import binding

    cpu = binding.get_host_cpu_name()
    if settings.haswell():
        cpu += " (Cubelet and its peers are held to AVX2)"
    elif narrower := os.environ.get("CUBELET_CPU_TARGET"):
        cpu += f" (Cubelet compiles for {narrower})"
    return (
        f"{cpu}, {thread_count()} threads, {platform.system()}, Python {platform.python_version()}"
    )


def duration(seconds: float) -> str:
    for scale, unit in ((1, "s"), (1e3, "ms")):
        if seconds * scale >= 1:
            return f"{_figure(seconds * scale)} {unit}"
    return f"{_figure(seconds * 1e6)} µs"


def _figure(number: float) -> str:
    return f"{number:.{0 if number >= 100 else 1 if number >= 10 else 2}f}"


def verdicts(group: Group, results: Sequence[Result]) -> list[Verdict]:
    return list(group.summary(results)) if len(results) == len(group.rows) else []


def _speedup(result: Result, target: Target) -> str:
    if (ratio := result.speedup(target.over)) is None:
        return "not measured"
    return f"{_figure(ratio)}x" if ratio >= target.speedup else f"**{_figure(ratio)}x, missed**"


def _wanted(targets: Sequence[Target]) -> str:
    return "; ".join(f"{t.speedup:.3g}x {t.over or 'the fastest peer'}" for t in targets)


def _outcome(met: bool) -> str:
    return "met" if met else "**missed**"


def markdown(group: Group, results: Sequence[Result]) -> Iterator[str]:
    names = list(dict.fromkeys(name for result in results for name in result.seconds))
    wanted = {_wanted(result.row.targets) for result in results}
    shared_target = wanted.pop() if len(wanted) == 1 else ""
    table = [["Workload", *names, "Speedup", "Target"]]
    for result in results:
        times = [duration(result.seconds[n]) if n in result.seconds else "" for n in names]
        speedups = [_speedup(result, target) for target in result.row.targets]
        if not speedups and (ratio := result.speedup()) is not None:
            speedups = [f"{_figure(ratio)}x"]
        target = "" if shared_target else _wanted(result.row.targets)
        table.append([result.row.title, *times, "; ".join(speedups), target])
    columns = [column for column in zip(*table, strict=True) if any(column[1:])]
    widths = [max(map(len, column)) for column in columns]
    header, *body = zip(*columns, strict=True)

    yield from (f"## {group.title}", "")
    for cells in (header, ["-" * width for width in widths], *body):
        yield f"| {' | '.join(map(str.ljust, cells, widths))} |"
    notes = [f"- The target for each row is {shared_target}."] if shared_target else []
    notes += [f"- {v.target}: {v.measured}, {_outcome(v.met)}." for v in verdicts(group, results)]
    notes += [f"- {r.row.title}: {name} {why}" for r in results for name, why in r.missing.items()]
    yield from ["", *notes, ""] if notes else [""]


def as_json(tables: Tables) -> dict[str, Any]:
    def row(result: Result) -> dict[str, Any]:
        targets = [
            {"target": t.speedup, "over": t.over, "speedup": result.speedup(t.over)}
            for t in result.row.targets
        ]
        return {"seconds": result.seconds, "missing": result.missing, "targets": targets}

    groups = {
        group.name: {
            "rows": {result.row.name: row(result) for result in results},
            "summary": [dataclasses.asdict(verdict) for verdict in verdicts(group, results)],
        }
        for group, results in tables
    }
    return {"machine": machine(), "groups": groups}


def draw_chart(tables: Tables, path: Path) -> None:
    """One bar for each row: Cubelet's speed as a multiple of the fastest peer's."""
    from matplotlib.figure import Figure

    bars = [
        (result, ratio, f"C{number}")
        for number, (_, results) in enumerate(tables)
        for result in results
        if (ratio := result.speedup()) is not None
    ]
    figure = Figure(figsize=(9, 1.2 + 0.28 * len(bars)), layout="constrained")
    axes = figure.add_subplot(xscale="log")
    for place, (result, ratio, colour) in enumerate(bars):
        fastest = min(result.seconds.keys() & result.peers, key=result.seconds.__getitem__)
        axes.barh(place, ratio - 1, left=1, color=colour)
        axes.text(max(ratio, 1) * 1.03, place, f"{ratio:.1f}x {fastest}", va="center", size=9)
    axes.axvline(1, color="black", linewidth=0.8)
    ratios = [1, *(ratio for _, ratio, _ in bars)]
    axes.set_xticks(ticks := [2.0**k for k in range(-4, 12)], [f"{tick:g}x" for tick in ticks])
    axes.set(xlim=(min(ratios) / 1.2, max(ratios) * 2), ylim=(len(bars), -1))
    axes.set_yticks(range(len(bars)), [result.row.title.replace("`", "") for result, _, _ in bars])
    axes.set_xlabel(f"Cubelet's speed over the fastest peer\n{machine()}")
    axes.minorticks_off()
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, dpi=120)
