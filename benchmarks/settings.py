"""What the command line chooses for a whole run.

It is kept in the environment, which the peers read when they are imported, and which child
processes inherit.
"""

from __future__ import annotations

import os

FASTMATH = {"BENCHMARKS_FASTMATH": "1"}
HASWELL = {
    "CUBELET_CPU_TARGET": "haswell",
    "NUMBA_CPU_NAME": "haswell",
    # Left unset, this would be every feature of the host.
    "NUMBA_CPU_FEATURES": "",
    "MKL_ENABLE_INSTRUCTIONS": "AVX2",
    "ONEDNN_MAX_CPU_ISA": "AVX2",
    "ATEN_CPU_CAPABILITY": "avx2",
    "OPENBLAS_CORETYPE": "Haswell",
    "NPY_DISABLE_CPU_FEATURES": "X86_V4 AVX512_ICL AVX512_SPR",
    "XLA_FLAGS": "--xla_cpu_max_isa=AVX2",
}


def fastmath() -> bool:
    """Whether the everyday programs use `fastmath`, on both sides."""
    return FASTMATH.items() <= os.environ.items()


def haswell() -> bool:
    """Whether Cubelet and its peers are all held to Haswell's instructions."""
    return HASWELL.items() <= os.environ.items()


def has_feature(name: str) -> bool:
    """Whether the processor that Cubelet compiles for has an extension, by LLVM's name for it."""
    from cubelet import config
    from cubelet.backends.cpu.machine import find_machine

    return name in find_machine(config.cpu_target() or "host").extensions
