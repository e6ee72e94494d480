"""Calls: which are inlined, which Python runs, and which emit IR themselves."""

from __future__ import annotations

import ast
import dataclasses
import functools
import inspect
import re
import sys
import typing
from collections.abc import Callable
from dataclasses import dataclass
from types import BuiltinMethodType, FunctionType, MethodType
from typing import Any

import numpy as np

from cubelet import language
from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError
from cubelet.frontend.custom_gradients import call_with_rule
from cubelet.frontend.effects import draws_random_numbers, nested_values, note_objects
from cubelet.frontend.frame import CONTAINERS, MAX_DEPTH, Flow, Frame
from cubelet.frontend.function import Function
from cubelet.frontend.joins import Join, usable, with_early_exit
from cubelet.frontend.mistakes import warn_of_lost_results
from cubelet.frontend.names import assigned_in
from cubelet.frontend.python_calls import Args, Keywords, refuse_impure, run_python, run_structural
from cubelet.frontend.source import FunctionNode
from cubelet.frontend.values import StandIn, conform, is_static, stored_key, widen_to_float
from cubelet.language import maths, special, transcendental
from cubelet.language.annotations import Annotation, field_annotations, names_dtype, signature_of
from cubelet.language.complex_numbers import make_complex
from cubelet.language.context import concrete
from cubelet.language.elementwise import combined, elementwise, source_of
from cubelet.language.guards import same
from cubelet.language.libraries import is_foreign, is_installed, is_users, package_of
from cubelet.language.scalar import Constant, cast, describe
from cubelet.language.shaped import Shaped
from cubelet.language.structs import (
    build_struct,
    extra_attributes,
    is_struct_type,
    struct_fields,
    struct_values,
)
from cubelet.language.vector import Vector, VectorType

SUBSTITUTES: dict[int, Callable[..., Any]] = {}
"""By `id`, the kernel's versions of Python's and NumPy's functions. Each takes the `Flow` first."""
MATHS_FUNCTIONS: dict[str, Callable[..., Any]] = {
    name: getattr(module, name)
    for module in (maths, transcendental, special)
    for name in language.__all__
    if isinstance(getattr(module, name, None), FunctionType)
} | {"gammaln": special.lgamma}
"""By name. Each stands for any ufunc of that name, such as SciPy's `erf`."""

# These only move their arguments about, so they work on run-time values as they are.
_STRUCTURAL = {"builtins", "itertools", "functools", "_operator", "operator", "typing"}
_WRONG_ARGUMENTS = re.compile(r"(\w+)\(\) (?:got an unexpected keyword argument '(\w+)'|takes )")
RUN_TIME_TEXT = (
    "A run-time value has no text until it is printed.\nGive `print` it, or an f-string."
)


@dataclass(eq=False, repr=False)
class Closure(StandIn):
    """A `def` or a `lambda` inside a kernel."""

    stands_for = FunctionType

    node: FunctionNode
    frame: Frame
    defaults: tuple[Any, ...]
    keyword_defaults: dict[str, Any]
    annotations: dict[str, Annotation]

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return call(self.frame.flow, self, args, kwargs)


