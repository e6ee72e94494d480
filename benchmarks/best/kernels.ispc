// The kernels in ISPC. Each does one of `parts` equal shares of the work: see native.py.

#define SHARE uniform int part, uniform int parts
#define FIRST(count) (uniform int)((uniform int64)(count) * part / parts)
#define LAST(count) (uniform int)((uniform int64)(count) * (part + 1) / parts)
#define IN const uniform float *uniform
#define INDICES const uniform int *uniform
#define OUT uniform float *uniform

export void mandelbrot(uniform double left, uniform double top, uniform double spacing,
                       uniform int limit, uniform int counts[], uniform int height,
                       uniform int width, SHARE) {
    for (uniform int row = FIRST(height); row < LAST(height); row++) {
        foreach (col = 0 ... width) {
            float cx = (uniform float)left + col * (uniform float)spacing;
            float cy = (uniform float)top - row * (uniform float)spacing;
            float x = 0, y = 0;
            int steps = 0;
            // Lanes that have escaped go on unmasked, which saves a blend for each variable.
            bool inside = true;
            for (uniform int step = 0; step < limit; step++) {
                float xx = x * x, yy = y * y;
                inside = and(inside, xx + yy <= 4);
                if (none(inside))
                    break;
                steps -= sign_extend(inside);
                y = (x + x) * y + cy;
                x = xx - yy + cx;
            }
            counts[row * width + col] = steps;
        }
    }
}

static inline float normal_cdf(float x) {
    float t = rcp(1 + 0.2316419f * abs(x));
    float series = 0.31938153f + t * (-0.356563782f + t * (1.781477937f +
                   t * (-1.821255978f + t * 1.330274429f)));
    // The fast library's exp does not underflow to 0.
    float tail = 0.39894228f * exp(max(-0.5f * x * x, -80.f)) * t * series;
    return select(x > 0, 1 - tail, tail);
}

export void black_scholes(IN spot, IN strike, IN years, uniform double rate_,
                          uniform double volatility_, OUT prices, uniform int two,
                          uniform int count, SHARE) {
    uniform float rate = rate_, volatility = volatility_;
    foreach (i = FIRST(count) ... LAST(count)) {
        float s = spot[i], k = strike[i], t = years[i];
        float spread = volatility * sqrt(t);
        float d1 = (log(s / k) + (rate + 0.5f * volatility * volatility) * t) / spread;
        float discounted = k * exp(-rate * t);
        float call = s * normal_cdf(d1) - discounted * normal_cdf(d1 - spread);
        prices[i] = call;
        prices[count + i] = call - s + discounted;
    }
}

export void n_body(IN x, IN y, IN z, IN mass, uniform double softening_, OUT out,
                   uniform int three, uniform int count, SHARE) {
    uniform float softening = softening_;
    foreach (i = FIRST(count) ... LAST(count)) {
        float px = x[i], py = y[i], pz = z[i], ax = 0, ay = 0, az = 0;
        for (uniform int j = 0; j < count; j++) {
            float dx = x[j] - px, dy = y[j] - py, dz = z[j] - pz;
            float inverse = rsqrt(softening + dx * dx + dy * dy + dz * dz);
            float pull = (mass[j] * inverse) * (inverse * inverse);
            ax += dx * pull;
            ay += dy * pull;
            az += dz * pull;
        }
        out[i] = ax;
        out[count + i] = ay;
        out[2 * count + i] = az;
    }
}

// Blurs down first, so that one row, which stays in the cache, is all that lies between the passes.
export void blur(IN image, IN weights, OUT out, uniform int height, uniform int width, SHARE) {
    uniform int stride = width + 8;
    OUT line = uniform new uniform float[stride];
    uniform float w[9];
    for (uniform int k = 0; k < 9; k++)
        w[k] = weights[k];
    for (uniform int y = FIRST(height); y < LAST(height); y++) {
        foreach (x = 0 ... stride) {
            float total = 0;
#pragma unroll
            for (uniform int k = 0; k < 9; k++)
                total += w[k] * (image + (y + k) * stride)[x];
            line[x] = total;
        }
        foreach (x = 0 ... width) {
            float total = 0;
#pragma unroll
            for (uniform int k = 0; k < 9; k++)
                total += w[k] * (line + k)[x];
            (out + y * width)[x] = total;
        }
    }
    delete line;
}

