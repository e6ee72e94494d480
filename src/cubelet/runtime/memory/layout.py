"""Arithmetic on shapes and strides. Strides count elements."""

from __future__ import annotations

from collections.abc import Sequence

from cubelet.runtime.trace import least


def contiguous_strides(shape: Sequence[int]) -> tuple[int, ...]:
    """The strides of C order."""
    strides, step = [], 1
    for extent in reversed(shape):
        strides.append(step)
        step *= max(extent, 1)
    return tuple(reversed(strides))


def is_contiguous(shape: Sequence[int], strides: Sequence[int]) -> bool:
    """Whether the elements lie in C order with no gaps."""
    expected = contiguous_strides(shape)
    return 0 in shape or all(
        n == 1 or s == e for n, s, e in zip(shape, strides, expected, strict=True)
    )


def span_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """How many elements lie below the one at index 0, and how many the array spans in all."""
    if 0 in shape:
        return 0, 0
    steps = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    below = -sum([least(step, 0) for step in steps])
    return below, sum(steps) + 2 * below + 1


def reshaped_strides(
    shape: Sequence[int], strides: Sequence[int], new_shape: Sequence[int]
) -> tuple[int, ...] | None:
    """The strides that give the same elements a new shape in C order, if there are any."""
    if is_contiguous(shape, strides):
        return contiguous_strides(new_shape)
    axes = [(n, s) for n, s in zip(shape, strides, strict=True) if n > 1]
    left, step = 1, 1
    result = []
    for extent in reversed(new_shape):
        while left % extent:
            length, stride = axes.pop()
            if left > 1 and stride != left * step:
                return None
            left, step = left * length, step if left > 1 else stride
        result.append(step)
        left, step = left // extent, step * extent
    return tuple(reversed(result))
