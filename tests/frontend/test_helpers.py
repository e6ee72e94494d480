"""Helpers, lambdas and structs."""

import dataclasses
import enum
import functools
import operator
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import Pair, Point, assert_as_python, expand
from tests.support import run


def scaled(value, /, by=2, *more, offset=1, **rest):
    return value * by + offset + sum(more) + rest.get("extra", 0)


@cb.func
def power(x, n):
    return 1 if n == 0 else x * power(x, n - 1)


def logged(function):
    @functools.wraps(function)
    def wrapper(*args):
        return function(*args) + 1000

    return wrapper


@logged
def absolute(x):
    if x < 0:
        return -x
    return x


@pytest.mark.core
def test_helpers_are_called_as_in_python(device):
    def arguments(a, b):
        return scaled(a), scaled(a, b, 3, a), scaled(*(a, 5), offset=b), scaled(1, **{"extra": b})

    def closures(a, b):
        def adder(n):
            return lambda v, scale=b: v * scale + n + late

        add = adder(a)
        late = 5
        if a > b:
            late = b
        return add(3), (lambda f, g: lambda v: f(g(v)))(add, abs)(b)

    def higher_order(a, b):
        product = functools.reduce(operator.mul, (a, b, 2))
        return product, list(map(absolute, (a, b))), functools.partial(scaled, by=b)(a)

    assert_as_python(device, arguments, closures, higher_order, lambda a, b: power(a, 3))


@dataclass(order=True)
class Box:
    low: Point
    weight: float = 1
    tags: tuple = field(default_factory=tuple)

    def __post_init__(self):
        assert self.weight > -99

    def __rmul__(self, factor):
        return dataclasses.replace(self, weight=self.weight * factor)

    def __neg__(self):
        return Box(Point(self.low.y, self.low.x))

    def __getitem__(self, k):
        return self.low.x if k == 0 else self.low.y

    def __bool__(self):
        return self.weight > 2

    def __call__(self, v):
        return v * self.weight

    @classmethod
    def at(cls, x):
        return cls(Point(x, cls.twice(x)))

    @staticmethod
    def twice(x):
        return 2 * x


def test_structs_are_values_with_methods():
    def carried(a, b):
        point, pair = Point(0), Pair(1, second=b)
        for k in range(a):
            point += Point(k, b)
            if point.norm > 6:
                pair = pair._replace(first=pair.first + k)
        first, second = pair
        return point.x, point.y, first, second, point == Point(1, 5), point != Point(0)

    def operators(a, b):
        box = b * Box.at(a)
        return (-box)[0], box[b], 7 if box else 8, box(a), dataclasses.astuple(box.low)

    assert_as_python("sim", carried, operators)


def test_annotations_of_fields_parameters_and_results_cast(device):
    class Pixel(NamedTuple):
        level: cb.u8
        weight: float
        size: cb.Comptime[int] = 2

    def truncated(v: cb.i32) -> cb.i8:
        return v * 2

    @cb.kernel
    def build(x):
        pixel = Pixel(cb.i32(x[0]), 1)
        for _ in range(2):
            pixel = pixel._replace(level=pixel.level + 100, weight=pixel.weight / 2)
        x[0], x[1], x[2] = pixel.level, pixel.weight, truncated(x[2])
        x[3] = len(cb.local(cb.f32, pixel.size))

    assert run(device, build.forall(1), np.float32([300, 0, 100.7, 0])).tolist() == [
        244,
        0.25,
        -56,
        2,
    ]


def test_python_runs_an_undecorated_function_of_compile_time_values():
    class Mode(enum.Enum):
        UP = 1
        DOWN = 2

    def primes(limit):
        found = []
        for n in range(2, limit):
            try:
                next(p for p in found if n % p == 0)
            except StopIteration:
                found.append(n)
        return found

    @cb.kernel
    def fill(out, mode):
        for k, prime in enumerate(primes(12)):
            out[k] = prime if mode is Mode.UP else -prime

    out = run("sim", fill.forall(1), np.zeros(5, np.int32), Mode.DOWN)
    assert out.tolist() == [-2, -3, -5, -7, -11]


def test_a_func_is_inlined_even_with_no_arguments_and_is_plain_python_outside():
    @cb.func
    def here():
        return cb.ABSOLUTE_POS

    @cb.kernel
    def count(out):
        out[here()] = power(here(), 2)

    assert run("sim", count.forall(4), np.zeros(4, np.int32)).tolist() == [0, 1, 4, 9]
    assert power(3, 3) == 27


def test_each_inlined_call_has_its_own_local_memory(device):
    @cb.func
    def cell(value):
        memory = cb.local(cb.i32, 1)
        memory[0] = value
        return memory

    @cb.kernel
    def keep(out):
        for k in range(2):
            first, second = cell(k), cell(10)
            out[k] = first[0] + second[0]

    assert run(device, keep.forall(1), np.zeros(2, np.int32)).tolist() == [10, 11]


def test_a_compile_time_branch_leaves_nothing_behind():
    @cb.kernel
    def biased(x, bias):
        if bias is not None and bias.ndim == 1:
            x[0] += bias[0]
        if isinstance(x[0], int):
            x[1] <<= 1

    text = expand(biased, np.zeros(2), None)
    assert "if" not in text.split() and "store" not in text.lower()
    assert "store" in expand(biased, np.zeros(2), np.zeros(2)).lower()
