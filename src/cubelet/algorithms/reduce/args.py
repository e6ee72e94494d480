"""`ReduceArgs`: how a reduction reads its input and writes its output."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from cubelet import language as cb
from cubelet.dtypes import DType


@dataclass(frozen=True, kw_only=True)
class ReduceArgs:
    """How a `ReduceKernel` reads its input and writes its output. This class takes plain arrays.

    For a source or a destination of your own, subclass it as a dataclass and override `read` or
    `write`, which are kernel code. The fields that you add reach them as a struct's do.

    Parameters
    ----------
    function : callable, optional
        Kernel code that makes one value from a value of each input, before `read` sees it.
    reads_accumulators : bool
        The inputs are what an earlier launch wrote: one array for each scalar of an accumulator.
        `read` is not called.
    writes_accumulators : bool
        The outputs get the accumulators. `finish` and `write` are left to a later launch.
    first_index : int
        The index that `lift` is given for the first element.
    index_strides : tuple of ints, optional
        What a step along each axis of the input adds to that index. By default, as in C order.
    count : int, optional
        What `finish` is given, if this launch does not see all the elements.
    float_type : dtype, optional
        The working float. By default it follows the input.

    Examples
    --------
    >>> from dataclasses import dataclass
    >>> from cubelet.reductions import ReduceArgs
    >>> @dataclass(frozen=True)
    ... class Gather(ReduceArgs):
    ...     table: object
    ...     def read(self, values, index):
    ...         return self.table[values[0]]
    """

    function: cb.Comptime[Callable[..., Any] | None] = None
    reads_accumulators: cb.Comptime[bool] = False
    writes_accumulators: cb.Comptime[bool] = False
    first_index: cb.Comptime[int] = 0
    index_strides: cb.Comptime[tuple[int, ...] | None] = None
    count: cb.Comptime[int | None] = None
    float_type: cb.Comptime[DType | None] = None

    def read(self, values: Any, index: Any) -> Any:
        """The element at the coordinates `index`, where the input arrays hold `values`."""
        return values[0]

    def write(self, results: Any, index: Any) -> Any:
        """What each output array gets at the coordinates `index`, from the finished `results`."""
        return results


@dataclass(frozen=True, kw_only=True)
class MapArgs(ReduceArgs):
    """A `cb.map`: `function` of the inputs' values, which `inner` then reads."""

    inner: Any

    def read(self, values: Any, index: Any) -> Any:
        function: Any = self.function
        return self.inner.read((function(*values),), index)

    def write(self, results: Any, index: Any) -> Any:
        return self.inner.write(results, index)


def for_kernel(args: ReduceArgs, function: Callable[..., Any] | None) -> ReduceArgs:
    """`args` for a kernel. Fields that only the host reads are reset, to share one compile."""
    bare = replace(
        args, function=None, first_index=0, index_strides=None, count=None, float_type=None
    )
    mapped = function is not None and not args.reads_accumulators
    return MapArgs(function=function, inner=bare) if mapped else bare
