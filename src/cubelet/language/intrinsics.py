"""Direct access to the IR's operations, for the library's own functions."""

from __future__ import annotations

from typing import Any

from cubelet.dtypes import DType
from cubelet.ir import Op
from cubelet.language.arithmetic import apply
from cubelet.language.bits import convert
from cubelet.language.context import concrete


def intrinsic(op: Op, *args: Any, to: DType | None = None) -> Any:
    """Emit arithmetic, whose literals take the other operands' type, or a conversion `to` one."""
    return apply(op, *args) if to is None else convert(op, args[0], concrete(to))
