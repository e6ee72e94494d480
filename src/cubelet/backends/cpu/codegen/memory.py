"""Loads and stores: a scalar, windows of plain vectors, or a gather, as the offset allows.

Inactive lanes write no global memory, and read it only within a page that an active lane reads.
They may read shared and local memory, and write back what they read, since one thread owns that and
it is padded.
"""

from __future__ import annotations

from cubelet.backends.cpu.codegen import x86
from cubelet.backends.cpu.codegen.access_order import AccessOrder
from cubelet.backends.cpu.codegen.lane_loop import for_each_lane
from cubelet.backends.cpu.codegen.plane import Affine, Fill, Plane, stored_element
from cubelet.backends.cpu.codegen.text import LlvmValue, constant
from cubelet.backends.cpu.codegen.transposes import load_rows, store_rows
from cubelet.backends.cpu.codegen.windows import Window, plan_windows
from cubelet.dtypes import AddressType
from cubelet.ir import Access, Op, Space, Value

PADDING = 1024
"""The bytes before and after the shared memory that inactive lanes may touch."""
_CACHE_LINE, _SMALLEST_PAGE = 64, 4096
_MOST_MASKED_ELEMENTS = 4
"""On AMD, a masked store of AVX2 takes about two cycles for each."""
_MOST_EDGE_STORES = 32
"""For one kernel, since their branches are slow to compile."""
_STORE_AHEAD = 2048
_FURTHEST_PREFETCH = 16384


def emit_transfer(plane: Plane, access: Access, order: AccessOrder) -> None:
    values = _Transfer(plane, access).emit(order)
    for result, value in zip(access.results, values, strict=True):
        plane.forms[result] = plane.asm.compare("ne", value, 0) if result.type.is_bool else value


def offsets_of(plane: Plane, offset: Value) -> LlvmValue:
    narrow = plane.program.address_type is AddressType.U32
    return plane.vector(offset, "i32" if narrow else "i64")


