"""The `cpu` device's compiler."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from cubelet.backends.cpu import llvm
from cubelet.backends.cpu.machine import Machine
from cubelet.ir import TargetProperties
from cubelet.runtime.contract.compiler import CompiledKernel, Compiler, KernelDefinition, program_of

_TARGET = TargetProperties(planes_run_in_turn=True, load_bytes=0)
_STAGES = {
    "generated": lambda text, machine: text,
    "optimized": llvm.optimized_text,
    "assembly": llvm.assembly,
}


class CpuCompiler(Compiler):
    """Its one option, `source`, says what text to keep: "generated", "optimized" or "assembly"."""

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @property
    def target_properties(self) -> TargetProperties:
        return _TARGET

    def cache_key(self, definition: KernelDefinition) -> str:
        return str(self.machine)

    def compile(self, definition: KernelDefinition, options: Mapping[str, Any]) -> CompiledKernel:
        # A process that finds its kernels on disk never pays for importing the generator.
        from cubelet.backends.cpu.codegen import generate

        stage = options.get("source", "generated")
        if options.keys() - {"source"} or stage not in _STAGES:
            raise ValueError(
                f"unknown options for cpu: {dict(options)}; "
                f"the only one is 'source', which is one of {', '.join(map(repr, _STAGES))}"
            )
        generated = generate(program_of(definition), _TARGET, self.machine.features)
        return CompiledKernel(
            _STAGES[stage](generated.text, self.machine),
            llvm.object_code(generated.text, self.machine),
            {"scratch_bytes": generated.scratch_bytes, "cube_cost": generated.cube_cost},
        )
