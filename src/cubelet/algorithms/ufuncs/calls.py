"""From a call's operands to its results, in the kind of array that came in."""

from __future__ import annotations

import importlib
from functools import partial
from typing import Any

import numpy as np

from cubelet.algorithms import containers
from cubelet.algorithms.elementwise import (
    Mapped,
    as_native,
    flatten,
    has_host_tensors,
    is_host_number,
)
from cubelet.algorithms.graphs import each_result, guard_options, results_as_tensors
from cubelet.algorithms.reduce.checks import is_swapped_or_misaligned
from cubelet.algorithms.ufuncs.schedule import Options, UfuncScheduler
from cubelet.runtime.arguments.interop import has_host_values, is_array
from cubelet.runtime.contract.watchers import is_deferred
from cubelet.runtime.graph.dispatch import Dispatcher, is_watched
from cubelet.runtime.trace import Trace, example

_MOST_DISPATCHERS = 64
_TAKEN_OVER = {
    "xarray": "cubelet.integrations.labels:for_xarray",
    "pandas": "cubelet.integrations.labels:for_pandas",
    "dask": "cubelet.integrations.dask.ufuncs:for_dask",
}
"""By the package of an operand's class, what serves the call. An earlier one wraps a later one."""


class Caller:
    """Makes the calls of one ufunc, and keeps the dispatchers that repeat them.

    Each takes the function too, so that one caller can serve the many closures of a `cb.map`.
    """

    def __init__(self, options: Options) -> None:
        self.options = options
        self.dispatchers: tuple[Dispatcher, ...] = ()
        self._is_first = True

    def __reduce__(self) -> tuple[Any, ...]:
        return Caller, (self.options,)

    def call(self, function: Any, operands: tuple[Any, ...], out: Any, dtype: Any) -> Any:
        """The results for operands of any kind."""
        result = self.repeat(function, operands, out, dtype)
        return self.call_slowly(function, operands, out, dtype) if result is None else result

    def call_slowly(self, function: Any, operands: tuple[Any, ...], out: Any, dtype: Any) -> Any:
        """`call`, once the dispatchers have declined it."""
        if Mapped in map(type, operands):
            if self.options.signature is not None:
                raise TypeError(
                    f"{self.options.name} has a signature, so it cannot read a cb.map; "
                    "pass cb.asarray(x)"
                )
            function, leaves = flatten(Mapped(function, operands))
            return self.call(function, tuple(leaves), out, dtype)
        packages = {cls.__module__.partition(".")[0] for x in operands for cls in type(x).__mro__}
        for package, name in _TAKEN_OVER.items():
            if package in packages:
                module, _, attribute = name.partition(":")
                serve = getattr(importlib.import_module(module), attribute)
                if (result := serve(self, function, operands, out, dtype)) is not None:
                    return result
        containers.check_operands(self.options.name, operands, mapped=True)
        return self.call_on_values(function, operands, out, dtype)

    def call_on_values(self, function: Any, operands: tuple[Any, ...], out: Any, dtype: Any) -> Any:
        """`call` on the bare values, ignoring any labels."""
        outs = out if isinstance(out, tuple) else (out,)
        for array in outs:
            is_writable = is_array(array) or has_host_values(array)
            if array is not None and (not is_writable or isinstance(array, np.generic)):
                raise TypeError(f"out must be an array, not a {type(array).__name__}")
        if any(map(is_swapped_or_misaligned, outs)):
            return self._through_copies(function, operands, out, dtype)
        has_all_outs = all(array is not None for array in outs)
        if has_host_tensors(operands):
            return self._run(function, operands, out, dtype, as_tensors=not has_all_outs)
        if all(map(is_host_number, operands)) and (has_all_outs or not is_deferred()):
            return self._run(function, operands, out, dtype)
        converted, in_kind = as_native(Mapped(function, operands))
        result = self.repeat(function, converted.operands, out, dtype)
        if result is None:
            result = self._run(function, converted.operands, out, dtype)
        if has_all_outs:
            return result
        convert = in_kind or partial(containers.as_matrix, operands=operands, axis=None)
        return each_result(lambda x: x if any(x is o for o in outs) else convert(x), result)

    def _through_copies(
        self, function: Any, operands: tuple[Any, ...], out: Any, dtype: Any
    ) -> Any:
        """For an `out` that is byte-swapped or misaligned, which no kernel can write."""
        outs = out if isinstance(out, tuple) else (out,)
        copies = [
            x.astype(x.dtype.newbyteorder("=")) if is_swapped_or_misaligned(x) else x for x in outs
        ]
        result = self.call_on_values(function, operands, tuple(copies), dtype)
        originals = {id(copy): x for x, copy in zip(outs, copies, strict=True) if copy is not x}
        for copy in copies:
            if id(copy) in originals:
                np.copyto(originals[id(copy)], copy)
        return each_result(lambda x: originals.get(id(x), x), result)

    def repeat(self, function: Any, operands: tuple[Any, ...], out: Any, dtype: Any) -> Any:
        """The results of a call like an earlier one, or `None`."""
        for dispatcher in self.dispatchers:
            if (result := dispatcher(function, operands, out, dtype)) is not None:
                return result
        return None

    def _run(
        self, function: Any, operands: Any, out: Any, dtype: Any, as_tensors: bool = False
    ) -> Any:
        """For operands that are numbers, and arrays that need no conversion."""
        with Trace(function, operands, out, dtype) as trace:
            is_watched(trace)
            code, inputs, given, asked = trace.arguments
            # Nothing is kept from a first call, which may well be the only one.
            keeps = not self._is_first and guard_options((code, asked))
            outs = given.items() if isinstance(out, tuple) else [given]
            outs = [x if example(x) is not None else x.fixed() for x in outs]
            scheduler = UfuncScheduler(
                trace, self.options, inputs.items(), [] if out is None else outs
            )
            finish = scheduler.schedule(function, dtype)
            if as_tensors:
                finish = results_as_tensors, *finish
            results, made = scheduler.builder.run(finish, keeps)
        self._is_first = False
        if made is not None:
            self.dispatchers = (made, *self.dispatchers[: _MOST_DISPATCHERS - 1])
        return results()
