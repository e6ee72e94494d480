"""Check a call of `matmul` as NumPy would, and bring its arrays to one form.

All of it runs under a trace. NumPy's own function raises each error, on stand-in arrays.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NoReturn

import numpy as np
from numpy.lib.stride_tricks import as_strided

from cubelet.algorithms import layout
from cubelet.algorithms.elementwise import Formula, Source, common_shape, working_float
from cubelet.algorithms.layout import index_view, restrided
from cubelet.algorithms.promotion import result_type
from cubelet.algorithms.reduce.accumulation import expand_for_types
from cubelet.algorithms.reduce.checks import dtype_of
from cubelet.algorithms.ufuncs.kernels import infer_results
from cubelet.dtypes import DType, bf16, f16
from cubelet.runtime import BufferView
from cubelet.runtime.memory.views import broadcast

Change = Callable[[BufferView], BufferView]


@dataclass(frozen=True)
class MatmulOperand:
    """Views of one shape, and the function that makes an element of theirs, if it is a map."""

    views: tuple[BufferView, ...]
    function: Formula | None
    element: DType

    def each(self, change: Change) -> MatmulOperand:
        return replace(self, views=tuple(map(change, self.views)))

    @property
    def is_dense_along_rows(self) -> bool:
        """Whether the neighbours in a row lie closer than those in a column."""
        whole = (v for v in self.views if v.strides[-1] != 0 and v.strides[-2] != 0)
        view = next(whole, self.views[0])
        down, across = view.strides[-2:]
        return across != 0 and (down == 0 or abs(across) <= abs(down))


@dataclass(frozen=True)
class MatmulProblem:
    """`out = a @ b`, where all three have the same batch axes, of which there is at least one."""

    a: MatmulOperand
    b: MatmulOperand
    out: BufferView

    @property
    def batch(self) -> tuple[int, ...]:
        return self.out.shape[:-2]

    @property
    def sizes(self) -> tuple[int, int, int]:
        """The rows, the columns and the depth."""
        return self.out.shape[-2], self.out.shape[-1], self.a.views[0].shape[-1]

    @property
    def transposed(self) -> MatmulProblem:
        """The same work, as `out.T = b.T @ a.T`."""
        return MatmulProblem(self.b.each(_swapped), self.a.each(_swapped), _swapped(self.out))

    def with_fewest_axes(self) -> MatmulProblem:
        """Batch axes are merged, and matrices that all meet one `b` become one tall matrix."""
        views, count = (*self.a.views, *self.b.views, self.out), len(self.a.views)
        firsts = [restrided(view, view.shape[:-2], view.strides[:-2]) for view in views]
        index = index_view(self.batch, (0,) * len(self.batch))
        merged = layout.Problem.over((), firsts, (), index).simplified().inputs
        *new, out = (
            restrided(outer, outer.shape[:-1] + v.shape[-2:], outer.strides[:-1] + v.strides[-2:])
            for outer, v in zip(merged, views, strict=True)
        )
        a, b = replace(self.a, views=tuple(new[:count])), replace(self.b, views=tuple(new[count:]))
        if all(v.strides[-3] == 0 for v in b.views) and all(map(_stacks, (*a.views, out))):
            return MatmulProblem(a.each(_stacked), b.each(_first), _stacked(out))
        return MatmulProblem(a, b, out)


def _swapped(view: BufferView) -> BufferView:
    shape, strides = ((*of[:-2], of[-1], of[-2]) for of in (view.shape, view.strides))
    return restrided(view, shape, strides)


def _stacks(view: BufferView) -> bool:
    return view.shape[-2] == 1 or view.strides[-3] == view.shape[-2] * view.strides[-2]


def _stacked(view: BufferView) -> BufferView:
    *outer, count, rows, columns = view.shape
    down = view.strides[-3 if rows == 1 else -2]
    strides = *view.strides[:-3], 0, down, view.strides[-1]
    return restrided(view, (*outer, 1, count * rows, columns), strides)


def _first(view: BufferView) -> BufferView:
    return restrided(view, (*view.shape[:-3], 1, *view.shape[-2:]), view.strides)


@dataclass(frozen=True)
class Checked:
    """A call that has passed its checks."""

    a: MatmulOperand
    b: MatmulOperand
    batch: tuple[int, ...]
    dtype: DType
    float_type: DType
    """The working float of the operands' functions."""

    @property
    def shape(self) -> tuple[int, ...]:
        """That of the result, which lacks the axis that a vector lacks."""
        left, right = self.a.views[0].shape, self.b.views[0].shape
        return (*self.batch, *left[-2:-1], *(right[-1:] if len(right) > 1 else ()))

    def problem(self, out: BufferView) -> MatmulProblem:
        a, b = self.a, self.b
        if len(b.views[0].shape) == 1:
            b, out = b.each(lambda view: _with_axis(view, 1)), _with_axis(out, len(out.shape))
        if len(a.views[0].shape) == 1:
            a, out = a.each(lambda view: _with_axis(view, 0)), _with_axis(out, len(out.shape) - 1)

        def in_batch(view: BufferView) -> BufferView:
            return broadcast(view, (*self.batch, *view.shape[-2:]))

        return MatmulProblem(a.each(in_batch), b.each(in_batch), in_batch(out)).with_fewest_axes()


