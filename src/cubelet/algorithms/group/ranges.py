"""Group by sorting, for a GPU with many groups. Each group is then a range of the sorted rows.

A tree holds the accumulators of blocks of those rows, of blocks of such blocks, and so on. A unit
puts its range together from the few nodes at either end of each level, however long it is.
"""

from __future__ import annotations

from dataclasses import dataclass
from typing import Any

from cubelet import language as cb
from cubelet.algorithms.group.job import Grouper, LabelledRows
from cubelet.algorithms.reduce.recipe import widest_index
from cubelet.algorithms.reduce.work import KernelArray
from cubelet.algorithms.sort.functions import schedule_sort
from cubelet.algorithms.sort.keys import Order
from cubelet.algorithms.sort.sorter import Sorter
from cubelet.algorithms.stages import real_type

_FAN = 16


@dataclass(frozen=True)
class Tree:
    """The leaves are the rows in sorted order. The levels above them lie end to end in `nodes`."""

    rows: LabelledRows
    order: Any
    nodes: tuple[KernelArray, ...]

    def label(self, k: Any) -> Any:
        return self.rows.label(cb.isize(self.order[k]))

    def add_leaves(self, total: Any, place: Any, start: Any, stop: Any) -> Any:
        for k in range(start, stop):
            if self.label(k) >= 0:
                leaf = self.rows.lift(place, cb.isize(self.order[k]))
                total = self.rows.stage.accumulation.combine(total, leaf)
        return total

    def add_nodes(self, total: Any, place: Any, start: Any, stop: Any) -> Any:
        for k in range(start, stop):
            node = tuple([operand.load((k, *place)) for operand in self.nodes])
            total = self.rows.stage.accumulation.combine(total, node)
        return total

    def first_from(self, label: Any) -> Any:
        """The first leaf whose label is no lower."""
        first, size = 0, self.rows.length
        while size > 0:
            half = (size + 1) >> 1
            first += cb.where(self.label(first + half - 1) < label, half, 0)
            size >>= 1
        return first


def check_labels(tree: Tree) -> None:
    tree.rows.check(tree.label(cb.ABSOLUTE_POS * (tree.rows.length - 1)))


def fill_level(tree: Tree, below: Any, first: Any) -> None:
    """`below` is where the level beneath starts, or `None` for the leaves."""
    k, *place = cb.grid_index()
    total = tree.rows.stage.accumulation.identity
    if below is None:
        total = tree.add_leaves(total, place, k * _FAN, k * _FAN + _FAN)
    else:
        total = tree.add_nodes(total, place, below + k * _FAN, below + k * _FAN + _FAN)
    for scalar, operand in enumerate(tree.nodes):
        operand.store((first + k, *place), total[scalar])


def _whole_blocks(start: Any, stop: Any) -> Any:
    first = min((start + _FAN - 1) // _FAN * _FAN, stop)
    return first, max(stop // _FAN * _FAN, first)


def reduce_ranges(tree: Tree, outputs: Any) -> None:
    group, *place = cb.grid_index()
    accumulation = tree.rows.stage.accumulation
    start, stop = tree.first_from(group), tree.first_from(group + 1)
    count, (first, last) = stop - start, _whole_blocks(start, stop)
    total = tree.add_leaves(accumulation.identity, place, start, first)
    total = tree.add_leaves(total, place, last, stop)
    level, length = 0, tree.rows.length
    while first < last:
        start, stop, length = first // _FAN, last // _FAN, length // _FAN
        first, last = _whole_blocks(start, stop)
        total = tree.add_nodes(total, place, level + start, level + first)
        total = tree.add_nodes(total, place, level + last, level + stop)
        level += length
    for k, result in enumerate(accumulation.finish(total, count)):
        outputs[k].store((group, *place), result)


def schedule_ranges(grouper: Grouper) -> None:
    builder, kept, length = grouper.builder, grouper.problem.kept, grouper.problem.count
    (order,) = builder.temporaries([widest_index(grouper.client)], (length,))
    sorter = Sorter(builder, Order(real_type("labels", grouper.labels)), gives_indices=True)
    schedule_sort(sorter, grouper.labels, 0, order)
    dtypes = grouper.recipe.accumulation.form.dtypes
    nodes = builder.temporaries(dtypes, (length // (_FAN - 1) + 2, *kept))
    tree = Tree(grouper.rows(), grouper.array(order), grouper.operands(nodes))
    builder.add(grouper.kernel(check_labels).forall(2), tree)
    below, first = None, 0
    while (length := length // _FAN) > 0:
        builder.add(grouper.kernel(fill_level).forall((length, *kept)), tree, below, first)
        below, first = first, first + length
    launch = grouper.kernel(reduce_ranges).forall((grouper.size, *kept))
    builder.add(launch, tree, grouper.operands(grouper.outputs))
