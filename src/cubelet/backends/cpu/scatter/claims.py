"""Keep a launch that updates arrays with no locks apart from others with atomics on them."""

from __future__ import annotations

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass

from cubelet.runtime.forks import in_forked_child

ByteRange = tuple[int, int]
"""The first byte, and the one past the last."""


def spans_overlap(a: ByteRange, b: ByteRange) -> bool:
    return a[0] < b[1] and b[0] < a[1]


@dataclass(eq=False)
class _Claim:
    spans: Sequence[ByteRange]
    thread: int
    is_exclusive: bool = False


class Claims:
    """The launches with atomics that are under way in this process."""

    def __init__(self, publish: Callable[[int], None]) -> None:
        """`publish` is told their number whenever it changes."""
        self._publish = publish
        self._reset()
        in_forked_child(self._reset)

    def _reset(self) -> None:
        self._held: list[_Claim] = []
        self._changed = threading.Condition()

    @contextmanager
    def holding(self, spans: Sequence[ByteRange], exclusive: bool) -> Iterator[bool]:
        """Yields whether the claim is exclusive, which it is not if another claim overlaps it.

        It waits only for exclusive claims, whose launches wait for nothing.
        """
        claim = _Claim(spans, threading.get_ident())
        try:
            with self._changed:
                self._changed.wait_for(
                    lambda: not any(c.is_exclusive for c in self._conflicts(claim))
                )
                claim.is_exclusive = exclusive and not self._conflicts(claim)
                self._held.append(claim)
                self._publish(len(self._held))
            yield claim.is_exclusive
        finally:
            with self._changed:
                self._held[:] = [other for other in self._held if other is not claim]
                self._publish(len(self._held))
                self._changed.notify_all()

    def _conflicts(self, claim: _Claim) -> list[_Claim]:
        """Overlapping claims, less this thread's own, whose launch a signal handler interrupted."""
        return [
            other
            for other in self._held
            if any(spans_overlap(a, b) for a in claim.spans for b in other.spans)
            and not (other.is_exclusive and other.thread == claim.thread)
        ]
