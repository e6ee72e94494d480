"""Relaxed atomics on global and shared memory.

`atomic_add` and `atomic_sub` take any integer or float type, and the rest those of 32 and 64 bits.
Each takes an index that is an integer or a tuple, and all but `atomic_store` give the old value.
An index that selects a row takes an array of values, and each element is its own atomic.
"""

from __future__ import annotations

from functools import partial
from typing import Any

from cubelet.errors import KernelCompileError
from cubelet.ir import Op, Space
from cubelet.ir.ops import WORD
from cubelet.language.array import Array
from cubelet.language.complex_numbers import make_complex, split
from cubelet.language.elements import SCALARS, ComplexPairs
from cubelet.language.elementwise import for_each, source_of
from cubelet.language.extents import small_shape
from cubelet.language.operands import as_number
from cubelet.language.scalar import checked_cast, describe, kind_of
from cubelet.language.small import new_array


def _atomic(op: Op, array: Any, index: Any, *operands: Any) -> Any:
    name = op.name.lower()
    if not isinstance(array, Array):
        raise KernelCompileError(
            f"{name} takes an array and an index, but is given {describe(array)}.\n"
            f"Write cb.{name}(x, i, ...), not cb.{name}(x[i], ...)."
        )
    if array.buffer.space not in (Space.GLOBAL, Space.SHARED):
        raise KernelCompileError(
            f"{name} works on arguments and shared memory.\nNo other unit sees {array.name}, so "
            "use a plain assignment."
        )
    types = WORD if op is Op.ATOMIC_CAS else op.types
    is_sum = op in (Op.ATOMIC_ADD, Op.ATOMIC_SUB)
    is_supported = array.layout is SCALARS or (is_sum and isinstance(array.layout, ComplexPairs))
    if not is_supported or array.buffer.type not in types:
        allowed = "32- and 64-bit " if types <= WORD else ""
        allowed += "integers and floats" if any(t.is_float for t in types) else "integers"
        held = array.dtype if array.layout is SCALARS else array.layout.plural
        raise KernelCompileError(f"{name} takes {allowed}, but {array.name} holds {held}.")
    view, operands = array.locate(index), tuple(map(as_number, operands))
    if not view.ndim:
        return _on_element(op, view, *operands)
    if len(operands) != 1 or not source_of(operands[0]).shape:
        raise KernelCompileError(
            f"{name} needs an index for each of {array.name}'s axes, or an array of values."
        )
    old = for_each(view, operands[0], partial(_on_element, op))
    shape = small_shape(view.lengths)
    return (
        new_array(shape, old, array.dtype) if shape and old and op is not Op.ATOMIC_STORE else None
    )


def _on_element(op: Op, element: Array, *operands: Any) -> Any:
    if element.dtype.is_complex:  # The two parts are added one after the other.
        pairs = enumerate(split(operands[0]))
        return make_complex(*(_on_element(op, element.part(k), part) for k, part in pairs))
    for operand in operands:
        kind_of(operand)  # Refuses a vector.
    results = element.access(op, [checked_cast(operand, element.dtype) for operand in operands])
    return results[0] if results else None


def atomic_load(array: Any, index: Any) -> Any:
    """Read `array[index]` in one step.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds 32- or 64-bit integers or floats.
    index : int or tuple of int
        The element. It is checked, as any index is.

    Examples
    --------
    >>> @cb.kernel
    ... def copy(x):
    ...     x[1] = cb.atomic_load(x, 0)
    >>> x = np.int32([7, 0])
    >>> copy.forall(1)(x)
    >>> x.tolist()
    [7, 7]
    """
    return _atomic(Op.ATOMIC_LOAD, array, index)


def atomic_store(array: Any, index: Any, value: Any) -> None:
    """Set `array[index]` in one step.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds 32- or 64-bit integers or floats.
    index : int or tuple of int
        The element. It is checked, as any index is. An index of a row takes an array of values, and
        each element is then its own atomic.
    value : number
        It is cast to the array's type.

    Examples
    --------
    >>> @cb.kernel
    ... def raise_flag(x):
    ...     cb.atomic_store(x, 0, 1)
    >>> x = np.int32([0])
    >>> raise_flag.forall(100)(x)
    >>> x.tolist()
    [1]
    """
    _atomic(Op.ATOMIC_STORE, array, index, value)


def atomic_add(array: Any, index: Any, value: Any) -> Any:
    """Add `value` to `array[index]`, and give the old value.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds integers, floats or complex
        numbers.
    index : int or tuple of int
        The element. It is checked, as any index is. An index of a row takes an array of values, and
        each element is then its own atomic.
    value : number
        It is cast to the array's type.

    Examples
    --------
    >>> @cb.kernel
    ... def append(x):
    ...     place = cb.atomic_add(x, 0, 1)
    ...     x[1 + place] = 7
    >>> x = np.int32([0, 0, 0, 0])
    >>> append.forall(2)(x)
    >>> x.tolist()
    [2, 7, 7, 0]
    """
    return _atomic(Op.ATOMIC_ADD, array, index, value)


def atomic_sub(array: Any, index: Any, value: Any) -> Any:
    """Subtract `value` from `array[index]`, and give the old value.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds integers, floats or complex
        numbers.
    index : int or tuple of int
        The element. It is checked, as any index is. An index of a row takes an array of values, and
        each element is then its own atomic.
    value : number
        It is cast to the array's type.

    Examples
    --------
    >>> @cb.kernel
    ... def take(x):
    ...     cb.atomic_sub(x, 0, 2)
    >>> x = np.int32([500])
    >>> take.forall(100)(x)
    >>> x.tolist()
    [300]
    """
    return _atomic(Op.ATOMIC_SUB, array, index, value)


