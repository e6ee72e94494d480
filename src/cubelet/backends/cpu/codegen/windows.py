"""Plan an affine access as plain loads or stores of short windows of memory, and shuffles."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property, lru_cache

from cubelet.passes.lanes import Pattern

_WIDEST_STRIDE = 8
_WIDEST_WITH_GAPS_TO_STORE = 4


@dataclass(frozen=True)
class Window:
    """The memory that a run of consecutive lanes touches."""

    first_lane: int
    start: int
    """The least of the pattern over the run."""
    places: tuple[int, ...]
    """Where each lane's first element is, from `start`."""
    width: int

    @property
    def span(self) -> int:
        return max(self.places) + self.width

    @property
    def piece_size(self) -> int:
        return min(self.span, len(self.places))

    @cached_property
    def pieces(self) -> list[int]:
        """Where each piece starts. The last overlaps the one before, so as not to overrun."""
        size = self.piece_size
        return [min(at, self.span - size) for at in range(0, self.span, size)]

    def among_pieces(self, place: int) -> int:
        """Where an element of the window is when the pieces are laid end to end."""
        piece = place // self.piece_size
        return piece * self.piece_size + place - self.pieces[piece]

    @cached_property
    def owners(self) -> dict[int, tuple[int, int]]:
        """The lane and the component that use each place."""
        return {
            place + component: (self.first_lane + lane, component)
            for lane, place in enumerate(self.places)
            for component in range(self.width)
        }

    @property
    def is_exclusive(self) -> bool:
        """No two lanes share an element."""
        return len(self.owners) == len(self.places) * self.width

    @property
    def is_dense(self) -> bool:
        return len(self.owners) == self.span

    @property
    def cost(self) -> float:
        in_order = all(place == lane % self.span for lane, place in enumerate(self.places))
        return 1 + self.span / 16 + (0 if in_order else 3)


@lru_cache(maxsize=256)
def plan_windows(
    lanes: int, pattern: Pattern, scaled: tuple[Pattern, ...], width: int, storing: bool = False
) -> list[Window] | None:
    """The cheapest equal runs in which no run-time stride plays a part, if there are any."""
    plans = []
    for length in (n for n in (32, 16, 8, 4) if n <= lanes):
        runs = [slice(first, first + length) for first in range(0, lanes, length)]
        if any(len(set(steps[run])) > 1 for steps in scaled for run in runs):
            continue
        windows = []
        for run in runs:
            start = min(pattern[run])
            places = tuple(step - start for step in pattern[run])
            windows.append(Window(run.start, start, places, width))
        widest = max(_WIDEST_WITH_GAPS_TO_STORE, width) if storing else _WIDEST_STRIDE
        longest = length * min(widest, _WIDEST_STRIDE)
        if all(window.span <= longest for window in windows):
            plans.append(windows)
    return min(plans, key=lambda windows: sum(window.cost for window in windows), default=None)
