"""Which names a piece of syntax assigns."""

from __future__ import annotations

import ast
from collections.abc import Iterable
from dataclasses import dataclass, field


@dataclass(eq=False, repr=False)
class Assigned:
    """Dicts stand in for sets, whose order would make the IR vary from run to run."""

    names: dict[str, None] = field(default_factory=dict)
    indexed: dict[str, None] = field(default_factory=dict)
    """The `v` of each `v[k] = ...`."""
    forbidden: ast.stmt | ast.expr | None = None
    """Syntax that changes what the whole function means, even if it is never reached."""


def compares_identities(function: ast.AST) -> bool:
    """Whether it has an `is` that is more than a test for `None`."""
    found: bool | None = getattr(function, "compares_identities", None)
    if found is None:
        found = function.compares_identities = any(  # type: ignore[attr-defined]
            isinstance(op, (ast.Is, ast.IsNot)) and not isinstance(right, ast.Constant)
            for node in ast.walk(function)
            if isinstance(node, ast.Compare)
            for op, right in zip(node.ops, node.comparators, strict=True)
        )
    return found


def assigned_in(node: ast.AST) -> Assigned:
    """What a function's body, a loop or an assignment's target assigns, in its own scope."""
    found: Assigned | None = getattr(node, "assigned", None)
    if found is None:
        found = Assigned()
        if isinstance(node, (ast.FunctionDef, ast.Lambda)):
            arguments = node.args
            every = [*arguments.posonlyargs, *arguments.args, *arguments.kwonlyargs]
            for parameter in filter(None, [*every, arguments.vararg, arguments.kwarg]):
                found.names[parameter.arg] = None
            _collect(node.body if isinstance(node.body, list) else [node.body], found)
        elif isinstance(node, ast.For):
            _collect([node.target, *node.body], found)
        elif isinstance(node, ast.While):
            _collect([node.test, *node.body], found)
        else:
            _collect([node], found)
        node.assigned = found  # type: ignore[attr-defined]
    return found


def _collect(nodes: Iterable[ast.AST], found: Assigned) -> None:
    pending = list(nodes)[::-1]
    while pending:
        node = pending.pop()
        if type(node) is ast.Name:
            if type(node.ctx) is not ast.Load:
                found.names[node.id] = None
        elif type(node) is ast.FunctionDef:
            found.names[node.name] = None
        elif type(node) not in (ast.Constant, ast.Lambda, ast.comprehension):
            match node:
                case ast.Subscript(ast.Name(base), _, ast.Store()):
                    found.indexed[base] = None
                case ast.Yield() | ast.YieldFrom() | ast.Global() | ast.Nonlocal():
                    found.forbidden = found.forbidden or node
            for name in reversed(node._fields):
                child = getattr(node, name, None)
                if type(child) is list:
                    pending += [item for item in reversed(child) if isinstance(item, ast.AST)]
                elif isinstance(child, ast.expr):
                    pending.append(child)
