"""What Python's built-ins, `math` and NumPy's ufuncs mean in a kernel."""

from __future__ import annotations

import ast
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
    binary,
    call_special_method,
    compare,
    in_place,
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
from cubelet.language import folds, maths, special, transcendental
from cubelet.language.arithmetic import apply, nonzero
from cubelet.language.context import index_type
from cubelet.language.elementwise import as_operand, assign
from cubelet.language.extents import small_shape
from cubelet.language.libraries import package_of
from cubelet.language.operands import Operand, as_number, by_component
from cubelet.language.scalar import (
    Constant,
    ExactInteger,
    IntegerPower,
    Numeric,
    RoundedInteger,
    Weak,
    as_float,
    cast,
    describe,
    is_literal,
    is_number,
    is_numeric,
    kind_of,
    starting,
    typed,
)
from cubelet.language.shaped import Shaped
from cubelet.language.vector import as_vector

S = TypeVar("S", bound=Callable[..., Any])


def replaces(*originals: Any) -> Callable[[S], S]:
    def enter(substitute: S) -> S:
        substitute.__qualname__ = originals[0].__name__  # What an error in its arguments calls it.
        for original in originals:
            is_from_numpy = (
                isinstance(original, np.ufunc) or package_of(original.__module__) == "numpy"
            )
            SUBSTITUTES[id(original)] = (
                _by_element(original, substitute) if is_from_numpy else substitute
            )
        return substitute

    return enter


def _by_element(original: Any, substitute: Callable[..., Any]) -> Callable[..., Any]:
    """NumPy works on each element of a tuple or a list, where Python's operators would not."""

    def on_elements(flow: Flow, *args: Any, **kwargs: Any) -> Any:
        out = kwargs.pop("out", None)
        if isinstance(original, np.ufunc) and len(args) == original.nin + 1:
            args, out = args[:-1], args[-1]
        if type(out) is tuple and len(out) == 1:
            (out,) = out
        are_floats = all(map(is_literal, args)) and any(isinstance(arg, float) for arg in args)
        if are_floats and getattr(original, "nout", 0) == 1 and out is None and not kwargs:
            with np.errstate(all="ignore"):  # Where NumPy gives NaN, Python's `**` is complex.
                return original(*args).item()
        has_array = any(isinstance(arg, Shaped) for arg in args)
        convert = as_operand if has_array else as_vector
        operands = [convert(arg) if isinstance(arg, (tuple, list, range)) else arg for arg in args]
        result = substitute(flow, *operands, **kwargs)
        if out is None:
            return result
        if not isinstance(out, Shaped):
            raise KernelCompileError(f"`out` must be one array, but this is {describe(out)}.")
        assign(out, result)
        return out

    return on_elements


def on_run_time(original: Any) -> Callable[[S], S]:
    """As `replaces`, but Python's own serves when every argument is a plain Python value."""

    def enter(substitute: S) -> S:
        @replaces(original)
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


@on_run_time(int)
def _int(flow: Flow, value: Any) -> Any:
    if not isinstance(value, Numeric) or isinstance(value, Constant):
        return call_special_method(flow, value, "int", int)
    if type(value) is Weak:
        return ExactInteger(cast(value, index_type()).value, False)
    holds = value.dtype.is_integer and value.dtype.max > index_type().max
    return cast(value, value.dtype if holds else index_type())


@on_run_time(float)
def _float(flow: Flow, value: Any) -> Any:
    if not isinstance(value, Numeric) or isinstance(value, Constant):
        return call_special_method(flow, value, "float", float)
    return as_float(value)


@replaces(bool, operator.truth)
def _bool(flow: Flow, value: Any = False) -> Any:
    return truth(flow, value)


@replaces(abs, operator.abs, np.abs)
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


@on_run_time(round)
def _round(flow: Flow, number: Any, ndigits: Any = None) -> Any:
    if ndigits is None:
        return _whole(Op.RINT, number)
    return _round_to_digits(flow, number, ndigits)


