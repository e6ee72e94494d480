"""Run a random kernel as plain Python, on numbers that carry their derivatives by every input.

Nothing of Cubelet's is used. Each unit is a generator, which stops at each barrier and collective.
"""

import functools
import math
import operator
import re
from types import FunctionType, SimpleNamespace

import numpy as np


class Kink(Exception):
    """A decision is so close that another rounding could take it the other way."""


class Dual:
    __slots__ = ("slopes", "value")
    margin = 1e-9

    def __init__(self, value, slopes=0.0):
        self.value, self.slopes = value, slopes

    def __add__(self, other):
        other = dual(other)
        return Dual(self.value + other.value, self.slopes + other.slopes)

    def __mul__(self, other):
        other = dual(other)
        return Dual(self.value * other.value, self.slopes * other.value + other.slopes * self.value)

    __radd__, __rmul__ = __add__, __mul__

    def __neg__(self):
        return self * -1

    def __sub__(self, other):
        return self + -other

    def __rsub__(self, other):
        return -self + other

    def __truediv__(self, other):
        return self * dual(other) ** -1

    def __pow__(self, other):
        if isinstance(other, Dual):
            return MATHS["exp"](MATHS["log"](self) * other)
        return Dual(self.value**other, self.slopes * (other * self.value ** (other - 1)))

    def __mod__(self, other):
        return self - other * floor(self / other)

    def __abs__(self):
        return self if self > 0 else -self if self < 0 else Dual(0.0)

    def __gt__(self, other):
        if 0 < abs(self.value - dual(other).value) < Dual.margin:
            raise Kink
        return self.value > dual(other).value

    def __lt__(self, other):
        return dual(other) > self

    def __int__(self):
        return int(floor(self).value)


def dual(number):
    return number if isinstance(number, Dual) else Dual(float(number))


def floor(x):
    if abs(x.value - round(x.value)) < Dual.margin:
        raise Kink
    return Dual(float(math.floor(x.value)))


def greater(a, b):
    a, b = dual(a), dual(b)
    if a.value == b.value and np.abs(a.slopes - b.slopes).max() > Dual.margin:
        raise Kink
    return b if b > a else a


def lesser(a, b):
    return -greater(-a, -b)


def _function(f, derivative):
    return lambda x: Dual(f(x.value), x.slopes * derivative(x.value))


def _root(x):
    return math.sqrt(x) if x > 0 else math.nan


MATHS = {
    "sin": _function(math.sin, math.cos),
    "cos": _function(math.cos, lambda x: -math.sin(x)),
    "tanh": _function(math.tanh, lambda x: 1 - math.tanh(x) ** 2),
    "atan": _function(math.atan, lambda x: 1 / (1 + x * x)),
    "erf": _function(math.erf, lambda x: 2 / math.sqrt(math.pi) * math.exp(-x * x)),
    "asinh": _function(math.asinh, lambda x: 1 / math.hypot(x, 1)),
    "exp": _function(math.exp, math.exp),
    "log": _function(math.log, lambda x: 1 / x),
    "sqrt": _function(_root, lambda x: 0.5 / _root(x)),
    "hypot": lambda x, y: (x * x + y * y) ** 0.5,
    "floor": floor,
    "where": lambda condition, yes, no: yes if condition else no,
    "stop_gradient": lambda x: Dual(x.value),
}
_COMBINE = {"sum": operator.add, "prod": operator.mul, "min": lesser, "max": greater}
_COMBINE |= {"add": operator.add, "sub": operator.sub}


class Array:
    """A view of an array of objects, which makes a `Dual` of whatever is stored."""

    dtype = None

    def __init__(self, cells):
        self.cells = cells

    def __len__(self):
        return len(self.cells)

    def __getitem__(self, index):
        found = self.cells[index]
        return Array(found) if isinstance(found, np.ndarray) else found

    def __setitem__(self, index, value):
        self.cells[index] = dual(value)


def _atomic(combine, array, index, value):
    array[index] = combine(array[index], value)


def _collective(name, requests):
    """Each unit's result. `requests` has the operands of those that take part, by lane."""
    values = {lane: operands[0] for lane, operands in requests.items() if operands}
    _, *words = name.split("_")
    if name == "sync_cube":
        return dict.fromkeys(requests)
    if words[-1] == "up":
        return {lane: values.get(lane - delta, v) for lane, (v, delta) in requests.items()}
    if words[-1] not in _COMBINE:
        return {lane: values[source] for lane, (_, source) in requests.items()}
    combine = _COMBINE[words[-1]]
    if len(words) == 1:
        return dict.fromkeys(values, functools.reduce(combine, values.values()))
    results, total = {}, Dual(float(words[-1] == "prod"))
    for lane, value in values.items():
        before, total = total, combine(total, value)
        results[lane] = total if words[0] == "inclusive" else before
    return results


def _run_cube(units, plane_size):
    waiting = {}

    def resume(unit, result):
        try:
            waiting[unit] = units[unit].send(result)
        except StopIteration:
            waiting.pop(unit, None)

    for unit in range(len(units)):
        resume(unit, None)
    while waiting:
        in_planes = [unit for unit in sorted(waiting) if waiting[unit][0].startswith("plane")]
        first = in_planes[0] // plane_size * plane_size if in_planes else 0
        group = [unit for unit in in_planes if unit < first + plane_size] or sorted(waiting)
        requests = {unit - first: waiting[unit][1:] for unit in group}
        for lane, result in _collective(waiting[group[0]][0], requests).items():
            resume(first + lane, result)


def _either(on_integers, on_floats):
    return lambda a, b: on_floats(a, b) if isinstance(a, Dual) else on_integers(a, b)


def run(case, active, plane_size, margin):
    """Each float array afterwards, as `Dual`s whose slopes are by the `active` arrays in turn."""
    Dual.margin = margin
    seeds = iter(np.eye(sum(case.arrays[name].size for name in active)))
    arrays = {}
    for name, array in case.arrays.items():
        cells = array.astype(object)
        if array.dtype.kind == "f":
            cells.flat = [Dual(x, next(seeds) if name in active else 0.0) for x in cells.flat]
        arrays[name] = Array(cells)
    library = MATHS | {f"atomic_{k}": functools.partial(_atomic, f) for k, f in _COMBINE.items()}
    library["local"] = lambda dtype, length: Array(np.empty(length, object))
    scope = {
        "cb": SimpleNamespace(**library),
        "min": _either(min, lesser),
        "max": _either(max, greater),
    }
    source = re.sub(r"cb\.((?:sync|cube|plane)_\w+)\(", r'yield ("\1",', case.source)
    exec(source + "    return\n    yield\n", scope)
    cubes, size = (case.grid, 1) if isinstance(case.grid, int) else case.grid
    for cube in range(cubes):
        tile, units = Array(np.empty(size, object)), []
        for unit in range(size):
            cb = SimpleNamespace(**library, shared=lambda dtype, length, tile=tile: tile)
            cb.CUBE_POS, cb.UNIT_POS, cb.ABSOLUTE_POS = cube, unit, cube * size + unit
            cb.UNIT_POS_PLANE = unit % plane_size
            kernel = FunctionType(scope["kernel"].__code__, scope | {"cb": cb})
            units.append(kernel(*case.arguments(arrays)))
        _run_cube(units, plane_size)
    return {name: a.cells for name, a in arrays.items() if case.arrays[name].dtype.kind == "f"}