export void csr_product(INDICES starts, INDICES columns, IN values, IN x, OUT out,
                        uniform int rows, SHARE) {
    for (uniform int row = FIRST(rows); row < LAST(rows); row++) {
        float total = 0;
        foreach (k = starts[row] ... starts[row + 1])
            total += values[k] * x[columns[k]];
        out[row] = reduce_add(total);
    }
}

export void stencil(IN grid, IN weights, OUT out, uniform int depth, uniform int height,
                    uniform int width, SHARE) {
    uniform int line = width + 6;
    uniform int slab = line * (height + 6);
    uniform float w0 = weights[0], w1 = weights[1], w2 = weights[2], w3 = weights[3];
    for (uniform int row = FIRST(depth * height); row < LAST(depth * height); row++) {
        IN at = grid + (row / height + 3) * slab + (row % height + 3) * line + 3;
#define PAIR(step) ((at - (step))[x] + (at + (step))[x])
#define RING(r) (PAIR(r) + PAIR(r * line) + PAIR(r * slab))
        foreach (x = 0 ... width)
            (out + row * width)[x] = w0 * at[x] + w1 * RING(1) + w2 * RING(2) + w3 * RING(3);
    }
}

static inline float gradient(int hash, float u, float v, float w) {
    int h = hash & 15;
    float a = select(h < 8, u, v), b = select(h < 4, v, select((h & 13) == 12, u, w));
    return floatbits(intbits(a) ^ (h << 31)) + floatbits(intbits(b) ^ ((h & 2) << 30));
}

static inline float fade(float t) { return t * t * t * (t * (6 * t - 15) + 10); }

static inline float lerp(float t, float a, float b) { return a + t * (b - a); }

static inline float noise(INDICES table, float x, uniform float y, uniform float z) {
    float u = x - floor(x), v = y - floor(y), w = z - floor(z);
    int i = (int)floor(x) & 255;
    uniform int j = (int)floor(y) & 255, k = (int)floor(z) & 255;
    int a = table[i] + j, b = table[i + 1] + j;
    int aa = table[a] + k, ab = table[a + 1] + k, ba = table[b] + k, bb = table[b + 1] + k;
#define EDGE(p, q, v, w) lerp(fade(u), gradient(table[p], u, v, w), gradient(table[q], u - 1, v, w))
    return lerp(fade(w), lerp(fade(v), EDGE(aa, ba, v, w), EDGE(ab, bb, v - 1, w)),
                lerp(fade(v), EDGE(aa + 1, ba + 1, v, w - 1), EDGE(ab + 1, bb + 1, v - 1, w - 1)));
}

export void perlin_noise(INDICES table, uniform double spacing_, uniform double depth_, OUT out,
                         uniform int height, uniform int width, SHARE) {
    uniform float spacing = spacing_, depth = depth_;
    for (uniform int row = FIRST(height); row < LAST(height); row++) {
        foreach (col = 0 ... width) {
            float total = 0;
            for (uniform float scale = 1; scale < 16; scale *= 2) {
                uniform float step = spacing * scale;
                total += noise(table, col * step, row * step, depth * scale) * (1 / scale);
            }
            out[row * width + col] = total;
        }
    }
}

#define EACH(statement)                                                                            \
    { statement(0) statement(1) statement(2) statement(3) }                                        \
    { statement(4) statement(5) statement(6) statement(7) }

// Adds `weight` times the slope at `at` to `sum`, and leaves in `at` where the next stage looks.
static inline void stage(const double x[8], double at[8], double sum[8], uniform double weight,
                         uniform double reach) {
    double k[8];
#define SLOPE(v) k[v] = (at[(v + 1) % 8] - at[(v + 6) % 8]) * at[(v + 7) % 8] + (8 - at[v]);
#define ADVANCE(v) sum[v] += weight * k[v]; at[v] = x[v] + reach * k[v];
    EACH(SLOPE)
    EACH(ADVANCE)
}

