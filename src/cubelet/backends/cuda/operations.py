"""How CUDA C++ spells each operation. Whatever has no row here comes from `stdlib`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from functools import cache

from cubelet.backends.c_family.tables import COMMON, Table, infix, rows
from cubelet.dtypes import DType, bf16, bool_, f16, f32, f64, i8, i16, i32, i64, u8, u16, u32, u64
from cubelet.ir import Op
from cubelet.ir.ops import ANY, FLOAT, INTEGER, NUMBER

AMPERE = 80
"""The compute capability that brings `bf16` and one-instruction plane reductions."""

_MATHS = """CBRT CEIL COPYSIGN ACOS ACOSH ASIN ASINH ATAN ATAN2 ATANH COS COSH ERF ERFC EXP EXP2
EXPM1 FLOOR FMA HYPOT LOG LOG10 LOG1P LOG2 POW RINT RSQRT SIN SINH SQRT TAN TANH TRUNC"""
_FUNCTIONS = {Op[name]: name.lower() for name in _MATHS.split()} | {
    Op.ABS: "fabs",
    Op.MUL_ADD: "fma",
}

EXACT = infix({Op.ADD: "+", Op.SUB: "-", Op.MUL: "*"})
"""For integer results that cannot wrap. Saying so lets the compiler simplify addresses."""

APPROXIMATIONS: Table = rows(
    [f32],
    {
        Op.DIV: "cb::approximate_div({0}, {1})",
        Op.SQRT: "cb::approximate_sqrt({0})",
        Op.EXP2: "cb::approximate_exp2({0})",
        Op.EXP: f"cb::approximate_exp2({{0}} * {math.log2(math.e)}f)",
        Op.MIN: "fminf({0}, {1})",
        Op.MAX: "fmaxf({0}, {1})",
    },
) | rows([f64], {Op.MIN: "fmin({0}, {1})", Op.MAX: "fmax({0}, {1})"})
"""The hardware's logarithm and sine bound only their absolute error, so they are not here."""

UNFUSED: Table = {(Op.MUL, f32): "__fmul_rn({0}, {1})", (Op.MUL, f64): "__dmul_rn({0}, {1})"}
"""Products that NVRTC never fuses. Its own maths functions are left as they are."""


def _maths(suffix: str) -> dict[Op, str]:
    operands = ["{0}", "{1}", "{2}"]
    return {
        op: f"{name}{suffix}({', '.join(operands[: op.arity])})" for op, name in _FUNCTIONS.items()
    }


def _wrapping(dtype: DType) -> Table:
    """C++ leaves signed overflow undefined, and promotes narrow types to a signed one."""
    word = "u64" if dtype.bits == 64 else "u32"
    count = f"({{1}} & {max(dtype.bits, 32) - 1})"
    return rows(
        [dtype],
        {
            Op.ADD: f"({{T}})(({word}){{0}} + ({word}){{1}})",
            Op.SUB: f"({{T}})(({word}){{0}} - ({word}){{1}})",
            Op.MUL: f"({{T}})(({word}){{0}} * ({word}){{1}})",
            Op.NEG: f"({{T}})(0 - ({word}){{0}})",
            Op.RAW_SHL: f"({{T}})(({word}){{0}} << {count})",
            Op.RAW_SHR: f"{{0}} >> {count}",
        },
    )


