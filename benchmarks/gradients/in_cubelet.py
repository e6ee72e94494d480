"""The simulations in Cubelet. With `is_differentiated` false, each is its forward pass."""

import math
from functools import partial

import cubelet as cb
from benchmarks.gradients.problems import (
    CLOTH_DRAG,
    CLOTH_STEP,
    GRAVITY,
    SWING_DRAG,
    SWING_STEP,
    SWING_STEPS,
)


def timed(loss, argument, is_differentiated):
    if is_differentiated:
        return partial(cb.value_and_grad(loss), argument)
    return lambda: loss(cb.asarray(argument)).item()


def resident(*arrays):
    return [cb.asarray(x).copy() for x in arrays]


@cb.kernel
def swing(first, rate, steps, last):
    i = cb.ABSOLUTE_POS
    angle, speed = first[i], 0.0
    for _ in range(steps):
        speed -= SWING_STEP * (rate[i] * math.sin(angle) + SWING_DRAG * speed)
        angle += SWING_STEP * speed
    last[i] = angle


def pendulums(data, is_differentiated):
    (rate,) = resident(data.rate)

    def loss(angle):
        last = cb.empty_like(angle)
        swing.forall(len(angle))(angle, rate, SWING_STEPS, last)
        return cb.sum(last * last)

    return timed(loss, data.angle, is_differentiated)


@cb.kernel
def pull(x, v, ends, rest, stiffness):
    spring = cb.ABSOLUTE_POS
    a, b = ends[spring, 0], ends[spring, 1]
    gap = x[b] - x[a]
    impulse = CLOTH_STEP * stiffness[spring] * (1 - rest[spring] / math.sqrt(gap @ gap)) * gap
    v[a] += impulse
    v[b] -= impulse


@cb.kernel
def drift(x, v, is_free):
    i = cb.ABSOLUTE_POS
    v[i] *= 1 - CLOTH_STEP * CLOTH_DRAG
    v[i, 2] -= CLOTH_STEP * GRAVITY
    v[i] *= is_free[i]
    x[i] += CLOTH_STEP * v[i]


def cloth(data, is_differentiated, run=None):
    start, is_free, ends, rest = resident(data.start, data.is_free, data.ends, data.rest)

    def advance(x, v, stiffness, steps):
        for _ in range(steps):
            pull.forall(len(ends))(x, v, ends, rest, stiffness)
            drift.forall(len(x))(x, v, is_free)

    def loss(stiffness):
        x, v = start.copy(), cb.zeros_like(start)
        if run is None:
            advance(x, v, stiffness, data.steps)
        else:
            for _ in range(data.steps // run):
                cb.checkpoint(advance)(x, v, stiffness, run)
        return cb.sum((x - start) ** 2)

    return timed(loss, data.stiffness, is_differentiated)


@cb.kernel
def weigh(table, indices, weights, rows):
    i, total = cb.ABSOLUTE_POS, 0.0
    for k in range(indices.shape[1]):
        total += weights[i, k] * table[indices[i, k]]
    rows[i] = total


def gathers(data, is_differentiated):
    indices, weights = resident(data.indices, data.weights)

    def loss(table):
        rows = cb.empty(len(indices))
        weigh.forall(len(rows))(table, indices, weights, rows)
        return cb.sum(rows * rows)

    return timed(loss, data.table, is_differentiated)
