"""Tell the user's Python code, which is inlined and guarded, from that of libraries."""

from __future__ import annotations

import functools
import os
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

_NUMERICAL = frozenset({"numpy", "scipy", "ml_dtypes"})
_STANDARD_FOLDER = os.path.dirname(functools.__file__)


def package_of(module: object) -> str:
    """The first part of a module's name."""
    return str(module).partition(".")[0]


def is_foreign(module: object) -> bool:
    """Whether the module of this name is in the standard library, NumPy or their like."""
    package = package_of(module)
    if package not in sys.stdlib_module_names:
        return package in _NUMERICAL
    # A user's `wave.py` or `trace.py` hides the standard module of that name.
    spec = getattr(sys.modules.get(package), "__spec__", None)
    origin = (spec and spec.origin) or ""
    return not origin.endswith(".py") or origin.startswith(_STANDARD_FOLDER)


def is_users(module: object) -> bool:
    """Whether the module of this name is neither foreign nor Cubelet's."""
    return package_of(module) != "cubelet" and not is_foreign(module)


def is_installed(module: object) -> bool:
    """Whether the module of this name came from a package manager."""
    file = getattr(sys.modules.get(package_of(module)), "__file__", None) or ""
    return "site-packages" in file or "dist-packages" in file


def builtins_of(function: Any) -> dict[str, Any]:
    builtins: dict[str, Any] = function.__builtins__
    return builtins


def codes_within(code: CodeType) -> Iterator[CodeType]:
    """`code`, and that of every function which is defined inside it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from codes_within(constant)
