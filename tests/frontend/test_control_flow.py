"""Statements mean what they mean in Python, which runs the same functions as the reference."""

import numpy as np
import pytest

import cubelet as cb
from tests.frontend.snippets import assert_as_python, define, expand
from tests.support import run


@pytest.mark.core
def test_branches(device):
    def chain(a, b):
        if a < 0:
            v = 1
        elif a < b:
            v = b * 0.5
        elif a == 3:
            return -1
        else:
            v = a
        return v

    def short_circuits(a, b):
        return a and b, a or b, (a > 0 and b) or -5, not a, 0 <= a < b <= 3, a if a > b else b

    def walrus(a, b):
        n = 0
        if a > 0 and (n := a * b) > 4:
            return n + 100
        return n

    def sequences_compare(a, b):
        return (a, b) == (1, 2), (a, b) < (2, 1), (a, 1) >= (b, 1, 0), a in (1, b), a not in {2, 5}

    def in_ranges(a, b):
        return a in range(-1, 10**9, 2), a in range(5, b, -2), a not in range(b)

    assert_as_python(device, in_ranges, chain, short_circuits, walrus, sequences_compare)


@pytest.mark.core
def test_loops(device):
    def any_step(a, b):
        digits = 0
        for k in range(a, b, -2 if a > b else 3):
            digits = digits * 5 + k
        return digits

    def break_and_continue(a, b):
        total = 0
        for i in range(6):
            if i == a:
                continue
            j = 0
            while True:
                j += 1
                if j > i or j == b:
                    break
                total += j
            if total > 12:
                break
        return total, i

    def early_return(a, b):
        for i in range(a):
            for j in range(b):
                if i * j == 4:
                    return i, j
        return -1, -1

    def otherwise(a, b):
        for k in range(2, a):
            if a % k == 0:
                break
        else:
            k = -1
        while b > 0:
            b -= 2
            if b == a:
                break
        else:
            b = 50
        return k, b

    def counter_is_a_copy(a, b):
        k, n = -1, 0
        for k in range(a):
            k += b
            a, n = 0, n + 1
        return k, n

    def fibonacci(n, unused):
        a, b = 2, 5
        for _ in range(n):
            a, b = b, a + b
        return a, b

    def set_inside(a, b):
        while True:
            half = a // 2
            if half <= 0:
                break
            a = half
        return half

    functions = [any_step, early_return, otherwise, counter_is_a_copy, fibonacci, set_inside]
    assert_as_python(device, break_and_continue, *functions)


def test_iteration(device):
    def walks(a, b):
        total = 0
        for k, (i, j) in enumerate(zip(reversed(range(a)), range(b, 9, 2), strict=False), 1):
            total = total * 2 + k * i - j
        for i, weight in zip(range(a), (3, 5, 7), strict=False):
            total += i * weight
        return total

    def unrolled_with_exits(a, b):
        total = 0
        for k, value in enumerate((a, 2.5, b, 4)):
            if value == 1:
                continue
            if k and value < 0:
                break
            total += value * (1, 10, 100, 1000)[k]
        else:
            total = -total
        return total

    def comprehensions(a, b):
        grid = [[a * i + j for j in range(3) if j != i] for i in range(2)]
        named = {name: -value for name, value in zip("ab", (a, b), strict=True)}
        return grid, sum(k * b for k in range(4)), any(v > 3 for v in grid[1]), all((a, named["b"]))

    def unpacking(a, b):
        first, *middle, (p, q) = a, b, a + b, (b, a)
        return first, middle, p, q, max(*middle, 1), [*middle, 7][::-1]

    def tables(a, b):
        pairs = ((1, 0.5), (2, 1.5), (0, 2.5))
        k, weight = pairs[a % 3]
        return (4, 8, 15)[k], weight, ((1, 2), (3, 4))[a % 2][b % 2], (a, b, 9)[b % 3]

    def register_tile(a, b):
        tile = [[0] * 2 for _ in range(2)]
        alias = tile[1]
        for k in range(a):
            for i in cb.unroll(range(2)):
                tile[i][k % 2] += k * b + i
            if k == b:
                alias[0] = 0.5
        return tile

    def running_totals(a, b):
        totals = [a, b, 1, 0]
        for k, (_, value) in enumerate(zip(range(3), totals, strict=False)):
            totals[k + 1] += value
        return totals, (a, b)[a < b]

    functions = [
        running_totals,
        unrolled_with_exits,
        comprehensions,
        unpacking,
        tables,
        register_tile,
    ]
    assert_as_python(device, walks, *functions)


