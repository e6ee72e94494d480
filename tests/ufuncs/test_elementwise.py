"""`@cb.ufunc` without a signature gives what NumPy gives for the same formula."""

import math
import pickle
from typing import NamedTuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as strategies
from numpy.testing import assert_allclose, assert_array_equal

import cubelet as cb
from tests.support import run

OFFSET = 1


@cb.ufunc
def blend(a, b):
    return 3 * a - b if a > b else a + b


def blended(a, b):
    return np.where(a > b, 3 * a - b, a + b)


@cb.ufunc
def kepler(mean_anomaly, eccentricity):
    anomaly = mean_anomaly + eccentricity * math.sin(mean_anomaly)
    for _ in range(20):
        error = anomaly - eccentricity * math.sin(anomaly) - mean_anomaly
        if abs(error) < 1e-6:
            break
        anomaly -= error / (1 - eccentricity * math.cos(anomaly))
    return anomaly


class Parts(NamedTuple):
    quotient: object
    is_exact: object


@cb.ufunc
def divide(a, b=4):
    return Parts(a // b, a % b == 0)


@cb.ufunc
def shifted(a):
    return a + OFFSET


def integers(*shape):
    return np.random.default_rng(len(shape)).integers(-50, 50, shape, np.int32)


@pytest.mark.core
def test_a_loop_with_a_branch_solves_keplers_equation(device):
    mean = np.linspace(0, 6, 300, dtype=np.float32)
    eccentricity = np.float32([[0.0], [0.3], [0.7]])
    for _ in range(3):  # The third call is a dispatcher's.
        result = kepler(cb.asarray(mean, device=device), cb.asarray(eccentricity, device=device))
        assert (result.device, result.dtype) == (device.device, cb.f32)
        anomaly = result.numpy().astype(np.float64)
        assert_allclose(anomaly - eccentricity * np.sin(anomaly), [mean] * 3, atol=1e-5)


@st.composite
def views(draw, shape):
    """An array of this shape, with its axes in any order, and reversed or strided."""
    order = draw(st.permutations(range(len(shape))))
    steps = [draw(st.sampled_from([1, 1, 2, -1])) for _ in shape]
    base = integers(*[2 * shape[axis] for axis in order]).transpose(np.argsort(order).tolist())
    return base[(*[slice(None, None, s) for s in steps], ...)][(*map(slice, shape), ...)]


@settings(max_examples=60)
@given(st.data())
def test_any_layouts_broadcast_as_in_numpy(data):
    shapes = strategies.mutually_broadcastable_shapes(num_shapes=2, max_dims=3, min_side=0)
    a, b = (data.draw(views(shape)) for shape in data.draw(shapes).input_shapes)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("CUBELET_DEVICE", "sim")
        assert_array_equal(blend(a, b), blended(a, b), strict=True)


def test_repeated_calls_follow_new_lengths_layouts_and_numbers():
    for n in (5, 6, 7, 40, 1, 0, 3, 300):
        a, b = integers(n, 7), integers(7)
        for x, y in ((a, b), (a, a[::-1]), (a, np.int32(n)), (a[:, :1], b)):
            assert_array_equal(blend(x, y), blended(x, y), strict=True)


def test_results_have_the_inputs_memory_order():
    a = np.asfortranarray(integers(5, 6, 7))
    assert blend(a, a).strides == a.strides
    assert blend(integers(7), a.transpose(1, 0, 2)).strides == a.transpose(1, 0, 2).strides
    assert blend(integers(5, 1), integers(6)).flags.c_contiguous


def test_types_are_inferred_as_in_a_kernel(monkeypatch):
    monkeypatch.setenv("CUBELET_DEVICE", "sim")
    single, half = np.float32([1.5, -2]), np.float16([1.5, -2])
    assert_array_equal(blend(single, 0.25), blended(single, 0.25), strict=True)
    assert_array_equal(blend(half, 0.25), blended(half, 0.25), strict=True)
    assert blend(single, np.float64(1)).dtype == np.float64
    assert blend(np.int8([1]), np.uint8([1])).dtype == np.int16
    assert_array_equal(blend(single, 0.25, dtype=cb.i16), np.int16([4, -1]), strict=True)
    assert_array_equal(blend([1, 5], (2, 2)), [3, 13], strict=True)
    scalar = blend(5, 2.0)
    assert type(scalar) is np.float64
    assert scalar == 13


def test_a_tuple_gives_several_results_and_parameters_keep_defaults_and_names():
    a = integers(9)
    for _ in range(3):
        quotient, is_exact = result = divide(a)
        assert type(result) is Parts
        assert_array_equal(quotient, a // 4, strict=True)
        assert_array_equal(is_exact, a % 4 == 0, strict=True)
    flags = np.zeros(9, bool)
    assert divide(b=3, a=a, out=(None, flags)).is_exact is flags
    assert_array_equal(flags, a % 3 == 0)


OVERLAPS = {
    "same": lambda x: (x[:30], x[30:], x[:30]),
    "ahead": lambda x: (x[:-1], x[1:], x[1:]),
    "reversed": lambda x: (x, x, x[::-1]),
    "broadcast": lambda x: (x, x[3:4], x),
    "interleaved": lambda x: (x[::2], x[1::2], x[::2]),
    "transposed": lambda x: (x[:49].reshape(7, 7), x[:7], x[:49].reshape(7, 7).T),
}


@pytest.mark.parametrize("parts", OVERLAPS.values(), ids=OVERLAPS)
def test_out_may_overlap_an_input(device, parts):
    host = integers(60)
    array = cb.asarray(host.copy(), device=device)
    a, b, out = parts(array)
    for _ in range(2):  # So that a dispatcher for arrays that are apart is on offer.
        blend(a, b, out=cb.empty_like(out))
    for _ in range(3):
        assert blend(a, b, out=out) is out
        x, y, expected = parts(host)
        expected[...] = blended(x, y)
        assert_array_equal(array.numpy(), host)


def test_out_may_be_wider_larger_or_byte_swapped():
    a = integers(4)
    wide, swapped = np.zeros((2, 4)), np.zeros(4, ">i4")
    assert blend(a, 2, out=wide) is wide
    assert blend(a.astype(">i4"), 2, out=(swapped,)) is swapped
    assert_array_equal(wide, [blended(a, 2)] * 2)
    assert_array_equal(swapped, blended(a, 2))
    assert_array_equal(blend(5, 2, out=np.zeros(2, int)), [13, 13])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda a: blend(a, a[:2]), ValueError, "broadcast"),
        (lambda a: blend(a), TypeError, "ufunc 'blend': missing a required argument: 'b'"),
        (lambda a: blend(a, a, out=np.zeros(1)), ValueError, "non-broadcastable output"),
        (lambda a: blend(a, 0.5, out=a), TypeError, "from f64 to out's i32"),
        (lambda a: blend(a, a, out=[0] * 4), TypeError, "out must be an array, not a list"),
        (lambda a: blend(a, a, out=np.broadcast_to(a, 4)), ValueError, "read-only"),
        (lambda a: divide(a, out=a), ValueError, "out must be 2 arrays"),
        (lambda a: blend(a, "text"), TypeError, "unsupported dtype"),
        (lambda a: blend(a, np.ma.array(a)), TypeError, "mask"),
        (lambda a: blend(a, cb.asarray(a, device="sim")), cb.DeviceError, "move them"),
        (lambda a: cb.ufunc(lambda v: None)(a), cb.KernelCompileError, "numbers, not None"),
        (lambda a: cb.ufunc(["f8(f8)"]), TypeError, "infers types"),
        (lambda a: cb.ufunc(fuse=0), TypeError, "fuse must be True or False"),
    ],
)
def test_a_bad_call_says_why_and_writes_nothing(call, error, message):
    a = integers(4)
    with pytest.raises(error, match=message):
        call(a)
    assert_array_equal(a, integers(4))


