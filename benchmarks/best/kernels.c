// The kernels in C with intrinsics. Each does one of `parts` shares of the work: see native.py.

#include <stdint.h>

#include "simd.h"

#define SHARE int part, int parts
// Loops over this share's steps of `step` in a range of `count`, which `step` divides.
#define FOR_SHARE(i, count, step)                                                                  \
    for (long i = (long)(count) / (step) * part / parts * (step),                                  \
              end = (long)(count) / (step) * (part + 1) / parts * (step);                          \
         i < end; i += (step))
#define UNROLLED(i, count) _Pragma("GCC unroll 16") for (int i = 0; i < (count); i++)
#define IN const float *restrict
#define INDICES const int *restrict
#define OUT float *restrict

// One register's orbits wait on their own last step, so several registers take turns.
static inline void orbits(int ways, float left, float cy, float spacing, int limit, int *counts,
                          int width) {
    static const float RAMP[] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};
    for (int col = 0; col < width; col += ways * LANES) {
        Floats cx[4], x[4], y[4];
        Integers steps[4];
        UNROLLED(w, ways) {
            cx[w] = left + (LOAD(RAMP) + (float)(col + w * LANES)) * spacing;
            x[w] = y[w] = SPLAT(0);
            steps[w] = V(set1_epi32)(0);
        }
        for (int step = 0; step < limit; step++) {
            int any = 0;
            UNROLLED(w, ways) {
                // An orbit that has escaped never returns, and NaN compares false.
                Floats yy = y[w] * y[w];
                Mask inside = AT_MOST(x[w] * x[w] + yy, SPLAT(4));
                steps[w] = COUNT(steps[w], inside);
                any |= ANY(inside);
                y[w] = (x[w] + x[w]) * y[w] + cy;
                x[w] = x[w] * x[w] + (cx[w] - yy);
            }
            if (!any)
                break;
        }
        UNROLLED(w, ways) STORE_INTEGERS(counts + col + w * LANES, steps[w]);
    }
}

void mandelbrot(double left, double top, double spacing, int limit, int *counts, int height,
                int width, SHARE) {
    FOR_SHARE(row, height, 1)
        orbits(2, left, top - row * spacing, spacing, limit, counts + row * width, width);
}

void mandelbrot_4(double left, double top, double spacing, int limit, int *counts, int height,
                  int width, SHARE) {
    FOR_SHARE(row, height, 1)
        orbits(4, left, top - row * spacing, spacing, limit, counts + row * width, width);
}

// Taylor's series, after a power of two is taken out.
static inline Floats exponential(Floats x) {
    x = V(max_ps)(x, SPLAT(-80));
    Integers power = V(cvtps_epi32)(x * 1.44269504f);
    Floats r = x - V(cvtepi32_ps)(power) * 0.693147181f;
    Floats series = 1 + r * (1 + r * (0.5f + r * (1.f / 6 + r * (1.f / 24 + r * (1.f / 120)))));
    return (Floats)V(add_epi32)((Integers)series, V(slli_epi32)(power, 23));
}

// The series of 2 atanh((m - 1) / (m + 1)), for a mantissa m within a factor of sqrt(2) of 1.
static inline Floats logarithm(Floats x) {
    Integers power = V(srai_epi32)(V(sub_epi32)((Integers)x, (Integers)SPLAT(0.707106781f)), 23);
    Floats m = (Floats)V(sub_epi32)((Integers)x, V(slli_epi32)(power, 23));
    Floats s = (m - 1) / (m + 1), ss = s * s;
    return V(cvtepi32_ps)(power) * 0.693147181f + s * (2 + ss * (2.f / 3 + ss * (2.f / 5)));
}

static inline Floats normal_cdf(Floats x) {
    Floats t = 1 / (1 + 0.2316419f * V(andnot_ps)(SPLAT(-0.f), x));
    Floats series = 0.31938153f + t * (-0.356563782f + t * (1.781477937f +
                    t * (-1.821255978f + t * 1.330274429f)));
    Floats tail = 0.39894228f * t * series * exponential(-0.5f * x * x);
    return IF_POSITIVE(x, 1 - tail, tail);
}

