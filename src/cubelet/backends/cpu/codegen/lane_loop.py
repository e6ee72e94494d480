"""A scalar loop over the active lanes, for the little that has no vector instruction."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from cubelet.backends.cpu.codegen.plane import Plane, stored_element
from cubelet.backends.cpu.codegen.text import LlvmValue, constant
from cubelet.ir import Value


def lane_input(plane: Plane, value: Value) -> LlvmValue:
    """`value` as `for_each_lane` takes it."""
    form = plane.scalar(value) if plane.lanes.is_uniform(value) else plane.vector(value)
    return plane.asm.convert("zext", form, stored_element(value.type))


def for_each_lane(
    plane: Plane,
    inputs: Sequence[LlvmValue],
    body: Callable[..., list[LlvmValue]],
    unroll: bool = False,
) -> list[LlvmValue]:
    """Call `body` on each lane's inputs, lowest first, and collect its results in vectors.

    A scalar input is the same for each lane. No vector is of `i1`.
    """
    if plane.width == 1:
        return body(*inputs)
    asm, full = plane.asm, plane.mask.is_full
    rows = [asm.alloca(value.type, 64) if value.lanes else value for value in inputs]
    for value, row in zip(inputs, rows, strict=True):
        if value.lanes:
            asm.store(value, row)
    cursor = asm.alloca("i32")
    asm.store(constant("i32", 0) if full else plane.mask_word(), cursor)

    top = asm.enter("lane")
    state = asm.load(cursor, "i32")
    lane = state if full else asm.intrinsic("cttz", state, constant("i1", True))
    lane = asm.resize(lane, "i64", signed=False)
    results = body(
        *(
            asm.load(asm.address(row, value.element, lane), value.element) if value.lanes else value
            for value, row in zip(inputs, rows, strict=True)
        )
    )
    collected = [
        (asm.alloca(f"<{plane.width} x {result.element}>", 64), result) for result in results
    ]
    for row, result in collected:
        asm.store(result, asm.address(row, result.element, lane))
    if full:
        state = asm.binary("add", state, 1)
    else:
        state = asm.binary("and", state, asm.binary("sub", state, 1))
    asm.store(state, cursor)
    done = asm.label("done")
    asm.go_on_if(asm.compare("ne", state, plane.width if full else 0), done)
    asm.jump(top, unroll and full)
    asm.start(done)
    return [asm.freeze(asm.load(row, result.element, plane.width)) for row, result in collected]
