"""The few x86 instructions that LLVM does not reach by itself. Each caller has a portable path."""

from __future__ import annotations

from cubelet.backends.cpu.abi import CpuFeatures
from cubelet.backends.cpu.codegen.text import Assembler, LlvmValue, constant
from cubelet.dtypes import f32
from cubelet.ir import const


def _split(asm: Assembler, vector: LlvmValue, lanes: int) -> list[LlvmValue]:
    return [asm.shuffle(vector, range(at, at + lanes)) for at in range(0, vector.lanes, lanes)]


def sign_bits(asm: Assembler, truths: LlvmValue, bits: int) -> LlvmValue:
    """With AVX2, an `i32` of bools that are 32 or 64 bits wide. LLVM would first narrow them."""
    real, letter = ("float", "s") if bits == 32 else ("double", "d")
    signs, lanes = asm.convert("bitcast", asm.resize(truths, f"i{bits}"), real), 256 // bits
    total = constant("i32", 0)
    for k, part in enumerate(_split(asm, signs, lanes)):
        own = asm.call(f"llvm.x86.avx.movmsk.p{letter}.256", total, part)
        # Empty assembly hides where it came from, or LLVM would put the parts together again.
        own = asm.define(
            "i32", 0, f'call i32 asm "", "=r,0"({own}) nounwind willreturn memory(none)'
        )
        total = asm.binary("or", total, asm.binary("shl", own, k * lanes))
    return total


def gather(
    asm: Assembler,
    features: CpuFeatures,
    base: LlvmValue,
    element: str,
    offsets: LlvmValue,
    active: LlvmValue,
) -> LlvmValue:
    """Elements of 32 or 64 bits at `i32` offsets. LLVM's own gather often widens those first."""
    bits = LlvmValue(element, 0, "").bits
    lanes = min(features.vector_bits // bits, offsets.lanes)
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


def _estimate_rsqrt(asm: Assembler, features: CpuFeatures, x: LlvmValue) -> LlvmValue:
    """It is exact for 0 and infinity. AVX takes subnormals for 0."""
    lanes = min(max(x.lanes, 4), features.vector_bits // 32)

    def estimate(part: LlvmValue) -> LlvmValue:
        if not features.has_mask_registers:
            name = "llvm.x86.avx.rsqrt.ps.256" if lanes == 8 else "llvm.x86.sse.rsqrt.ps"
            return asm.call(name, part, part)
        everywhere = constant("i16" if lanes == 16 else "i8", -1)
        return asm.call(f"llvm.x86.avx512.rsqrt14.ps.{32 * lanes}", part, part, part, everywhere)

    y = asm.concatenate([*map(estimate, _split(asm, x if x.lanes else asm.splat(x, lanes), lanes))])
    return y if x.lanes else asm.extract(y, 0)


def rsqrt(asm: Assembler, features: CpuFeatures, x: LlvmValue) -> LlvmValue:
    """An estimate and one Newton step. From AVX-512's 14 bits, that is within an ulp or two."""
    y = _estimate_rsqrt(asm, features, x)
    error = asm.intrinsic("fma", asm.binary("fmul", x, y), y, x.like(-1))
    refined = asm.intrinsic("fma", asm.binary("fmul", y, -0.5), error, y)
    # Where the estimate is exact, the step gives NaN.
    return asm.select(asm.compare("olt", error, 1), refined, y)


def rsqrt_cubed(asm: Assembler, features: CpuFeatures, x: LlvmValue) -> LlvmValue:
    """`x ** -1.5` to about 1e-6, by one Newton step on the cube of the estimate."""
    y = _estimate_rsqrt(asm, features, x)
    square = asm.binary("fmul", y, y)
    step = asm.intrinsic(
        "fma", asm.binary("fsub", x.like(-0.0), x), square, x.like(const(f32, 5 / 3).value)
    )
    # It is near 2/3, or else NaN or -inf, whose bits are above those of 1.
    as_bits = (asm.convert("bitcast", value, "i32") for value in (step, x.like(1)))
    result = asm.convert("bitcast", asm.intrinsic("umin", *as_bits), "float")
    for factor in (square, y, x.like(1.5)):
        result = asm.binary("fmul reassoc nsz", result, factor)
    return result
