"""Turn a trace into a built-in function. This is the Python half of `dispatcher.ll`."""

from __future__ import annotations

import ctypes
import enum
import struct
import sys
import sysconfig
from collections.abc import Callable, Sequence
from functools import cache, partial
from typing import Any

from cubelet.backends.cpu import abi, native
from cubelet.backends.cpu.module import CpuModule
from cubelet.backends.cpu.pool import shared_pool
from cubelet.dtypes import DType, f32, f64
from cubelet.runtime.graph.dispatch import Call, Dispatcher
from cubelet.runtime.graph.graph import Node
from cubelet.runtime.memory.views import first_byte
from cubelet.runtime.trace import Integer, StepOp, Symbol, Trace, example

_MAX_STEPS = 2048
"""Each takes two words of the caller's stack."""
_LOWEST, _HIGHEST = -(1 << 63), (1 << 63) - 1
_METH_FASTCALL = 0x80
_TAKE_OBJECTS = frozenset(
    {StepOp.CONSTANT, StepOp.ATTRIBUTE, StepOp.ITEM, StepOp.ENTRY, StepOp.SAME}
)
"""Any other step takes a constant `int` as a number."""

_NativeOp = enum.Enum("_NativeOp", "DOUBLE SINGLE RUN")
"""The steps that fill a launch's float slots, and that launch."""
_CODES = {op: code for code, op in enumerate((*StepOp, *_NativeOp))}


class _StepRecord(ctypes.Structure):
    """An operand is a register plus a constant. Register 0 is zero, and step `k` sets `k + 1`."""

    _fields_ = (
        *[(name, ctypes.c_int32) for name in ("op", "a", "b")],
        *native.words("a_plus b_plus c low high"),
    )


class _StepTable(ctypes.Structure):
    """A step that fails from `commit` on raises its error."""

    _fields_ = native.words("steps count commit")


class _Object(ctypes.Structure):
    _fields_ = (("count", ctypes.c_byte * (object.__basicsize__ - 8)), ("type", ctypes.c_void_p))


class _MethodDef(ctypes.Structure):
    _fields_ = (("name", ctypes.c_char_p), *native.words("function flags doc"))


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


@cache
def _method() -> int:
    constants = {op.name: code for op, code in _CODES.items()}
    constants["STEP_BYTES"] = ctypes.sizeof(_StepRecord)
    imports = {"none": id(None), "py_true": id(True), "exception": id(Exception)}
    imports["run"] = shared_pool().library["run"]
    records = {"step": _StepRecord, "program": _StepTable, "object": _Object}
    library = native.load(["dispatcher.ll"], 1, records, constants, imports)
    method = _MethodDef(b"dispatch", library["dispatch"], _METH_FASTCALL)
    native.keep_forever((library, method))
    return ctypes.addressof(method)


def native_dispatcher(trace: Trace, nodes: Sequence[Node], result: Call) -> Dispatcher | None:
    if any(node.kernel.module.prints for node in nodes):
        return None
    if sysconfig.get_config_var("Py_GIL_DISABLED"):  # The steps rely on borrowed references.
        return None
    launches = [_launch_slots(trace, node) for node in nodes]
    encoder = _Encoder()
    sources = [slot[1] if type(slot) is tuple else slot for slots in launches for slot in slots]
    try:
        for step in trace.needed(*sources, *result):
            encoder.add(step)
        starts = [encoder.gather(slots) for slots in launches]
    except OverflowError:
        return None
    commit = len(encoder.steps)
    for node, start in zip(nodes, starts, strict=True):
        encoder.emit(_NativeOp.RUN, node.kernel.module.code_address, start)
    if result:
        encoder.call(*result)
    else:
        encoder.gather([id(True)])
    if len(encoder.steps) > _MAX_STEPS:
        return None
    steps = (_StepRecord * len(encoder.steps))(*encoder.steps)
    program = _StepTable(ctypes.addressof(steps), len(steps), commit)
    kept = (program, steps, encoder.kept, [node.kernel for node in nodes])
    made: Dispatcher = _new_function(_method(), (ctypes.addressof(program), kept), None)
    return made


