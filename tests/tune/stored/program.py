"""The program whose tuning results Cubelet 0.1.0 stored in `version1/`, under Python 3.11.

A stored result names this code by its digest, so the functions here must stay as they are.
"""

import time

import numpy as np

import cubelet as cb

FINGERPRINT = "a sample machine"


@cb.kernel
def stretch(x, out, factor):
    i = cb.ABSOLUTE_POS
    if i < x.size:
        out[i] = x[i] * factor


@cb.kernel
def count_up(x):
    x[cb.ABSOLUTE_POS] += 1


@cb.autotune([{"units": 32, "pause": 0.05}, {"units": 64}, {"units": 4096}, {"units": 1}])
def double(x, out, *, units, pause=0):
    time.sleep(pause)
    stretch[2, units](x, out, 2.0)


@cb.autotune([{"pause": 0.05}, {"pause": 0, "kind": cb.f16}], key=lambda s: ("größe", 3), rtol=0.1)
def advance(state, *, pause, kind=None):
    time.sleep(pause)
    count_up.forall(3)(state["x"])


def run():
    x, out = np.arange(50, dtype=np.float32), np.zeros(50, np.float32)
    double(x, out)
    state = {"x": np.zeros(3, np.int32), "name": "first"}
    advance(state)
    return out.tolist(), state["x"].tolist()
