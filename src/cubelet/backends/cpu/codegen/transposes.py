"""Load or store a few consecutive elements for each lane, and transpose them in registers.

They go in *chunks* of up to 128 bits. A processor puts a chunk into any part of a register as it
loads it, and shuffles within 128 bits are the cheapest, so only squares of chunks are transposed.
"""

from __future__ import annotations

from cubelet.backends.cpu.codegen.text import Assembler, LlvmValue

_CHUNK_BITS = 128


def load_rows(asm: Assembler, starts: list[LlvmValue], element: str, width: int) -> list[LlvmValue]:
    """A vector for each of the `width` elements that lie at each lane's address."""
    bits = LlvmValue(element, 0, "").bits
    size, firsts = _chunks(width, len(starts), bits)
    columns: dict[int, LlvmValue] = {}
    for first in firsts:
        chunks = [
            asm.load(asm.address(s, element, first), element, size, bits // 8) for s in starts
        ]
        square = [asm.concatenate(chunks[row::size]) for row in range(size)]
        columns.update(enumerate(_transpose(asm, square), first))
    return list(columns.values())


def store_rows(asm: Assembler, starts: list[LlvmValue], columns: list[LlvmValue]) -> None:
    element, bits = columns[0].element, columns[0].bits
    size, firsts = _chunks(len(columns), len(starts), bits)
    squares = [_transpose(asm, columns[first : first + size]) for first in firsts]
    for lane, start in enumerate(starts):
        row = lane % size
        for first, square in zip(firsts, squares, strict=True):
            chunk = asm.shuffle(square[row], range(lane - row, lane - row + size))
            asm.store(chunk, asm.address(start, element, first), bits // 8)


def _chunks(width: int, lanes: int, bits: int) -> tuple[int, list[int]]:
    """The elements in a chunk, and where each starts. The last may overlap the one before."""
    size = min(1 << width.bit_length() - 1, lanes, _CHUNK_BITS // bits)
    return size, [min(first, width - size) for first in range(0, width, size)]


def _transpose(asm: Assembler, rows: list[LlvmValue]) -> list[LlvmValue]:
    """Transpose each square that lies across the vectors, by interleaving halves."""
    size, lanes, half = len(rows), rows[0].lanes, len(rows) // 2
    halves = [
        [lane - lane % size + side + lane % size // 2 + lane % 2 * lanes for lane in range(lanes)]
        for side in (0, half)
    ]
    for _ in range(size.bit_length() - 1):
        rows = [
            asm.shuffle(rows[k], picks, rows[k + half]) for k in range(half) for picks in halves
        ]
    return rows