_PORTABLE: Table = (
    COMMON
    | rows(ANY, {Op.SELECT: "{0} ? {1} : {2}", Op.BITCAST: "cb::bitcast<{T}>({0})"})
    | rows([f32], _maths("f"))
    | rows([f64], _maths(""))
    | rows(FLOAT, {Op.IS_NAN: "{0} != {0}"})
    | rows(NUMBER, {Op.MIN: "cb::Min::of({0}, {1})", Op.MAX: "cb::Max::of({0}, {1})"})
    | rows(INTEGER, {Op.NOT: "~{0}", Op.QUOT: "{0} / {1}", Op.REM: "{0} % {1}"})
    | {key: row for dtype in INTEGER for key, row in _wrapping(dtype).items()}
    | rows([i8, u8], {Op.POPCOUNT: "__popc((u8){0})"})
    | rows([i16, u16], {Op.POPCOUNT: "__popc((u16){0})"})
    | rows(
        [i32, u32],
        {
            Op.POPCOUNT: "__popc({0})",
            Op.LEADING_ZEROS: "__clz({0})",
            Op.TRAILING_ZEROS: "__clz(__brev({0}))",
        },
    )
    | rows(
        [i64, u64],
        {
            Op.POPCOUNT: "__popcll({0})",
            Op.LEADING_ZEROS: "__clzll({0})",
            Op.TRAILING_ZEROS: "__clzll(__brevll({0}))",
        },
    )
    | {
        (Op.MUL_HI, i32): "__mulhi({0}, {1})",
        (Op.MUL_HI, u32): "__umulhi({0}, {1})",
        (Op.MUL_HI, i64): "__mul64hi({0}, {1})",
        (Op.MUL_HI, u64): "__umul64hi({0}, {1})",
    }
    | rows(
        NUMBER,
        {
            Op.PLANE_SUM: "cb::plane_reduce<cb::Sum>({lanes}, {0})",
            Op.PLANE_PROD: "cb::plane_reduce<cb::Prod>({lanes}, {0})",
            Op.PLANE_MIN: "cb::plane_reduce<cb::Min>({lanes}, {0})",
            Op.PLANE_MAX: "cb::plane_reduce<cb::Max>({lanes}, {0})",
            Op.PLANE_INCLUSIVE_SUM: "cb::plane_scan<cb::Sum, true>({lanes}, {0})",
            Op.PLANE_EXCLUSIVE_SUM: "cb::plane_scan<cb::Sum, false>({lanes}, {0})",
            Op.PLANE_INCLUSIVE_PROD: "cb::plane_scan<cb::Prod, true>({lanes}, {0})",
            Op.PLANE_EXCLUSIVE_PROD: "cb::plane_scan<cb::Prod, false>({lanes}, {0})",
        },
    )
    | rows(
        [bool_],
        {Op.PLANE_ALL: "__all_sync({lanes}, {0})", Op.PLANE_ANY: "__any_sync({lanes}, {0})"},
    )
    | rows(
        [*NUMBER, bool_],
        {
            Op.PLANE_BROADCAST: "__shfl_sync({lanes}, +{0}, {1} & 31)",
            Op.PLANE_SHUFFLE: "__shfl_sync({lanes}, +{0}, {1} & 31)",
            Op.PLANE_SHUFFLE_XOR: "__shfl_xor_sync({lanes}, +{0}, {1} & 31)",
            Op.PLANE_SHUFFLE_UP: "cb::plane_shift<true>({lanes}, {0}, {1})",
            Op.PLANE_SHUFFLE_DOWN: "cb::plane_shift<false>({lanes}, {0}, {1})",
        },
    )
    | rows(
        [None],
        {
            Op.UNIT_POS: "threadIdx.x",
            Op.UNIT_POS_PLANE: "cb::lane()",
            Op.PLANE_POS: "threadIdx.x >> 5",
            Op.PLANE_DIM: "32",
            Op.CUBE_POS: "cube_x + cubes_x * (blockIdx.y + ({T})gridDim.y * blockIdx.z)",
            Op.CUBE_POS_X: "cube_x",
            Op.CUBE_POS_Y: "blockIdx.y",
            Op.CUBE_POS_Z: "blockIdx.z",
            Op.CUBE_COUNT: "cubes_x * gridDim.y * gridDim.z",
            Op.CUBE_COUNT_X: "cubes_x",
            Op.CUBE_COUNT_Y: "gridDim.y",
            Op.CUBE_COUNT_Z: "gridDim.z",
            Op.PLANE_ELECT: "cb::lane() == __ffs({lanes}) - 1",
            Op.SYNC_CUBE: "__syncthreads()",
            Op.SYNC_PLANE: "__syncwarp({lanes})",
        },
    )
)

