"""Loops that run while the kernel is expanded."""

from __future__ import annotations

from collections.abc import Iterable
from itertools import islice
from typing import TypeVar

from cubelet.errors import KernelCompileError

MAX_UNROLLED = 65_536
T = TypeVar("T")


def unroll(iterable: Iterable[T]) -> tuple[T, ...]:
    """Make a `for` repeat its body at compile time, where each item is a Python value.

    Parameters
    ----------
    iterable : iterable
        Its length must be known at compile time.

    Returns
    -------
    tuple
        The items.

    Raises
    ------
    KernelCompileError
        If there are over 65,536 items, or their number is known only at run time.

    Examples
    --------
    >>> @cb.kernel
    ... def apply_each(x):
    ...     functions = abs, lambda v: v * 10
    ...     for k in cb.unroll(range(2)):
    ...         x[k] = functions[k](x[k])
    >>> x = np.int32([-1, -2])
    >>> apply_each.forall(1)(x)
    >>> x.tolist()
    [1, -20]
    """
    items = tuple(islice(iterable, MAX_UNROLLED + 1))
    if len(items) > MAX_UNROLLED:
        raise too_many_iterations(f" ({iterable} alone)" if isinstance(iterable, range) else "")
    return items


def too_many_iterations(detail: str = "") -> KernelCompileError:
    return KernelCompileError(
        f"The kernel has over {MAX_UNROLLED:,} unrolled iterations{detail}; the limit is "
        f"{MAX_UNROLLED}.\nUse a plain `range` loop, which runs at run time."
    )
