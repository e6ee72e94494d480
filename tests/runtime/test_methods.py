"""A kernel that is a method takes what it reads of `self` as run-time arguments."""

import dataclasses
import pickle
import threading
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import cubelet as cb


def drag(body, i):
    return body.medium.friction * body.v[i]


class Bodies:
    gravity = -2.0

    def __init__(self, device):
        self.x = cb.zeros(4, device=device)
        self.v = cb.asarray(np.float32([0, 2, 4, 8]), device=device)
        self.medium = SimpleNamespace(friction=0.5, lock=threading.Lock())
        self.log, self.elsewhere = {1: object()}, np.zeros(3)
        self.rate = 2

    @property
    def dt(self):
        return 1 / self.rate

    def force(self, i):
        return self.gravity - drag(self, i)

    @cb.kernel
    def step(self, push=0.0):
        i = cb.ABSOLUTE_POS
        self.v[i] += self.dt * (self.force(i) + push)
        self.x[i] += self.dt * self.v[i]


class Floating(Bodies):
    def force(self, i):
        return self.lift


def test_arrays_and_numbers_may_change_between_launches(device):
    bodies, x, v = Bodies(device), np.zeros(4), np.array([0.0, 2, 4, 8])
    for turn in range(6):
        bodies.rate, bodies.medium.friction = 2 << turn % 2, turn / 4
        bodies.x = bodies.x.copy()
        bodies.step.forall(4)(1.0)
        if turn == 0:
            before = cb.cache_info()
        v += (-2 - turn / 4 * v + 1) / bodies.rate
        x += v / bodies.rate
        np.testing.assert_allclose(bodies.x.numpy(), x, rtol=1e-5)
    assert cb.cache_info() == before


def test_overrides_and_instance_attributes_are_followed():
    plain, floating = Bodies("sim"), Floating("sim")
    floating.lift = 6.0
    for _ in range(3):
        floating.step[1, 4]()
        plain.step.forall(4)(push=2.0)
    assert_array_equal(floating.v.numpy(), [9, 11, 13, 17])
    plain.gravity, plain.medium.friction, plain.v[...] = 8.0, 0.0, 0
    plain.step.forall(4)()
    assert_array_equal(plain.v.numpy(), [4] * 4)


def test_slots_dataclasses_named_tuples_and_compile_time_annotations():
    @cb.kernel
    def fill(self):
        self.x[0] = sum(range(self.count))

    class Slotted:
        __slots__ = ("count", "x")
        count: cb.Comptime[int]
        run = fill

    @dataclasses.dataclass(frozen=True)
    class Frozen:
        x: np.ndarray
        count: cb.Comptime[int]
        unread: set = dataclasses.field(default_factory=set)
        run = fill

    class Tuple(NamedTuple):
        x: np.ndarray
        count: cb.Comptime[int]
        run = fill

    slotted = Slotted()
    slotted.x, slotted.count = np.zeros(1), 5
    for owner in (slotted, Frozen(np.zeros(1), 5), Tuple(np.zeros(1), 5)):
        owner.run.forall(1)()
        assert owner.x[0] == 10


def test_it_binds_only_a_self_that_the_call_leaves_out():
    @dataclasses.dataclass
    class Holder:
        value: float

        @cb.kernel
        def unbound(out):
            out[0] = 1

        @cb.kernel
        def put(self, out, scale=1):
            out[0] = self.value * scale

    holder, other, out = Holder(2.0), Holder(3.0), np.zeros(1)
    assert holder.unbound is Holder.unbound
    launch = holder.put.forall(1)
    for args, kwargs, expected in [
        ((out,), {}, 2),
        ((out, 5), {}, 10),
        ((other, out), {}, 3),
        ((other, out, 5), {}, 15),
        ((), {"self": other, "out": out}, 3),
    ]:
        launch(*args, **kwargs)
        assert out[0] == expected
    assert "self.value" in repr(launch.task(out).kernel_definition())
    assert launch.explain(out).startswith("put on cpu: ")


def test_it_reaches_a_list_of_objects_and_may_be_called_through_its_class():
    class Spring:
        def __init__(self, stiffness):
            self.stiffness, self.unread = stiffness, {1}

        def force(self, x):
            return self.stiffness * x

    class Rig:
        @cb.kernel
        def pull(self, x):
            x[0] = sum(spring.force(x[0]) for spring in self.springs)

    rig = Rig()
    for stiffnesses in [(1.0, 2.0)] * 3 + [(3.0, 4.0), (5.0, 6.0, 7.0)]:
        rig.springs, x = list(map(Spring, stiffnesses)), np.ones(1)
        rig.pull.forall(1)(x)
        Rig.pull.forall(1)(rig, x)
        assert x[0] == sum(stiffnesses) ** 2


def test_mistakes_name_the_attribute():
    bodies = Bodies("sim")
    bodies.rate = {2}
    with pytest.raises(TypeError, match="argument 'self': field 'rate': cannot pass a set"):
        bodies.step.forall(4)()
    del bodies.rate
    with pytest.raises(cb.KernelCompileError, match="no attribute 'rate'"):
        bodies.step.forall(4)()
    with pytest.raises(TypeError, match="needs a grid"):
        bodies.step()

    class Counter:
        count = 0

        @cb.kernel
        def step(self):
            self.count += 1

    with pytest.raises(cb.KernelCompileError, match=r"self.count \+= 1"):
        Counter().step.forall(1)()


def test_a_bound_kernel_pickles_with_its_object():
    bodies = Floating("sim")
    bodies.lift, bodies.medium, bodies.log = 2.0, None, None
    step = pickle.loads(pickle.dumps(bodies.step))
    step.forall(4)()
    assert_array_equal(step.__self__.v.numpy(), [1, 3, 5, 9])
