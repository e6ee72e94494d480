"""What generated code and the code that runs it agree on.

A compiled kernel runs the steps from `first` up to `stop`, in order. A step is a cube, or for most
`forall` launches one plane: see `passes/steps.py`.

    void ENTRY(ptr arguments, i64 first, i64 stop, ptr scratch, ptr fault, ptr poller)
    void PLAN(ptr arguments, ptr plan)

`arguments` is packed in 8-byte slots: the cube count in x, y and z; the address of the print
callback; the address of each array's first element; and each scalar, in the low bytes of its slot
(a `bool` is one byte). `scratch` is `scratch_bytes` of memory on a 64-byte boundary that no other
thread uses. `fault` is `fault_slots` slots of the thread's own, the first of them zero. On a fault
the kernel fills it in and returns at once: the site's number plus one, the mask of active lanes,
and a column for each index and then each extent. Finding the bad lane is left to `read_fault`,
which keeps the generated code small.

The print callback is `void (i64 site, ptr operands)`, with the operands in slots. A long loop
now and then calls `void (ptr poller)`, whose address is the first slot of `poller`, and returns at
once if the second is then not zero.

`PLAN` fills two slots: the number of steps, or -1 if arrays overlap that the code takes to be
apart; and the launch's *size class*, which is below `SIZE_CLASSES`. A kernel has no `PLAN` if its
steps are the cubes and it assumes nothing about overlap.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass

from cubelet.dtypes import i64, integer_type
from cubelet.errors import LocatedError
from cubelet.ir import Site

ENTRY, PLAN = "cubelet_kernel", "cubelet_plan"
UNIT_CLASSES, ROW_CLASSES = 32, 7
SIZE_CLASSES = UNIT_CLASSES * ROW_CLASSES
COUNT_SLOT, PRINT_SLOT, FIRST_ARRAY_SLOT = 0, 3, 4
STOPPED_SLOT = 1
LANES = 32
MOST_AXES = 64
COLUMN_SLOTS = 2 + LANES
"""A step and a base, for `base + step * lane`; or `LISTED`, a width in bits, and every lane."""
LISTED = -(1 << 63)


def fault_slots(sites: Sequence[Site]) -> int:
    """The size of a kernel's fault record. It lies on the caller's stack, which may be small."""
    return 2 + 2 * max((site.rank or 0 for site in sites), default=0) * COLUMN_SLOTS


def read_fault(slots: Sequence[int], sites: Sequence[Site], kernel: str) -> LocatedError:
    """The exception for a fault record, which is read as signed 64-bit integers."""
    site = sites[slots[0] - 1]
    rank = site.rank or 0

    def cell(column: int, lane: int) -> int:
        at = 2 + column * COLUMN_SLOTS
        step, base = int(slots[at]), int(slots[at + 1])
        if step != LISTED:
            return i64.wrap(base + step * lane)
        slot, shift = divmod(lane * base, 64)
        return integer_type(base, signed=True).wrap(int(slots[at + 2 + slot]) >> shift)

    active = (lane for lane in range(LANES) if slots[1] >> lane & 1)
    rows = ([cell(column, lane) for column in range(2 * rank)] for lane in active)
    bad = (row for row in rows if any(not 0 <= row[k] < row[rank + k] for k in range(rank)))
    return site.error(kernel, next(bad, ()))


@dataclass(frozen=True)
class CpuFeatures:
    """What the code generator asks about a processor."""

    vector_bits: int
    has_fma: bool
    has_half_conversion: bool
    has_mask_registers: bool
    """Lane masks live in registers of their own, and every access can take one, as in AVX-512."""
    has_gather: bool
    has_bf16_pairs: bool
    """One instruction adds two `bf16` products to each lane, as quickly as one of `f32`."""
    has_ieee_minimum: bool
    """One instruction gives the lesser float, or NaN if either is, as on Arm."""

    @property
    def registers(self) -> int:
        """How many vector registers there are."""
        return 32 if self.has_mask_registers or self.has_ieee_minimum else 16


@dataclass(frozen=True)
class GeneratedModule:
    text: str
    """An LLVM module with no triple or data layout."""
    scratch_bytes: int
    step_cost: int | None
    """Roughly the picoseconds that a step takes, or `None` if that depends on run-time values."""
    has_plan: bool
