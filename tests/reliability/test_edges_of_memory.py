"""Kernels touch nothing outside their arrays, however those lie. A failure here is a crash."""

import pytest

from tests.devices import TEST_DEVICES
from tests.support import run_script

FENCED = """
import ctypes, mmap, sys
import numpy as np
import cubelet as cb

ROOM = 16 * mmap.PAGESIZE

def forbid(address):
    span = ctypes.c_void_p(address), ctypes.c_size_t(ROOM)
    if sys.platform == "win32":
        no_access, before = 1, ctypes.c_ulong()
        assert ctypes.windll.kernel32.VirtualProtect(*span, no_access, ctypes.byref(before))
    else:
        assert ctypes.CDLL(None).mprotect(*span, 0) == 0

def room():
    whole = np.frombuffer(mmap.mmap(-1, 3 * ROOM), np.uint8)
    for start in (0, 2 * ROOM):
        forbid(whole.ctypes.data + start)
    return whole[ROOM : 2 * ROOM]

def fenced(memory, length, dtype, at_end):
    elements = memory.view(dtype)
    return elements[len(elements) - length :] if at_end else elements[:length]
"""

PATTERNS = """
@cb.kernel(checked=sys.argv[1] == "checked")
def patterns(x, pairs, triples, where, forwards, backwards, mixed, total):
    i = cb.ABSOLUTE_POS
    n = len(x)
    if i < n:
        forwards[i] = x[i]
        backwards[n - 1 - i] = x[i]
        value = pairs[2 * i] + triples[i, 0] + triples[i, 2] + x[where[i]]
        if i > 0:
            value += x[i - 1]
        if i + 1 < n:
            value += x[i + 1]
        mixed[i] = value
    if i < 32:
        part = 0
        for k in range(i, n, 32):
            part += cb.i64(x[k])
        total[i] = part

rooms = [room() for _ in range(7)]
for dtype in (np.uint8, np.int16, np.float32, np.float64):
    for n in (1, 2, 3, 7, 15, 17, 31, 33, 63, 65, 127, 255, 257, 1001):
        for at_end in (False, True):
            lengths, types = (n, 2 * n - 1, 3 * n, n, n, n, n), [dtype] * 7
            types[3] = np.int32
            arrays = [fenced(*spec, at_end) for spec in zip(rooms, lengths, types)]
            for array in arrays:
                array[:] = np.arange(len(array)) % 11
            arrays[2] = arrays[2].reshape(n, 3)
            x, pairs, triples, where, forwards, backwards, mixed = arrays
            where[:] = np.arange(n)[::-1]
            forwards[:], total = 0, np.zeros(32, np.int64)
            patterns[-(-n // 64), 64](*arrays, total)
            padded = np.pad(x, 1)
            around = padded[2:] + padded[:-2]
            expected = pairs[::2] + triples[:, 0] + triples[:, 2] + x[::-1] + around
            assert (forwards == x).all() and (backwards == x[::-1]).all(), (dtype, n)
            assert (mixed == expected).all() and total.sum() == x.sum(), (dtype, n)
print("done")
"""

OVERRUNS = """
@cb.kernel
def shift(source, target, read_by, write_by):
    target[cb.ABSOLUTE_POS + write_by] = source[cb.ABSOLUTE_POS + read_by]

rooms = room(), room()
for dtype in (np.uint8, np.int16, np.float32, np.float64):
    for n in (1, 31, 32, 33, 256, 1001):
        for by in (1, -1, 32, -32, 2**31 - 1, -(2**31) + 1):
            source, target = (fenced(memory, n, dtype, by > 0) for memory in rooms)
            for shifts in ((by, 0), (0, by)):
                try:
                    shift.forall(n)(source, target, *shifts)
                except cb.KernelIndexError:
                    continue
                raise AssertionError((dtype, n, shifts))
print("done")
"""

