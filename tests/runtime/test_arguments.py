"""What a kernel can be passed, and what makes it compile again."""

from __future__ import annotations

import enum
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pytest

import cubelet as cb
from cubelet.dtypes import ELEMENT_TYPES
from tests.support import needs, run


@cb.kernel
def copy(x, out):
    out[cb.grid_index()] = x[cb.grid_index()]


@cb.kernel
def put(value, out):
    out[0] = value


@cb.kernel
def put_all(values, outs):
    for value, out in zip(values, outs):  # noqa: B905
        out[0] = value


@cb.kernel
def typed(
    a: cb.f32, n: cb.u8, x: cb.Array[cb.f32], bias: cb.f16 | None = None, *, flag: bool = True
):
    if flag:
        x[0] = a * n
    if bias is not None:
        x[0] += bias


@cb.kernel
def constant(value: cb.Comptime[object]):
    pass


def identity_of(kernel, *args):
    return kernel.forall(1).task(*args).id


LAYOUTS = {
    "reversed": lambda x: x[::-1, ::-2],
    "transposed": lambda x: x.T,
    "broadcast": lambda x: np.broadcast_to(x[2], (3, 6)),
    "points": lambda x: x.reshape(-1, 3),
    "one row": lambda x: x[1:2],
    "empty": lambda x: x[:0],
    "0-d": lambda x: x[1, 2, ...],
    "windows": lambda x: np.lib.stride_tricks.sliding_window_view(x[0], 3),
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_an_array_of_any_layout_is_read_where_it_lies(device, layout):
    x = LAYOUTS[layout](np.arange(24, dtype=np.int32).reshape(4, 6))
    out = run(device, copy.forall(x.shape), x, np.zeros(x.shape, np.int32))
    np.testing.assert_array_equal(out, x)


def test_a_memory_mapped_file_is_written_in_place(tmp_path):
    mapped = np.memmap(tmp_path / "data", np.int32, "w+", shape=(2, 5))
    copy.forall((2, 5))(np.full((2, 5), 7, np.int32), mapped)
    mapped.flush()
    assert np.fromfile(tmp_path / "data", np.int32).tolist() == [7] * 10


@pytest.mark.core
def test_a_scalar_of_every_real_type_arrives_exactly(device):
    types = [t for t in ELEMENT_TYPES if t in device.properties.element_types]
    for extreme in ("min", "max"):
        values = tuple(t(getattr(t, extreme)) for t in types)
        outs = tuple(np.zeros(1, t) for t in types)
        run(device, put_all.forall(1), values, outs)
        assert tuple(out[0] for out in outs) == values


def test_python_numbers_keep_their_precision(device):
    needs(device, cb.f64)
    assert run(device, put.forall(1), 0.1, np.zeros(1))[0] == 0.1
    assert run(device, put.forall(1), -(2**31) + 1, np.zeros(1))[0] == -(2**31) + 1


def test_an_int_past_32_bits_arrives_or_is_refused(device):
    if device.target.index_bits == 64:
        assert run(device, put.forall(1), -(2**63), np.zeros(1, np.int64))[0] == -(2**63)
    with pytest.raises(OverflowError):
        run(device, put.forall(1), 2 ** (device.target.index_bits - 1), np.zeros(1, np.int32))


def test_keywords_defaults_and_none(device):
    x = np.zeros(1, np.float32)
    assert run(device, typed.forall(1), 1.5, x=x, n=np.int64(2))[0] == 3
    assert run(device, typed.forall(1), 2, 2, x, 0.5, flag=False)[0] == 3.5


X = np.zeros(1, np.float32)


@pytest.mark.parametrize(
    ("args", "error", "message"),
    [
        (("1", 1, X), TypeError, "'a': expected a number"),
        ((1j, 1, X), TypeError, "'a': expected a number"),
        ((1e39, 1, X), OverflowError, "'a'.* does not fit f32"),
        ((1, 1.0, X), TypeError, "'n': expected an integer"),
        ((1, 256, X), OverflowError, "'n': 256 does not fit u8"),
        ((1, 1, X, 7e4), OverflowError, "'bias'.* does not fit f16"),
        ((1, 1, np.zeros(1)), TypeError, "'x': expected an array of f32, not of f64"),
        ((1, 1, [0.0]), TypeError, "'x': expected an array, not a list"),
        ((1, 1, np.float32(0)), TypeError, "'x': expected an array"),
        ((1, 1, None), TypeError, "'x': expected an array"),
        ((1, 1, X.astype(">f4")), TypeError, "'x'.*byte order"),
        ((1, 1, X.astype("U4")), TypeError, "'x': unsupported dtype <U4"),
        ((1, 1, np.ma.zeros(1, np.float32)), TypeError, "'x'.*mask"),
        ((1, 1, np.zeros(9, np.uint8)[1:].view(np.float32)), ValueError, "'x'.*misaligned"),
        ((1, 1, np.zeros(2, "f4,u1")["f0"]), ValueError, "'x'.*misaligned"),
        ((1, 1, np.broadcast_to(X, 1)), ValueError, "writes to 'x', which is read-only"),
        ((1, 1), TypeError, "missing a required argument: 'x'"),
        ((1, 1, X, None, True), TypeError, "too many positional"),
    ],
)
def test_a_bad_argument_is_named_before_anything_runs(args, error, message):
    typed.forall(1)(1, 1, np.zeros(1, np.float32))
    with pytest.raises(error, match=f"kernel 'typed'.*{message}"):
        typed.forall(1)(*args)
    assert X[0] == 0


def test_an_unknown_type_says_how_to_pass_it():
    with pytest.raises(TypeError, match=r"'value': cannot pass a set.*@cb.launch_arg"):
        put.forall(1)({1}, X)
    with pytest.raises(TypeError, match="'value': a compile-time value must be hashable"):
        constant.forall(1)([1])


def test_arguments_may_not_nest_without_limit():
    nested = 1
    for _ in range(5000):
        nested = (nested,)
    for launch in (lambda: put.forall(1)(nested, X), lambda: constant.forall(1)(nested)):
        with pytest.raises(cb.KernelCompileError, match="64"):
            launch()


class Point(NamedTuple):
    x: cb.f32
    y: cb.f32

    @property
    def total(self):
        return self.x + self.y


class Mode(enum.IntEnum):
    ADD = 0
    SUBTRACT = 1


@dataclass
class Scene:
    points: tuple
    repeats: cb.Comptime[int]
    out: cb.Array[cb.f32]

    def weight(self):
        return sum([point.total for point in self.points]) * len([0] * self.repeats)


def test_structs_and_compile_time_values_arrive_whole(device):
    @cb.kernel
    def weigh(scene, mode, name, dtype, function):
        weight = function(scene.weight())
        scene.out[0] = dtype(weight if mode is Mode.ADD else -weight) + len(name)

    scene = Scene((Point(1, 2), Point(3, 4.25)), 3, np.zeros(1, np.float32))
    for mode, dtype, expected in ((Mode.ADD, cb.f32, 33.75), (Mode.SUBTRACT, np.dtype("i4"), -29)):
        assert (
            run(device, weigh.forall(1), scene, mode, "ab", dtype, lambda w: w + 1)[0] == expected
        )


def test_a_bad_field_is_named():
    with pytest.raises(TypeError, match="argument 'value': field 'points': field 'y': expected"):
        put.forall(1)(Scene((Point(1, "2"),), 1, X), X)


def test_compile_time_values_differ_by_type_and_bits():
    values = [1, 1.0, True, np.float32(1), 0.0, -0.0, (1,), (1.0,), Mode.SUBTRACT, "1", None]
    assert len({identity_of(constant, value) for value in values}) == len(values)
    assert identity_of(constant, float("nan")) == identity_of(constant, float("nan"))


def test_a_lambda_is_the_same_only_while_it_captures_the_same():
    def adding(amount):
        return lambda v: v + amount

    ids = [identity_of(constant, adding(amount)) for amount in (1, 1, 2, 1.0)]
    assert ids[0] == ids[1] and len(set(ids)) == 3


def test_only_types_and_layout_specialise():
    x = np.zeros((50, 60), np.float32)
    same = [(1.0, x), (2.5, x[:7, :9]), (-0.0, x[::-2, 1:]), (1.0, cb.asarray(x, device="sim"))]
    assert len({identity_of(put, *args) for args in same}) == 1
    others = [(1.0, x), (1, x), (True, x), (1.0, x.T), (1.0, x[0]), (1.0, x.astype(float))]
    assert len({identity_of(put, *args) for args in others}) == len(others)


def test_the_hundredth_specialisation_warns_once(recwarn):
    @cb.kernel
    def tagged(tag: cb.Comptime[int], x):
        pass

    x = cb.empty(1, device="sim")
    for tag in range(120):
        tagged.forall(1)(tag, x)
        assert len(recwarn) == (tag >= 99)
    assert "'tagged' has been specialised 100 times" in str(recwarn[0].message)
    assert recwarn[0].filename == __file__


def test_a_vectorized_array_is_passed_as_vectors(device):
    @cb.kernel
    def sums(x: cb.Array[cb.Vector[cb.f32, 4]], out):
        out[cb.grid_index()] = x[cb.grid_index()].sum()

    x = np.arange(27, dtype=np.float32).reshape(3, 9)[:, 1:]
    out = run(device, sums.forall((3, 2)), cb.vectorized(x, 4), np.zeros((3, 2), np.float32))
    np.testing.assert_array_equal(out, x.reshape(3, 2, 4).sum(axis=2))
    with pytest.raises(TypeError, match=r"of Vector\[f32, 4\], not of Vector\[f32, 2\]"):
        sums.forall(1)(cb.vectorized(x, 2), out)


@pytest.mark.parametrize(
    ("x", "size", "message"),
    [
        (np.zeros(6), 3, "must be one of"),
        (np.zeros(6), 4, "not a multiple of 4"),
        (np.zeros(()), 1, "not a multiple"),
        (np.zeros(8)[::2], 2, "stride 1"),
    ],
)
def test_vectors_need_a_fitting_length_and_layout(x, size, message):
    with pytest.raises(ValueError, match=message):
        cb.vectorized(x, size)


class Polynomial:
    def __init__(self, coefficients, unused, at):
        self.coefficients, self.unused, self.at = coefficients, unused, at


@cb.launch_arg(Polynomial)
class PolynomialArg:
    """It expands its parts out of order, and leaves one out."""

    def register(self, value, launcher):
        parts = [launcher.register(part) for part in vars(value).values()]
        return parts[2], parts[0], len(value.coefficients)

    def expand(self, compilation_arg, builder):
        at, coefficients, terms = compilation_arg
        at, coefficients = builder.expand(at), builder.expand(coefficients)
        return sum(coefficients[k] * at**k for k in range(terms))


def test_a_users_type_expands_through_its_launch_arg(device):
    class Derived(Polynomial):
        pass

    def polynomial(cls, coefficients, at):
        return cls(cb.asarray(coefficients, cb.f32, device=device), 99, at)

    outs = (np.zeros(1, np.float32), np.zeros(1, np.float32))
    values = (polynomial(Polynomial, [1, 2], 3.0), polynomial(Derived, [1, 2, 3], 2.0))
    run(device, put_all.forall(1), values, outs)
    assert (outs[0][0], outs[1][0]) == (7, 17)
    assert identity_of(put, values[0], X) == identity_of(
        put, polynomial(Polynomial, [5, 6], 0.0), X
    )


def test_a_faulty_launch_arg_is_named():
    class Thing:
        pass

    with pytest.raises(TypeError, match="needs the methods"):
        cb.launch_arg(Thing)(Thing)

    @cb.launch_arg(Thing)
    class ThingArg(PolynomialArg):
        def register(self, value, launcher):
            return []

    with pytest.raises(TypeError, match=r"ThingArg\.register must return a hashable"):
        put.forall(1)(Thing(), X)


class Span(NamedTuple):
    low: int
    high: int


def test_a_struct_annotation_names_the_parameter_that_lacks_its_fields():
    @dataclass
    class Alike:
        low: int
        high: int

    @cb.kernel
    def width(span: Span, out):
        out[0] = span.high - span.low

    out = np.zeros(1)
    for span in (Span(1, 4), Span(1, 5), Span(1, 6), Alike(2, 9)):
        width.forall(1)(span, out)
        assert out[0] == span.high - span.low
    for wrong in ((1, 4), 3, out):
        with pytest.raises(TypeError, match="'span': expected a struct with the fields low, high"):
            width.forall(1)(wrong, out)
