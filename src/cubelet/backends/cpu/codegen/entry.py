"""The kernel's function: its arguments, its memory, and the loop over cubes."""

from __future__ import annotations

from cubelet.backends.cpu.abi import COUNT_SLOT, ENTRY, FIRST_ARRAY_SLOT
from cubelet.backends.cpu.codegen.control import Control
from cubelet.backends.cpu.codegen.memory import PADDING
from cubelet.backends.cpu.codegen.plane import Affine, Plane, literal, stored_element
from cubelet.backends.cpu.codegen.statements import ARGUMENTS
from cubelet.backends.cpu.codegen.text import Operand, constant
from cubelet.ir import Buffer, Op, Space, const
from cubelet.passes.lanes import IOTA, LANES

_SIGNATURE = (
    f"void @{ENTRY}(ptr noalias readonly %arguments, i64 %first, i64 %stop, "
    "ptr noalias align 64 %scratch, ptr noalias %fault) nounwind #0"  # `llvm.py` defines `#0`.
)
_SCRATCH = Operand("ptr", 0, "%scratch")
_FIRST, _STOP = Operand("i64", 0, "%first"), Operand("i64", 0, "%stop")
_LARGEST_ON_STACK = 4096
_STACK_BUDGET = 32768


def emit_kernel(plane: Plane) -> tuple[str, int]:
    """The module, and the bytes of scratch memory that it needs."""
    _read_arguments(plane)
    scratch_bytes = _place_buffers(plane)
    _run_cubes(plane)
    return plane.asm.module(_SIGNATURE), scratch_bytes


def _slot(plane: Plane, number: int, element: str) -> Operand:
    return plane.asm.load(plane.asm.address(ARGUMENTS, "i64", number), element, align=8)


def _read_arguments(plane: Plane) -> None:
    program = plane.program
    for slot, buffer in enumerate(program.arguments, FIRST_ARRAY_SLOT):
        plane.pointers[buffer] = _slot(plane, slot, "ptr")
    for slot, parameter in enumerate(program.parameters, FIRST_ARRAY_SLOT + len(plane.pointers)):
        value = parameter.value
        loaded = _slot(plane, slot, stored_element(value.type))
        plane.forms[value] = plane.asm.compare("ne", loaded, 0) if value.type.is_bool else loaded


def _place_buffers(plane: Plane) -> int:
    """Small local arrays go on the stack, where LLVM can turn them into registers."""
    asm, scratch, stack = plane.asm, PADDING, 0
    for number, buffer in enumerate(plane.program.buffers):
        size = -(-buffer.length * buffer.type.itemsize // 64) * 64
        room = min(_LARGEST_ON_STACK, _STACK_BUDGET - stack)
        if buffer.space is Space.CONSTANT:
            plane.pointers[buffer] = _table(plane, f"@table{number}", buffer)
        elif buffer.space is Space.LOCAL and size <= room:
            stack += size
            pointer = plane.pointers[buffer] = asm.alloca(f"[{size} x i8]", 64)
            # An undefined index could pass its check as one number and be used as another.
            fill = constant("i8", 0), constant("i64", size), constant("i1", False)
            asm.call("llvm.memset.inline.p0.i64", None, pointer, *fill)
        elif buffer.space is not Space.GLOBAL:
            plane.pointers[buffer] = asm.address(_SCRATCH, "i8", scratch)
            scratch += size
    return scratch + PADDING if scratch > PADDING else 0


def _table(plane: Plane, name: str, buffer: Buffer) -> Operand:
    element = stored_element(buffer.type)
    values = (const(buffer.type, number) for number in buffer.data)
    items = ", ".join(
        str(constant(element, value.value) if buffer.type.is_bool else literal(value))
        for value in values
    )
    type = f"[{len(buffer.data)} x {element}]"
    plane.asm.globals[name] = f"{name} = private constant {type} [{items}], align 64"
    return Operand("ptr", 0, name)


def _run_cubes(plane: Plane) -> None:
    asm = plane.asm
    nx, ny, nz = (_slot(plane, COUNT_SLOT + axis, "i64") for axis in range(3))
    row = asm.binary("udiv", _FIRST, nx)
    starts = {
        Op.CUBE_POS: _FIRST,
        Op.CUBE_POS_X: asm.binary("urem", _FIRST, nx),
        Op.CUBE_POS_Y: asm.binary("urem", row, ny),
        Op.CUBE_POS_Z: asm.binary("udiv", row, ny),
    }
    cells = [asm.alloca("i64") for _ in starts]
    for cell, start in zip(cells, starts.values(), strict=True):
        asm.store(start, cell)
    plane.positions = {
        Op.CUBE_COUNT_X: nx,
        Op.CUBE_COUNT_Y: ny,
        Op.CUBE_COUNT_Z: nz,
        Op.CUBE_COUNT: asm.binary("mul", asm.binary("mul", nx, ny), nz),
        Op.PLANE_DIM: constant("i64", LANES),
        Op.UNIT_POS_PLANE: Affine(constant("i64", 0), IOTA),
    }

    top, done = asm.enter("cube"), asm.label("done")
    flat, x, y, z = (asm.load(cell, "i64") for cell in cells)
    plane.positions.update(zip(starts, (flat, x, y, z), strict=True))
    asm.go_on_if(asm.compare("slt", flat, _STOP), done)
    Control(plane).kernel(plane.program.root)

    following, carry = [asm.binary("add", flat, 1)], constant("i64", 1)
    for position, count in ((x, nx), (y, ny), (z, nz)):
        stepped = asm.binary("add", position, carry)
        wraps = asm.compare("eq", stepped, count)
        following.append(asm.select(wraps, stepped.like(0), stepped))
        carry = asm.resize(wraps, "i64", signed=False)
    for cell, position in zip(cells, following, strict=True):
        asm.store(position, cell)
    asm.jump(top, unroll=False)
    asm.start(done)
    asm.emit("ret void")