// Two short loops over a block overlap their steps better than one long chain would.
void black_scholes(IN spot, IN strike, IN years, double rate_, double volatility_, OUT prices,
                   int two, int count, SHARE) {
    enum { BLOCK = 256 / LANES };
    float rate = rate_, volatility = volatility_;
    FOR_SHARE(first, count, BLOCK * LANES) {
        Floats d1[BLOCK], d2[BLOCK], discounted[BLOCK];
        for (long b = 0, i = first; b < BLOCK; b++, i += LANES) {
            Floats k = LOAD(strike + i), t = LOAD(years + i), spread = volatility * V(sqrt_ps)(t);
            Floats drift = (rate + 0.5f * volatility * volatility) * t;
            d1[b] = (logarithm(LOAD(spot + i) / k) + drift) / spread;
            d2[b] = d1[b] - spread;
            discounted[b] = k * exponential(-rate * t);
        }
        for (long b = 0, i = first; b < BLOCK; b++, i += LANES) {
            Floats s = LOAD(spot + i);
            Floats call = s * normal_cdf(d1[b]) - discounted[b] * normal_cdf(d2[b]);
            STORE(prices + i, call);
            STORE(prices + count + i, call - s + discounted[b]);
        }
    }
}

void n_body(IN x, IN y, IN z, IN mass, double softening_, OUT out, int three, int count, SHARE) {
    float softening = softening_;
    FOR_SHARE(i, count, 2 * LANES) {
        Floats ax[2] = {0}, ay[2] = {0}, az[2] = {0};
        for (int j = 0; j < count; j++) {
            UNROLLED(w, 2) {
                long at = i + w * LANES;
                Floats dx = x[j] - LOAD(x + at), dy = y[j] - LOAD(y + at), dz = z[j] - LOAD(z + at);
                Floats square = softening + dx * dx + dy * dy + dz * dz;
                // One step of Newton's method, taken on the cube of the estimate.
                Floats r = ROUGH_RSQRT(square), rr = r * r;
                Floats pull = (mass[j] * r) * rr * (5.f / 3 - square * rr);
                ax[w] += dx * pull;
                ay[w] += dy * pull;
                az[w] += dz * pull;
            }
        }
        UNROLLED(w, 2) {
            STORE(out + i + w * LANES, 1.5f * ax[w]);
            STORE(out + count + i + w * LANES, 1.5f * ay[w]);
            STORE(out + 2 * count + i + w * LANES, 1.5f * az[w]);
        }
    }
}

// Blurs down first, four rows from each load, into lines that stay in the cache.
void blur(IN image, IN weights, OUT out, int height, int width, SHARE) {
    enum { ROWS = 4, TAPS = 9 };
    long stride = width + TAPS - 1;
    float lines[ROWS][stride];
    Floats w[TAPS];
    UNROLLED(k, TAPS) w[k] = SPLAT(weights[k]);
    FOR_SHARE(y, height, ROWS) {
        for (long next = 0; next < stride; next += LANES) {
            long x = next + LANES > stride ? stride - LANES : next;
            Floats total[ROWS] = {0};
            UNROLLED(k, ROWS + TAPS - 1) {
                Floats value = LOAD(image + (y + k) * stride + x);
                UNROLLED(r, ROWS) if (k >= r && k - r < TAPS) total[r] += w[k - r] * value;
            }
            UNROLLED(r, ROWS) STORE(lines[r] + x, total[r]);
        }
        for (long x = 0; x < width; x += LANES) {
            UNROLLED(r, ROWS) {
                Floats total = w[0] * LOAD(lines[r] + x);
                UNROLLED(k, TAPS - 1) total += w[k + 1] * LOAD(lines[r] + x + k + 1);
                STORE(out + (y + r) * width + x, total);
            }
        }
    }
}

