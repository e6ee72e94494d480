"""A kernel's options, and the expansion of one of its specialisations into IR."""

from __future__ import annotations

from dataclasses import dataclass
from numbers import Integral
from typing import Any

import numpy as np

from cubelet.dtypes import (
    AddressType,
    DType,
    integer_type,
)
from cubelet.frontend import Function, expand_kernel
from cubelet.ir import Builder, Program, TargetProperties
from cubelet.ir.program import LANE_COUNTS
from cubelet.language.context import Expansion
from cubelet.passes.marks import set_marks_aside
from cubelet.passes.updates import resolve_updates
from cubelet.runtime.arguments.launch_arg import (
    KernelBuilder,
)
from cubelet.runtime.arguments.shapes import declare_shape
from cubelet.runtime.cache.task import KernelId, current_request
from cubelet.runtime.contract.compiler import KernelDefinition
from cubelet.stdlib import complex_maths, linalg  # noqa: F401 - importing them registers their rules


@dataclass(frozen=True)
class KernelOptions:
    """Those arguments of `@kernel` that are no part of a `KernelId`."""

    float_type: DType | None
    has_weak_floats: bool
    """Whether Python's floats compute in `f64` among themselves."""
    lanes: int | None
    fastmath: bool
    fuse: bool


@dataclass(frozen=True)
class Specialisation:
    """A kernel with its compilation arguments: what `KernelTask` wraps."""

    name: str
    function: Function
    options: KernelOptions
    id: KernelId
    working_float: DType | None
    example: tuple[Any, ...]
    """The scalars of the launch that asked for it, which the cost models read."""
    example_cubes: int

    @property
    def address_type(self) -> AddressType:
        return self.id.address_type

    def define(self) -> KernelDefinition:
        request, kernel_id = current_request(), self.id
        target = request.target or TargetProperties()
        address_type = request.address_type or kernel_id.address_type
        program = Program(
            self.name,
            kernel_id.cube_dim,
            integer_type(target.index_bits, signed=True),
            AddressType(min(address_type.value, target.index_bits)),
            request.mode or kernel_id.mode,
            example=self.example,
            example_cubes=self.example_cubes,
            lanes=self.options.lanes,
            fastmath=self.options.fastmath,
            fuse=self.options.fuse,
            shared=kernel_id.shared,
        )
        builder = KernelBuilder(Builder(program), self.working_float or target.default_float)
        expansion = Expansion(builder.ir, target, builder.working_float)
        expansion.has_weak_floats = self.options.has_weak_floats and target.has_f64
        expansion.arrays_may_overlap, expansion.keeps_marks = kernel_id.overlapping, True
        with expansion:
            named = zip(self.function.signature.parameters, kernel_id.arguments, strict=True)
            arguments = {name: builder.build(argument, name) for name, argument in named}
            forall = None if kernel_id.forall is None else declare_shape(kernel_id.forall, builder)
            expand_kernel(self.function, arguments, forall)
        resolve_updates(program, target, kernel_id.overlapping)
        return KernelDefinition(set_marks_aside(program), expansion.captures)


def checked_lanes(lanes: Any) -> int | None:
    if lanes is None:
        return None
    message = f"lanes must be 1, 4, 8, 16, 32 or None, not {lanes!r}"
    if isinstance(lanes, bool) or not isinstance(lanes, Integral):
        raise TypeError(message)
    if int(lanes) not in LANE_COUNTS:
        raise ValueError(message)
    return int(lanes)


def checked_flag(name: str, flag: Any) -> bool:
    if not isinstance(flag, (bool, np.bool_)):
        raise TypeError(f"{name} must be True or False, not {flag!r}")
    return bool(flag)
