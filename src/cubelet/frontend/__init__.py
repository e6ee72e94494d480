"""From Python source to IR: a walk of the syntax tree that evaluates compile-time values and emits
IR for the rest. Start at `entry.py`; `frame.py` holds the walk's state."""

from cubelet.frontend.entry import GridAxis, expand_kernel, inline
from cubelet.frontend.function import Function, func

__all__ = ["Function", "GridAxis", "expand_kernel", "func", "inline"]
