"""Grids, devices, limits and tasks."""

import copy
import os
import pickle

import cloudpickle
import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime import AddressType, ExecutionMode, KernelTask
from cubelet.runtime.threads import thread_count, usable_cores
from tests.support import run, run_script


@cb.kernel
def count(total):
    cb.atomic_add(total, 0, 1)


@cb.kernel
def add(x, y, out):
    i = cb.ABSOLUTE_POS
    out[i] = x[i] + y[i]


def units_run(device, launch):
    return run(device, launch, np.zeros(1, np.int32))[0]


def test_a_grid_runs_each_of_its_units(device):
    grids = {(0, 4): 0, ((3, 0), 4): 0, (np.int64(3), 4): 12, ((2, 3, 4), 4): 96, (65537, 1): 65537}
    assert {grid: units_run(device, count[grid]) for grid in grids} == grids
    shapes = {0: 0, 257: 257, (): 1, (5, 0): 0, (5, 7): 35}
    assert {shape: units_run(device, count.forall(shape)) for shape in shapes} == shapes


def test_one_kernel_can_size_the_next(device):
    @cb.kernel
    def plan(counts, x):
        counts[0], counts[1], counts[2] = x, 2, 3

    counts = cb.empty(3, cb.u32, device=device)
    for x in (5, 0):
        plan.forall(1)(counts, x)
        assert units_run(device, count[counts, 4]) == x * 24


@pytest.mark.parametrize(
    ("launch", "error", "message"),
    [
        (lambda: count, TypeError, "needs a grid"),
        (lambda: count[4], TypeError, r"kernel\[cube_count, cube_dim\]"),
        (lambda: count[-1, 1], ValueError, "cannot be negative"),
        (lambda: count[1, 0], ValueError, "at least one unit"),
        (lambda: count[1.5, 1], TypeError, "must be an int"),
        (lambda: count[(1, 1, 1, 1), 1], ValueError, "one to three axes"),
        (lambda: count[np.ones(3, np.int64), 1], ValueError, "three contiguous u32"),
        (lambda: count.forall(-1), ValueError, "cannot be negative"),
        (lambda: count.forall(2.0), TypeError, "must be an int"),
        (lambda: count.forall(2**70), cb.LaunchError, "limit"),
        (lambda: count[1, (32, 33)], cb.LaunchError, "1056 units.*allows 1024"),
        (lambda: count[(1, 2**31), 1], cb.LaunchError, "max_cube_count"),
    ],
)
def test_a_bad_grid_is_refused(launch, error, message):
    with pytest.raises(error, match=message):
        launch()(np.zeros(1, np.int32))


def test_an_array_may_be_passed_twice_or_overlap_another(device):
    x = np.int32([1, 2, 0, 0])
    assert run(device, add.forall(2), x, x, x).tolist() == [2, 4, 0, 0]
    run(device, add.forall(2), x[:2], x[:2], x[2:])
    assert x.tolist() == [2, 4, 4, 8]


def test_arrays_of_two_devices_or_instances_are_refused():
    x = np.zeros(1, np.int32)
    on_sim, apart = cb.asarray(x, device="sim"), cb.asarray(x, device=cb.client(shared=False))
    add.forall(1)(x, cb.asarray(x), x)
    with pytest.raises(cb.DeviceError, match="'cpu' and 'sim'"):
        add.forall(1)(x, on_sim, x)
    with pytest.raises(cb.DeviceError, match="two separate instances of 'cpu'"):
        add.forall(1)(cb.asarray(x), apart, apart)


def test_the_default_device_comes_from_the_environment():
    script = """
        import numpy as np, cubelet as cb

        @cb.kernel
        def clash(x):
            x[0] = cb.ABSOLUTE_POS

        try:
            clash.forall(2)(np.zeros(1))
        except cb.SanitizerError:
            print(cb.zeros(1).device)
    """
    assert run_script(script, env={"CUBELET_DEVICE": "sim"}) == "sim\n"


@pytest.mark.parametrize(
    ("chosen", "ours", "openmp", "expected"),
    [
        (2, "3", "5", 2),
        (None, "3", "5", 3),
        (None, "", "5", 5),
        (None, "", "5,2", 5),
        (None, "", "many", None),
        (None, "", "0", None),
    ],
)
def test_the_first_limit_on_threads_that_is_set_wins(chosen, ours, openmp, expected, monkeypatch):
    monkeypatch.setattr("cubelet.config._chosen_threads", chosen)
    monkeypatch.setenv("CUBELET_NUM_THREADS", ours)
    monkeypatch.setenv("OMP_NUM_THREADS", openmp)
    assert thread_count() == (expected or usable_cores())


@pytest.mark.parametrize(
    ("name", "message"),
    [("tpu", "the runtimes are cpu, sim"), ("cpu:1", "cpu has 1 here"), ("cpu:x", "a number goes")],
)
def test_an_unknown_device_is_refused(name, message):
    with pytest.raises(cb.DeviceError, match=message):
        cb.zeros(1, device=name)


def test_a_client_is_shared_unless_asked_otherwise():
    client = cb.client("sim")
    assert (
        client is cb.client("sim:0") is cb.client(client) is client.runtime.client(client.device_id)
    )
    assert cb.client(client, shared=False).runtime is client.runtime
    assert repr(client) == f"<ComputeClient sim: {client.name}>"


