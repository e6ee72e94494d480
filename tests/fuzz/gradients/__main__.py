"""Differentiate random kernels, and hold each gradient to plain Python on dual numbers.

Case `k` of a run has the seed `--seed` plus `k`. One that meets a kink is skipped, and not counted.
"""

import argparse
import itertools
import linecache
import sys
import time
import traceback
import warnings

import numpy as np

import cubelet as cb
from tests.autodiff.launching import float_for, pull_back
from tests.devices import TEST_DEVICES, open_device
from tests.fuzz.gradients import duals
from tests.fuzz.gradients.kernels import generate

ACTIVE = ("x", "z", "y", "w", "acc", "top")
_STEEPEST = 1e4
"""Past this a kernel is chaotic, and its roundings grow as much as its gradients."""


@cb.kernel
def _plane_size(out):
    out[0] = cb.PLANE_DIM


def plane_size(device):
    out = cb.zeros(1, cb.i32, device=device)
    _plane_size[1, 1](out)
    return out.item()


def compare(seed, device):
    """Raises `AssertionError` for a wrong value or gradient, and `Kink` if there is no telling."""
    case, dtype = generate(seed), float_for(device)
    tolerance, margin = (1e-8, 1e-9) if dtype is np.float64 else (5e-3, 1e-4)
    outcome = duals.run(case, ACTIVE, plane_size(device), margin)
    rng = np.random.default_rng(seed)
    weights = {name: rng.uniform(0.5, 1.5, cells.shape) for name, cells in outcome.items()}
    expected = sum(np.sum(weights[name] * cells) for name, cells in outcome.items()).slopes
    if (scale := np.abs(expected).max()) > _STEEPEST:
        raise duals.Kink

    path = f"<differentiated {seed}>"
    linecache.cache[path] = (len(case.source), None, case.source.splitlines(keepends=True), path)
    scope = {"__name__": "fuzzed", "cb": cb}
    exec(compile(case.source, path, "exec"), scope)
    kernel, names = cb.kernel(scope["kernel"]), list(case.arrays)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", cb.KernelWarning)  # Random code is seldom meant.
        results, gradients, *_ = pull_back(
            device,
            kernel.forall(case.grid) if isinstance(case.grid, int) else kernel[case.grid],
            [a.astype(dtype) if name in weights else a for name, a in case.arrays.items()],
            list(map(weights.get, names)),
            lambda *arrays: case.arguments(dict(zip(names, arrays, strict=True))),
            constants=[names.index("fixed")],
        )
    for name, cells in outcome.items():
        values = np.vectorize(lambda number: number.value)(cells)
        np.testing.assert_allclose(
            results[names.index(name)], values, tolerance, tolerance, err_msg=name
        )
    found = np.concatenate([gradients[names.index(name)].ravel() for name in ACTIVE])
    np.testing.assert_allclose(found, expected, 0, tolerance * scale, err_msg="the gradient")


def main(arguments=None):
    parser = argparse.ArgumentParser("python -m tests.fuzz.gradients", description=__doc__)
    parser.add_argument("--device", choices=list(TEST_DEVICES), default="cpu")
    parser.add_argument("--count", type=int, default=100, help="how many kernels must agree")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the first")
    parser.add_argument("--failures", type=int, default=3, help="stop after so many")
    options = parser.parse_args(arguments)
    device, start = open_device(options.device), time.perf_counter()
    agreed = skipped = failures = 0
    for seed in itertools.count(options.seed):
        if agreed + failures >= options.count or failures >= options.failures:
            break
        try:
            compare(seed, device)
            agreed += 1
            if agreed % 100 == 0:
                print(f"{agreed} agree, as far as seed {seed}", flush=True)
        except duals.Kink:
            skipped += 1
        except Exception:
            failures += 1
            print(f"seed {seed}:{generate(seed).source}\n{traceback.format_exc()}", flush=True)
    seconds = time.perf_counter() - start
    print(f"{agreed} agreed, {failures} failed and {skipped} met a kink, in {seconds:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
