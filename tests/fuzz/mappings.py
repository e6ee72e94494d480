"""Make a cpu kernel run under each width in turn, with other axes, atomics and threads."""

import dataclasses
import random
from unittest import mock

import cubelet as cb
from cubelet.backends.cpu import pool, scatter
from cubelet.backends.cpu.mapping import ranking, selection
from cubelet.backends.cpu.passes.channels import unroll_channels
from cubelet.backends.cpu.passes.steps import axis_order
from cubelet.ir import format_program
from cubelet.runtime.cache import disk
from cubelet.runtime.cache.loaded import SpecialisationTable


def _has_rows(program, axis):
    return axis is not None and bool(axis_order(unroll_channels(program, axis), axis)[0])


def each_mapping(kernel):
    """Launch `kernel` once at each step. What is yielded names the mapping that it then had."""
    rank, state = ranking.rank_mappings, {"widths": [None], "turn": 0}

    def rank_one(program, *args, **kwargs):
        found = rank(program, *args, **kwargs, every_axis=True)
        if program.name != kernel.name:
            return found
        state["widths"] = sorted({estimate.mapping.lanes for estimate in found.estimates})
        width = state["widths"][state["turn"]]
        rng = random.Random(f"{width} {format_program(program)}")
        fitting = sorted((e for e in found.estimates if e.mapping.lanes == width), key=repr)
        chosen = rng.choice(fitting)
        if rng.random() < 0.4 and _has_rows(program, chosen.mapping.axis):
            # The model offers this only for launches that are larger than the fuzzer's.
            mapping = dataclasses.replace(chosen.mapping, short_rows=False, whole_rows=True)
            chosen = dataclasses.replace(chosen, mapping=mapping)
        state["chosen"] = chosen
        return dataclasses.replace(found, estimates=[chosen])

    with (
        mock.patch.object(ranking, "rank_mappings", rank_one),
        mock.patch.object(disk, "_read", lambda path: None),
        # However small the launch, every thread that is allowed takes part.
        mock.patch("cubelet.backends.cpu.mapping.variants.step_cost", lambda *_: pool.UNKNOWN_COST),
        mock.patch.object(selection.MappingSelector, "is_new", False),
        mock.patch.object(scatter, "divide_work", lambda time, size, most: (time, most)),
    ):
        try:
            while state["turn"] < len(state["widths"]):
                threads = (2, 1, 3, 7, 2)[state["turn"]]
                cb.set_num_threads(threads)
                kernel._loaded = SpecialisationTable()
                yield lambda threads=threads: f"{state['chosen'].mapping}, on {threads} threads"
                state["turn"] += 1
        finally:
            cb.set_num_threads(None)