def call(flow: Flow, callee: Any, args: Args, kwargs: Keywords) -> Any:
    cls = type(callee)
    if isinstance(callee, Function) and callee.is_elementwise:
        return _inline_for_each(flow, callee, args, kwargs)
    if isinstance(callee, (Function, Closure)):
        return _inline(flow, callee, args, kwargs)
    substitute = SUBSTITUTES.get(id(callee))
    if substitute is not None:
        return _call_substitute(flow, substitute, args, kwargs)
    if cls is FunctionType:
        if str(callee.__module__).startswith("cubelet.language"):
            flow.expose(*args, *kwargs.values())
            return callee(*args, **kwargs)
        _refuse_host_function(callee)
        # One that draws random numbers is inlined, so that the line that draws is refused.
        is_constant = is_static(args) and is_static(kwargs)
        if is_constant and (is_library(callee) or not draws_random_numbers(callee)):
            return run_python(flow, callee, args, kwargs)
        if is_library(callee):
            return _call_library(flow, callee, args, kwargs)
        if callee not in flow.helpers:
            flow.helpers[callee] = Function(callee, {})
        return _inline(flow, flow.helpers[callee], args, kwargs)
    if cls is BuiltinMethodType and args and callee.__name__ in ("get", "pop", "__getitem__"):
        args = [stored_key(callee.__self__, args[0]), *args[1:]]
    if cls is MethodType:
        return _call_method(flow, callee, args, kwargs)
    if cls is DType or (cls is type and names_dtype(callee)):
        if len(args) == 2 and concrete(callee).is_complex:
            args = [make_complex(*args)]
        if len(args) != 1 or kwargs:
            raise KernelCompileError(f"A cast takes one value, as in cb.{concrete(callee)}(x).")
        if cls is type and isinstance(args[0], (tuple, list)):
            return call(flow, np.array, (args[0], callee), {})
        is_kept = cls is type and isinstance(args[0], Shaped) and args[0].ndim
        if is_kept and args[0].dtype is concrete(callee):  # NumPy's types do not copy an array.
            return args[0]
        return cast(args[0], concrete(callee))
    if cls is VectorType or callee is Vector:
        return callee(*args, **kwargs)
    if cls is functools.partial:
        return call(flow, callee.func, (*callee.args, *args), {**callee.keywords, **kwargs})
    if is_struct_type(typing.get_origin(callee)):  # As in `Pair[int](...)`.
        callee = typing.get_origin(callee)
    if is_struct_type(callee) and not is_library(callee):
        return _construct(flow, callee, args, kwargs)
    if cls.__module__ == "cubelet.kernel":
        raise KernelCompileError(
            "A kernel cannot call a kernel.\nMake the one it calls a @cb.func."
        )
    undecorated = _undecorated(callee)
    method = user_method(flow, callee, "__call__")
    if method is not None and undecorated is None and not isinstance(callee, type):
        return call(flow, method, (callee, *args), kwargs)
    if not callable(callee):
        raise KernelCompileError(f"This is {describe(callee)}, which cannot be called.")
    if is_static(args) and is_static(kwargs) and is_static(callee):
        return run_python(flow, callee, args, kwargs)
    if undecorated is not None:
        return call(flow, undecorated, args, kwargs)
    return _call_library(flow, callee, args, kwargs)


def _call_substitute(
    flow: Flow, substitute: Callable[..., Any], args: Args, kwargs: Keywords
) -> Any:
    try:
        return substitute(flow, *args, **kwargs)
    except TypeError as error:
        if not (found := _WRONG_ARGUMENTS.match(str(error))):
            raise
        name, keyword = found.groups()
        what = f"`{keyword}=`" if keyword else "this many positional arguments"
        raise KernelCompileError(
            f"In a kernel, `{name}` does not take {what}.\n"
            "Leave the option out, and do its work with operators or a loop."
        ) from None


def _undecorated(callee: Any) -> FunctionType | None:
    """The function under a decorator that makes it faster, and leaves its meaning alone."""
    if package_of(type(callee).__module__) not in ("functools", "numba"):
        return None
    found = getattr(callee, "__wrapped__", None) or getattr(callee, "py_func", None)
    is_users_function = isinstance(found, FunctionType) and is_users(found.__module__)
    return found if is_users_function else found and _undecorated(found)


def _refuse_host_function(function: FunctionType) -> None:
    name = function.__name__
    if vars(sys.modules["cubelet"]).get(name) is function and name != "bucket":
        raise KernelCompileError(
            f"`cb.{name}` runs on the host, and cannot be called in a kernel.\n"
            "To reduce, use a loop or cb.cube_sum and its like; for memory, cb.local or cb.shared."
        )


