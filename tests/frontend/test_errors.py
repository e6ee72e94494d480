"""Programs that must fail, each with its line, its cause and what to write instead."""

import functools
import pickle
import random
import sys
import time
from collections import defaultdict
from fractions import Fraction

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import define, expand, kernel_of


class Plain:
    def __init__(self, value):
        self.value = value


def position():
    return cb.ABSOLUTE_POS + 1


def sometimes(v):
    if v > 0:
        return v


def typed(v: cb.Array[cb.i32], n: cb.Comptime[int] = 1):
    return n


NAMES = {
    **{"Plain": Plain, "position": position, "sometimes": sometimes, "typed": typed},
    **{"TABLE": np.zeros(5000), "LIST": [1], "ITERATOR": iter([1]), "cached": functools.cache(abs)},
    **{
        "random": random,
        "time": time,
        "sys": sys,
        "Fraction": Fraction,
        "defaultdict": defaultdict,
    },
    **{"MATRIX": np.eye(2).view(np.matrix)},
    "other": cb.kernel(lambda x: None),
}

# The line that is to blame ends in `#`. It is the last one unless marked.
CASES = {
    "try: pass #\nfinally: pass": "`try` is not supported.*\n.*test for the case with `if`",
    "with x: pass": "`with` is not supported.*\nPut it around the launch",
    "import os": "`import` is not supported.*\nImport at the top",
    "from os import path": "`import` is not supported",
    "del i": "`del` is not supported",
    "global g": "`global` is not supported.*\n.*Write results to an array",
    "def f():\n  nonlocal i #\nf()": "`nonlocal` is not supported.*\nReturn the new value",
    "class C: pass": "`class` is not supported.*\nDefine a dataclass",
    "match i: #\n  case 1: pass": "`match` is not supported.*\nUse `if` and `elif`",
    "yield i": "`yield` is not supported.*\nReturn a tuple",
    "if False: yield": "`yield` is not supported",
    "if False: global g": "`global` is not supported",
    "async def f(): pass": "`async` is not supported",
    "raise ValueError('too wide')": "too wide\n.*\n.*write `assert condition, message`",
    "return i": "cannot return a value.\nWrite it to an array",
    "while True: x[0] = 1": "never ends.\nGive it a `break`",
    "eval('1')": "`eval` is not supported",
    "next(k for k in (1, 2))": "`next` is not supported",
    "[v := k for k in (1, 2)]": "`:=` is not supported in a comprehension",
    "v = tuple(k async for k in (1, 2))": "`async` is not supported",
    "if i: sys.exit(1)": "cannot end the program.\n.*`assert`",
    # Names
    "x[0] = missing": "`missing` is not defined",
    "if i: v = 1\nx[0] = v": "`v` may be unset here.\nAssign it on every path",
    "for k in range(i): v = k\nx[0] = v": "`v` may be unset",
    "for k in range(i): pass\nx[0] = k": "`k` may be unset",
    "while i:\n  x[0] = v #\n  v = 1": "`v` may be unset",
    "x[0] = LIST #\nLIST = 1": "`LIST` may be unset",
    "v = None\nif i: v = 1\nx[0] = v": "`v` is an int on one path and None on another",
    "v = (1,)\nwhile i: v = v + (1,)": "a tuple of 1 on one path and a tuple of 2",
    "v = x if i else y": "a different array on different paths.*\nIndex each array in its own",
    "v = 'a' if i else 'b'": "only numbers can be chosen at run time",
    "v = cb.u64(i) if i else i": "No integer type holds both u64 and i64",
    "x[0] = sometimes(i)": "result of `sometimes` is a value of type i64 on one path and None",
    # Numbers
    "x[0] = cb.u8(i) + 256": "256 does not fit in u8.\nCast",
    "x[0] = cb.u64(i) + i": r"u64 and i64.\nCast one of them",
    "x[0] = x[1] << 1": "`<<` is not defined on f32.\nCast to an integer",
    "x[0] = i + 'a'": r"`\+` is not defined for a value of type i64 and a str",
    "x[0] = i * 1j": "complex number cannot become f32",
    "x[0] = i @ i": "`@` is not defined.*\nUse v.dot",
    "x[0] = 1 / 0": "ZeroDivisionError",
    "x[0] = i is i": "`is` cannot compare numbers.*\nUse `==`",
    "x[0] = pow(i, 2, 5)": "`pow` with a modulus",
    "x[0] = cb.bitcast(i, cb.f32)": "one width, not i64 and f32",
    "x[0] = cb.f32(1, 2)": "A cast takes one value",
    "x[0] = math.ulp(x[1])": "`ulp` cannot take run-time values.\nWrite it with",
    "x[0] = np.random.rand()": "random numbers do not work in a kernel.\nUse cb.random_uniform",
    "x[0] = random.random()": "Use cb.random_uniform",
    "x[0] = random.randint(0, i)": "Use cb.random_uniform",
    "x[0] = time.time()": "has no clock",
    "x[0] = np.median(x)": "`median` cannot take run-time values",
    "x[0] = cached(i)": "`abs` cannot take run-time values",
    "x[0] = cb.sum(x)": "`cb.sum` runs on the host.*\n.*cb.cube_sum",
    "v = cb.zeros(3)": "`cb.zeros` runs on the host.*\n.*cb.local",
    "v = np.zeros(5000)": "cb.local",
    "x[0] = i == Fraction(1)": "`==` is not defined for a value of type i64 and a Fraction",
    "v = {complex(i), complex(i)}": "compile-time value is needed",
    "x[0] = np.sum(x, where=x > 0)": "`sum` does not take `where=`",
    "np.clip(x, 0, 1, x)": "`clip` does not take this many positional arguments",
    "np.add(x, x, out=i)": "`out` must be one array",
    # Arrays
    "v = MATRIX * MATRIX": "plain table",
    "x[0] = TABLE[0]": "4,096 numbers.\nPass it as an argument",
    "x[0.5] = 1": r"must be an integer, but this is a float.\nConvert it with int\(",
    "x[i / 2] = 1": "must be an integer, but this is a value of type f32",
    "x[0, 0] = 1": "x has 1 axis, but is given 2 indices",
    "x[0] = y": "does not broadcast to the shape of its target",
    "if x: pass": "neither true nor false",
    "v = x.sort()": "has no `sort`.\nIt has shape, size",
    "v = x[::0]": "step of a slice must not be zero",
    "v = i[0]": "a value of type i64, which cannot be indexed",
    "v = cb.shared(cb.f32, i)": "compile-time value is needed.*\n.*cb.Comptime",
    "v = cb.local(cb.f32, -1)": "shape cannot be negative",
    "cb.atomic_add(x[0], 0, 1)": r"Write cb.atomic_add\(x, i, ...\)",
    "v = cb.grid_index()": "needs a launch with kernel.forall",
    "if i: cb.sync_cube()": "Every unit of a cube must reach this barrier",
    "v = cb.Vector[cb.f32, 17](0)": "1 to 16 components, not 17",
    "v = cb.Vector(1, 2) + cb.Vector(1, 2, 3)": "Vectors of 2 and 3 components",
    "if cb.Vector(1, 2): pass": r"Use any\(...\) or all",
    "print(x[:i])": "has no text in a kernel",
    "print(f'{x[0]:d}')": "Unknown format code",
    "print('%d' % i)": "f-string",
    "print('{}'.format(i))": "f-string",
    "v = f'{i}' == '1'": "no text until it is printed",
    "v = range(i) == range(i)": "`==` does not apply to an iterator",
    "print(str(i))": "f-string",
    "print(f'{i:{i}}')": "format must be known at compile time",
    # Sequences
    "v = range(i).stop": "a range, which has no `stop`",
    "v = defaultdict(int)\nif i: v[0]": "defaultdict cannot be changed in a run-time branch",
    "for k in range(x[0]): pass": "argument of range must be an integer",
    "for k in range(0, 4, 0): pass": "step of a range must not be zero",
    "for k in i: pass": "A sequence is needed here",
    "for k in cb.unroll(range(i)): pass": "must be known at compile time.*\nUse a `for` statement",
    "for k in {'a', 'b'}: pass": "set has no fixed order",
    "for k in ITERATOR: pass": "would be used up",
    "v = tuple(x[:i])": "must be known at compile time.*\nUse a `for` statement",
    "v = [k for k in range(i)]": "must be known at compile time",
    "v = [k for k in range(3) if k < i]": "its `if` must be known at compile time",
    "for v in (x[k] for k in range(2)): x[1] = v": "not as it goes.\n.*make them a list",
    "v = [1]\nfor k in enumerate(v): v.append(k)": "changes length in its loop",
    "v = zip(x, y)": "iterator cannot be kept in a variable",
    "v = sorted((i, 2))": "compile-time value is needed",
    "a, b = 1, 2, 3": "3 values for 2 targets",
    "v = (1, 2)[2]": "tuple index out of range",
    "v = (1, None)[i]": "differ in more than their numbers",
    "v = {1: 2}[i]": "cannot take a run-time index",
    "(1, 2)[0] = 3": "whose items cannot be assigned",
    "v = []\nfor k in range(i): v.append(k)": "must keep its length",
    "v = []\nif i: v.append(1)": "must keep its length",
    "v = {}\nif i: v[0] = 1": "dict cannot be changed in a run-time branch",
    "a, b = [1], [2]\nv = a if i else b\na[0] = 3": "chosen at run time",
    "LIST[0] = i": "comes from outside the kernel",
    "LIST.append(2)": "comes from outside the kernel",
    # Helpers and structs
    "p = Point(i)\np.x = 1": "structs are immutable.*\n.*dataclasses.replace",
    "p = Point(i).z": "has no attribute 'z'",
    "p = Point()": "missing a required argument: 'x'",
    "p = Plain(i)": "`Plain` cannot hold run-time values.\nMake it a dataclass",
    "v = position()": "Add @cb.func to it",
    "sometimes(i, i)": "takes 1 positional argument",
    "typed(n=i)": "missing its argument `v`",
    "sometimes(i, w=1)": "has no parameter `w`",
    "typed(x)": "annotated as an array of i32, but is given an array of f32",
    "typed(cb.local(cb.i32, 1), i)": "`n` of `typed` is annotated cb.Comptime",
    "i()": "cannot be called",
    "other(x)": "cannot call a kernel.\nMake the one it calls a @cb.func",
    "other.forall(1)(x)": "cannot call a kernel",
}


