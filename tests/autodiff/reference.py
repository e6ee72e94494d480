"""Gradients by central differences of NumPy code in float64, and a comparison with Cubelet's."""

import numpy as np

import cubelet as cb


def differences(function, *arrays, step=1e-6):
    """The gradient of `function` by each array. It is given copies, which it may overwrite."""
    arrays = [np.array(x, np.float64) for x in arrays]

    def moved(k, index, by):
        copies = [x.copy() for x in arrays]
        copies[k][index] += by
        return function(*copies)

    found = [np.empty_like(x) for x in arrays]
    for k, gradient in enumerate(found):
        for index in np.ndindex(gradient.shape):
            gradient[index] = (moved(k, index, step) - moved(k, index, -step)) / (2 * step)
    return found


def sample(*shape, seed=0):
    """Values away from zero, which float32 holds exactly."""
    rng = np.random.default_rng([seed, *shape])
    return (rng.uniform(0.5, 1.5, shape) * rng.choice([-1, 1], shape)).astype(np.float32)


def check(device, ours, theirs, *arrays, tolerance=2e-4):
    """`ours`, on `device`, has the value of `theirs` and the same product with a cotangent."""
    expected = np.asarray(theirs(*[np.array(x, np.float64) for x in arrays]))
    cotangent = sample(*expected.shape, seed=99)
    result, pullback = cb.vjp(ours, *[cb.asarray(x, device=device) for x in arrays])
    np.testing.assert_allclose(result.numpy(), expected, tolerance, tolerance)
    wanted = differences(lambda *xs: np.sum(theirs(*xs) * cotangent), *arrays)
    for gradient, reference in zip(pullback(cotangent), wanted, strict=True):
        assert gradient.shape == reference.shape
        np.testing.assert_allclose(gradient.numpy(), reference, tolerance, tolerance)
