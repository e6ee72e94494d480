"""The one table of operations, with what each means.

Every value is a scalar. The front end spells a vector out by component, and only memory accesses
see several components at once. No operation traps.

`f16` and `bf16` are storage types: they appear only in accesses, `CAST`, `BITCAST`, `SELECT`,
`PRINT` and jumps. The front end widens them to `f32` for everything else, and rounds back.
"""

from __future__ import annotations

import enum
from dataclasses import dataclass

from cubelet.dtypes import ELEMENT_TYPES, DType, f32, f64

ANY = frozenset(ELEMENT_TYPES)
BOOL = frozenset(t for t in ANY if t.is_bool)
INTEGER = frozenset(t for t in ANY if t.is_integer)
FLOAT = frozenset({f32, f64})
NUMBER = INTEGER | FLOAT
BITS = INTEGER | BOOL
WORD = frozenset(t for t in NUMBER if t.bits >= 32)


class Form(enum.Enum):
    """How an operation's operands and results are typed, with `T` one of its `types`."""

    MAP = enum.auto()  # (T, ...) -> T
    TEST = enum.auto()  # (T, ...) -> bool
    CONVERT = enum.auto()  # (T) -> a type that the builder is told
    SELECT = enum.auto()  # (bool, T, T) -> T
    POSITION = enum.auto()  # () -> the index type
    SHUFFLE = enum.auto()  # (T, index type) -> T
    BALLOT = enum.auto()  # (bool) -> four u32
    ELECT = enum.auto()  # () -> bool
    EFFECT = enum.auto()  # (...) -> nothing
    MARK = enum.auto()  # (...) -> the first few of them
    ACCESS = enum.auto()  # see `nodes.Access`


@dataclass(frozen=True, eq=False)
class OpSignature:
    form: Form
    arity: int
    types: frozenset[DType] = ANY
    collective: bool = False
    """The result depends on which other units take part, so it must stay where it is."""


def _map(arity: int, types: frozenset[DType]) -> OpSignature:
    return OpSignature(Form.MAP, arity, types)


def _test(arity: int, types: frozenset[DType]) -> OpSignature:
    return OpSignature(Form.TEST, arity, types)


def _position() -> OpSignature:
    return OpSignature(Form.POSITION, 0)


def _plane(types: frozenset[DType]) -> OpSignature:
    return OpSignature(Form.MAP, 1, types, collective=True)


def _shuffle() -> OpSignature:
    return OpSignature(Form.SHUFFLE, 2, NUMBER | BOOL, collective=True)


def _atomic(arity: int, types: frozenset[DType] = WORD) -> OpSignature:
    return OpSignature(Form.ACCESS, arity, types)


