"""Find the syntax tree of a Python function."""

from __future__ import annotations

import ast
import hashlib
import inspect
import linecache
import os
import sys
import time
import traceback
import weakref
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import cached_property, lru_cache, partial
from types import CellType, CodeType, FunctionType
from typing import Any

from cubelet.errors import KernelCompileError, Location
from cubelet.frontend.reloading import patched_definition
from cubelet.language.libraries import codes_within, package_of

FunctionNode = ast.FunctionDef | ast.Lambda
Texts = dict[bytes, tuple[str, Sequence[str], bool]]
"""By a function's `digest_of`, the file, the lines and the `suspect` of its `SourceFile`."""

_BY_VALUE = "<dynamic-code>"
"""What cloudpickle puts in place of a file's name."""
_IMPORTED_AT = time.time()
# By `id`, since code objects compare equal even if their annotations and files differ.
_SOURCES: dict[int, SourceFile] = {}
_RECEIVED: Texts = {}


class SourceFile:
    """The file that a function came from, as it was when the function was first seen."""

    def __init__(
        self,
        code: CodeType,
        scope: dict[str, Any],
        file: str,
        lines: Sequence[str],
        suspect: bool = False,
    ) -> None:
        self._code = weakref.ref(code, partial(_SOURCES.pop, id(code)))
        self.file = file
        self.lines = lines
        self.suspect = suspect
        """The lines may not be the ones that Python compiled."""
        self._module = str(scope.get("__name__"))
        self._was_pickled = _was_pickled(code, scope)
        self._has_module_file = "__file__" in scope
        _SOURCES[id(code)] = self

    @cached_property
    def node(self) -> FunctionNode:
        code = self._code()
        assert code is not None
        if self.suspect and (patched := patched_definition(_parse("".join(self.lines)), code)):
            return patched
        if self.suspect and not _compiles_to(self.lines, code):
            if os.path.exists(self.file) and not self._was_pickled:
                raise KernelCompileError(
                    f"{self.file} has changed since `{code.co_name}` was imported from it.\n"
                    "Reload the module, or restart Python."
                )
            raise self._missing(code)
        node = _find_lambda(self.lines, code) if code.co_name == "<lambda>" else self._def(code)
        if isinstance(node, ast.AsyncFunctionDef):
            raise KernelCompileError("`async def` is not supported.\nUse `def`.", self.locate(node))
        if node is None:
            raise self._missing(code)
        return node

    def locate(self, node: ast.stmt | ast.expr, caller: Location | None = None) -> Location:
        """Where `node` starts, and as much of it as is on that line."""
        text = self.lines[node.lineno - 1].rstrip()
        start, end = node.col_offset, node.end_col_offset or 0
        if not text.isascii():  # The parser counts bytes.
            start, end = (len(text.encode()[:n].decode(errors="ignore")) for n in (start, end))
        if node.end_lineno != node.lineno:
            end = len(text)
        return Location(self.file, node.lineno, text, start, end, caller)

    def _missing(self, code: CodeType) -> KernelCompileError:
        name = f"`{code.co_name}` ({code.co_filename}, line {code.co_firstlineno})"
        if self._was_pickled:
            return KernelCompileError(
                f"`{code.co_name}` came from another process, and pickling lost its source, from "
                "which a kernel is compiled.\nBefore it is sent, decorate it with @cb.func or "
                "@cb.kernel, which carry their source. Or define it in a module that both "
                "processes can import."
            )
        if package_of(self._module) == "cubelet":
            return KernelCompileError(
                "Cubelet was installed or bundled without its .py files, and compiles its own "
                "kernels from them.\nShip them too. For PyInstaller, pass --collect-all cubelet."
            )
        if self._has_module_file and not self.lines and not code.co_filename.startswith("<"):
            return KernelCompileError(
                f"The file of {name} is missing, and a kernel is compiled from source.\n"
                f"Ship the .py file of `{self._module}` with the program, beside its bytecode."
            )
        return KernelCompileError(
            f"Python has kept no source for {name}, and a kernel is compiled from source.\n"
            "Define it in a file or in a plain notebook cell, rather than with `exec`, inside a "
            "magic, on standard input or at the plain prompt."
        )

    def _def(self, code: CodeType) -> ast.FunctionDef | ast.AsyncFunctionDef | None:
        for tree in _trees(self.lines, code):
            for node in ast.walk(tree):
                if isinstance(node, (ast.FunctionDef, ast.AsyncFunctionDef)):
                    first = (node.decorator_list[0] if node.decorator_list else node).lineno
                    if (node.name, first) == (code.co_name, code.co_firstlineno):
                        return node
        return None


def source_of(function: FunctionType) -> SourceFile:
    return source_of_code(function.__code__, function.__globals__)


