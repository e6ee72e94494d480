"""The matrix product that a cube computes together."""

from __future__ import annotations

from typing import Any

from cubelet.dtypes import ExecutionMode
from cubelet.errors import KernelCompileError
from cubelet.ir import Const, Op, Product, Space, Value, accumulator_of
from cubelet.language.arithmetic import nonzero
from cubelet.language.array import Array
from cubelet.language.context import current, emitter
from cubelet.language.indexing import choose, index_const, index_op, require
from cubelet.language.memory import refuse_under_forall
from cubelet.language.scalar import describe


def cube_matmul(a: Any, b: Any, out: Any, add: Any = False) -> None:
    """Set `out` to the matrix product `a @ b`, with all the units of the cube.

    It is a barrier, so every unit must reach it, with the same arguments. The sums are taken in any
    order: in `f64` if one of the three holds that, else in `f32` if one holds floats, else in `i64`
    if one has 64 bits, else in `i32`. Each is then cast once to the type of `out`.

    Parameters
    ----------
    a, b : Array
        Views of arguments or of shared memory, of shapes `(m, k)` and `(k, n)` and any strides.
    out : Array
        Such a view of shape `(m, n)`, which overlaps neither.
    add : bool
        Whether to add the product to what `out` holds. It may be a run-time value.

    Raises
    ------
    KernelCompileError
        If an operand is no such view, or could differ from unit to unit.
    KernelAssertionError
        If the shapes do not line up at run time. `out` is then left as it was.

    Examples
    --------
    >>> @cb.kernel
    ... def squares(x, out):
    ...     cb.cube_matmul(x[cb.CUBE_POS], x[cb.CUBE_POS], out[cb.CUBE_POS])
    >>> x = np.arange(4, dtype=np.float32).reshape(1, 2, 2)
    >>> out = np.empty_like(x)
    >>> squares[1, 32](x, out)
    >>> out.tolist()
    [[[2.0, 3.0], [6.0, 11.0]]]
    """
    refuse_under_forall("cube_matmul")
    for name, view in (("a", a), ("b", b), ("out", out)):
        _check_view(name, view)
    if not out.buffer.type.is_float and accumulator_of(a.buffer.type, b.buffer.type).is_float:
        raise KernelCompileError(
            f"The product of {a.dtype} and {b.dtype} is a float, but `out` holds {out.dtype}."
        )
    builder, adds = emitter(), nonzero(add).value
    (rows, depth), columns = a.extents, b.extents[1]
    # On a GPU a unit goes on after a fault. The product then has no rows, and touches nothing.
    if builder.program.mode is ExecutionMode.CHECKED:
        for condition in _conditions(a, b, out):
            rows = choose(condition, rows, index_const(0))
    places = [value for view in (a, b, out) for value in (view.start, *view.steps)]
    args, buffers = [rows, columns, depth, *places, adds], (a.buffer, b.buffer, out.buffer)
    builder.effect(Op.SYNC_CUBE)
    builder.block.append(Product(Op.CUBE_MATMUL, args, [], builder.location, buffers=buffers))
    builder.effect(Op.SYNC_CUBE)
    current().reads += buffers
    current().writes.append(out.buffer)
    current().aliasing.write(out.buffer)


def _check_view(name: str, view: Any) -> None:
    if not isinstance(view, Array):
        problem = f"is {describe(view)}"
    elif view.buffer.space not in (Space.GLOBAL, Space.SHARED):
        problem = "is a local array" if view.buffer.space is Space.LOCAL else "is a captured table"
    elif view.ndim != 2:
        problem = f"has {view.ndim} {'axis' if view.ndim == 1 else 'axes'}"
    elif view.vector_size or view.dtype.kind not in "iuf":
        problem = f"holds {'vectors' if view.vector_size else view.dtype}"
    else:
        return
    raise KernelCompileError(
        f"cube_matmul takes 2-D views of integers or floats, in arguments or in shared memory, but "
        f"`{name}` {problem}.\nSlice an array, as in x[i, :, :] or v[:, None], or copy the numbers "
        "into cb.shared."
    )


def _conditions(a: Array, b: Array, out: Array) -> list[Value]:
    """Check the shapes. Gives all that must hold for every element to lie within its array."""
    pairs = {
        "`a` must have as many columns as `b` has rows": (a.extents[1], b.extents[0]),
        "`out` must have as many rows as `a`": (out.extents[0], a.extents[0]),
        "`out` must have as many columns as `b`": (out.extents[1], b.extents[1]),
    }
    conditions = []
    for rule, (first, second) in pairs.items():
        if isinstance(first, Const) and isinstance(second, Const) and first.value != second.value:
            raise KernelCompileError(
                f"In cube_matmul, {rule}, but that is {first.value} against {second.value}."
            )
        if first is not second:
            conditions.append(index_op(Op.EQ, first, second))
            require(conditions[-1], f"in cube_matmul, {rule}")
    for index, extent in (*a.bounds, *b.bounds, *out.bounds):
        conditions += [index_op(Op.GE, index, index_const(0)), index_op(Op.LT, index, extent)]
    return conditions
