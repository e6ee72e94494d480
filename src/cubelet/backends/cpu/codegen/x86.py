"""The few x86 instructions that LLVM does not reach by itself. Each caller has a portable twin."""

from __future__ import annotations

from cubelet.backends.cpu.codegen.plane import Plane
from cubelet.backends.cpu.codegen.text import Assembler, Operand, constant


def _split(asm: Assembler, vector: Operand, lanes: int) -> list[Operand]:
    return [asm.shuffle(vector, range(at, at + lanes)) for at in range(0, vector.lanes, lanes)]


def gather(plane: Plane, base: Operand, element: str, offsets: Operand, active: Operand) -> Operand:
    """Elements of 32 or 64 bits at `i32` offsets. LLVM's own gather often widens those first."""
    asm, bits = plane.asm, Operand(element, 0, "").bits
    lanes = min(plane.features.vector_bits // bits, plane.width)
    real, letter = ("float", "s") if bits == 32 else ("double", "d")
    if lanes * bits == 512:
        name, scale = f"llvm.x86.avx512.mask.gather.dp{letter}.512", constant("i32", bits // 8)
    else:
        name = f"llvm.x86.avx2.gather.d.p{letter}" + ".256" * (lanes * bits == 256)
        scale = constant("i8", bits // 8)
        active = asm.convert("bitcast", asm.resize(active, f"i{bits}"), real)
    zeros = constant(real, 0, lanes)
    pairs = zip(_split(asm, offsets, lanes), _split(asm, active, lanes), strict=True)
    parts = [asm.call(name, zeros, zeros, base, at, mask, scale) for at, mask in pairs]
    return asm.convert("bitcast", asm.concatenate(parts), element)


def permute(asm: Assembler, values: Operand, sources: Operand) -> Operand:
    """With AVX-512, the 32-bit value of each source lane."""
    low, high = _split(asm, asm.convert("bitcast", values, "i32"), 16)
    name = "llvm.x86.avx512.vpermi2var.d.512"
    parts = [asm.call(name, low, low, half, high) for half in _split(asm, sources, 16)]
    return asm.convert("bitcast", asm.concatenate(parts), values.element)


def rsqrt(asm: Assembler, x: Operand) -> Operand:
    """AVX-512's 14-bit estimate and one Newton step, which is within an ulp or two."""
    lanes = min(max(x.lanes, 4), 16)
    name = f"llvm.x86.avx512.rsqrt14.ps.{32 * lanes}"
    everywhere = constant("i16" if lanes == 16 else "i8", -1)
    parts = _split(asm, x if x.lanes else asm.splat(x, lanes), lanes)
    y = asm.concatenate([asm.call(name, part, part, part, everywhere) for part in parts])
    y = y if x.lanes else asm.extract(y, 0)
    error = asm.intrinsic("fma", asm.binary("fmul", x, y), y, x.like(-1))
    refined = asm.intrinsic("fma", asm.binary("fmul", y, -0.5), error, y)
    # For 0 and infinity the estimate is exact, and the step gives NaN.
    return asm.select(asm.compare("ord", error, error), refined, y)
