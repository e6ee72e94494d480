"""Make `sync_plane` order memory, which WGSL's `subgroupBarrier` does not do on Vulkan.

Its SPIR-V names neither workgroup nor storage memory. So a `sync_plane` that the whole cube reaches
becomes a `sync_cube`. One that only some planes reach must stay, and then `shader.py` makes the
kernel's accesses atomic, so that the driver can keep no element in a register or a private cache.
"""

from __future__ import annotations

from cubelet.ir import Inst, Op, Program
from cubelet.passes.uniformity import Uniformity


def plane_barriers(program: Program) -> list[Inst]:
    return [s for s in program.statements() if isinstance(s, Inst) and s.op is Op.SYNC_PLANE]


def widen_plane_barriers(program: Program) -> Program:
    if barriers := plane_barriers(program):
        divergent = Uniformity(program).divergent
        for barrier in barriers:
            if barrier not in divergent:
                barrier.op = Op.SYNC_CUBE
    return program
