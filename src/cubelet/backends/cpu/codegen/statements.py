"""Send each statement that is not control flow to the module that emits it."""

from __future__ import annotations

from cubelet.backends.cpu.abi import PRINT_SLOT
from cubelet.backends.cpu.codegen.access_order import AccessOrder
from cubelet.backends.cpu.codegen.arithmetic import emit_pure
from cubelet.backends.cpu.codegen.atomics import emit_atomic
from cubelet.backends.cpu.codegen.collectives import emit_collective
from cubelet.backends.cpu.codegen.faults import check_bounds, emit_assert
from cubelet.backends.cpu.codegen.lane_loop import for_each_lane, lane_input
from cubelet.backends.cpu.codegen.memory import emit_transfer
from cubelet.backends.cpu.codegen.plane import Plane
from cubelet.backends.cpu.codegen.text import LlvmValue
from cubelet.ir import ATOMICS, Access, Inst, Op, Product

ARGUMENTS = LlvmValue("ptr", 0, "%arguments")


class Statements:
    def __init__(self, plane: Plane) -> None:
        self.plane = plane
        self.order = AccessOrder(plane.program, plane.lanes)
        self.used = {arg for statement in plane.program.statements() for arg in statement.args}

    def emit(self, statement: Inst | Access) -> None:
        plane, op = self.plane, statement.op
        if isinstance(statement, Access):
            self.access(statement)
        elif isinstance(statement, Product):
            from cubelet.backends.cpu.products import emit_product

            emit_product(plane, statement)
        elif op.pure:
            plane.forms[statement.results[0]] = emit_pure(plane, statement)
        elif op is Op.ASSERT:
            emit_assert(plane, statement)
        elif op is Op.PRINT:
            self.print(statement)
        elif op is not Op.SYNC_PLANE:
            forms = emit_collective(plane, statement)
            plane.forms.update(zip(statement.results, forms, strict=True))

    def access(self, access: Access) -> None:
        plane = self.plane
        check_bounds(plane, access)
        if access.op in ATOMICS:
            emit_atomic(plane, access, self.order, self.used)
        elif access.op is not Op.CHECK:
            emit_transfer(plane, access, self.order)

    def print(self, inst: Inst) -> None:
        plane, asm = self.plane, self.plane.asm
        callback = asm.load(asm.address(ARGUMENTS, "i64", PRINT_SLOT), "ptr")
        slots = asm.alloca(f"[{len(inst.args)} x i64]")

        def one(*operands: LlvmValue) -> list[LlvmValue]:
            for slot, operand in enumerate(operands):
                asm.store(operand, asm.address(slots, "i64", slot))
            asm.emit(f"call void {callback.name}(i64 {inst.site}, {slots})")
            return []

        for_each_lane(plane, [lane_input(plane, arg) for arg in inst.args], one)
