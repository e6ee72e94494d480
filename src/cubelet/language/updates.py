"""`a[i] += v` and `a[i] -= v` under `forall`, which must lose no update.

Both a plain and an atomic form are emitted. `passes/updates.py` keeps one of them.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from cubelet.dtypes import bool_
from cubelet.ir import Access, Op, Space, Update, Value, const
from cubelet.ir.exchange import update_by_exchange
from cubelet.language.arithmetic import apply
from cubelet.language.array import Array
from cubelet.language.context import current, emitter
from cubelet.language.elements import Packed
from cubelet.language.indexing import index_const, index_op, require
from cubelet.language.scalar import Numeric, Scalar, as_element, cast

_ATOMIC = {Op.ADD: Op.ATOMIC_ADD, Op.SUB: Op.ATOMIC_SUB}
_PACKED = (
    "several units may update one element of {}, but a packed field has no atomics; "
    "make the dtype with align=True"
)


def begin_update(element: Array | None, op: Op | None) -> Callable[[Any, Any], None] | None:
    """Call it just after reading `element`. None unless other units may update that too.

    What it gives takes the element's value and the operand, and emits the update.
    """
    if element is None or element.ndim or element.buffer.space is not Space.GLOBAL:
        return None
    if op not in _ATOMIC or current().forall is None:
        return None
    load = next(s for s in reversed(emitter().block) if isinstance(s, Access))
    return partial(_emit, element, load, op)


def _emit(element: Array, load: Access, op: Op, old: Numeric, operand: Any) -> None:
    builder, dtype = emitter(), element.buffer.type
    update = Update(
        [const(bool_, True)], location=builder.location, load=load, steps=element.indexed_steps
    )
    builder.block.append(update)
    with builder.inside(update.then):
        result = apply(op, old, operand)
        element.store(result)
        builder.jump(update.end)
    with builder.inside(update.orelse):
        parts = element.layout.parts(operand) or ()
        if isinstance(element.layout, Packed):
            parts = ()
            require(const(bool_, False), _PACKED.format(element.name))
        for k, part in enumerate(parts):
            offset = index_op(Op.ADD, load.offset, index_const(k))
            access = replace(load, args=[offset, *load.reported], location=builder.location)
            if dtype.is_float or (dtype.is_integer and result.dtype.is_integer):
                args = [*access.args, cast(part, dtype).value]
                atomic = replace(access, op=_ATOMIC[op], args=args, results=[Value(dtype)])
                builder.block.append(atomic)
            else:  # A bool, or an integer that meets a float: the store's cast is no wrapping sum.
                update_by_exchange(builder, access, partial(_changed, op, part))
        builder.jump(update.end)


def _changed(op: Op, operand: Any, old: Value) -> Value:
    new: Scalar = cast(apply(op, as_element(old), operand), old.type)
    return new.value
