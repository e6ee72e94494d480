"""The IR as text. It holds all that decides the compiled code, so its hash keys the disk cache.

Users' names and source locations are left out: moving or renaming a kernel compiles nothing anew.
"""

from __future__ import annotations

from collections.abc import Iterable

from cubelet.ir.builder import bits_of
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
    Scope,
    Value,
)
from cubelet.ir.program import Program


def format_program(program: Program) -> str:
    return _IrPrinter(program).text()


class _IrPrinter:
    def __init__(self, program: Program) -> None:
        self.program = program
        self.numbers: dict[Value, int] = {}
        self.labels: dict[Label, int] = {}
        self.buffers = {buffer: number for number, buffer in enumerate(program.buffers)}
        self.lines: list[str] = []

    def text(self) -> str:
        program = self.program
        self.lines.append(
            f"kernel cube_dim={program.cube_dim} index={program.index_type} "
            f"address={program.address_type.value} {program.mode.value}"
        )
        self.lines[0] += f" lanes={program.lanes}" if program.lanes else ""
        self.lines[0] += " fastmath" * program.fastmath + " unfused" * (not program.fuse)
        self.lines[0] += f" apart={sorted(program.apart)}" if program.apart else ""
        self.lines[0] += f" updated={sorted(program.updated)}" if program.updated else ""
        self.lines[0] += " shared" * program.shared
        for buffer, number in self.buffers.items():
            line = f"  @{number}: {buffer.space.value} {buffer.type}[{buffer.length or ''}]"
            if buffer.alignment:
                line += f" aligned {buffer.alignment}"
            if buffer.data:
                line += " = " + self.uses(Const(buffer.type, item) for item in buffer.data)
            self.lines.append(line)
        for parameter in program.parameters:
            bounds = f" in {list(parameter.bounds)}" if parameter.bounds else ""
            self.lines.append(f"  {self.definitions([parameter.value])} = parameter{bounds}")
        if forall := program.forall:
            self.lines.append(
                f"  {self.definitions(forall.values)} = forall {self.uses(forall.shape)}"
            )
        self.block([program.root], "  ")
        return "\n".join(self.lines) + "\n"

    def use(self, value: Value) -> str:
        if not isinstance(value, Const):
            return f"%{self.numbers.setdefault(value, len(self.numbers))}"
        if value.value != value.value:
            return f"{value.type}(nan {bits_of(value):#x})"
        return f"{value.type}({value.value!r})"

    def uses(self, values: Iterable[Value]) -> str:
        return ", ".join(map(self.use, values))

    def definitions(self, values: Iterable[Value]) -> str:
        return ", ".join(f"{self.use(value)}: {value.type}" for value in values)

    def label(self, label: Label) -> str:
        return f"^{self.labels.setdefault(label, len(self.labels))}"

    def block(self, block: Block, indent: str) -> None:
        lines, deeper = self.lines, indent + "  "
        for statement in block:
            match statement:
                case Inst() | Access():
                    lines.append(indent + self.operation(statement))
                    continue
                case Jump(label, args):
                    lines.append(f"{indent}jump {self.label(label)}({self.uses(args)})")
                    continue
                case If():
                    lines.append(f"{indent}if {self.use(statement.condition)}")
                    self.block(statement.then, deeper)
                    lines.append(f"{indent}else")
                    self.block(statement.orelse, deeper)
                case Loop(counter=counter, head=head):
                    line = f"loop {self.label(head)}({self.definitions(head.values)})"
                    line += f" from ({self.uses(statement.inits)})"
                    if counter is not None:
                        line += f" for {self.use(counter)} in range({self.uses(statement.span)})"
                    lines.append(indent + line)
                    self.block(statement.body, deeper)
                case Scope():
                    lines.append(f"{indent}scope")
                    self.block(statement.body, deeper)
            end = statement.end
            lines.append(f"{indent}end {self.label(end)}({self.definitions(end.values)})")

    def operation(self, statement: Inst | Access) -> str:
        text = statement.op.name.lower()
        operands = statement.args
        if isinstance(statement, Access):
            text += f" @{self.buffers[statement.buffer]}[{self.use(statement.offset)}]"
            text += "".join(f" ({self.use(i)} < {self.use(n)})" for i, n in statement.bounds)
            operands = statement.operands
        elif isinstance(statement, Product):
            text += "".join(f" @{self.buffers[buffer]}" for buffer in statement.buffers)
        if operands:
            text += " " + self.uses(operands)
        if statement.site >= 0:
            text += f" site {statement.site}"
        return f"{self.definitions(statement.results)} = {text}" if statement.results else text
