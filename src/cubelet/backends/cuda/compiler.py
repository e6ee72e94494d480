"""Compile kernels for one NVIDIA architecture. No GPU or driver is needed."""

from __future__ import annotations

import hashlib
import re
from collections.abc import Mapping, Sequence
from typing import Any

from cubelet.backends.c_family.faults import add_fault_record
from cubelet.backends.c_family.narrowing import narrow_integers
from cubelet.backends.cuda import nvrtc, tensor_cores
from cubelet.backends.cuda.aliasing import pairs_apart, restrictable, start_loads_early
from cubelet.backends.cuda.coarsening import Coarsened, coarsen
from cubelet.backends.cuda.dialect import WIDEST_ACCESS, CudaPrinter, prelude
from cubelet.backends.cuda.hoisting import hoist_bounds_checks
from cubelet.backends.cuda.module import HiddenParameter
from cubelet.backends.cuda.operations import CudaOperations
from cubelet.ir import Inst, TargetProperties
from cubelet.passes.pipeline import run_early_passes, run_late_passes, run_passes
from cubelet.passes.ranges import Ranges
from cubelet.runtime.contract.compiler import (
    CompiledKernel,
    Compiler,
    KernelArgument,
    KernelDefinition,
    KernelSource,
    program_of,
    refuse_unknown_options,
)

TARGET = TargetProperties(load_bytes=WIDEST_ACCESS)

# `--minimal` leaves out textures and the device runtime. Generated code has unused variables.
GENERATED_FLAGS = ("--minimal", "--disable-warnings")


class CudaCompiler(Compiler):
    """For `sm_NN` the binary is a cubin, and for `compute_NN` it is PTX."""

    def __init__(self, architecture: str) -> None:
        named = re.fullmatch(r"(?:sm|compute)_([0-9]+)", architecture)
        if named is None or int(named[1]) not in nvrtc.capabilities():
            known = ", ".join(f"sm_{capability}" for capability in nvrtc.capabilities())
            raise ValueError(f"unknown CUDA architecture {architecture!r}; NVRTC has {known}")
        self.architecture = architecture
        self.capability = int(named[1])
        self._native = CudaOperations(self.capability)

    @property
    def target_properties(self) -> TargetProperties:
        return TARGET

    def cache_key(self, definition: KernelDefinition) -> str:
        """The code holds the kernel's name and source lines, for profilers."""
        program = program_of(definition)
        lines = [s.location and (s.location.file, s.location.line) for s in program.statements()]
        headers = prelude(), tensor_cores.source()
        text = hashlib.sha256(repr((headers, program.name, lines)).encode()).hexdigest()
        return f"{self.architecture} {nvrtc.version()} {text}"

    def compile(self, definition: KernelDefinition, options: Mapping[str, Any]) -> CompiledKernel:
        """The one option, `overlapping`, is for launches whose arrays overlap or are unaligned."""
        refuse_unknown_options("cuda", options, "overlapping")
        program = tensor_cores.prepare_products(program_of(definition), self.capability)
        apart, record = not options.get("overlapping"), None
        # A unit that cooperates with no other can simply stop at a fault.
        if any(isinstance(s, Inst) and s.op.collective for s in program.statements()):
            program = add_fault_record(program)
            record = program.arguments[-1]
        program = run_early_passes(program, self._native)
        coarsened = coarsen(program) if apart else Coarsened()
        program = run_late_passes(program, TARGET, self._native)
        program = hoist_bounds_checks(program, TARGET)
        if apart:
            program = run_passes(program, start_loads_early)
        program = narrow_integers(program, TARGET)
        restricted = restrictable(program) if apart else set()
        printer = CudaPrinter(program, Ranges(program, TARGET), self._native, record, restricted)
        source = printer.source()
        build = nvrtc.build(source, printer.entry, self.architecture, GENERATED_FLAGS)
        metadata = _metadata(build, definition.arguments, (program.units, 1, 1))
        metadata["hidden_parameters"] = [
            hidden.value for hidden in HiddenParameter if hidden in printer.hidden_parameters
        ]
        metadata["name"] = program.name
        metadata["apart"] = [list(pair) for pair in pairs_apart(program_of(definition)) if apart]
        metadata["cubes"], metadata["aligned"] = coarsened.units, list(coarsened.aligned)
        metadata["shared"] = printer.shared_bytes
        return CompiledKernel(source, build.image, metadata)

    def compile_source(self, source: KernelSource, options: Mapping[str, Any]) -> CompiledKernel:
        refuse_unknown_options("cuda", options)
        build = nvrtc.build(source.text, source.entry, self.architecture, ())
        _check_signature(source, build)
        metadata = _metadata(build, source.arguments, source.cube_dim)
        metadata["order"] = list(source.order)
        metadata["name"] = source.entry
        return CompiledKernel(source.text, build.image, metadata)


def _metadata(
    build: nvrtc.Build, arguments: Sequence[KernelArgument], block: tuple[int, int, int]
) -> dict[str, Any]:
    """What `CudaModule` reads."""
    return {
        "entry": build.entry,
        "block": list(block),
        "shared": 0,
        "arrays": sum(argument.is_array for argument in arguments),
        "scalars": [argument.dtype.name for argument in arguments if not argument.is_array],
        "order": [],
        "hidden_parameters": [],
        "apart": [],
        "aligned": [],
        "cubes": 1,
    }


def _check_signature(source: KernelSource, build: nvrtc.Build) -> None:
    """The driver takes the parameters' number and sizes from the code, and checks nothing."""
    declared = build.parameters()
    passed = [source.arguments[place] for place in source.order]
    if len(declared) != len(passed):
        raise TypeError(
            f"kernel {source.entry!r} takes {len(declared)} arguments, not {len(passed)}"
        )
    for argument, (size, is_float) in zip(passed, declared, strict=True):
        dtype, what = argument.dtype, "an array" if argument.is_array else f"a {argument.dtype}"
        fits = size == (8 if argument.is_array else dtype.itemsize)
        floating = not argument.is_array and dtype.is_float and not dtype.is_half
        if not fits or is_float not in (None, floating):
            kind = {True: "float", False: "integer or pointer", None: "value"}[is_float]
            raise TypeError(
                f"kernel {source.entry!r}, {argument.name}: the source takes a {8 * size}-bit "
                f"{kind}, not {what}; a NumPy scalar, such as np.int64(n), passes another type"
            )
