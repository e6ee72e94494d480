"""Replace matrix products by their definition in `stdlib`.

Runs before `run_early_passes`. Afterwards the only `Product`s are those that the back end keeps.
"""

from __future__ import annotations

from collections.abc import Callable

from cubelet.dtypes import f32
from cubelet.frontend.entry import calling
from cubelet.ir import (
    Access,
    Buffer,
    Builder,
    Const,
    Product,
    Program,
    Statement,
    Value,
    walk,
)
from cubelet.ir.rewrite import rewrite
from cubelet.language.array import Array
from cubelet.language.scalar import Scalar
from cubelet.passes.bounds_checks import drop_check

_WIDEST_BLOCK = 4


def lower_products(
    program: Program, workspace: Callable[[Product], Buffer | None] = lambda product: None
) -> Program:
    """`workspace` gives the shared memory for a product that the back end emits itself."""

    def lower(builder: Builder, product: Statement) -> list[Value] | None:
        if not isinstance(product, Product):
            return None
        if (buffer := workspace(product)) is None:
            _define(builder, product)
            return []
        product.buffers += (buffer,)
        program.buffers += [] if buffer in program.buffers else [buffer]
        return None

    has_products = any(isinstance(statement, Product) for statement in program.statements())
    return rewrite(program, lower) if has_products else program


def _define(builder: Builder, product: Product) -> None:
    from cubelet.stdlib import products

    rows, columns, depth = product.sizes
    shapes = (rows, depth), (depth, columns), (rows, columns)
    views = [
        Array(x.buffer, x.buffer.name, shape, (x.down, x.across), offset=x.offset)
        for x, shape in zip(product.matrices, shapes, strict=True)
    ]
    block = _block_shape(product, builder.program.units)
    start = len(builder.block)
    with calling(builder, f32) as emit:
        emit(products.product, [*views, Scalar(product.adds), product.accumulator, *block], {})
    for statement in walk(builder.block[start:]):
        statement.location = product.location
        if isinstance(statement, Access):
            drop_check(statement)


def _block_shape(product: Product, units: int) -> tuple[int, int]:
    """The largest block that leaves no unit idle, as far as the sizes are known."""
    height, width = (
        max(min(size.value, _WIDEST_BLOCK), 1) if isinstance(size, Const) else _WIDEST_BLOCK
        for size in product.sizes[:2]
    )
    while height * width > 1 and product.most_outputs < units * height * width:
        height, width = (height // 2, width) if height > width else (height, width // 2)
    return height, width
