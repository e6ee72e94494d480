"""The WGSL dialect of the C-family printer."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import replace

from cubelet.backends.c_family.printer import Printer
from cubelet.backends.c_family.tables import rows
from cubelet.backends.wgpu import planes, scalars
from cubelet.backends.wgpu.features import Features
from cubelet.backends.wgpu.operations import APPROXIMATIONS, OPERATIONS, UNFUSED
from cubelet.backends.wgpu.storage import WgslArray
from cubelet.dtypes import DType, u32
from cubelet.ir import Access, Buffer, Const, Inst, Op, Program, Value

# A long 1-D grid is folded over Y, where `cube` is the only coordinate that means anything.
_POSITIONS = rows(
    [None],
    {
        Op.UNIT_POS: "i32(unit)",
        Op.CUBE_POS: "i32(cube)",
        Op.CUBE_POS_X: "i32(select(group.x, cube, count.y * count.z == 1u))",
        Op.CUBE_POS_Y: "i32(min(group.y, count.y - 1u))",
        Op.CUBE_POS_Z: "i32(group.z)",
        Op.CUBE_COUNT: "i32(count.x * count.y * count.z)",
        Op.CUBE_COUNT_X: "i32(count.x)",
        Op.CUBE_COUNT_Y: "i32(count.y)",
        Op.CUBE_COUNT_Z: "i32(count.z)",
        Op.SYNC_CUBE: "sync_cube()",
    },
)
_WITH_SUBGROUPS = OPERATIONS | _POSITIONS | planes.SUBGROUPS
_WITHOUT_SUBGROUPS = OPERATIONS | _POSITIONS | planes.SINGLE_UNITS


class WgslPrinter(Printer):
    approximations = APPROXIMATIONS
    forever = "loop {"
    leavable = ("switch 0 { default {", "} }")

    def __init__(
        self, program: Program, features: Features, storage: Mapping[Buffer, WgslArray]
    ) -> None:
        super().__init__(program)
        self.operations = _WITH_SUBGROUPS if features.subgroups else _WITHOUT_SUBGROUPS
        if not program.fuse:
            self.operations = self.operations | UNFUSED
        self.reported_counts: set[int] = set()
        """How many numbers each kind of fault so far reports."""
        self._storage = storage
        self._starts = {buffer: f"info.start{k}" for k, buffer in enumerate(program.arguments[:-1])}

    def type_name(self, dtype: DType) -> str:
        return scalars.type_name(dtype)

    def literal(self, constant: Const) -> str:
        return scalars.literal(constant)

    def declaration(self, name: str, dtype: DType, mutable: bool) -> str:
        return f"{'var' if mutable else 'let'} {name}: {self.type_name(dtype)}"

    def convert(self, text: str, source: DType, target: DType) -> str:
        return scalars.convert(text, source, target)

    def access(self, access: Access) -> Sequence[str]:
        start = self.convert(self.name(access.offset), access.offset.type, u32)
        if access.buffer in self._starts:
            start = f"{self._starts[access.buffer]} + {start}"
        storage = self._storage[access.buffer]
        if storage.first:
            start = f"{storage.first}u + {start}"
        return storage.access(self, access, self.define(u32, start))

    def fault(self, site: int, reported: Sequence[Value]) -> None:
        self.reported_counts.add(len(reported))
        self.emit(
            f"fault{len(reported)}({', '.join([f'{site + 1}u', *map(self.name, reported)])});"
        )

    def operation(self, inst: Inst) -> Sequence[str]:
        if _would_be_refused_as_constant(inst):
            hidden = Value(inst.args[-1].type)
            self.bind([hidden], [self.name(inst.args[-1])])
            inst = replace(inst, args=[*inst.args[:-1], hidden])
        if inst.op in (Op.CAST, Op.RAW_CAST, Op.BITCAST):
            text, source, target = self.name(inst.args[0]), inst.args[0].type, inst.results[0].type
            if inst.op is Op.BITCAST:
                return [scalars.from_bits(scalars.to_bits(text, source), target)]
            return [self.convert(text, source, target)]
        texts = super().operation(inst)
        if inst.op is not Op.PLANE_BALLOT:
            return texts
        ballot = self.fresh()
        self.emit(f"let {ballot} = {texts[0]};")
        return [f"{ballot}.{component}" for component in "xyzw"]


def _would_be_refused_as_constant(inst: Inst) -> bool:
    """WGSL refuses a constant that overflows or divides by zero; naga, also a 64-bit count."""
    if not inst.args or not isinstance(last := inst.args[-1], Const):
        return False
    if inst.op in (Op.QUOT, Op.REM) and not last.value:
        return True
    if inst.op in (Op.RAW_SHL, Op.RAW_SHR) and last.type.bits == 64:
        return True
    return all(isinstance(arg, Const) for arg in inst.args)
