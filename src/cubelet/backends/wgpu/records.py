"""The host's side of the fault record: which launches may have written it, and what it means."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np

from cubelet.backends.wgpu import faults
from cubelet.backends.wgpu.bindings import BufferWindow
from cubelet.errors import LaunchError
from cubelet.ir import Program

CountCheck = Callable[[tuple[int, int, int]], bool]


class FaultRecord:
    """Each thread has its own, so that a fault is raised in the thread that launched the kernel."""

    def __init__(self, buffer: Any) -> None:
        self.window = BufferWindow(buffer, 0, faults.RECORD_BYTES)
        self.words = np.zeros(faults.RECORD_BYTES // 4, np.uint32)
        """The copy that was last read back."""
        self.launched: dict[int, Program] = {}
        """By tag, the kernels since that read."""
        self.count_checks: dict[int, CountCheck] = {}
        """For those among them whose cube count is on the device, what checks a count."""
        self.written: set[Any] = set()
        """The buffers that they write."""

    def raise_fault(self, loop_limit: int | None) -> None:
        """Raise what `words` reports, if anything, and forget the launches."""
        launched, count_checks, self.launched, self.count_checks = (
            self.launched,
            self.count_checks,
            {},
            {},
        )
        self.written.clear()
        if not self.words[faults.CLAIMED]:
            return
        tag, site = int(self.words[faults.TAG]), int(self.words[faults.SITE])
        program, reported = launched[tag], self.words[faults.REPORTED :]
        if site == faults.GRID_TOO_LARGE:
            x, y, z = reported[:3].tolist()
            count_checks[tag]((x, y, z))
        if site == faults.LOOP_CUT_SHORT:
            raise LaunchError(
                f"the driver cut a loop of kernel {program.name!r} short, so its results are "
                f"wrong: it allows each unit {loop_limit} iterations in all "
                "(max_loop_iterations); spread the work over more units"
            )
        raise program.sites[site - 1].error(program.name, reported.view(np.int32).tolist())
