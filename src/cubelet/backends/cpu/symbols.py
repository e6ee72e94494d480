"""The names that an object file needs from outside it."""

from __future__ import annotations

import struct
from collections.abc import Iterator

_ELF_SYMBOL_TABLE, _MACH_O_SYMBOL_TABLE = 2, 2
_MACH_O_UNDEFINED_EXTERNAL = 1


def undefined_symbols(code: bytes) -> list[str]:
    """For a 64-bit ELF or Mach-O object. The names are spelt as in C, and sorted."""
    if code.startswith(b"\x7fELF"):
        return sorted(filter(None, _in_elf(code)))
    if code.startswith(b"\xcf\xfa\xed\xfe"):
        return sorted(name.removeprefix("_") for name in _in_mach_o(code))
    return []


def _in_elf(code: bytes) -> Iterator[str]:
    start, count = struct.unpack_from("<40xQ12xH", code)
    sections = list(struct.iter_unpack("<4xI16xQQI20x", code[start : start + 64 * count]))
    for kind, offset, size, link in sections:
        if kind == _ELF_SYMBOL_TABLE:
            strings = sections[link][1]
            for name, section in struct.iter_unpack("<I2xH16x", code[offset : offset + size]):
                if not section:
                    yield _string(code, strings + name)


def _in_mach_o(code: bytes) -> Iterator[str]:
    (commands,), place = struct.unpack_from("<16xI", code), 32
    for _ in range(commands):
        kind, size = struct.unpack_from("<II", code, place)
        if kind == _MACH_O_SYMBOL_TABLE:
            offset, count, strings = struct.unpack_from("<8xIII", code, place)
            for name, flags in struct.iter_unpack("<IB11x", code[offset : offset + 16 * count]):
                if flags == _MACH_O_UNDEFINED_EXTERNAL:
                    yield _string(code, strings + name)
        place += size


def _string(code: bytes, start: int) -> str:
    return code[start : code.index(b"\0", start)].decode(errors="replace")
