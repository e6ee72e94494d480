"""What a kernel may know of its target while it is expanded."""

from __future__ import annotations

from dataclasses import dataclass

from cubelet.dtypes import DType, f64


@dataclass(frozen=True)
class TargetProperties:
    """Facts of an architecture, known without a device at hand."""

    index_bits: int = 64
    """The width of `isize` and `usize`."""
    default_float: DType = f64
    """The working float of a kernel that has no float arrays or typed float scalars."""
    plane_dim_min: int = 32
    plane_dim_max: int = 32
    planes_run_in_turn: bool = False
    """One thread runs a cube's planes one after another, with units as its SIMD lanes."""
    load_bytes: int = 16
    """The widest load that pays for one unit; 0 if the lanes are the vector already."""
    atomic_bits: int = 64
    """The width of the widest element that has atomics."""
    strict_floats: bool = True
    """The driver neither regroups float arithmetic, nor assumes that no value is NaN."""
    has_f64: bool = True
    """Whether Python's floats can keep all their digits."""
