// `cube_matmul` on tensor cores, for sm_80 and later. It follows `prelude.cuh`.
//
// Each `mma` here multiplies 16 rows by 8 columns, over as much depth as fills 8 words. A lane holds
// the same words whatever their type, so all but the loading is done on words.
namespace cb {

struct MmaF16 {
  typedef u16 Bits;
  typedef f32 Total;
  __device__ static u32 rounded(u32 word) { return word; }
  __device__ static void add(f32* d, const u32* a, const u32* b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
};
struct MmaBf16 : MmaF16 {
  __device__ static void add(f32* d, const u32* a, const u32* b) {
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
};
struct MmaTf32 {
  typedef u32 Bits;
  typedef f32 Total;
  __device__ static u32 rounded(u32 word) { const f32 x = bitcast<f32>(word); u32 r; asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(r) : "f"(x)); return r; }
  __device__ static void add(f32* d, const u32* a, const u32* b) {
    asm volatile("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
};
struct MmaI8 {
  typedef u8 Bits;
  typedef i32 Total;
  __device__ static u32 rounded(u32 word) { return word; }
  __device__ static void add(i32* d, const u32* a, const u32* b) {
    asm volatile("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" : "+r"(d[0]), "+r"(d[1]), "+r"(d[2]), "+r"(d[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b[0]), "r"(b[1]));
  }
};

// How `out` holds a sum.
struct AsNumber {
  template <class T, class Total> __device__ static void put(T& to, Total total, bool adds) { to = (T)(adds ? Sum::of(total, (Total)to) : total); }
};
struct AsF16 {
  __device__ static void put(f16& to, f32 total, bool adds) { to = to_f16(adds ? total + from_f16(to) : total); }
};
struct AsBf16 {
  __device__ static void put(bf16& to, f32 total, bool adds) { to = to_bf16(adds ? total + bitcast<f32>((u32)to << 16) : total); }
};

template <class T> struct Matrix { T* start; i64 down, across; };

// A staged row has 16 words of depth. With 4 more between rows, a fragment's loads meet no bank twice.
constexpr int staged_words = 16, staged_stride = 20;

// Takes `rows` of a matrix, whose columns are the depth, into shared memory by way of registers.
// A thread's patch is 8 words that lie the way the matrix is dense: along one row, or down 8.
template <class Mma, int rows, int threads> struct Stage {
  typedef typename Mma::Bits Bits;
  static constexpr int per_word = 4 / sizeof(Bits), bits = 8 * sizeof(Bits);
  static constexpr int patches = rows * staged_words / 8 / threads;
  u32 words[patches][8];

  // What lies past the edge of the matrix becomes zero.
  template <int lines>
  __device__ static void read(u32* to, const Bits* first, i64 gap, i64 step, i64 lines_left, i64 left) {
    constexpr int length = 8 * per_word / lines, run = lines == 4 ? 2 : 4;
    const u64 misaligned = ((u64)first | (lines > 1 ? (u64)gap * sizeof(Bits) : 0)) % (4 * run);
    if (step == 1 && lines_left >= lines && left >= length && !misaligned) {
#pragma unroll
      for (int w = 0; w < 8; w += run) {
        const Pack<u32, run> pack = *(const Pack<u32, run>*)(first + w * per_word / length * gap + w * per_word % length);
#pragma unroll
        for (int k = 0; k < run; k++) to[w + k] = pack.at[k];
      }
      return;
    }
#pragma unroll
    for (int e = 0; e < 8 * per_word; e++) {
      if (e % per_word == 0) to[e / per_word] = 0;
      if (e / length < lines_left && e % length < left)
        to[e / per_word] |= (u32)first[e / length * gap + e % length * step] << e % per_word * bits;
    }
  }

  __device__ void load(Matrix<const Bits> x, i64 top, i64 first, i64 height, i64 depth) {
#pragma unroll
    for (int p = 0; p < patches; p++) {
      const int patch = threadIdx.x + p * threads;
      const bool downwards = x.down == 1;
      const i64 i = top + (downwards ? patch / staged_words * 8 : patch / 2);
      const i64 k = first + (downwards ? patch % staged_words : patch % 2 * 8) * per_word;
      const Bits* corner = x.start + i * x.down + k * x.across;
      if (downwards) read<per_word>(words[p], corner, x.across, 1, depth - k, height - i);
      else read<1>(words[p], corner, 0, x.across, height - i, depth - k);
    }
  }

  __device__ void store(u32* staged, bool downwards) const {
#pragma unroll
    for (int p = 0; p < patches; p++) {
      const int patch = threadIdx.x + p * threads;
      if (downwards) {
#pragma unroll
        for (int r = 0; r < 8; r++) {
          u32 word = 0;
#pragma unroll
          for (int e = 0; e < per_word; e++)
            word |= (u32)(Bits)(words[p][(8 * e + r) / per_word] >> r % per_word * bits) << e * bits;
          staged[(patch / staged_words * 8 + r) * staged_stride + patch % staged_words] = Mma::rounded(word);
        }
      } else {
#pragma unroll
        for (int w = 0; w < 8; w += 4) {
          const u32* own = words[p] + w;
          *(Pack<u32, 4>*)(staged + patch / 2 * staged_stride + patch % 2 * 8 + w) =
              {{Mma::rounded(own[0]), Mma::rounded(own[1]), Mma::rounded(own[2]), Mma::rounded(own[3])}};
        }
      }
    }
  }
};

// The first `warps_down * warps_across` warps each sum 32 rows by `width` columns of a tile. The next
// stage is on its way into registers while they multiply this one. `b` comes transposed.
template <class Mma, class As, int warps_down, int warps_across, int width, class T>
__device__ void cube_matmul(u32* staged, i64 rows, i64 columns, i64 depth, Matrix<const typename Mma::Bits> a,
                            Matrix<const typename Mma::Bits> b, Matrix<T> out, bool adds) {
  constexpr int threads = 32 * warps_down * warps_across, tile_rows = 32 * warps_down, tile_columns = width * warps_across;
  constexpr int step = staged_words * 4 / sizeof(typename Mma::Bits);
  const bool works = threadIdx.x < threads;
  const int warp = threadIdx.x / 32, group = lane() / 4, member = lane() % 4;
  const int down = warp / warps_across * 32, across = warp % warps_across * width;
  u32* const staged_b = staged + tile_rows * staged_stride;
  const u32* const lefts = staged + (down + group) * staged_stride + member;
  const u32* const rights = staged_b + (across + group) * staged_stride + member;
  Stage<Mma, tile_rows, threads> next_a;
  Stage<Mma, tile_columns, threads> next_b;

  for (i64 top = 0; top < rows; top += tile_rows)
    for (i64 left = 0; left < columns; left += tile_columns) {
      const bool multiplies = works && top + down < rows && left + across < columns;
      typename Mma::Total sums[2][width / 8][4] = {};
      for (i64 first = -step; first < depth; first += step) {
        if (first >= 0) {
          __syncthreads();
          if (works) next_a.store(staged, a.down == 1), next_b.store(staged_b, b.down == 1);
          __syncthreads();
        }
        if (works && first + step < depth)
          next_a.load(a, top, first + step, rows, depth), next_b.load(b, left, first + step, columns, depth);
        if (first < 0 || !multiplies) continue;
#pragma unroll
        for (int w = 0; w < staged_words; w += 8) {
          u32 x[2][4];
#pragma unroll
          for (int k = 0; k < 8; k++) x[k / 4][k % 4] = lefts[(k / 4 * 16 + k % 2 * 8) * staged_stride + w + k % 4 / 2 * 4];
#pragma unroll
          for (int j = 0; j < width / 8; j++) {
            const u32 y[2] = {rights[8 * j * staged_stride + w], rights[8 * j * staged_stride + w + 4]};
            Mma::add(sums[0][j], x[0], y), Mma::add(sums[1][j], x[1], y);
          }
        }
      }
#pragma unroll
      for (int k = 0; k < width; k++) {
        const int half = k / (width / 2), j = k / 4 % (width / 8), own = k % 4;
        const i64 row = top + down + 16 * half + own / 2 * 8 + group, column = left + across + 8 * j + 2 * member + own % 2;
        if (multiplies && row < rows && column < columns)
          As::put(out.start[row * out.down + column * out.across], sums[half][j][own], adds);
      }
    }
}

}  // namespace cb
