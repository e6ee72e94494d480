"""Turn a plan into a built-in function. This is the Python half of `shortcut.ll`."""

from __future__ import annotations

import ctypes
import sys
import sysconfig
from collections.abc import Sequence
from functools import cache
from typing import Any, get_args

from cubelet.backends.cpu import abi, native
from cubelet.backends.cpu.module import Module
from cubelet.backends.cpu.pool import shared_pool
from cubelet.language.guards import MISSING
from cubelet.runtime.forks import SETUP_LOCK
from cubelet.runtime.graph.plan import (
    Fetch,
    Integer,
    Layout,
    Length,
    NumpyArray,
    Operand,
    Plan,
    Real,
    Same,
    Shortcut,
    Step,
    Test,
)

_MAX_STEPS = 2048
"""Each takes a word of the caller's stack."""
_TESTS = {test: number for number, test in enumerate(get_args(Test))}
_WRITEABLE, _WARN_ON_WRITE = 1 << 10, 1 << 31
_ALL_BITS = (1 << 64) - 1
_METH_VARARGS = 1


class _Plan(ctypes.Structure):
    """`slots` holds every launch's row of arguments, and then a spare slot."""

    _fields_ = native.words("steps step_count launches launch_count slots slot_count max_cubes")


class _Launch(ctypes.Structure):
    _fields_ = native.words("code first_slot")


class _Step(ctypes.Structure):
    _fields_ = native.words(
        "source constant fetch key exact_type test slot value accept size least greatest "
        "alignment_mask remainder flag_mask rank axes cap shift"
    )


class _Axis(ctypes.Structure):
    _fields_ = native.words("extent stride extent_slot stride_slot")


class _Counts(ctypes.Structure):
    _fields_ = native.words("x y z")


class _Object(ctypes.Structure):
    _fields_ = (("count", ctypes.c_byte * (object.__basicsize__ - 8)), ("type", ctypes.c_void_p))


class _Array(ctypes.Structure):
    """An `ndarray`, as NumPy's C ABI lays it out."""

    _fields_ = (
        ("header", _Object),
        ("data", ctypes.c_void_p),
        ("rank", ctypes.c_int),
        *native.words("shape strides base dtype"),
        ("flags", ctypes.c_int),
    )


class _MethodDef(ctypes.Structure):
    _fields_ = (
        ("name", ctypes.c_char_p),
        ("function", ctypes.c_void_p),
        ("flags", ctypes.c_int),
        ("doc", ctypes.c_char_p),
    )


_new_function = ctypes.PYFUNCTYPE(
    ctypes.py_object, ctypes.c_void_p, ctypes.py_object, ctypes.c_void_p
)(("PyCFunction_NewEx", ctypes.pythonapi))


def make_shortcut(plan: Plan) -> Shortcut | None:
    modules: list[Module] = [launch.kernel.module for launch in plan.launches]
    if len(plan.steps) > _MAX_STEPS or any(module.prints for module in modules):
        return None
    if sysconfig.get_config_var("Py_GIL_DISABLED"):  # The steps rely on borrowed references.
        return None
    encoder = _Encoder(plan, modules)
    with SETUP_LOCK:
        method = _method()
    shortcut: Shortcut = _new_function(method, (encoder.address, encoder.kept), None)
    return shortcut


@cache
def _method() -> int:
    records = {"plan": _Plan, "launch": _Launch, "step": _Step, "axis": _Axis, "counts": _Counts}
    constants = {
        **{fetch.name: fetch.value for fetch in Fetch},
        **{test.__name__: number for test, number in _TESTS.items()},
        **{f"{name.upper()}_BYTES": ctypes.sizeof(record) for name, record in records.items()},
        "COUNT_SLOT": abi.COUNT_SLOT,
        "WRITEABLE": _WRITEABLE,
        "LONG": f"i{8 * ctypes.sizeof(ctypes.c_long)}",
    }
    imports = {"missing": id(MISSING), "py_true": id(True), "exception": id(Exception)}
    library = native.load(
        ["shortcut.ll"],
        1,
        records | {"object": _Object, "array": _Array},
        constants,
        imports | {"run": shared_pool().library["run"]},
    )
    method = _MethodDef(b"shortcut", library["follow"], _METH_VARARGS)
    native.keep_forever((library, method))
    return ctypes.addressof(method)


