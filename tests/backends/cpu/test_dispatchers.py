"""A repeated launch on NumPy arrays skips Python, and still does all that the first one would."""

import gc
import sys

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime import AddressType
from tests.runtime.test_dispatchers import copier, is_dispatched, warm


def test_new_arrays_and_lengths_are_dispatched():
    copy = copier()
    warm(copy.forall(10), np.ones(20)[::-2], np.ones(10))
    for length in (5, 257, 100_000):
        source, target = np.arange(7.0 * length)[::7], np.zeros(length + 1)
        assert is_dispatched(copy.forall(length), source, target[1:])
        assert np.array_equal(target[1:], source)


def test_other_types_and_ranks_get_their_own_code():
    launch = copier().forall(8)
    warm(launch, np.ones(8, np.float32), np.ones(8, np.float32))
    target = np.zeros(8, np.float32)
    launch(np.arange(8, dtype=np.int32), target)
    assert target.tolist() == list(range(8))
    with pytest.raises(cb.KernelCompileError):
        launch(np.ones((), np.float32), target)
    target.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        launch(np.ones(8, np.float32), target)
    assert is_dispatched(launch, target, np.ones(8, np.float32))


def test_unfit_arrays_are_still_refused():
    launch, good = copier().forall(8), np.ones(8, np.float32)
    warm(launch, np.ones(64, np.float32)[::8], good)
    raw = np.zeros(400, np.uint8)
    for offset, stride in ((1, 32), (0, 33)):
        with pytest.raises(ValueError, match="misaligned"):
            launch(np.ndarray(8, np.float32, raw, offset, stride), good)
    with pytest.raises(TypeError, match="byte order"):
        launch(np.ones(64, np.dtype("f4").newbyteorder())[::8], good)
    with pytest.raises(TypeError, match="mask"):
        launch(np.ma.ones(64, np.float32)[::8], good)
    with pytest.raises(TypeError, match="argument"):
        launch(good)
    with pytest.raises(cb.KernelIndexError, match=r"index 7 .* \(7,\)"):
        launch(np.ones(56, np.float32)[::8], good)


def test_the_address_type_is_still_checked():
    @cb.kernel(address_type=AddressType.U32)
    def measure(x, number, out):
        out[0] = x.size + number

    out = np.zeros(1, np.int64)
    warm(measure[2, 32], np.broadcast_to(1, (5, 5)), 1, out)
    for grid, shape, number in [
        ((2, 32), (1 << 16, 1 << 15), 1),
        ((2, 32), (5, 5), 1 << 31),
        (((1 << 13, 1 << 13), 32), (5, 5), 1),
    ]:
        with pytest.raises(cb.LaunchError, match="U32"):
            measure[grid](np.broadcast_to(1, shape), number, out)


def test_scalars_are_converted_and_checked():
    @cb.kernel
    def keep(out, small: cb.i8, single: cb.f32, double, flag, wide: cb.u64):
        out[0], out[1], out[2], out[3], out[4] = small, single, double, flag, wide

    launch, out = keep[1, 1], np.zeros(5)
    warm(launch, out, 1, 1.0, 1.0, False, 1)
    assert is_dispatched(launch, out, -128, 0.1, 0.1, True, 1 << 62)
    assert out.tolist() == [-128, float(np.float32(0.1)), 0.1, 1, 2.0**62]
    launch(out, 127, -np.inf, np.nan, False, 1 << 63)
    np.testing.assert_array_equal(out, [127, -np.inf, np.nan, 0, 2.0**63])
    for small, single, wide in [(128, 1.0, 1), (1, 1e39, 1), (1, 1.0, -1), (1 << 70, 1.0, 1)]:
        with pytest.raises(OverflowError):
            launch(out, small, single, 1.0, False, wide)
    with pytest.raises(TypeError, match="small"):
        launch(out, 1.5, 1.0, 1.0, False, 1)


def test_the_default_device_and_profiles_are_obeyed(monkeypatch):
    @cb.kernel
    def race(out):
        out[0] = cb.UNIT_POS

    out = np.zeros(1, np.int64)
    warm(race[1, 2], out)
    with cb.client("cpu").profile():
        assert not is_dispatched(race[1, 2], out)
    monkeypatch.setenv("CUBELET_DEVICE", "sim")
    with pytest.raises(cb.SanitizerError):
        race[1, 2](out)


def test_dispatchers_keep_no_references():
    launch, x = copier().forall(8), np.ones(8)
    warm(launch, x, x)
    gc.collect()
    before = sys.getrefcount(x)
    for _ in range(100):
        launch(x, x)
        with pytest.raises(TypeError):
            launch(x, np.ma.ones(8))
    gc.collect()
    assert sys.getrefcount(x) == before