def is_library(function: Any) -> bool:
    return is_foreign(function.__module__)


def user_method(flow: Flow, value: Any, name: str) -> Any:
    """The function that `value`'s class defines under `name`, if it is one to inline."""
    cls = type(value)
    if is_library(cls) or cls.__module__.startswith(("cubelet.language", "cubelet.dtypes")):
        return None
    flow.captures.look_up(cls, name)
    method = getattr(cls, name, None)
    if isinstance(method, FunctionType) and (is_library(method) or _is_generated(method)):
        return None
    return method if isinstance(method, (Function, FunctionType)) else None


def _is_generated(method: Any) -> bool:
    """Whether `dataclass` wrote this method."""
    code = getattr(inspect.unwrap(method), "__code__", None)
    return code is not None and "__create_fn__" in code.co_qualname


def _call_method(flow: Flow, method: MethodType, args: Args, kwargs: Keywords) -> Any:
    owner, function = method.__self__, method.__func__
    if getattr(function, "__module__", None) == "collections":  # A NamedTuple's own.
        result = method(*args, **kwargs)
        return cast_fields(result) if isinstance(result, tuple) else flow.claim_containers(result)
    return call(flow, function, (owner, *args), kwargs)


def _call_library(flow: Flow, callee: Any, args: Args, kwargs: Keywords) -> Any:
    """A function that cannot be inlined, with arguments that are not plain Python values."""
    refuse_impure(callee)
    if isinstance(callee, np.ufunc) and callee.__name__ in MATHS_FUNCTIONS:
        return MATHS_FUNCTIONS[callee.__name__](*args, **kwargs)
    known = [arg.dtype.dtype.type(arg.known()) if type(arg) is Constant else arg for arg in args]
    owner = getattr(callee, "__self__", None)
    is_text = isinstance(owner, str) or callee in (str, repr, format)
    if is_text and not is_static((known, kwargs)):
        raise KernelCompileError(RUN_TIME_TEXT)
    is_structural = getattr(callee, "__module__", None) in _STRUCTURAL
    if isinstance(owner, (*CONTAINERS, tuple)) or (
        is_structural and not hasattr(callee, "__wrapped__")
    ):
        return run_structural(flow, callee, args, kwargs)
    if is_static(known) and is_static(kwargs):
        return run_python(flow, callee, known, kwargs)
    name = getattr(callee, "__name__", None) or type(callee).__name__
    module = getattr(callee, "__module__", None)
    if package_of(module) == "numba" and name == "prange":
        raise KernelCompileError(
            "`numba.prange` has no meaning in a kernel, whose units already run in parallel.\n"
            "Launch with kernel.forall(n), and take the index from cb.ABSOLUTE_POS; or use `range`."
        )
    wrapped = getattr(callee, "__wrapped__", None)
    if isinstance(wrapped, FunctionType) and is_users(wrapped.__module__):
        decorator = f"{package_of(type(callee).__module__)}.{type(callee).__name__}"
        raise KernelCompileError(
            f"A decorator has made `{name}` a {decorator}, which cannot take run-time values.\n"
            f"Call the function beneath it, as in `{name}.__wrapped__(...)`."
        )
    if isinstance(callee, type) and is_users(module) and not is_installed(module):
        raise KernelCompileError(
            f"`{name}` cannot hold run-time values.\nMake it a dataclass or a NamedTuple."
        )
    raise KernelCompileError(
        f"`{name}` cannot take run-time values.\n"
        "Write it with operators, loops and the functions of `cb` and `math`."
    )


