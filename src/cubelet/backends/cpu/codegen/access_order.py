"""Guess the order in which accesses go through memory. A wrong guess costs only speed."""

from __future__ import annotations

from cubelet.ir import (
    Access,
    Block,
    Buffer,
    Inst,
    Loop,
    Op,
    Program,
    Space,
    Statement,
    Value,
    blocks_of,
)
from cubelet.passes.lanes import Lanes


class AccessOrder:
    def __init__(self, program: Program, lanes: Lanes) -> None:
        self.loaded: set[Value] = set()
        """The values whose lanes differ because data does, and so are in no order."""
        self.stepping: set[Value] = set()
        """The values that grow by one in each iteration of a loop."""
        self.streams: set[Statement] = set()
        """The stores that likely go on through memory, to an array that is not read."""
        for statement in program.statements():
            if isinstance(statement, Access) and statement.buffer.space is not Space.LOCAL:
                self.loaded.update(v for v in statement.results if not lanes.is_uniform(v))
            elif isinstance(statement, Loop):
                self.loaded.update(v for v in statement.head.values if not lanes.is_uniform(v))
                if statement.counter is not None:
                    self.stepping.add(statement.counter)
                    if statement.args[0] in self.loaded:
                        self.loaded.add(statement.counter)
            elif isinstance(statement, Inst):
                if statement.op is Op.RAW_CAST or not self.loaded.isdisjoint(statement.args):
                    self.loaded.update(statement.results)
                if statement.op is Op.ADD and not self.stepping.isdisjoint(statement.args):
                    self.stepping.update(statement.results)
        if program.cube_dim[1:] == (1, 1):
            accesses = [s for s in program.statements() if isinstance(s, Access)]
            read = {access.buffer for access in accesses if access.results}
            unread = set(program.arguments) - read
            self._find_streams(program.root.body, unread, False)

    def _find_streams(self, block: Block, unread: set[Buffer], in_loop: bool) -> None:
        for statement in block:
            store = isinstance(statement, Access) and statement.buffer in unread
            if store and (not in_loop or statement.args[0] in self.stepping):
                self.streams.add(statement)
            for inner in blocks_of(statement):
                is_own = isinstance(statement, Loop) and not statement.is_layout
                self._find_streams(inner, unread, in_loop or is_own)
