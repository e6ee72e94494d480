// The CUDA C++ that Cubelet generates and its tests write, for g++.
// It includes no standard header, since those would take most of the time of a build.
#include "scheduler.h"

#define __CUDA_ARCH__ EMULATED_ARCH
#define __global__
#define __device__
#define __noinline__
#define __shared__ static
#define __launch_bounds__(threads)
#define __align__(bytes) __attribute__((aligned(bytes)))
#define memcpy __builtin_memcpy

#define MATHS1(name) extern "C" float name##f(float); extern "C" double name(double);
#define MATHS2(name) extern "C" float name##f(float, float); extern "C" double name(double, double);
MATHS1(acos) MATHS1(acosh) MATHS1(asin) MATHS1(asinh) MATHS1(atan) MATHS1(atanh) MATHS1(cbrt)
MATHS1(ceil) MATHS1(cos) MATHS1(cosh) MATHS1(erf) MATHS1(erfc) MATHS1(exp) MATHS1(exp2)
MATHS1(expm1) MATHS1(fabs) MATHS1(floor) MATHS1(log) MATHS1(log10) MATHS1(log1p) MATHS1(log2)
MATHS1(rint) MATHS1(sin) MATHS1(sinh) MATHS1(sqrt) MATHS1(tan) MATHS1(tanh) MATHS1(trunc)
MATHS2(atan2) MATHS2(copysign) MATHS2(fmax) MATHS2(fmin) MATHS2(hypot) MATHS2(pow)
extern "C" float fmaf(float, float, float);
extern "C" double fma(double, double, double);
inline float rsqrtf(float x) { return 1 / sqrt(x); }
inline double rsqrt(double x) { return 1 / sqrt(x); }
inline float __fadd_rn(float a, float b) { return a + b; }
inline float __fmul_rn(float a, float b) { return a * b; }
inline double __dadd_rn(double a, double b) { return a + b; }
inline double __dmul_rn(double a, double b) { return a * b; }

// Each `asm` statement becomes a call of the function that is named after its instruction.
inline void ptx_cvt_f32_f16(float& r, unsigned short x) { r = emulated_widen(x); }
inline void ptx_cvt_rn_f16_f32(unsigned short& r, float x) { r = emulated_narrow(x, 10); }
inline void ptx_cvt_rn_f16_f64(unsigned short& r, double x) { r = emulated_narrow(x, 10); }
inline void ptx_cvt_rn_bf16_f32(unsigned short& r, float x) { r = emulated_narrow(x, 7); }
inline void ptx_div_full_f32(float& r, float a, float b) { r = a / b; }
inline void ptx_sqrt_approx_f32(float& r, float x) { r = sqrtf(x); }
inline void ptx_ex2_approx_f32(float& r, float x) { r = exp2f(x); }
inline void ptx_min_NaN_f32(float& r, float a, float b) { r = a != a || b != b ? a + b : fminf(a, b); }
inline void ptx_max_NaN_f32(float& r, float a, float b) { r = a != a || b != b ? a + b : fmaxf(a, b); }
inline void ptx_cvt_rzi_s32_f32(int& r, float x) { r = x != x ? 0 : fmin(fmax(x, -0x1p31), 0x1p31 - 1); }
inline void ptx_cvt_rzi_u32_f32(unsigned& r, float x) { r = x != x ? 0 : fmin(fmax(x, 0), 0x1p32 - 1); }
// To 10 bits of mantissa, with ties away from zero.
inline void ptx_cvt_rna_tf32_f32(unsigned& r, float x) {
  memcpy(&r, &x, sizeof r);
  r = x != x ? 0x7fffe000 : (r + 0x1000) & ~0x1fffu;
}
#define MMA(shape, types, T, operation) \
  inline void ptx_mma_sync_aligned_##shape##_row_col_##types( \
      T& d0, T& d1, T& d2, T& d3, unsigned a0, unsigned a1, unsigned a2, unsigned a3, unsigned b0, unsigned b1) { \
    Fragments own = {{&d0, &d1, &d2, &d3}, {a0, a1, a2, a3}, {b0, b1}}; \
    emulated_warp(operation, 0xffffffff, (long long)&own, 0); \
  }
MMA(m16n8k16, f32_f16_f16_f32, float, MMA_F16) MMA(m16n8k16, f32_bf16_bf16_f32, float, MMA_BF16)
MMA(m16n8k8, f32_tf32_tf32_f32, float, MMA_TF32) MMA(m16n8k32, s32_s8_s8_s32, int, MMA_S8)

