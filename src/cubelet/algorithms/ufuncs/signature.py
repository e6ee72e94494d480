"""A ufunc's signature, such as `"(n),()->(n)"`, and the shapes that it gives a call."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import NamedTuple

Core = tuple[str | int, ...]
"""The last axes of an operand, which the function sees whole: a name or a fixed length each."""

_CORE = r"\((?:\w+(?:,\w+)*,?)?\)"
_SIDE = rf"{_CORE}(?:,{_CORE})*"


class Signature(NamedTuple):
    inputs: tuple[Core, ...]
    outputs: tuple[Core, ...]

    @classmethod
    def parse(cls, text: str) -> Signature:
        if not isinstance(text, str):
            raise TypeError(f"a signature is a string such as '(n),()->(n)', not {text!r}")
        bare = re.sub(r"\s*([(),]|->)\s*", r"\1", text)
        if not re.fullmatch(f"{_SIDE}->{_SIDE}", bare, re.ASCII):
            raise ValueError(
                f"{text!r} is not a signature. Give each input and then each output its axes, as "
                "names or lengths: '(m,n),(n)->(m)', or '(3),()->(3)'"
            )
        inputs, outputs = (map(_core, re.findall(_CORE, side)) for side in bare.split("->"))
        return cls(tuple(inputs), tuple(outputs))

    def __str__(self) -> str:
        return "->".join(",".join(map(_text, side)) for side in self)


def _core(text: str) -> Core:
    return tuple(int(word) if word.isdecimal() else word for word in re.findall(r"\w+", text))


def _text(core: Core) -> str:
    return f"({','.join(map(str, core))})"


class Lengths:
    """What each name of a signature stands for in one call."""

    def __init__(self, signature: Signature | None) -> None:
        self._signature = signature
        self._known: dict[str, int] = {}

    def split(self, shape: Sequence[int], core: Core, what: str) -> tuple[int, ...]:
        """Note the lengths of an operand's core axes, and give the axes before those."""
        outer = len(shape) - len(core)
        if outer < 0:
            raise ValueError(
                f"{what} has {len(shape)} axes, but the signature {self._signature} "
                f"needs at least {len(core)}"
            )
        for name, extent in zip(core, shape[outer:], strict=True):
            expected = name if isinstance(name, int) else self._known.setdefault(name, extent)
            if extent != expected:
                raise ValueError(
                    f"{what} has the length {extent} for {name!r} in the signature "
                    f"{self._signature}, which must be {expected}"
                )
        return tuple(shape[:outer])

    def of(self, core: Core) -> tuple[int, ...]:
        for name in core:
            if isinstance(name, str) and name not in self._known:
                raise ValueError(
                    f"no input gives a length to {name!r} in the signature {self._signature}; "
                    "pass out="
                )
        return tuple([name if isinstance(name, int) else self._known[name] for name in core])
