"""What the shared passes leave, read from the IR."""

import numpy as np
import pytest

import cubelet as cb
from cubelet.ir import Access, If, Loop, Op, TargetProperties
from cubelet.passes.lanes import Lanes
from cubelet.passes.pipeline import optimize
from cubelet.passes.ranges import Ranges
from cubelet.runtime.contract.compiler import program_of

TARGET = TargetProperties()
X = np.zeros(100, np.float32)


def everything_is_native(op, operand, result):
    return True


def optimized(launch, *args):
    program = program_of(launch.task(*args).kernel_definition())
    return optimize(program, TARGET, everything_is_native)


def ops(program):
    return {getattr(statement, "op", type(statement)) for statement in program.statements()}


def accesses(program):
    return [statement for statement in program.statements() if isinstance(statement, Access)]


def test_checks_go_only_where_the_index_is_known_to_be_inside():
    @cb.kernel
    def guarded(x, y):
        for i in range(len(x)):
            x[i] = y[i] + x[i + 1]

    assert [access.rank for access in accesses(optimized(guarded[1, 1], X, X))] == [1, 1, 0]


def test_division_of_positions_needs_no_sign_fix_up():
    @cb.kernel
    def divide(x, n):
        i = cb.ABSOLUTE_POS
        x[i] = i // 8 + i % 3 + i // len(x)

    found = ops(optimized(divide.forall(100), X, 3))
    assert {Op.RAW_SHR, Op.REM, Op.QUOT} <= found and not {Op.FLOOR_DIV, Op.MOD} & found


def test_division_keeps_its_meaning_where_a_sign_is_unknown():
    @cb.kernel
    def divide(x, n):
        x[0] = n // 3

    assert Op.FLOOR_DIV in ops(optimized(divide[1, 1], X, 3))


@pytest.mark.parametrize(("count", "remains"), [(3, False), (1000, True)])
def test_only_short_constant_loops_are_unrolled(count, remains):
    @cb.kernel
    def total(x):
        s = 0.0
        for k in range(count):
            s += x[k]
        x[0] = s

    assert (Loop in ops(optimized(total[1, 1], X))) == remains


def test_a_small_branch_becomes_a_select_but_a_guarded_load_does_not():
    @cb.kernel
    def choose(x, n):
        x[0] = 1.0 if n > 0 else -x[0]

    @cb.kernel
    def negate(x, n):
        v = x[0]
        x[0] = 1.0 if n > 0 else -v

    assert If in ops(optimized(choose[1, 1], X, 1))
    assert If not in ops(optimized(negate[1, 1], X, 1))


def test_lane_patterns_follow_the_index_arithmetic():
    @cb.kernel
    def patterns(x, n):
        i = cb.ABSOLUTE_POS
        x[0] = x[n] + x[i + n] + x[3 * i] + x[i // 16] + x[i * n] + x[i * i]

    program = optimized(patterns[2, 64], X, 3)
    lanes = Lanes(program, Ranges(program, TARGET))
    uniform, linear, strided, runs, scaled, square, _ = (
        lanes.of(access.offset) for access in accesses(program)
    )
    assert uniform.is_uniform and square.is_varying
    assert linear.pattern == lanes.iota and strided.pattern == tuple(range(0, 96, 3))
    assert runs.pattern == (0,) * 16 + (1,) * 16 and scaled.scaled == (lanes.iota,)


def test_a_sine_and_a_cosine_share_the_reduction_of_their_angle():
    def lacks_sines(op, operand, result):
        return op not in (Op.SIN, Op.COS)

    @cb.kernel
    def rotate(x, other: cb.Comptime):
        x[0] = cb.sin(x[1]) + cb.cos(x[other])

    programs = [program_of(rotate[1, 1].task(X, other).kernel_definition()) for other in (1, 2)]
    lowered = [optimize(program, TARGET, lacks_sines) for program in programs]
    assert [sum(isinstance(s, If) for s in program.statements()) for program in lowered] == [1, 2]
