"""The table of built-in operations, and NumPy's rules for their types."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from cubelet import language as cb
from cubelet.algorithms.reduce import arithmetic, complex_pairs, extrema
from cubelet.algorithms.reduce.reduction import Reduction
from cubelet.algorithms.topk import ranking
from cubelet.dtypes import DType, bool_, f32, f64, i64, integer_type, u8, u64


@dataclass(frozen=True)
class ReduceOperationConfig:
    """What a `ReduceKernel` computes.

    Parameters
    ----------
    operation : str or cb.Reduction
        The name of a built-in reduction, such as `"argmax"`, or one of your own.
    ddof : float
        For `var`, `std` and their `nan` forms.
    k : int
        For `topk`, whose kernel writes `k` arrays of values and then `k` of indices.
    largest : bool
        For `topk`.

    Raises
    ------
    ValueError
        If no reduction has that name.
    TypeError
        If `operation` is neither a name nor a `Reduction`.

    Examples
    --------
    >>> from cubelet.reductions import ReduceOperationConfig
    >>> ReduceOperationConfig("var", ddof=1).name
    'var'
    """

    operation: str | Reduction
    ddof: float = 0
    k: int = 1
    largest: bool = True

    def __post_init__(self) -> None:
        if not isinstance(self.operation, (str, Reduction)):
            raise TypeError(f"expected a cb.Reduction, not a {type(self.operation).__name__}")
        if isinstance(self.operation, str) and self.operation not in OPERATIONS:
            raise ValueError(f"no operation is named {self.operation!r}: {', '.join(OPERATIONS)}")

    @property
    def name(self) -> str:
        """The built-in reduction's name, or `"reduce"` for a `Reduction`."""
        return self.operation if isinstance(self.operation, str) else "reduce"


class Types(NamedTuple):
    """An element is cast to `input` and then to `accumulator`, and a result to `output`."""

    input: Any
    accumulator: Any
    output: DType | None
    """`None` leaves each result as `finish` gives it."""


def _widened(dtype: DType) -> DType:
    return f32 if dtype.is_half else u8 if dtype.is_bool else dtype


def _cast_unless_exact(element: DType, dtype: DType) -> DType:
    """Leaving out a cast that changes no value shows how small the elements are."""
    exact = not element.is_float and dtype.min <= element.min and element.max <= dtype.max
    return element if exact and not dtype.is_half else dtype


def _total(element: DType, dtype: DType | None) -> Types:
    output = dtype or (element if element.is_float else u64 if element.kind == "u" else i64)
    accumulator = bool_ if output.is_bool else _widened(output)
    return Types(_cast_unless_exact(element, output), accumulator, output)


def _total_unless_nan(element: DType, dtype: DType | None) -> Types:
    if element.is_float and dtype is bool_:  # A cast would turn NaN into true.
        return Types(element, _widened(element), bool_)
    return _total(element, dtype)


def _average(element: DType, dtype: DType | None) -> Types:
    output = dtype or (element if element.is_float else f64)
    return Types(_cast_unless_exact(element, output), _widened(output), output)


def _always_real(element: DType, dtype: DType | None) -> Types:
    output = dtype or (element if element.is_float else f64)
    return Types(element, f32 if output.is_float and f64 not in (element, output) else f64, output)


def _same(element: DType, dtype: DType | None) -> Types:
    return Types(element, _widened(element), element)


def _bits(element: DType, dtype: DType | None) -> Types:
    return Types(element, u8 if element.is_bool else element, element)


def _magnitude(element: DType, dtype: DType | None) -> Types:
    output = integer_type(element.bits, signed=False) if element.is_signed else element
    return _bits(element, None)._replace(output=output)


def _position(element: DType, dtype: DType | None) -> Types:
    return Types(element, _widened(element), i64)


def _truth(element: DType, dtype: DType | None) -> Types:
    return Types(bool_, u8, bool_)


def _count(element: DType, dtype: DType | None) -> Types:
    return Types(bool_, i64, i64)


Build = Callable[[ReduceOperationConfig, Types], Reduction]


class Operation(NamedTuple):
    types: Callable[[DType, DType | None], Types]
    """From the type of the elements and the caller's `dtype`."""
    build: Build
    numpy_function: Callable[..., Any]
    """A NumPy function that refuses the same axes, in the same words."""
    needs_elements: bool = False
    adds: bool = False
    """Small integers may be accumulated in any type that holds their sum."""
    gives_indices: bool = False
    """Its `i64` results may be `i32` on a device that has nothing wider."""


def _by_kind(floats: Reduction, integers: Reduction, bools: Reduction | None = None) -> Build:
    def build(config: ReduceOperationConfig, types: Types) -> Reduction:
        dtype = types.accumulator
        return floats if dtype.is_float else bools if bools and dtype.is_bool else integers

    return build


