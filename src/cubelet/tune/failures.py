"""Whether a call that raised may have written the caller's data first.

A repeated call is not watched, so this is worked out afterwards. A replay is not proof enough: it
starts from the data as the failed call left it, and so may stop earlier than that did.
"""

from __future__ import annotations

import dis
import sys
import traceback
from collections.abc import Iterator
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any

from cubelet.language.libraries import package_of
from cubelet.tune.undo import Footprint

Position = tuple[tuple[CodeType, int], ...]
"""The lines that are running, outermost first, less Cubelet's own."""


@dataclass
class Writes:
    """How one config changed the caller's data in its trials."""

    positions: set[Position] = field(default_factory=set)
    """Of the launches that wrote it."""
    outside: set[Footprint] = field(default_factory=set)
    """What those wrote that no argument holds."""
    by_host: set[str] = field(default_factory=set)
    """The roots of a `Snapshot` under which something else did."""


def position_of_call(caller: CodeType) -> Position:
    """Where this thread is, within the innermost call that `caller` has made."""
    frames = []
    for frame, line in traceback.walk_stack(sys._getframe()):
        if frame.f_code is caller:
            break
        frames.append((frame, line))
    return _position(_users(iter(frames[::-1])))


def may_have_written(error: Exception, replayed: Exception | None, writes: Writes) -> bool:
    """`replayed` is the error of a replay that wrote nothing, if it raised one."""
    if replayed is None:
        return True
    frames, again = (_users(traceback.walk_tb(e.__traceback__)) for e in (error, replayed))
    failure = _position(frames)
    if failure != _position(again):
        return True
    if any(_comes_first(write, failure) for write in writes.positions):
        return True
    for depth, ((frame, line), (replayed_frame, _)) in enumerate(zip(frames, again, strict=True)):
        for lines, counter in _loops(frame.f_code):
            # The replay has shown that nothing is written before its own turn of the loop.
            turn, replayed_turn = frame.f_locals.get(counter), replayed_frame.f_locals.get(counter)
            if line not in lines or (
                type(turn) is type(replayed_turn) is int and turn == replayed_turn
            ):
                continue
            inside = (write[depth] for write in writes.positions if len(write) > depth)
            if writes.by_host or any(code is frame.f_code and n in lines for code, n in inside):
                return True
    return False


def _users(frames: Iterator[tuple[FrameType, int]]) -> list[tuple[FrameType, int]]:
    return [(f, line) for f, line in frames if package_of(f.f_globals.get("__name__")) != "cubelet"]


def _position(frames: list[tuple[FrameType, int]]) -> Position:
    return tuple((frame.f_code, line) for frame, line in frames)


def _comes_first(write: Position, failure: Position) -> bool:
    for (code, line), (failed_code, failed_line) in zip(write, failure, strict=False):
        if code is not failed_code:
            return True  # One line calls both, in an order that is not known.
        if line != failed_line:
            return line < failed_line
    return len(write) != len(failure)  # Or else one launch raised, and the replay has judged it.


def _loops(code: CodeType) -> Iterator[tuple[set[Any], Any]]:
    """Each loop's lines, and the variable that it sets if it is a `for`."""
    steps = [step for step in dis.get_instructions(code) if step.opname != "EXTENDED_ARG"]
    for jump in steps:
        if "JUMP_BACKWARD" in jump.opname:
            body = [step for step in steps if jump.argval <= step.offset <= jump.offset]
            counter = body[1].argval if body[0].opname == "FOR_ITER" else None
            lines = {step.positions.lineno for step in body if step.positions}
            yield lines, counter[0] if isinstance(counter, tuple) else counter
