"""A kernel's functions: their arguments, their memory, and the loop over cubes."""

from __future__ import annotations

from collections.abc import Mapping

from cubelet.backends.cpu.abi import COUNT_SLOT, ENTRY, FIRST_ARRAY_SLOT, PLAN
from cubelet.backends.cpu.codegen.control import Control
from cubelet.backends.cpu.codegen.memory import PADDING
from cubelet.backends.cpu.codegen.plane import Affine, Plane, literal, stored_element
from cubelet.backends.cpu.codegen.statements import ARGUMENTS
from cubelet.backends.cpu.codegen.text import LlvmValue, constant
from cubelet.ir import Buffer, Op, Space, Value, const

_SIGNATURE = (
    f"void @{ENTRY}(ptr noalias readonly %arguments, i64 %first, i64 %stop, "
    "ptr noalias align 64 %scratch, ptr noalias %fault, ptr %poller) nounwind #0"  # See `llvm.py`.
)
_PLAN_SIGNATURE = f"void @{PLAN}(ptr noalias readonly %arguments, ptr noalias %plan) nounwind"
_SCRATCH = LlvmValue("ptr", 0, "%scratch")
_FIRST, _STOP = LlvmValue("i64", 0, "%first"), LlvmValue("i64", 0, "%stop")
_LARGEST_ON_STACK = 4096
_STACK_BUDGET = 32768


def emit_kernel(plane: Plane, slots: Mapping[Value, int], steps: tuple[Value, Value] | None) -> int:
    """Gives the bytes of scratch memory that it needs.

    `slots` says where each parameter is packed. A program that loops over its own steps has two
    more parameters, `steps`, for the first and the stop.
    """
    asm = plane.asm
    for slot, buffer in enumerate(plane.program.arguments, FIRST_ARRAY_SLOT):
        plane.pointers[buffer] = _slot(plane, slot, "ptr")
    _read_parameters(plane, slots)
    scratch_bytes = _place_buffers(plane)
    zero = constant("i64", 0)
    plane.positions[Op.PLANE_DIM] = constant("i64", plane.width)
    plane.positions[Op.UNIT_POS_PLANE] = Affine(zero, plane.iota) if plane.width > 1 else zero
    if steps is None:
        _run_cubes(plane)
    else:
        plane.forms.update(zip(steps, (_FIRST, _STOP), strict=True))
        Control(plane).kernel(plane.program.root)
    asm.emit("ret void")
    # Left to itself, LLVM spills vectors to a stack that is aligned to 16 bytes. One that straddles
    # two cache lines stalls each iteration of its loop. Scalar code would miss the frame register.
    asm.finish(_SIGNATURE + ' "stackrealign"' * (plane.width > 1))
    return scratch_bytes


def emit_plan(plane: Plane, slots: Mapping[Value, int]) -> None:
    """The program's one argument is the plan."""
    plane.pointers[plane.program.arguments[0]] = LlvmValue("ptr", 0, "%plan")
    _read_parameters(plane, slots)
    Control(plane).kernel(plane.program.root)
    plane.asm.emit("ret void")
    plane.asm.finish(_PLAN_SIGNATURE)


def _slot(plane: Plane, number: int, element: str) -> LlvmValue:
    return plane.asm.load(plane.asm.address(ARGUMENTS, "i64", number), element, align=8)


def _read_parameters(plane: Plane, slots: Mapping[Value, int]) -> None:
    for value, slot in slots.items():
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


def _table(plane: Plane, name: str, buffer: Buffer) -> LlvmValue:
    element = stored_element(buffer.type)
    values = (const(buffer.type, number) for number in buffer.data)
    items = ", ".join(
        str(constant(element, value.value) if buffer.type.is_bool else literal(value))
        for value in values
    )
    type = f"[{len(buffer.data)} x {element}]"
    plane.asm.globals[name] = f"{name} = private constant {type} [{items}], align 64"
    return LlvmValue("ptr", 0, name)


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
    plane.positions |= {
        Op.CUBE_COUNT_X: nx,
        Op.CUBE_COUNT_Y: ny,
        Op.CUBE_COUNT_Z: nz,
        Op.CUBE_COUNT: asm.binary("mul", asm.binary("mul", nx, ny), nz),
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