template <class T> T emulated_reverse(T x) {
  T reversed = 0;
  for (unsigned k = 0; k < 8 * sizeof x; k++) reversed = reversed << 1 | (x >> k & 1);
  return reversed;
}
inline unsigned __brev(unsigned x) { return emulated_reverse(x); }
inline unsigned long long __brevll(unsigned long long x) { return emulated_reverse(x); }
inline int __popcll(unsigned long long x) { return x ? 1 + __popcll(x & (x - 1)) : 0; }
inline int __popc(unsigned x) { return __popcll(x); }
inline int __clz(int x) { return x ? __builtin_clz(x) : 32; }
inline int __clzll(long long x) { return x ? __builtin_clzll(x) : 64; }
inline int __ffs(int x) { return __builtin_ffs(x); }
inline int __mulhi(int a, int b) { return (long long)a * b >> 32; }
inline unsigned __umulhi(unsigned a, unsigned b) { return (unsigned long long)a * b >> 32; }
inline long long __mul64hi(long long a, long long b) { return (__int128)a * b >> 64; }
inline unsigned long long __umul64hi(unsigned long long a, unsigned long long b) {
  return (unsigned __int128)a * b >> 64;
}

// Time passes only while a kernel reads the clock.
extern "C" { long long emulated_cycles; }
inline long long clock64() { return emulated_cycles += 1000; }

inline void __syncthreads() { emulated_barrier(__builtin_return_address(0)); }
inline void __syncwarp(unsigned mask) { emulated_warp(SYNC_WARP, mask, 0, 0); }
inline unsigned __ballot_sync(unsigned mask, int vote) { return emulated_warp(BALLOT, mask, vote, 0); }
inline int __all_sync(unsigned mask, int vote) { return emulated_warp(VOTE_ALL, mask, vote, 0); }
inline int __any_sync(unsigned mask, int vote) { return emulated_warp(VOTE_ANY, mask, vote, 0); }
#define SHUFFLES(name, operation) \
  template <class T> T name(unsigned mask, T value, int argument) { \
    long long bits = 0; \
    memcpy(&bits, &value, sizeof value); \
    bits = emulated_warp(operation, mask, bits, argument); \
    memcpy(&value, &bits, sizeof value); \
    return value; \
  }
SHUFFLES(__shfl_sync, SHUFFLE) SHUFFLES(__shfl_xor_sync, SHUFFLE_XOR)
SHUFFLES(__shfl_up_sync, SHUFFLE_UP) SHUFFLES(__shfl_down_sync, SHUFFLE_DOWN)
#define REDUCES(name, operation) \
  template <class T> T name(unsigned mask, T value) { return emulated_warp(operation, mask, value, 0); }
REDUCES(__reduce_add_sync, REDUCE_ADD) REDUCES(__reduce_min_sync, REDUCE_MIN)
REDUCES(__reduce_max_sync, REDUCE_MAX)

#define ATOMIC(name, updated) \
  template <class T> T name(T* address, T value) { \
    const T old = *address; \
    *address = updated; \
    return old; \
  }
ATOMIC(atomicAdd, old + value) ATOMIC(atomicExch, value)
ATOMIC(atomicMin, value < old ? value : old) ATOMIC(atomicMax, value > old ? value : old)
ATOMIC(atomicAnd, old & value) ATOMIC(atomicOr, old | value) ATOMIC(atomicXor, old ^ value)
inline float atomicAdd(float* address, float value) {
  const auto flush = [](float x) { return fabsf(x) < 0x1p-126f ? x * 0 : x; };
  const float old = *address;
  *address = flush(flush(old) + flush(value));
  return old;
}
// Other threads run first, so that a loop around it does have to try again.
template <class T> T atomicCAS(T* address, T expected, T value) {
  emulated_yield();
  const T old = *address;
  if (old == expected) *address = value;
  return old;
}

// What the stand-in for the driver uses to call a kernel, and to learn its parameters.
template <class T> constexpr int emulated_size = sizeof(T);
template <class T> constexpr int emulated_size<T*> = -8;
template <class... T> const int* emulated_sizes(void (*)(T...)) {
  static const int sizes[] = {emulated_size<T>..., 0};
  return sizes;
}
template <int... k> struct EmulatedIndices {};
template <class... T, int... k> void emulated_apply(void (*kernel)(T...), void** values, EmulatedIndices<k...>) {
  kernel(*(T*)values[k]...);
}
template <class... T> void emulated_call(void (*kernel)(T...), void** values) {
  emulated_apply(kernel, values, EmulatedIndices<__integer_pack((int)sizeof...(T))...>());
}
#define EMULATE(...) \
  extern "C" void emulated_entry(void** values) { emulated_call(__VA_ARGS__, values); } \
  extern "C" const int* emulated_parameters() { return emulated_sizes(__VA_ARGS__); }
