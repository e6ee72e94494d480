"""Merge a `forall`'s axes where every array is dense along them, so that rows are long.

That is known only at the launch, so it is done by arithmetic on the extents: a merged axis gets
the extent 1, and the row's axis the product. It needs a kernel that uses these indices only to
index arrays, and a launch in which none of those accesses can fault.
"""

from __future__ import annotations

from functools import partial, reduce

from cubelet.ir import Access, Builder, Const, Inst, Op, Program, Value
from cubelet.passes.polynomials import Polynomial, Polynomials, Variable
from cubelet.passes.ranges import largest_extent

Check = tuple[Access, int, Value]
"""An access, the place of an extent among its `args`, and the value to put there."""


def merge_dense_axes(
    b: Builder, program: Program, outer: list[int], axis: int
) -> tuple[list[Value], list[Check]]:
    """Each axis's extent once those of `outer` have joined `axis`, and the checks that change."""
    assert program.forall is not None
    extents, index = list(program.forall.shape), program.forall.index
    found = dense_axes(program, outer, axis)
    if found is None:
        return extents, []
    known, accesses, strides = found
    tests: list[Value] = []
    for own, extent in dict.fromkeys(pair for access in accesses for pair in access.bounds):
        needed = b.index(own.value + 1) if isinstance(own, Const) else extents[index.index(own)]
        tests.append(b.op(Op.LE, needed, extent))
    dense = safe = reduce(partial(b.op, Op.AND), tests, b.op(Op.EQ, b.index(0), b.index(0)))
    for other in reversed(outer):
        for pair in {(s[axis].key, s[other].key): (s[axis], s[other]) for s in strides}.values():
            step, leap = (known.emit(b, stride) for stride in pair)
            dense = b.op(Op.AND, dense, b.op(Op.EQ, leap, b.op(Op.MUL, step, extents[axis])))
        merged = b.op(Op.MUL, extents[axis], extents[other])
        extents[axis] = b.op(Op.SELECT, dense, merged, extents[axis])
        extents[other] = b.op(Op.SELECT, dense, b.index(1), extents[other])
    checks = []
    for access in accesses:
        for k, (own, extent) in enumerate(access.bounds):
            if own is index[axis]:
                widened = b.op(Op.SELECT, safe, extents[axis], extent)
                widened = b.op(Op.MIN, widened, b.index(largest_extent(program)))
                checks.append((access, 1 + access.rank + k, b.op(Op.MAX, widened, b.index(0))))
    return extents, checks


def dense_axes(
    program: Program, outer: list[int], axis: int
) -> tuple[Polynomials, list[Access], list[dict[int, Polynomial]]] | None:
    """The accesses that the axes index, with each one's strides. None if they can never merge."""
    assert program.forall is not None
    index, axes = program.forall.index, [*outer, axis]
    accesses = _indexed(program, {index[k] for k in axes}) if outer else None
    if accesses is None:
        return None
    position = program.forall.position
    if axes != sorted(axes) and any(position in s.args for s in program.statements()):
        return None
    known = Polynomials()
    for parameter in program.parameters:
        known.declare(Variable(parameter.value, uniform=True))
    numbers = {k: known.declare(Variable(index[k])) for k in axes}
    known.read(program)
    given = {parameter.value for parameter in program.parameters}
    strides = []
    for access in accesses:
        for own, extent in access.bounds:
            fixed = isinstance(own, Const) and own.value >= 0
            if not ((fixed or own in index) and (extent in given or isinstance(extent, Const))):
                return None
        offset = known.of(access.offset)
        strides.append({k: offset.split(number)[0] for k, number in numbers.items()})
        moves = access.op is not Op.CHECK
        if moves and not all(s and known.is_uniform(s) for s in strides[-1].values()):
            return None
        # A term that is too long for the polynomials may hide an index.
        hidden = (known.variables[n] for monomial in offset for n in monomial)
        if not all(variable.uniform or variable.value in index for variable in hidden):
            return None
    return (
        known,
        accesses,
        [s for s, a in zip(strides, accesses, strict=True) if a.op is not Op.CHECK],
    )


def _indexed(program: Program, indices: set[Value]) -> list[Access] | None:
    """The accesses whose places depend on these indices, if nothing else does."""
    derived, accesses = set(indices), []
    for statement in program.statements():
        if derived.isdisjoint(statement.args):
            continue
        if isinstance(statement, Inst) and statement.op in (Op.ADD, Op.MUL):
            derived.update(statement.results)
        elif isinstance(statement, Access) and derived.isdisjoint(statement.operands):
            accesses.append(statement)
        else:
            return None
    return accesses
