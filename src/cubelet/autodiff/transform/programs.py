"""From a kernel's program to a forward one, which saves what is needed, and an adjoint.

`Prepared` is made once for a kernel. `Transformed` is made for each `Case`: which arguments carry
gradients, which overlap, and what the launch's numbers prove. Both programs take the kernel's
parameters and are launched on its grid.
"""

from __future__ import annotations

from dataclasses import replace
from itertools import combinations_with_replacement
from typing import NamedTuple

from cubelet.autodiff.transform.activity import Activity
from cubelet.autodiff.transform.barriers import agree_on_barriers
from cubelet.autodiff.transform.exits import with_single_exits
from cubelet.autodiff.transform.frames import Log
from cubelet.autodiff.transform.grid import LaunchAnalysis, hoist_positions
from cubelet.autodiff.transform.memory import MemoryAdjoints, Sharing, make_plain
from cubelet.autodiff.transform.orders import Orders
from cubelet.autodiff.transform.primals import Primals, decides
from cubelet.autodiff.transform.products import keep_tiles
from cubelet.autodiff.transform.reverse import Reverser
from cubelet.dtypes import AddressType, ExecutionMode
from cubelet.ir import (
    WRITES,
    Access,
    Buffer,
    Builder,
    Inst,
    Loop,
    Op,
    Product,
    Program,
    Scope,
    Space,
    TargetProperties,
    Value,
    buffers_of,
)
from cubelet.ir.marks import CustomGradient
from cubelet.ir.rewrite import copy_program
from cubelet.passes.dead_code import remove_dead_code
from cubelet.passes.fastmath import relax
from cubelet.passes.fusing import fuse_products
from cubelet.passes.loads import merge_loads
from cubelet.passes.marks import strip_marks
from cubelet.passes.pipeline import run_passes
from cubelet.passes.products import lower_products
from cubelet.passes.selects import convert_branches_to_selects
from cubelet.passes.simplify import simplify
from cubelet.passes.unrolling import unroll_short_loops

Pairs = frozenset[tuple[int, int]]


class Case(NamedTuple):
    """All that decides the transform of a kernel. The numbers are places in its arguments."""

    active: frozenset[int]
    overlaps: Pairs
    """An array that is paired with itself repeats an element."""
    owned: frozenset[int]
    """No two units reach one element through this argument."""
    stored_once: frozenset[int]
    """No two units write one element through it."""
    is_tight: bool = False
    """A loop that might leave many frames of the log unused goes on the heap."""
    is_wide: bool = False
    """The log needs 64-bit offsets."""


class Prepared:
    """A kernel's program with single exits, and what would prove its elements one unit's own."""

    def __init__(self, program: Program) -> None:
        program = copy_program(program.marked or program)
        self.buffers = program.buffers[:]
        """All the buffers, including those that only a helper's rule uses."""
        passes = [hoist_positions, simplify, convert_branches_to_selects, unroll_short_loops]
        program = run_passes(program, *passes, merge_loads, remove_dead_code)
        self.fixes_roundings = any(isinstance(s, Inst) and decides(s) for s in program.statements())
        """The adjoint must decide as the forward kernel did, so every rounding is fixed here."""
        if self.fixes_roundings:
            passes = [relax] * program.fastmath + [fuse_products, remove_dead_code] * program.fuse
            program = replace(run_passes(program, *passes), fastmath=False, fuse=False)
        self.program = program = run_passes(program, with_single_exits)
        grid, accesses = LaunchAnalysis(program), _accesses(program)
        self.owned: dict[int, Value] = {}
        self.stored_once: dict[int, Value] = {}
        """For each place, a uniform number that proves it if not negative: see `Case`."""
        multiplied = {m for s in program.statements() if isinstance(s, Product) for m in s.buffers}
        for place, buffer in enumerate(program.arguments):
            if buffer in multiplied or not buffer.type.is_float:
                continue
            own = [access for access in accesses if access.buffer is buffer]
            writes = [access for access in own if access.op in WRITES]
            for proofs, chosen in ((self.owned, own), (self.stored_once, writes)):
                if chosen and (proof := grid.ownership(chosen)):
                    proofs[place] = proof