def _with_axis(view: BufferView, axis: int) -> BufferView:
    shape, strides = view.shape, view.strides
    return restrided(view, (*shape[:axis], 1, *shape[axis:]), (*strides[:axis], 0, *strides[axis:]))


def check_call(a: Source, b: Source, out: BufferView | None, dtype: Any) -> Checked:
    float_type = working_float(a.dtypes + b.dtypes, a.client.target)
    left, right = (MatmulOperand(x.views, x.function, _element(x, float_type)) for x in (a, b))
    asked, types = dtype_of(dtype, a), (left.element, right.element)
    result = asked or result_type(np.multiply, types, a.client.target.has_f64)
    if asked is not None:
        given = (*map(_known, types), None)
        np.matmul.resolve_dtypes(given, signature=(None, None, _known(asked)))
    if out is not None:
        if not out.writable:
            raise ValueError("output array is read-only")
        np.matmul.resolve_dtypes((_known(result), _known(result), _known(out.dtype)))

    shapes = [a.shape, b.shape, *([] if out is None else [out.shape])]
    if not (a.shape and b.shape) or a.shape[-1] != b.shape[-2:][0]:
        _refuse(shapes)
    batches = [a.shape[:-2], b.shape[:-2]]
    if out is not None:  # As in NumPy, the operands broadcast to fill it.
        batches.append(out.shape[: len(out.shape) - (len(a.shape) > 1) - (len(b.shape) > 1)])
    try:
        checked = Checked(left, right, common_shape(batches), result, float_type)
    except ValueError:
        checked = None
    if checked is None or (out is not None and out.shape != checked.shape):
        _refuse(shapes)
    return checked


def _element(source: Source, float_type: DType) -> DType:
    if source.function is None:
        if source.dtypes[0].is_record:
            raise TypeError("matmul takes numbers, not records; pass one field")
        return source.dtypes[0]
    arguments = source.function, source.dtypes, source.client.target, float_type
    form = expand_for_types(infer_results, *arguments, lambda form: form, "matmul")
    if form.container is not None:
        raise TypeError("a cb.map in matmul must give one number, not a tuple")
    element: DType = form.dtypes[0]
    return element


def _known(dtype: DType) -> np.dtype[Any]:
    """To NumPy's casting rules, `bf16` is a float like `f16`."""
    return (f16 if dtype is bf16 else dtype).dtype


def _refuse(symbols: list[tuple[int, ...]]) -> NoReturn:
    shapes = [tuple(map(int, shape)) for shape in symbols]
    np.matmul(*[as_strided(np.zeros(1, np.int8), shape, [0] * len(shape)) for shape in shapes])
    raise ValueError(f"matmul: {shapes[-1]} is not the shape of {shapes[0]} @ {shapes[1]}")
