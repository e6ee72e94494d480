"""Random inputs, NumPy's answers for them in float64, and devices that `sim` can pose as."""

import dataclasses
import functools
import warnings

import ml_dtypes
import numpy as np
import pytest
import scipy.special

import cubelet as cb
from cubelet.backends.sim.runtime import SimRuntime
from cubelet.runtime import TargetProperties
from cubelet.runtime.memory.host import numpy_of_view, view_of_numpy

BF16 = np.dtype(ml_dtypes.bfloat16)
FLOATS = [np.dtype("f2"), BF16, np.dtype("f4"), np.dtype("f8")]
DTYPES = [*FLOATS, *map(np.dtype, ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8"])]
STRATEGIES = [None, "unit", "plane", "cube", "split"]

ARGS = ["argmin", "argmax", "nanargmin", "nanargmax"]
SPREADS = ["var", "std", "nanvar", "nanstd"]
EXACT = ["min", "max", "nanmin", "nanmax", "max_abs", "any", "all", "count_nonzero", *ARGS]
ROUNDED = ["sum", "nansum", "prod", "mean", "nanmean", "logsumexp", *SPREADS]
SCANS = ["cumsum", "cumprod", "cummin", "cummax"]
OPERATIONS = [*EXACT, *ROUNDED, *SCANS, "topk"]


@functools.cache
def posing_sim(kind):
    """`sim` with a CPU's routines, which it checks for races, or as another kind of GPU."""
    target, limits = {
        "threads": (TargetProperties(planes_run_in_turn=True, load_bytes=0), {}),
        "narrow planes": (TargetProperties(plane_dim_min=8, plane_dim_max=8), {}),
        "large GPU": (TargetProperties(), {"processors": 132}),
        "small": (TargetProperties(), {"max_buffer_size": 12_000, "has_plane_ops": False}),
    }[kind]

    class Posing(SimRuntime):
        def target_properties(self):
            return target

    runtime = Posing()
    client = runtime.client(runtime.enumerate_all_devices()[0])
    client.properties = dataclasses.replace(client.properties, **limits)
    return client


def put(x, device):
    """A copy on the device that has the same strides and alignment."""
    view = view_of_numpy(x)
    lead = view.memory.handle % 16
    block = cb.empty(-(-(lead + view.memory.size) // 16) * 16, cb.u8, device=device)
    span = dataclasses.replace(view, offset=0, dtype=cb.u8, shape=(view.memory.size,), strides=(1,))
    block.client.write(block[lead : lead + view.memory.size]._view, numpy_of_view(span))
    moved = dataclasses.replace(view, memory=block._view.memory, offset=lead + view.offset)
    return cb.DeviceArray(block.client, moved)


def has(device, dtype):
    return cb.dtypes.as_dtype(dtype) in cb.client(device).properties.element_types


def is_float(dtype):
    return dtype in FLOATS


def draw_shape(rng, size):
    rank = rng.choice([1, 2, 2, 2, 3, 3, 4])
    shares = rng.dirichlet(np.full(rank, 0.7))
    return tuple(max(round(rng.uniform(30, size) ** share), rng.integers(1, 4)) for share in shares)


def draw_view(rng, shape, dtype):
    """An array to fill, and a view of it with the given shape."""
    if rng.random() < 0.3:
        base = np.empty(shape, dtype)
        return base, base
    order = rng.permutation(len(shape)) if rng.random() < 0.5 else np.arange(len(shape))
    steps = rng.choice([1, 1, 1, 1, 1, -1, 2, -3, 5], len(shape))
    margins = rng.choice([0, 0, 1], len(shape))
    extents = [1 if rng.random() < 0.07 else shape[axis] for axis in order]
    base = np.empty(
        [n * abs(s) + m for n, s, m in zip(extents, steps, margins, strict=True)], dtype
    )
    view = base[tuple(slice(m, None) for m in margins)][tuple(slice(None, None, s) for s in steps)]
    return base, np.broadcast_to(view.transpose(np.argsort(order)), shape)


def fill(rng, base, name, flavour):
    """`flavour` 0 is plain numbers, 1 has many ties, and 2 has the type's most awkward values."""
    dtype, shape = base.dtype, base.shape
    if dtype.kind == "b":
        base[...] = rng.random(shape) < [0.5, 0.01, 0.99][flavour]
    elif not is_float(dtype):
        info = np.iinfo(dtype)
        base[...] = rng.integers(info.min, info.max, shape, dtype, endpoint=True)
        if flavour:
            values = [0, 1, 3] if flavour == 1 else [info.min, info.min, info.max]
            base[...] = rng.choice(np.array(values, dtype), shape)
    else:
        values = rng.normal(0, 3, shape) if flavour != 1 else rng.choice([-1, -0.0, 0, 2], shape)
        if "prod" in name and flavour != 1:
            values = np.sign(values) * np.exp(values / 200)
        if flavour == 2:
            rare = rng.random(shape) < rng.choice([2 / max(base.size, 1), 0.02, 0.9])
            values = np.where(rare, rng.choice([np.nan, np.nan, np.inf, -np.inf], shape), values)
        base[...] = values


def draw_axis(rng, name, rank):
    one = int(rng.integers(-rank, rank))
    if name == "topk" or rng.random() < 0.55:
        return one
    if name in ARGS or name in SCANS or rng.random() < 0.4:
        return None
    return tuple(int(axis) for axis in rng.permutation(rank)[: rng.integers(0, rank + 1)])


def topk_indices(x, k, axis, largest):
    """By a stable sort, in which NumPy puts NaN last."""
    wide = x.astype(np.float64) if is_float(x.dtype) else x
    if largest:
        reverse = np.argsort(np.flip(wide, axis), axis, kind="stable")
        return (x.shape[axis] - 1 - np.flip(reverse, axis)).take(range(k), axis)
    return np.argsort(wide, axis, kind="stable").take(range(k), axis)


def reference(name, x, axis=None, **options):
    """NumPy's answer, computed from float64 and left in it, and the dtype that NumPy gives."""
    wide = x.astype(np.float64) if is_float(x.dtype) else x
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        if name == "max_abs":
            size = np.abs(wide)
            size = size.view(f"u{x.itemsize}") if x.dtype.kind == "i" else size
            result = np.max(size, axis, **options)
        elif name == "logsumexp":
            result = scipy.special.logsumexp(wide.astype(np.float64), axis, **options)
        elif name in ("cummin", "cummax"):
            ufunc = np.minimum if name == "cummin" else np.maximum
            result = ufunc.accumulate(wide.ravel() if axis is None else wide, axis or 0)
        else:
            result = getattr(np, name)(wide, axis, **options)
    result = np.asarray(result)
    return result, x.dtype if is_float(x.dtype) and result.dtype == np.float64 else result.dtype


def assert_agrees(name, actual, x, axis, **options):
    expected, dtype = reference(name, x, axis, **options)
    if dtype == np.int64 and not has(actual.client, dtype):
        dtype = np.dtype(np.int32)
    actual = actual.numpy()
    assert (actual.dtype, actual.shape) == (dtype, expected.shape)
    if not is_float(dtype) or name in (*EXACT, "cummin", "cummax"):
        np.testing.assert_array_equal(actual.astype(expected.dtype), expected)
        return
    info = ml_dtypes.finfo(dtype)
    precision = 1e-12 if dtype == np.float64 else 1e-5
    size = np.nan_to_num(np.abs(x.astype(np.float64)), posinf=0)
    scale = np.abs(expected) * (30 if "prod" in name else 3) + (name == "logsumexp")
    if "sum" in name or "mean" in name:
        scale = reference(name.removeprefix("nan"), size, axis, **options)[0]
    elif name in SPREADS and x.itemsize == 8 and not is_float(x.dtype):
        scale = scale + size.max() ** (2 if "var" in name else 1)  # NumPy's own mean is rounded.
    with np.errstate(all="ignore"):
        actual, rounded = actual.astype(np.float64), expected.astype(dtype).astype(np.float64)
        allowed = precision * scale + float(info.eps) * np.abs(expected) + float(info.tiny)
        right = (np.isfinite(expected) & (abs(actual - expected) <= allowed)) | (actual == rounded)
    right |= np.isnan(actual) & np.isnan(expected)
    assert right.all(), f"{actual[~right][:5]} is not {expected[~right][:5]}"


def check(name, x, device, axis, strategy=None, **options):
    function = getattr(cb, name)
    if name == "topk":
        values, indices = function(put(x, device), axis=axis, strategy=strategy, **options)
        expected = topk_indices(x, options["k"], axis, options["largest"])
        np.testing.assert_array_equal(indices.numpy(), expected)
        chosen = np.take_along_axis(x, expected, axis)
        assert values.dtype == x.dtype
        numbers = ~np.isnan(chosen.astype(np.float64))
        assert values.numpy()[numbers].tobytes() == chosen[numbers].tobytes()
        assert np.isnan(values.numpy()[~numbers].astype(np.float64)).all()
    elif name.startswith("nanarg") and np.isnan(x.astype(np.float64)).all(axis).any():
        with pytest.raises(ValueError, match="All-NaN slice encountered"):
            function(put(x, device), axis, strategy=strategy, **options)
    else:
        actual = function(put(x, device), axis, strategy=strategy, **options)
        assert_agrees(name, actual, x, axis, **options)


def check_random_case(rng, name, device, strategy, size=6000):
    """One layout, so one set of kernels, with three kinds of values."""
    properties = cb.client(device).properties
    if strategy == "plane" and not properties.has_plane_ops:
        strategy = "cube"
    dtypes = DTYPES + FLOATS * 2
    if not has(device, np.float64):
        dtypes = [t for t in dtypes if t.itemsize < 8 and (is_float(t) or name in (*EXACT, "topk"))]
    shape, dtype = draw_shape(rng, size), dtypes[rng.integers(len(dtypes))]
    base, x = draw_view(rng, shape, dtype)
    axis, options = draw_axis(rng, name, len(shape)), {}
    if name == "topk":
        k = min(int(rng.choice([1, 2, 3, 8, 9, 40, 300, 10**6])), shape[axis])
        options = {"k": k, "largest": bool(rng.integers(2))}
    elif name not in SCANS:
        options = {"keepdims": bool(rng.integers(2))}
    if name in SPREADS:
        options["ddof"] = int(rng.integers(2))
    for flavour in range(3):
        fill(rng, base, name, flavour)
        try:
            check(name, x, device, axis, strategy, **options)
        except Exception as error:
            error.add_note(
                f"{name} {dtype} {shape} {x.strides} {axis=} {strategy=} {options} {flavour=}"
            )
            raise
