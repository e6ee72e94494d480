"""What Python's built-ins, `math` and NumPy's ufuncs mean in a kernel."""

from __future__ import annotations

import ast
import builtins
import dataclasses
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any, TypeVar

import numpy as np

from cubelet.dtypes import bool_, f32
from cubelet.errors import KernelCompileError
from cubelet.frontend import iteration
from cubelet.frontend.calls import MATHS_FUNCTIONS, SUBSTITUTES, call
from cubelet.frontend.frame import Flow
from cubelet.frontend.iteration import items
from cubelet.frontend.lazy_iterators import walk_lazily
from cubelet.frontend.operators import (
    BINARY,
    attribute,
    binary,
    call_special_method,
    compare,
    length,
    negate,
    subscript,
    truth,
    unary,
)
from cubelet.frontend.printing import emit_print
from cubelet.frontend.python_calls import run_python
from cubelet.frontend.values import DrainedGenerator, is_static
from cubelet.ir import Op
from cubelet.language import folds, maths
from cubelet.language import special as more_maths
from cubelet.language.arithmetic import apply, nonzero
from cubelet.language.array import Array
from cubelet.language.complex_numbers import Complex
from cubelet.language.context import index_type
from cubelet.language.elementwise import as_operand, assign
from cubelet.language.extents import small_shape
from cubelet.language.guards import MISSING
from cubelet.language.libraries import package_of
from cubelet.language.operands import Operand, as_number, by_component
from cubelet.language.reach import slot_names
from cubelet.language.scalar import (
    Constant,
    ExactInteger,
    IntegerPower,
    Numeric,
    RoundedInteger,
    Scalar,
    Weak,
    as_float,
    cast,
    is_literal,
    is_number,
    is_numeric,
    kind_of,
    starting,
    typed,
)
from cubelet.language.shaped import Shaped
from cubelet.language.structs import struct_values
from cubelet.language.vector import as_vector

S = TypeVar("S", bound=Callable[..., Any])


def _replaces(*originals: Any) -> Callable[[S], S]:
    def enter(substitute: S) -> S:
        substitute.__qualname__ = originals[0].__name__  # What an error in its arguments calls it.
        for original in originals:
            is_numpys = isinstance(original, np.ufunc) or package_of(original.__module__) == "numpy"
            SUBSTITUTES[id(original)] = _by_element(substitute) if is_numpys else substitute
        return substitute

    return enter


