"""Source that goes through cloudpickle, to a process that lacks the script or the notebook."""

import json

import pytest

from tests.support import run_script

CELLS = [
    """
import collections, dataclasses, functools, math, types
import cloudpickle, numpy as np
import cubelet as cb
import shipped

cloudpickle.register_pickle_by_value(shipped)

def triple(v):
    return v * 3 if "a" in {"a", "b", "c", "d"} else math.inf
""",
    """
@dataclasses.dataclass(frozen=True, slots=True)
class Slotted:
    function: object

    def times_five(self, v):
        return v * 5

def unreached(v):
    return v * 7

def factory(n):
    return lambda v: v * n

def run(kernel, *args):
    x = cb.full(1, 1, cb.i32, device="sim")
    kernel.forall(1)(x, *args)
    return x.item()
""",
    """
namespace = types.SimpleNamespace(inner=types.SimpleNamespace(function=lambda v: v * 11))
queue = collections.deque([lambda v: v * 13])
bound = functools.partial(lambda f, v: f(v), triple)
slotted = Slotted(lambda v: v * 17)
""",
    """
def with_keyword(v, *, function=lambda v: v * 19):
    return function(v)

@cb.kernel
def held(x):
    v = namespace.inner.function(queue[0](bound(x[0])))
    x[0] = shipped.double(with_keyword(slotted.function(v)))

@cb.kernel
def passed(x, function):
    x[0] = function(x[0])
""",
    """
tasks = {
    "held": functools.partial(run, held),
    "named": functools.partial(run, passed, unreached),
    "closure": functools.partial(run, passed, factory(4)),
    "method": functools.partial(run, passed, Slotted(None).times_five),
    "imported kernel": functools.partial(run, shipped.apply, unreached),
}
pickles = {name: cloudpickle.dumps(task).hex() for name, task in tasks.items()}
pickles["nameless"] = cloudpickle.dumps(functools.partial(run, passed, lambda v: v * 6)).hex()
lost = cloudpickle.dumps(lambda: cb.sum(cb.map(lambda v: v * 8, np.ones(2)))).hex()
""",
    """
import json
print(json.dumps({"lost": lost, **pickles}))
""",
]
SHIPPED = """
import cubelet as cb

def double(v):
    return v * 2

@cb.kernel
def apply(x, function):
    x[0] = function(x[0])
"""
NOTEBOOK = f"""
from IPython.core.interactiveshell import InteractiveShell

for cell in {CELLS!r}:
    InteractiveShell.instance().run_cell(cell, store_history=True).raise_error()
"""
# Each task passes through a scheduler, which forgets it before the next.
WORKER = """
import json, pickle, sys
import cloudpickle
import cubelet as cb
from cubelet.frontend import source

found = {}
for name, data in json.load(open(sys.argv[1])).items():
    forwarded = cloudpickle.dumps(pickle.loads(bytes.fromhex(data)))
    source._RECEIVED.clear()
    try:
        found[name] = pickle.loads(forwarded)()
    except cb.KernelCompileError as error:
        found[name] = error.message
print(json.dumps(found))
"""


@pytest.mark.parametrize("sender", ["script", "notebook"])
def test_helpers_travel_whatever_holds_or_passes_them(sender, tmp_path):
    if sender == "notebook":
        pytest.importorskip("IPython")
    (tmp_path / "shipped.py").write_text(SHIPPED)
    script = NOTEBOOK if sender == "notebook" else "".join(CELLS)
    sent = run_script(script, directory=tmp_path, env={"IPYTHONDIR": tmp_path})
    for file in tmp_path.glob("*.py"):
        file.unlink()
    (tmp_path / "tasks").write_text(sent)

    found = json.loads(run_script(WORKER, tmp_path / "tasks"))
    lost = found.pop("lost")
    assert "pickling lost its source" in lost and "@cb.func" in lost
    assert found == {
        "held": 2 * 3 * 11 * 13 * 17 * 19,
        "named": 7,
        "closure": 4,
        "method": 5,
        "imported kernel": 7,
        "nameless": 6,
    }
