"""One timed run of one config."""

from __future__ import annotations

import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from cubelet.ir import format_program
from cubelet.ir.rewrite import copy_program
from cubelet.passes.forall import lay_over_cubes
from cubelet.runtime.contract.client import ComputeClient, LoadedKernel
from cubelet.runtime.contract.compiler import KernelDefinition, program_of
from cubelet.runtime.contract.watchers import Watcher, watching
from cubelet.tune.agreement import Outputs
from cubelet.tune.keys import digest

LAUNCH_ALLOWANCE = 200e-6
"""The host's time for each launch that is not counted: a watched launch goes the long way."""


class Trial(Watcher):
    """Sums the device's time for a function's launches, and any long work on the host between.

    Compiling, and the trial's own waits and copies, are left out.
    """

    hides_launches = True

    def __init__(self) -> None:
        self.seconds = 0.0
        self.outputs: Outputs | None = None
        """What the function wrote and returned, if that is to be compared."""
        self._launched: set[tuple[ComputeClient, LoadedKernel]] = set()
        self._uncounted = 0.0

    def run(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        with watching(self):
            start = time.perf_counter()
            result = function(*args, **kwargs)
            on_host = time.perf_counter() - start - self._uncounted
        self.seconds += max(on_host, 0.0)
        return result

    def loaded(self, name: str, seconds: float) -> None:
        self._uncounted += seconds

    def launched(
        self, client: ComputeClient, kernel: LoadedKernel, start: float, took: Callable[[], float]
    ) -> None:
        client.sync()  # A fault must count against this config.
        self.seconds += took()
        self._launched.add((client, kernel))
        self._uncounted += time.perf_counter() - start + LAUNCH_ALLOWANCE

    def kernels(self) -> str | None:
        """A digest of what ran and where, or `None` if one of the devices has no fingerprint."""
        parts = set()
        for client, kernel in self._launched:
            fingerprint = client.runtime.autotune_driver_fingerprint(client)
            if fingerprint is None:
                return None
            code = kernel.code
            if isinstance(code, KernelDefinition):
                # These are worked out from the rest, and older stored results lack them.
                program = lay_over_cubes(copy_program(program_of(code)))
                program = replace(program, apart=frozenset(), updated=frozenset(), shared=False)
                parts.add((fingerprint, format_program(program)))
            else:
                parts.add((fingerprint, repr(code)))
        return digest(sorted(parts))