def _launch_slots(trace: Trace, node: Node) -> list[Any]:
    """The number of cubes, and then each slot: a number, or an op and the object it converts."""
    kernel, (x, y, z), arrays, scalars = node  # type: ignore[misc]
    module: CpuModule = kernel.module
    addresses = [first_byte(view) for view in arrays]
    known = module.pack(*[tuple(map(example, group)) for group in ((x, y, z), addresses, scalars)])
    slots: list[Any] = list(memoryview(known).cast("q"))
    slots[abi.COUNT_SLOT : abi.COUNT_SLOT + 3] = x, y, z
    slots[abi.FIRST_ARRAY_SLOT : abi.FIRST_ARRAY_SLOT + len(arrays)] = addresses
    for k, (value, argument) in enumerate(
        zip(scalars, kernel.arguments[len(arrays) :], strict=True)
    ):
        if isinstance(value, Symbol):
            slots[module.first_scalar_slot + k] = _slot(trace, value, argument.dtype)
    return [x * y * z, *slots]


def _slot(trace: Trace, value: Symbol, dtype: DType) -> Any:
    if dtype is f64:
        return _NativeOp.DOUBLE, value
    if dtype is f32:
        return _NativeOp.SINGLE, value.operands[1]  # It takes the place of the client's rounding.
    if dtype.is_half:
        value = trace.call(partial(_half_bits, dtype.dtype.type), value)
    return value if type(value) is Integer else value.integer()


def _half_bits(half: Callable[[float], Any], number: float) -> int:
    return int(struct.unpack("<H", half(number).tobytes())[0])


class _Encoder:
    def __init__(self) -> None:
        self.steps: list[_StepRecord] = []
        self.kept: list[Any] = []
        """The objects whose addresses the steps hold."""
        self._places: dict[int, tuple[int, int]] = {}

    def add(self, step: Symbol) -> None:
        operands: Sequence[Any] = step.operands
        if step.op in (StepOp.COPY, StepOp.ADDRESS) and not step.guarded:
            known = operands[0] if step.op is StepOp.COPY else self._object(operands[0])
            self._places[id(step)] = self._place(known)
            return
        if step.op is StepOp.CALL:
            self.call(*operands)
        elif step.op in _TAKE_OBJECTS:
            self.emit(step.op, *map(self._object, operands))
        else:
            self.emit(step.op, *[a if type(a) is int else self._object(a) for a in operands])
        self._places[id(step)] = len(self.steps), 0
        last = self.steps[-1]
        if type(step) is Integer:
            last.low, last.high = _word(max(step.low, _LOWEST)), _word(min(step.high, _HIGHEST))
        elif step.guarded:
            last.low = last.high = self._object(step.example)

    def emit(self, op: StepOp | _NativeOp, a: Any, b: Any = 0, c: int = 0) -> None:
        (a, a_plus), (b, b_plus) = self._place(a), self._place(b)
        self.steps.append(_StepRecord(_CODES[op], a, b, a_plus, b_plus, c, _LOWEST, _HIGHEST))

    def gather(self, values: Sequence[Any]) -> int:
        """Put values in consecutive registers, and give the first."""
        for value in values:
            self.emit(*(value if type(value) is tuple else (StepOp.CONSTANT, value)))
        return len(self.steps) + 1 - len(values)

    def call(self, function: Any, *arguments: Any) -> None:
        first = self.gather([self._object(argument) for argument in arguments])
        self.emit(StepOp.CALL, self._object(function), first, len(arguments))

    def _place(self, value: Any) -> tuple[int, int]:
        return self._places[id(value)] if isinstance(value, Symbol) else (0, _word(value))

    def _object(self, value: Any) -> Any:
        if isinstance(value, Symbol):
            return value
        self.kept.append(sys.intern(value) if type(value) is str else value)
        return id(self.kept[-1])


def _word(number: int) -> int:
    if not _LOWEST <= number <= _HIGHEST:
        raise OverflowError
    return number
