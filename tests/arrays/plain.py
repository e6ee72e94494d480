"""Plain Python as the reference: one function, run on NumPy's rows and in a kernel."""

import warnings

import numpy as np

import cubelet as cb
from tests.support import run


@cb.func
def flatten(value):
    if isinstance(value, (tuple, list)):
        return [number for item in value for number in flatten(item)]
    if isinstance(value, np.ndarray):
        return flatten(list(value.ravel()))
    if isinstance(value, (complex, np.complexfloating)):
        return [value.real, value.imag]
    return [] if value is None else [value]


@cb.kernel(checked=False)  # Hundreds of checks would take most of the time to compile.
def on_rows(functions, stacks, out):
    """Each function has its own copy of each array, and all copies of one are one argument."""
    i, start = cb.ABSOLUTE_POS, 0
    for f, function in enumerate(functions):
        numbers = flatten(function(*[stack[f, i] for stack in stacks]))
        for k, number in enumerate(numbers):
            out[i, start + k] = number
        start += len(numbers)


def assert_as_numpy(device, functions, *arrays, rtol=2e-5, atol=2e-5, order="C", dtype=np.float32):
    """Each function of one row of each array gives and writes what it does in Python."""
    stacks = tuple(np.array([array] * len(functions), order=order) for array in arrays)
    written = [stack.copy() for stack in stacks]
    with np.errstate(all="ignore"):
        expected = [
            np.array([flatten(function(*rows)) for rows in zip(*own, strict=True)], np.float64)
            for function, *own in zip(functions, *written, strict=True)
        ]
    out = np.zeros(np.hstack(expected).shape, dtype)
    with warnings.catch_warnings(action="error", category=cb.KernelWarning):
        run(device, on_rows.forall(len(out)), tuple(functions), stacks, out)
    ends = np.cumsum([results.shape[1] for results in expected])
    for f, results in enumerate(np.split(out, ends[:-1], axis=1)):
        name = getattr(functions[f], "text", functions[f].__name__)
        np.testing.assert_allclose(results, expected[f], rtol, atol, err_msg=name)
        for stack, wanted in zip(stacks, written, strict=True):
            np.testing.assert_allclose(stack[f], wanted[f], rtol, atol, err_msg=f"writes of {name}")


def normal(*shape, seed=0, dtype=np.float32):
    values = np.random.default_rng(seed).normal(size=(2, *shape))
    return (values[0] + 1j * values[1] if np.dtype(dtype).kind == "c" else values[0]).astype(dtype)
