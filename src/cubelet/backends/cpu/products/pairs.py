"""Put two `bf16` in each word, for a processor that multiplies and adds both in one instruction.

That instruction takes subnormals for zero. So the numbers are looked at on the way, and a block in
which one could arise is multiplied as `f32` instead.
"""

from __future__ import annotations

from functools import partial

from cubelet.backends.cpu.codegen.text import Operand, constant
from cubelet.backends.cpu.products.routines import Number, Routine, View
from cubelet.dtypes import f32

_LEAST_EXPONENT = 127 - 55
"""A `bf16` of this exponent is a multiple of 2^-62, so a sum of products is one of 2^-124."""


def pair_up(r: Routine, source: View, to: View, rows: Number, half: Number, lanes: int) -> Number:
    """Pair each element with that `half` further along its row. Gives whether all are safe.

    `source` holds the numbers as `f32`, in dense rows, and `half` is whole vectors.
    """
    is_safe = r.alloca("i1")
    r.invoke("pair_up", partial(_write, lanes), source, to, rows, half, is_safe)
    return Number(r, r.load(is_safe, "i1"))


def _write(lanes: int, r: Routine) -> None:
    source, to, rows, half, is_safe = r.view(f32), r.view(f32), r.index(), r.index(), r.pointer()
    least = r.variable(constant("i32", -1, lanes))
    with r.loop(rows) as i, r.loop(half, lanes) as j:
        words = [r.load(source.at(i, 0).skip(at).start, "i32", lanes) for at in (j, j + half)]
        pairs = r.binary("or", r.binary("lshr", words[0], 16), words[1])
        r.store(pairs, to.at(i, 0).skip(j).start)
        for word in words:
            # Without its sign and less one, a zero wraps round to the greatest of all.
            size = r.binary("sub", r.binary("shl", word, 1), 1)
            r.store(r.intrinsic("umin", r.load(least, "i32", lanes), size), least)
    small = r.compare("ult", r.load(least, "i32", lanes), (_LEAST_EXPONENT << 24) - 1)
    r.store(r.compare("eq", r.convert("bitcast", small, f"i{lanes}", 0), 0), is_safe)


def add_pairs(r: Routine, total: Operand, x: Operand, y: Operand) -> Operand:
    """`total` plus both products in each word."""
    halves = [r.convert("bitcast", words, "bfloat", 2 * words.lanes) for words in (x, y)]
    return r.call("llvm.x86.avx512bf16.dpbf16ps.512", total, total, *halves)