@replaces(np.round, np.around)
def _round_to_digits(flow: Flow, number: Any, decimals: Any = 0) -> Any:
    decimals = operator.index(decimals)
    if is_literal(number):
        return (
            round(number, decimals)
            if isinstance(number, int)
            else np.round(number, decimals).item()
        )
    if not typed(number).dtype.part.is_float:
        if decimals < 0:
            raise KernelCompileError("An integer cannot be rounded to tens.\nUse `//` and `*`.")
        return unary(flow, ast.UAdd, number)  # An array is copied.
    scale = 10.0 ** abs(decimals)
    if decimals < 0:
        return maths.rint(number / scale) * scale
    return maths.rint(number * scale) / scale if decimals else maths.rint(number)


@replaces(pow)
def _pow(flow: Flow, base: Any, exp: Any, mod: Any = None) -> Any:
    if mod is None:
        return binary(flow, ast.Pow, base, exp)
    if not is_static((base, exp, mod)):
        raise KernelCompileError("`pow` with a modulus needs compile-time values.\nUse a loop.")
    return pow(base, exp, mod)


@replaces(divmod, np.divmod)
def _divmod(flow: Flow, a: Any, b: Any) -> Any:
    return binary(flow, ast.FloorDiv, a, b), binary(flow, ast.Mod, a, b)


def _is_long_row(value: Any) -> bool:
    """Whether a built-in needs a loop to walk it."""
    return isinstance(value, Shaped) and value.ndim == 1 and small_shape(value.lengths) is None


def _extreme(original: Any, combine: Callable[[Any, Any], Any]) -> None:
    @replaces(original)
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


@on_run_time(math.log)
def _log(flow: Flow, x: Any, base: Any = None) -> Any:
    return (
        transcendental.log(x) if base is None else transcendental.log(x) / transcendental.log(base)
    )


@on_run_time(math.hypot)
def _hypot(flow: Flow, *sides: Any) -> Any:
    return functools.reduce(maths.hypot, sides) if len(sides) > 1 else abs(_as_float(*sides))


on_run_time(math.pow)(lambda flow, x, y: _as_float(x) ** y)
on_run_time(math.fabs)(lambda flow, x: abs(_as_float(x)))
on_run_time(math.floor)(lambda flow, x: _whole(Op.FLOOR, x))
on_run_time(math.ceil)(lambda flow, x: _whole(Op.CEIL, x))
on_run_time(math.trunc)(lambda flow, x: _whole(Op.TRUNC, x))
replaces(np.fabs)(lambda flow, x: abs(_as_float(x)))
replaces(np.square)(lambda flow, x: binary(flow, ast.Mult, x, x))
replaces(math.radians, np.radians, np.deg2rad)(lambda flow, x: x * (math.pi / 180))
replaces(math.degrees, np.degrees, np.rad2deg)(lambda flow, x: x * (180 / math.pi))
replaces(np.logical_and)(lambda flow, a, b: nonzero(a) & nonzero(b))
replaces(np.logical_or)(lambda flow, a, b: nonzero(a) | nonzero(b))
replaces(np.logical_xor)(lambda flow, a, b: nonzero(a) ^ nonzero(b))
replaces(np.logical_not)(lambda flow, a: ~nonzero(a))
replaces(np.negative, operator.neg)(lambda flow, a: unary(flow, ast.USub, a))
replaces(np.positive, operator.pos)(lambda flow, a: unary(flow, ast.UAdd, a))
replaces(operator.invert)(lambda flow, a: unary(flow, ast.Invert, a))
replaces(np.invert)(lambda flow, a: not a if type(a) is bool else unary(flow, ast.Invert, a))
replaces(operator.is_)(lambda flow, a, b: compare(flow, ast.Is, a, b))
replaces(operator.is_not)(lambda flow, a, b: compare(flow, ast.IsNot, a, b))
replaces(operator.contains)(lambda flow, a, b: compare(flow, ast.In, b, a))
replaces(operator.getitem)(subscript)
replaces(operator.not_)(lambda flow, a: negate(truth(flow, a)))

