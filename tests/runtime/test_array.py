"""`DeviceArray` behaves as NumPy's arrays do, and its memory is pooled."""

import copy
import gc
import pickle

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as strategies

import cubelet as cb
from cubelet.dtypes import ELEMENT_TYPES
from cubelet.runtime.memory.host import numpy_of_view
from tests.support import needs

SHAPE = (3, 4, 6)


def pair(device, shape=SHAPE):
    host = np.arange(np.prod(shape), dtype=np.int32).reshape(shape)
    return host, cb.asarray(host.copy(), device=device)


def assert_same(array, host):
    np.testing.assert_array_equal(array.numpy(), host, strict=True)


@settings(max_examples=120)
@given(st.data())
def test_views_follow_numpys_rules(data):
    host, array = pair("sim")
    order = data.draw(st.permutations(range(3)))
    host, array = host.transpose(order), array.transpose(order)
    index = data.draw(strategies.basic_indices(host.shape, allow_newaxis=True))
    host, array = np.asarray(host[index]), array[index]
    assert_same(array, host)
    first = data.draw(st.sampled_from([n for n in range(1, 73) if host.size % n == 0]))
    reshaped = array.reshape(first, 1, -1)
    assert_same(reshaped, host.reshape(first, 1, -1))
    shared = np.shares_memory(numpy_of_view(reshaped._view), numpy_of_view(array._view))
    assert shared == np.shares_memory(host, host.reshape(first, 1, -1))


@pytest.mark.core
def test_strided_views_are_read_copied_and_assigned(device):
    host, array = pair(device, (4, 6))
    assert_same(array.T[::-2], host.T[::-2])
    assert_same(array.T[::-2].copy(), host.T[::-2])
    for target in (host, array):
        target[1:] = target[:-1]
        target[:, 2] = -1
    assert_same(array, host)


def test_assignment_broadcasts_and_casts_from_anything(device):
    host, array = pair(device, (4, 6))
    for target in (host, array):
        target[:2] = [1, 2, 3, 4, 5, 6]
        target[2] = np.float64(2.9)
        target[0, 0] = True
        target[:0] = 9
    array[3], host[3] = cb.full(6, 7.5, device="sim"), 7
    assert_same(array, host)
    with pytest.raises(ValueError, match=r"could not broadcast input array from shape \(5,\)"):
        array[0] = np.zeros(5)
    assert_same(array, host)


def test_every_real_type_is_filled_and_read_back(device):
    for dtype in (t for t in ELEMENT_TYPES if t in device.properties.element_types):
        array = cb.full(5, dtype.max, dtype.dtype, device=device)
        array[1:4] = 0
        assert_same(array, np.array([dtype.max, 0, 0, 0, dtype.max], dtype))
        assert (array.dtype, array[0].item()) == (dtype, dtype.max)


def test_attributes_and_conversions(device):
    array = cb.zeros((2, 3), np.int32, device=device)
    assert (array.shape, array.strides, array.size, array.ndim, len(array)) == (
        (2, 3),
        (3, 1),
        6,
        2,
        2,
    )
    assert (array.client, array.device, array.dtype) == (device, device.device, np.int32)
    array[1, 2] = 4
    assert (int(array[1, 2]), float(array[-1, -1]), bool(array[0, 0])) == (4, 4.0, False)
    assert [np.asarray(row).tolist() for row in array] == [[0, 0, 0], [0, 0, 4]]
    assert (
        repr(array[1]) == f"DeviceArray([0, 0, 4], shape=(3,), dtype=i32, device={device.device!r})"
    )
    assert len(repr(cb.zeros(10_000, cb.i32, device=device))) < 120
    assert_same(cb.asarray(array[1], cb.f32), np.float32([0, 0, 4]))
    assert_same(cb.zeros((0, 3), device=device).T.copy(), np.zeros((3, 0), np.float32))


def test_asarray_copies_only_when_the_device_changes():
    host = np.zeros(3)
    array = cb.asarray(host[::-1])
    assert cb.asarray(array) is cb.asarray(array, device="cpu") is array.to("cpu") is array
    copies = [array.to("sim"), cb.asarray(host, device="sim"), array.numpy(), copy.copy(array)]
    array[0] = 1
    assert host.tolist() == [0, 0, 1]
    assert not any(np.asarray(other).any() for other in copies)
    assert cb.asarray(copies[0]).device == "sim"
    with pytest.raises(ValueError, match="read-only"):
        cb.asarray(np.broadcast_to(host, (2, 3)))[0] = 1


def test_an_array_pickles_by_value(device):
    host, array = pair(device, (4, 6))
    twin = pickle.loads(pickle.dumps(array[1]))
    array[1, 0] = 99
    assert twin.device == device.device
    assert_same(twin, host[1])


