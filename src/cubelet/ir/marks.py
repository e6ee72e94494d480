"""What a kernel says about its own gradient. Only the reverse-mode transform sees it.

An `Op.MARK` gives its first operands back unchanged, and its site is a place in `Program.marks`.
"""

from __future__ import annotations

from dataclasses import dataclass

from cubelet.dtypes import DType, f32
from cubelet.ir.nodes import Block, Buffer, Value


def gradient_type(dtype: DType) -> DType:
    """The type in which the gradients of a float type add up."""
    return f32 if dtype.is_half else dtype


@dataclass(frozen=True)
class Stop:
    """The results are constants."""


@dataclass(frozen=True)
class Refusal:
    """No operand may carry a gradient."""

    reason: str


@dataclass(frozen=True, eq=False)
class CustomGradient:
    """The results are a helper's, and `body` computes the cotangents of its arguments."""

    name: str
    body: Block
    """Statements with no jump at their end, which stand in no program."""
    inputs: list[Value]
    """What `body` calls each of the mark's operands."""
    cotangents: list[Value]
    """And the cotangent of each result."""
    gradients: dict[int, Value]
    """The cotangent that it gives the operand at each place."""
    buffers: list[Buffer]
    """The memory that it declares."""


Mark = Stop | Refusal | CustomGradient