def _by_element(substitute: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy works on each element of a tuple or a list, where Python's operators would not."""

    def numpys(flow: Flow, *args: Any, **kwargs: Any) -> Any:
        has_array = any(isinstance(arg, Shaped) for arg in args)
        convert = as_operand if has_array else as_vector
        operands = [convert(arg) if isinstance(arg, (tuple, list, range)) else arg for arg in args]
        out = kwargs.pop("out", None)
        result = substitute(flow, *operands, **kwargs)
        if out is None:
            return result
        assign(out, result)
        return out

    return numpys


def _on_run_time(original: Any) -> Callable[[S], S]:
    """As `_replaces`, but Python's own serves when every argument is a plain Python value."""

    def enter(substitute: S) -> S:
        @_replaces(original)
        def either(flow: Flow, *args: Any, **kwargs: Any) -> Any:
            if is_static(args) and is_static(kwargs):
                return run_python(flow, original, args, kwargs)
            return substitute(flow, *map(as_number, args), **kwargs)

        substitute.__qualname__ = original.__name__
        return substitute

    return enter


def _plain(function: Callable[..., Any]) -> Callable[..., Any]:
    return lambda flow, *args, **kwargs: function(*args, **kwargs)


def _as_float(value: Any) -> Any:
    """`math` gives floats, even of integers."""
    return value if isinstance(value, Operand) and value.dtype.is_float else value * 1.0


# Numbers


@_on_run_time(int)
def _int(flow: Flow, value: Any) -> Any:
    if not isinstance(value, Numeric) or isinstance(value, Constant):
        return call_special_method(flow, value, "int", int)
    if type(value) is Weak:
        return ExactInteger(cast(value, index_type()).value, False)
    holds = value.dtype.is_integer and value.dtype.max > index_type().max
    return cast(value, value.dtype if holds else index_type())


@_on_run_time(float)
def _float(flow: Flow, value: Any) -> Any:
    if not isinstance(value, Numeric) or isinstance(value, Constant):
        return call_special_method(flow, value, "float", float)
    return as_float(value)


@_replaces(bool, operator.truth)
def _bool(flow: Flow, value: Any = False) -> Any:
    return truth(flow, value)


@_replaces(abs, operator.abs, np.abs)
def _abs(flow: Flow, value: Any) -> Any:
    if isinstance(value, Operand) or (is_number(value) and not is_literal(value)):
        return apply(Op.ABS, value)
    return call_special_method(flow, value, "abs", abs)


_ROUNDINGS: dict[Op, Callable[[Any], int]] = {
    Op.FLOOR: math.floor,
    Op.CEIL: math.ceil,
    Op.TRUNC: math.trunc,
    Op.RINT: round,
}


def _whole(op: Op, value: Any) -> Any:
    if isinstance(value, Numeric) and value.is_sequence:
        return by_component(functools.partial(_whole, op), [value])
    kind_of(value)  # Refuses what is not a number.
    if isinstance(value, Constant):
        return _ROUNDINGS[op](value.known())
    if type(value) is IntegerPower:
        return cast(apply(op, value), value.dtype)
    if not value.dtype.is_float:
        return cast(value, index_type()) if value.dtype.is_bool else value
    return RoundedInteger(apply(op, cast(value, f32) if value.dtype.is_half else value))


@_on_run_time(round)
def _round(flow: Flow, number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _whole(Op.RINT, number)
    return _round_to_digits(flow, number, ndigits)


@_replaces(np.round, np.around)
def _round_to_digits(flow: Flow, number: Any, decimals: Any = 0) -> Any:
    decimals = operator.index(decimals)
    if is_literal(number):
        return round(number, decimals)
    if not typed(number).dtype.part.is_float:
        if decimals < 0:
            raise KernelCompileError("An integer cannot be rounded to tens.\nUse `//` and `*`.")
        return number
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return maths.rint(number / scale) * scale
    return maths.rint(number * scale) / scale if decimals else maths.rint(number)


@_replaces(pow)
def _pow(flow: Flow, base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary(flow, ast.Pow, base, exp)
    if not is_static((base, exp, mod)):
        raise KernelCompileError("`pow` with a modulus needs compile-time values.\nUse a loop.")
    return pow(base, exp, mod)


@_replaces(divmod, np.divmod)
def _divmod(flow: Flow, a: Any, b: Any) -> Any:
    return binary(flow, ast.FloorDiv, a, b), binary(flow, ast.Mod, a, b)


def _is_long_row(value: Any) -> bool:
    """Whether a built-in needs a loop to walk it."""
    return isinstance(value, Shaped) and value.ndim == 1 and small_shape(value.lengths) is None


def _extreme(original: Any, combine: Callable[[Any, Any], Any]) -> None:
    @_replaces(original)
    def extreme(flow: Flow, *args: Any, **kwargs: Any) -> Any:
        if len(args) == 1 and _is_long_row(args[0]) and not kwargs:
            return getattr(folds, f"a{original.__name__}")(args[0])
        values = list(map(as_number, items(flow, args[0]) if len(args) == 1 else args))
        literals = all(is_literal(value) and value == value for value in values)
        if not literals and all(map(is_numeric, values)) and "key" not in kwargs:
            return functools.reduce(combine, values)
        if not is_static(values):
            raise KernelCompileError(
                f"`{original.__name__}` of run-time values takes numbers, and no key.\n"
                "Compare them with `if`."
            )
        return original(values, **kwargs | {"key": _sort_key(flow, kwargs.get("key"))})


_extreme(min, maths.minimum)
_extreme(max, maths.maximum)


@_on_run_time(math.log)
def _log(flow: Flow, x: Any, base: Any = None) -> Any:
    return maths.log(x) if base is None else maths.log(x) / maths.log(base)


@_on_run_time(math.hypot)
def _hypot(flow: Flow, *sides: Any) -> Any:
    return functools.reduce(maths.hypot, sides) if len(sides) > 1 else abs(_as_float(*sides))


_on_run_time(math.pow)(lambda flow, x, y: _as_float(x) ** y)
_on_run_time(math.fabs)(lambda flow, x: abs(_as_float(x)))
_on_run_time(math.floor)(lambda flow, x: _whole(Op.FLOOR, x))
_on_run_time(math.ceil)(lambda flow, x: _whole(Op.CEIL, x))
_on_run_time(math.trunc)(lambda flow, x: _whole(Op.TRUNC, x))
_replaces(np.fabs)(lambda flow, x: abs(_as_float(x)))
_replaces(np.square)(lambda flow, x: binary(flow, ast.Mult, x, x))
_replaces(math.radians, np.radians, np.deg2rad)(lambda flow, x: x * (math.pi / 180))
_replaces(math.degrees, np.degrees, np.rad2deg)(lambda flow, x: x * (180 / math.pi))
_replaces(np.logical_and)(lambda flow, a, b: nonzero(a) & nonzero(b))
_replaces(np.logical_or)(lambda flow, a, b: nonzero(a) | nonzero(b))
_replaces(np.logical_xor)(lambda flow, a, b: nonzero(a) ^ nonzero(b))
_replaces(np.logical_not)(lambda flow, a: ~nonzero(a))
_replaces(np.negative, operator.neg)(lambda flow, a: unary(flow, ast.USub, a))
_replaces(operator.invert)(lambda flow, a: unary(flow, ast.Invert, a))
_replaces(np.invert)(lambda flow, a: not a if type(a) is bool else unary(flow, ast.Invert, a))
_replaces(operator.is_)(lambda flow, a, b: compare(flow, ast.Is, a, b))
_replaces(operator.is_not)(lambda flow, a, b: compare(flow, ast.IsNot, a, b))
_replaces(operator.contains)(lambda flow, a, b: compare(flow, ast.In, b, a))
_replaces(operator.getitem)(subscript)
_replaces(operator.not_)(lambda flow, a: negate(truth(flow, a)))

_UFUNCS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "lshift": np.left_shift, "rshift": np.right_shift, "eq": np.equal, "ne": np.not_equal,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip


def _operator(kind: type) -> Callable[..., Any]:
    return lambda flow, a, b: binary(flow, kind, a, b)


for _kind, (_name, _op, _symbol) in BINARY.items():
    _replaces(_UFUNCS[_name], getattr(operator, f"__{_name}__"))(_operator(_kind))


def _of_bools(ufunc: np.ufunc, kind: type, on_bools: type) -> None:
    """Python counts two `bool`s as integers, and NumPy does not."""

    @_replaces(ufunc)
    def substitute(flow: Flow, a: Any, b: Any) -> Any:
        are_bools = all(type(v) is bool or getattr(v, "dtype", None) == bool_ for v in (a, b))
        return binary(flow, on_bools if are_bools else kind, a, b)


_of_bools(np.add, ast.Add, ast.BitOr)
_of_bools(np.multiply, ast.Mult, ast.BitAnd)

_on_run_time(math.fmod)(lambda flow, x, y: more_maths.fmod(_as_float(x), y))
_on_run_time(math.isclose)(_plain(more_maths.is_close_as_in_math))

for _name, _function in MATHS_FUNCTIONS.items():
    if hasattr(np, _name):
        _replaces(getattr(np, _name))(_plain(_function))
    if hasattr(math, _name) and id(getattr(math, _name)) not in SUBSTITUTES:
        _on_run_time(getattr(math, _name))(_plain(_function))


# Sequences

_replaces(range)(_plain(iteration.make_range))
_replaces(enumerate)(iteration.enumerated)
_replaces(reversed)(iteration.backwards)
_replaces(zip)(iteration.zipped)
_replaces(len)(length)
_replaces(print)(emit_print)
_replaces(tuple)(lambda flow, iterable=(): tuple(items(flow, iterable)))
_replaces(list)(lambda flow, iterable=(): flow.make(list(items(flow, iterable))))


@_replaces(sorted)
def _sorted(flow: Flow, iterable: Any, /, **options: Any) -> Any:
    options["key"] = _sort_key(flow, options.get("key"))
    return flow.make(sorted(items(flow, iterable), **options))


def _sort_key(flow: Flow, function: Any) -> Callable[[Any], Any]:
    def key(item: Any) -> Any:
        compared = item if function is None else call(flow, function, [item], {})
        flow.expose(compared)
        return compared

    return key


@_replaces(map)
def _map(flow: Flow, function: Any, *iterables: Any) -> Any:
    rows = items(flow, iteration.zipped(flow, *iterables))
    return DrainedGenerator([call(flow, function, row, {}) for row in rows])


@_replaces(functools.reduce)
def _reduce(flow: Flow, function: Any, iterable: Any, *initial: Any) -> Any:
    values = itertools.chain(initial, walk_lazily(flow, iterable))
    return functools.reduce(lambda a, b: call(flow, function, (a, b), {}), values)


def _fold(flow: Flow, kind: type, iterable: Any, start: Any) -> Any:
    if _is_long_row(iterable):
        whole = (folds.sum if kind is ast.Add else folds.prod)(iterable)
        return binary(flow, kind, start, whole)
    total = start
    for value in items(flow, iterable):
        total = binary(flow, kind, starting(total), value)
    return total


_replaces(sum)(lambda flow, iterable, start=0: _fold(flow, ast.Add, iterable, start))
_replaces(math.prod)(lambda flow, iterable, *, start=1: _fold(flow, ast.Mult, iterable, start))


def _quantifier(original: Any, kind: type, decisive: bool) -> None:
    @_replaces(original)
    def quantify(flow: Flow, iterable: Any) -> Any:
        if _is_long_row(iterable):
            return (folds.any if decisive else folds.all)(iterable)
        result: Any = not decisive
        for value in items(flow, iterable):
            holds = truth(flow, value)
            if holds is decisive:
                return decisive
            result = holds if isinstance(result, bool) else binary(flow, kind, result, holds)
        return result


_quantifier(any, ast.BitOr, True)
_quantifier(all, ast.BitAnd, False)


# Objects


@_replaces(isinstance)
def _isinstance(flow: Flow, value: Any, classes: Any) -> bool:
    if isinstance(value, (Scalar, Complex)):
        dtype = value.dtype
        python = {"b": bool, "f": float, "c": complex}.get(dtype.kind, int)
        if issubclass(python, classes) or issubclass(dtype.dtype.type, classes):
            return True
    return isinstance(value, classes) or (
        isinstance(value, Shaped)
        and (issubclass(np.ndarray, classes) or issubclass(Array, classes))
    )


@_replaces(type)
def _type(flow: Flow, value: Any) -> Any:
    if isinstance(value, (Scalar, Complex)):
        return value.dtype
    if is_number(value) and type(value).__module__.startswith("cubelet"):
        return int if isinstance(value, int) else float
    return type(value)


@_replaces(getattr)
def _getattr(flow: Flow, owner: Any, name: str, *default: Any) -> Any:
    if default and not _hasattr(flow, owner, name):
        return default[0]
    return attribute(flow, owner, name)


@_replaces(hasattr)
def _hasattr(flow: Flow, owner: Any, name: str) -> bool:
    if hasattr(type(owner), name) and name not in slot_names(type(owner)):
        flow.captures.look_up(type(owner), name)
        return True
    return flow.captures.attribute(owner, name, MISSING) is not MISSING


@_replaces(dataclasses.replace)
def _replace(flow: Flow, struct: Any, /, **changes: Any) -> Any:
    names = [f.name for f in dataclasses.fields(struct) if f.init and f.name not in changes]
    kept = {name: flow.captures.attribute(struct, name) for name in names}
    return call(flow, type(struct), (), kept | changes)


@_on_run_time(dataclasses.astuple)
def _astuple(flow: Flow, struct: Any) -> Any:
    fields = struct_values(struct)
    return tuple(_astuple(flow, f) if dataclasses.is_dataclass(f) else f for f in fields)


def _refuse(name: str, advice: str) -> None:
    @_replaces(getattr(builtins, name))
    def refuse(flow: Flow, *args: Any, **kwargs: Any) -> Any:
        raise KernelCompileError(f"`{name}` is not supported in a kernel.\n{advice}")


for _name in ("eval", "exec", "locals", "globals", "vars", "dir", "id", "open", "input"):
    _refuse(_name, "Call it outside the kernel, and pass the result in.")
for _name in ("setattr", "delattr"):
    _refuse(_name, "Build a new struct with dataclasses.replace.")
for _name in ("iter", "next"):
    _refuse(_name, "Use a `for` loop, or index a tuple.")
_refuse("super", "Name the base class, as in Base.method(self).")
_refuse("breakpoint", 'Use `print`, and the "sim" device.')
