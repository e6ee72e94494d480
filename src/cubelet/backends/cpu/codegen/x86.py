"""The few x86 instructions that LLVM does not reach by itself. Each caller has a portable path."""

from __future__ import annotations

from cubelet.backends.cpu.codegen.plane import Plane
from cubelet.backends.cpu.codegen.text import Assembler, LlvmValue, constant


def _split(asm: Assembler, vector: LlvmValue, lanes: int) -> list[LlvmValue]:
    return [asm.shuffle(vector, range(at, at + lanes)) for at in range(0, vector.lanes, lanes)]


def gather(
    plane: Plane, base: LlvmValue, element: str, offsets: LlvmValue, active: LlvmValue
) -> LlvmValue:
    """Elements of 32 or 64 bits at `i32` offsets. LLVM's own gather often widens those first."""
    asm, bits = plane.asm, LlvmValue(element, 0, "").bits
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


def permute(asm: Assembler, values: LlvmValue, sources: LlvmValue) -> LlvmValue:
    """With AVX-512, the 32-bit value of each source lane."""
    low, high = _split(asm, asm.convert("bitcast", values, "i32"), 16)
    name = "llvm.x86.avx512.vpermi2var.d.512"
    parts = [asm.call(name, low, low, half, high) for half in _split(asm, sources, 16)]
    return asm.convert("bitcast", asm.concatenate(parts), values.element)


def rsqrt(plane: Plane, x: LlvmValue) -> LlvmValue:
    """An estimate and one Newton step. From AVX-512's 14 bits, that is within an ulp or two."""
    asm, lanes = plane.asm, min(max(x.lanes, 4), plane.features.vector_bits // 32)

    def estimate(part: LlvmValue) -> LlvmValue:
        if not plane.features.has_mask_registers:
            name = "llvm.x86.avx.rsqrt.ps.256" if lanes == 8 else "llvm.x86.sse.rsqrt.ps"
            return asm.call(name, part, part)
        everywhere = constant("i16" if lanes == 16 else "i8", -1)
        return asm.call(f"llvm.x86.avx512.rsqrt14.ps.{32 * lanes}", part, part, part, everywhere)

    y = asm.concatenate([*map(estimate, _split(asm, x if x.lanes else asm.splat(x, lanes), lanes))])
    y = y if x.lanes else asm.extract(y, 0)
    error = asm.intrinsic("fma", asm.binary("fmul", x, y), y, x.like(-1))
    refined = asm.intrinsic("fma", asm.binary("fmul", y, -0.5), error, y)
    # For 0 and infinity the estimate is exact, and the step gives NaN. AVX takes subnormals for 0.
    return asm.select(asm.compare("olt", error, 1), refined, y)
