"""The warning for a `forall` whose units all load one element, and store what they make of it."""

from __future__ import annotations

import math
from typing import Any

from cubelet.ir import Access, Const, Form, Inst, Loop, Op, Program, Space, Statement, Value, walk
from cubelet.ir.nodes import Block, Jump, Scope, exits_of, results_of
from cubelet.language.context import Expansion
from cubelet.language.extents import assume_size, example, is_same_value


def warn_of_shared_updates(expansion: Expansion) -> None:
    """Warn of `s[0] = max(s[0], x[i])` and its like, where the race is certain."""
    program = expansion.builder.program
    assert program.forall is not None
    extents: list[Any] = [example(extent) for extent in program.forall.shape]
    if None in extents or not (stores := _Search(program).stores):
        return
    if math.prod(extents) <= 1:
        assume_size(program.forall.shape, 0, 1)  # So a wider launch is expanded, and warned of.
        return
    for store in stores:
        expansion.warn(
            f"Every unit loads this same element of {store.buffer.name} and then stores it, so "
            "updates will be lost.\nFor a sum, use `+=`. For an extreme, use cb.atomic_max or "
            "cb.atomic_min, or on the host a reduction such as cb.max(cb.map(...)).",
            store.location,
        )


class _Search:
    """Follows the statements that every unit is sure to run."""

    def __init__(self, program: Program) -> None:
        self.stores: list[Access] = []
        self._written = program.written()
        self._uniform = {parameter.value for parameter in program.parameters}
        self._loads: dict[Value, frozenset[Access]] = {}
        """For each value, the loads of an element common to all units that it is computed from."""
        self._follow(program.root.body)

    def _follow(self, block: Block) -> None:
        for statement in block:
            if isinstance(statement, Jump):
                return
            if isinstance(statement, Access):
                self._access(statement)
            elif isinstance(statement, Inst):
                is_pure = statement.op.pure and statement.op.form is not Form.POSITION
                if is_pure and self._are_uniform(statement.args):
                    self._uniform.update(statement.results)
                self._derive(statement)
            else:
                if isinstance(statement, Scope) or self._enters(statement):
                    self._follow(statement.body)  # type: ignore[union-attr]
                self._derive(statement)
                if exits_of([statement]):  # Some units may skip the rest.
                    return

    def _enters(self, statement: Statement) -> bool:
        """Whether it is a loop that runs in this launch, with one first counter for all units."""
        if not isinstance(statement, Loop) or statement.counter is None:
            return False
        start, stop, step = map(example, statement.span)
        if start is None or stop is None or not step or not range(start, stop, step):
            return False
        self._uniform.add(statement.counter)
        return True

    def _access(self, access: Access) -> None:
        if access.buffer.space is not Space.GLOBAL or not self._are_uniform([access.offset]):
            return
        if access.op is Op.LOAD and access.buffer not in self._written:
            self._uniform.update(access.results)
        elif access.op is Op.LOAD:
            self._loads.update(dict.fromkeys(access.results, frozenset([access])))
        elif access.op is Op.STORE and any(
            load.buffer is access.buffer and is_same_value(load.offset, access.offset)
            for load in self._loads_behind(access.operands)
        ):
            self.stores.append(access)

    def _derive(self, statement: Statement) -> None:
        if self._loads:
            used = [arg for inner in walk([statement]) for arg in inner.args]
            if loads := self._loads_behind(used):
                self._loads.update(dict.fromkeys(results_of(statement), loads))

    def _loads_behind(self, values: list[Value]) -> frozenset[Access]:
        return frozenset(load for value in values for load in self._loads.get(value, ()))

    def _are_uniform(self, values: list[Value]) -> bool:
        return all(isinstance(value, Const) or value in self._uniform for value in values)
