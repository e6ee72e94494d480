"""`DeviceArray`'s arithmetic and constructors give NumPy's values and types."""

import itertools
import operator

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import cubelet as cb

NAMES = ("add", "sub", "mul", "truediv", "floordiv", "mod", "pow")


def on(device, operand):
    is_array = isinstance(operand, np.ndarray)
    return cb.asarray(operand.copy(order="K"), device=device) if is_array else operand


@pytest.mark.parametrize("name", NAMES)
def test_each_operator_broadcasts_reflects_and_updates_in_place(device, name):
    forward, in_place = getattr(operator, name), getattr(operator, f"i{name}")
    a, b = np.float32([[1.5, 2, 7], [4, 0.25, 9]]), np.float32([2, 3, 0.75])
    for x, y in ((a, b), (a, 2), (1.25, a)):
        result = forward(on(device, x), on(device, y))
        assert result.device == device.device
        assert_allclose(result.numpy(), forward(x, y), rtol=1e-6, strict=True)
    array = on(device, a)
    assert in_place(array, on(device, b)) is array
    assert_allclose(array.numpy(), forward(a, b), rtol=1e-6)


@pytest.mark.parametrize("name", NAMES)
@pytest.mark.slow
def test_types_and_errors_are_numpys(name):
    function = getattr(operator, name)
    arrays = [np.array([1, 3, 100]).astype(t) for t in ("?", "i1", "u1", "u8", "f2", "f4")]
    pairs = [*itertools.combinations_with_replacement(arrays, 2)]
    pairs += itertools.product(arrays, (True, 2, -1, 300, 0.5))
    for x, y in pairs:
        try:
            with np.errstate(all="ignore"):
                # The ufunc, since `**` has short cuts whose types differ between NumPy's versions.
                expected = np.power(x, y) if name == "pow" else function(x, y)
        except (TypeError, OverflowError, ValueError) as error:
            with pytest.raises(type(error)):
                function(on("sim", x), on("sim", y))
        else:
            result = function(on("sim", x), on("sim", y)).numpy()
            assert_allclose(result, expected, rtol=1e-6, strict=True, err_msg=f"{x!r}, {y!r}")


def test_a_formula_of_arrays_and_a_reductions_result(device):
    host = np.float32([[1, -2, 3], [-4, 5, 9]])
    x = on(device, host)
    for _ in range(3):
        result = abs(-(x - cb.mean(x))) ** 0.5 + +x
        assert_allclose(result.numpy(), abs(host - host.mean()) ** 0.5 + host, rtol=1e-6)


def test_complex_arithmetic_has_numpys_values_and_types():
    z, x = np.complex64([[1 + 2j, -3j], [0.5, 2 - 1j]]), np.float32([2, 3])
    formulas = [
        lambda z, x: z * x - 1j / z,
        lambda z, x: abs(-z),
        lambda z, x: x * 2j + z**2 + z**0.5,
        lambda z, x: z @ z.astype(complex),
    ]
    for formula in formulas:
        result = formula(on("sim", z), on("sim", x)).numpy()
        assert_allclose(result, formula(z, x), rtol=1e-6, strict=True)


def test_in_place_forms_mind_views_overlap_and_types(device):
    host = np.arange(12, dtype=np.int32)
    array = on(device, host)
    for target in (host, array):
        target[1:] += target[:-1]
        target[::2] *= 3
        target -= target[5:6]
    assert_array_equal(array.numpy(), host)
    with pytest.raises(TypeError, match="same_kind"):
        array /= 2
    with pytest.raises(ValueError, match="non-broadcastable"):
        array[:1] += array
    with pytest.raises(cb.KernelAssertionError, match="negative integer powers"):
        (array**array).numpy()


def test_matrix_products_follow_numpys_shapes(device):
    rng = np.random.default_rng(0)
    for shapes in (((3, 5), (5, 6)), ((5,), (2, 5, 6)), ((2, 3, 5), (5,)), ((5,), (5,))):
        a, b = (rng.random(shape, np.float32) for shape in shapes)
        assert_allclose((on(device, a) @ on(device, b)).numpy(), a @ b, rtol=1e-5, strict=True)


