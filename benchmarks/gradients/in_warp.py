"""The simulations in Warp, which runs a CPU launch on one thread.

Its gradients are right only if loops are unrolled and no array is overwritten. With `is_natural`,
each is written as it is for Cubelet instead.
"""

import warp as wp

from benchmarks.gradients.problems import (
    CLOTH_DRAG,
    CLOTH_STEP,
    GRAVITY,
    SWING_DRAG,
    SWING_STEP,
    SWING_STEPS,
)

wp.config.log_level = wp.LOG_ERROR
wp.set_module_options({"max_unroll": SWING_STEPS})

Floats, Points = wp.array(dtype=float), wp.array(dtype=wp.vec3)


def array(data, dtype=None, requires_grad=False):
    dtype = dtype or wp.dtype_from_numpy(data.dtype)
    return wp.array(data, dtype=dtype, device="cpu", requires_grad=requires_grad)


def launch(kernel, count, *arguments):
    wp.launch(kernel, count, list(arguments), device="cpu")


def timed(forward, argument):
    """`forward(x, loss)` adds to `loss`."""
    x, loss = array(argument, requires_grad=True), array([0.0], float, True)

    def run():
        loss.zero_()
        with wp.Tape() as tape:
            forward(x, loss)
        tape.backward(loss)
        found = loss.numpy()[0], x.grad.numpy().copy()
        tape.zero()
        return found

    return run


@wp.kernel
def swing_unrolled(first: Floats, rate: Floats, steps: int, loss: Floats):
    i = wp.tid()
    angle = first[i]
    speed = float(0)
    for _ in range(SWING_STEPS):
        speed = speed - SWING_STEP * (rate[i] * wp.sin(angle) + SWING_DRAG * speed)
        angle = angle + SWING_STEP * speed
    wp.atomic_add(loss, 0, angle * angle)


@wp.kernel
def swing(first: Floats, rate: Floats, steps: int, loss: Floats):
    i = wp.tid()
    angle = first[i]
    speed = float(0)
    for _ in range(steps):
        speed = speed - SWING_STEP * (rate[i] * wp.sin(angle) + SWING_DRAG * speed)
        angle = angle + SWING_STEP * speed
    wp.atomic_add(loss, 0, angle * angle)


def pendulums(data, is_natural=False):
    kernel, rate = swing if is_natural else swing_unrolled, array(data.rate)
    return timed(lambda x, loss: launch(kernel, len(x), x, rate, SWING_STEPS, loss), data.angle)


@wp.kernel
def pull(x: Points, v: Points, ends: wp.array2d(dtype=int), rest: Floats, stiffness: Floats):
    spring = wp.tid()
    a = ends[spring, 0]
    b = ends[spring, 1]
    gap = x[b] - x[a]
    impulse = CLOTH_STEP * stiffness[spring] * (1.0 - rest[spring] / wp.length(gap)) * gap
    wp.atomic_add(v, a, impulse)
    wp.atomic_sub(v, b, impulse)


@wp.kernel
def drift(x: Points, v: Points, is_free: Floats, next_x: Points, next_v: Points):
    i = wp.tid()
    fall = wp.vec3(0.0, 0.0, CLOTH_STEP * GRAVITY)
    speed = is_free[i] * (v[i] * (1.0 - CLOTH_STEP * CLOTH_DRAG) - fall)
    next_v[i] = speed
    next_x[i] = x[i] + CLOTH_STEP * speed


@wp.kernel
def distance(x: Points, start: Points, loss: Floats):
    wp.atomic_add(loss, 0, wp.length_sq(x[wp.tid()] - start[wp.tid()]))


def cloth(data, is_natural=False):
    start, count = array(data.start, wp.vec3), len(data.start)
    is_free, ends, rest = array(data.is_free), array(data.ends), array(data.rest)
    states = [
        [wp.zeros_like(start, requires_grad=True) for _ in "xv"]
        for _ in range(1 if is_natural else data.steps + 1)
    ]

    def forward(stiffness, loss):
        states[0][0].numpy()[:], states[0][1].numpy()[:] = data.start, 0
        for step in range(data.steps):
            now, then = states[step % len(states)], states[(step + 1) % len(states)]
            launch(pull, len(ends), *now, ends, rest, stiffness)
            launch(drift, count, *now, is_free, *then)
        launch(distance, count, states[-1][0], start, loss)

    return timed(forward, data.stiffness)


@wp.kernel
def weigh(table: Floats, at: wp.array2d(dtype=int), weights: wp.array2d(dtype=float), rows: Floats):
    i = wp.tid()
    total = float(0)
    for k in range(at.shape[1]):
        total += weights[i, k] * table[at[i, k]]
    rows[i] = total


@wp.kernel
def squares(rows: Floats, loss: Floats):
    wp.atomic_add(loss, 0, rows[wp.tid()] * rows[wp.tid()])


def gathers(data):
    indices, weights = array(data.indices), array(data.weights)
    rows = array(data.weights[:, 0], requires_grad=True)

    def forward(table, loss):
        launch(weigh, len(rows), table, indices, weights, rows)
        launch(squares, len(rows), rows, loss)

    return timed(forward, data.table)