export void runge_kutta(const uniform double start[], uniform double dt, uniform int steps,
                        uniform double out[], uniform int eight, uniform int count, SHARE) {
    foreach (i = FIRST(count) ... LAST(count)) {
        double x[8], at[8], sum[8];
#define LOAD(v) sum[v] = start[v * count + i];
#define BEGIN(v) x[v] = at[v] = sum[v];
#define STORE(v) out[v * count + i] = sum[v];
        EACH(LOAD)
        for (uniform int step = 0; step < steps; step++) {
            EACH(BEGIN)
            stage(x, at, sum, dt / 6, dt / 2);
            stage(x, at, sum, dt / 3, dt / 2);
            stage(x, at, sum, dt / 3, dt);
            stage(x, at, sum, dt / 6, 0);
        }
        EACH(STORE)
    }
}

export void sharpen(const uniform uint8 image[], uniform uint8 out[], uniform int height,
                    uniform int width, uniform int channels, SHARE) {
    uniform int line = 3 * (width + 2);
    for (uniform int y = FIRST(height); y < LAST(height); y++) {
        const uniform uint8 *uniform top = image + y * line;
#define AT(offset) (int16)(top + (offset))[x]
#define THREE(offset) (AT(offset) + AT(offset + 3) + AT(offset + 6))
        foreach (x = 0 ... 3 * width) {
            int16 sharp = (int16)10 * AT(line + 3) - (THREE(0) + THREE(line) + THREE(2 * line));
            (out + y * 3 * width)[x] = (uint8)clamp(sharp, (int16)0, (int16)255);
        }
    }
}

typedef float<3> Vector;

static inline Vector cross(Vector a, Vector b) {
    Vector c = {a.y * b.z - a.z * b.y, a.z * b.x - a.x * b.z, a.x * b.y - a.y * b.x};
    return c;
}

static inline float dot(Vector a, Vector b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

static inline Vector vector_at(IN floats, int at) {
    Vector v = {floats[at], floats[at + 1], floats[at + 2]};
    return v;
}

export void bvh_traversal(IN boxes, INDICES links, IN triangles, OUT out, uniform int height,
                          uniform int width, SHARE) {
    foreach_tiled (row = FIRST(height) ... LAST(height), col = 0 ... width) {
        Vector ray = {(col + 0.5f) / width - 0.5f, (row + 0.5f) / height - 0.5f, 1};
        Vector inverse = 1 / ray;
        int backward = select(ray.x < 0, 1, 0) | select(ray.y < 0, 2, 0);
        int stack[32], depth = 0, node = 0;
        float nearest = 1e30;
        while (true) {
            Vector low = vector_at(boxes, 6 * node) * inverse;
            Vector high = vector_at(boxes, 6 * node + 3) * inverse;
            float enter = max(max(min(low.x, high.x), min(low.y, high.y)), max(low.z, 0.f));
            float leave = min(min(max(low.x, high.x), max(low.y, high.y)), min(high.z, nearest));
            if (enter <= leave) {
                int first = links[3 * node], count = links[3 * node + 1];
                if (count == 0) {
                    int flip = backward >> links[3 * node + 2] & 1;
                    stack[depth++] = first + 1 - flip;
                    node = first + flip;
                    continue;
                }
                for (int t = first; t < first + count; t++) {
                    Vector offset = 0 - vector_at(triangles, 9 * t);
                    Vector side1 = vector_at(triangles, 9 * t + 3) + offset;
                    Vector side2 = vector_at(triangles, 9 * t + 6) + offset;
                    Vector p = cross(ray, side2), q = cross(offset, side1);
                    float scale = rcp(dot(side1, p));
                    float u = dot(offset, p) * scale, v = dot(ray, q) * scale;
                    float distance = dot(side2, q) * scale;
                    if (and(and(u >= 0, v >= 0), and(u + v <= 1, distance > 0)))
                        nearest = min(nearest, distance);
                }
            }
            if (depth == 0)
                break;
            node = stack[--depth];
        }
        out[row * width + col] = nearest;
    }
}
