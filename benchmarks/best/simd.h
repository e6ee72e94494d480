// The widest registers that the target has, AVX-512's or AVX2's, under one set of names.
// GCC and Clang give these types their arithmetic operators.

#include <immintrin.h>

#ifdef __AVX512BW__
#define LANES 16
#define V(name) _mm512_##name
typedef __m512 Floats;
typedef __m512d Doubles;
typedef __m512i Integers;
typedef __mmask16 Mask;

#define ANY(mask) ((mask) != 0)
#define AT_MOST(a, b) _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ)
#define COUNT(counts, mask) _mm512_mask_sub_epi32(counts, mask, counts, _mm512_set1_epi32(-1))
#define IF_POSITIVE(x, a, b) _mm512_mask_blend_ps(_mm512_cmp_ps_mask(x, SPLAT(0), _CMP_GT_OQ), b, a)
#define ROUGH_RSQRT _mm512_rsqrt14_ps
#define GATHER(floats, indices) _mm512_i32gather_ps(indices, floats, 4)
#define LOAD_INTEGERS(at) _mm512_loadu_si512(at)
#define STORE_INTEGERS(at, value) _mm512_storeu_si512(at, value)
#define SUM _mm512_reduce_add_ps
#elif defined(__AVX2__)
#define LANES 8
#define V(name) _mm256_##name
typedef __m256 Floats;
typedef __m256d Doubles;
typedef __m256i Integers;
typedef __m256 Mask;

#define ANY(mask) _mm256_movemask_ps(mask)
#define AT_MOST(a, b) _mm256_cmp_ps(a, b, _CMP_LE_OQ)
#define COUNT(counts, mask) _mm256_sub_epi32(counts, (Integers)(mask))
#define IF_POSITIVE(x, a, b) _mm256_blendv_ps(a, b, x)
#define ROUGH_RSQRT _mm256_rsqrt_ps
#define GATHER(floats, indices) _mm256_i32gather_ps(floats, indices, 4)
#define LOAD_INTEGERS(at) _mm256_loadu_si256((const Integers *)(at))
#define STORE_INTEGERS(at, value) _mm256_storeu_si256((Integers *)(at), value)

static inline float SUM(Floats x) {
    __m128 half = _mm256_castps256_ps128(x) + _mm256_extractf128_ps(x, 1);
    half += _mm_movehl_ps(half, half);
    return half[0] + half[1];
}
#else
#error "the kernels with intrinsics need AVX2"
#endif

#define SPLAT V(set1_ps)
#define LOAD V(loadu_ps)
#define STORE V(storeu_ps)