class _Encoder:
    def __init__(self, plan: Plan, modules: Sequence[Module]) -> None:
        self.kept: list[Any] = [plan]
        """All that the records point to."""
        self.modules = modules
        self.first_slots: list[int] = []
        rows = b""
        for module, launch in zip(modules, plan.launches, strict=True):
            self.first_slots.append(len(rows) // 8)
            rows += module.row(launch.cube_count, launch.addresses, launch.scalars)
        self.spare_slot = len(rows) // 8
        launches = [
            _Launch(m.code_address, s) for m, s in zip(modules, self.first_slots, strict=True)
        ]
        record = _Plan(
            steps=self._array([self._step(step) for step in plan.steps]),
            step_count=len(plan.steps),
            launches=self._array(launches),
            launch_count=len(launches),
            slots=self._keep(ctypes.create_string_buffer(rows, len(rows) + 8)),
            slot_count=self.spare_slot + 1,
            max_cubes=min(plan.launches[0].kernel.max_cubes, (1 << 31) - 1),
        )
        self.address = self._keep(record)

    def _keep(self, record: Any) -> int:
        self.kept.append(record)
        return ctypes.addressof(record)

    def _array(self, items: Sequence[ctypes.Structure]) -> int:
        return self._keep(ctypes.create_string_buffer(b"".join(map(bytes, items))))

    def _slot(self, operand: Operand | None) -> int:
        if operand is None:
            return self.spare_slot
        starts = {
            "count": abi.COUNT_SLOT,
            "array": abi.FIRST_ARRAY_SLOT,
            "scalar": self.modules[operand.launch].first_scalar_slot,
        }
        return self.first_slots[operand.launch] + starts[operand.kind] + operand.place

    def _step(self, step: Step) -> _Step:
        key = sys.intern(step.key) if type(step.key) is str else step.key
        self.kept.append(key)
        return _Step(
            source=-1 if step.source is None else step.source,
            constant=id(step.constant),
            fetch=step.fetch,
            key=key if step.fetch is Fetch.POSITION else id(key),
            exact_type=0 if step.exact_type is None else id(step.exact_type),
            test=_TESTS[type(step.test)],
            slot=self._slot(getattr(step.test, "operand", None)),
            **self._test(step.test),
        )

    def _test(self, test: Test) -> dict[str, int]:
        match test:
            case None:
                return {}
            case Length(length):
                return {"size": length}
            case Same(value, accept):
                return {"value": id(value), "accept": 0 if accept is None else id(accept)}
            case Integer(least, greatest):
                return {"least": least, "greatest": greatest}
            case Real(dtype):
                return {"size": dtype.itemsize}
            case Layout():
                return self._layout(test)
            case NumpyArray():
                return self._layout(test.layout) | {
                    "shift": test.itemsize.bit_length() - 1,
                    "alignment_mask": test.alignment - 1,
                    "remainder": test.remainder,
                    "flag_mask": _WRITEABLE | _WARN_ON_WRITE if test.written else 0,
                }
        raise AssertionError(f"{test} is for a device with memory of its own")

    def _layout(self, layout: Layout) -> dict[str, int]:
        rank, cap = len(layout.shape), layout.cap or _ALL_BITS
        classes = [min(number & _ALL_BITS, cap) for number in (*layout.shape, *layout.strides)]
        slots = [self._slot(operand) for operand in layout.operands]
        axes = [_Axis(*classes[k::rank], *slots[k::rank]) for k in range(rank)]
        return {"rank": rank, "cap": cap, "axes": self._array(axes)}
