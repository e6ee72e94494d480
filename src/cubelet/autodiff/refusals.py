"""What the host side of a gradient refuses. Each error quotes the line, and gives the way out."""

from __future__ import annotations

import linecache
import sys
import traceback
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from types import FrameType

from cubelet.dtypes import DType
from cubelet.errors import GradientError, Location, OutOfMemoryError, format_message

_LIBRARIES = ("cubelet", "numpy", "contextlib")


def _users_line(frames: Iterable[tuple[FrameType, int]]) -> Location | None:
    for frame, line in frames:
        file, package = frame.f_code.co_filename, frame.f_globals.get("__name__", "cubelet")
        if str(package).partition(".")[0] not in _LIBRARIES:  # A dispatcher has no `__name__`.
            return Location(file, line, linecache.getline(file, line).rstrip())
    return None


def callers_line() -> Location | None:
    """The line of the user's Python that is running."""
    return _users_line(traceback.walk_stack(sys._getframe()))


def from_launch(location: Location | None) -> Location | None:
    """A line of a kernel, with the line that launched it as its outermost caller."""
    if location is None:
        return callers_line()
    return replace(location, caller=from_launch(location.caller))


def _error(message: str) -> GradientError:
    return GradientError(message, callers_line())


def read_by_host() -> GradientError:
    return _error(
        "This reads a value that carries a gradient, which would be lost on the host or on another "
        "device.\nKeep it in DeviceArrays, with their operators, cb.exp and the other maths "
        "functions, reductions such as cb.sum, ufuncs and kernels. A NumPy array cannot hold it: "
        "use cb.zeros or cb.asarray(x).copy(). To read it as a constant, as for a loop's test, "
        "pass it through cb.stop_gradient."
    )


def written_elsewhere(
    name: str, is_exported: bool, location: Location | None, kernel: str | None
) -> GradientError:
    why = "has been shared through DLPack" if is_exported else "is borrowed from another library"
    message = (
        f"This writes a value that carries a gradient to {name}, whose memory {why}, so the tape "
        "cannot follow it.\nWrite to an array from cb.zeros, cb.empty or cb.asarray(x).copy(), or "
        "pass the value through cb.stop_gradient."
    )
    return GradientError(message, from_launch(location), kernel)


def reinterpreted(held: DType, seen: DType, kernel: str | None = None) -> GradientError:
    what = "This" if kernel is None else f"Kernel {kernel!r}"
    return _error(
        f"{what} takes {held} values that carry gradients as {seen}, which carries none.\nKeep "
        "them as real floats, or pass them through cb.stop_gradient. If they are in a graph from "
        "cb.capture(), make its calls directly."
    )


def other_thread() -> GradientError:
    return _error(
        "This uses a value that carries a gradient, on another thread than the one that is being "
        "differentiated.\nMake the call on that thread, or pass the value through "
        "cb.stop_gradient there."
    )


def nested() -> GradientError:
    return _error(
        "Gradients cannot be nested: this is called by a function that is being differentiated.\n"
        "Compute the inner gradient in a kernel of its own, or outside if it is a constant."
    )


def captured() -> GradientError:
    return _error(
        "A gradient cannot be taken where launches are recorded and do not run, as in cb.capture() "
        "or an operator's function.\nTake it outside."
    )


def read_in_operator() -> GradientError:
    return _error(
        "An operator's function is run with no values, to find its results' shapes, so it cannot "
        "read an array.\nKeep the value on the device, or pass it as an argument that is no array."
    )


def side_effect(name: str, kernel: str) -> GradientError:
    return _error(
        f"Kernel {kernel!r} writes to {name!r}, whose memory is shared with another library, and "
        "an operator can have no such effect.\nWrite to an array from cb.empty or cb.zeros, and "
        "return it."
    )


def kept_by_operator() -> GradientError:
    return _error(
        "This operator's function keeps an array that it has made. Its first run has no values, so "
        "that array holds none.\nMake the array outside the function."
    )


def hidden_parameter() -> GradientError:
    return _error(
        "This uses a tensor that requires a gradient, and is no argument of the operator.\n"
        "Pass it as an argument, or use x.detach()."
    )


@contextmanager
def pointing_to_checkpoints() -> Iterator[None]:
    """Says why memory has run out, and at which line of the function."""
    try:
        yield
    except OutOfMemoryError as error:
        location = _users_line(reversed(list(traceback.walk_tb(error.__traceback__))))
        message = (
            f"The tape has outgrown memory: {error}.\nIt keeps what the backward pass will read. "
            "Wrap each run of steps in cb.checkpoint, which recomputes that instead."
        )
        raise OutOfMemoryError(format_message(message, location, None)) from None
