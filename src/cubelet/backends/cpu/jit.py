"""Object code in this process's memory."""

from __future__ import annotations

import itertools
import weakref
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

from llvmlite import binding

from cubelet.backends.cpu.machine import find_machine
from cubelet.backends.cpu.symbols import undefined_symbols
from cubelet.errors import DeviceError
from cubelet.runtime.forks import SETUP_LOCK

_LIBRARIES_PER_LINKER = 128
"""A linker keeps some 9 KiB for each library that it has ever held, until it is dropped itself."""

_serials = itertools.count()
_dropped: list[tuple[Any, Any]] = []
"""A finalizer may run on any thread and under any lock, so the next load does the unloading."""


class Library:
    """A loaded object. Its code is unloaded after it is dropped."""

    def __init__(self, code: bytes, exports: Iterable[str], imports: Mapping[str, int]) -> None:
        """Names that `imports` lacks are looked up in the process, as the C library's are."""
        builder = binding.JITLibraryBuilder().add_object_img(code).add_current_process()
        for name in exports:
            builder.export_symbol(name)
        for name, address in imports.items():
            builder.import_symbol(name, address)
        with SETUP_LOCK:
            while _dropped:
                _dropped[0][0].close()
                del _dropped[0]
            serial = next(_serials)
            linker = _linker(serial // _LIBRARIES_PER_LINKER)
            try:
                self._tracker = builder.link(linker, f"cubelet{serial}")
            except RuntimeError as error:
                # The error names what could not be linked, and not what it lacks.
                needed = (name for name in undefined_symbols(code) if name not in imports)
                missing = ", ".join(name for name in needed if not _is_in_process(name, linker))
                cause = f"it needs {missing}, which this process lacks" if missing else error
                raise DeviceError(f"compiled code cannot be loaded: {cause}") from None
        weakref.finalize(self, _dropped.append, (self._tracker, linker)).atexit = False

    def __getitem__(self, name: str) -> int:
        """The address of an export."""
        address: int = self._tracker[name]
        return address


def _is_in_process(name: str, linker: Any) -> bool:
    builder = binding.JITLibraryBuilder().add_current_process().export_symbol(name)
    try:
        builder.link(linker, f"cubelet{next(_serials)}").close()
    except RuntimeError:
        return False
    return True


@lru_cache(maxsize=1)
def _linker(generation: int) -> Any:
    """`generation` only keys the cache, so that a new one gets a new linker."""
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    use_jit_link = find_machine("host").has_jit_link
    return binding.create_lljit_compiler(use_jit_link=use_jit_link, suppress_errors=True)
