"""Random kernels that are free of races, stay finite, and also run as plain Python.

Unit `i` owns row `i` of `x` and `z`, and element `i` of `y`. `z` may be a view of `x`. Any unit
reads `w`, adds to `acc`, and offers values to `top`. `fixed` carries no gradient.
"""

import random
from dataclasses import dataclass

import numpy as np

WIDTH, TABLE = 4, 7
VARIABLES = "abcd"

_HELPERS = """
def piecewise(p, q):
    if p > 0.9:
        return p * q
    for _ in range(3):
        p = p * 0.7 + cb.sin(q)
        if p > 1.2:
            return cb.cos(p)
        if p < 0.1:
            break
    return p - q

def root(p):
    guess = p + 1.0
    while abs(guess * guess - p) > 1e-3:
        guess = (guess + p / guess) / 2
    return guess
"""
_UNARY = """cb.sin({}); cb.cos({}); cb.tanh({}); cb.atan({}); cb.erf({}); cb.asinh({}); abs({}); -{}
cb.exp(cb.sin({})); cb.log(1.5 + cb.cos({})); cb.sqrt(1 + ({}) ** 2); root(1.5 + cb.sin({}))
({} + 0.37 - cb.floor({0} + 0.37)); (({} + 0.13) % 0.7); cb.stop_gradient({})"""
_BINARY = """({} + {}); ({} - {}); ({} * {}); ({} * {}); ({} / (2 + cb.sin({}))); min({}, {})
max({}, {}); piecewise({}, {}); cb.hypot({}, 2 + cb.cos({})); (2 + cb.sin({})) ** cb.cos({})"""
_COLLECTIVES = "cube_sum cube_min cube_max cube_inclusive_sum cube_exclusive_sum"
_PLANE = """plane_sum plane_min plane_max plane_prod plane_inclusive_sum plane_exclusive_sum
plane_inclusive_prod plane_exclusive_prod"""
_VIEWS = ("z", "x", "x[:, ::-1]")


def _forms(text):
    forms = text.replace("\n", "; ").split("; ")
    return [form.replace("{}", "{0}") if "{0}" in form else form for form in forms]


@dataclass
class Case:
    source: str
    grid: tuple[int, int] | int
    """Cubes and their units, or the length of a `forall`."""
    arrays: dict[str, np.ndarray]
    z: str
    """What is passed as `z`."""
    steps: int

    def arguments(self, arrays):
        given = arrays | {"z": eval(self.z, {}, arrays)}
        return [*given.values(), self.steps]


def generate(seed):
    chance, rng = random.Random(seed), np.random.default_rng(seed)
    cubes, units = chance.choice([1, 2]), chance.choice([2, 5, 8, 34])
    kind = chance.choice(["forall", "forall", "grid", "cubes", "cubes"])
    count = chance.choice([1, 6, 35]) if kind == "forall" else cubes * units
    shapes = {"x": (count, WIDTH), "z": (count, WIDTH), "y": count, "w": TABLE, "acc": TABLE}
    shapes |= {"top": 4, "fixed": TABLE}
    arrays = {name: rng.uniform(-1.5, 1.5, shape) for name, shape in shapes.items()}
    arrays = {name: array.astype(np.float32).astype(float) for name, array in arrays.items()}
    arrays["picks"] = rng.integers(0, TABLE, (count, WIDTH), np.int32)
    writer = _Writer(chance, units if kind == "cubes" else None)
    source = _HELPERS + writer.kernel([*arrays, "steps"])
    grid = count if kind == "forall" else (cubes, units)
    return Case(source, grid, arrays, chance.choice(_VIEWS), chance.choice([0, 2, 3, 9]))


