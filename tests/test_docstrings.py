"""The `>>>` examples of every docstring run, on `cpu`, with `np` and `cb` already imported."""

import ast
import doctest
import re
import warnings
from pathlib import Path

import numpy as np
import pytest

import cubelet as cb

SOURCE = Path(cb.__file__).parent
IMPORT = re.compile(r"^\s*>>> (?:import|from) (\w+)", re.MULTILINE)


def docstrings_under(node, name):
    """Each bare string, with the dotted name of what holds it.

    Reading the source imports nothing, and finds what `doctest` passes over: the docstrings of
    constants, and of functions that a decorator turns into other objects.
    """
    for child in ast.iter_child_nodes(node):
        match child:
            case ast.Expr(ast.Constant(str())):
                yield name, child.value
            case ast.FunctionDef() | ast.ClassDef():
                yield from docstrings_under(child, f"{name}.{child.name}")
            case ast.stmt():
                yield from docstrings_under(child, name)


def examples():
    for path in sorted(SOURCE.rglob("*.py")):
        if ">>>" in (text := path.read_text("utf-8")):
            module = ".".join(path.relative_to(SOURCE).with_suffix("").parts)
            for name, string in docstrings_under(ast.parse(text), module):
                if ">>>" in string.value:
                    yield pytest.param(name, string.value, str(path), string.lineno - 1, id=name)


@pytest.mark.parametrize(("name", "docstring", "path", "line"), list(examples()))
def test_the_example_gives_what_it_shows(name, docstring, path, line, tmp_path, monkeypatch):
    for package in IMPORT.findall(docstring):
        pytest.importorskip(package)
    monkeypatch.setenv("CUBELET_DEVICE", "cpu")
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "cb": cb, "__name__": "__main__"}
    example = doctest.DocTestParser().get_doctest(docstring, names, name, path, line)
    options = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
    report = []
    with warnings.catch_warnings():
        warnings.simplefilter("error", cb.KernelWarning)
        result = doctest.DocTestRunner(verbose=False, optionflags=options).run(
            example, out=report.append
        )
    if result.failed:
        pytest.fail("".join(report), pytrace=False)
    assert result.attempted