_UFUNCS = {
    "add": np.add, "sub": np.subtract, "mul": np.multiply, "truediv": np.divide,
    "floordiv": np.floor_divide, "mod": np.remainder, "pow": np.power, "matmul": np.matmul,
    "and": np.bitwise_and, "or": np.bitwise_or, "xor": np.bitwise_xor,
    "lshift": np.left_shift, "rshift": np.right_shift, "eq": np.equal, "ne": np.not_equal,
    "lt": np.less, "le": np.less_equal, "gt": np.greater, "ge": np.greater_equal,
}  # fmt: skip


def _operator(kind: type, apply_to: Callable[..., Any] = binary) -> Callable[..., Any]:
    return lambda flow, a, b: apply_to(flow, kind, a, b)


for _kind, (_name, _op, _symbol) in BINARY.items():
    replaces(_UFUNCS[_name], getattr(operator, f"__{_name}__"))(_operator(_kind))
    if hasattr(operator, f"__i{_name}__"):
        replaces(getattr(operator, f"__i{_name}__"))(_operator(_kind, in_place))


def _of_bools(ufunc: np.ufunc, kind: type, on_bools: type) -> None:
    """Python counts two `bool`s as integers, and NumPy does not."""

    @replaces(ufunc)
    def substitute(flow: Flow, a: Any, b: Any) -> Any:
        are_bools = all(type(v) is bool or getattr(v, "dtype", None) == bool_ for v in (a, b))
        return binary(flow, on_bools if are_bools else kind, a, b)


_of_bools(np.add, ast.Add, ast.BitOr)
_of_bools(np.multiply, ast.Mult, ast.BitAnd)

on_run_time(math.fmod)(lambda flow, x, y: special.fmod(_as_float(x), y))
on_run_time(math.isclose)(_plain(special.is_close_as_in_math))

for _name, _function in MATHS_FUNCTIONS.items():
    if hasattr(np, _name):
        replaces(getattr(np, _name))(_plain(_function))
    if hasattr(math, _name) and id(getattr(math, _name)) not in SUBSTITUTES:
        on_run_time(getattr(math, _name))(_plain(_function))


@replaces(np.clip)
def _clip(
    flow: Flow, a: Any, a_min: Any = None, a_max: Any = None, *, min: Any = None, max: Any = None
) -> Any:
    return maths.clip(a, min if a_min is None else a_min, max if a_max is None else a_max)


# Sequences

replaces(range)(_plain(iteration.make_range))
replaces(enumerate)(iteration.enumerated)
replaces(reversed)(iteration.backwards)
replaces(zip)(iteration.zipped)
replaces(len)(length)
replaces(print)(emit_print)
replaces(tuple)(lambda flow, iterable=(): tuple(items(flow, iterable)))
replaces(list)(lambda flow, iterable=(): flow.make(list(items(flow, iterable))))


@replaces(sorted)
def _sorted(flow: Flow, iterable: Any, /, **options: Any) -> Any:
    options["key"] = _sort_key(flow, options.get("key"))
    return flow.make(sorted(items(flow, iterable), **options))


def _sort_key(flow: Flow, function: Any) -> Callable[[Any], Any]:
    def key(item: Any) -> Any:
        compared = item if function is None else call(flow, function, [item], {})
        flow.expose(compared)
        return compared

    return key


@replaces(map)
def _map(flow: Flow, function: Any, *iterables: Any) -> Any:
    rows = items(flow, iteration.zipped(flow, *iterables))
    return DrainedGenerator([call(flow, function, row, {}) for row in rows])


@replaces(functools.reduce)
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


replaces(sum)(lambda flow, iterable, start=0: _fold(flow, ast.Add, iterable, start))
replaces(math.prod)(lambda flow, iterable, *, start=1: _fold(flow, ast.Mult, iterable, start))


def _quantifier(original: Any, kind: type, decisive: bool) -> None:
    @replaces(original)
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
