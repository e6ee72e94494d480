"""`is`, and other names for one object, though the front end works on copies."""

from dataclasses import dataclass

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import Point, X, assert_writes_as_python, expand, kernel_of
from tests.support import run


def either(condition, a, b):
    if condition:
        return a
    return b


def test_an_object_is_itself_after_branches_and_loops():
    def views_that_swap(x, o, n):
        a, b = x[:4], x[4:]
        current = a
        for j in range(3):
            o[j] = current[0]
            current = b if current is a else a

    def equal_structs_that_swap(x, o, n):
        a, b = Point(n), Point(n)
        current = a
        for j in range(3):
            o[j] = current is a
            current = b if current is a else a

    def lists_and_tuples(x, o, n):
        a, b, c, d = [x[0]], [x[0]], (x[0], 1), (x[1], 2)
        chosen, other = (a, d) if x[0] > 0 else (b, c)
        o[0], o[1], o[2], o[3] = chosen is a, chosen is not b, other is c, other is d

    def picked_or_returned(x, o, n):
        a, b, points = x[:4], x[4:], [Point(1), Point(2)]
        o[0], o[1], o[2] = (a, b)[n] is b, (a, b)[n] is a, points[n] is points[1]
        o[3] = either(x[0] > 0, a, b) is a

    def new_views(x, o, n):
        o[0], o[1], o[2] = x[:4] is x[:4], x[:] is x, x is x

    functions = views_that_swap, equal_structs_that_swap, lists_and_tuples, picked_or_returned
    assert_writes_as_python("sim", *functions, new_views)


def test_local_memory_is_itself_once_it_has_a_name():
    body = "both = (cb.local(cb.f32, 2),)\nfirst = both[0]\nx[0] = first is both[0]"
    assert run("sim", kernel_of(body).forall(1), np.zeros(1)) == 1


@pytest.mark.filterwarnings("error::cubelet.KernelWarning")
def test_is_between_arguments_warns_only_if_they_may_be_one(device):
    kernel = kernel_of("o[0] = 1 if x is o else 2", "x, o")
    x, o = (cb.zeros(1, cb.f32, device=device) for _ in range(2))
    for _ in range(4):
        kernel.forall(1)(x, o)
    assert o.item() == 2
    with pytest.warns(cb.KernelWarning, match="x is o"):
        kernel.forall(1)(x, x)


def test_a_row_picked_at_run_time_follows_its_list():
    def constants(x, o, n):
        rows = [[1.0, 2.0], [3.0, 4.0]]
        row = rows[n]
        rows[1][0] = 9.0
        o[0], o[1] = row[0], sum(row)

    def held_in_other_objects(x, o, n):
        rows = ([x[0], x[1]], [x[2], x[3]])
        in_tuple, in_dict = (rows[n], 1), {"row": rows[n]}
        rows[1][0] = x[4]
        o[0], o[1] = in_tuple[0][0], in_dict["row"][0]
        o[2], o[3] = in_tuple[0]

    def changed_in_a_loop_and_a_branch(x, o, n):
        rows = [[1.0, 2.0], [3.0, 4.0]]
        row = rows[n]
        for j in range(3):
            o[j] = row[0]
            rows[1][0] += 1
        if x[0] > 0:
            rows[1][1] = 9.0
        o[4], o[5] = row

    def replaced_or_grown(x, o, n):
        rows = [[1.0], [3.0]]
        row = rows[n]
        rows[0].append(2.0)
        rows[1].append(5.0)
        rows[1] = [7.0, 8.0]
        o[0], o[1] = len(row), row[-1]

    functions = constants, held_in_other_objects, changed_in_a_loop_and_a_branch, replaced_or_grown
    assert_writes_as_python("sim", *functions)


@pytest.mark.parametrize("first", ["0", "x[0]"])
@pytest.mark.parametrize("write", ["m[n][n] += 1", "row = m[n]; row[0] = 1", "m[n].append(1)"])
def test_writing_to_a_picked_row_is_refused(first, write):
    kernel = kernel_of(f"m = [[{first}, 0], [0, 0]]\n{write}", "x, n")
    with pytest.raises(cb.KernelCompileError, match=r"nested list.*\n.*cb\.local|no `append`"):
        expand(kernel, X, 1)


@dataclass
class Scaled:
    scale: float
    inverse = 1.0
    mode = "plain"
    table = (1,)

    def __post_init__(self):
        self.inverse, self.mode, self.table = 1 / self.scale, "inverted", (5,)
        self.count, self.log, self.huge, self.cache = 3, [], 2**80, np.zeros(3)

    def twice(self):
        return 2 * self.inverse


def test_a_struct_brings_its_attributes_that_are_no_fields(device):
    @cb.kernel
    def k(p, o):
        o[0], o[1], o[2], o[3] = p.inverse, p.twice(), p.count, p.mode == "inverted"
        o[4] = getattr(p, "later", -1)

    out = cb.zeros(5, cb.f32, device=device)
    for scale in (4.0, 8.0, 2.0, 16.0, 1.0):  # Often enough for a dispatcher to be made.
        p = Scaled(scale)
        k.forall(1)(p, out)
        assert out.numpy().tolist() == [1 / scale, 2 / scale, 3, 1, -1]
    p.later, p.mode = 6, "other"
    k.forall(1)(p, out)
    assert out.numpy().tolist() == [1, 2, 3, 0, 6]


@pytest.mark.parametrize("name", ["table", "log", "huge", "cache"])
def test_an_attribute_that_cannot_be_passed_is_named(name):
    with pytest.raises(cb.KernelCompileError, match=f"`{name}` is no field"):
        expand(kernel_of(f"v = p.{name}", "p"), Scaled(4.0))
