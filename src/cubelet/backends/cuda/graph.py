"""A run of launches as one CUDA graph."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Any

from cubelet.backends.cuda.context import Context
from cubelet.backends.cuda.module import CudaModule, GridSize


class CudaGraph:
    """Needs the context to be current. The caller keeps the modules and the memory alive.

    It is built node by node. Capturing a stream would forbid other threads to wait for the GPU.
    """

    _handle = None

    def __init__(
        self, context: Context, launches: Iterable[tuple[CudaModule, GridSize, Sequence[Any]]]
    ) -> None:
        self._context = context
        driver = context.driver
        graph = driver.cuGraphCreate(0)
        try:
            last: list[Any] = []
            for module, grid, values in launches:
                node = module.node(grid, values)
                last = [driver.cuGraphAddKernelNode(graph, last, len(last), node)]
            self._handle = context.instantiate(graph)
        finally:
            driver.cuGraphDestroy(graph)

    def launch(self, stream: Any) -> None:
        self._context.driver.cuGraphLaunch(self._handle, stream)

    def __del__(self) -> None:
        if self._handle is not None:
            self._context.drop(self._handle)
