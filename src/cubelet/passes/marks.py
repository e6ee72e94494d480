"""Take out the marks that say how a kernel is differentiated, so that no back end meets one."""

from __future__ import annotations

from cubelet.ir import Builder, Inst, Op, Program, Statement, Value
from cubelet.ir.rewrite import copy_program, rewrite


def strip_marks(program: Program) -> Program:
    def rule(b: Builder, statement: Statement) -> list[Value] | None:
        if isinstance(statement, Inst) and statement.op is Op.MARK:
            return statement.args[: len(statement.results)]
        return None

    program.marks = []
    return rewrite(program, rule)


def set_marks_aside(program: Program) -> Program:
    """Strip the marks, and keep a copy that has them in `Program.marked`."""
    if not program.marks:
        return program
    program.marked = copy_program(program)
    return strip_marks(program)
