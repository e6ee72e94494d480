"""The name of one runtime instance."""

from __future__ import annotations

from typing import Any, NoReturn, final


@final
class RuntimeIdentity:
    """Names one exact runtime instance: no other, and no forked child's, equals it.

    It compares by address and a copy is the same object, so it cannot be reused while anything
    holds it.

    Examples
    --------
    >>> cb.client("cpu").identity == cb.client("cpu", shared=False).identity
    False
    """

    __slots__ = ()

    def __copy__(self) -> RuntimeIdentity:
        return self

    def __deepcopy__(self, memo: Any) -> RuntimeIdentity:
        return self

    def __reduce__(self) -> NoReturn:
        raise TypeError("a RuntimeIdentity has no meaning in another process, so it cannot pickle")

    def __repr__(self) -> str:
        return f"<RuntimeIdentity {id(self):#x}>"
