"""Random programs on small arrays do in a kernel what they do in plain Python.

A program is drawn one statement at a time, and NumPy runs it as it grows, so only those that are
valid there are kept. The numbers are whole and small, so every sum is exact in any order.
"""

import os
import random
import textwrap

import numpy as np
import pytest

import cubelet as cb
from tests.arrays.plain import assert_as_numpy, on_rows
from tests.frontend.snippets import define

SEEDS = int(os.environ.get("CUBELET_TEST_ARRAY_SEEDS", "2"))
RNG = np.random.default_rng(0)
ROWS = [RNG.integers(-3, 4, (8, *shape)).astype(np.float32) for shape in [(3, 3), (2, 3), (3,)]]
ROWS.append(np.array(list(np.ndindex(2, 2, 2)), np.int32))  # So that every path is taken.

INDICES = ["0", "-1", "1:", ":2", "::-1", "::2", "None", "n[0]", "n[1]", "...", ":"]
VIEWS = ["{}.T", "{}[{i}]", "{}[{i}]", "{}[{i}, {j}]", "{}.reshape(-1)", "{}.reshape(3, -1)"]
FORMULAS = [
    "({} + {})", "({} - {})", "({} * {})", "({} @ {})", "(-{})", "({} * 2)", "(1 - {})", "abs({})",
    "np.where({} > 0, {}, {})", "np.maximum({}, {})", "np.clip({}, -2, 2)", "np.cross({}, {})",
    "np.outer({}, {})", "np.stack([{}, {}])", "{}.sum(0)", "{}.max(-1, keepdims=True)",
    "{}.copy()", "np.zeros_like({})", "np.ones(3)", "np.eye(3)", "({} + (1, 2, 3))", "({} % 3)",
]  # fmt: skip
UPDATES = ["{view} += {value}", "{view} -= {value}", "{view} *= {value}", "{view}[...] = {value}"]
UPDATES += ["{view}[{i}] = {value}", "{view}[{i}] += {value}", "{view}[{i}] = 5"]


class Program:
    def __init__(self, seed):
        self.rng, self.lines, self.names = random.Random(seed), [], ["a", "b", "c"]

    def fill(self, template, part):
        parts = [part() for _ in range(template.count("{}"))]
        return template.format(*parts, i=self.rng.choice(INDICES), j=self.rng.choice(INDICES))

    def view(self):
        if self.rng.random() < 0.55:
            return self.rng.choice(self.names)
        return self.fill(self.rng.choice(VIEWS), self.view)

    def value(self):
        if self.rng.random() < 0.6:
            return self.view()
        return self.fill(self.rng.choice(FORMULAS), self.value)

    def update(self):
        template = self.rng.choice(UPDATES)
        view = self.view()
        view += "[...]" * (not view.isidentifier() and "{view}[" not in template)
        return template.format(view=view, value=self.value(), i=self.rng.choice(INDICES))

    def statement(self, depth=0, heads=("if n[2]:", "if not n[0]:", "for _ in range(n[1] * 2):")):
        kind = self.rng.random()
        if kind < 0.3 and not depth:
            self.names.append(name := f"t{len(self.names)}")
            return f"{name} = {self.value()}"
        if kind < 0.42 and len(self.names) > 3:
            name = self.rng.choice(self.names[3:])
            return (
                f"{name} = {name} * 0 + {self.value()}"
                if kind < 0.36
                else f"{name} = {self.view()}"
            )
        if kind < 0.75 or depth == 2:
            return self.update()
        head = self.rng.choice(heads)
        body = "\n".join(self.statement(depth + 1) for _ in range(self.rng.randint(1, 3)))
        return f"{head}\n{textwrap.indent(body, '    ')}"

    def text(self):
        body = "\n".join([*self.lines, f"return {', '.join(self.names)}"])
        return f"def program(a, b, c, n):\n{textwrap.indent(body, '    ')}\n"

    def is_valid(self):
        """Whether NumPy runs it, with small arrays of the same shapes for every row."""
        try:
            namespace = {"np": np}
            exec(self.text(), namespace)
            results = [namespace["program"](*map(np.copy, row)) for row in zip(*ROWS, strict=True)]
        except (ValueError, IndexError, TypeError, NameError, SyntaxError, DeprecationWarning):
            return False
        are_small = all(
            type(x) is np.ndarray and x.ndim and 0 < x.size <= 18 and abs(x).max() < 300
            for result in results
            for x in result
        )
        return are_small and len({tuple(map(np.shape, result)) for result in results}) == 1

    def grow(self, length):
        while len(self.lines) < length:
            names = self.names.copy()
            self.lines.append(self.statement())
            if not (self.is_valid() and compiles(self.function())):
                self.lines.pop()
                self.names = names
        return self.function()

    def function(self):
        function = define(self.text())["program"]
        function.text = self.text()
        return function


# The compiler may refuse these, which the manual lists. Any other refusal fails the test.
REFUSALS = (
    "chosen at run time", "on some paths", "on one path", "on different paths", "cannot be changed",
    "takes vectors of 3", "which has no `", "and a tuple",
)  # fmt: skip


def compiles(function):
    stacks = tuple(rows[None] for rows in ROWS)
    try:
        on_rows.forall(1).task(
            (function,), stacks, np.zeros((1, 1), np.float32)
        ).kernel_definition()
    except cb.KernelCompileError as error:
        assert any(reason in error.message for reason in REFUSALS), f"{function.text}\n{error}"
        return False
    return True


PROGRAMS = {}


@pytest.mark.filterwarnings("error::DeprecationWarning")
@pytest.mark.parametrize("seed", range(SEEDS))
def test_random_programs_follow_numpy(device, seed):
    if seed not in PROGRAMS:
        PROGRAMS[seed] = [Program(2 * seed + k).grow(9) for k in range(2)]
    assert_as_numpy(device, PROGRAMS[seed], *ROWS, rtol=0, atol=0)
