"""Other libraries' arrays pass with no copy."""

import numpy as np
import pytest

import cubelet as cb
from cubelet.runtime.arguments.interop import import_array
from cubelet.runtime.memory import dlpack
from cubelet.runtime.memory.host import address_of, numpy_of_view


@cb.kernel
def twice(x, out):
    out[cb.grid_index()] = 2 * x[cb.grid_index()]


class Producer:
    """An array that offers only DLPack, with its start in `byte_offset`."""

    def __init__(self, array, offset=0):
        self.array, self.offset = array, offset

    def __dlpack_device__(self):
        return dlpack.CPU, 0

    def __dlpack__(self, **options):
        capsule = self.array.__dlpack__(**options)
        tensor, _ = dlpack.open_capsule(capsule)
        tensor.byte_offset, tensor.shape[0] = self.offset, 3
        return capsule


class OldProducer(Producer):
    def __dlpack__(self):
        return super().__dlpack__()


@pytest.mark.parametrize("producer", [Producer, OldProducer])
def test_a_dlpack_byte_offset_is_honoured(producer):
    x, out = np.arange(6, dtype=np.int32), np.zeros(3, np.int32)
    twice.forall(3)(producer(x, 8), producer(out))
    assert out.tolist() == [4, 6, 8]
    with pytest.raises(ValueError, match="misaligned"):
        twice.forall(3)(producer(x, 2), out)


def test_read_only_survives_dlpack_both_ways():
    x = np.zeros(3)
    x.flags.writeable = False
    with pytest.raises(ValueError, match="read-only"):
        twice.forall(3)(x, Producer(x))
    assert not np.from_dlpack(cb.asarray(x)).flags.writeable


def test_an_array_on_a_device_that_no_runtime_has_is_refused():
    class Elsewhere(Producer):
        def __dlpack_device__(self):
            return 8, 0  # Metal

    with pytest.raises(
        cb.DeviceError, match="no runtime here can use the memory of this Elsewhere"
    ):
        twice.forall(3)(Elsewhere(np.zeros(3)), np.zeros(3))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_tensors_are_used_in_place_and_come_back_in_kind(dtype):
    torch = pytest.importorskip("torch")
    x = torch.arange(12).reshape(3, 4).to(getattr(torch, dtype))
    out = torch.zeros(5, 3, dtype=x.dtype)
    twice.forall((4, 3))(x.T, out[1:])
    assert torch.equal(out[1:], 2 * x.T) and not out[0].any()
    back = import_array(x).in_kind(cb.asarray(x[1:]))
    assert (back.dtype, back.data_ptr(), back.shape) == (x.dtype, x[1:].data_ptr(), (2, 4))


def test_empty_0d_and_boolean_tensors_convert():
    torch = pytest.importorskip("torch")
    for tensor in (torch.zeros(0, 3), torch.tensor(2.5), torch.tensor([True, False]).expand(2, 2)):
        assert torch.equal(torch.from_dlpack(cb.asarray(tensor)), tensor)
    with pytest.raises(TypeError, match=r"unsupported dtype torch\.float8_e5m2"):
        cb.asarray(torch.zeros(1, dtype=torch.float8_e5m2))


def test_a_tensor_that_needs_a_gradient_is_refused_unless_gradients_are_off():
    torch = pytest.importorskip("torch")
    x, out = torch.ones(2, 2, requires_grad=True), torch.zeros(2, 2)
    with pytest.raises(ValueError, match=r"argument 'x': this tensor requires a gradient.*detach"):
        twice.forall((2, 2))(x, out)
    assert not out.any()
    with torch.no_grad():
        twice.forall((2, 2))(x, out)
    assert (out == 2).all()


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_jax_arrays_are_read_in_place_and_never_written(dtype):
    jnp = pytest.importorskip("jax.numpy")
    x = jnp.asarray(np.arange(12).reshape(2, 6), dtype)
    out = cb.empty(x.shape, x.dtype)
    assert address_of(numpy_of_view(cb.asarray(x)._view)) == x.unsafe_buffer_pointer()
    twice.forall(x.shape)(x, out)
    back = import_array(x).in_kind(out)
    assert type(back) is type(x) and back.dtype == x.dtype
    np.testing.assert_array_equal(np.asarray(back, float), 2 * np.asarray(x, float))
    with pytest.raises(ValueError, match="writes to 'out', which is read-only"):
        twice.forall(x.shape)(out, x)