def _construct(flow: Flow, cls: Any, args: Args, kwargs: Keywords) -> Any:
    hook = _construction_hook(cls)
    if is_static(args) and is_static(kwargs) and (hook or hasattr(cls, "__post_init__")):
        return cast_fields(run_python(flow, cls, args, kwargs))
    if issubclass(cls, tuple):
        if len(args) + len(kwargs) < len(struct_fields(cls)):
            flow.captures.attribute(cls.__new__, "__defaults__", None)
        return cast_fields(cls(*args, **kwargs))
    fields = dataclasses.fields(cls)
    if not _is_generated(cls.__init__):
        if is_static(args) and is_static(kwargs):
            return cast_fields(run_python(flow, cls, args, kwargs))
        raise KernelCompileError(
            f"`{cls.__name__}` has its own `__init__`, but a struct cannot be changed in a kernel."
            "\nLet @dataclass write it, and compute the fields in a classmethod."
        )
    if hook:
        flow.expansion.warn(
            f"`{hook.__qualname__}` is not run when a kernel makes a `{cls.__name__}` of run-time "
            "values.\nCompute the fields in a classmethod."
        )
    given = signature_of(cls.__init__).bind(None, *args, **kwargs).arguments
    values = [given[f.name] if f.name in given else _default(flow, f) for f in fields]
    struct = cast_fields(build_struct(cls, values))
    if hasattr(cls, "__post_init__"):
        call(flow, cls.__post_init__, [struct], {})
    if cls.__dataclass_params__.frozen:
        return struct
    # Only the struct is new. What it holds may come from outside, and has to stay guarded.
    return note_objects(flow, struct, outside=set(map(id, nested_values(values))))


def _construction_hook(cls: Any) -> FunctionType | None:
    """The user's code that Python would run to make a dataclass, besides its `__init__`."""
    hooks = () if issubclass(cls, tuple) else (type(cls).__call__, cls.__new__, cls.__setattr__)
    written = (hook for hook in hooks if isinstance(hook, FunctionType))
    return next((hook for hook in written if not (is_library(hook) or _is_generated(hook))), None)


def _default(flow: Flow, field: dataclasses.Field[Any]) -> Any:
    if field.default_factory is not dataclasses.MISSING:
        return call(flow, field.default_factory, (), {})
    if field.default is dataclasses.MISSING:
        raise KernelCompileError(f"The field `{field.name}` has no value.\nGive it a default.")
    return flow.captures.watch(field.default)


def cast_fields(struct: Any) -> Any:
    cls = type(struct)
    if not struct_fields(cls):
        return struct
    notes, old = field_annotations(cls).items(), struct_values(struct)
    new = [
        widen_to_float(conform(value, note, f"The field `{name}`"), note)
        for (name, note), value in zip(notes, old, strict=True)
    ]
    return struct if same(new, list(old)) else build_struct(cls, new, extra_attributes(struct))


def _inline(flow: Flow, callee: Function | Closure, args: Args, kwargs: Keywords) -> Any:
    caller = flow.builder.location
    if isinstance(callee, Closure):
        node, parent, function = callee.node, callee.frame, callee.frame.function
    else:
        node, parent, function = callee.source.node, None, callee
        flow.captures.attribute(callee.python, "__code__")  # IPython's autoreload replaces it.
    if node in flow.calls:
        flow.unroll(1)  # Recursion that branches could otherwise take years to reach its end.
    if len(flow.calls) >= MAX_DEPTH:
        raise KernelCompileError(
            f"Helpers are nested over {MAX_DEPTH} deep, which is the limit.\n"
            "Recursion must end at compile time: write it as a loop."
        )
    name = getattr(node, "name", "lambda")
    frame = Frame(flow, function, assigned_in(node).names, caller, parent)
    frame.hidden = caller is not None and str(function.__module__).startswith("cubelet.stdlib")
    variables = frame.variables = _bind(flow, callee, name, node.args, args, kwargs)
    annotations = callee.annotations
    for parameter, value in variables.items():
        note = annotations.get(parameter)
        if note is not None and note.kind != "any" and not _is_variadic(parameter, node.args):
            variables[parameter] = conform(value, note, f"The parameter `{parameter}` of `{name}`")

    def body(join: Join) -> bool:
        frame.returns = join
        if isinstance(node, ast.Lambda):
            return join.arrive(frame.evaluate(node.body))
        return frame.execute(node.body)

    def run() -> Any:
        frame.enter(node)
        warn_of_lost_results(frame, node)
        flow.calls.append(node)
        _, result = with_early_exit(frame, body, variables=False)
        flow.calls.pop()
        what = f"The result of `{name}`"
        return conform(usable(result, what), annotations.get("return", _ANY), what)

    if callee is not function or function.python in flow.helpers or not flow.expansion.keeps_marks:
        return run()
    if is_users(function.__module__):  # It may be given a rule later.
        flow.captures.attribute(function.gradient, "rule")
    return call_with_rule(function, variables, run) if function.gradient.rule else run()


