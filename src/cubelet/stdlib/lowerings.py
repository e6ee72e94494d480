"""Which function defines each operation that a target may lack.

A definition uses only operations that are simpler than itself, so lowering them in turn ends.
Every target has the operations that are not named here. Definitions on `f32` use no 64-bit type.
"""

from __future__ import annotations

import importlib
from typing import Any

from cubelet.dtypes import DType, bf16, f16
from cubelet.ir import Op

# Each module has a function named after the operation. A compile imports only those that it uses.
_ON_FLOATS = {
    "floats": "COPYSIGN IS_FINITE IS_INF SIGN",
    "division": "FLOOR_DIV FMOD MOD",
    "scaling": "EXPONENT LDEXP NEXTAFTER",
    "gamma": "GAMMA LGAMMA",
    "exponentials": "COSH ERF ERFC EXP EXP2 EXPM1 SINH TANH",
    "logarithms": "ACOSH ASINH ATANH LOG LOG10 LOG1P LOG2",
    "powers": "CBRT HYPOT POW RSQRT",
    "trigonometry": "ACOS ASIN ATAN ATAN2 COS SIN TAN",
    "fused": "FMA",
}
_ON_INTEGERS = {
    "integers": "ABS FLOOR_DIV LEADING_ZEROS MOD MUL_HI POPCOUNT POW SHL SHR SIGN TRAILING_ZEROS",
    "number_theory": "GCD ISQRT",
}
_FULL_NAMES = {Op.ABS: "absolute", Op.POW: "power"}


def lowering_of(op: Op, operand: DType, result: DType, has_fma: bool = False) -> Any:
    """The function in the language that computes `op` on these types, or `None`."""
    if op is Op.CAST:
        return _conversion(operand, result)
    if op is Op.POW and operand.is_float and has_fma:
        return _load("powers", "fused_power")
    for module, names in (_ON_FLOATS if operand.is_float else _ON_INTEGERS).items():
        if op.name in names.split():
            return _load(module, _FULL_NAMES.get(op, op.name.lower()))
    return None


def _conversion(operand: DType, result: DType) -> Any:
    if operand in (f16, bf16):
        return _load("casts", f"from_{operand}")
    if result in (f16, bf16):
        return _load("casts", f"to_{result}")
    if operand.is_float and result.is_integer:
        return _load("casts", "saturating")(result)
    return None


def _load(module: str, name: str) -> Any:
    return getattr(importlib.import_module(f"cubelet.stdlib.{module}"), name)