def test_a_changed_global_changes_the_values_and_their_type(monkeypatch):
    a = integers(5)
    for _ in range(3):
        assert_array_equal(shifted(a), a + 1, strict=True)
    monkeypatch.setitem(globals(), "OFFSET", 0.5)
    assert_array_equal(shifted(a), a + 0.5, strict=True)


def test_it_is_a_helper_in_kernels_and_maps(device):
    def constant():
        return blend(5, 2)

    @cb.kernel
    def use(x):
        x[cb.ABSOLUTE_POS] = blend(x[cb.ABSOLUTE_POS], 2) + constant()

    host = integers(20)
    array = cb.asarray(host.copy(), device=device)
    assert cb.max(cb.map(blend, array, array[::-1])).item() == blended(host, host[::-1]).max()
    fused = blend(cb.map(lambda v: v * v, array), array)
    assert_array_equal(fused.numpy(), blended(host * host, host))
    use.forall(20)(array)
    assert_array_equal(array.numpy(), blended(host, 2) + 13)


def test_in_a_kernel_it_is_called_on_each_element_of_an_array(device):
    @cb.ufunc
    def digits(n):
        count = 0
        while n != 0:
            n, count = abs(n) // 10, count + 1
        return count

    def use(x, out):
        i = 0
        out[i, :3] = blend(x[i, :3], b=x[i + 1, :3]) + divide(x[i, 3:6]).quotient
        out[i + 1] = digits(blend(x[i], 7))
        out[i, 3] = digits(x[i + 1]).sum()

    x, expected = integers(2, 100), np.zeros((2, 100), np.int32)
    expected[0, :3] = blended(x[0, :3], x[1, :3]) + x[0, 3:6] // 4
    expected[1] = [len(str(abs(n))) * (n != 0) for n in blended(x[0], 7)]
    expected[0, 3] = sum(len(str(abs(n))) for n in x[1] if n)
    assert_array_equal(run(device, cb.kernel(use).forall(1), x, np.zeros_like(x)), expected)