@pytest.mark.parametrize(
    ("misuse", "error", "message"),
    [
        (lambda a: a[3], IndexError, "index 3 is out of bounds for axis 0 with size 3"),
        (lambda a: a[0, 0, 0, 0], IndexError, "too many indices"),
        (lambda a: a[[0, 1]], IndexError, "not a list"),
        (lambda a: a[True], IndexError, "not a bool"),
        (lambda a: a.reshape(5, -1), ValueError, "cannot reshape"),
        (lambda a: a.transpose(0, 1), ValueError, "axes don't match"),
        (lambda a: a.item(), ValueError, "one element"),
        (lambda a: len(a[0, 0, 0]), TypeError, "0-d"),
        (lambda a: cb.empty((2, -1)), ValueError, "negative"),
        (lambda a: cb.empty(2.5), TypeError, "integer"),
        (lambda a: cb.full(1, 300, cb.u8), OverflowError, "300"),
        (lambda a: cb.asarray(["text"]), TypeError, "unsupported dtype"),
    ],
)
def test_misuse_is_named(misuse, error, message):
    with pytest.raises(error, match=message):
        misuse(pair("sim")[1])


@pytest.mark.parametrize("shape", [2**55, (2**40, 2**40)])
def test_an_impossible_allocation_is_refused(device, shape):
    with pytest.raises(cb.OutOfMemoryError) as caught:
        cb.zeros(shape, device=device)
    assert isinstance(caught.value, MemoryError)


def test_memory_is_held_by_views_then_reused_then_given_back(device):
    client = cb.client(device, shared=False)
    view = cb.empty(1000, device=client)[10:20]
    held = client.memory_usage()
    assert held.allocations == 1 and 4000 <= held.bytes_in_use == held.bytes_reserved <= 4500
    del view
    for size in range(970, 1000):
        cb.empty(size, device=client)
    idle = client.memory_usage()
    assert (idle.allocations, idle.bytes_in_use, idle.bytes_reserved) == (0, 0, held.bytes_reserved)
    client.memory_cleanup()
    assert client.memory_usage().bytes_reserved == 0


def test_idle_memory_is_bounded(monkeypatch):
    monkeypatch.setattr("cubelet.runtime.memory.pool.IDLE_BYTES", 1 << 20)
    client = cb.client("cpu", shared=False)
    for size in range(1000, 250_000, 1000):
        cb.empty(size, device=client)
    assert client.memory_usage().bytes_reserved <= 2 << 20


def test_dlpack_shares_memory_and_keeps_it_alive(device):
    client = cb.client(device, shared=False)
    host, array = pair(client, (4, 6))
    if client.server.dlpack_device() is None:
        with pytest.raises(BufferError, match=r"use \.numpy\(\)"):
            array.__dlpack__()
        return
    needs(client, "uses_host_memory")  # NumPy is the consumer here.
    array = array.copy()
    shared, copied = np.from_dlpack(array[::-1, 1::2]), np.from_dlpack(array, copy=True)
    array[0] = host[0] = 5
    del array
    gc.collect()
    cb.full((4, 6), -1, cb.i32, device=client)
    np.testing.assert_array_equal(shared, host[::-1, 1::2])
    assert copied[0, 0] == 0
    del shared, copied
    assert client.memory_usage().allocations == 0


def test_equality_is_that_of_numbers_or_else_refused(device):
    _, array = pair(device, (4,))
    assert array[2] == 2 and array[2] != 3 and array[2] == array[::2][1]
    assert 3 in array and 4 not in array and array in {array}
    with pytest.raises(ValueError, match="one element"):
        array == 2  # noqa: B015


def test_a_masked_array_cannot_be_assigned():
    with pytest.raises(TypeError, match="mask"):
        cb.zeros(2)[...] = np.ma.array([1, 2], mask=[False, True])


def test_one_complex_element_compares_and_converts_as_a_number():
    z = cb.asarray([1j, 2], device="sim")
    assert z[0] == 1j and z[0] != 2j and z[1] == 2 + 0j and complex(z[0]) == 1j


@pytest.mark.parametrize("second", ["f4", "U2"])
def test_records_are_made_copied_and_filled_whatever_their_fields(device, second):
    dtype = np.dtype([("id", "i4"), ("other", second)])
    host, array = np.zeros(4, dtype), cb.zeros(4, dtype, device=device)
    assert_same(array, host)
    assert_same(cb.zeros_like(host, device=device), host)
    for target in (host, array):
        target[::2] = np.array((7, 12), dtype)[()]
        target[:1:-1] = target[:2].copy()
    assert_same(array, host)
