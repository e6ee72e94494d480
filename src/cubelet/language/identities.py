"""What `is` needs to know of the copies that the front end makes.

Where paths meet, a view, a list or a struct is rebuilt from its numbers. So in a kernel that uses
`is`, each object gets a number of its own, which is merged like any other.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple


class Identity(NamedTuple):
    value: Any
    """Keeps the object alive, so that its `id` is not used again."""
    number: Any
    """An integer, perhaps a run-time one; or `None` if it is not known."""
    is_copy: bool = False
    is_from_loop: bool = False
    """A loop may have made it, and then one number stands for an object of each iteration."""


class Identities:
    """The number of each object that `is` may be asked about."""

    def __init__(self) -> None:
        self.are_tracked = False
        self.are_in_doubt = False
        """Some copy has a number that may be wrong."""
        self.arguments: dict[int, Any] = {}
        """The kernel's arguments and their parts, which the caller may have passed twice."""
        self._known: dict[int, Identity] = {}

    def of(self, value: Any, is_from_loop: bool = False) -> Identity:
        fresh = Identity(value, len(self._known), False, is_from_loop)
        return self._known.setdefault(id(value), fresh)

    def note_all(self, values: Iterable[Any]) -> None:
        """Number these objects now, before a loop starts."""
        for value in values if self.are_tracked else ():
            self.of(value)

    def note_copy(
        self,
        copy: Any,
        originals: Sequence[Identity] = (),
        merge: Callable[[list[Any]], Any] | None = None,
    ) -> None:
        """`copy` is one of `originals`, and `merge` chooses among numbers in the same way."""
        number = None
        if merge is not None and self.are_tracked:
            self.are_in_doubt |= any(original.number is None for original in originals)
            number = merge([-1 if one.number is None else one.number for one in originals])
        is_from_loop = any(original.is_from_loop for original in originals)
        self._known[id(copy)] = Identity(copy, number, True, is_from_loop)