def source_of_code(code: CodeType, scope: dict[str, Any]) -> SourceFile:
    """`scope` is the globals that the code runs in."""
    source = _SOURCES.get(id(code))
    # The source of a pickled function may have arrived since it was last looked for.
    if source is not None and not (source._was_pickled and source.suspect):
        return source
    file, found = code.co_filename, partial(SourceFile, code, scope)
    if _was_pickled(code, scope):
        if text := _RECEIVED.get(digest_of(code, scope)):
            return found(*text)
        file = scope.get("__file__", file) if file == _BY_VALUE else file  # It may be here too.
        return source or found(file, linecache.getlines(file), suspect=True)
    if file in ("<string>", "<timed exec>", "<timed eval>", "<magic-timeit>"):
        candidates = (text.splitlines(keepends=True) for text in _running_commands())
        return found(file, next((c for c in candidates if _compiles_to(c, code)), []))
    lines = linecache.getlines(file, scope)
    if not lines and file.startswith("<"):
        # The prompt keeps its lines by code object, and `inspect` looks there only for a function.
        cells = tuple(CellType() for _ in code.co_freevars)
        with suppress(OSError):
            lines = inspect.findsource(FunctionType(code, scope, closure=cells))[0]
    edited = os.path.isfile(file) and os.path.getmtime(file) > _IMPORTED_AT
    if edited and not _compiles_to(lines, code):  # The module may have been reloaded.
        linecache.checkcache(file)
        return found(file, linecache.getlines(file, scope), suspect=True)
    return found(file, lines)


def _was_pickled(code: CodeType, scope: dict[str, Any]) -> bool:
    """Older versions of cloudpickle keep the file's name, but all make globals with no spec."""
    return code.co_filename == _BY_VALUE or ("__package__" in scope and "__spec__" not in scope)


def _running_commands() -> Iterator[str]:
    """The text given to `python -c`, and to IPython's `%time` and `%timeit`: linecache has none."""
    if sys.argv[:1] == ["-c"]:
        yield sys.orig_argv[-len(sys.argv)]
    for frame, _ in traceback.walk_stack(sys._getframe()):
        if frame.f_globals.get("__name__") == "IPython.core.magics.execution":
            texts = map(frame.f_locals.get, ("expr", "stmt", "setup"))
            yield from (text for text in texts if isinstance(text, str))


def digest_of(code: CodeType, scope: dict[str, Any]) -> bytes:
    """Names a function on both sides of cloudpickle, which drops its file's name."""
    described = scope.get("__name__"), code.co_qualname, _outline(code)
    return hashlib.sha256(ascii(described).encode()).digest()[:16]


def receive(texts: Texts) -> None:
    """Keep source from another process, for the functions that may arrive with it."""
    _RECEIVED.update(texts)


def adopt_source(function: FunctionType, texts: Texts) -> None:
    """Give a function that came from another process the lines that came with it."""
    code, scope = function.__code__, function.__globals__
    if id(code) not in _SOURCES and (text := texts.get(digest_of(code, scope))):
        SourceFile(code, scope, *text)


def _trees(lines: Sequence[str], code: CodeType) -> Iterator[ast.AST]:
    """The function's own lines, parsed, which is quick; and then the whole file."""
    first = code.co_firstlineno - 1
    end = max(line or 0 for _, _, line in code.co_lines())
    if first < end <= len(lines):
        margin = _margin(lines[first])
        while end < len(lines) and (_margin(lines[end]) > margin or _is_blank(lines[end])):
            end += 1
        above = "\n" * (first - 1) + "if 1:\n" if margin else "\n" * first
        with suppress(SyntaxError):
            yield ast.parse(above + "".join(lines[first:end]))
    yield _parse("".join(lines))


def _margin(line: str) -> int:
    return len(line) - len(line.lstrip())


def _is_blank(line: str) -> bool:
    return line.lstrip()[:1] in ("", "#")


@lru_cache(maxsize=4)
def _parse(text: str) -> ast.AST:
    try:
        return ast.parse(text)
    except SyntaxError:
        return ast.Module([], [])


@lru_cache(maxsize=16)
def _lambdas(text: str) -> list[ast.Lambda]:
    return [node for node in ast.walk(_parse(text)) if isinstance(node, ast.Lambda)]


def _find_lambda(lines: Sequence[str], code: CodeType) -> ast.Lambda | None:
    """The innermost lambda on the line whose body spans all of the code's instructions."""
    spans = [
        ((line, column), (end_line, end_column))
        for line, end_line, column, end_column in code.co_positions()
        if line and column is not None and end_column
    ]
    found = [node for node in _lambdas("".join(lines)) if node.lineno == code.co_firstlineno]
    if len(found) > 1:
        found = [node for node in found if spans and _covers(node.body, spans)]
    return found[-1] if found else None


def _covers(body: ast.expr, spans: list[tuple[tuple[int, int], tuple[int | None, int]]]) -> bool:
    start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
    return all(start <= first and last <= end for first, last in spans)


def _compiles_to(lines: Sequence[str], code: CodeType) -> bool:
    if any("@py_format" in name for inner in codes_within(code) for name in inner.co_varnames):
        return True  # pytest has rewritten its assertions, so there is nothing to compare with.
    return _outline(code) in _outlines("".join(lines))


@lru_cache(maxsize=4)
def _outlines(text: str) -> list[tuple[object, ...]]:
    try:
        module = compile(text, "<source>", "exec", dont_inherit=True)
    except SyntaxError:
        return []
    return list(map(_outline, codes_within(module)))


def _outline(code: CodeType) -> tuple[object, ...]:
    constants = list(map(_constant, code.co_consts))
    return code.co_firstlineno, code.co_code, code.co_names, code.co_varnames, constants


def _constant(value: object) -> object:
    if isinstance(value, frozenset):  # Its order differs between processes.
        return sorted(map(repr, value))
    return _outline(value) if isinstance(value, CodeType) else repr(value)
