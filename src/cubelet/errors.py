"""The errors and warnings that users see, and the source locations that they quote."""

from __future__ import annotations

import os
import sys
import warnings
from dataclasses import dataclass

_OWN_ALGORITHMS = os.path.join(os.path.dirname(__file__), "algorithms", "")
"""Their kernels call the user's functions, and their lines would tell the user nothing."""


@dataclass(frozen=True, slots=True)
class Location:
    """A span within one line of Python source. Columns count characters of `text`."""

    file: str
    line: int
    text: str = ""
    column: int = 0
    end_column: int = 0
    caller: Location | None = None
    """The call that inlined the helper which holds this line."""

    def __str__(self) -> str:
        return f"{os.path.basename(self.file)}:{self.line}"

    def excerpt(self) -> str:
        """The line, indented, with carets under the span."""
        text = self.text.strip()
        start = max(self.column - (len(self.text) - len(self.text.lstrip())), 0)
        width = min(self.end_column - self.column, len(text) - start)
        return f"    {text}" + (f"\n    {' ' * start}{'^' * width}" if width > 0 else "")


def format_message(message: str, location: Location | None, kernel: str | None) -> str:
    """`message` under the source line that it is about, and above the calls that led there."""
    if location is None:
        return message if kernel is None else f"in kernel {kernel!r}: {message}"
    heading = str(location) if kernel is None else f"{location}, in kernel {kernel!r}"
    calls: dict[str, None] = {}  # A recursive helper repeats its call site.
    caller = location.caller
    while caller is not None:
        if not caller.file.startswith(_OWN_ALGORITHMS):
            calls[f"  called from {caller}: {caller.text.strip()}"] = None
        caller = caller.caller
    return "\n".join([heading, location.excerpt(), message, *calls])


class CubeletError(Exception):
    """The base of every error that Cubelet defines.

    Examples
    --------
    >>> issubclass(cb.KernelIndexError, cb.CubeletError)
    True
    """


class LocatedError(CubeletError):
    """An error about one line of a kernel.

    Attributes
    ----------
    message : str
        What is wrong, without the quoted line.
    location : Location or None
        The file, the line and the span.
    kernel : str or None
        The kernel's name.
    """

    def __init__(
        self, message: str, location: Location | None = None, kernel: str | None = None
    ) -> None:
        super().__init__(message)
        self.message = message
        self.location = location
        self.kernel = kernel

    def __str__(self) -> str:
        return format_message(self.message, self.location, self.kernel)


class KernelCompileError(LocatedError):
    """A kernel uses something that the language, or the target, does not support.

    It quotes the line, and has the attributes `message`, `location` and `kernel`.

    Examples
    --------
    >>> @cb.kernel
    ... def first(x):
    ...     return x[0]
    >>> first.forall(1)(np.zeros(1))
    Traceback (most recent call last):
        ...
    cubelet.errors.KernelCompileError: ...
    A kernel cannot return a value.
    Write it to an array argument.
    """


class KernelIndexError(LocatedError, IndexError):
    """A kernel indexed outside an array. The access touched nothing.

    It is raised at the launch on `cpu` and `sim`, and at the next sync or read on a GPU.

    Examples
    --------
    >>> @cb.kernel
    ... def clear(x):
    ...     x[cb.ABSOLUTE_POS] = 0
    >>> clear.forall(4)(np.ones(3))
    Traceback (most recent call last):
        ...
    cubelet.errors.KernelIndexError: ...
    index 3 is out of bounds for x with shape (3,)
    """


class KernelAssertionError(LocatedError, AssertionError):
    """An `assert` failed in a kernel, or another check that only a run can make.

    Those are a `range` step of zero, lengths that disagree, and an operand outside an integer
    function's domain. It is raised when a `KernelIndexError` would be, or as the kernel is
    compiled if every unit is sure to fail the `assert`.

    Examples
    --------
    >>> @cb.kernel
    ... def check(x):
    ...     assert x[0] > 0, "not positive"
    >>> check.forall(1)(np.zeros(1))
    Traceback (most recent call last):
        ...
    cubelet.errors.KernelAssertionError: ...
    not positive
    """