class _Writer:
    def __init__(self, chance, units):
        """`units` is the size of a cube, if the kernel may use barriers."""
        self.chance, self.units = chance, units
        self.lines, self.depth, self.counters = [], 1, []
        self.room = chance.randint(4, 16)
        self.is_pure = False
        """No statement writes memory, so that the adjoint can run them again."""
        self.reads_x = chance.random() < 0.8
        self.writes_x = chance.random() < 0.6

    def kernel(self, parameters):
        self.say("i = cb.ABSOLUTE_POS", "a, b, c, d = x[i, 0], w[i % 7], fixed[2], y[i]")
        self.say("own = cb.local(y.dtype, 3)", "own[0], own[1], own[2] = b, 0.5, d")
        if self.units:
            self.say("u = cb.UNIT_POS", f"tile = cb.shared(y.dtype, {self.units})")
        while self.room > 0:
            self.statement(bool(self.units), in_loop=False)
        self.say(f"y[i] = a + 2 * b + {self.float(1)}")
        return f"\ndef kernel({', '.join(parameters)}):\n" + "\n".join(self.lines) + "\n"

    def say(self, *lines):
        self.lines += ["    " * self.depth + line for line in lines]

    def pick(self, *choices):
        return self.chance.choice(choices)

    def integer(self, limit):
        known = self.pick("i", str(self.chance.randrange(9)), "steps", *self.counters * 2)
        computed = f"int(3.7 * cb.sin({self.pick(*VARIABLES)}) + 4.1)"
        return (
            f"{self.pick(known, known, known, f'picks[i, {known} % {WIDTH}]', computed)} % {limit}"
        )

    def element(self, writes):
        names = ["x", "z"] if (self.writes_x if writes else self.reads_x) else []
        row = [f"{name}[i, {self.integer(WIDTH)}]" for name in names]
        shared = [] if writes else [f"w[{self.integer(TABLE)}]"] * 3 + ["fixed[1]"]
        return self.pick(
            *row, *shared, *([] if self.is_pure else ["y[i]", f"own[{self.integer(3)}]"])
        )

    def float(self, depth=2):
        kind = self.chance.random() if depth else 1
        if kind < 0.25:
            return self.pick(*_forms(_UNARY)).format(self.float(depth - 1))
        if kind < 0.7:
            return self.pick(*_forms(_BINARY)).format(self.float(depth - 1), self.float(depth - 1))
        if kind < 0.76:
            test, yes, no = self.condition(), self.float(depth - 1), self.float(depth - 1)
            return self.pick(f"({yes} if {test} else {no})", f"cb.where({test}, {yes}, {no})")
        if kind < 0.8:  # The side that is dropped is NaN.
            name = self.pick(*VARIABLES)
            return f"cb.where({name} > 0.05, {self.float(0)} * cb.sqrt({name}), {self.float(0)})"
        return self.pick(*VARIABLES, *VARIABLES, *[self.element(False) for _ in range(4)])

    def bounded(self):
        value = self.float()
        return self.pick(
            f"cb.sin({value})", f"1.5 * cb.tanh({value})", *[value] * (not self.counters)
        )

    def condition(self):
        tests = [f"{self.float(1)} > {self.chance.uniform(-0.5, 1):.3f}" for _ in range(2)]
        return self.pick(*tests, f"{self.integer(3)} == 0", " and ".join(tests), " or ".join(tests))

    def block(self, header, is_uniform, in_loop, first=()):
        self.say(header)
        self.depth += 1
        self.say(*first)
        for _ in range(self.chance.randint(1, 3)):
            self.statement(is_uniform, in_loop)
        self.depth -= 1

    def statement(self, is_uniform, in_loop):
        """`is_uniform` says that the whole cube is here, and must reach what follows together."""
        self.room -= 1
        name, nests = self.pick(*VARIABLES), self.room > 0 and self.depth < 5
        kinds = ["assign"] * 3 + ["store", "update", "atomic"] * (not self.is_pure)
        kinds += ["if", "if", "loop", "loop"] * nests + ["leave"] * (2 if in_loop else 1)
        if is_uniform:
            kinds += ["shared", "shared", "collective", "plane"] + ["uniform"] * 3 * nests
        match self.pick(*kinds):
            case "assign":
                value = self.bounded()
                self.say(
                    self.pick(
                        f"{name} = {value}",
                        f"{name} += 0.3 * {value}",
                        f"{name} *= cb.cos({value})",
                    )
                )
            case "store":
                self.say(
                    f"{self.element(True)} = {self.pick(self.bounded(), self.bounded(), '0.25')}"
                )
            case "update":
                self.say(
                    f"{self.element(True)} {self.pick('+=', '-=', '*=')} cb.cos({self.float()})"
                )
            case "atomic":
                self.say(self.atomic("acc", "top"))
            case "if":
                self.block(f"if {self.condition()}:", False, in_loop and not is_uniform)
                if self.chance.random() < 0.5:
                    self.block("else:", False, in_loop and not is_uniform)
            case "loop":
                self.loop(False)
            case "leave":
                self.leave(is_uniform, in_loop)
            case "uniform":
                if self.chance.random() < 0.6:
                    self.loop(True)
                else:
                    self.block(f"if {self.uniform_condition()}:", True, in_loop)
            case "shared":
                self.share(name)
            case "collective":
                self.say(f"{name} = cb.{self.pick(*_COLLECTIVES.split())}(0.2 * {self.bounded()})")
            case "plane":
                self.plane(name)

    def atomic(self, sums, extrema):
        at, value = self.integer(2), self.bounded()
        return self.pick(
            f"cb.atomic_{self.pick('add', 'sub')}({sums}, {self.integer(TABLE)}, {value})",
            f"cb.atomic_add({sums}, {at}, {value})",
            f"cb.atomic_max({extrema}, {at}, {value})",
            f"cb.atomic_min({extrema}, 2 + {at}, {value})",
        )

    def uniform_condition(self):
        if self.chance.random() < 0.4:
            return self.pick("cb.CUBE_POS == 0", "steps > 2", "w[3] > 0")
        self.say(f"total = cb.cube_sum({self.bounded()})")
        return "total > 0.321"

    def leave(self, is_uniform, in_loop):
        ways = ["break", "continue"] * 2 * in_loop
        ways += ["return"] * (is_uniform or not self.units)
        if ways:
            test = self.uniform_condition() if is_uniform else self.condition()
            self.say(f"if {test}:", f"    d = {self.bounded()}", f"    {self.pick(*ways)}")
        else:
            self.say("pass")

    def loop(self, is_uniform):
        k, was_pure = f"k{self.depth}", self.is_pure
        self.is_pure |= not is_uniform and self.chance.random() < 0.3
        ranges = ["2", "3", "steps", "steps, 0, -2", "1, len(w) - 3"]
        if not is_uniform:
            first = self.integer(5)
            ranges += [
                first,
                f"{first}, 6, 2",
                "i, 9, 4",
                "max(i - 1, 0), min(i + 2, 5)",
                "40, 0, -13",
            ]
        first = []
        if self.chance.random() < 0.3:
            limit = "4" if is_uniform else self.pick("3", "11", "2 + i % 17")
            test = "" if is_uniform else self.pick("", f" and ({self.condition()})")
            self.say(f"{k} = 0")
            header, first = (
                f"while {k} < {limit if len(self.counters) < 2 else 2}{test}:",
                [f"{k} += 1"],
            )
        else:
            header = f"for {k} in range({self.pick(*ranges)}):"
        self.counters.append(k)
        self.block(header, is_uniform, True, first)
        self.counters.pop()
        self.is_pure = was_pure

    def share(self, name):
        self.say(f"tile[u] = {self.bounded()}", "cb.sync_cube()")
        if self.chance.random() < 0.3:
            op = (
                self.pick("atomic_add", "atomic_max")
                if "tile," not in "".join(self.lines)
                else None
            )
            if op:
                self.say(f"cb.{op}(tile, {self.integer(2)}, {self.bounded()})", "cb.sync_cube()")
        others = [f"tile[{self.pick('(u + 1)', '0', '(u * 3)')} % {self.units}]" for _ in range(2)]
        self.say(f"{name} = cb.sin({others[0]} * {self.float(1)}) + {others[1]}", "cb.sync_cube()")

    def plane(self, name):
        """The barrier tells plain Python where the lanes come together again."""
        header = self.pick(None, f"if {self.condition()}:", f"for _ in range({self.integer(4)}):")
        value = f"1 + 0.1 * cb.sin({self.float(1)})"
        calls = [f"{op}({value})" for op in _PLANE.split()]
        if header is None:
            lane = "cb.UNIT_POS_PLANE"
            calls += [f"plane_broadcast({value}, 0)", f"plane_shuffle({value}, {lane} // 2)"]
            calls += [f"plane_shuffle_up({value}, {self.pick(1, 3, f'{lane} % 3')})"] * 2
        lines = [f"{name} = cb.{self.pick(*calls)}", f"{name} = cb.cos(0.1 * {name})"]
        self.say(*(lines if header is None else [header, *("    " + line for line in lines)]))
        self.say("cb.sync_cube()")
