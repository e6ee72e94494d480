"""Drop the bounds checks that cannot fail, or all of them from an unchecked kernel."""

from __future__ import annotations

from cubelet.dtypes import ExecutionMode
from cubelet.ir import Access, Op, Program
from cubelet.passes.ranges import Ranges


def drop_bounds_checks(program: Program, ranges: Ranges) -> Program:
    """An access keeps all its axes or none, since a fault reports the whole index."""
    unchecked = program.mode is ExecutionMode.UNCHECKED
    for access in program.statements():
        if isinstance(access, Access) and (unchecked or all(ranges.in_bounds[access])):
            drop_check(access)
    return program


def drop_check(access: Access) -> None:
    access.args, access.rank, access.site = [access.offset, *access.operands], 0, -1


def check_of(load: Access) -> Access:
    """A new access that tests the load's bounds and touches nothing."""
    return Access(Op.CHECK, load.buffer, load.args[:], load.rank, [], load.location, load.site)
