"""Arrays that belong to other libraries, and the streams that those libraries are using."""

from __future__ import annotations

import sys
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from typing import Any

LEGACY = 1
"""The driver, DLPack and the CUDA Array Interface all give the legacy stream this number."""

CurrentStream = Callable[[], int | None]
"""Gives the stream on which a library would queue work now. 0 and `None` mean the legacy one."""


@dataclass(frozen=True, slots=True)
class Loan:
    """The owner of a `Memory` that belongs to another library."""

    keeps: Any
    size: int
    current_stream: CurrentStream = lambda: LEGACY


@cache
def torch_stream(ordinal: int) -> CurrentStream:
    return lambda: sys.modules["torch"].cuda.current_stream(ordinal).cuda_stream


@cache
def cupy_stream(ordinal: int) -> CurrentStream:
    return lambda: sys.modules["cupy"].cuda.get_current_stream(ordinal).ptr


def library_streams(ordinal: int) -> list[CurrentStream]:
    """For each library in use that gives a thread a current stream. None is imported or started."""
    found = []
    torch_has_started = getattr(sys.modules.get("torch.cuda"), "is_initialized", None)
    if torch_has_started and torch_has_started():
        found.append(torch_stream(ordinal))
    if hasattr(sys.modules.get("cupy"), "cuda"):
        found.append(cupy_stream(ordinal))
    return found
