"""The simulations in JAX, each compiled whole."""

import jax
import jax.numpy as jnp

from benchmarks.gradients.problems import (
    CLOTH_DRAG,
    CLOTH_STEP,
    GRAVITY,
    SWING_DRAG,
    SWING_STEP,
    SWING_STEPS,
)


def timed(loss, *arrays):
    both, arrays = jax.jit(jax.value_and_grad(loss)), [jnp.asarray(x) for x in arrays]
    return lambda: jax.block_until_ready(both(*arrays))


def pendulums(data):
    def loss(angle, rate):
        def step(_, state):
            angle, speed = state
            speed -= SWING_STEP * (rate * jnp.sin(angle) + SWING_DRAG * speed)
            return angle + SWING_STEP * speed, speed

        return jnp.sum(jax.lax.fori_loop(0, SWING_STEPS, step, (angle, 0 * angle))[0] ** 2)

    return timed(loss, *data)


def cloth(data):
    def loss(stiffness, start, is_free, a, b, rest):
        def step(_, state):
            x, v = state
            gap = x[b] - x[a]
            strain = 1 - rest / jnp.linalg.norm(gap, axis=1)
            impulse = (CLOTH_STEP * stiffness * strain)[:, None] * gap
            v = v.at[a].add(impulse).at[b].add(-impulse) * (1 - CLOTH_STEP * CLOTH_DRAG)
            v = is_free[:, None] * (v - jnp.array([0, 0, CLOTH_STEP * GRAVITY]))
            return x + CLOTH_STEP * v, v

        x, _ = jax.lax.fori_loop(0, data.steps, step, (start, 0 * start))
        return jnp.sum((x - start) ** 2)

    return timed(loss, data.stiffness, data.start, data.is_free, *data.ends.T, data.rest)


def gathers(data):
    return timed(lambda table, at, weights: jnp.sum((weights * table[at]).sum(1) ** 2), *data)
