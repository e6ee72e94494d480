"""The `cpu` device's compiler."""

from __future__ import annotations

import dataclasses
import hashlib
from collections.abc import Mapping as Options
from typing import TYPE_CHECKING, Any

from cubelet.backends.cpu import llvm
from cubelet.backends.cpu.machine import Machine
from cubelet.backends.cpu.mapping import Mapping, shape_bucket_of
from cubelet.ir import Product, Program, TargetProperties, format_program
from cubelet.runtime.contract.compiler import CompiledKernel, Compiler, KernelDefinition, program_of
from cubelet.runtime.threads import thread_count

if TYPE_CHECKING:
    from cubelet.backends.cpu.mapping.ranking import MappingRanking

_TARGET = TargetProperties(planes_run_in_turn=True, load_bytes=0)
_STAGES = {
    "generated": lambda text, machine: text,
    "optimized": llvm.optimized_text,
    "assembly": llvm.assembly,
}


class CpuCompiler(Compiler):
    """Its one option, `source`, says what text to keep: "generated", "optimized" or "assembly".

    A process that finds its kernels on disk never pays for importing the generator.
    """

    def __init__(self, machine: Machine) -> None:
        self.machine = machine

    @property
    def target_properties(self) -> TargetProperties:
        return _TARGET

    def cache_key(self, definition: KernelDefinition) -> str:
        program = program_of(definition)
        return f"{self._key(program)} {shape_bucket_of(program, thread_count())}"

    def _key(self, program: Program) -> str:
        places = {parameter.value: k for k, parameter in enumerate(program.parameters)}
        axes = [
            buffer.axes
            and [places.get(v) or [getattr(v, "value", None)] for a in buffer.axes for v in a]
            for buffer in program.arguments
        ]
        return f"{self.machine} {axes}"

    def compile(self, definition: KernelDefinition, options: Options[str, Any]) -> CompiledKernel:
        stage = options.get("source", "generated")
        if options.keys() - {"source"} or stage not in _STAGES:
            raise ValueError(
                f"unknown options for cpu: {dict(options)}; "
                f"the only one is 'source', which is one of {', '.join(map(repr, _STAGES))}"
            )
        compiled = self.compile_program(program_of(definition))
        return dataclasses.replace(compiled, source=_STAGES[stage](compiled.source, self.machine))

    def compile_program(self, program: Program, mapping: Mapping | None = None) -> CompiledKernel:
        """By default, for the mapping that suits the program's example best."""
        from cubelet.backends.cpu.codegen import generate

        optimized = self._optimize(program)
        metadata: dict[str, Any] = {"digest": "", "has_alternatives": False, "unit_nanoseconds": 0}
        if mapping is None:
            best, *others = self._rank(optimized).estimates
            mapping = best.mapping
            name = self._key(program) + format_program(program)
            metadata = {
                "digest": hashlib.sha256(name.encode()).hexdigest(),
                "has_alternatives": bool(others) or mapping.whole_rows,
                "unit_nanoseconds": best.unit_nanoseconds,
            }
        generated = generate(optimized, _TARGET, self.machine.features, mapping)
        binary = llvm.object_code(generated.text, self.machine)
        metadata |= {
            "mapping": dataclasses.asdict(mapping),
            "scratch_bytes": generated.scratch_bytes,
            "step_cost": generated.step_cost,
            "has_plan": generated.has_plan,
        }
        return CompiledKernel(generated.text, binary, metadata)

    def rank(self, program: Program) -> MappingRanking:
        """What the cost model makes of the program's example."""
        return self._rank(self._optimize(program))

    def _optimize(self, program: Program) -> Program:
        from cubelet.backends.cpu.codegen.arithmetic import NativeOperations
        from cubelet.backends.cpu.passes.rerolling import reroll
        from cubelet.backends.cpu.passes.sinking import sink_stores
        from cubelet.passes.dead_code import remove_dead_code
        from cubelet.passes.pipeline import run_early_passes, run_passes

        if any(isinstance(statement, Product) for statement in program.statements()):
            from cubelet.backends.cpu.products import prepare_products

            program = prepare_products(program, self.machine.features)
        optimized = run_early_passes(
            program, NativeOperations(self.machine.features, program.fastmath)
        )
        return run_passes(optimized, remove_dead_code, sink_stores, reroll)

    def _rank(self, optimized: Program) -> MappingRanking:
        from cubelet.backends.cpu.mapping.ranking import rank_mappings

        threads = thread_count()
        is_typical = shape_bucket_of(optimized, threads).is_typical
        return rank_mappings(optimized, _TARGET, self.machine.features, threads, is_typical)
