"""Check that a program is well formed. A failure is a bug in Cubelet, never in a user's kernel."""

from __future__ import annotations

from collections.abc import Sequence

from cubelet.dtypes import ELEMENT_TYPES, DType, bool_, u32
from cubelet.ir.nodes import (
    Access,
    Block,
    Const,
    If,
    Inst,
    Jump,
    Label,
    Loop,
    Product,
    Space,
    Statement,
    Value,
    blocks_of,
    results_of,
)
from cubelet.ir.ops import ATOMICS, WRITES, Form, Op
from cubelet.ir.printer import format_program
from cubelet.ir.program import Program

_CONCRETE = frozenset(ELEMENT_TYPES)


class InvalidProgramError(Exception):
    """The compiler produced IR that breaks the IR's own rules."""


def verify(program: Program) -> None:
    verifier = _Verifier(program)
    verifier.define([parameter.value for parameter in program.parameters])
    verifier.define(program.forall.values if program.forall else [])
    verifier.statement(program.root)


def _types(values: Sequence[Value]) -> list[DType]:
    return [value.type for value in values]


class _Verifier:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.visible: dict[Value, None] = {}
        self.defined: set[Value] = set()
        self.open_labels: set[Label] = set()
        self.reached: set[Label] = set()
        self.current: Statement = program.root

    def require(self, condition: bool, rule: str) -> None:
        if not condition:
            what = getattr(self.current, "op", type(self.current).__name__)
            where = f"{what} at {self.current.location}"
            raise InvalidProgramError(f"{where}: {rule}\n{format_program(self.program)}")

    def define(self, values: Sequence[Value]) -> None:
        for value in values:
            self.require(value not in self.defined, "a value is defined twice")
            self.require(value.type in _CONCRETE, "isize and usize must be resolved")
            self.defined.add(value)
            self.visible[value] = None

    def block(self, block: Block, entry: Sequence[Value]) -> None:
        outer = len(self.visible)
        self.define(entry)
        completes = True
        for statement in block:
            self.require(completes, "a statement is unreachable")
            completes = self.statement(statement)
        self.require(not completes, "a block must end with a jump")
        while len(self.visible) > outer:
            self.visible.popitem()

    def statement(self, statement: Statement) -> bool:
        """Check one statement, and say whether control can pass beyond it."""
        self.current = statement
        for arg in statement.args:
            self.require(isinstance(arg, Const) or arg in self.visible, "an operand is not visible")
        match statement:
            case Jump(label, args):
                self.require(label in self.open_labels, "the label's construct is not around it")
                self.require(_types(args) == _types(label.values), "types differ from the label's")
                self.reached.add(label)
                return False
            case Inst():
                self.inst(statement)
            case Access():
                self.access(statement)
            case _:
                labels = {statement.end}
                entry: list[Value] = []
                if isinstance(statement, If):
                    self.require(statement.condition.type is bool_, "the condition must be bool")
                elif isinstance(statement, Loop):
                    labels.add(statement.head)
                    entry = self.loop(statement)
                self.open_labels |= labels
                for block in blocks_of(statement):
                    self.block(block, entry)
                self.open_labels -= labels
                if statement.end not in self.reached:
                    return False
        self.define(results_of(statement))
        return True

    def loop(self, loop: Loop) -> list[Value]:
        carried = _types(loop.head.values)
        self.require(_types(loop.inits) == carried == _types(loop.end.values), "types differ")
        if loop.counter is None:
            return loop.head.values
        self.reached.add(loop.end)
        self.indices([loop.counter, *loop.span])
        return [loop.counter, *loop.head.values]

    def indices(self, values: Sequence[Value]) -> None:
        self.require(set(_types(values)) == {self.program.index_type}, "needs the index type")

    def inst(self, inst: Inst) -> None:
        op, args, results = inst.op, _types(inst.args), _types(inst.results)
        self.require(op.arity in (-1, len(args)), "wrong number of operands")
        self.require(all(value.source is inst for value in inst.results), "stale source")
        subject = args[1 if op is Op.SELECT else 0] if args else bool_
        self.require(subject in op.types, "not defined on this type")
        if (args, results) != self.signature(op, subject, args, results):
            self.require(False, f"ill-typed: {args} -> {results}")
        if isinstance(inst, Product):
            self.require(set(inst.buffers) <= set(self.program.buffers), "an undeclared buffer")
        if op is Op.BITCAST:
            self.require(subject.bits == results[0].bits, "the widths differ")
        if op in (Op.ASSERT, Op.PRINT):
            self.require(0 <= inst.site < len(self.program.sites), "needs a site")

    def signature(
        self, op: Op, subject: DType, args: list[DType], results: list[DType]
    ) -> tuple[list[DType], list[DType]] | None:
        """The types that the operands and the results should have."""
        index, same = self.program.index_type, [subject] * len(args)
        match op.form:
            case Form.MAP:
                return same, [subject]
            case Form.TEST:
                return same, [bool_]
            case Form.CONVERT:
                return same, results[:1]
            case Form.SELECT:
                return [bool_, subject, subject], [subject]
            case Form.POSITION:
                return [], [index]
            case Form.SHUFFLE:
                return [subject, index], [subject]
            case Form.BALLOT:
                return same, [u32] * 4
            case Form.ELECT:
                return [], [bool_]
            case Form.EFFECT:
                return args, []
            case Form.MARK:
                return args, args[: len(results)]
        return None

    def access(self, access: Access) -> None:
        op, buffer = access.op, access.buffer
        self.require(op.form is Form.ACCESS, "not a memory operation")
        self.require(buffer in self.program.buffers, "the buffer is not declared")
        self.require(buffer.type in op.types, "not defined on this type")
        self.require(op.arity in (-1, len(access.operands)), "wrong number of operands")
        self.require(set(_types(access.operands + access.results)) <= {buffer.type}, "ill-typed")
        self.indices(access.args[: 1 + 2 * access.rank])
        self.require(not access.rank or access.site >= 0, "needs a site")
        self.require(op not in WRITES or buffer.space is not Space.CONSTANT, "writes a table")
        self.require(op not in ATOMICS or buffer.space is not Space.LOCAL, "atomic on local memory")
