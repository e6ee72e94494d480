"""`cube_matmul` on `cpu`. A cube is one thread, so it is a call of an ordinary blocked routine.

`blocking.py` cuts the product to suit the caches, `tiles.py` holds its sums in registers, and
`copies.py` packs and converts its operands. `pairs.py` is a quicker way for `bf16`.
"""

from __future__ import annotations

from cubelet.backends.cpu.abi import CpuFeatures
from cubelet.backends.cpu.codegen.plane import Plane
from cubelet.backends.cpu.products.blocking import WORKSPACE_BYTES, Blocking
from cubelet.backends.cpu.products.pairs import PairedBlocking
from cubelet.backends.cpu.products.routines import MatrixView, Routine
from cubelet.backends.cpu.products.tiles import Tiles
from cubelet.dtypes import bf16, f16, f32, f64, u8
from cubelet.ir import Buffer, Product, Program, Space
from cubelet.ir.rewrite import copy_program
from cubelet.passes.products import lower_products


def prepare_products(program: Program, features: CpuFeatures) -> Program:
    """A copy of `program` whose products have memory to pack into, or else are spelt out."""
    workspace = Buffer("workspace", u8, Space.SHARED, WORKSPACE_BYTES)

    def workspace_of(product: Product) -> Buffer | None:
        # These conversions have no instruction, so they are left to `stdlib`.
        types = [buffer.type for buffer in product.buffers]
        if f16 in types and not features.has_half_conversion:
            return None
        return None if types[2].is_half and f64 in types else workspace

    return lower_products(copy_program(program), workspace_of)


def emit_product(plane: Plane, product: Product) -> None:
    asm, types = plane.asm, [matrix.buffer.type for matrix in product.matrices]
    *numbers, adds = map(plane.scalar, product.args)
    pointers = [plane.pointers[buffer] for buffer in product.buffers]
    # Each product has a routine of its own, so that LLVM folds its constants into it.
    routine = Routine(asm, asm.label("product"))
    a, b, out, workspace = (routine.pointer() for _ in pointers)
    rows, columns, depth = (routine.index() for _ in range(3))
    views = []
    for start, dtype in zip((a, b, out), types, strict=True):
        offset, down, across = (routine.index() for _ in range(3))
        views.append(MatrixView(start, dtype, down, across).skip(offset))
    tiles = Tiles(product.accumulator, plane.features, plane.program.fuse)
    can_pair = plane.features.has_bf16_pairs and tiles.fuses and tiles.dtype is f32
    blocking = PairedBlocking if can_pair and types[0] is types[1] is bf16 else Blocking
    blocking(routine, tiles, workspace).product(views, rows, columns, depth, routine.flag())
    routine.close()
    asm.emit(f"call void @{routine.name}({', '.join(map(str, [*pointers, *numbers, adds]))})")
