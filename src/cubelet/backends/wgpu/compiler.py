"""Compile kernels to WGSL."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

from cubelet.backends.c_family.faults import add_fault_record
from cubelet.backends.wgpu.barriers import widen_plane_barriers
from cubelet.backends.wgpu.bindings import Slot, separate_slots
from cubelet.backends.wgpu.features import Features
from cubelet.backends.wgpu.nesting import flatten_early_exits
from cubelet.backends.wgpu.operations import is_native
from cubelet.backends.wgpu.shader import print_shader
from cubelet.dtypes import DType
from cubelet.errors import KernelCompileError, Location
from cubelet.ir import ATOMICS, Access, Inst, Op, Program, Space, TargetProperties, results_of
from cubelet.ir.rewrite import copy_program
from cubelet.passes.pipeline import optimize, run_passes
from cubelet.passes.products import lower_products
from cubelet.runtime.contract.compiler import (
    CompiledKernel,
    Compiler,
    KernelDefinition,
    KernelSource,
    program_of,
    refuse_unknown_options,
)


class WgslCompiler(Compiler):
    def __init__(self, features: Features) -> None:
        self.features = features

    @property
    def target_properties(self) -> TargetProperties:
        return self.features.target

    def cache_key(self, definition: KernelDefinition) -> str:
        return repr(self.features)

    def compile(self, definition: KernelDefinition, options: Mapping[str, Any]) -> CompiledKernel:
        """The one option, `slots`, is for launches whose arguments share buffers."""
        refuse_unknown_options("wgpu", options, "slots")
        written = [argument.written for argument in definition.arguments if argument.is_array]
        slots = [Slot(*slot) for slot in options.get("slots") or separate_slots(written)]
        program = lower_products(copy_program(program_of(definition)))
        if self.features.subgroups:
            program = widen_plane_barriers(program)
        program = optimize(add_fault_record(program), self.features.target, is_native)
        self._refuse_what_is_missing(program)
        if self.features.llvmpipe:
            program = run_passes(program, flatten_early_exits)
        shared = [b.length * b.type.itemsize for b in program.buffers_in(Space.SHARED)]
        metadata = {"shared_bytes": sum(size + -size % 4 for size in shared)}
        return CompiledKernel(print_shader(program, self.features, slots), None, metadata)

    def compile_source(self, source: KernelSource, options: Mapping[str, Any]) -> CompiledKernel:
        refuse_unknown_options("wgpu", options)
        _check_workgroup_size(source)
        metadata = {
            "entry": source.entry,
            "cube_dim": source.cube_dim,
            "written": [argument.written for argument in source.arguments if argument.is_array],
            "scalars": [a.dtype.name for a in source.arguments if not a.is_array],
        }
        return CompiledKernel(source.text, None, metadata)

    def _refuse_what_is_missing(self, program: Program) -> None:
        def require(dtype: DType, user: str, location: Location | None = None) -> None:
            if dtype not in self.features.element_types:
                raise KernelCompileError(
                    f"{user} {dtype}, which this wgpu adapter lacks; use {dtype.name[0]}32",
                    location,
                    program.name,
                )

        for buffer in program.buffers:
            require(buffer.type, f"{buffer.name!r} holds")
        for parameter in program.parameters:
            require(parameter.value.type, f"{parameter.name!r} is")
        for statement in program.statements():
            for value in (*statement.args, *results_of(statement)):
                require(value.type, "this computes in", statement.location)
            match statement:
                case Inst(op=Op.PRINT):
                    message = "wgpu has no print; store the value in an array, or run on 'sim'"
                case Access(op=op, buffer=buffer) if op in ATOMICS and buffer.type.bits == 64:
                    if self.features.atomic64:
                        continue
                    message = "this wgpu adapter has no 64-bit atomics; use a 32-bit array"
                case _:
                    continue
            raise KernelCompileError(message, statement.location, program.name)


def _check_workgroup_size(source: KernelSource) -> None:
    """WGSL fixes the cube dim in the text, so a launch could otherwise name one in vain."""
    entry = re.escape(source.entry)
    found = re.search(rf"@workgroup_size\(([\diu,\s]+)\)[@\w\s]*?\bfn\s+{entry}\b", source.text)
    if found:
        declared = (*map(int, re.findall(r"\d+", found[1])), 1, 1)[:3]
        if declared != source.cube_dim:
            raise KernelCompileError(
                f"the source has a workgroup size of {declared}, "
                f"but is launched with a cube dim of {source.cube_dim}",
                kernel=source.entry,
            )
