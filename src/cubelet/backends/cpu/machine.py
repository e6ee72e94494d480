"""The processors that kernels are compiled for."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache

from llvmlite import binding

from cubelet.backends.cpu.abi import CpuFeatures
from cubelet.runtime.forks import SETUP_LOCK

_X86_64_V2 = frozenset({"cx16", "popcnt", "sahf", "sse3", "ssse3", "sse4.1", "sse4.2"})
_HASWELL = _X86_64_V2 | {"avx", "avx2", "bmi", "bmi2", "f16c", "fma", "lzcnt", "movbe"}
_NAMED = {
    "haswell": ("x86_64", "haswell", _HASWELL),
    "x86-64-v2": ("x86_64", "x86-64-v2", _X86_64_V2),
    "aarch64": ("aarch64", "generic", frozenset({"neon"})),
}
_AVX512 = frozenset({"avx512f", "avx512bw", "avx512dq", "avx512vl"})
# LLVM tunes for loops that it vectorises itself. Here the vectors are given, and splitting a
# register or spelling out a gather lane by lane only makes more code.
_WIDE_TUNING = ("-prefer-256-bit", "+fast-gather", "-prefer-no-gather", "-prefer-no-scatter")


@dataclass(frozen=True)
class Machine:
    """A processor, in LLVM's terms."""

    triple: str
    cpu: str
    extensions: frozenset[str]
    absent: frozenset[str] = frozenset()
    """What a processor of that name would have, and a virtual machine may hide."""

    @property
    def architecture(self) -> str:
        return self.triple.partition("-")[0].replace("arm64", "aarch64")

    @property
    def is_windows(self) -> bool:
        return "windows" in self.triple

    @property
    def has_jit_link(self) -> bool:
        """JITLink keeps an object's sections together, which the small code model relies on.

        llvmlite has only the older linker on Windows, and that may put them gigabytes apart.
        """
        return not self.is_windows

    @property
    def flags(self) -> str:
        present = [f"+{name}" for name in sorted(self.extensions)]
        absent = [f"-{name}" for name in sorted(self.absent)]
        return ",".join([*present, *absent, *(_WIDE_TUNING if "avx2" in self.extensions else ())])

    @property
    def features(self) -> CpuFeatures:
        has = self.extensions
        is_arm = self.architecture == "aarch64"
        return CpuFeatures(
            vector_bits=512 if has >= _AVX512 else 256 if "avx2" in has else 128,
            has_fma=is_arm or "fma" in has,
            has_half_conversion=is_arm or "f16c" in has,
            has_mask_registers=has >= _AVX512,
            has_gather="avx2" in has,
            # Processors with AMX have the instruction too, but at half the rate.
            has_bf16_pairs=has >= _AVX512 and "avx512bf16" in has and "amx-bf16" not in has,
            has_ieee_minimum=is_arm,
        )

    @property
    def refusal(self) -> str | None:
        """Why no code is made for it. LLVM would end the process, or the code would be wrong."""
        if sys.maxsize < 1 << 32 or sys.byteorder != "little":
            return "cpu kernels need a 64-bit Python on a little-endian processor"
        if self.is_windows and self.architecture != "x86_64":
            return "cpu kernels do not run on Windows on Arm; use a Python for x86-64, or WSL"
        return None

    def runs_here(self) -> bool:
        host = find_machine("host")
        return self.triple == host.triple and self.extensions <= host.extensions

    def __str__(self) -> str:
        """All that decides which instructions come out."""
        version = ".".join(map(str, binding.llvm_version_info))
        return f"{self.triple} {self.cpu} {self.flags} LLVM {version}"


@cache
def find_machine(name: str) -> Machine:
    """The machine called `"host"`, or one of a few others."""
    if name == "host":
        with SETUP_LOCK:
            found = binding.get_host_cpu_features()
            triple, cpu = binding.get_process_triple(), binding.get_host_cpu_name()
        return describe_host(triple, cpu, found)
    if name not in _NAMED:
        raise ValueError(f"unknown CPU target {name!r}; the targets are host, {', '.join(_NAMED)}")
    architecture, cpu, extensions = _NAMED[name]
    host = find_machine("host")
    is_same_architecture = architecture == host.architecture
    return Machine(
        host.triple if is_same_architecture else f"{architecture}-unknown-linux-gnu",
        cpu,
        extensions,
    )


def describe_host(triple: str, cpu: str, found: Mapping[str, bool]) -> Machine:
    """The machine that LLVM reports so. `found` says which extensions it has and lacks."""
    if "windows" in triple:
        triple += "-elf"  # The older linker cannot place COFF's 32-bit offsets from an image base.
    present = frozenset(name for name, has in found.items() if has)
    if triple.startswith(("aarch64", "arm64")):
        present |= {"neon"}  # Every one has it, but on some systems LLVM lists nothing.
    return Machine(triple, cpu, present, frozenset(found) - present)