def test_matrix_products_have_numpys_types_and_errors():
    a = np.arange(9).reshape(3, 3)
    for x in (a > 4, a.astype("i1") * 9, a.astype("f2"), a[:, :0] @ a[:0]):
        array = on("sim", x)
        assert_array_equal((array @ array).numpy(), x @ x, strict=True)
        array @= array
        assert_array_equal(array.numpy(), x @ x, strict=True)
    assert_array_equal((array[:, :0] @ array[:0]).numpy(), np.zeros((3, 3)))
    for other in (2, array[0, 0], array[:1]):
        with pytest.raises(ValueError, match="matmul"):
            array @ other


def test_numpy_computes_with_its_own_operands_and_comparisons_stay():
    host = np.float32([1, 2])
    array = on("sim", host)
    for result in (array + host, host + array, array * np.float32(2), np.float32(2) * array):
        assert type(result) is np.ndarray
        assert_array_equal(result, 2 * host)
    assert (array[1] == 2) is True
    with pytest.raises(TypeError):
        array + "text"


def test_astype_and_the_like_forms_keep_the_memory_order(device):
    host = np.asfortranarray(np.float32([[1.5, -2.5, 3], [4, 5, 6]]))
    array = on(device, host.T).T
    cast = array.astype(cb.i32)
    assert_array_equal(cast.numpy(), host.astype(np.int32), strict=True)
    assert array.astype("f4", copy=False) is array
    made = [cb.zeros_like(array), cb.ones_like(array), cb.full_like(host, 2, device=device)]
    for value, like in enumerate(made):
        assert_array_equal(like.numpy(), np.full_like(host, value), strict=True)
    for like in (cast, cb.empty_like(array), *made):
        assert (like.strides, like.device) == ((1, 2), device.device)
    assert_array_equal(cb.full_like(array, [1, 2, 3]).numpy(), [[1, 2, 3]] * 2)
    assert_array_equal(cb.ones_like(array, cb.i32, shape=2).numpy(), np.int32([1, 1]), strict=True)
    assert_array_equal(cb.ones((), device=device).numpy(), np.float32(1), strict=True)


def test_the_like_forms_take_arrays_that_no_kernel_could():
    for like in (np.ones((2, 3), ">f8").T, np.ma.masked_all((3, 2)), np.broadcast_to(1.0, (3, 2))):
        assert_array_equal(cb.zeros_like(like).numpy(), np.zeros((3, 2)), strict=True)


def test_repeated_arithmetic_keeps_no_array_alive():
    client = cb.client("sim", shared=False)
    for _ in range(3):
        x = cb.ones(100, device=client)
        x += x[::-1] * 2
    del x
    assert client.memory_usage().allocations == 0


def test_asarray_computes_a_map_with_the_values_of_each_call(device):
    host = np.float32([[1, 2, 3]])
    x = on(device, host)
    for scale in (2, 2, 2, 5, 2):
        inner = cb.map(lambda v, w: v * scale + w, x, x.T)  # noqa: B023
        result = cb.asarray(cb.map(lambda v, w: v - w, inner, 0.5))
        assert_array_equal(result.numpy(), host * scale + host.T - 0.5, strict=True)
    moved = cb.asarray(cb.map(abs, -host), cb.i32, device=device)
    assert moved.device == device.device
    assert_array_equal(moved.numpy(), host.astype(np.int32), strict=True)


def test_arithmetic_can_be_captured(device):
    x = cb.ones(4, device=device)
    with cb.capture() as graph:
        x += cb.ones_like(x) * cb.sum(x)
    graph.run(2)
    assert_array_equal(x.numpy(), [25] * 4)


def test_pytorchs_dtypes_and_devices_serve():
    torch = pytest.importorskip("torch")

    @cb.kernel
    def narrow(x: cb.Array[torch.float64], dtype):
        x[0] = dtype(x[0]) + x[0].astype(torch.int32)

    array = cb.zeros(2, torch.bfloat16, device=torch.device("cpu"))
    assert (array.dtype, array.device) == (cb.bf16, "cpu")
    assert (array + 1.5).dtype is cb.bf16
    assert array.astype(torch.bool).dtype is cb.bool_
    assert cb.sum(np.ones(3), dtype=torch.int16).dtype == np.int16
    assert cb.zeros_like(torch.ones(2, requires_grad=True)).dtype is cb.f32
    x = np.array([2.1])
    narrow.forall(1)(x, torch.float16)
    assert x[0] == np.float16(2.1) + np.float16(2)
    with pytest.raises(TypeError, match="qint8"):
        cb.zeros(2, torch.qint8)
    with pytest.raises(cb.DeviceError, match="unknown device 'meta'"):
        cb.zeros(2, device=torch.device("meta"))