def test_conditions_short_circuit_past_the_end_of_an_array(device):
    @cb.kernel
    def positive(x, out):
        i = cb.ABSOLUTE_POS
        out[i, 0] = i < len(x) and x[i] > 0
        out[i, 1] = i >= len(x) or x[i] > 0
        out[i, 2] = x[i] if i < len(x) else 9
        out[i, 3] = i < len(x) > x[i]
        out[i, 4] = any(i + k >= len(x) or x[i + k] > 7 for k in range(2))

    out = run(device, positive.forall(3), np.int32([5, -1]), np.zeros((3, 5), np.int32))
    assert out.tolist() == [[1, 1, 5, 0, 0], [0, 0, -1, 1, 1], [0, 1, 9, 0, 1]]


def test_each_part_of_an_assignment_runs_once_and_in_pythons_order(device):
    def take(counter):
        counter[0] += 1
        return counter[0]

    def assign(counter, x):
        x[take(counter)] += 10
        x[take(counter)] = take(counter)
        x[take(counter)], x[take(counter)] = take(counter), take(counter)
        x[0] = 2 < take(counter) < 99

    expected, actual = np.zeros((2, 9), np.int32)
    assign([0], expected)
    run(device, cb.kernel(assign).forall(1), np.zeros(1, np.int32), actual)
    assert actual.tolist() == expected.tolist()


def test_loops_walk_arrays(device):
    @cb.kernel
    def walk(x, y, out):
        for k, (a, b) in enumerate(zip(reversed(x), y, strict=True)):
            out[k] = a * b

    x, y = np.int32([1, 2, 3]), np.int32([10, 100, 1000])
    assert run(device, walk.forall(1), x, y, np.zeros(3, np.int32)).tolist() == [30, 200, 1000]
    with pytest.raises(cb.KernelAssertionError, match="differ in length"):
        run(device, walk.forall(1), x, y[:2], np.zeros(3, np.int32))


@pytest.mark.core
def test_names_that_other_languages_reserve(device):
    @cb.kernel
    def main(filter, target, ref):
        double, _, α = filter[0], target, ref
        filter[1] = double + _ * α

    assert run(device, main.forall(1), np.int32([1, 0]), 2, 3)[1] == 7


@pytest.mark.parametrize("checked", [True, False])
def test_a_failed_assert_and_a_zero_step_raise(device, checked):
    @cb.kernel(checked=checked)
    def guard(x, step):
        assert x[cb.ABSOLUTE_POS] >= 0, f"below {0}"
        for k in range(0, 2, step):
            x[cb.ABSOLUTE_POS] += k

    with pytest.raises(cb.KernelAssertionError, match=r"assert x\[cb.*\n.*\nbelow 0"):
        run(device, guard.forall(3), np.int32([1, -1, 1]), 1)
    with pytest.raises(AssertionError, match="range step must not be zero"):
        run(device, guard.forall(3), np.int32([1, 1, 1]), 0)
    assert run(device, guard.forall(1), np.int32([1]), 1)[0] == 2


def test_a_compile_time_assert_raises_before_the_code_that_relies_on_it():
    @cb.kernel
    def matrix(x):
        assert x.ndim == 2, "a matrix is needed"
        x[0, 0] = 1

    with pytest.raises(cb.KernelAssertionError, match="a matrix is needed"):
        expand(matrix, np.zeros(3))


def test_nested_loops_are_expanded_a_few_times_whatever_their_depth():
    lines = ["@cb.kernel", "def nest(x):"]
    for depth in range(1, 21):
        lines += [f"{' ' * depth}s{depth} = 0", f"{' ' * depth}for i in range(len(x)):"]
    lines.append(f"{' ' * 21}s20 += x[count()]")
    lines += [f"{' ' * depth}s{depth - 1} += s{depth}" for depth in range(20, 1, -1)]
    calls = []
    nest = define("\n".join(lines), count=lambda: calls.append(1) or 0)["nest"]
    expand(nest, np.zeros(2, np.uint32))
    assert len(calls) <= 3