class Transformed:
    """The forward program takes the kernel's arrays, then the log and the use of its heap.

    The adjoint takes the arrays at `reads`, the gradients of those at `gradients`, what those at
    `witnessed` held after the launch, and then the log.
    """

    def __init__(self, prepared: Prepared, case: Case, target: TargetProperties) -> None:
        program = copy_program(prepared.program)
        program.buffers = prepared.buffers[:]
        if case.is_wide:
            program.address_type = AddressType.U64
        activity, owned, stored_once, kept = _adapt(program, case)
        arguments, grid = program.arguments, LaunchAnalysis(program)
        self.outputs = {arguments.index(a): line for a, line in activity.outputs().items()}
        loops = [s for s in program.statements() if isinstance(s, Loop)]
        bounds = {loop: bound for loop in loops if (bound := grid.bound(loop))}
        orders = Orders(program, activity, grid.polynomials)
        fresh = stored_once - {arguments[place] for place in case.active}
        stores = [a for a in _accesses(program) if a.op is Op.STORE and a.buffer in fresh]
        sharing = Sharing(owned, stored_once, kept, set(filter(orders.is_only_write, stores)))

        adjoint = _empty_adjoint(program)
        b, primal = Builder(adjoint), Primals(program, activity.changing, target.strict_floats)
        memory = MemoryAdjoints(b, primal, program, activity, sharing, target)
        reverser = Reverser(b, program, activity, primal, memory, bounds, orders)
        memory.clear_shadows()
        reverser.block(program.root.body)
        b.jump(adjoint.root.end)
        remove_dead_code(adjoint)

        saved = {primal.requests[a] for a in _accesses(adjoint) if a in primal.requests}
        self.log = log = Log(program, saved, bounds, case.is_tight) if saved else None
        if log is not None:
            log.read(adjoint, primal.requests, reverser.reversals)
            log.write(program)
        is_changed = log is not None or prepared.fixes_roundings
        self.forward = _finished(strip_marks(program)) if is_changed else None
        """None if the kernel itself will do."""
        self._bind(adjoint, arguments, memory, case.overlaps)
        self.adjoint = _finished(adjoint)

    def _bind(
        self, adjoint: Program, arguments: list[Buffer], memory: MemoryAdjoints, overlaps: Pairs
    ) -> None:
        """Declare the memory that the adjoint has turned out to use."""
        used = dict.fromkeys(buffer for s in adjoint.statements() for buffer in buffers_of(s))
        self.reads = tuple(k for k, a in enumerate(arguments) if a in used)
        self.gradients = tuple(k for k, a in enumerate(arguments) if memory.shadows.get(a) in used)
        self.witnessed = tuple(
            k for k, a in enumerate(arguments) if memory.witnesses.get(a) in used
        )
        adjoint.buffers = [
            *(arguments[place] for place in self.reads),
            *(memory.shadows[arguments[place]] for place in self.gradients),
            *(memory.witnesses[arguments[place]] for place in self.witnessed),
            *([self.log.buffer] if self.log else []),
            *(buffer for buffer in used if buffer.space is not Space.GLOBAL),
        ]
        shadowed = dict(enumerate(self.gradients, len(self.reads)))
        adjoint.updated = frozenset(shadowed)
        adjoint.apart = frozenset(
            (a, b)
            for a, b in combinations_with_replacement(range(len(adjoint.arguments)), 2)
            if (a in shadowed or b in shadowed)
            and (shadowed.get(a), shadowed.get(b)) not in overlaps
        )


def _adapt(
    program: Program, case: Case
) -> tuple[Activity, frozenset[Buffer], frozenset[Buffer], set[Access]]:
    """Change the program as the case needs. Gives its activity, and three parts of `Sharing`."""
    arguments, written = program.arguments, program.written()
    inputs = [arguments[place] for place in case.active]
    overlaps = [(arguments[a], arguments[b]) for a, b in case.overlaps]
    activity = Activity(program, inputs, overlaps)
    aliases, repeating = activity.aliases, {a for a, b in overlaps if a is b}
    owned = {arguments[k] for k in case.owned if len(aliases[arguments[k]]) == 1} - repeating
    once = {arguments[k] for k in case.stored_once if len(aliases[arguments[k]] & written) == 1}

    operands = {m for s in program.statements() if isinstance(s, Product) for m in s.buffers[:2]}
    if not activity.changing.isdisjoint(operands.intersection(arguments)):
        # An argument that changes has no copy to be read from, so each load is saved.
        with_single_exits(simplify(lower_products(program)))
    make_plain(program, set(filter(activity.__contains__, owned)))
    kept = keep_tiles(program, activity.__contains__)
    return Activity(program, inputs, overlaps), frozenset(owned), frozenset(once - repeating), kept


def _empty_adjoint(program: Program) -> Program:
    adjoint = replace(program, name=f"{program.name} (adjoint)", root=Scope(), marks=[])
    adjoint.sites, adjoint.buffers = program.sites[:], program.buffers[:]
    adjoint.shared, adjoint.separate = False, {}
    if not any(isinstance(mark, CustomGradient) for mark in program.marks):
        adjoint.mode = ExecutionMode.UNCHECKED  # It reaches only what the kernel has reached.
    return adjoint


def _accesses(program: Program) -> list[Access]:
    return [s for s in program.statements() if isinstance(s, Access)]


def _finished(program: Program) -> Program:
    return run_passes(program, agree_on_barriers, remove_dead_code)
