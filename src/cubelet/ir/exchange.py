"""Any change to one element, made atomic by a loop around a compare-and-swap."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import replace

from cubelet.dtypes import integer_type
from cubelet.ir.builder import Builder, const
from cubelet.ir.nodes import Access, Value
from cubelet.ir.ops import Op


def update_by_exchange(b: Builder, element: Access, change: Callable[[Value], Value]) -> Value:
    """Give the element that `element` reaches the value `change(old)`. Gives `old`."""
    dtype = element.buffer.type
    # The first guess is zero. If that is wrong, the round has done the work of a load.
    loop = b.loop([const(dtype, 0)])
    with b.inside(loop.body):
        expected, found = loop.head.values[0], Value(dtype)
        args = [element.offset, *element.reported, expected, change(expected)]
        b.block.append(replace(element, op=Op.ATOMIC_CAS, args=args, results=[found]))
        compared = [found, expected]
        if dtype.is_float:
            word = integer_type(dtype.bits, signed=False)
            compared = [b.op(Op.BITCAST, value, to=word) for value in compared]
        branch = b.branch(b.op(Op.EQ, *compared))
        for side, label in ((branch.then, loop.end), (branch.orelse, loop.head)):
            with b.inside(side):
                b.jump(label, [found])
    return loop.end.values[0]
