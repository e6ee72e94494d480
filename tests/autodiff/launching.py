"""Differentiate one launch with no tape, and find the same gradient by finite differences."""

import numpy as np

import cubelet as cb
from cubelet.autodiff.launches import differentiate, gradient_type
from cubelet.kernel import node_of


def float_for(device):
    """The widest float whose gradients the device can add up."""
    return np.float64 if device.target.atomic_bits == 64 else np.float32


def _is_float(array):
    return array.dtype.kind not in "iub"


def pull_back(device, launch, arrays, cotangents, arguments=lambda *arrays: arrays, constants=()):
    """The arrays after `launch(*arguments(*arrays))`, and their gradients before it.

    `cotangents` are for the float arrays afterwards. Those at the places `constants` start with no
    gradient. Also gives the derivative and its state.
    """
    held = [cb.asarray(array, device=device).copy() for array in arrays]
    shadows = {
        id(array._view.memory): cb.asarray(g, gradient_type(array.dtype), device=device).copy()
        for array, g in zip(held, cotangents, strict=True)
        if g is not None
    }
    varied = {id(a._view.memory) for k, a in enumerate(held) if k not in constants} & set(shadows)
    node = node_of(launch, *arguments(*held))
    active = frozenset(k for k, view in enumerate(node.arrays) if id(view.memory) in varied)
    derivative = differentiate(device, node, active)
    state = derivative.forward(node)
    results = [array.numpy() for array in held]

    def gradient_of(view):
        shadow = shadows[id(view.memory)]._view
        offset = view.offset // view.dtype.itemsize * shadow.dtype.itemsize
        return type(view)(shadow.memory, offset, shadow.dtype, view.shape, view.strides)

    if derivative.gradients:
        views = {place: gradient_of(node.arrays[place]) for place in derivative.gradients}
        derivative.backward(state, dict(enumerate(node.arrays)), views)
    found = [shadows.get(id(array._view.memory)) for array in held]
    return results, [None if g is None else g.numpy() for g in found], derivative, state


def check(device, launch, *arrays, arguments=lambda *arrays: arrays, reference="sim"):
    """Hold the gradient of every float array to central differences in `f64` on `reference`."""
    rng, dtype = np.random.default_rng(0), float_for(device)
    arrays = [a.astype(np.float32).astype(np.float64) if _is_float(a) else a for a in arrays]
    cotangents = [rng.uniform(0.5, 1.5, a.shape) if _is_float(a) else None for a in arrays]
    narrow = [a.astype(dtype) if _is_float(a) else a for a in arrays]
    results, gradients, *rest = pull_back(device, launch, narrow, cotangents, arguments)

    def run(place, step):
        moved = [a + step if k == place else a for k, a in enumerate(arrays)]
        held = [cb.asarray(array, device=reference).copy() for array in moved]
        launch(*arguments(*held))
        return [array.numpy() for array in held]

    tolerance = 1e-6 if dtype is np.float64 else 1e-3
    for result, expected in zip(results, run(None, 0), strict=True):
        np.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)
    for place, gradient in enumerate(gradients):
        if gradient is not None:
            direction, h = rng.normal(size=gradient.shape), 1e-6
            ends = zip(
                cotangents, run(place, h * direction), run(place, -h * direction), strict=True
            )
            slope = sum(np.sum(g * (a - b)) for g, a, b in ends if g is not None) / (2 * h)
            error = abs(np.sum(gradient * direction) - slope)
            assert error <= tolerance * (np.linalg.norm(gradient) + 1e-2), f"array {place}"
    return rest
