"""Operations across the active lanes of a plane. Inside, a column has one row for each plane."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet.backends.sim.lanes import ActiveLanes, Batch, Column
from cubelet.backends.sim.undefined import poison
from cubelet.ir import Form, Op

_REDUCTIONS: dict[Op, np.ufunc] = {
    Op.PLANE_SUM: np.add,
    Op.PLANE_PROD: np.multiply,
    Op.PLANE_MIN: np.minimum,
    Op.PLANE_MAX: np.maximum,
    Op.PLANE_ALL: np.logical_and,
    Op.PLANE_ANY: np.logical_or,
}
_INCLUSIVE: dict[Op, np.ufunc] = {
    Op.PLANE_INCLUSIVE_SUM: np.add,
    Op.PLANE_INCLUSIVE_PROD: np.multiply,
}
_EXCLUSIVE: dict[Op, np.ufunc] = {
    Op.PLANE_EXCLUSIVE_SUM: np.add,
    Op.PLANE_EXCLUSIVE_PROD: np.multiply,
}
_SOURCE_LANES: dict[Op, Callable[[Column, Column], Any]] = {
    Op.PLANE_BROADCAST: lambda lane, named: named,
    Op.PLANE_SHUFFLE: lambda lane, named: named,
    Op.PLANE_SHUFFLE_XOR: np.bitwise_xor,
    Op.PLANE_SHUFFLE_UP: np.subtract,
    Op.PLANE_SHUFFLE_DOWN: np.add,
}


def plane_operation(op: Op, batch: Batch, lanes: ActiveLanes, args: list[Column]) -> list[Column]:
    active = batch.by_plane(lanes.mask)
    rows = [batch.by_plane(arg) for arg in args]
    if op.form is Form.ELECT:
        results = [active.cumsum(axis=1) == 1]
    elif op.form is Form.BALLOT:
        results = _ballot(active & rows[0])
    elif op.form is Form.SHUFFLE:
        results = [_shuffle(op, active, rows[0], rows[1], batch.grid.plane_dim)]
    elif op in _REDUCTIONS:
        results = [_scan(_REDUCTIONS[op], active, rows[0])[:, -1:]]
    elif op in _INCLUSIVE:
        results = [_scan(_INCLUSIVE[op], active, rows[0])]
    else:
        before = np.roll(_scan(_EXCLUSIVE[op], active, rows[0]), 1, axis=1)
        results = [np.where(active.cumsum(axis=1) == 1, _EXCLUSIVE[op].identity, before)]
    return [np.broadcast_to(result, active.shape).ravel() for result in results]


def _scan(combine: np.ufunc, active: Column, rows: Column) -> Column:
    neutral = np.array(_neutral(combine, rows.dtype), rows.dtype)
    return combine.accumulate(np.where(active, rows, neutral), axis=1, dtype=rows.dtype)


def _neutral(combine: np.ufunc, dtype: np.dtype[Any]) -> Any:
    if combine is np.add:
        return -0.0  # Adding 0.0 would lose the sign of a sum of negative zeros.
    if combine.identity is not None:
        return combine.identity
    if dtype.kind == "f":
        return np.inf if combine is np.minimum else -np.inf
    return np.iinfo(dtype).max if combine is np.minimum else np.iinfo(dtype).min


def _ballot(votes: Column) -> list[Column]:
    padded = np.zeros((len(votes), 128), bool)
    padded[:, : votes.shape[1]] = votes
    words = np.packbits(padded, axis=1, bitorder="little").view("<u4").astype(np.uint32)
    return [words[:, k : k + 1] for k in range(4)]


def _shuffle(op: Op, active: Column, rows: Column, operand: Column, plane_dim: int) -> Column:
    kept = active.shape[1]
    source = _SOURCE_LANES[op](np.arange(kept), operand)
    nearest = source.clip(0, kept - 1)
    defined = (source == nearest) & np.take_along_axis(active, nearest, axis=1)
    if op is Op.PLANE_BROADCAST:
        first = np.take_along_axis(source, active.argmax(axis=1, keepdims=True), axis=1)
        defined &= ((source == first) | ~active).all(axis=1, keepdims=True)
    result = np.where(defined, np.take_along_axis(rows, nearest, axis=1), poison(rows.dtype))
    if op in (Op.PLANE_SHUFFLE_UP, Op.PLANE_SHUFFLE_DOWN):
        return np.where((source < 0) | (source >= plane_dim), rows, result)
    return result