void csr_product(INDICES starts, INDICES columns, IN values, IN x, OUT out, int rows, SHARE) {
    FOR_SHARE(row, rows, 1) {
        long k = starts[row], stop = starts[row + 1];
        Floats totals = SPLAT(0);
        for (; k + LANES <= stop; k += LANES)
            totals += LOAD(values + k) * GATHER(x, LOAD_INTEGERS(columns + k));
        float total = SUM(totals);
        for (; k < stop; k++)
            total += values[k] * x[columns[k]];
        out[row] = total;
    }
}

// For processors with slow gathers. A block's running totals come first, so that no branch depends
// on the length of a row. They are doubles, since a row is the difference of two.
void csr_product_running(INDICES starts, INDICES columns, IN values, IN x, OUT out, int rows,
                         SHARE) {
    enum { BLOCK = 64 };
    FOR_SHARE(first, rows, BLOCK) {
        long base = starts[first], count = starts[first + BLOCK] - base;
        double totals[count + 1], total = totals[0] = 0;
        for (long k = 0; k < count; k++)
            totals[k + 1] = total += values[base + k] * x[columns[base + k]];
        for (long row = first; row < first + BLOCK; row++)
            out[row] = totals[starts[row + 1] - base] - totals[starts[row] - base];
    }
}

void stencil(IN grid, IN weights, OUT out, int depth, int height, int width, SHARE) {
    long line = width + 6, slab = line * (height + 6);
    FOR_SHARE(row, depth * height, 1) {
        const float *at = grid + (row / height + 3) * slab + (row % height + 3) * line + 3;
#define PAIR(step) (LOAD(at + x - (step)) + LOAD(at + x + (step)))
#define RING(r) (weights[r] * (PAIR(r) + PAIR(r * line) + PAIR(r * slab)))
        for (long x = 0; x < width; x += LANES)
            STORE(out + row * width + x, weights[0] * LOAD(at + x) + RING(1) + RING(2) + RING(3));
    }
}

// Adds `weight` times the slope at `at` to `sum`, and leaves in `at` where the next stage looks.
static inline void stage(const Doubles x[8], Doubles at[8], Doubles sum[8], double weight,
                         double reach) {
    Doubles k[8];
    UNROLLED(v, 8) k[v] = (at[(v + 1) % 8] - at[(v + 6) % 8]) * at[(v + 7) % 8] + (8 - at[v]);
    UNROLLED(v, 8) {
        sum[v] += weight * k[v];
        at[v] = x[v] + reach * k[v];
    }
}

void runge_kutta(const double *start, double dt, int steps, double *out, int eight, int count,
                 SHARE) {
    FOR_SHARE(i, count, LANES / 2) {
        Doubles x[8], at[8], sum[8];
        UNROLLED(v, 8) sum[v] = V(loadu_pd)(start + v * count + i);
        for (int step = 0; step < steps; step++) {
            UNROLLED(v, 8) x[v] = at[v] = sum[v];
            stage(x, at, sum, dt / 6, dt / 2);
            stage(x, at, sum, dt / 3, dt / 2);
            stage(x, at, sum, dt / 3, dt);
            stage(x, at, sum, dt / 6, 0);
        }
        UNROLLED(v, 8) V(storeu_pd)(out + v * count + i, sum[v]);
    }
}

// Interleaving two registers of bytes lets one instruction widen, weigh and add them.
#define WEIGH(half, a, b, weights) V(maddubs_epi16)(V(unpack##half##_epi8)(p[a], p[b]), weights)
#define ADD V(add_epi16)
#define LESS(half, k) ADD(WEIGH(half, k, k + 1, less), WEIGH(half, k + 2, k + 3, less))
#define SHARPENED(half) ADD(ADD(LESS(half, 0), LESS(half, 5)), WEIGH(half, 4, 4, V(set1_epi16)(9)))

