"""Print a program as one CUDA C++ kernel.

Needs `narrow_integers` to have run. A cube is a block with one axis, so a plane is a warp.
"""

from __future__ import annotations

import math
import re
from collections.abc import Sequence, Set
from functools import cache
from importlib import resources

from cubelet.backends.c_family.printer import Printer
from cubelet.backends.cuda import tensor_cores
from cubelet.backends.cuda.module import HiddenParameter
from cubelet.backends.cuda.operations import APPROXIMATIONS, ATOMICS, EXACT, UNFUSED, CudaOperations
from cubelet.backends.cuda.reports import PRINT_WORDS
from cubelet.dtypes import AddressType, DType, bool_, f32, i32, i64, integer_type
from cubelet.errors import Location
from cubelet.ir import Access, Buffer, Const, Inst, Op, Product, Program, Space, Value, bits_of
from cubelet.passes.intervals import contains, full_range
from cubelet.passes.ranges import Ranges

WIDEST_ACCESS = 16
_PLANE = 32


@cache
def prelude() -> str:
    return resources.files(__package__).joinpath("prelude.cuh").read_text("utf-8")


class CudaPrinter(Printer):
    approximations = APPROXIMATIONS
    forever = "for (;;) {"
    leavable = ("switch (0) { default: {", "} }")

    def __init__(
        self,
        program: Program,
        ranges: Ranges,
        native: CudaOperations,
        record: Buffer | None,
        restricted: Set[Buffer],
    ) -> None:
        """`record` is the fault record's buffer, if units must go on after a fault."""
        super().__init__(program, "lanes", ranges)
        self.operations = native.table if program.fuse else native.table | UNFUSED
        self.entry = "cubelet_" + re.sub(r"[^A-Za-z0-9]+", "_", program.name).strip("_")
        self.hidden_parameters: set[HiddenParameter] = set()
        self.shared_bytes = 0
        self._exact = ranges.exact
        self._native = native
        self._record = record
        self._restricted = restricted
        self._buffers = {buffer: f"b{k}" for k, buffer in enumerate(program.buffers)}
        self._line = ""
        self._multiplies = any(isinstance(s, Product) for s in program.statements())

    def source(self) -> str:
        """The whole text. It also sets `hidden_parameters` and `shared_bytes`, for the launch."""
        program = self.program
        opening = [*self._scalars(), *self._positions(), *self._memory()]
        body = self.body()
        arrays = [buffer for buffer in program.arguments if buffer is not self._record]
        parameters = [
            *map(self._pointer, arrays),
            *(f"{self._passed(k)} p{k}" for k in range(len(program.parameters))),
            *(
                f"{_HIDDEN_TYPES[hidden]} {hidden}"
                for hidden in HiddenParameter
                if hidden in self.hidden_parameters
            ),
        ]
        lines = [
            prelude(),
            *([tensor_cores.source()] if self._multiplies else []),
            *map(self._table, program.buffers_in(Space.CONSTANT)),
            f'extern "C" __global__ void __launch_bounds__({program.units})',
            f"{self.entry}({', '.join(parameters)}) {{",
            *(f"  {line}" for line in opening),
            f"{body}}}\n",
        ]
        return "\n".join(lines)

    # What stands around the body.

    def _pointer(self, buffer: Buffer) -> str:
        """NVRTC reads through the read-only cache from one that is restricted and not written."""
        qualifier = " __restrict__" if buffer in self._restricted else ""
        return f"{_stored(buffer.type)}*{qualifier} {self._buffers[buffer]}"

    def _passed(self, position: int) -> DType:
        parameter = self.program.parameters[position]
        small = parameter.bounds is not None and contains(full_range(i32), parameter.bounds)
        return i32 if parameter.value.type is i64 and small else parameter.value.type

    def _scalars(self) -> list[str]:
        values = [parameter.value for parameter in self.program.parameters]
        return [f"const {v.type} {self.name(v)} = p{k};" for k, v in enumerate(values)]

    def _positions(self) -> list[str]:
        whole_planes, rest = divmod(self.program.units, _PLANE)
        lanes = "cb::whole_plane"
        if rest:
            lanes = f"threadIdx.x < {whole_planes * _PLANE} ? {lanes} : {(1 << rest) - 1:#x}u"
        grid = "const u32 cube_x = blockIdx.x, cubes_x = gridDim.x;"
        if self.program.address_type is AddressType.U64:
            self.hidden_parameters |= {HiddenParameter.FIRST_CUBE, HiddenParameter.CUBES_X}
            grid = "const i64 cube_x = first_cube + blockIdx.x;"
        return [f"const u32 lanes = {lanes};", grid]

    def _memory(self) -> list[str]:
        """Shared arrays lie in the dynamic arena, which alone may pass 48 KiB."""
        lines = []
        if shared := self.program.buffers_in(Space.SHARED):
            lines.append(f"extern __shared__ __align__({WIDEST_ACCESS}) u8 arena[];")
        for buffer in sorted(shared, key=_alignment, reverse=True):
            pointer = f"{_stored(buffer.type)}*"
            self.shared_bytes += -self.shared_bytes % _alignment(buffer)
            place = f"({pointer})(arena + {self.shared_bytes})"
            lines.append(f"{pointer} const {self._buffers[buffer]} = {place};")
            self.shared_bytes += buffer.length * buffer.type.itemsize
        self.shared_bytes += -self.shared_bytes % 4  # A narrow atomic takes its whole word.
        for buffer in self.program.buffers_in(Space.LOCAL):
            array = f"{_stored(buffer.type)} {self._buffers[buffer]}[{max(buffer.length, 1)}]"
            lines.append(f"alignas({_alignment(buffer)}) {array};")
        return lines

    def _table(self, buffer: Buffer) -> str:
        """As bits, since an infinity has no constant expression."""
        words = ", ".join(f"{bits_of(Const(buffer.type, item)):#x}" for item in buffer.data)
        word = integer_type(buffer.type.bits, signed=False)
        array = f"const {word} {self._buffers[buffer]}[]"
        return f"__device__ __align__({_alignment(buffer)}) {array} = {{{words or 0}}};"

    # What the printer asks for.

    def type_name(self, dtype: DType) -> str:
        return dtype.name

    def literal(self, constant: Const) -> str:
        dtype, value = constant.type, constant.value
        if dtype is bool_:
            return "true" if value else "false"
        if dtype.is_half:
            return f"{dtype}({bits_of(constant):#x})"
        if dtype.is_float and not math.isfinite(value):
            return f"cb::bitcast<{dtype}>(u{dtype.bits}({bits_of(constant):#x}))"
        if dtype.is_float:
            text = re.sub(r"\.?0*p", "p", float(value).hex()) + ("f" if dtype is f32 else "")
            return f"({text})" if text.startswith("-") else text
        if dtype is i32 and value >= 0:
            return str(value)
        return f"{dtype}({value})" if abs(value) < 1 << 63 else f"{dtype}({bits_of(constant):#x})"

    def declaration(self, name: str, dtype: DType, mutable: bool) -> str:
        return f"{'' if mutable else 'const '}{dtype} {name}"

    def convert(self, text: str, source: DType, target: DType) -> str:
        return f"{target}({text})"

    def vote(self, lanes: str, condition: str) -> str:
        return f"__ballot_sync({lanes}, {condition})"

    def locate(self, location: Location) -> None:
        file = re.sub(r"[^ !#->@-\[\]-~]", "_", location.file.replace("\\", "/"))
        self._line = f'#line {max(location.line, 1)} "{file}"\n'

    def body(self) -> str:
        """Each line gets a `#line` of its own, which names the file only when that changes."""
        lines, last_file = [], None
        for line in super().body().splitlines():
            if line.startswith("#line"):
                number, file = line.split(" ", 2)[1:]
                directive = f"#line {number}" if file == last_file else line
                last_file = file
            elif line.strip():
                lines += [line] if last_file is None else [directive, line]
        return "".join(f"{line}\n" for line in lines)

    def emit(self, line: str) -> None:
        super().emit(line)
        self._lines[-1] = self._line + self._lines[-1]

    def fault(self, site: int, reported: Sequence[Value]) -> None:
        self.hidden_parameters |= {HiddenParameter.FAULT, HiddenParameter.TAG}
        number = i32 if all(value.type is i32 for value in reported) else i64
        numbers = "".join(f", {self.name(value)}" for value in reported)
        self.emit(f"cb::report<{number}>(fault, tag, {site}{numbers});")
        if self._record is None:
            self.emit("return;")

    def operation(self, inst: Inst) -> Sequence[str]:
        args = [self.name(arg) for arg in inst.args]
        if inst.op is Op.PRINT:
            self._print(inst)
            return []
        if isinstance(inst, Product):
            buffers = [self._buffers[buffer] for buffer in inst.buffers]
            self.emit(tensor_cores.call_of(inst, self.program.units, buffers, args))
            return []
        if inst.op is Op.PLANE_BALLOT:
            return [f"__ballot_sync({self.lanes}, {args[0]})", "0", "0", "0"]
        if inst.op in (Op.CAST, Op.RAW_CAST):
            result = inst.results[0].type
            template = self._native.conversion(inst.op, inst.args[0].type, result)
            assert template is not None, "the pipeline has lowered every other conversion"
            return [template.format(*args, T=result)]
        if inst.op in EXACT and inst.results[0] in self._exact:
            return [EXACT[inst.op].format(*args)]
        return super().operation(inst)

    def _print(self, inst: Inst) -> None:
        self.hidden_parameters.add(HiddenParameter.LOG)
        cube = self.operations[Op.CUBE_POS, None].format(T=i64)
        words = [str(inst.site + 1), f"({cube}) * {self.program.units} + threadIdx.x"]
        words += [f"cb::bitcast<u{arg.type.bits}>({self.name(arg)})" for arg in inst.args]
        self.emit(f"cb::print(print_log, {PRINT_WORDS}, {', '.join(words)});")

    def access(self, access: Access) -> Sequence[str]:
        buffer, operands = access.buffer, [self.name(value) for value in access.operands]
        element, start = _stored(buffer.type), self._buffers[buffer]
        if access.op is Op.CHECK:
            return []
        if buffer is self._record:
            self.hidden_parameters |= {HiddenParameter.FAULT, HiddenParameter.TAG}
            start = "fault"
        elif buffer.space is Space.CONSTANT:
            start = f"(({element}*){start})"
        address = f"({start} + {self.name(access.offset)})"
        if access.op not in (Op.LOAD, Op.STORE):
            word = integer_type(buffer.type.bits, signed=False)
            text = ATOMICS[access.op, buffer.type].format(address, *operands, T=element, W=word)
            if access.results:
                return [text]
            self.emit(f"{text};")
            return []
        count = math.gcd(access.width, _alignment(buffer) // buffer.type.itemsize)
        if count == 1:
            places = [f"{address}[{k}]" for k in range(access.width)]
            for place, operand in zip(places, operands, strict=False):
                self.emit(f"{place} = {operand};")
            return places[: len(access.results)]
        results = []
        for k in range(0, access.width, count):
            if access.op is Op.STORE:
                values = "{{" + ", ".join(operands[k : k + count]) + "}}"
                self.emit(f"*(cb::Pack<{element}, {count}>*)({address} + {k}) = {values};")
            else:
                results += self._load_pack(f"{address} + {k}", buffer.type, count)
        return results

    def _load_pack(self, address: str, dtype: DType, count: int) -> list[str]:
        """Bytes come as words, which NVRTC takes apart in a third of the instructions."""
        loaded, element = self.fresh(), _stored(dtype)
        by_words = dtype.itemsize == 1 and count >= 4
        pack = f"cb::Pack<u32, {count // 4}>" if by_words else f"cb::Pack<{element}, {count}>"
        self.emit(f"const {pack} {loaded} = *({pack}*)({address});")
        if by_words:
            return [f"{element}({loaded}.at[{k // 4}] >> {k % 4 * 8})" for k in range(count)]
        return [f"{loaded}.at[{k}]" for k in range(count)]


_HIDDEN_TYPES = {
    HiddenParameter.FAULT: "u32*",
    HiddenParameter.TAG: "u32",
    HiddenParameter.LOG: "u64*",
    HiddenParameter.FIRST_CUBE: "i64",
    HiddenParameter.CUBES_X: "i64",
}


def _stored(dtype: DType) -> str:
    """A C++ `bool` must hold 0 or 1, and an array's byte may hold anything."""
    return "u8" if dtype is bool_ else dtype.name


def _alignment(buffer: Buffer) -> int:
    return min(max(buffer.alignment, buffer.type.itemsize), WIDEST_ACCESS)
