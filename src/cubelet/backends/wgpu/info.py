"""The info block: the uniform struct that carries a launch's numbers to its shader."""

from __future__ import annotations

import struct
from collections.abc import Sequence

from cubelet.backends.wgpu.scalars import type_name
from cubelet.dtypes import DType
from cubelet.ir import Const, bits_of

HEADER = ("count_x", "count_y", "count_z", "tag", "zero")
"""A generated shader's first fields. Each array's first element and then the scalars follow."""

_CODES = {"bool": "I", "i32": "i", "u32": "I", "f32": "f", "i64": "q", "u64": "Q", "f64": "d"}


class InfoLayout:
    """Packs numbers as WGSL lays out a struct of scalars: each aligned to its size."""

    def __init__(self, types: Sequence[DType]) -> None:
        codes = "".join(_CODES[type_name(dtype)] for dtype in types)
        self._struct = struct.Struct(codes)
        self._halves = [(k, dtype) for k, dtype in enumerate(types) if dtype.is_half]
        self.count = len(types)
        self.size = max(-(-self._struct.size // 16), 1) * 16

    def pack_into(self, block: bytearray, offset: int, numbers: list[bool | int | float]) -> None:
        for k, dtype in self._halves:
            numbers[k] = bits_of(Const(dtype, numbers[k]))
        self._struct.pack_into(block, offset, *numbers)
