"""The data of each row, in float32, with its value and gradient by NumPy in float64."""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np

SWING_STEP, SWING_DRAG, SWING_STEPS = 0.01, 0.3, 64
CLOTH_STEP, CLOTH_DRAG, GRAVITY = 0.002, 0.5, 9.8
EPS = 1e-6


class Pendulums(NamedTuple):
    """The loss is the sum of the last angles' squares, and the gradient is by the first angles."""

    angle: Any
    rate: Any

    def value_and_gradient(self) -> tuple[Any, ...]:
        # Each pendulum has one input, so its derivative is carried forward.
        angle, speed = self.angle.astype(float), 0.0
        by_angle, by_speed = 1.0, 0.0
        for _ in range(SWING_STEPS):
            by_speed -= SWING_STEP * (self.rate * np.cos(angle) * by_angle + SWING_DRAG * by_speed)
            speed -= SWING_STEP * (self.rate * np.sin(angle) + SWING_DRAG * speed)
            angle, by_angle = angle + SWING_STEP * speed, by_angle + SWING_STEP * by_speed
        return angle @ angle, 2 * angle * by_angle


def pendulums(rng: np.random.Generator) -> Pendulums:
    return Pendulums(*rng.uniform([[-2], [5]], [[2], [15]], (2, 65_536)).astype(np.float32))


class Cloth(NamedTuple):
    """The loss is the squared distance from the start, and the gradient is by each stiffness."""

    start: Any
    is_free: Any
    ends: Any
    rest: Any
    stiffness: Any
    steps: int

    def value_and_gradient(self) -> tuple[Any, ...]:
        (a, b), free, keep = self.ends.T, self.is_free[:, None], 1 - CLOTH_STEP * CLOTH_DRAG

        def spread(along: Any) -> Any:
            """Each spring's vector, added to its first end and taken from its second."""
            n = len(free)
            return np.stack([np.bincount(a, c, n) - np.bincount(b, c, n) for c in along.T], 1)

        def springs(x: Any) -> tuple[Any, Any]:
            gap = x[b] - x[a]
            return gap, np.linalg.norm(gap, axis=1)

        history, v = [self.start.astype(float)], 0.0
        for _ in range(self.steps):
            gap, length = springs(history[-1])
            v += spread(gap * (CLOTH_STEP * self.stiffness * (1 - self.rest / length))[:, None])
            v = free * (v * keep - [0, 0, CLOTH_STEP * GRAVITY])
            history.append(history[-1] + CLOTH_STEP * v)
        moved = history.pop() - self.start
        by_x, by_v, gradient = 2 * moved, 0.0, 0.0
        for x in reversed(history):
            by_v = free * (by_v + CLOTH_STEP * by_x) * keep
            (gap, length), pulled = springs(x), CLOTH_STEP * (by_v[a] - by_v[b])
            along, strain = (pulled * gap).sum(1), 1 - self.rest / length
            gradient += along * strain
            by_gap = pulled * strain[:, None] + gap * (along * self.rest / length**3)[:, None]
            by_x -= spread(self.stiffness[:, None] * by_gap)
        return (moved**2).sum(), gradient


def cloth(rng: np.random.Generator, steps: int = 500, side: int = 64) -> Cloth:
    number = np.arange(side * side, dtype=np.int32).reshape(side, side)
    start = np.zeros((side * side, 3), np.float32)
    start[:, :2] = np.argwhere(number >= 0) / 8
    pairs = [
        (number[1:], number[:-1]),
        (number[:, 1:], number[:, :-1]),
        (number[1:, 1:], number[:-1, :-1]),
        (number[1:, :-1], number[:-1, 1:]),
    ]
    ends = np.concatenate([np.stack([a.ravel(), b.ravel()], axis=1) for a, b in pairs])
    # A taut sheet that is held at its edges does not buckle, so its motion is not chaotic.
    rest = 0.9 * np.linalg.norm(start[ends[:, 0]] - start[ends[:, 1]], axis=1)
    is_free = np.pad(np.ones((side - 2, side - 2), np.float32), 1).ravel()
    stiffness = rng.uniform(2000, 3000, len(ends)).astype(np.float32)
    return Cloth(start, is_free, ends, rest, stiffness, steps)


class Gathers(NamedTuple):
    """The loss is the sum of the squares of each row's weighted sum. The gradient is by `table`."""

    table: Any
    indices: Any
    weights: Any

    def value_and_gradient(self) -> tuple[Any, ...]:
        rows = (self.table.astype(float)[self.indices] * self.weights).sum(1)
        shares = (2 * rows[:, None] * self.weights).ravel()
        return rows @ rows, np.bincount(self.indices.ravel(), shares, len(self.table))


def gathers(rng: np.random.Generator) -> Gathers:
    shape, size = (262_144, 16), 65_536
    indices = rng.integers(size, size=shape, dtype=np.int32)
    return Gathers(rng.standard_normal(size, np.float32), indices, rng.random(shape, np.float32))


class Norm(NamedTuple):
    """The result, and the gradients by `x` and `weight` for the given cotangent."""

    x: Any
    weight: Any
    cotangent: Any

    def value_and_gradient(self) -> tuple[Any, ...]:
        x = self.x.astype(float)
        scale = ((x * x).mean(1, keepdims=True) + EPS) ** -0.5
        unit, weighted = x * scale, self.cotangent * self.weight
        by_x = scale * (weighted - unit * (weighted * unit).mean(1, keepdims=True))
        return unit * self.weight, by_x, (self.cotangent * unit).sum(0)


def norm(rng: np.random.Generator) -> Norm:
    shapes = (4096, 1024), (1024,), (4096, 1024)
    return Norm(*[rng.standard_normal(shape, np.float32) for shape in shapes])