def _extremum(numpy_function: Any, largest: bool, skip_nan: bool = False) -> Operation:
    build = _by_kind(extrema.extremum(largest, skip_nan), extrema.extremum(largest, False))
    return Operation(_same, build, numpy_function, needs_elements=True)


def _arg(numpy_function: Any, largest: bool, skip_nan: bool = False) -> Operation:
    build = _by_kind(extrema.arg_extremum(largest, skip_nan), extrema.arg_extremum(largest, False))
    return Operation(_position, build, numpy_function, needs_elements=True, gives_indices=True)


def _variance(root: bool, skip_nan: bool = False) -> Operation:
    return Operation(
        _always_real, lambda c, _: arithmetic.variance(c.ddof, root, skip_nan), np.mean
    )


def _always(reduction: Reduction) -> Build:
    return lambda config, types: reduction


def _mean(config: ReduceOperationConfig, types: Types) -> Reduction:
    if config.operation == "nanmean" and types.input.is_float:
        return arithmetic.NANMEAN
    narrow = types.output is not None and types.output.is_float and types.output is not f64
    return arithmetic.mean(f32 if narrow else f64)


def _max_abs(config: ReduceOperationConfig, types: Types) -> Reduction:
    return extrema.max_abs(types.accumulator)


def _topk(config: ReduceOperationConfig, types: Types) -> Reduction:
    return ranking.best_few(types.accumulator, config.k, config.largest)


def _nansum(config: ReduceOperationConfig, types: Types) -> Reduction:
    if not (types.input.is_float and types.accumulator.is_float):
        return _ADD(config, types)
    return arithmetic.NANSUM_OF_BOOLS if types.output is bool_ else arithmetic.NANSUM


_ANY, _ALL = Reduction(False, cb.maximum), Reduction(True, cb.minimum)
_ADD = _by_kind(arithmetic.SUM, arithmetic.SUM, _ANY)
_PROD = _by_kind(arithmetic.FLOAT_PROD, arithmetic.INTEGER_PROD, _ALL)

OPERATIONS = {
    "sum": Operation(_total, _ADD, np.sum, adds=True),
    "cumsum": Operation(
        _total, _by_kind(arithmetic.CUMSUM, arithmetic.SUM, _ANY), np.sum, adds=True
    ),
    "nansum": Operation(_total_unless_nan, _nansum, np.sum, adds=True),
    "prod": Operation(_total, _PROD, np.prod),
    "mean": Operation(_average, _mean, np.mean, adds=True),
    "nanmean": Operation(_average, _mean, np.nanmean, adds=True),
    "count_nonzero": Operation(_count, _ADD, np.sum, adds=True, gives_indices=True),
    "any": Operation(_truth, _always(_ANY), np.any),
    "all": Operation(_truth, _always(_ALL), np.all),
    "var": _variance(root=False),
    "std": _variance(root=True),
    "nanvar": _variance(root=False, skip_nan=True),
    "nanstd": _variance(root=True, skip_nan=True),
    "logsumexp": Operation(_always_real, _always(arithmetic.LOGSUMEXP), np.sum),
    "min": _extremum(np.min, largest=False),
    "max": _extremum(np.max, largest=True),
    "nanmin": _extremum(np.nanmin, largest=False, skip_nan=True),
    "nanmax": _extremum(np.nanmax, largest=True, skip_nan=True),
    "max_abs": Operation(_magnitude, _max_abs, np.max, needs_elements=True),
    "argmin": _arg(np.argmin, largest=False),
    "argmax": _arg(np.argmax, largest=True),
    "nanargmin": _arg(np.argmin, largest=False, skip_nan=True),
    "nanargmax": _arg(np.argmax, largest=True, skip_nan=True),
    "topk": Operation(_bits, _topk, np.argmax),
}


@lru_cache(maxsize=1024)
def _built_in(config: ReduceOperationConfig, types: Types) -> Reduction:
    if types.output is not None and types.output.is_complex:
        return complex_pairs.REDUCTIONS[config.name]
    return OPERATIONS[config.name].build(config, types)


def reduction_of(config: ReduceOperationConfig, types: Types) -> Reduction:
    operation = config.operation
    return operation if isinstance(operation, Reduction) else _built_in(config, types)


def types_of(config: ReduceOperationConfig, element: Any, dtype: DType | None) -> Types:
    """The types that NumPy would use. `element` is a tuple if `cb.map` gives one."""
    operation = config.operation
    if isinstance(element, tuple):
        if isinstance(operation, Reduction) and dtype is None:
            return Types(element, tuple(f32 if t.is_half else t for t in element), None)
        raise TypeError(f"{config.name} takes numbers, but the mapped function gives a tuple")
    if isinstance(operation, str):
        return OPERATIONS[operation].types(element, dtype)
    element = dtype or element
    plain = element.is_half and operation.lift is operation.finish is None
    return Types(element, f32 if element.is_half else element, element if plain else None)