_FROM_AMPERE: Table = rows(
    [i32, u32],
    {
        Op.PLANE_SUM: "__reduce_add_sync({lanes}, {0})",
        Op.PLANE_MIN: "__reduce_min_sync({lanes}, {0})",
        Op.PLANE_MAX: "__reduce_max_sync({lanes}, {0})",
    },
)

ATOMICS: Table = (
    rows(
        [i32, u32, i64, u64, f32, f64],
        {
            Op.ATOMIC_LOAD: "*(volatile {T}*){0}",
            Op.ATOMIC_STORE: "*(volatile {T}*){0} = {1}",
            Op.ATOMIC_ADD: "atomicAdd(({W}*){0}, ({W}){1})",
            Op.ATOMIC_SUB: "atomicAdd(({W}*){0}, 0 - ({W}){1})",
            Op.ATOMIC_MIN: "atomicMin({0}, {1})",
            Op.ATOMIC_MAX: "atomicMax({0}, {1})",
            Op.ATOMIC_AND: "atomicAnd(({W}*){0}, ({W}){1})",
            Op.ATOMIC_OR: "atomicOr(({W}*){0}, ({W}){1})",
            Op.ATOMIC_XOR: "atomicXor(({W}*){0}, ({W}){1})",
            Op.ATOMIC_EXCHANGE: "cb::bitcast<{T}>(atomicExch(({W}*){0}, cb::bitcast<{W}>({1})))",
            Op.ATOMIC_CAS: "cb::atomic_cas<{W}>({0}, {1}, {2})",
        },
    )
    | rows(
        FLOAT,
        {
            Op.ATOMIC_MIN: "cb::atomic_update<cb::Min, {W}>({0}, {1})",
            Op.ATOMIC_MAX: "cb::atomic_update<cb::Max, {W}>({0}, {1})",
        },
    )
    | rows(
        [f32],
        {Op.ATOMIC_ADD: "cb::atomic_add({0}, {1})", Op.ATOMIC_SUB: "cb::atomic_add({0}, -{1})"},
    )
    | rows([f64], {Op.ATOMIC_ADD: "atomicAdd({0}, {1})", Op.ATOMIC_SUB: "atomicAdd({0}, -{1})"})
    | rows(
        [i8, u8, i16, u16],
        {
            Op.ATOMIC_ADD: "({T})cb::narrow_add(({W}*){0}, {1})",
            Op.ATOMIC_SUB: "({T})cb::narrow_add(({W}*){0}, -{1})",
        },
    )
    | rows(
        [bool_, i8, u8, i16, u16, f16, bf16],
        {Op.ATOMIC_CAS: "({T})cb::narrow_cas<{W}>(({W}*){0}, {1}, {2})"},
    )
)
"""`{0}` is the address, and `{W}` the unsigned type of the element's width."""


@dataclass(frozen=True)
class CudaOperations:
    """The operations of one compute capability. Calling it is the pipeline's `IsNative`."""

    capability: int

    @property
    def table(self) -> Table:
        return _table(self.capability >= AMPERE)

    def conversion(self, op: Op, source: DType, target: DType) -> str | None:
        """The template of a `CAST` or a `RAW_CAST`."""
        if source is f16:
            return "cb::from_f16({0})"
        if target is f16:
            return "cb::to_f16({0})"
        if bf16 in (source, target):
            native = target is bf16 and self.capability >= AMPERE
            return "cb::to_bf16({0})" if native else None
        if op is Op.RAW_CAST or not (source.is_float and target.is_integer):
            return "({T}){0}"
        # From `f64`, or to 64 bits, the instruction does not turn NaN into 0.
        return "cb::to_{T}({0})" if source is f32 and target.bits == 32 else None

    def __call__(self, op: Op, operand: DType, result: DType) -> bool:
        if op in (Op.CAST, Op.RAW_CAST):
            return self.conversion(op, operand, result) is not None
        return (op, operand) in self.table


@cache
def _table(ampere: bool) -> Table:
    return _PORTABLE | _FROM_AMPERE if ampere else _PORTABLE
