"""Python's operators, truth, attributes and subscripts, on whatever a kernel can hold."""

from __future__ import annotations

import ast
import functools
import operator
from collections import defaultdict
from collections.abc import Callable, Sequence
from numbers import Number
from typing import Any

from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.frontend.calls import RUN_TIME_TEXT, call, user_method
from cubelet.frontend.frame import CONTAINERS, UNSET, Flow
from cubelet.frontend.identity import is_same_object
from cubelet.frontend.iteration import IndexedIterator, RunTimeRange, indexed, items, loop_span
from cubelet.frontend.joins import usable
from cubelet.frontend.lazy_iterators import extend
from cubelet.frontend.lookups import part_of, pick
from cubelet.frontend.printing import Text
from cubelet.frontend.python_calls import run_operator
from cubelet.frontend.values import (
    ATOMS,
    DrainedIterator,
    StandIn,
    Unusable,
    as_scalar,
    is_run_time,
    is_static,
    stored_key,
)
from cubelet.ir import Op
from cubelet.language.arithmetic import apply, nonzero, select
from cubelet.language.array import Array
from cubelet.language.complex_numbers import Complex, is_complex
from cubelet.language.elementwise import SEQUENCES, assign, gather, update
from cubelet.language.numpy_functions import METHODS
from cubelet.language.operands import Operand, as_number, is_operand
from cubelet.language.products import matmul
from cubelet.language.records import Records
from cubelet.language.scalar import (
    Constant,
    Scalar,
    cast,
    describe,
    is_literal,
    is_number,
    is_numeric,
    starting,
)
from cubelet.language.shaped import Shaped, is_advanced
from cubelet.language.structs import is_struct_type, struct_fields, struct_values
from cubelet.language.vector import as_vector

MAX_INTEGER_BITS = 1 << 16