def test_complex_numbers_go_in_and_come_out(device):
    polar = cb.ufunc(lambda z, c: (z * z + c, abs(z)))
    host = np.complex64([1 + 2j, -3j, 0.5])
    for _ in range(3):
        square, size = polar(cb.asarray(host, device=device), 0.25j)
        assert_allclose(square.numpy(), host * host + 0.25j, rtol=1e-6, strict=True)
        assert_allclose(size.numpy(), abs(host), rtol=1e-6, strict=True)


def test_fuse_and_fastmath_reach_the_kernel():
    def residue(a, b):
        return a * a - b

    a = np.random.default_rng(0).random(64)
    assert not cb.ufunc(residue, fuse=False)(a, a * a).any()
    exact, relaxed = (cb.ufunc(lambda v: math.exp(v), fastmath=flag)(a) for flag in (False, True))
    assert_allclose(relaxed, np.exp(a), rtol=1e-13)
    assert (exact != relaxed).any()


@pytest.mark.core
def test_a_capture_repeats_it_with_its_results_and_copies(device):
    host = integers(16)
    array, number = cb.asarray(host.copy(), device=device), cb.full((), 2, cb.i32, device=device)
    with cb.capture() as graph:
        result = blend(array, number)
        blend(result[::-1], array[::-1], out=array)
        with pytest.raises(cb.CubeletError, match="DeviceArrays only"):
            blend(host, 2)
    assert_array_equal(array.numpy(), host)
    for value in (2, -7):
        number[...] = value
        graph.run()
        assert_array_equal(result.numpy(), blended(host, value))
        host = blended(blended(host, value), host)[::-1]
        assert_array_equal(array.numpy(), host)


def test_it_pickles_by_reference_and_by_value():
    assert pickle.loads(pickle.dumps(blend)) is blend
    cloudpickle = pytest.importorskip("cloudpickle")
    copy = cloudpickle.loads(cloudpickle.dumps(cb.ufunc(lambda v: v * v + 1, fuse=False)))
    assert_array_equal(copy(np.arange(3)), [1, 2, 5])


def test_tensors_and_jax_arrays_give_their_own_kind():
    torch, jnp = pytest.importorskip("torch"), pytest.importorskip("jax.numpy")
    host = integers(3, 5)
    tensor = torch.from_numpy(host)
    for _ in range(3):
        result = divide(tensor, host[0] | 1)
        assert type(result) is Parts
        assert torch.equal(result.quotient, torch.from_numpy(host // (host[0] | 1)))
        assert blend(tensor, 2, dtype=torch.bfloat16).dtype is torch.bfloat16
    out = torch.zeros(3, 5)
    assert blend(tensor, 2, out=out) is out
    assert_array_equal(out.numpy(), blended(host, 2))
    result = blend(jnp.asarray(host), np.int32(2))
    assert isinstance(result, jnp.ndarray)
    assert_array_equal(result, blended(host, 2))


def test_an_error_quotes_the_users_lines_and_no_others():
    @cb.ufunc
    def positive(a):
        assert a > 0
        return a

    with pytest.raises(cb.KernelAssertionError, match="in kernel 'positive'") as caught:
        positive(np.arange(3))
    assert "assert a > 0" in str(caught.value)
    assert "called from" not in str(caught.value)
