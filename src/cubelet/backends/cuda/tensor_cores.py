"""Which products go to the tensor cores, and the call of `tensor_cores.cuh` that each becomes."""

from __future__ import annotations

from collections.abc import Sequence
from functools import cache
from importlib import resources
from typing import NamedTuple

from cubelet.dtypes import DType, bf16, f16, f32, i8, u32
from cubelet.ir import Buffer, Product, Program, Space, accumulator_of
from cubelet.ir.rewrite import copy_program
from cubelet.passes.products import lower_products

_OLDEST_CAPABILITY = 80
_INSTRUCTIONS = {f16: "MmaF16", bf16: "MmaBf16", i8: "MmaI8", f32: "MmaTf32"}
_RESULT_WRITERS = {f16: "AsF16", bf16: "AsBf16"}
_WARP, _STAGED_STRIDE = 32, 20


class _WarpLayout(NamedTuple):
    """How warps share a tile. Each has 32 rows, and `width` columns."""

    warps_down: int
    warps_across: int
    width: int

    @property
    def staged_words(self) -> int:
        return (_WARP * self.warps_down + self.width * self.warps_across) * _STAGED_STRIDE


_LAYOUTS = (
    _WarpLayout(4, 2, 64),
    _WarpLayout(2, 2, 32),
    _WarpLayout(2, 1, 32),
    _WarpLayout(1, 1, 32),
)


@cache
def source() -> str:
    return resources.files(__package__).joinpath("tensor_cores.cuh").read_text("utf-8")


def exact_types(capability: int) -> frozenset[DType]:
    """The operands that tensor cores multiply with no loss."""
    return frozenset({f16, bf16, i8} if capability >= _OLDEST_CAPABILITY else ())


def prepare_products(program: Program, capability: int) -> Program:
    """A copy of `program` whose products have memory to stage tiles in, or else are spelt out."""
    types = exact_types(capability)
    if types and program.fastmath:
        types |= {f32}

    def suits(product: Product) -> bool:
        a, b = (buffer.type for buffer in product.buffers[:2])
        is_plain = a is b and product.accumulator is accumulator_of(a)
        return is_plain and a in types and program.units >= _WARP

    products = [s for s in program.statements() if isinstance(s, Product) and suits(s)]
    words = max((_layout(p, program.units).staged_words for p in products), default=0)
    staged = Buffer("staged tiles", u32, Space.SHARED, words, alignment=16)
    return lower_products(copy_program(program), lambda p: staged if suits(p) else None)


def _layout(product: Product, units: int, most_words: int | None = None) -> _WarpLayout:
    """The largest that the cube has warps for, unless the product would fill under half of it."""
    fitting = [
        layout
        for layout in _LAYOUTS
        if _WARP * layout.warps_down * layout.warps_across <= units
        and layout.staged_words <= (most_words or layout.staged_words)
    ]
    is_small = product.most_outputs < 64 * 128
    return fitting[1] if is_small and fitting[0] is _LAYOUTS[0] else fitting[0]


def call_of(product: Product, units: int, buffers: Sequence[str], args: Sequence[str]) -> str:
    """`buffers` and `args` are the names of the product's own."""
    mma = f"cb::{_INSTRUCTIONS[product.buffers[0].type]}"
    result, layout = product.buffers[2].type, _layout(product, units, product.buffers[3].length)
    a, b, out = (
        [f"{buffers[k]} + {args[3 + 3 * k]}", *args[4 + 3 * k : 6 + 3 * k]] for k in range(3)
    )
    matrices = [
        f"{{(const {mma}::Bits*)({a[0]}), {a[1]}, {a[2]}}}",
        f"{{(const {mma}::Bits*)({b[0]}), {b[2]}, {b[1]}}}",
        f"{{{', '.join(out)}}}",
    ]
    types = [mma, f"cb::{_RESULT_WRITERS.get(result, 'AsNumber')}", *map(str, layout), result.name]
    arguments = [buffers[3], *args[:3], *matrices, args[-1]]
    return f"cb::cube_matmul<{', '.join(types)}>({', '.join(arguments)});"