def _inline_for_each(flow: Flow, callee: Function, args: Args, kwargs: Keywords) -> Any:
    """A ufunc is called on each element of any arrays, as it would be by Python."""
    operands = [*args, *kwargs.values()]

    def on_elements(*row: Any) -> Any:
        named = dict(zip(kwargs, row[len(args) :], strict=True))
        return _inline(flow, callee, row[: len(args)], named)

    if not any(isinstance(operand, Shaped) for operand in operands):
        return on_elements(*operands)
    with flow.builder.inside([]):  # This call only shows whether it gives a tuple.
        source = combined(on_elements, list(map(source_of, operands)))
        sample = source.at((0,) * len(source.shape))
    if not isinstance(sample, tuple):
        return elementwise(on_elements, operands)
    parts = [
        elementwise(lambda *row, k=k: on_elements(*row)[k], operands) for k in range(len(sample))
    ]
    return build_struct(type(sample), parts)


_ANY = Annotation()


def _is_variadic(name: str, parameters: ast.arguments) -> bool:
    return any(star and star.arg == name for star in (parameters.vararg, parameters.kwarg))


def _bind(
    flow: Flow,
    callee: Function | Closure,
    name: str,
    parameters: ast.arguments,
    args: Args,
    kwargs: Keywords,
) -> dict[str, Any]:
    """Match arguments to parameters, as Python does."""
    positional = [p.arg for p in (*parameters.posonlyargs, *parameters.args)]
    by_keyword = [p.arg for p in (*parameters.args, *parameters.kwonlyargs)]
    bound = dict(zip(positional, args, strict=False))
    if parameters.vararg:
        bound[parameters.vararg.arg] = tuple(args[len(positional) :])
    elif len(args) > len(positional):
        raise KernelCompileError(
            f"`{name}` takes {len(positional)} positional arguments, but is given {len(args)}."
        )
    rest = {}
    for keyword, value in kwargs.items():
        if keyword in by_keyword and keyword not in bound:
            bound[keyword] = value
        elif parameters.kwarg and keyword not in by_keyword:
            rest[keyword] = value
        else:
            problem = "is given two values for" if keyword in bound else "has no parameter"
            raise KernelCompileError(f"`{name}` {problem} `{keyword}`.")
    if parameters.kwarg:
        bound[parameters.kwarg.arg] = flow.make(rest)
    for parameter in (*positional, *by_keyword):
        if parameter not in bound:
            fallback = _defaults(flow, callee, positional if parameter in positional else None)
            if parameter not in fallback:
                raise KernelCompileError(f"`{name}` is missing its argument `{parameter}`.")
            bound[parameter] = flow.admit(fallback[parameter])
    return bound


def _defaults(flow: Flow, callee: Function | Closure, positional: list[str] | None) -> Keywords:
    """The defaults of the positional parameters, or else of the keyword-only ones."""
    if isinstance(callee, Closure):
        found: Any = callee.defaults if positional else callee.keyword_defaults
    else:
        name = "__defaults__" if positional else "__kwdefaults__"
        found = flow.captures.attribute(callee.python, name) or {}
    return dict(zip(positional[::-1], tuple(found)[::-1], strict=False)) if positional else found
