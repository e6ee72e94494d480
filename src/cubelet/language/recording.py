"""The IR of one call on scalars, kept so that it can be emitted again in another kernel.

All that the call captured is a constant in it. So it means the same later and in any process, and
needs no source.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from cubelet.ir import Access, Block, Inst, Site, Value, walk
from cubelet.ir.rewrite import Copier
from cubelet.language.complex_numbers import Complex, make_complex
from cubelet.language.context import current, emitter
from cubelet.language.scalar import Scalar, Weak, cast, typed


class RecordedCall:
    """Its methods are for kernel code. Make one with `begin`."""

    def __init__(self, inputs: list[Value], start: int) -> None:
        self._inputs = inputs
        self._start = start
        self._body: Block = []
        self._outputs: list[Value] = []
        self._is_tuple = False
        self._are_complex: list[bool] = []
        self._sites: dict[int, Site] = {}

    def end(self, result: Any) -> RecordedCall:
        """Keep what has been emitted since `begin`, which gave a scalar or a tuple of them."""
        builder, copier = emitter(), Copier()
        self._is_tuple = isinstance(result, tuple)
        numbers = [typed(number) for number in (result if self._is_tuple else [result])]
        self._are_complex = [isinstance(number, Complex) for number in numbers]
        outputs = [typed(scalar).value for scalar in _scalars(numbers)]
        self._body = copier.block(builder.block[self._start :])
        self._outputs = [copier.values.get(value, value) for value in outputs]
        self._sites = {s.site: builder.program.sites[s.site] for s in _with_sites(self._body)}
        return self

    def reads(self, place: int) -> bool:
        """Whether the call uses its scalar at this place."""
        used = {arg for statement in walk(self._body) for arg in statement.args}
        return self._inputs[place] in used.union(self._outputs)

    def replay(self, arguments: tuple[Any, ...]) -> Any:
        """Emit the call on other arguments. A tuple among them stands for its scalars."""
        builder = emitter()
        scalars = _scalars([s for a in arguments for s in (a if isinstance(a, tuple) else [a])])
        pairs = zip(self._inputs, scalars, strict=True)
        copier = Copier({old: cast(new, old.type).value for old, new in pairs})
        body, buffers = copier.block(self._body), builder.program.buffers
        for statement in _with_sites(body):
            statement.site = builder.site(self._sites[statement.site])
        for access in walk(body):
            if isinstance(access, Access) and access.buffer not in buffers:
                buffers.append(access.buffer)
        builder.block.extend(body)
        parts = (Scalar(copier.values.get(value, value)) for value in self._outputs)
        results = tuple(
            make_complex(next(parts), next(parts)) if is_complex else next(parts)
            for is_complex in self._are_complex
        )
        return results if self._is_tuple else results[0]


def as_input(number: Any) -> Any:
    """An input for `begin`. A float argument loses its rounded copy, which a replay would lack."""
    if isinstance(number, Complex):
        return make_complex(*map(as_input, number.parts))
    return Weak(number.stored) if type(number) is Weak else number


def begin(scalars: tuple[Scalar, ...]) -> RecordedCall:
    """Start to record a call that reads no run-time values but these."""
    current().keeps_marks = False  # Nothing differentiates a replay, and marks cannot be copied.
    return RecordedCall([scalar.stored for scalar in _scalars(scalars)], len(emitter().block))


def _scalars(numbers: Sequence[Any]) -> list[Any]:
    return [part for n in numbers for part in (n.parts if isinstance(n, Complex) else [n])]


def _with_sites(block: Block) -> list[Inst | Access]:
    return [s for s in walk(block) if isinstance(s, (Inst, Access)) and s.site >= 0]
