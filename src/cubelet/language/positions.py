"""Where a unit is in the launch. The front end replaces each of these names as it is read."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NoReturn

from cubelet.errors import KernelCompileError
from cubelet.ir import Op, Value
from cubelet.language.context import current, emitter
from cubelet.language.indexing import index_const, index_op
from cubelet.language.scalar import Scalar


class Position:
    """A name such as `cb.UNIT_POS`, which has a value only where a kernel reads it."""

    def __init__(self, name: str, compute: Callable[[], int | Value]) -> None:
        self.name = name
        self._compute = compute

    def read(self) -> int | Scalar:
        emitter()
        value = self._compute()
        return value if isinstance(value, int) else Scalar(value)

    def refuse(self, *operands: Any) -> NoReturn:
        emitter()
        raise KernelCompileError(f"Assign cb.{self.name} to a variable before using it here.")

    __bool__ = __index__ = __float__ = __neg__ = __abs__ = __cubelet_cast__ = refuse
    __add__ = __sub__ = __mul__ = __truediv__ = __floordiv__ = __mod__ = __pow__ = refuse
    __radd__ = __rsub__ = __rmul__ = __rtruediv__ = __rfloordiv__ = __rmod__ = __rpow__ = refuse
    __and__ = __or__ = __xor__ = __lshift__ = __rshift__ = refuse
    __rand__ = __ror__ = __rxor__ = __rlshift__ = __rrshift__ = refuse
    __eq__ = __ne__ = __lt__ = __le__ = __gt__ = __ge__ = refuse
    __hash__ = object.__hash__

    def __reduce__(self) -> str:
        return self.name

    def __repr__(self) -> str:
        return f"cb.{self.name}"


def grid_index() -> tuple[Any, ...]:
    """This unit's index in the shape that was given to `forall`, in NumPy's order.

    Returns
    -------
    tuple of int
        One index for each axis. For an axis that was given as a `range`, it is that range's value.

    Raises
    ------
    KernelCompileError
        In a launch of the form `kernel[cube_count, cube_dim]`.

    Examples
    --------
    >>> @cb.kernel
    ... def label(x):
    ...     row, column = cb.grid_index()
    ...     x[row, column] = 10 * row + column
    >>> x = np.zeros((2, 3), np.int32)
    >>> label.forall(x.shape)(x)
    >>> x.tolist()
    [[0, 1, 2], [10, 11, 12]]
    """
    emitter()
    forall = current().forall
    if forall is None:
        raise KernelCompileError(
            "grid_index() needs a launch with kernel.forall(shape)(...).\n"
            "With kernel[cube_count, cube_dim], use ABSOLUTE_POS_X and ABSOLUTE_POS_Y."
        )
    return forall[1]


def _cube_dim() -> tuple[int, int, int]:
    return emitter().program.cube_dim


def _unit_pos(axis: int) -> Value:
    dims = _cube_dim()
    if dims[axis] == 1:
        return index_const(0)
    above = index_op(Op.FLOOR_DIV, emitter().op(Op.UNIT_POS), index_const(math.prod(dims[:axis])))
    return (
        above
        if math.prod(dims[axis + 1 :]) == 1
        else index_op(Op.MOD, above, index_const(dims[axis]))
    )


def flat_position() -> Value:
    builder = emitter()
    first = index_op(Op.MUL, builder.op(Op.CUBE_POS), index_const(builder.program.units))
    return index_op(Op.ADD, first, builder.op(Op.UNIT_POS))


def _absolute_pos(axis: int | None) -> Value:
    forall = current().forall
    if forall is not None:
        return index_const(0) if axis else forall[0].value
    if axis is None:
        return flat_position()
    cube = emitter().op((Op.CUBE_POS_X, Op.CUBE_POS_Y, Op.CUBE_POS_Z)[axis])
    return index_op(Op.ADD, index_op(Op.MUL, cube, index_const(_cube_dim()[axis])), _unit_pos(axis))


def _direct(op: Op) -> Any:
    return Position(op.name, lambda: emitter().op(op))


def _derived(name: str, compute: Callable[[], int | Value]) -> Any:
    return Position(name, compute)


UNIT_POS: int = _direct(Op.UNIT_POS)
"""The unit's number in its cube. X varies fastest."""
UNIT_POS_X: int = _derived("UNIT_POS_X", lambda: _unit_pos(0))
"""The unit's position in its cube, along X."""
UNIT_POS_Y: int = _derived("UNIT_POS_Y", lambda: _unit_pos(1))
"""The unit's position in its cube, along Y."""
UNIT_POS_Z: int = _derived("UNIT_POS_Z", lambda: _unit_pos(2))
"""The unit's position in its cube, along Z."""

