"""Ufuncs of Dask arrays, which give lazy Dask arrays."""

from __future__ import annotations

import functools
import uuid
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import dask.array as da
import numpy as np

from cubelet.algorithms.elementwise import is_host_number, source_of
from cubelet.algorithms.ufuncs.calls import Caller
from cubelet.algorithms.ufuncs.schedule import Options, type_of_number
from cubelet.algorithms.ufuncs.signature import Lengths, Signature
from cubelet.dtypes import as_dtype
from cubelet.errors import CubeletError
from cubelet.integrations.dask.chunks import as_declared
from cubelet.integrations.dask.frozen import frozen_ufunc
from cubelet.integrations.dask.graphs import require_numpy_chunks
from cubelet.integrations.dask.parcel import Parcel
from cubelet.language.captures import Captures
from cubelet.runtime.contract.watchers import Watcher, watching


@dataclass(frozen=True)
class _Work:
    """One call, less its arrays."""

    caller: Caller
    function: Any
    operands: tuple[Any, ...]
    """Each number, and for each array the NumPy dtype that it declares."""
    dtype: Any

    def __call__(self, *chunks: Any) -> Any:
        arrays = iter(chunks)
        operands = [
            as_declared(next(arrays), x) if isinstance(x, np.dtype) else x for x in self.operands
        ]
        return self.caller.call(self.function, tuple(operands), None, self.dtype)


def _on_chunks(work: Parcel[_Work], *chunks: Any) -> Any:
    results = work.contents(*chunks)
    return results[0] if isinstance(results, tuple) and len(results) == 1 else results


class _Loads(Watcher):
    """Finds what a call's kernel has captured, and keeps it from running."""

    defers = hides_launches = True
    captures: Captures | None = None

    def prepare(self, client: Any, kernel: Any, arrays: Any) -> None:
        self.captures = kernel.captures


class _Guarded(Parcel[_Work]):
    """Work whose function takes arrays, and so cannot be recorded. A change to it is an error."""

    def __init__(self, contents: _Work, captures: Captures | None) -> None:
        self._contents, self._captures = contents, captures
        self._token = uuid.uuid4().bytes

    def __dask_tokenize__(self) -> bytes:
        """A pickle by reference would not tell apart two calls that captured different values."""
        return self._token

    @property
    def contents(self) -> _Work:  # type: ignore[override]
        if self._captures is not None and not self._captures.unchanged():
            raise CubeletError(
                f"a value that {self._contents.caller.options.name} reads has changed since it was "
                "called on a Dask array.\nCall it again, or pass that value as an input."
            )
        return self._contents

    @functools.cached_property
    def _pickled(self) -> bytes:
        import cloudpickle

        pickled: bytes = cloudpickle.dumps(self.contents)
        return pickled


def for_dask(caller: Caller, function: Any, operands: tuple[Any, ...], out: Any, dtype: Any) -> Any:
    """Nothing is computed. The core axes of a signature are joined into one chunk each."""
    if out is not None:
        raise TypeError("the result for a Dask array is lazy, so it cannot be written to `out`")
    signature = caller.options.signature
    cores = signature.inputs if signature else ((),) * len(operands)
    lazy = {k: da.asanyarray(x) for k, x in enumerate(operands) if not is_host_number(x)}
    for array in lazy.values():
        require_numpy_chunks(array)
    declared = tuple(lazy[k].dtype if k in lazy else x for k, x in enumerate(operands))
    work = _Work(caller, function, declared, dtype)
    if signature is None:
        return _elementwise(work, list(lazy.values()))
    lengths = Lengths(signature)
    for k, array in lazy.items():
        lengths.split(array.shape, cores[k], f"input {k}")
    # Broadcasting one element makes a sample of any size, and the deferred launch reads none.
    samples = [
        np.broadcast_to(np.zeros((), x.dtype), lengths.of(cores[k])) for k, x in lazy.items()
    ]
    with watching(loads := _Loads()):
        results = work(*samples)
    task = functools.partial(_on_chunks, _Guarded(work, loads.captures))
    own = Signature(tuple(cores[k] for k in lazy), signature.outputs)
    return _apply(task, caller.options, own, list(lazy.values()), results, lengths)


def _elementwise(work: _Work, arrays: list[Any]) -> Any:
    results = work(*[np.zeros(0, array.dtype) for array in arrays])
    types = [as_dtype(x) if isinstance(x, np.dtype) else type_of_number(x) for x in work.operands]
    options = work.caller.options
    frozen = frozen_ufunc(options.name, work.function, types, source_of(np.zeros(1)))
    task = functools.partial(
        _on_chunks, Parcel(_Work(_caller_for(options), frozen, work.operands, work.dtype))
    )
    count = len(results) if isinstance(results, tuple) else 1
    signature = Signature(((),) * len(arrays), ((),) * count)
    return _apply(task, options, signature, da.broadcast_arrays(*arrays), results, Lengths(None))


@functools.lru_cache(maxsize=256)
def _caller_for(options: Options) -> Caller:
    return Caller(options)


def _apply(
    task: Any,
    options: Options,
    signature: Signature,
    arrays: Sequence[Any],
    samples: Any,
    lengths: Lengths,
) -> Any:
    """`samples` are the results for one element, which give the types."""
    task.__name__ = f"cubelet-{options.name}"
    is_tuple = isinstance(samples, tuple)
    metas = tuple(np.empty(0, sample.dtype) for sample in (samples if is_tuple else [samples]))
    named = Signature(*[tuple(tuple(f"n{n}" for n in core) for core in side) for side in signature])
    sizes = {f"n{n}": lengths.of((n,))[0] for core in signature.outputs for n in core}
    joined = [
        x.rechunk(dict.fromkeys(range(x.ndim - len(core), x.ndim), -1))
        for x, core in zip(arrays, signature.inputs, strict=True)
    ]
    results = da.apply_gufunc(
        task,
        str(named),
        *joined,
        meta=metas if len(metas) > 1 else metas[0],
        output_sizes=sizes,
        allow_rechunk=True,
    )
    if not is_tuple:
        return results
    return tuple.__new__(type(samples), results if len(metas) > 1 else [results])
