"""Warnings about what is plain from a function's text alone."""

from __future__ import annotations

import ast
from collections.abc import Iterator

from cubelet.frontend.frame import Frame
from cubelet.frontend.source import FunctionNode
from cubelet.language.array import Array
from cubelet.language.libraries import is_users
from cubelet.language.scalar import Numeric

Assignment = ast.Assign | ast.AugAssign


def warn_of_lost_results(frame: Frame, function: FunctionNode) -> None:
    """Warn where a parameter is assigned as if the caller would see it, and is never read."""
    if isinstance(function, ast.Lambda) or not is_users(frame.function.__module__):
        return
    for name, statement in _lost_results(function).items():
        value = frame.variables.get(name)
        is_in_place = isinstance(value, Array) and isinstance(statement, ast.AugAssign)
        if isinstance(value, (Array, Numeric)) and not is_in_place and not name.startswith("_"):
            advice = f"Assign an element, as in `{name}[i] = ...`."
            if not isinstance(value, Array):
                advice = f"Pass an array of one element, and write `{name}[0]`."
            frame.flow.expansion.warn(
                f"This assigns the parameter `{name}`, which is never read afterwards. As in "
                f"Python, the caller sees no change.\n{advice}",
                frame.function.source.locate(statement, frame.caller),
            )


def _lost_results(function: ast.FunctionDef) -> dict[str, Assignment]:
    """The first assignment to each parameter that is read only to give itself a new value."""
    found: dict[str, Assignment] | None = getattr(function, "lost_results", None)
    if found is None:
        found, read = {}, set[str]()
        parameters = {node.arg for node in ast.walk(function.args) if isinstance(node, ast.arg)}
        for node, assigned in _walk(function, None):
            if isinstance(node, ast.Name) and isinstance(node.ctx, ast.Load):
                read.update({node.id} - {assigned})
            elif isinstance(node, Assignment) and assigned is not None and assigned in parameters:
                found.setdefault(assigned, node)
        found = {name: statement for name, statement in found.items() if name not in read}
        function.lost_results = found  # type: ignore[attr-defined]
    return found


def _walk(node: ast.AST, assigned: str | None) -> Iterator[tuple[ast.AST, str | None]]:
    """Each node, with the one variable that the statement around it assigns."""
    match node:
        case ast.Assign([ast.Name(name)]) | ast.AugAssign(ast.Name(name)):
            assigned = name
        case ast.Call() if assigned is not None and not _is_arithmetic(node):
            assigned = None  # A helper may do something with it.
    yield node, assigned
    for child in ast.iter_child_nodes(node):
        is_inner = isinstance(child, ast.FunctionDef)
        yield from ((n, None) for n in ast.walk(child)) if is_inner else _walk(child, assigned)


def _is_arithmetic(call: ast.Call) -> bool:
    name = getattr(call.func, "id", None) or getattr(call.func, "attr", None)
    return name in ("min", "max", "minimum", "maximum", "abs")
