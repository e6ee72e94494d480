"""From LLVM text to optimised text, assembly and object code.

The text names no platform. It gets its triple and data layout here, and two sets of attributes.
`#0` makes a function with a large frame touch each page of the stack in turn. `#1` stops one from
clearing the upper halves of the vector registers.

Every call into LLVM holds the setup lock, and so does freeing what it made. A fork waits for that
lock, so a child never inherits LLVM half-way through a call.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import binding
from llvmlite.binding.newpassmanagers import NewPassManager

from cubelet.backends.cpu.machine import Machine
from cubelet.errors import DeviceError
from cubelet.runtime.forks import SETUP_LOCK

_FULL = 2
SCALAR = "; Units are scalar code, for LLVM to vectorise.\n"
"""A text that starts with this line gets the vectorisers."""


def object_code(text: str, machine: Machine, level: int = _FULL) -> bytes:
    """A relocatable object. Levels 0 and 1 run no passes on the IR, and take far less time."""
    with _optimized(text, machine, level) as module:
        code: bytes = target_machine(machine, level).emit_object(module)
        return code


def optimized_text(text: str, machine: Machine) -> str:
    with _optimized(text, machine, _FULL) as module:
        return str(module)


def assembly(text: str, machine: Machine) -> str:
    with _optimized(text, machine, _FULL) as module:
        return str(target_machine(machine, _FULL).emit_assembly(module))


@cache
def target_machine(machine: Machine, level: int) -> Any:
    if machine.refusal:
        raise DeviceError(machine.refusal)
    if machine.runs_here():
        binding.initialize_native_target()
        binding.initialize_native_asmprinter()
    else:
        binding.initialize_all_targets()
        binding.initialize_all_asmprinters()
    reloc, model = ("pic", "small") if machine.has_jit_link else ("static", "large")
    return binding.Target.from_triple(machine.triple).create_target_machine(
        machine.cpu, machine.flags, opt=level, reloc=reloc, codemodel=model
    )


@contextmanager
def _optimized(text: str, machine: Machine, level: int) -> Iterator[Any]:
    # A context keeps every type and constant that it has seen, so each module gets its own.
    with SETUP_LOCK, binding.create_context() as context:
        target = target_machine(machine, level)
        with target.target_data as layout:
            header = f'target triple = "{machine.triple}"\ntarget datalayout = "{layout}"\n'
        # On Windows LLVM calls `__chkstk` unasked, and takes any other probe for a function's name.
        probe = "nounwind" if machine.is_windows else '"probe-stack"="inline-asm"'
        header += f"attributes #0 = {{ {probe} }}\n"
        whole = (
            f'"target-features"="{machine.flags},-vzeroupper"'
            if machine.features.has_gather
            else "nounwind"
        )
        header += f"attributes #1 = {{ {whole} }}\n"
        with binding.parse_assembly(header + text, context) as module:
            module.verify()
            if level == _FULL:
                _run_passes(module, target, text.startswith(SCALAR))
            yield module


def _run_passes(module: Any, target: Any, vectorize: bool) -> None:
    with binding.create_pipeline_tuning_options(speed_level=_FULL) as tuning:
        tuning.loop_vectorization = tuning.slp_vectorization = tuning.loop_interleaving = vectorize
        with binding.create_pass_builder(target, tuning) as builder:
            passes = builder.getModulePassManager()
            # Starting from the sum of a loop's partial sums, SLP would take only two at a time. The
            # option is the whole process's, so it is put back.
            binding.set_option("", "-slp-vectorize-hor=false")
            try:
                passes.run(module, builder)
            finally:
                binding.set_option("", "-slp-vectorize-hor=true")
                NewPassManager._dispose(passes)  # Its `close` frees nothing.
                passes.detach()
