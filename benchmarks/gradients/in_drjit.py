"""The simulations in Dr.Jit's LLVM back end, which unrolls each loop as it traces."""

import drjit as dr
import numpy as np
from drjit.llvm.ad import Array3f, Float, UInt32

from benchmarks.gradients.problems import (
    CLOTH_DRAG,
    CLOTH_STEP,
    GRAVITY,
    SWING_DRAG,
    SWING_STEP,
    SWING_STEPS,
)
from benchmarks.harness import MissingPeer
from benchmarks.report import thread_count
from benchmarks.settings import has_feature

if not dr.has_backend(dr.JitBackend.LLVM):
    raise MissingPeer("Dr.Jit finds no LLVM library; set DRJIT_LIBLLVM_PATH")
dr.set_thread_count(thread_count())


def timed(loss, argument):
    resident = Float(argument)

    def run():
        x = Float(resident)
        dr.enable_grad(x)
        value = loss(x)
        dr.backward(value)
        gradient = dr.grad(x)
        dr.eval(value, gradient)
        return value.numpy()[0], gradient.numpy()

    return run


def pendulums(data):
    rate = Float(data.rate)

    def loss(angle):
        speed = Float(0)
        for _ in range(SWING_STEPS):
            speed = speed - SWING_STEP * (rate * dr.sin(angle) + SWING_DRAG * speed)
            angle = angle + SWING_STEP * speed
        return dr.sum(angle * angle)

    return timed(loss, data.angle)


def cloth(data):
    if not has_feature("avx512f"):
        raise MissingPeer("without AVX-512, LLVM takes over five minutes on its backward pass")
    start, is_free, rest = Array3f(data.start.T.copy()), Float(data.is_free), Float(data.rest)
    a, b = (UInt32(end.astype(np.uint32)) for end in data.ends.T)

    def loss(stiffness):
        x, v = Array3f(start), dr.zeros(Array3f, len(data.start))
        for _ in range(data.steps):
            gap = dr.gather(Array3f, x, b) - dr.gather(Array3f, x, a)
            impulse = CLOTH_STEP * stiffness * (1 - rest / dr.norm(gap)) * gap
            dr.scatter_add(v, impulse, a)
            dr.scatter_add(v, -impulse, b)
            v = is_free * (v * (1 - CLOTH_STEP * CLOTH_DRAG) - Array3f(0, 0, CLOTH_STEP * GRAVITY))
            x = x + CLOTH_STEP * v
            dr.eval(x, v)
        return dr.sum(dr.squared_norm(x - start))

    return timed(loss, data.stiffness)


def gathers(data):
    indices = [UInt32(column.astype(np.uint32)) for column in data.indices.T]
    weights = [Float(column.copy()) for column in data.weights.T]

    def loss(table):
        rows = sum(w * dr.gather(Float, table, at) for w, at in zip(weights, indices, strict=True))
        return dr.sum(rows * rows)

    return timed(loss, data.table)