def atomic_min(array: Any, index: Any, value: Any) -> Any:
    """Lower `array[index]` to `value` if that is less, and give the old value.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds 32- or 64-bit integers or floats.
    index : int or tuple of int
        The element. It is checked, as any index is. An index of a row takes an array of values, and
        each element is then its own atomic.
    value : number
        It is cast to the array's type.

    Examples
    --------
    >>> @cb.kernel
    ... def least(x):
    ...     cb.atomic_min(x, 0, cb.ABSOLUTE_POS + 5)
    >>> x = np.int32([500])
    >>> least.forall(100)(x)
    >>> x.tolist()
    [5]
    """
    return _atomic(Op.ATOMIC_MIN, array, index, value)


def atomic_max(array: Any, index: Any, value: Any) -> Any:
    """Raise `array[index]` to `value` if that is greater, and give the old value.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds 32- or 64-bit integers or floats.
    index : int or tuple of int
        The element. It is checked, as any index is. An index of a row takes an array of values, and
        each element is then its own atomic.
    value : number
        It is cast to the array's type.

    Examples
    --------
    >>> @cb.kernel
    ... def greatest(x):
    ...     cb.atomic_max(x, 0, cb.ABSOLUTE_POS)
    >>> x = np.int32([0])
    >>> greatest.forall(100)(x)
    >>> x.tolist()
    [99]
    """
    return _atomic(Op.ATOMIC_MAX, array, index, value)


def atomic_and(array: Any, index: Any, value: Any) -> Any:
    """Set `array[index]` to its bitwise AND with `value`, and give the old value.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds 32- or 64-bit integers.
    index : int or tuple of int
        The element. It is checked, as any index is. An index of a row takes an array of values, and
        each element is then its own atomic.
    value : number
        It is cast to the array's type.

    Examples
    --------
    >>> @cb.kernel
    ... def clear_bits(x):
    ...     cb.atomic_and(x, 0, ~(1 << cb.ABSOLUTE_POS))
    >>> x = np.int32([255])
    >>> clear_bits.forall(4)(x)
    >>> x.tolist()
    [240]
    """
    return _atomic(Op.ATOMIC_AND, array, index, value)


def atomic_or(array: Any, index: Any, value: Any) -> Any:
    """Set `array[index]` to its bitwise OR with `value`, and give the old value.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds 32- or 64-bit integers.
    index : int or tuple of int
        The element. It is checked, as any index is. An index of a row takes an array of values, and
        each element is then its own atomic.
    value : number
        It is cast to the array's type.

    Examples
    --------
    >>> @cb.kernel
    ... def set_bits(x):
    ...     cb.atomic_or(x, 0, 1 << cb.ABSOLUTE_POS)
    >>> x = np.int32([0])
    >>> set_bits.forall(4)(x)
    >>> x.tolist()
    [15]
    """
    return _atomic(Op.ATOMIC_OR, array, index, value)


def atomic_xor(array: Any, index: Any, value: Any) -> Any:
    """Set `array[index]` to its bitwise XOR with `value`, and give the old value.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds 32- or 64-bit integers.
    index : int or tuple of int
        The element. It is checked, as any index is. An index of a row takes an array of values, and
        each element is then its own atomic.
    value : number
        It is cast to the array's type.

    Examples
    --------
    >>> @cb.kernel
    ... def flip_bits(x):
    ...     cb.atomic_xor(x, 0, 1 << cb.ABSOLUTE_POS)
    >>> x = np.int32([5])
    >>> flip_bits.forall(4)(x)
    >>> x.tolist()
    [10]
    """
    return _atomic(Op.ATOMIC_XOR, array, index, value)


def atomic_exchange(array: Any, index: Any, value: Any) -> Any:
    """Set `array[index]` to `value`, and give the old value.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds 32- or 64-bit integers or floats.
    index : int or tuple of int
        The element. It is checked, as any index is. An index of a row takes an array of values, and
        each element is then its own atomic.
    value : number
        It is cast to the array's type.

    Examples
    --------
    >>> @cb.kernel
    ... def first_only(x):
    ...     if cb.atomic_exchange(x, 0, 1) == 0:
    ...         x[1] += 1
    >>> x = np.int32([0, 0])
    >>> first_only.forall(100)(x)
    >>> x.tolist()
    [1, 1]
    """
    return _atomic(Op.ATOMIC_EXCHANGE, array, index, value)


def atomic_cas(array: Any, index: Any, expected: Any, value: Any) -> Any:
    """Set `array[index]` to `value` if it has the bits of `expected`, and give the old value.

    Parameters
    ----------
    array : Array
        An argument or shared memory, or a view of one, that holds 32- or 64-bit integers or floats.
    index : int or tuple of int
        The element. It is checked, as any index is.
    expected : number
        What the element must hold for the store to happen.
    value : number
        It is cast to the array's type.

    Examples
    --------
    >>> @cb.kernel
    ... def claim(x):
    ...     if cb.atomic_cas(x, 0, -1, 7) == -1:
    ...         x[1] += 1
    >>> x = np.int32([-1, 0])
    >>> claim.forall(100)(x)
    >>> x.tolist()
    [7, 1]
    """
    return _atomic(Op.ATOMIC_CAS, array, index, expected, value)
