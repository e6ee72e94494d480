"""Lets the host call the language's maths functions on whole `DeviceArray`s."""

from __future__ import annotations

import functools
import inspect
from collections.abc import Callable
from typing import Any, ParamSpec, TypeVar

from cubelet.language.context import active

P = ParamSpec("P")
R = TypeVar("R")


def also_on_host(function: Callable[P, R]) -> Callable[P, R]:
    """Outside a kernel, make an elementwise function a ufunc if it is given a `DeviceArray`.

    That class lies above the language, so it is known by its method `__cubelet_elementwise__`.
    """

    @functools.wraps(function)
    def either(*args: P.args, **kwargs: P.kwargs) -> R:
        if active() is None:
            for operand in (*args, *kwargs.values()):
                launch = getattr(type(operand), "__cubelet_elementwise__", None)
                if launch is not None:
                    result: R = launch(either, _in_order(function, args, kwargs))
                    return result
        return function(*args, **kwargs)

    return either


def _in_order(
    function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> tuple[Any, ...]:
    if not kwargs:
        return args
    bound = inspect.signature(function).bind(*args, **kwargs)
    bound.apply_defaults()
    return bound.args
