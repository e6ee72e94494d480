"""Launches with ThreadSanitizer watching the pool's own code: `test_ordering.py` runs this.

The sanitizer reports two accesses that the declared orderings leave unordered, whether or not this
processor would ever reorder them. llvmlite lacks its pass, so the calls are put into the text here.
Orderings that are named as arguments are treated as `monotonic`.
"""

import ctypes
import re
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import cubelet as cb
from cubelet.backends.cpu import llvm

DECLARATIONS = """
declare void @__tsan_read_range(ptr, i64)
declare void @__tsan_write_range(ptr, i64)
declare void @__tsan_acquire(ptr)
declare void @__tsan_release(ptr)
"""
PLAIN = re.compile(r"(load|store) (<\d+ x \w+>|\w+).*, ptr ([%@][\w.]+)")
ATOMIC = re.compile(r"(?:load atomic|store atomic.*,|atomicrmw|cmpxchg).*? ptr ([%@][\w.]+)")


def instrumented(line, ignored):
    assert not line.lstrip().startswith("fence"), "ThreadSanitizer does not understand fences"
    if access := ATOMIC.search(line):
        words, place = set(re.findall(r"\w+", line)) - ignored, access[1]
        if words & {"release", "acq_rel", "seq_cst"}:
            yield f"call void @__tsan_release(ptr {place})"
        yield line
        if words & {"acquire", "acq_rel", "seq_cst"}:
            yield f"call void @__tsan_acquire(ptr {place})"
        return
    if access := PLAIN.search(line):
        kind, type, place = access.groups()
        size = f"ptrtoint (ptr getelementptr ({type}, ptr null, i64 1) to i64)"
        verb = "read" if kind == "load" else "write"
        yield f"call void @__tsan_{verb}_range(ptr {place}, i64 {size})"
    yield line


def instrument(text, ignored):
    lines = (new for line in text.splitlines() for new in instrumented(line, ignored))
    return DECLARATIONS + "\n".join(lines)


def touch(array):
    """Tell the sanitizer of a write by NumPy, which it cannot see."""
    ctypes.CDLL(None)["__tsan_write_range"](
        ctypes.c_void_p(array.ctypes.data), ctypes.c_size_t(array.nbytes)
    )


@cb.kernel
def count(x, out, turns):
    i = cb.ABSOLUTE_POS
    for _ in range(turns):
        out[i] += x[i]


def launch_many():
    """Workers are new, spinning, asleep and waited for, and several of them meet a fault."""
    x, out = np.ones(1 << 12, np.int32), np.zeros(1 << 12, np.int32)
    for number in range(60):
        turns = (1, 4, 40)[number % 3]
        out[:] = 0
        touch(x), touch(out)
        if number % 5:
            count.forall(x.size)(x, out, turns)
            assert (out == turns).all()
        else:
            try:
                count.forall(3 * x.size)(x, out, turns)
            except cb.KernelIndexError as error:
                assert f"index {x.size} " in error.message
            else:
                raise AssertionError("the fault was lost")
        touch(x), touch(out)
        if number % 4 == 0:
            time.sleep(0.002)


def main(ignored):
    compile_text = llvm.object_code
    llvm.object_code = lambda text, machine, *_: compile_text(instrument(text, ignored), machine, 0)
    cb.set_num_threads(3)
    launch_many()
    with ThreadPoolExecutor(2) as callers:
        for caller in [callers.submit(launch_many) for _ in range(2)]:
            caller.result()


if __name__ == "__main__":
    main(set(sys.argv[1:]))