class _Transfer:
    def __init__(self, plane: Plane, access: Access) -> None:
        self.plane, self.asm, self.access = plane, plane.asm, access
        self.base = plane.pointers[access.buffer]
        self.element = stored_element(access.buffer.type)
        self.size = access.buffer.type.itemsize
        self.lanes = plane.width
        self.storing = access.op is Op.STORE
        self.data: list[LlvmValue] = []

    def emit(self, order: AccessOrder) -> list[LlvmValue]:
        plane, access = self.plane, self.access
        if plane.lanes.is_uniform(access.offset):
            return self.scalars()
        self.data = [self.stored(plane.vector(operand)) for operand in access.operands]
        form = plane.affine(access.offset)
        windows = form and plan_windows(
            self.lanes, form.pattern, tuple(form.factors), access.width, self.storing
        )
        if form and windows and (not self.storing or all(w.is_exclusive for w in windows)):
            if self.may_overrun(form) and not self.storing:
                return plane.using(plane.full, lambda: self.windows(form, windows))()
            if not (self.storing or plane.mask.is_full or self.is_maskable(windows)):
                return self.within_a_page(form, windows)
            if access in order.streams and len(windows) == 1 and windows[0].is_dense:
                # The hardware fetches ahead of loads well, but less so ahead of stores.
                self.prefetch(self.asm.binary("add", form.base, _STORE_AHEAD // self.size))
            return plane.full_or_masked(lambda: self.windows(form, windows))
        offsets = offsets_of(plane, access.offset)
        if access.offset not in order.loaded and access.width == 1 and form is None:
            return self.perhaps_in_order(offsets)
        if access.offset in order.stepping and access.buffer.space is Space.GLOBAL:
            self.prefetch_beyond(offsets)
        return self.scattered(offsets)

    def stored(self, value: LlvmValue) -> LlvmValue:
        return self.asm.convert("zext", value, self.element)

    def at(self, offset: LlvmValue | int, base: LlvmValue | None = None) -> LlvmValue:
        return self.asm.address(base or self.base, self.element, offset)

    def scalars(self) -> list[LlvmValue]:
        plane, asm, access = self.plane, self.asm, self.access
        first = asm.address(self.base, self.element, plane.scalar(access.offset), plane.width == 1)
        places = [self.at(component, first) for component in range(access.width)]
        if not self.storing:
            return [asm.load(place, self.element, 0, self.size) for place in places]
        for operand, place in zip(access.operands, places, strict=True):
            asm.store(self.stored(plane.in_lane(operand, plane.last_lane)), place, self.size)
        return []

    def may_overrun(self, form: Affine) -> bool:
        space = self.access.buffer.space
        if space is Space.LOCAL:
            return form.pattern == self.plane.iota and not form.factors
        reach = (max(form.pattern) - min(form.pattern) + self.access.width) * self.size
        return space is Space.SHARED and not form.factors and reach <= PADDING

    def prefetch_beyond(self, offsets: LlvmValue) -> None:
        """Each lane walks a row of its own, an order that the hardware cannot follow.

        The next plane's rows most likely follow the last lane's, so fetch on from there, as much
        in each step as a step reads.
        """
        asm, cursor = self.asm, self.asm.variable(constant("i64", 0))
        last = asm.resize(asm.extract(offsets, self.lanes - 1), "i64")
        step = self.lanes * self.access.width
        ahead = asm.binary("add", asm.load(cursor, "i64"), step)
        near = asm.compare("ult", asm.binary("sub", ahead, last), _FURTHEST_PREFETCH // self.size)
        ahead = asm.select(near, ahead, last)
        asm.store(ahead, cursor)
        self.prefetch(ahead)

    def prefetch(self, offset: LlvmValue) -> None:
        """Fetch as much as the plane's access covers."""
        first = self.at(offset)
        for_reading, keep, data = (constant("i32", flag) for flag in (0, 3, 1))
        for line in range(0, self.lanes * self.access.width * self.size, _CACHE_LINE):
            pointer = self.asm.address(first, "i8", line)
            self.asm.call("llvm.prefetch.p0", None, pointer, for_reading, keep, data)

    def perhaps_in_order(self, offsets: LlvmValue) -> list[LlvmValue]:
        """Clamped and divided positions are mostly consecutive, and a test is far cheaper."""
        plane, asm = self.plane, self.asm
        first = asm.extract(offsets, 0)
        in_order = asm.binary(
            "add", asm.splat(first, self.lanes), plane.steps(offsets.element, plane.iota)
        )
        matching = plane.among_active(plane.pack(asm.compare("eq", offsets, in_order)))
        windows = plan_windows(self.lanes, plane.iota, (), 1) or []

        def plain() -> list[LlvmValue]:
            return self.windows(Affine(asm.resize(first, "i64"), plane.iota), windows)

        usual = asm.compare("eq", matching, -1)
        return asm.either(usual, plane.using(plane.full, plain), lambda: self.scattered(offsets))

    def is_maskable(self, windows: list[Window]) -> bool:
        """Whether the processor has masked instructions for them."""
        features = self.plane.features
        has_gaps = self.storing and not all(window.is_dense for window in windows)
        return all(window.is_exclusive for window in windows) and (
            features.has_mask_registers or (features.has_gather and self.size >= 4 and not has_gaps)
        )

    def within_a_page(self, form: Affine, windows: list[Window]) -> list[LlvmValue]:
        """A load needs no mask if it stays within the page that its active lanes read."""
        plane, asm = self.plane, self.asm
        if len(windows) > 1 or self.access.buffer.space is not Space.GLOBAL:
            return plane.full_or_masked(lambda: self.windows(form, windows))
        start = asm.convert("ptrtoint", self.start_of(form, 0, windows[0].start), "i64")
        room = _SMALLEST_PAGE - windows[0].span * self.size
        return asm.either(
            asm.compare("sle", asm.binary("and", start, _SMALLEST_PAGE - 1), room),
            plane.using(plane.full, lambda: self.windows(form, windows)),
            lambda: self.lane_by_lane(offsets_of(plane, self.access.offset)),
        )

    def windows(self, form: Affine, windows: list[Window]) -> list[LlvmValue]:
        plane, features = self.plane, self.plane.features
        dense = all(window.is_dense for window in windows)
        blending = self.storing and self.may_overrun(form)
        blending &= self.access.buffer.space is Space.LOCAL or not features.has_mask_registers
        is_plain = plane.mask.is_full and (dense or not self.storing)
        if not (blending or is_plain or self.is_maskable(windows)):
            return self.scattered(offsets_of(plane, self.access.offset))
        placed = [(self.start_of(form, w.first_lane, w.start), w) for w in windows]
        if self.storing:
            for start, window in placed:
                self.store_window(start, window, blending)
            return []
        runs = [self.load_window(start, window) for start, window in placed]
        return [self.asm.concatenate(parts) for parts in zip(*runs, strict=True)]

    def start_of(self, form: Affine, lane: int, start: int) -> LlvmValue:
        """The address of `start` past the base and the run-time part of a lane's offset."""
        offset = form.base
        for pattern, factor in form.factors.items():
            if step := pattern[lane]:
                offset = self.asm.binary("add", offset, self.asm.binary("mul", factor, step))
        return self.at(start, self.at(offset))

    def used(self, window: Window, piece: int) -> LlvmValue:
        """Which elements of a piece belong to an active lane."""
        places = range(piece, piece + window.piece_size)
        picks = [window.owners.get(place, (self.lanes, 0))[0] for place in places]
        active = self.plane.expand(self.plane.mask.bits)
        return self.asm.shuffle(active, picks, active.like(False))

    def load_window(self, start: LlvmValue, window: Window) -> list[LlvmValue]:
        asm, length = self.asm, len(window.places)
        if window.span == 1:
            return [asm.splat(asm.load(start, self.element, 0, self.size), length)]
        pieces = []
        for piece in window.pieces:
            pointer = self.at(piece, start)
            if self.plane.mask.is_full:
                pieces.append(asm.load(pointer, self.element, window.piece_size, self.size))
            else:
                # LLVM would make the unused zeros poison. If it then freezes them, as before a
                # division, it finds no AVX2 instruction for the load, and aborts the process.
                loaded = self.masked_load("load", pointer, self.used(window, piece))
                pieces.append(asm.freeze(loaded))
        whole = asm.concatenate(pieces)
        return [
            asm.shuffle(whole, [window.among_pieces(place + component) for place in window.places])
            for component in range(window.width)
        ]

    def store_window(self, start: LlvmValue, window: Window, blending: bool) -> None:
        asm, whole = self.asm, self.asm.concatenate(self.data)
        for piece in window.pieces:
            pointer, places = self.at(piece, start), range(piece, piece + window.piece_size)
            owners = [window.owners.get(place, (0, 0)) for place in places]
            values = asm.shuffle(
                whole, [component * self.lanes + lane for lane, component in owners]
            )
            if self.plane.mask.is_full and window.is_dense:
                asm.store(values, pointer, self.size)
            elif blending:
                before = asm.load(pointer, self.element, values.lanes, self.size)
                asm.store(asm.select(self.used(window, piece), values, before), pointer, self.size)
            elif self.plane.mask.is_edge and not self.plane.features.has_mask_registers:
                self.store_edge(pointer, values, self.used(window, piece), [o[0] for o in owners])
            else:
                self.masked_store("store", values, pointer, self.used(window, piece))

    def store_edge(
        self, start: LlvmValue, values: LlvmValue, used: LlvmValue, lanes: list[int]
    ) -> None:
        """Mask only the few elements among which a row ends. `lanes` says whose each value is."""
        asm, size = self.asm, _MOST_MASKED_ELEMENTS
        if values.lanes <= size or self.plane.edge_stores >= _MOST_EDGE_STORES:
            return self.masked_store("store", values, start, used)
        for first in range(0, values.lanes, size):
            self.plane.edge_stores += 1
            places, pointer = range(first, min(first + size, values.lanes)), self.at(first, start)
            own = sum(1 << lane for lane in set(lanes[first : first + size]))
            active, part = asm.binary("and", self.plane.mask.bits, own), asm.shuffle(values, places)
            partly, done = asm.label("partly"), asm.label("stored")
            asm.go_on_if(asm.compare("ne", active, 0), done)
            asm.go_on_if(asm.compare("eq", active, own), partly)
            asm.store(part, pointer, self.size)
            asm.jump(done)
            asm.start(partly)
            self.masked_store("store", part, pointer, asm.shuffle(used, places))
            asm.jump(done)
            asm.start(done)

    def masked_load(self, kind: str, pointer: LlvmValue, used: LlvmValue) -> LlvmValue:
        zeros, align = constant(self.element, 0, used.lanes), constant("i32", self.size)
        name = f"llvm.masked.{kind}.{zeros.suffix}.{pointer.suffix}"
        return self.asm.call(name, zeros, pointer, align, used, zeros)

    def masked_store(
        self, kind: str, values: LlvmValue, pointer: LlvmValue, used: LlvmValue
    ) -> None:
        name = f"llvm.masked.{kind}.{values.suffix}.{pointer.suffix}"
        self.asm.call(name, None, values, pointer, constant("i32", self.size), used)

    def scattered(self, offsets: LlvmValue) -> list[LlvmValue]:
        plane, features = self.plane, self.plane.features
        width = self.access.width
        if width > 1 and (plane.mask.is_full or not self.storing):
            return self.transposed(offsets)
        native = features.has_mask_registers if self.storing else features.has_gather
        if native and self.size >= 4:
            return self.gathered(offsets)
        # LLVM spells a gather that the processor lacks lane by lane. Without a mask that is fast;
        # with one it is a branch for each, and slow to compile.
        # A partial plane is rare, so there the shorter code of a loop matters more.
        if not self.storing and plane.mask.fill is Fill.MIXED:
            repeated = self.repeating_an_active_lane(offsets)
            return plane.using(plane.full, lambda: self.gathered(repeated))()
        if width > 2:
            return self.lane_by_lane(offsets)
        return plane.full_or_masked(
            lambda: self.gathered(offsets) if plane.mask.is_full else self.lane_by_lane(offsets)
        )

    def repeating_an_active_lane(self, offsets: LlvmValue) -> LlvmValue:
        """Offsets from which every lane may load, so that a load needs no mask."""
        first = self.asm.extract(offsets, self.plane.first_lane())
        return self.plane.blend(offsets, self.asm.splat(first, self.lanes))

    def transposed(self, offsets: LlvmValue) -> list[LlvmValue]:
        """Plain accesses for each lane."""
        plane, asm, width = self.plane, self.asm, self.access.width
        form = plane.affine(self.access.offset) if plane.mask.is_full else None
        if form is None:
            spilled = asm.alloca(offsets.type, _CACHE_LINE)
            asm.store(self.repeating_an_active_lane(offsets), spilled)
            cells = [asm.address(spilled, offsets.element, lane) for lane in range(self.lanes)]
            starts = [self.at(asm.load(cell, offsets.element)) for cell in cells]
        else:
            starts = [self.start_of(form, lane, form.pattern[lane]) for lane in range(self.lanes)]
        if not self.storing:
            return load_rows(asm, starts, self.element, width)
        store_rows(asm, starts, self.data)
        return []

    def gathered(self, offsets: LlvmValue) -> list[LlvmValue]:
        active = self.plane.expand(self.plane.mask.bits)
        bases = [self.at(component) for component in range(self.access.width)]
        if (
            not self.storing
            and self.plane.features.has_gather
            and self.size >= 4
            and offsets.bits == 32
        ):
            return [
                x86.gather(self.asm, self.plane.features, base, self.element, offsets, active)
                for base in bases
            ]
        places = [self.at(offsets, base) for base in bases]
        if not self.storing:
            return [self.masked_load("gather", pointers, active) for pointers in places]
        for values, pointers in zip(self.data, places, strict=True):
            self.masked_store("scatter", values, pointers, active)
        return []

    def lane_by_lane(self, offsets: LlvmValue) -> list[LlvmValue]:
        asm, width = self.asm, self.access.width

        def one(offset: LlvmValue, *values: LlvmValue) -> list[LlvmValue]:
            first = self.at(offset)
            places = [self.at(component, first) for component in range(width)]
            if not self.storing:
                return [asm.load(place, self.element, 0, self.size) for place in places]
            for value, place in zip(values, places, strict=True):
                asm.store(value, place, self.size)
            return []

        return for_each_lane(self.plane, [offsets, *self.data], one)
