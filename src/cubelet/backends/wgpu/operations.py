"""The operations that WGSL does itself. `stdlib` supplies the rest.

That includes all transcendental maths: WGSL promises little accuracy and no special values for
them, and has none for `f64`.
"""

from __future__ import annotations

from cubelet.backends.c_family.tables import COMMON, Table, infix, rows
from cubelet.backends.wgpu.scalars import ZERO, literal, unsigned_of, wrap
from cubelet.dtypes import DType, f32, f64, i32, u32
from cubelet.ir import Const, Op, bits_of
from cubelet.ir.ops import ANY, FLOAT, INTEGER


def _integer_rows(dtype: DType) -> Table:
    count = f"(u32({{1}}) & {dtype.bits - 1}u)"
    wrapping = infix({Op.ADD: "+", Op.SUB: "-", Op.MUL: "*", Op.QUOT: "/"}) | {
        Op.NEG: "{T}(0) - {0}",
        Op.ABS: "max({0}, {T}(0) - {0})" if dtype.is_signed else "{0}",
        Op.NOT: "~{0}",
        Op.RAW_SHL: f"{{0}} << {count}",
    }
    exact = {
        # Vulkan leaves the remainder of a negative number undefined.
        Op.REM: "{0} - {0} / {1} * {1}" if dtype.is_signed else "{0} % {1}",
        Op.MIN: "min({0}, {1})",
        Op.MAX: "max({0}, {1})",
        Op.RAW_SHR: f"{{0}} >> {count}",
    }
    return rows([dtype], {op: wrap(text, dtype) for op, text in wrapping.items()} | exact)


def _float_rows(dtype: DType) -> Table:
    unordered = f"(is_nan_{dtype}({{0}}) | is_nan_{dtype}({{1}}))"
    return rows(
        [dtype],
        {
            Op.EQ: f"({{0}} == {{1}}) & !{unordered}",
            Op.NE: f"!({{0}} == {{1}}) | {unordered}",
            Op.IS_NAN: f"is_nan_{dtype}({{0}})",
            Op.IS_INF: f"magnitude_{dtype}({{0}}) == {_infinity(dtype)}",
            Op.IS_FINITE: f"magnitude_{dtype}({{0}}) < {_infinity(dtype)}",
            # A driver that knows an operand to be zero may give anything.
            Op.DIV: "opaque_{T}({0}) / opaque_{T}({1})",
            Op.ABS: "abs({0})",
            Op.MIN: "min_{T}({0}, {1})",
            Op.MAX: "max_{T}({0}, {1})",
            Op.FLOOR: "floor({0})",
            Op.CEIL: "ceil({0})",
            Op.TRUNC: "trunc({0})",
            Op.RINT: "round({0})",
            Op.SQRT: "sqrt({0})",
            Op.MUL_ADD: "opaque_{T}(fma({0}, {1}, {2}))",
        },
    )


def _infinity(dtype: DType) -> str:
    return literal(Const(unsigned_of(dtype), bits_of(Const(dtype, float("inf")))))


def _float_functions(t: DType) -> str:
    """A driver may assume that no float is a NaN, and may regroup sums, but it respects bits."""
    bits = unsigned_of(t)
    return f"""
fn magnitude_{t}(x: {t}) -> {bits} {{
  return (bitcast<{bits}>(x) ^ {bits}({ZERO})) & {literal(Const(bits, bits.max >> 1))};
}}
fn is_nan_{t}(x: {t}) -> bool {{
  return magnitude_{t}(x) > {_infinity(t)};
}}
fn opaque_{t}(x: {t}) -> {t} {{
  return bitcast<{t}>(bitcast<{bits}>(x) ^ {bits}({ZERO}));
}}
fn min_{t}(x: {t}, y: {t}) -> {t} {{
  return select(select(min(x, y), y, is_nan_{t}(y)), x, is_nan_{t}(x));
}}
fn max_{t}(x: {t}, y: {t}) -> {t} {{
  return select(select(max(x, y), y, is_nan_{t}(y)), x, is_nan_{t}(x));
}}"""


# Without AVX-512, lavapipe rounds an `f64` wrongly at a tie, and leaves a large one alone.
_ROUNDING_F64 = """
fn trunc_f64(x: f64) -> f64 {
  let exponent = u32(magnitude_f64(x) >> 52u);
  let dropped = select(1075u - min(exponent, 1075u), 63u, exponent < 1023u);
  return bitcast<f64>((bitcast<u64>(x) >> dropped) << dropped);
}
fn floor_f64(x: f64) -> f64 {
  return select(trunc_f64(x), trunc_f64(x) - 1.0lf, trunc_f64(x) > x);
}
fn ceil_f64(x: f64) -> f64 {
  return select(trunc_f64(x), trunc_f64(x) + 1.0lf, trunc_f64(x) < x);
}
fn rint_f64(x: f64) -> f64 {
  let whole = bitcast<u64>(opaque_f64(abs(x) + 4503599627370496.0lf) - 4503599627370496.0lf);
  let rounded = bitcast<f64>(whole | (bitcast<u64>(x) ^ magnitude_f64(x)));
  return select(x, rounded, u32(magnitude_f64(x) >> 52u) < 1075u);
}"""

FUNCTIONS = _float_functions(f32) + _float_functions(f64) + _ROUNDING_F64
OPERATIONS: Table = COMMON | rows(ANY, {Op.SELECT: "select({2}, {1}, {0})"})
OPERATIONS |= rows(
    [i32, u32],
    {
        Op.POPCOUNT: "countOneBits({0})",
        Op.LEADING_ZEROS: "countLeadingZeros({0})",
        Op.TRAILING_ZEROS: "countTrailingZeros({0})",
    },
)
for _dtype in INTEGER | FLOAT:
    OPERATIONS |= _float_rows(_dtype) if _dtype.is_float else _integer_rows(_dtype)
OPERATIONS |= rows(
    [f64], {op: f"{op.name.lower()}_f64({{0}})" for op in (Op.TRUNC, Op.FLOOR, Op.CEIL, Op.RINT)}
)


APPROXIMATIONS: Table = rows(FLOAT, {Op.MIN: "min({0}, {1})", Op.MAX: "max({0}, {1})"})

UNFUSED: Table = rows(FLOAT, {Op.MUL: "opaque_{T}({0} * {1})"})
"""WGSL lets a driver fuse any product, but not one whose bits are used first."""


def is_native(op: Op, operand: DType, result: DType) -> bool:
    if op is Op.CAST:
        saturates = operand.is_float and result.is_integer
        return not (saturates or operand.is_half or result.is_half)
    return op in (Op.RAW_CAST, Op.BITCAST) or (op, operand) in OPERATIONS
