"""`Function`: a Python function with its source, as `@func` and `@kernel` hold it."""

from __future__ import annotations
import __future__

import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable
from types import FrameType, FunctionType, MethodType, ModuleType, SimpleNamespace
from typing import Any, TypeVar, cast

from cubelet.frontend.pickling import find_by_name, texts_around, unpack_texts
from cubelet.frontend.reloading import follow_autoreload
from cubelet.frontend.source import Texts, source_of
from cubelet.language.annotations import (
    Annotation,
    parse_annotation,
    resolve_annotation,
    signature_of,
    written_annotations,
)
from cubelet.language.context import active

F = TypeVar("F", bound=Callable[..., Any])


class Function:
    """A function that kernels always inline. Outside a kernel, Python runs it."""

    __qualname__: str
    is_elementwise = False
    """Whether a call on arrays is a call on each of their elements."""

    def __init__(self, python: FunctionType, scope: dict[str, Any] | None = None) -> None:
        functools.update_wrapper(self, python, updated=())
        follow_autoreload()
        self.python = python
        self.name: str = python.__name__
        self.source = source_of(python)
        self.scope = _annotation_scope(python) if scope is None else scope
        """What postponed annotations may name among the locals around the function."""
        self.gradient = SimpleNamespace(rule=None)
        """Holds what `defvjp` was given, where a kernel's guards can watch it."""
        self._texts: Texts = {}
        """The source that came with it in a pickle, which a scheduler must pass on."""

    @functools.cached_property
    def signature(self) -> inspect.Signature:
        return signature_of(self.python, follow_wrapped=False)

    @functools.cached_property
    def annotations(self) -> dict[str, Annotation]:
        """What each parameter's annotation asks for, and under "return", the result's."""
        python = self.python
        asked = dict.fromkeys([*self.signature.parameters, "return"], Annotation())
        for name, written in written_annotations(python).items():
            asked[name] = resolve_annotation(written, python.__globals__, self.scope)
        return asked

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        expansion = active()
        if expansion is None or expansion.call is None or expansion.run_by_python is not None:
            return self.python(*args, **kwargs)
        return expansion.call(self, args, kwargs)

    def defvjp(self, rule: F) -> F:
        """Give this helper its own gradient, which is used in place of its body's.

        Parameters
        ----------
        rule : function
            `rule(args, result, cotangent)` is kernel code. `args` is a tuple with a value for each
            parameter, and `cotangent` has the structure of `result`. It returns a tuple with one
            cotangent for each argument, or `None` for one that has no gradient.

        Returns
        -------
        function
            `rule`, so that this serves as a decorator.

        Raises
        ------
        TypeError
            If `rule` is no Python function.

        Examples
        --------
        >>> @cb.func
        ... def rounded(x):
        ...     return cb.rint(x)
        >>> @rounded.defvjp
        ... def straight_through(args, result, cotangent):
        ...     return (cotangent,)
        """
        if not isinstance(rule, (Function, FunctionType)):
            raise TypeError(f"defvjp takes a Python function, not {rule!r}")
        self.gradient.rule = func(rule)
        return cast(F, rule)

    def __get__(self, instance: Any, owner: type | None = None) -> Any:
        return self if instance is None else MethodType(self, instance)

    @functools.cached_property
    def _portable(self) -> FunctionType:
        """A copy of the function, named after the path that leads to it from its module.

        The function's own name leads to the decorator's result, so pickle would refuse it. This
        one it takes by reference, and cloudpickle by value wherever it would a plain function.
        """
        python = self.python
        copy = FunctionType(
            python.__code__, python.__globals__, self.name, python.__defaults__, python.__closure__
        )
        copy.__kwdefaults__ = python.__kwdefaults__
        copy.__annotations__ = written_annotations(python)
        copy.__module__, copy.__doc__ = python.__module__, python.__doc__
        holder = "" if published(self) is self else ".function"
        copy.__qualname__ = f"{python.__qualname__}{holder}._portable"
        return copy

    def __reduce__(self) -> tuple[Any, ...]:
        texts = self._texts | texts_around(self.python)
        # Postponed annotations name globals that the code does not, which cloudpickle would drop.
        words = set(re.findall(r"\w+", "".join(self.source.lines)))
        scope = {
            name: _Import(value.__name__) if isinstance(value, ModuleType) else value
            for name, value in (self.python.__globals__ | self.scope).items()
            if name in words and _may_annotate(value)
        }
        # The attributes of a function travel only if it is pickled by value.
        vars(self._portable)["rule"] = self.gradient.rule
        return _restore, (self._portable, self.__qualname__, texts, scope)

    def __repr__(self) -> str:
        return f"<func {self.__qualname__}>"


def func(function: F) -> F:
    """Make a function a helper that kernels always inline, even with compile-time arguments.

    Any function that a kernel calls with run-time values is inlined, so most helpers need no
    decorator. This one is for a helper that reads a position or declares memory though its
    arguments are all compile-time values, and for one that has its own gradient, which its `defvjp`
    method sets. Outside a kernel the helper is plain Python.

    Parameters
    ----------
    function : function
        A `def` or a `lambda` whose source Python has kept.

    Returns
    -------
    function
        The helper, with the same name and signature.

    Raises
    ------
    TypeError
        If `function` is no Python function.

    Examples
    --------
    >>> @cb.func
    ... def is_even_unit():
    ...     return cb.ABSOLUTE_POS % 2 == 0
    >>> @cb.kernel
    ... def mark(x):
    ...     x[cb.ABSOLUTE_POS] = is_even_unit()
    >>> x = np.zeros(4, np.int32)
    >>> mark.forall(4)(x)
    >>> x.tolist()
    [1, 0, 1, 0]
    """
    if isinstance(function, Function):
        return cast(F, function)
    if not isinstance(function, FunctionType):
        raise TypeError(f"@cb.func takes a Python function, not {function!r}")
    return cast(F, Function(function))


def published(function: Function) -> Any:
    """What the function's name stands for in its module, if that is it or a kernel made of it."""
    found = find_by_name(function.__module__, function.__qualname__)
    return found if function is found or function is getattr(found, "function", None) else None


class _Import(str):
    """A module's name, which unpickles as the module."""

    def __reduce__(self) -> tuple[Any, ...]:
        return importlib.import_module, (str(self),)


def _restore(python: FunctionType, qualname: str, texts: Texts, scope: dict[str, Any]) -> Function:
    unpack_texts(python, texts)
    found = find_by_name(python.__module__, python.__qualname__.removesuffix("._portable"))
    if not (isinstance(found, Function) and vars(found).get("_portable") is python):
        python.__qualname__ = qualname
        found = Function(python, scope)
        # If the rule calls this helper, unpickling sets the attribute later.
        vars(python).setdefault("rule", None)
        found.gradient = cast(SimpleNamespace, python)
    found._texts = texts
    return found


def _annotation_scope(python: FunctionType) -> dict[str, Any]:
    """With postponed annotations, a function does not close over the names that only they use."""
    code = python.__code__
    postponed = sys.version_info >= (3, 14) or code.co_flags & __future__.annotations.compiler_flag
    if postponed and "<locals>" in code.co_qualname:
        frame: FrameType | None = sys._getframe(1)
        while frame is not None:
            if any(constant is code for constant in frame.f_code.co_consts):
                return {name: v for name, v in frame.f_locals.items() if _may_annotate(v)}
            frame = frame.f_back
    return {}


def _may_annotate(value: Any) -> bool:
    if isinstance(value, ModuleType):
        return value.__name__ in ("cubelet", "numpy", "typing")
    return isinstance(value, int) or parse_annotation(value).kind != "any"
