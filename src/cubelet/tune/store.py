"""Tuning results on disk, in JSON.

The cache has one file for each problem. It lists a result for each version of the winner's kernels
that was met lately. An exported file has the same form, and holds every problem.
"""

from __future__ import annotations

import dataclasses
import json
import logging
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from cubelet import config
from cubelet.errors import CubeletError
from cubelet.runtime.cache.disk import write_atomically
from cubelet.tune.keys import canonical, digest

FORMAT, VERSION = "cubelet tuning results", 1
KERNEL_VERSIONS = 8
"""How many results one problem keeps."""

_log = logging.getLogger("cubelet")


@dataclass(frozen=True)
class Outcome:
    """How one config fared."""

    config: Any
    seconds: float | None = None
    """Its best time, unless it was dropped."""
    reason: str | None = None
    """Why it was dropped."""
    wrong: bool = False
    """Its output differed from the first working config's, so it must never run."""


@dataclass(frozen=True)
class Result:
    """One tuning, with its configs in JSON's types."""

    problem: dict[str, Any]
    kernels: str
    """A digest of the IR that the winner launched, and of the devices that ran it."""
    outcomes: list[Outcome]
    """The winner first."""


def directory() -> Path:
    return config.cache_directory() / "tuning"


def find(problem: dict[str, Any]) -> list[Result]:
    """What is stored for a problem, the newest first. Damage counts as nothing."""
    return [r for r in _read_quietly(_path(problem)) if canonical(r.problem) == canonical(problem)]


def save(result: Result) -> None:
    others = [r for r in find(result.problem) if r.kernels != result.kernels]
    write_atomically(_path(result.problem), _encode([result, *others][:KERNEL_VERSIONS]))


def everything() -> list[Result]:
    """Every stored result, with the oldest of each problem first."""
    return [r for path in sorted(directory().glob("*.json")) for r in _read_quietly(path)[::-1]]


def export_results(path: Path) -> int:
    results = everything()
    path.write_bytes(_encode(results))
    return len(results)


def import_results(path: Path) -> int:
    """Add a file's results to the cache, once the whole file has proved sound."""
    results = _read(path)
    for result in results:
        save(result)
    return len(results)


def _path(problem: dict[str, Any]) -> Path:
    return directory() / f"{digest(problem)}.json"


def _encode(results: Iterable[Result]) -> bytes:
    entries = [dataclasses.asdict(result) for result in results]
    document = {"format": FORMAT, "version": VERSION, "checksum": digest(entries)}
    return json.dumps({**document, "results": entries}, indent=1).encode() + b"\n"


def _read_quietly(path: Path) -> list[Result]:
    try:
        return _read(path)
    except OSError:
        return []
    except CubeletError as error:
        _log.info("ignoring a cache entry: %s", error)
        return []


def _read(path: Path) -> list[Result]:
    try:
        document = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise CubeletError(
            f"{path} is damaged, or is not from `cubelet cache export`: it is not JSON ({error})"
        ) from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise CubeletError(
            f"{path} is not from `cubelet cache export`: its format is not {FORMAT!r}"
        )
    if document.get("version") != VERSION:
        raise CubeletError(
            f"{path} has format version {document.get('version')!r}, "
            f"but this Cubelet reads version {VERSION}"
        )
    entries = document.get("results")
    if document.get("checksum") != digest(entries):
        raise CubeletError(f"{path} is damaged: its results do not match their checksum")
    try:
        return [_decode(**entry) for entry in entries]  # type: ignore[union-attr]
    except (TypeError, ValueError) as error:
        raise CubeletError(f"{path} is damaged: a result is malformed ({error})") from None


def _decode(problem: Any, kernels: Any, outcomes: Any) -> Result:
    result = Result(dict(problem), str(kernels), [Outcome(**outcome) for outcome in outcomes])
    if not all(isinstance(o.seconds, (int, float, type(None))) for o in result.outcomes):
        raise ValueError("a time is not a number")
    if not result.outcomes or result.outcomes[0].reason is not None:
        raise ValueError("it has no winner")
    return result