class Op(enum.Enum):
    # Integers wrap. Floats are IEEE 754; with `Program.fuse`, a MUL may fuse with an ADD or SUB.
    ADD = _map(2, NUMBER)
    SUB = _map(2, NUMBER)
    MUL = _map(2, NUMBER)
    DIV = _map(2, FLOAT)
    FLOOR_DIV = _map(2, NUMBER)  # as numpy.floor_divide: an integer over 0 is 0
    MOD = _map(2, NUMBER)  # as numpy.remainder: the divisor's sign, and an integer mod 0 is 0
    POW = _map(2, NUMBER)  # a negative integer power truncates: 0 unless the base is 1 or -1
    NEG = _map(1, NUMBER)
    ABS = _map(1, NUMBER)
    SIGN = _map(1, NUMBER)  # as numpy.sign
    MIN = _map(2, NUMBER)  # NaN if either is; either zero for -0.0 and 0.0
    MAX = _map(2, NUMBER)

    AND = _map(2, BITS)
    OR = _map(2, BITS)
    XOR = _map(2, BITS)
    NOT = _map(1, BITS)
    SHL = _map(2, INTEGER)  # a negative or over-long count shifts every bit out
    SHR = _map(2, INTEGER)  # the same; arithmetic if signed
    POPCOUNT = _map(1, INTEGER)
    LEADING_ZEROS = _map(1, INTEGER)  # the width for 0
    TRAILING_ZEROS = _map(1, INTEGER)
    MUL_HI = _map(2, INTEGER)  # the high half of the double-width product
    GCD = _map(2, INTEGER)  # of the magnitudes, as numpy.gcd
    ISQRT = _map(1, INTEGER)  # the square root, rounded down; 0 for a negative number

    EQ = _test(2, NUMBER | BOOL)
    NE = _test(2, NUMBER | BOOL)  # the only comparison that is true of NaN
    LT = _test(2, NUMBER)
    LE = _test(2, NUMBER)
    GT = _test(2, NUMBER)
    GE = _test(2, NUMBER)
    IS_NAN = _test(1, FLOAT)
    IS_INF = _test(1, FLOAT)
    IS_FINITE = _test(1, FLOAT)
    SELECT = OpSignature(Form.SELECT, 3)

    # Integers wrap; a float truncates and saturates to an integer, NaN giving 0; anything rounds
    # to the nearest float, ties to even (to bf16 by way of f32, as ml_dtypes does); bool is != 0.
    CAST = OpSignature(Form.CONVERT, 1)
    BITCAST = OpSignature(Form.CONVERT, 1, ANY - BOOL)  # between types of one width

    FMA = _map(3, FLOAT)  # rounded once
    COPYSIGN = _map(2, FLOAT)
    FLOOR = _map(1, FLOAT)
    CEIL = _map(1, FLOAT)
    TRUNC = _map(1, FLOAT)
    RINT = _map(1, FLOAT)  # ties to even
    SQRT = _map(1, FLOAT)
    RSQRT = _map(1, FLOAT)
    CBRT = _map(1, FLOAT)
    HYPOT = _map(2, FLOAT)
    EXP = _map(1, FLOAT)
    EXP2 = _map(1, FLOAT)
    EXPM1 = _map(1, FLOAT)
    LOG = _map(1, FLOAT)
    LOG2 = _map(1, FLOAT)
    LOG10 = _map(1, FLOAT)
    LOG1P = _map(1, FLOAT)
    SIN = _map(1, FLOAT)
    COS = _map(1, FLOAT)
    TAN = _map(1, FLOAT)
    ASIN = _map(1, FLOAT)
    ACOS = _map(1, FLOAT)
    ATAN = _map(1, FLOAT)
    ATAN2 = _map(2, FLOAT)
    SINH = _map(1, FLOAT)
    COSH = _map(1, FLOAT)
    TANH = _map(1, FLOAT)
    ASINH = _map(1, FLOAT)
    ACOSH = _map(1, FLOAT)
    ATANH = _map(1, FLOAT)
    ERF = _map(1, FLOAT)
    ERFC = _map(1, FLOAT)
    GAMMA = _map(1, FLOAT)  # NaN at the negative integers
    LGAMMA = _map(1, FLOAT)  # log(abs(gamma(x)))
    FMOD = _map(2, FLOAT)  # as C's: exact, with the dividend's sign
    EXPONENT = _map(1, FLOAT)  # frexp's, as a float; 0 for a zero, an infinity or NaN
    LDEXP = _map(2, FLOAT)  # x * 2^n for a whole n, rounded once
    NEXTAFTER = _map(2, FLOAT)

    # What hardware does. Only passes and `stdlib` emit these. Outside the stated domain the result
    # is some value of the type, and still nothing traps.
    QUOT = _map(2, INTEGER)  # truncating; the divisor is not 0, and the quotient fits
    REM = _map(2, INTEGER)  # the remainder of QUOT
    RAW_SHL = _map(2, INTEGER)  # 0 <= count < width
    RAW_SHR = _map(2, INTEGER)
    RAW_CAST = OpSignature(Form.CONVERT, 1, FLOAT)  # to an integer type that holds the truncation
    MUL_ADD = _map(3, FLOAT)  # FMA where that is fast, else rounded twice; never regrouped

    # X varies fastest in the flat forms. The language derives the other positions from these.
    UNIT_POS = _position()
    CUBE_POS = _position()
    CUBE_POS_X = _position()
    CUBE_POS_Y = _position()
    CUBE_POS_Z = _position()
    CUBE_COUNT = _position()
    CUBE_COUNT_X = _position()
    CUBE_COUNT_Y = _position()
    CUBE_COUNT_Z = _position()
    PLANE_DIM = _position()
    PLANE_POS = _position()
    UNIT_POS_PLANE = _position()

    # Over the lanes of a plane that reach the operation together. Floats combine in any order.
    PLANE_SUM = _plane(NUMBER)
    PLANE_PROD = _plane(NUMBER)
    PLANE_MIN = _plane(NUMBER)  # NaN if any is
    PLANE_MAX = _plane(NUMBER)
    PLANE_ALL = _plane(BOOL)
    PLANE_ANY = _plane(BOOL)
    PLANE_INCLUSIVE_SUM = _plane(NUMBER)
    PLANE_EXCLUSIVE_SUM = _plane(NUMBER)
    PLANE_INCLUSIVE_PROD = _plane(NUMBER)
    PLANE_EXCLUSIVE_PROD = _plane(NUMBER)
    PLANE_ELECT = OpSignature(Form.ELECT, 0, collective=True)  # true in the lowest active lane
    PLANE_BALLOT = OpSignature(Form.BALLOT, 1, BOOL, collective=True)
    # Reading an inactive lane, or one outside the plane, gives some value of the type...
    PLANE_BROADCAST = _shuffle()  # every active lane names the same lane
    PLANE_SHUFFLE = _shuffle()
    PLANE_SHUFFLE_XOR = _shuffle()
    # ...except that here a lane whose source is below 0, or past the plane, keeps its value.
    PLANE_SHUFFLE_UP = _shuffle()  # from lane - delta
    PLANE_SHUFFLE_DOWN = _shuffle()  # from lane + delta

    SYNC_CUBE = OpSignature(Form.EFFECT, 0, collective=True)
    SYNC_PLANE = OpSignature(Form.EFFECT, 0, collective=True)
    CUBE_MATMUL = OpSignature(Form.EFFECT, 13, INTEGER, collective=True)  # see `nodes.Product`
    ASSERT = OpSignature(Form.EFFECT, 1, BOOL)  # faults at its site unless the operand is true
    # Unless it is true in every lane, the innermost `is_layout` loop ends as if before this
    # iteration. Only the CPU compiler emits it, where nothing has been written that would show.
    SPECULATE = OpSignature(Form.EFFECT, 1, BOOL)
    PRINT = OpSignature(Form.EFFECT, -1)  # one line for each unit, formatted by its site
    MARK = OpSignature(Form.MARK, -1)  # see `marks.py`; no back end meets one

    CHECK = OpSignature(Form.ACCESS, 0)  # tests the bounds and touches nothing
    LOAD = OpSignature(Form.ACCESS, 0)  # one result for each of 1 to 16 consecutive elements
    STORE = OpSignature(Form.ACCESS, -1)  # one operand for each; of racing units, any may win
    # Relaxed, on global and shared memory. All but ATOMIC_STORE give the old value.
    ATOMIC_LOAD = _atomic(0)
    ATOMIC_STORE = _atomic(1)
    ATOMIC_ADD = _atomic(1, ANY - BOOL)  # halves are added in f32, and rounded
    ATOMIC_SUB = _atomic(1, ANY - BOOL)
    ATOMIC_MIN = _atomic(1)  # as MIN
    ATOMIC_MAX = _atomic(1)
    ATOMIC_AND = _atomic(1, WORD & INTEGER)
    ATOMIC_OR = _atomic(1, WORD & INTEGER)
    ATOMIC_XOR = _atomic(1, WORD & INTEGER)
    ATOMIC_EXCHANGE = _atomic(1)
    ATOMIC_CAS = _atomic(2, ANY)  # (expected, value), comparing bits

    def __init__(self, signature: OpSignature) -> None:
        self.form = signature.form
        self.arity = signature.arity
        """The number of operands, or -1 for any number."""
        self.types = signature.types
        self.collective = signature.collective
        self.pure = not self.collective and self.form not in (Form.EFFECT, Form.MARK, Form.ACCESS)
        """The result depends on the operands and the unit alone, so it may be moved or shared."""

    __hash__ = object.__hash__  # Enum's own is written in Python, and ops key every table.

    def __reduce_ex__(self, protocol: object) -> tuple[object, ...]:
        """By name, since a copy of its signature would equal none."""
        return getattr, (Op, self.name)


ATOMICS = frozenset(op for op in Op if op.name.startswith("ATOMIC_"))
WRITES = (ATOMICS - {Op.ATOMIC_LOAD}) | {Op.STORE}
