"""Bounds checks and assertions. A fault ends the kernel, so the checks never rejoin the code."""

from __future__ import annotations

from collections.abc import Sequence
from functools import reduce

from cubelet.backends.cpu.abi import COLUMN_SLOTS, LISTED, MOST_AXES
from cubelet.backends.cpu.codegen.affine import step_of
from cubelet.backends.cpu.codegen.outlining import call_cold
from cubelet.backends.cpu.codegen.plane import Plane, fits_i32
from cubelet.backends.cpu.codegen.text import LlvmValue, Odds, constant
from cubelet.backends.cpu.passes.rerolling import SITE_SHIFT
from cubelet.errors import KernelCompileError
from cubelet.ir import Access, Const, Inst, Value

FAULT = LlvmValue("ptr", 0, "%fault")


def check_bounds(plane: Plane, access: Access) -> None:
    if access.rank > MOST_AXES:
        message = f"An element is reached through {access.rank} indices; the limit is {MOST_AXES}."
        raise KernelCompileError(message, access.location, plane.program.name)
    tests = []
    for axis, pair in enumerate(access.bounds):
        if pair not in plane.checked and not plane.ranges.in_bounds[access][axis]:
            plane.checked[pair] = None
            tests.append(in_bounds(plane, access, axis))
    if tests:
        _require(plane, _all(plane, tests), access.site, access.reported)


def emit_assert(plane: Plane, inst: Inst) -> None:
    _require(plane, holds_in_all_lanes(plane, inst.args[0]), inst.site, ())


def holds_in_all_lanes(plane: Plane, condition: Value) -> LlvmValue:
    return _in_all_lanes(plane, plane.bits(condition).bits)


def in_bounds(plane: Plane, access: Access, axis: int) -> LlvmValue:
    """Whether every active lane is in bounds on one axis."""
    index, extent = access.bounds[axis]
    indices, extents = (plane.ranges.operands[access][1 + k] for k in (axis, access.rank + axis))
    asm, form = plane.asm, plane.affine(index)
    step = step_of(plane, form)
    if form and not form.factors and plane.lanes.is_uniform(extent):
        ends: list[LlvmValue] = []
        if step == 0 or plane.mask.is_full:
            steps = sorted({min(form.pattern), max(form.pattern)})
            ends = [asm.binary("add", form.base, step) for step in steps]
        elif step is not None:
            lanes = (asm.resize(lane, "i64") for lane in (plane.first_lane(), plane.last_lane()))
            ends = [asm.binary("add", form.base, asm.binary("mul", lane, step)) for lane in lanes]
        if ends and indices[0] >= 0 and indices[1] < 1 << 62:
            ends = [ends[0] if not plane.mask.is_full and step and step < 0 else ends[-1]]
        if ends:
            return _all(plane, [asm.compare("ult", end, plane.scalar(extent)) for end in ends])
    element = "i32" if fits_i32(indices) and fits_i32(extents) else "i64"
    inside = asm.compare("ult", plane.vector(index, element), plane.vector(extent, element))
    return _in_all_lanes(plane, plane.pack(inside))


def _all(plane: Plane, tests: list[LlvmValue]) -> LlvmValue:
    return reduce(lambda a, b: plane.asm.binary("and", a, b), tests)


def _in_all_lanes(plane: Plane, bits: LlvmValue) -> LlvmValue:
    return plane.asm.compare("eq", plane.among_active(bits), plane.mask.bits)


def _require(plane: Plane, passed: LlvmValue, site: int, columns: Sequence[Value]) -> None:
    asm = plane.asm
    good, bad = asm.label("checked"), asm.label("fault")
    asm.branch(passed, good, bad, Odds.LIKELY)
    asm.start(bad)
    number = asm.freeze(constant("i64", site + 1))
    if SITE_SHIFT in plane.pointers:
        number = asm.binary("add", number, asm.load(plane.pointers[SITE_SHIFT], "i64"))
    columns = [
        _as_parameter(plane, value) if isinstance(value, Const) else value for value in columns
    ]
    call_cold(asm, lambda: _record(plane, number, columns))
    asm.emit("ret void")
    asm.start(good)


def _as_parameter(plane: Plane, number: Const) -> Value:
    """Hide a constant in a value, so that faults which differ only in it share their code."""
    value = Value(number.type)
    plane.forms[value] = plane.asm.freeze(plane.scalar(number))
    return value


def _record(plane: Plane, site: LlvmValue, columns: Sequence[Value]) -> None:
    asm = plane.asm

    def record(slot: int, value: LlvmValue) -> None:
        asm.store(value, asm.address(FAULT, "i64", slot), align=8)

    record(0, site)
    record(1, asm.resize(plane.mask.bits, "i64", signed=False))
    for number, value in enumerate(columns):
        at, form = 2 + number * COLUMN_SLOTS, plane.affine(value)
        step = step_of(plane, form)
        record(at, constant("i64", LISTED if step is None else step))
        if form and step is not None:
            record(at + 1, form.base)
        else:
            held = plane.form(value)
            lanes = held if isinstance(held, LlvmValue) else plane.vector(value)
            record(at + 1, constant("i64", lanes.bits))
            record(at + 2, lanes)
