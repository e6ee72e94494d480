"""A workload that is a fixed list of calls."""

from __future__ import annotations

from typing import Any

import cubelet as cb
from benchmarks import settings

kernel = cb.kernel(fastmath=True) if settings.fastmath() else cb.kernel


class Program:
    """Makes each call, given as a function and its arguments, and returns `result`."""

    def __init__(self, result: Any, *calls: tuple[Any, ...]) -> None:
        self.result = result
        self.calls = [(function, arguments) for function, *arguments in calls]

    def __call__(self) -> Any:
        for function, arguments in self.calls:
            function(*arguments)
        return self.result

    @property
    def launches(self) -> list[tuple[Any, list[Any]]]:
        """Each launch of a Cubelet kernel with its arguments, once however often it repeats."""
        return list({id(call[0]): call for call in self.calls if hasattr(call[0], "task")}.values())
