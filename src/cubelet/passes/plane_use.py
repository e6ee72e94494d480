"""Whether a kernel can see its plane, which fixes how many of its units run side by side."""

from __future__ import annotations

from cubelet.errors import KernelCompileError
from cubelet.ir import Inst, Op, Program

PLANE_LANES = 32
_PLANE_POSITIONS = (Op.PLANE_DIM, Op.PLANE_POS, Op.UNIT_POS_PLANE)


def first_use_of_plane(program: Program) -> Inst | None:
    """The first plane operation or position. A cube's barrier alone does not show the plane."""
    for inst in program.statements():
        if not isinstance(inst, Inst) or inst.op in (Op.SYNC_CUBE, Op.CUBE_MATMUL):
            continue
        if inst.op.collective or inst.op in _PLANE_POSITIONS:
            return inst
    return None


def check_lanes(program: Program) -> None:
    """Refuse a width that the kernel's use of its plane forbids, whatever the device."""
    if program.lanes not in (None, PLANE_LANES) and (use := first_use_of_plane(program)):
        raise KernelCompileError(
            f"This kernel asks for lanes={program.lanes}, but here it sees its plane, which always "
            f"has {PLANE_LANES} lanes on cpu.\nLeave `lanes` out, or use no plane operation, cube "
            "collective or plane position.",
            use.location,
            program.name,
        )
