"""Let a loop that may never end be stopped, by Ctrl-C or by a fault in an earlier unit."""

from __future__ import annotations

from cubelet.backends.cpu.abi import STOPPED_SLOT
from cubelet.backends.cpu.codegen.plane import Plane
from cubelet.backends.cpu.codegen.text import LlvmValue, Odds, constant
from cubelet.ir import Access, Loop, Op, walk

POLLER = LlvmValue("ptr", 0, "%poller")
# A usual call would keep a loop's values out of the registers, however seldom it is made. This is
# x86's way to say that it changes none, and other targets ignore it.
_SAVES_REGISTERS = '"no_caller_saved_registers" cold memory(argmem: readwrite)'
_POLL = f"""\
define internal void @poll(ptr %poller) noinline nounwind {_SAVES_REGISTERS} #1 {{
  %function = load ptr, ptr %poller
  notail call void %function(ptr %poller)
  ret void
}}"""
_PERIOD = 1 << 16
_OUTER_WEIGHT = 1 << 8
"""An iteration of a loop that holds loops counts as this many."""
_MOST_OUTER_TRIPS, _MOST_INNER_TRIPS = 16, 1 << 32
"""A loop with fewer iterations needs no poll."""


def _weight(plane: Plane, loop: Loop) -> int:
    """What an iteration counts for, or 0 if the loop ends soon enough by itself."""
    inside = list(walk(loop.body))
    is_outer = any(isinstance(statement, Loop) for statement in inside)
    if loop.counter is not None:
        low, high = plane.ranges.of(loop.counter)
        if high - low < (_MOST_OUTER_TRIPS if is_outer else _MOST_INNER_TRIPS):
            return 0
        if not is_outer and any(isinstance(s, Access) and s.op is not Op.CHECK for s in inside):
            return 0  # It most likely goes through an array.
    return _OUTER_WEIGHT if is_outer else 1


class PollPoints:
    def __init__(self, plane: Plane) -> None:
        self.asm = plane.asm
        loops = (s for s in plane.program.statements() if isinstance(s, Loop) and not s.is_layout)
        self.loops = {loop: weight for loop in loops if (weight := _weight(plane, loop))}
        self.countdown = self.asm.variable(constant("i32", _PERIOD)) if self.loops else None

    def count(self, loop: Loop) -> None:
        """Emit the end of an iteration."""
        if loop not in self.loops or self.countdown is None:
            return
        asm = self.asm
        left = asm.binary("sub", asm.load(self.countdown, "i32"), self.loops[loop])
        asm.store(left, self.countdown)
        going, due, stopped = asm.label("going"), asm.label("poll"), asm.label("stopped")
        asm.branch(asm.compare("sgt", left, 0), going, due, Odds.LIKELY)
        asm.start(due)
        asm.store(constant("i32", _PERIOD), self.countdown)
        asm.globals["@poll"] = _POLL
        asm.emit(f"call void @poll({POLLER}) {_SAVES_REGISTERS}")
        answer = asm.load(asm.address(POLLER, "i64", STOPPED_SLOT), "i64")
        asm.branch(asm.compare("ne", answer, 0), stopped, going)
        asm.start(stopped)
        asm.emit("ret void")
        asm.start(going)