# The method's name, the IR's operation, and the symbol.
BINARY: dict[type, tuple[str, Op | None, str]] = {
    ast.Add: ("add", Op.ADD, "+"),
    ast.Sub: ("sub", Op.SUB, "-"),
    ast.Mult: ("mul", Op.MUL, "*"),
    ast.Div: ("truediv", Op.DIV, "/"),
    ast.FloorDiv: ("floordiv", Op.FLOOR_DIV, "//"),
    ast.Mod: ("mod", Op.MOD, "%"),
    ast.Pow: ("pow", Op.POW, "**"),
    ast.MatMult: ("matmul", None, "@"),
    ast.BitAnd: ("and", Op.AND, "&"),
    ast.BitOr: ("or", Op.OR, "|"),
    ast.BitXor: ("xor", Op.XOR, "^"),
    ast.LShift: ("lshift", Op.SHL, "<<"),
    ast.RShift: ("rshift", Op.SHR, ">>"),
    ast.Eq: ("eq", Op.EQ, "=="),
    ast.NotEq: ("ne", Op.NE, "!="),
    ast.Lt: ("lt", Op.LT, "<"),
    ast.LtE: ("le", Op.LE, "<="),
    ast.Gt: ("gt", Op.GT, ">"),
    ast.GtE: ("ge", Op.GE, ">="),
}
_BUILT_IN_CONTAINERS: tuple[type[Any], ...] = (tuple, *CONTAINERS)
"""Their items are guarded from when they are first read."""
_ITERATORS = (DrainedIterator, IndexedIterator, RunTimeRange)
_MIRRORED = {"eq": "eq", "ne": "ne", "lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}
_UNARY: dict[type, tuple[str, Op | None]] = {
    ast.USub: ("neg", Op.NEG),
    ast.Invert: ("invert", Op.NOT),
    ast.UAdd: ("pos", None),
}


def binary(flow: Flow, kind: type, a: Any, b: Any) -> Any:
    name, op, symbol = BINARY[kind]
    if isinstance(a, Shaped) or isinstance(b, Shaped):
        if all(is_operand(side) or isinstance(side, SEQUENCES) for side in (a, b)):
            return matmul(a, b) if op is None else apply(op, a, b)
    elif name in ("eq", "ne") and any(getattr(type(side), "is_sequence", False) for side in (a, b)):
        a, b = as_vector(a), as_vector(b)
    is_constant_complex = (is_complex(a) or is_complex(b)) and is_static((a, b))
    if op is not None and is_numeric(a) and is_numeric(b) and not is_constant_complex:
        if not (is_literal(a) and is_literal(b)):
            return apply(op, a, b)
        _refuse_huge(op, a, b)
        return getattr(operator, f"__{name}__")(a, b)
    for left, right, method in _methods_to_try(a, b, name):
        function = user_method(flow, left, method)
        if function is not None:
            result = call(flow, function, (left, right), {})
            if result is not NotImplemented:
                return result
    if name == "ne" and not isinstance(a, tuple) and user_method(flow, a, "__eq__"):
        return negate(truth(flow, binary(flow, ast.Eq, a, b)))
    if name in ("eq", "ne") and _compares_by_identity(a) and _compares_by_identity(b):
        return compare(flow, ast.Is if name == "eq" else ast.IsNot, a, b)
    if isinstance(a, Text) or isinstance(b, Text):
        raise KernelCompileError(RUN_TIME_TEXT)
    if isinstance(a, _ITERATORS) or isinstance(b, _ITERATORS):
        raise KernelCompileError(f"`{symbol}` does not apply to an iterator.\nUse tuple(...).")
    if _are_unrelated_numbers(a, b) or isinstance(a, Shaped) or isinstance(b, Shaped):
        raise KernelCompileError(f"`{symbol}` is not defined for {describe(a)} and {describe(b)}.")
    if isinstance(a, str) and op is Op.MOD and not is_static(b):
        raise KernelCompileError(RUN_TIME_TEXT)
    if name in _MIRRORED and not is_static((a, b)) and _are_comparable(a, b, name):
        return _compare_fields(flow, kind, a, b)
    if op is Op.MUL:
        _count_repeat(flow, a, b)
    try:
        return run_operator(flow, getattr(operator, f"__{name}__"), a, b)
    except TypeError:
        advice = "\nUse v.dot(w), or a loop." if op is None else ""
        if _is_flat_grid_index(flow, a) or _is_flat_grid_index(flow, b):
            advice = "\ncb.grid_index() gives a tuple. Write `(i,) = cb.grid_index()`."
        raise KernelCompileError(
            f"`{symbol}` is not defined for {describe(a)} and {describe(b)}.{advice}"
        ) from None


def _is_flat_grid_index(flow: Flow, value: Any) -> bool:
    forall = flow.expansion.forall
    if forall is None or type(value) is not tuple or not len(value) == len(forall[1]) == 1:
        return False
    return isinstance(value[0], Scalar) and value[0].value is forall[1][0].value


def _methods_to_try(a: Any, b: Any, name: str) -> list[tuple[Any, Any, str]]:
    """In Python's order: a subclass on the right goes first, if it has a method of its own."""
    reflected = f"__{_MIRRORED.get(name, 'r' + name)}__"
    methods = [(a, b, f"__{name}__"), (b, a, reflected)]
    is_subclass = type(b) is not type(a) and isinstance(b, type(a))
    overrides = getattr(type(b), reflected, None) is not getattr(type(a), reflected, None)
    return methods[::-1] if is_subclass and (overrides or name in _MIRRORED) else methods


def _compares_by_identity(value: Any) -> bool:
    cls: Any = type(value)
    return is_struct_type(cls) and cls.__eq__ is object.__eq__


def _are_unrelated_numbers(a: Any, b: Any) -> bool:
    """Whether a kernel's number meets one such as a `Fraction`, which `==` would call unequal."""
    return any(isinstance(x, Operand) and isinstance(y, Number) for x, y in ((a, b), (b, a)))


def in_place(flow: Flow, kind: type, old: Any, operand: Any) -> Any:
    """What `old += operand` and its like give, having changed `old` if Python would."""
    name, op, _ = BINARY[kind]
    if isinstance(old, Shaped):
        if op is None:
            assign(old, matmul(old, operand))
        else:
            update(old, op, operand)
        return old
    if (method := user_method(flow, old, f"__i{name}__")) is not None:
        new = call(flow, method, (old, operand), {})
        return binary(flow, kind, old, operand) if new is NotImplemented else new
    if isinstance(old, list) and kind is ast.Add:
        extend(flow, old, operand)
        return old
    if isinstance(old, CONTAINERS) and hasattr(old, f"__i{name}__"):
        new = binary(flow, kind, old, operand)
        flow.changing(old, old)
        old.clear()
        (old.extend if isinstance(old, list) else old.update)(new)
        return old
    return binary(flow, kind, starting(old), operand)


def _refuse_huge(op: Op, a: Any, b: Any) -> None:
    if op in (Op.POW, Op.SHL, Op.MUL) and isinstance(a, int) and isinstance(b, int) and a:
        size = a.bit_length()
        bits = (size - 1) * b if op is Op.POW else size + (b if op is Op.SHL else b.bit_length())
        if bits > MAX_INTEGER_BITS:
            raise KernelCompileError(f"This integer would have over {MAX_INTEGER_BITS} bits.")


def _count_repeat(flow: Flow, a: Any, b: Any) -> None:
    for sequence, count in ((a, b), (b, a)):
        if isinstance(sequence, (tuple, list, str, bytes)) and is_numeric(count):
            flow.unroll(max(len(sequence) * operator.index(count), 0))


def _are_comparable(a: Any, b: Any, name: str) -> bool:
    if isinstance(a, (tuple, list)):
        return isinstance(b, tuple if isinstance(a, tuple) else list)
    if type(a) is not type(b) or not is_struct_type(type(a)):
        return False
    options = type(a).__dataclass_params__
    return bool(options.eq if name in ("eq", "ne") else options.order)


def _compared(value: Any) -> Sequence[Any]:
    if isinstance(value, (tuple, list)):
        return value
    fields = value.__dataclass_fields__
    named = zip(struct_fields(type(value)), struct_values(value), strict=True)
    return [part for name, part in named if fields[name].compare]


def _compare_fields(flow: Flow, kind: type, a: Any, b: Any) -> Any:
    """Sequences compare at the first place where they differ, or else by length."""
    left, right = _compared(a), _compared(b)
    result = binary(flow, kind, len(left), len(right))
    for x, y in reversed(list(zip(left, right, strict=False))):
        equal = truth(flow, binary(flow, ast.Eq, x, y))
        if equal is not True:
            differing = kind is ast.NotEq
            if kind not in (ast.Eq, ast.NotEq):
                differing = truth(flow, binary(flow, kind, x, y))
            result = differing if equal is False else select(equal, result, differing)
    return result


def compare(flow: Flow, kind: type, a: Any, b: Any) -> Any:
    if kind is ast.Is or kind is ast.IsNot:
        is_same = is_same_object(flow, a, b)
        return is_same if kind is ast.Is else negate(is_same)
    if kind is ast.In or kind is ast.NotIn:
        found = _contains(flow, b, a)
        return found if kind is ast.In else negate(found)
    return binary(flow, kind, a, b)


def _contains(flow: Flow, container: Any, item: Any) -> Any:
    method = user_method(flow, container, "__contains__")
    if method is not None:
        return truth(flow, call(flow, method, (container, item), {}))
    if is_static(item) and (is_static(container) or isinstance(container, dict)):
        return run_operator(flow, operator.contains, container, stored_key(container, item))
    is_integer = type(item) is int or (is_run_time(item) and item.dtype.is_integer)
    if isinstance(container, (range, RunTimeRange)) and is_integer:
        start, stop, step = map(as_scalar, loop_span(flow, container)[0])
        inside = select(step > 0, (start <= item) & (item < stop), (stop < item) & (item <= start))
        return inside & (item % step == start % step)
    if isinstance(container, (set, frozenset)):
        container = sorted(container)
    found: Any = False
    for other in items(flow, container):
        found = binary(flow, ast.BitOr, found, truth(flow, binary(flow, ast.Eq, item, other)))
    return found


def unary(flow: Flow, kind: type, value: Any) -> Any:
    name, op = _UNARY[kind]
    if isinstance(value, Shaped) and op is None:
        return value.astype(value.dtype)
    if isinstance(value, Operand) or (is_number(value) and not is_literal(value)):
        return value if op is None else apply(op, value)
    return call_special_method(flow, value, name, getattr(operator, name))


def call_special_method(flow: Flow, value: Any, name: str, fallback: Callable[[Any], Any]) -> Any:
    """Call `value`'s own `__name__` method if it has one to inline, and else `fallback`."""
    method = user_method(flow, value, f"__{name}__")
    if method is not None:
        return call(flow, method, (value,), {})
    return (
        fallback(value)
        if isinstance(value, _BUILT_IN_CONTAINERS)
        else run_operator(flow, fallback, value)
    )


def truth(flow: Flow, value: Any) -> Any:
    """Python's `True` or `False` if that is known, and otherwise a run-time `bool`."""
    value = as_number(value)
    if type(value) in ATOMS or type(value) is Constant:
        return bool(value)
    if isinstance(value, (Scalar, Complex)):
        return nonzero(value)
    if isinstance(value, RunTimeRange):
        return length(flow, value) != 0
    if isinstance(value, (DrainedIterator, IndexedIterator)):
        return True
    method = user_method(flow, value, "__bool__") or user_method(flow, value, "__len__")
    if method is not None:
        return truth(flow, call(flow, method, (value,), {}))
    return (
        bool(value) if isinstance(value, _BUILT_IN_CONTAINERS) else run_operator(flow, bool, value)
    )


def negate(condition: Any) -> Any:
    return not condition if isinstance(condition, bool) else apply(Op.NOT, condition)


def length(flow: Flow, value: Any) -> Any:
    if isinstance(value, (Shaped, RunTimeRange)):
        return indexed(flow, value).length
    if isinstance(value, (Scalar, DrainedIterator, IndexedIterator)):
        raise KernelCompileError(f"This is {describe(value)}, which has no length.")
    return call_special_method(flow, value, "len", len)


def attribute(flow: Flow, owner: Any, name: str) -> Any:
    cls = type(owner)
    if isinstance(owner, Records) and name in owner.fields and name not in owner.attributes:
        return owner[name]
    if isinstance(owner, (Operand, StandIn)):
        return _own_attribute(owner, name)
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    if isinstance(member, property) and cls is not DType:
        flow.captures.look_up(cls, name)
        return call(flow, member.fget, (owner,), {})
    if isinstance(member, functools.cached_property) and not is_static(owner):
        flow.captures.look_up(cls, name)
        cached = vars(owner).get(name, UNSET)
        return call(flow, member.func, (owner,), {}) if type(cached) is Unusable else cached
    return flow.admit(usable(flow.captures.attribute(owner, name), f"`{name}`"))


def _methods_of(owner: Any) -> dict[str, Callable[..., Any]]:
    return METHODS if isinstance(owner, Shaped) and not isinstance(owner, Records) else {}


def own_attributes(owner: Any) -> tuple[str, ...]:
    """The attributes that a kernel may read of a number, an array or a stand-in."""
    return *getattr(owner, "attributes", ()), *getattr(owner, "fields", ()), *_methods_of(owner)


def _own_attribute(owner: Any, name: str) -> Any:
    methods, known = _methods_of(owner), own_attributes(owner)
    if name not in known:
        offer = f"\nIt has {', '.join(known)}." if known else ""
        raise KernelCompileError(f"This is {describe(owner)}, which has no `{name}`.{offer}")
    if name in ("real", "imag") and isinstance(owner, Scalar):
        return owner if name == "real" else cast(0, owner.dtype)
    return functools.partial(methods[name], owner) if name in methods else getattr(owner, name)


def subscript(flow: Flow, base: Any, index: Any) -> Any:
    base, index = flow.latest(base), as_number(index)
    if isinstance(base, Shaped) and is_advanced(index):
        return gather(base, index)
    if isinstance(base, Array):
        return part_of(flow, base, index)
    if isinstance(base, Operand) and base.is_sequence:
        return operator.getitem(base, index)  # type: ignore[call-overload]
    method = user_method(flow, base, "__getitem__")
    if method is not None:
        return call(flow, method, (base, index), {})
    if isinstance(base, (Operand, DrainedIterator, StandIn)) or base is None:
        raise KernelCompileError(f"This is {describe(base)}, which cannot be indexed.")
    if is_run_time(index):
        if not isinstance(base, (tuple, list, range)):
            raise KernelCompileError(
                f"This is {describe(base)}, which cannot take a run-time index.\n"
                "Use a tuple or an array."
            )
        return pick(flow, items(flow, base), index)
    index = index.known() if type(index) is Constant else index
    if not isinstance(base, _BUILT_IN_CONTAINERS):
        return flow.admit(run_operator(flow, operator.getitem, base, stored_key(base, index)))
    flow.expose(index)
    if isinstance(base, defaultdict) and id(base) in flow.serials and index not in base:
        flow.changing(base, base)  # Reading a missing key adds it.
    result = base[stored_key(base, index)]
    return (
        flow.claim_containers(result)
        if isinstance(index, slice)
        else flow.admit(flow.latest(result))
    )
