"""Ufuncs of pandas and xarray objects, which are aligned by their own rules and keep labels."""

from __future__ import annotations

import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from cubelet.algorithms import containers
from cubelet.algorithms.graphs import each_result
from cubelet.algorithms.ufuncs.calls import Caller
from cubelet.algorithms.ufuncs.signature import Core

_Name = str | int
"""An axis: its name in the signature, or its place counted back from the core axes."""


def for_xarray(
    caller: Caller, function: Any, operands: tuple[Any, ...], out: Any, dtype: Any
) -> Any:
    """Dimensions are matched by name. A signature's core axes are each operand's last ones."""
    xarray, signature = sys.modules["xarray"], caller.options.signature
    if out is not None:
        raise TypeError(
            "a ufunc of xarray objects aligns them first, so it takes no out=; assign its result, "
            "or pass their .data"
        )
    names: dict[_Name, Any] = {}
    inputs = []
    for x, core in zip(operands, _input_cores(caller, operands), strict=True):
        dims = getattr(x, "dims", ())
        if core and isinstance(x, xarray.Dataset):
            raise TypeError("a Dataset's dimensions have no order; use dataset.map(ufunc)")
        inputs.append(list(dims[max(len(dims) - len(core), 0) :]) if core else [])
        names = dict(zip(core, inputs[-1], strict=False)) | names
    form = None
    if signature is None:  # xarray must be told how many results there are.
        form = caller.call(function, tuple(map(_sample, operands)), None, dtype)
        outputs: list[list[Any]] = [[]] * (len(form) if isinstance(form, tuple) else 1)
    else:
        outputs = [
            [
                names.get(name, name if type(name) is str else f"dim_{k}")
                for k, name in enumerate(core)
            ]
            for core in signature.outputs
        ]

    def on_values(*values: Any) -> Any:
        results = caller.call(function, values, None, dtype)
        return results[0] if isinstance(results, tuple) and len(results) == 1 else results

    join = xarray.get_options()["arithmetic_join"]
    results = xarray.apply_ufunc(
        on_values,
        *operands,
        input_core_dims=inputs,
        output_core_dims=outputs,
        join=join,
        dataset_join=join,
        dataset_fill_value=np.nan,
        dask="allowed",
    )
    if isinstance(form, tuple):
        return tuple.__new__(type(form), results if len(form) > 1 else [results])
    return results


def _sample(operand: Any) -> Any:
    """A number as it is, and for an array an empty one of its type."""
    if hasattr(operand, "data_vars"):
        operand = next(iter(operand.data_vars.values()), np.empty(0))
    if isinstance(operand, (int, float, complex)):
        return operand
    dtype = getattr(operand, "dtype", None)
    return np.empty(0, dtype if isinstance(dtype, np.dtype) else np.asarray(operand).dtype)


def _input_cores(caller: Caller, operands: Sequence[Any]) -> Sequence[Core]:
    signature = caller.options.signature
    return [()] * len(operands) if signature is None else signature.inputs


def _names(rank: int, core: Core) -> list[_Name]:
    outer = range(len(core) - rank, 0)
    return [*outer, *core][-rank:] if rank else []


def for_pandas(
    caller: Caller, function: Any, operands: tuple[Any, ...], out: Any, dtype: Any
) -> Any:
    """Labels are joined as pandas' operators join them, so a `Series` meets a frame's columns."""
    pandas, signature = sys.modules["pandas"], caller.options.signature
    kinds = (pandas.Series, pandas.DataFrame)
    cores = _input_cores(caller, operands)
    labelled = {k: _names(x.ndim, cores[k]) for k, x in enumerate(operands) if isinstance(x, kinds)}
    if not labelled:
        return None
    labels: dict[_Name, Any] = {}
    for k, names in labelled.items():
        for name, own in zip(names, operands[k].axes, strict=True):
            known = labels.setdefault(name, own)
            labels[name] = known if known.equals(own) else known.union(own)
    aligned = list(operands)
    for k, names in labelled.items():
        for axis, name in enumerate(names):
            if not aligned[k].axes[axis].equals(labels[name]):
                if out is not None:
                    raise ValueError("the inputs' labels differ, so out= cannot match them all")
                aligned[k] = aligned[k].reindex(labels[name], axis=axis)
    for x in aligned:
        containers.check_operands(caller.options.name, [x], mapped=True)
    is_mixed = any(aligned[k].ndim == 2 and aligned[k].dtypes.nunique() > 1 for k in labelled)
    if is_mixed and signature is None and out is None:
        return _by_column(caller, function, aligned, dtype, labels[-2], labels[-1])
    values = tuple(np.asarray(x) if k in labelled else x for k, x in enumerate(aligned))
    results = caller.call(function, values, out, dtype)
    if out is not None:
        return results
    titles = {aligned[k].name for k in labelled if aligned[k].ndim == 1}
    title = titles.pop() if len(titles) == 1 else None
    output_cores = iter(signature.outputs if signature else ())

    def with_labels(result: Any) -> Any:
        axes = [labels.get(name) for name in _names(result.ndim, next(output_cores, ()))]
        if len(axes) > 2:
            raise ValueError(
                f"the result has {len(axes)} axes, which pandas cannot label; pass np.asarray(x)"
            )
        if len(axes) == 2:
            return pandas.DataFrame(result, *axes, copy=False)
        return pandas.Series(result, axes[0], name=title, copy=False) if axes else result

    return each_result(with_labels, results)


def _by_column(
    caller: Caller, function: Any, operands: Sequence[Any], dtype: Any, index: Any, columns: Any
) -> Any:
    """Each column keeps its own type, which one array of them all would not."""
    pandas = sys.modules["pandas"]

    def column(operand: Any, place: int) -> Any:
        if isinstance(operand, pandas.DataFrame):
            return np.asarray(operand.iloc[:, place])
        if isinstance(operand, (int, float, complex, np.generic)):
            return operand
        return np.broadcast_to(operand, (len(index), len(columns)))[:, place]

    def frame(*arrays: Any) -> Any:
        return pandas.DataFrame(dict(enumerate(arrays)), index).set_axis(columns, axis=1)

    call = functools.partial(caller.call, function, out=None, dtype=dtype)
    results = [call(tuple(column(x, k) for x in operands)) for k in range(len(columns))]
    if isinstance(results[0], tuple):
        return tuple.__new__(type(results[0]), map(frame, *results))
    return frame(*results)
