"""What an adapter adds to core WGSL, as far as it changes the shaders that are printed for it."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass
from functools import cached_property

from cubelet.dtypes import ELEMENT_TYPES, DType, f32, f64, i64, u64
from cubelet.ir import TargetProperties

MAX_GROUPS = 65535
"""On each axis of a dispatch. Every adapter allows this many."""

# Each field of `Features`, with the WebGPU features that it takes.
REQUIREMENTS = {
    "subgroups": {"subgroup", "subgroup-barrier"},
    "int64": {"shader-int64"},
    "float64": {"shader-f64", "shader-int64"},  # Its maths work on its bits.
    "atomic64": {"shader-int64", "shader-int64-atomic-all-ops"},
    "atomic_float": {"shader-float32-atomic"},
}


@dataclass(frozen=True)
class Features:
    subgroups: bool = False
    int64: bool = False
    float64: bool = False
    atomic64: bool = False
    atomic_float: bool = False
    llvmpipe: bool = False
    """The driver is Mesa's software one, whose bugs need working around."""

    @classmethod
    def among(cls, available: Set[str], llvmpipe: bool = False) -> Features:
        present = {name: needed <= available for name, needed in REQUIREMENTS.items()}
        return cls(**present, llvmpipe=llvmpipe)

    @property
    def loop_limit(self) -> int | None:
        """The iterations after which the driver silently ends a unit's loops."""
        return 65535 if self.llvmpipe else None

    @cached_property
    def element_types(self) -> frozenset[DType]:
        optional = {i64: self.int64, u64: self.int64, f64: self.float64}
        return frozenset(dtype for dtype in ELEMENT_TYPES if optional.get(dtype, True))

    @cached_property
    def target(self) -> TargetProperties:
        # A driver may choose any width in WGSL's range for each shader. With no subgroups, each
        # unit is a plane of its own.
        narrowest, widest = (4, 128) if self.subgroups else (1, 1)
        bits = 64 if self.atomic64 else 32
        return TargetProperties(
            32, f32, narrowest, widest, atomic_bits=bits, strict_floats=False, has_f64=self.float64
        )


ALL = Features.among(set().union(*REQUIREMENTS.values()))
