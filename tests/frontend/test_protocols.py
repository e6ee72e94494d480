"""Python's object protocols and NumPy's options, which all act while the kernel is expanded."""

import operator
import sys
import types
from collections.abc import Iterator, Sized
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import X, assert_writes_as_python, expand, kernel_of
from tests.support import run


@dataclass
class Base:
    value: float

    def __add__(self, other):
        return 1

    def __iadd__(self, other):
        return NotImplemented

    def __reversed__(self):
        return (v for v in (4, self.value))

    def __hidden(self):
        return self.value + 5

    def shown(self):
        return (lambda: self.__hidden())()


class Derived(Base):
    def __radd__(self, other):
        return 2


class AlwaysEqual(NamedTuple):
    value: float

    def __eq__(self, other):
        return True


@dataclass
class Doubling:
    value: float

    def __setattr__(self, name, value):
        object.__setattr__(self, name, 2 * value)


@dataclass(eq=False)
class Node:
    value: float


def test_special_methods_are_found_as_python_finds_them():
    def operators(x, o, n):
        total = Base(x[0])
        total += 1
        o[0], o[1], o[2] = Base(x[0]) + Derived(x[0]), Derived(x[0]) + Base(x[0]), total
        o[3], o[4] = AlwaysEqual(x[0]) == AlwaysEqual(0), AlwaysEqual(x[0]) != AlwaysEqual(0)

    def others(x, o, n):
        o[0], o[1] = reversed(Base(x[0]))
        o[2], o[3] = Base(x[0]).shown(), Doubling(4).value

    def identity(x, o, n):
        first, second = Node(x[0]), Node(x[0])
        chosen = first if x[0] > 0 else second
        o[0], o[1], o[2] = chosen == first, chosen != second, chosen is first

    def keywords(x, o, n):
        o[0] = (lambda **options: options.pop("a") + len(options))(a=x[0], b=1)

    assert_writes_as_python("sim", operators, others, identity, keywords)


def test_introspection_sees_the_objects_that_python_would_have():
    def attributes(x, o, n):
        o[0], o[1], o[2] = hasattr(x, "sum"), hasattr(x, "buffer"), hasattr(x[:n] * 2, "__len__")
        o[3], o[4], o[5] = hasattr(x[0], "real"), hasattr(x[0], "value"), getattr(x, "max", int)()

    def classes(x, o, n):
        o[0], o[1] = type(x) is type(x * 2) is np.ndarray, isinstance(x[:n] * 2, Sized)
        o[2], o[3] = isinstance(range(n), range), isinstance(f"{n}", str)
        o[4], o[5] = isinstance((k for k in (1, 2)), tuple), isinstance(reversed(x), Iterator)
        o[6] = isinstance(lambda: 0, types.FunctionType)

    def numpys(x, o, n):
        o[0], o[1], o[2], o[3] = np.ndim(x), np.ndim(n), np.shape(x)[0], np.size((n, n))
        o[4], o[5] = np.isscalar(x[0]), np.isscalar(x)

    assert_writes_as_python("sim", attributes, classes, numpys)


def test_numpys_options_and_copies_are_kept():
    def outputs(x, o, n):
        np.add(x[:2], 1, o[:2])
        np.negative(x[:2], out=(o[2:4],))
        o[4:6] = np.gcd(np.array([4, 6]), 12, np.array([1, 1]))
        o[6], o[7] = np.clip(x[0], a_min=0, a_max=1), np.clip(x[1], a_min=0, a_max=None)

    def axes(x, o, n):
        m = x[:6].reshape(2, 3)
        o[:3], o[3:5] = m.cumsum(0)[1], np.cumsum(m, axis=-1)[:, 1]
        o[5], o[6] = np.linalg.norm(m, 1, (1, 0)), np.linalg.norm(m, np.inf, (-1, 0))
        o[7] = np.mean(np.array([n, 2]), dtype=int)

    def copies(x, o, n):
        operator.pos(o)[0] = np.clip(o, None, None)[1] = np.positive(o)[2] = 9
        np.float32(o)[3] = 9
        operator.iadd(o[4:], 1)

    def literals(x, o, n):
        o[0], o[1] = np.round(2.675, 2), np.isnan(np.power(-8.0, 0.5))

    with np.errstate(invalid="ignore"):
        assert_writes_as_python("sim", outputs, axes, copies, literals)


@dataclass
class Named:
    value: int

    def __repr__(self):
        return f"<{self.value}>"

    def __str__(self):
        return f"number {self.value}"


@dataclass
class Secretive:
    value: int
    key: int = field(default=1, repr=False)


def test_a_struct_prints_as_its_class_says(capsys):
    def show(x, n):
        print(Named(n), [Named(n)], f"{Named(n)} {Named(n)!r}", Secretive(n))

    run("sim", cb.kernel(show).forall(1), X, 3)
    printed = capsys.readouterr().out
    show(X, 3)
    assert printed == capsys.readouterr().out


def complain():
    print("negative")


@pytest.mark.parametrize(
    ("body", "problem"),
    [
        ("x[0] = Doubling(x[0]).value", "`Doubling.__setattr__` is not run"),
        ("x[0] = (Node(0) if x[0] else Node(x[1])) == Node(0)", "chosen at run time"),
        ("if x[0] < 0: complain()", "`complain` has only compile-time arguments"),
        ("for _ in range(3): sys.stdout.write('.')", "`write` has only compile-time arguments"),
    ],
)
def test_what_python_would_do_otherwise_gives_a_warning(body, problem):
    names = {"Doubling": Doubling, "Node": Node, "sys": sys, "complain": complain}
    with pytest.warns(cb.KernelWarning, match=problem):
        expand(kernel_of(body, **names), X)