CUBE_POS: int = _direct(Op.CUBE_POS)
"""The cube's number in the launch. X varies fastest."""
CUBE_POS_X: int = _direct(Op.CUBE_POS_X)
"""The cube's position in the launch, along X."""
CUBE_POS_Y: int = _direct(Op.CUBE_POS_Y)
"""The cube's position in the launch, along Y."""
CUBE_POS_Z: int = _direct(Op.CUBE_POS_Z)
"""The cube's position in the launch, along Z."""

CUBE_DIM: int = _derived("CUBE_DIM", lambda: math.prod(_cube_dim()))
"""The number of units in a cube, known at compile time."""
CUBE_DIM_X: int = _derived("CUBE_DIM_X", lambda: _cube_dim()[0])
"""The number of units in a cube along X, known at compile time."""
CUBE_DIM_Y: int = _derived("CUBE_DIM_Y", lambda: _cube_dim()[1])
"""The number of units in a cube along Y, known at compile time."""
CUBE_DIM_Z: int = _derived("CUBE_DIM_Z", lambda: _cube_dim()[2])
"""The number of units in a cube along Z, known at compile time."""

CUBE_COUNT: int = _direct(Op.CUBE_COUNT)
"""The number of cubes in the launch."""
CUBE_COUNT_X: int = _direct(Op.CUBE_COUNT_X)
"""The number of cubes in the launch, along X."""
CUBE_COUNT_Y: int = _direct(Op.CUBE_COUNT_Y)
"""The number of cubes in the launch, along Y."""
CUBE_COUNT_Z: int = _direct(Op.CUBE_COUNT_Z)
"""The number of cubes in the launch, along Z."""

ABSOLUTE_POS: int = _derived("ABSOLUTE_POS", lambda: _absolute_pos(None))
"""The unit's number in the launch: `CUBE_POS * CUBE_DIM + UNIT_POS`.

Under `forall` it is the flat index into the shape, in C order.
"""
ABSOLUTE_POS_X: int = _derived("ABSOLUTE_POS_X", lambda: _absolute_pos(0))
"""The unit's position in the launch: `CUBE_POS_X * CUBE_DIM_X + UNIT_POS_X`."""
ABSOLUTE_POS_Y: int = _derived("ABSOLUTE_POS_Y", lambda: _absolute_pos(1))
"""The unit's position in the launch: `CUBE_POS_Y * CUBE_DIM_Y + UNIT_POS_Y`."""
ABSOLUTE_POS_Z: int = _derived("ABSOLUTE_POS_Z", lambda: _absolute_pos(2))
"""The unit's position in the launch: `CUBE_POS_Z * CUBE_DIM_Z + UNIT_POS_Z`."""

PLANE_DIM: int = _direct(Op.PLANE_DIM)
"""The number of units in a plane, known only at run time."""
PLANE_POS: int = _direct(Op.PLANE_POS)
"""The plane's number in its cube."""
UNIT_POS_PLANE: int = _direct(Op.UNIT_POS_PLANE)
"""The unit's lane in its plane."""
PLANE_DIM_MIN: int = _derived("PLANE_DIM_MIN", lambda: current().target.plane_dim_min)
"""The least that `PLANE_DIM` can be on this device, known at compile time."""
PLANE_DIM_MAX: int = _derived("PLANE_DIM_MAX", lambda: current().target.plane_dim_max)
"""The most that `PLANE_DIM` can be on this device, known at compile time."""
