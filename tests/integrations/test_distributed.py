"""A cluster of local processes, driven by a script whose kernels exist only in its `__main__`."""

import json

import numpy as np
import pytest

from tests.support import run_script

pytest.importorskip("distributed")

SCRIPT = """
import json, os, sys
from pathlib import Path

import dask.array as da
import numpy as np
from distributed import Client

import cubelet as cb
from cubelet.runtime.threads import thread_count

OFFSET = 3

def shifted(value):
    return value + OFFSET

@cb.kernel
def shift(x, out):
    out[cb.grid_index()] = shifted(x[cb.grid_index()])

def shift_chunk(chunk):
    out = np.empty_like(chunk)
    shift.forall(chunk.shape)(chunk, out)
    return out

def die_once(chunk, block_id=None):
    if block_id == (9, 0) and not Path(sys.argv[1]).exists():
        Path(sys.argv[1]).touch()
        os._exit(1)
    return chunk

def specialisations():
    from cubelet.algorithms.graphs import _dispatchers
    return sum(map(len, _dispatchers.values()))

if __name__ == "__main__":
    x = da.from_array(np.arange(2400.0).reshape(48, 50) % 1013, (3, 50))
    widest = cb.Reduction(0, lambda a, b: max(a, b), lift=lambda value, index: abs(shifted(value)))
    found = {}
    options = {"host": "127.0.0.1", "scheduler_port": 0, "dashboard_address": None}
    with Client(n_workers=2, threads_per_worker=1, **options) as client:
        found["map"] = cb.sum(cb.map(lambda a: shifted(a) ** 2, x)).compute()
        found["jobs"] = max(client.run(specialisations).values())
        found["reduction"] = cb.reduce(widest, x).compute()
        found["kernel"] = x.map_blocks(shift_chunk, meta=x._meta).compute().tolist()
        found["threads"] = list(client.run(thread_count).values())

        before = set(client.run(os.getpid).values())
        frail = x.map_blocks(die_once, meta=x._meta)
        found["argmax"], found["var"] = map(float, da.compute(cb.argmax(frail), cb.var(frail)))
        found["survivors"] = len(before & set(client.run(os.getpid).values()))
    print(json.dumps(found))
"""
X = np.arange(2400.0).reshape(48, 50) % 1013


@pytest.fixture(scope="module")
def found(tmp_path_factory):
    return json.loads(run_script(SCRIPT, tmp_path_factory.mktemp("dask") / "died", timeout=300))


def test_functions_of_main_reach_the_workers(found):
    assert found["map"] == ((X + 3) ** 2).sum()
    assert found["reduction"] == 1015
    np.testing.assert_array_equal(found["kernel"], X + 3)


def test_a_worker_plans_a_map_once_for_all_its_chunks(found):
    assert found["jobs"] <= 3


def test_a_worker_has_one_thread_for_each_task(found):
    assert found["threads"] == [1, 1]


def test_results_survive_the_death_of_a_worker(found):
    assert found["survivors"] == 1
    assert found["argmax"] == X.argmax()
    assert found["var"] == pytest.approx(X.var())