void sharpen(const uint8_t *image, uint8_t *out, int height, int width, int channels, SHARE) {
    long line = 3 * (width + 2);
    Integers less = V(set1_epi8)(-1), p[9];
    FOR_SHARE(y, height, 1) {
        for (long x = 0; x < 3 * width; x += 4 * LANES) {
            UNROLLED(k, 9) p[k] = LOAD_INTEGERS(image + (y + k / 3) * line + x + k % 3 * 3);
            STORE_INTEGERS(out + y * 3 * width + x, V(packus_epi16)(SHARPENED(lo), SHARPENED(hi)));
        }
    }
}

// One ray at a time, with x, y and z side by side in a register.
#define YZX(v) _mm_permute_ps(v, _MM_SHUFFLE(3, 0, 2, 1))
#define CROSS(a, b) YZX((a) * YZX(b) - YZX(a) * (b))
// Loads the three floats that end at `end`, and nothing past them.
#define THREE_BEFORE(end) _mm_permute_ps(_mm_loadu_ps((end) - 4), _MM_SHUFFLE(3, 3, 2, 1))

static inline float dot(__m128 a, __m128 b) {
    __m128 product = a * b;
    return product[0] + product[1] + product[2];
}

static inline float distance_to(IN triangle, __m128 ray) {
    __m128 offset = -_mm_loadu_ps(triangle), side1 = _mm_loadu_ps(triangle + 3) + offset;
    __m128 side2 = THREE_BEFORE(triangle + 9) + offset, p = CROSS(ray, side2);
    float scale = 1 / dot(side1, p), u = dot(offset, p) * scale;
    if (u < 0 || u > 1)
        return 1e30f;
    __m128 q = CROSS(offset, side1);
    float v = dot(ray, q) * scale, distance = dot(side2, q) * scale;
    return v >= 0 && u + v <= 1 && distance > 0 ? distance : 1e30f;
}

static inline int crosses(IN box, __m128 inverse, float nearest) {
    __m128 low = _mm_loadu_ps(box) * inverse, high = THREE_BEFORE(box + 6) * inverse;
    __m128 enter = _mm_blend_ps(_mm_min_ps(low, high), _mm_setzero_ps(), 8);
    __m128 leave = _mm_blend_ps(_mm_max_ps(low, high), _mm_set1_ps(nearest), 8);
    enter = _mm_max_ps(enter, _mm_movehl_ps(enter, enter));
    leave = _mm_min_ps(leave, _mm_movehl_ps(leave, leave));
    return _mm_comile_ss(_mm_max_ss(enter, _mm_movehdup_ps(enter)),
                         _mm_min_ss(leave, _mm_movehdup_ps(leave)));
}

void bvh_traversal(IN boxes, INDICES links, IN triangles, OUT out, int height, int width, SHARE) {
    FOR_SHARE(row, height, 1) {
        for (int col = 0; col < width; col++) {
            __m128 ray = {(col + 0.5f) / width - 0.5f, (row + 0.5f) / height - 0.5f, 1, 1};
            __m128 inverse = 1 / ray;
            int stack[32], depth = 0, node = 0, backward = _mm_movemask_ps(ray);
            float nearest = 1e30f;
            for (;;) {
                if (crosses(boxes + 6 * node, inverse, nearest)) {
                    int first = links[3 * node], count = links[3 * node + 1];
                    if (count == 0) {
                        int flip = backward >> links[3 * node + 2] & 1;
                        stack[depth++] = first + 1 - flip;
                        node = first + flip;
                        continue;
                    }
                    for (int t = first; t < first + count; t++) {
                        float distance = distance_to(triangles + 9 * t, ray);
                        nearest = distance < nearest ? distance : nearest;
                    }
                }
                if (depth == 0)
                    break;
                node = stack[--depth];
            }
            out[row * width + col] = nearest;
        }
    }
}
