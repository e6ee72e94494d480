"""Let IPython's `%autoreload` reach kernels, as it does plain functions."""

from __future__ import annotations

import ast
import sys
from types import CodeType
from typing import Any

from cubelet.language.libraries import codes_within, package_of

_EXTENSION = "IPython.extensions.autoreload"


def follow_autoreload() -> None:
    """Tell the extension, if it is loaded, how to update what Cubelet's decorators made."""
    extension = sys.modules.get(_EXTENSION)
    if extension is not None and _RULE not in extension.UPDATE_RULES:
        extension.UPDATE_RULES.append(_RULE)


def _are_decorated(old: Any, new: Any) -> bool:
    is_ours = type(old) is type(new) and package_of(type(old).__module__) == "cubelet"
    return is_ours and old is not new and hasattr(old, "__wrapped__")


def _update(old: Any, new: Any) -> None:
    # The kernels that have inlined the old function guard its code, so this compiles them again.
    sys.modules[_EXTENSION].update_generic(old.__wrapped__, new.__wrapped__)
    vars(old).clear()
    vars(old).update(vars(new))


_RULE = (_are_decorated, _update)


def patched_definition(tree: ast.AST, code: CodeType) -> ast.FunctionDef | None:
    """The `def` of `code`, if `%autoreload` compiled it alone, and so with other line numbers."""
    for node in ast.walk(tree) if _EXTENSION in sys.modules else ():
        if isinstance(node, ast.FunctionDef) and node.name == code.co_name:
            module = compile(ast.unparse(node), "<source>", "exec", dont_inherit=True)
            if _instructions(code) in map(_instructions, codes_within(module)):
                return node
    return None


def _instructions(code: CodeType) -> tuple[object, ...]:
    constants = [_instructions(c) if isinstance(c, CodeType) else repr(c) for c in code.co_consts]
    return code.co_code, code.co_names, code.co_varnames, constants