def test_an_identity_names_one_instance_and_nothing_else():
    identity = cb.client("sim").identity
    assert {identity} == {copy.copy(identity), copy.deepcopy(identity)}
    assert len({identity, *(cb.client("sim", shared=False).identity for _ in range(20))}) == 21
    assert "sim" not in repr(identity) and not [name for name in dir(identity) if name[0] != "_"]
    for value in (identity, cb.client("sim")):
        with pytest.raises(TypeError, match="cannot pickle"):
            pickle.dumps(value)


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_a_forked_child_has_its_own_identity_and_keeps_its_arrays():
    script = """
        import os, cubelet as cb

        x = cb.full(2, 7, device="sim")
        identity = x.client.identity
        if not os.fork():
            print(x.client.identity == identity, x.copy().numpy().tolist(), flush=True)
            os._exit(0)
        os.wait()
        print(x.client.identity == identity)
    """
    assert run_script(script) == "False [7.0, 7.0]\nTrue\n"


def test_the_address_type_widens_unless_it_is_pinned():
    def last(x, out):
        out[0] = x[len(x) - 1] + len(x)

    short, out = np.ones(5, np.uint8), np.zeros(1, np.int64)
    long = np.broadcast_to(short[0], 2**32 + 5)
    free, narrow, wide = (
        cb.kernel(address_type=pinned)(last).forall(1)
        for pinned in (None, AddressType.U32, AddressType.U64)
    )
    assert [free.task(x, out).address_type for x in (short, long)] == list(AddressType)
    for launch, x in ((free, long), (wide, short), (narrow, short)):
        launch(x, out)
        assert out[0] == len(x) + 1
    with pytest.raises(cb.LaunchError, match="pinned to U32"):
        narrow(long, out)


def test_the_working_float_can_be_pinned():
    def third(n, out):
        out[0] = n / 3

    out = np.zeros(1)
    cb.kernel(float_type=np.float32)(third).forall(1)(1, out)
    assert out[0] == np.float32(1 / 3)


def test_a_task_describes_a_launch_and_runs_nothing():
    x = np.ones(9, np.float32)
    task = add.forall(9).task(x, x, x)
    assert (task.name, task.address_type, x[0]) == ("add", AddressType.U32, 1)
    assert task.id == add.forall(5).task(x[:5], x, x).id != add[1, 9].task(x, x, x).id
    assert add[1, 9].task(x, x, x).id == add[7, 9].task(x, x, x).id != add[1, 8].task(x, x, x).id
    definition = task.kernel_definition()
    arrays = [(a.name, a.written) for a in definition.arguments if a.is_array]
    assert arrays == [("x", False), ("y", False), ("out", True)]
    assert "store" in str(definition)


def test_a_task_compiles_for_a_given_target_mode_and_address_type():
    x = np.ones(9, np.float32)
    task = add.forall(9).task(x, x, x)
    compiled = task.compile("cpu")
    assert "define" in compiled.source and compiled.binary
    assert task.compile(cb.client().runtime.compiler()) == compiled
    wide = task.compile("sim", mode=ExecutionMode.UNCHECKED, address_type=AddressType.U64)
    assert "address=64 unchecked" in wide.source and wide.binary is None
    with pytest.raises(ValueError, match="unknown options"):
        task.compile("cpu", {"speed": "more"})


def test_anything_with_a_definition_makes_a_task():
    inner = count[1, 1].task(np.zeros(1, np.int32))

    class Wrapper:
        id, name, address_type = "wrapped", "wrapper", AddressType.U32

        def define(self):
            return inner.kernel_definition()

    task = KernelTask(Wrapper())
    assert (task.id, task.name) == ("wrapped", "wrapper")
    assert task.compile("cpu") == inner.compile("cpu")


def test_hand_written_source_has_no_definition_and_needs_its_own_device():
    kernel = pickle.loads(pickle.dumps(cb.SourceKernel("void k() {}", "k", writes=[0])))
    x = np.zeros(4, np.float32)
    assert kernel[1, 1].task(x, 1).kernel_definition() is None
    with pytest.raises(cb.KernelCompileError, match="CUDA C\\+\\+ or WGSL"):
        kernel[1, 1](x, 1)
    with pytest.raises(TypeError, match="must be arrays"):
        kernel[1, 1](1, x)
    with pytest.raises(ValueError, match="contiguous"):
        kernel[1, 1](x[::2])


def test_kernels_pickle_before_and_after_a_launch(tmp_path):
    step = 5

    @cb.kernel(checked=False)
    def advance(x):
        x[0] += step

    before = cloudpickle.dumps(advance)
    advance.forall(1)(np.zeros(1))
    units_run("cpu", count.forall(1))
    assert pickle.loads(pickle.dumps(count)) is count
    (tmp_path / "kernels").write_bytes(pickle.dumps([before, cloudpickle.dumps(advance)]))
    script = """
        import pickle, sys, numpy as np

        x = np.zeros(1)
        for data in pickle.load(open(sys.argv[1], "rb")):
            pickle.loads(data).forall(1)(x)
        print(x[0])
    """
    assert run_script(script, tmp_path / "kernels") == "10.0\n"


def test_errors_pickle_with_their_messages():
    x = np.zeros(1)
    with pytest.raises(IndexError) as caught:
        add.forall(2)(x, x, x)
    errors = [caught.value, *(getattr(cb, name)("text") for name in cb.__all__ if "Error" in name)]
    for error in errors:
        twin = pickle.loads(pickle.dumps(error))
        assert isinstance(twin, cb.CubeletError)
        assert (type(twin), str(twin)) == (type(error), str(error))
    assert "out[i] = x[i] + y[i]" in str(errors[0])