@pytest.mark.parametrize(("body", "message"), CASES.items(), ids=list(CASES))
def test_an_error_quotes_the_line_and_says_what_to_do(body, message):
    kernel = kernel_of(f"i = cb.ABSOLUTE_POS\n{body}", "x, y", **NAMES)
    with pytest.raises(cb.KernelCompileError, match=message) as caught:
        expand(kernel, np.zeros(4, np.float32), np.zeros(4, np.float32))
    lines = body.split("\n")
    blamed = next((k for k, line in enumerate(lines) if line.endswith("#")), len(lines) - 1)
    assert f".py:{blamed + 4}, in kernel 'k'\n    {lines[blamed].strip()}\n" in str(caught.value)
    assert NAMES["LIST"] == [1]


@pytest.mark.parametrize("body", ["cb.sync_cube()", "cb.shared(cb.f32, 4)", "cb.cube_sum(1)"])
def test_cooperation_under_forall_points_to_the_other_launch(body):
    with pytest.raises(cb.KernelCompileError, match=r"kernel\[cube_count, cube_dim\]") as caught:
        kernel_of(body).forall(4).task(np.zeros(4)).kernel_definition()
    assert caught.value.location.text.strip() == body


def test_an_error_in_a_helper_shows_the_span_and_the_calls_that_led_there():
    source = """
        def inner(é):
            return "é" and é[0.5] + 1
        def outer(v):
            return inner(v)
        @cb.kernel
        def k(x):
            x[0] = outer(x)
    """
    kernel = define(source)["k"]
    with pytest.raises(cb.KernelCompileError) as caught:
        expand(kernel, np.zeros(4))
    file = kernel.function.source.file
    assert str(pickle.loads(pickle.dumps(caught.value))).split("\n") == [
        f"{file}:3, in kernel 'k'",
        '    return "é" and é[0.5] + 1',
        "                   ^^^^^^",
        "An index must be an integer, but this is a float.",
        "Convert it with int(...).",
        f"  called from {file}:5: return inner(v)",
        f"  called from {file}:8: x[0] = outer(x)",
    ]
