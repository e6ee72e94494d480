"""Helpers for the front end's tests: kernels from text, and Python as the reference."""

import itertools
import linecache
import math
import textwrap
import warnings
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

import cubelet as cb
from tests.support import run

_numbers = itertools.count()


class Pair(NamedTuple):
    first: int
    second: int


@dataclass(frozen=True)
class Point:
    x: int
    y: int = 3

    def __add__(self, other):
        return Point(self.x + other.x, self.y + other.y)

    @property
    def norm(self):
        return -self.x if self.x < 0 else self.x + self.y


def define(source, **names):
    """Run `source` as a notebook would, keeping its text, and return its globals."""
    file, source = f"snippet_{next(_numbers)}.py", textwrap.dedent(source)
    linecache.cache[file] = (len(source), None, source.splitlines(keepends=True), file)
    common = {"cb": cb, "np": np, "math": math, "Pair": Pair, "Point": Point, "replace": replace}
    namespace = {"__name__": "snippet", **common, **names}
    exec(compile(source, file, "exec"), namespace)
    return namespace


def kernel_of(body, parameters="x", **names):
    """A kernel whose body starts on line 3."""
    body = textwrap.indent(textwrap.dedent(body).strip("\n"), "    ")
    return define(f"@cb.kernel\ndef k({parameters}):\n{body}\n", **names)["k"]


def expand(kernel, *args):
    """The IR of a kernel, as text. Nothing is compiled or run."""
    return str(kernel[1, 32].task(*args).kernel_definition())


def flatten(value):
    return [n for item in value for n in flatten(item)] if type(value) in (tuple, list) else [value]


@cb.kernel
def tabulate(function, inputs, out):
    i = cb.ABSOLUTE_POS
    for k, number in enumerate(flatten(function(inputs[i, 0], inputs[i, 1]))):
        out[i, k] = number


GRID = np.array(list(itertools.product(range(-3, 7), range(-2, 5))), np.int32)


def assert_as_python(device, *functions):
    """Each function of two integers gives in a kernel what it gives in Python."""

    def together(a, b):
        return [function(cb.isize(a), cb.isize(b)) for function in functions]

    expected = [flatten([f(a, b) for f in functions]) for a, b in GRID.tolist()]
    out = np.zeros(np.shape(expected), np.float32)
    run(device, tabulate.forall(len(GRID)), together, GRID, out)
    names = [f.__name__ for f in functions for _ in flatten(f(1, 1))]
    for name, actual, wanted in zip(names, out.T, np.float32(expected).T, strict=True):
        np.testing.assert_array_equal(actual, wanted, err_msg=name)


X = np.array([3, -1, 2.5, 0, 7, 2, 1, 4], np.float32)


@cb.kernel
def one_row_each(functions, x, n, out):
    for k, function in enumerate(functions):
        function(x, out[k], n)


def assert_writes_as_python(device, *functions):
    """Each function of `(X, out, 1)` writes in a kernel what it does in Python, with no warning."""
    out = np.zeros((len(functions), 8), np.float32)
    expected = out.copy()
    with warnings.catch_warnings(action="error", category=cb.KernelWarning):
        run(device, one_row_each.forall(1), functions, X, 1, out)
    for function, actual, wanted in zip(functions, out, expected, strict=True):
        function(X, wanted, 1)
        np.testing.assert_allclose(actual, wanted, rtol=1e-6, err_msg=function.__name__)
