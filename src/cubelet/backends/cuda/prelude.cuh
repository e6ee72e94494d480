// What generated kernels call. NVRTC comes with no headers, so halves are converted in PTX.
typedef signed char i8;
typedef short i16;
typedef int i32;
typedef long long i64;
typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef unsigned short f16;
typedef unsigned short bf16;
typedef float f32;
typedef double f64;

namespace cb {

// One access of up to 16 bytes.
template <class T, int n> struct alignas(sizeof(T) * n) Pack { T at[n]; };

template <class To, class From> __device__ inline To bitcast(From value) {
  static_assert(sizeof(To) == sizeof(From), "a bitcast keeps the width");
  To result;
  memcpy(&result, &value, sizeof result);
  return result;
}

__device__ inline f32 from_f16(f16 x) { f32 r; asm("cvt.f32.f16 %0, %1;" : "=f"(r) : "h"(x)); return r; }
__device__ inline f16 to_f16(f32 x) { f16 r; asm("cvt.rn.f16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }
__device__ inline f16 to_f16(f64 x) { f16 r; asm("cvt.rn.f16.f64 %0, %1;" : "=h"(r) : "d"(x)); return r; }
#if __CUDA_ARCH__ >= 800
__device__ inline bf16 to_bf16(f32 x) { bf16 r; asm("cvt.rn.bf16.f32 %0, %1;" : "=h"(r) : "f"(x)); return r; }
#endif

// These saturate, and turn NaN into 0. The C++ intrinsics leave both undefined.
__device__ inline i32 to_i32(f32 x) { i32 r; asm("cvt.rzi.s32.f32 %0, %1;" : "=r"(r) : "f"(x)); return r; }
__device__ inline u32 to_u32(f32 x) { u32 r; asm("cvt.rzi.u32.f32 %0, %1;" : "=r"(r) : "f"(x)); return r; }

// For fastmath. Each is within 2 ulp, over the whole range.
__device__ inline f32 approximate_div(f32 a, f32 b) { f32 r; asm("div.full.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
__device__ inline f32 approximate_sqrt(f32 x) { f32 r; asm("sqrt.approx.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }
__device__ inline f32 approximate_exp2(f32 x) { f32 r; asm("ex2.approx.f32 %0, %1;" : "=f"(r) : "f"(x)); return r; }

// How plane operations and atomics combine values. A float sum or product must not fuse with what
// made its operand, or the lanes of a plane would disagree about the result.
struct Sum {
  static constexpr int identity = 0;
  template <class T> __device__ static T of(T a, T b) { return (T)((u64)a + (u64)b); }
  __device__ static f32 of(f32 a, f32 b) { return __fadd_rn(a, b); }
  __device__ static f64 of(f64 a, f64 b) { return __dadd_rn(a, b); }
};
struct Prod {
  static constexpr int identity = 1;
  template <class T> __device__ static T of(T a, T b) { return (T)((u64)a * (u64)b); }
  __device__ static f32 of(f32 a, f32 b) { return __fmul_rn(a, b); }
  __device__ static f64 of(f64 a, f64 b) { return __dmul_rn(a, b); }
};
struct Min {
  template <class T> __device__ static T of(T a, T b) { return a < b ? a : b; }
  __device__ static f64 of(f64 a, f64 b) { return a != a ? a : b != b ? b : fmin(a, b); }
#if __CUDA_ARCH__ >= 800
  __device__ static f32 of(f32 a, f32 b) { f32 r; asm("min.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
#else
  __device__ static f32 of(f32 a, f32 b) { return a != a ? a : b != b ? b : fminf(a, b); }
#endif
};
struct Max {
  template <class T> __device__ static T of(T a, T b) { return a > b ? a : b; }
  __device__ static f64 of(f64 a, f64 b) { return a != a ? a : b != b ? b : fmax(a, b); }
#if __CUDA_ARCH__ >= 800
  __device__ static f32 of(f32 a, f32 b) { f32 r; asm("max.NaN.f32 %0, %1, %2;" : "=f"(r) : "f"(a), "f"(b)); return r; }
#else
  __device__ static f32 of(f32 a, f32 b) { return a != a ? a : b != b ? b : fmaxf(a, b); }
#endif
};

// Plane operations. `lanes` is exactly the lanes that call one together. Cubes have one axis.
constexpr u32 whole_plane = 0xffffffffu;
__device__ inline int lane() { return threadIdx.x & 31; }

// The lanes of a plane with gaps take turns, which gives each the same order of operands.
template <class Op, class T> __device__ inline T fold_in_turn(u32 lanes, T value, int end, T none) {
  T total = none;
  for (u32 rest = lanes; rest; rest &= rest - 1) {
    const int source = __ffs(rest) - 1;
    const T other = (T)__shfl_sync(lanes, +value, source);
    if (source < end) total = rest == lanes ? other : Op::of(total, other);
  }
  return total;
}

template <class Op, class T> __device__ inline T plane_reduce(u32 lanes, T value) {
  if (lanes != whole_plane) return fold_in_turn<Op>(lanes, value, 32, value);
#pragma unroll
  for (int distance = 16; distance; distance >>= 1)
    value = Op::of(value, (T)__shfl_xor_sync(whole_plane, +value, distance));
  return value;
}

template <class Op, bool inclusive, class T> __device__ inline T plane_scan(u32 lanes, T value) {
  if (lanes != whole_plane) return fold_in_turn<Op>(lanes, value, lane() + inclusive, (T)Op::identity);
#pragma unroll
  for (int distance = 1; distance < 32; distance <<= 1) {
    const T before = (T)__shfl_up_sync(whole_plane, +value, distance);
    if (lane() >= distance) value = Op::of(before, value);
  }
  if (inclusive) return value;
  const T before = (T)__shfl_up_sync(whole_plane, +value, 1);
  return lane() ? before : (T)Op::identity;
}

// The hardware takes a distance modulo 32, and has no negative ones.
template <bool up, class T> __device__ inline T plane_shift(u32 lanes, T value, i64 distance) {
  const u64 source = up ? lane() - (u64)distance : lane() + (u64)distance;
  return (T)__shfl_sync(lanes, +value, source < 32 ? (int)source : lane());
}

// Atomics. `Word` is the unsigned type of the same width.
template <class Word, class T> __device__ inline T atomic_cas(T* address, T expected, T value) {
  return bitcast<T>(atomicCAS((Word*)address, bitcast<Word>(expected), bitcast<Word>(value)));
}

template <class Op, class Word, class T> __device__ inline T atomic_update(T* address, T value) {
  for (Word seen = *(volatile Word*)address;;) {
    const Word expected = seen, wanted = bitcast<Word>(Op::of(bitcast<T>(seen), value));
    if (wanted == seen || (seen = atomicCAS((Word*)address, expected, wanted)) == expected)
      return bitcast<T>(expected);
  }
}

// An 8- or 16-bit element changes by a compare-and-swap of the aligned word that holds it.
template <class T, class Change> __device__ inline T narrow_update(T* address, Change change) {
  u32* const word = (u32*)((u8*)address - ((u64)address & 3));
  const u32 shift = 8 * ((u64)address & 3);
  for (u32 seen = *(volatile u32*)word;;) {
    const T old = (T)(seen >> shift);
    const u32 expected = seen, wanted = seen ^ (u32)(T)(old ^ change(old)) << shift;
    if (wanted == seen || (seen = atomicCAS(word, expected, wanted)) == expected) return old;
  }
}
template <class T> __device__ inline T narrow_add(T* address, int value) {
  return narrow_update(address, [=](T old) { return old + value; });
}
template <class T> __device__ inline T narrow_cas(T* address, T expected, T value) {
  return narrow_update(address, [=](T old) { return old == expected ? value : old; });
}

// The hardware's addition flushes subnormals, which only a tiny addend can show.
__device__ inline f32 atomic_add(f32* address, f32 value) {
  return fabsf(value) < 0x1p-100f ? atomic_update<Sum, u32>(address, value) : atomicAdd(address, value);
}

// The first fault claims the record. `reports.py` reads it, and the print log. Narrow indices stay
// narrow, or their widened copies would be moved out of loops, to take registers there.
template <class Number, class... Index>
__device__ inline void report(u32* record, u32 tag, u32 site, Index... reported) {
  if (atomicCAS(record, 0u, tag)) return;
  record[1] = site;
  record[2] = sizeof(Number);
  Number* number = (Number*)(record + 4);
  ((*number++ = reported), ...);
}

template <class... Word> __device__ inline void print(u64* log, u64 capacity, Word... line) {
  const u64 start = 1 + atomicAdd(log, (u64)sizeof...(line));
  u64* word = log + start;
  if (start + sizeof...(line) <= capacity) ((*word++ = line), ...);
  else if (start < capacity) *word = 0;
}

}  // namespace cb