class SanitizerError(LocatedError):
    """The `sim` device found a data race or a read of undefined memory.

    Examples
    --------
    >>> @cb.kernel
    ... def race(x):
    ...     x[cb.ABSOLUTE_POS] = x[0] + 1
    >>> race.forall(2)(cb.zeros(2, device="sim"))
    Traceback (most recent call last):
        ...
    cubelet.errors.SanitizerError: ...
    """


class GradientError(LocatedError):
    """A gradient cannot be taken through this line.

    Examples
    --------
    >>> @cb.kernel
    ... def magnitude(x, out):
    ...     out[0] = abs(complex(x[0], x[1]))
    >>> def length(x):
    ...     out = cb.zeros(1, x.dtype)
    ...     magnitude.forall(1)(x, out)
    ...     return cb.sum(out)
    >>> cb.grad(length)(np.ones(2))
    Traceback (most recent call last):
        ...
    cubelet.errors.GradientError: ...
    A gradient cannot go through a complex number...
    """


class LaunchError(CubeletError):
    """A launch exceeds a limit of the device, or overlaps arrays that its kernel needs apart.

    Examples
    --------
    >>> @cb.kernel
    ... def clear(x):
    ...     x[cb.UNIT_POS] = 0
    >>> clear[1, 5000](np.ones(5000))
    Traceback (most recent call last):
        ...
    cubelet.errors.LaunchError: ...
    """


class DeviceError(CubeletError):
    """A device is unavailable or has failed, or arrays belong to different devices.

    Examples
    --------
    >>> cb.zeros(2, device="cpu") + cb.zeros(2, device="sim")
    Traceback (most recent call last):
        ...
    cubelet.errors.DeviceError: ...
    """


class OutOfMemoryError(MemoryError, CubeletError):  # In this order, Dask can unpickle it.
    """A device cannot allocate the memory that was asked for.

    Examples
    --------
    >>> cb.empty(2**58, cb.u8)
    Traceback (most recent call last):
        ...
    cubelet.errors.OutOfMemoryError: ...
    """


class KernelWarning(UserWarning):
    """Something is legal, and almost surely not what was meant.

    It quotes the line, and comes once for each specialisation of a kernel. To make it an error,
    call `warnings.simplefilter("error", cb.KernelWarning)`.

    Examples
    --------
    >>> import warnings
    >>> @cb.kernel
    ... def add_up(x, total):
    ...     total += x[cb.ABSOLUTE_POS]
    >>> with warnings.catch_warnings(action="error", category=cb.KernelWarning):
    ...     add_up.forall(3)(np.ones(3), 0.0)
    Traceback (most recent call last):
        ...
    cubelet.errors.KernelWarning: ...
    Pass an array of one element, and write `total[0]`.
    """


def install_command(extra: str) -> str:
    """How to install one of the package's extras. The name `cubelet` on PyPI is another project."""
    return f'pip install ".[{extra}]", in a clone of Cubelet'


def warn(message: str, location: Location | None = None, kernel: str | None = None) -> None:
    """Issue a `KernelWarning` about a kernel's line, or else about the user's call of Cubelet.

    While a kernel is being expanded, use `Expansion.warn`, which ends up here.
    """
    if location is not None:
        text = format_message(message, location, kernel)
        warnings.warn_explicit(text, KernelWarning, location.file, location.line)
        return
    frame, level = sys._getframe(), 1
    while frame.f_back and str(frame.f_globals.get("__name__")).startswith("cubelet."):
        frame, level = frame.f_back, level + 1
    warnings.warn(format_message(message, None, kernel), KernelWarning, stacklevel=level)
