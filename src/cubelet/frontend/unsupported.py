"""The Python that kernels cannot contain, and what to write instead."""

from __future__ import annotations

import ast

from cubelet.errors import KernelCompileError

_TRY = "`try`", "Nothing in a kernel can be caught: test for the case with `if`."
_IMPORT = "`import`", "Import at the top of the module."
_YIELD = "`yield`", "Return a tuple, or write to an array."
_ASYNC = "`async`", "Use a plain function."

_ADVICE: dict[str, tuple[str, str]] = {
    "Try": _TRY,
    "TryStar": _TRY,
    "Import": _IMPORT,
    "ImportFrom": _IMPORT,
    "Yield": _YIELD,
    "YieldFrom": _YIELD,
    "AsyncFunctionDef": _ASYNC,
    "Await": _ASYNC,
    "comprehension": _ASYNC,
    "With": ("`with`", "Put it around the launch."),
    "Match": ("`match`", "Use `if` and `elif`."),
    "Delete": ("`del`", "Leave it out: a variable costs nothing once it is no longer read."),
    "Global": ("`global`", "Globals can be read without it. Write results to an array."),
    "Nonlocal": ("`nonlocal`", "Return the new value, and assign it in the caller."),
    "ClassDef": ("`class`", "Define a dataclass or a NamedTuple outside the kernel."),
}


def refusal(node: ast.AST) -> KernelCompileError:
    name = type(node).__name__
    what, advice = _ADVICE.get(name, (f"This syntax ({name})", "Move it outside the kernel."))
    return KernelCompileError(f"{what} is not supported in a kernel.\n{advice}")
