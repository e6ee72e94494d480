"""Whether another process may map an array's host memory. Any doubt counts as yes."""

from __future__ import annotations

from typing import Any

import numpy as np

from cubelet.runtime.arguments import pytorch
from cubelet.runtime.memory.pool import Lease
from cubelet.runtime.memory.views import Memory
from cubelet.runtime.trace import apply


def is_private(memory: Memory) -> bool:
    """Whether it comes from this process's own heap. Under a trace, that becomes a guard."""
    return bool(apply(_is_on_heap, memory.owner))


def _is_on_heap(owner: Any) -> bool:
    while isinstance(owner, np.ndarray):
        if owner.base is None:
            return bool(owner.flags.owndata)
        owner = owner.base
    if type(owner) is pytorch.BorrowedTensor:
        owner = owner.tensor
    if pytorch.is_tensor(owner):
        # Only a storage from PyTorch's own allocator can be resized. Any other may be a mapping.
        storage = owner.untyped_storage()
        return bool(storage.resizable() and not storage.is_shared())
    return type(owner) is Lease
