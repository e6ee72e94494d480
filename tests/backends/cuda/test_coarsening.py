"""Elementwise kernels under `forall`, in which a thread takes several neighbouring units."""

import re

import numpy as np
import pytest

import cubelet as cb
from tests.backends.cuda.test_compiler import ptx_of
from tests.reductions.cases import put

RNG = np.random.default_rng(0)


@cb.kernel
def scale(x, by_row, by_column, out):
    i, j = cb.grid_index()
    out[i, j] += x[i, j] * by_row[i] + by_column[j] + j


def numbers(*shape, dtype=np.float32):
    return RNG.integers(0, 9, shape).astype(dtype)


def test_halves_are_loaded_and_stored_16_bytes_at_a_time():
    x, row = np.zeros((8, 64), cb.bf16.dtype), np.zeros(64, cb.bf16.dtype)
    ptx = ptx_of(scale.forall(x.shape).task(x, row, row, x.copy()))
    assert len(re.findall(r"ld\.global(\.nc)?\.v4\.[a-z]32", ptx)) == 3
    assert len(re.findall(r"st\.global\.v4\.[a-z]32", ptx)) == 1
    assert not re.search(r"(div|rem)\.[su]64", ptx)


def test_rows_of_any_width_pitch_and_start_get_each_element_once(gpu):
    cases = [
        (9, 1024, 1024, 0),
        (70, 40, 48, 0),
        (5, 301, 304, 0),
        (5, 301, 301, 0),
        (3, 64, 72, 1),
    ]
    for rows, width, pitch, start in cases:
        x, whole = numbers(rows, pitch, dtype=np.int16), numbers(rows, pitch)
        by_row, by_column, columns = numbers(rows), numbers(width), slice(start, start + width)
        out = cb.asarray(whole, device=gpu)
        vectors = [cb.asarray(vector, device=gpu) for vector in (by_row, by_column)]
        scale.forall((rows, width))(put(x[:, columns], gpu), *vectors, out[:, columns])
        whole[:, columns] += x[:, columns] * by_row[:, None] + by_column + np.arange(width)
        np.testing.assert_array_equal(out.numpy(), whole)


def test_elements_of_every_width_share_one_kernel(gpu):
    @cb.kernel
    def mix(flags, halves, doubles, small):
        i = cb.ABSOLUTE_POS
        doubles[i] += cb.where(flags[i], halves[i], 0)
        flags[i] = small[i] > 4
        halves[i] = small[i]
        small[i] = 7

    flags, halves = numbers(1000) > 3, numbers(1000, dtype=np.float16)
    doubles, small = numbers(1000, dtype=np.float64), numbers(1000, dtype=np.uint8)
    arrays = [cb.asarray(array, device=gpu) for array in (flags, halves, doubles, small)]
    assert "st.global.v" in ptx_of(mix.forall(1000).task(flags, halves, doubles, small))
    mix.forall(1000)(*arrays)
    for array, expected in zip(
        arrays, (small > 4, small, doubles + halves * flags, 7), strict=True
    ):
        np.testing.assert_array_equal(array.numpy(), expected)


def test_a_flat_launch_stops_at_its_size_and_reports_the_one_index_too_many(gpu):
    @cb.kernel
    def number(out):
        out[cb.ABSOLUTE_POS] = cb.ABSOLUTE_POS

    out = cb.full(2051, -1, cb.i32, device=gpu)
    for size in (1, 1023, 1024, 2050):
        number.forall(size)(out)
        assert out.numpy().tolist() == [*range(size), *[-1] * (2051 - size)]
    with pytest.raises(cb.KernelIndexError, match="2051"):
        number.forall(2052)(out)
        gpu.sync()


def test_kernels_that_only_begin_as_elementwise_ones_keep_their_meaning(gpu):
    @cb.kernel
    def ends_in_a_branch(x, y):
        i = cb.ABSOLUTE_POS
        x[i] = 1
        if i % 2:
            y[i] = 2
            return
        else:
            y[i] = 3
            return

    @cb.kernel
    def cuts_by_a_loaded_length(x, length, y):
        y[cb.ABSOLUTE_POS] += x[: length[0]][cb.ABSOLUTE_POS]

    x, y = (cb.zeros(64, cb.f32, device=gpu) for _ in range(2))
    ends_in_a_branch.forall(64)(x, y)
    cuts_by_a_loaded_length.forall(64)(x, cb.full(1, 64, cb.i32, device=gpu), y)
    assert y.numpy().tolist() == [4, 3] * 32