ROWS = """
@cb.kernel(lanes=32)
def keep(image, marks, out):
    y, x = cb.grid_index()
    out[y, x] = image[y, x] + image[y, 0] if marks[y, x] else 0

memory, others = room(), room()
for dtype in (np.uint8, np.int16, np.float32):
    for width in (5, 31, 33, 70):
        for at_end in (False, True):
            image = fenced(memory, 150 * width, dtype, at_end).reshape(150, width)
            out = fenced(others, 150 * width, dtype, at_end).reshape(150, width)
            image[:] = np.arange(image.size).reshape(image.shape) % 11
            keep.forall(image.shape)(image, image != 3, out)
            assert (out == (image + image[:, :1]) * (image != 3)).all(), (dtype, width)
print("done")
"""

PICKS = """
@cb.kernel
def first_of_rest(x, out, k):
    i, j = cb.grid_index()
    if k < x.shape[1]:
        out[i, j] = (x[i, k:] * 2)[0]
    for _ in range(x.shape[1] - k):
        out[i, j] += (x[i, k:] * 3)[0]

x, out = fenced(room(), 64 * 70, np.float32, True).reshape(64, 70), np.zeros((64, 300), "f")
x[:] = np.arange(70)
first_of_rest.forall(out.shape)(x, out, 70)
assert not out.any()
first_of_rest.forall(out.shape)(x, out, 68)
assert (out == 68 * 8).all()
print("done")
"""

REDUCTIONS = """
memory = room()
for dtype in (np.uint8, np.float16, np.float32, np.float64):
    for n in (5, 31, 33, 127, 1001):
        for at_end in (False, True):
            x = fenced(memory, 7 * n, dtype, at_end)
            x[:] = np.arange(7 * n) % 3
            assert cb.argmax(x) == np.argmax(x)
            assert (cb.max(x.reshape(7, n), axis=0) == x.reshape(7, n).max(axis=0)).all()
print("done")
"""


@pytest.fixture(params=["cpu", "haswell"])
def target(request):
    entry = TEST_DEVICES[request.param]
    entry.prepare()
    return entry.environment


@pytest.mark.parametrize("mode", ["checked", "unchecked"])
def test_arrays_may_end_at_an_unmapped_page(target, mode):
    assert run_script(FENCED + PATTERNS, mode, env=target) == "done\n"


def test_an_overrun_onto_an_unmapped_page_is_an_error(target):
    assert run_script(FENCED + OVERRUNS, env=target) == "done\n"


def test_short_rows_under_a_mask_may_end_at_an_unmapped_page(target):
    assert run_script(FENCED + ROWS, env=target) == "done\n"


def test_an_element_of_an_empty_expression_is_not_loaded_ahead_of_its_guard(target):
    assert run_script(FENCED + PICKS, env=target) == "done\n"


def test_reductions_stay_within_their_input(target):
    assert run_script(FENCED + REDUCTIONS, env=target) == "done\n"


def test_arrays_past_31_bits():
    script = """
        import mmap
        import numpy as np
        import cubelet as cb

        @cb.kernel
        def find(x, found):
            if x[cb.ABSOLUTE_POS] != 0:
                cb.atomic_add(found, 0, cb.ABSOLUTE_POS)

        @cb.kernel
        def number(x):
            x[cb.ABSOLUTE_POS] = cb.ABSOLUTE_POS + 1

        # Pages of a private mapping that are only read all share one page of zeros.
        size = 2**31 + 4099
        private = {"flags": mmap.MAP_PRIVATE} if hasattr(mmap, "MAP_PRIVATE") else {}
        x = np.frombuffer(mmap.mmap(-1, size, **private), np.uint8)
        found = np.zeros(1, np.int64)
        for _ in range(3):  # These leave dispatchers, which must not take the long arrays.
            find.forall(100)(x[:100], found)
            number.forall(9)(np.zeros(90, np.uint8)[::10])
        x[[5, 2**31 - 1, 2**31, size - 1]] = 1
        find.forall(size)(x, found)
        assert found[0] == 5 + 2**31 - 1 + 2**31 + size - 1

        for view in (x[:: 2**28], x[:: -(2**28)]):
            number.forall(9)(view)
            assert view.tolist() == list(range(1, 10))
        try:
            number.forall(10)(view)
        except cb.KernelIndexError as error:
            print(error.message)
    """
    assert "index 9 is out of bounds" in run_script(script)
