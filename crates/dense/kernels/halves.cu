// Rounding a panel to half precision.

struct Strides {
  u64 down, across;
};

INLINE u16 to_half(float value, float *left_over) {
#ifdef __CUDA_ARCH__
  u16 bits;
  float back;
  asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
  asm("cvt.f32.f16 %0, %1;" : "=f"(back) : "h"(bits));
#else
  const _Float16 half = value;
  const u16 bits = __builtin_bit_cast(u16, half);
  const float back = half;
#endif
  *left_over = value - back;
  return bits;
}

// See `Halves` in src/kernels/halves.rs. `depth` is the padded length of one term of one part.
struct Halving {
  u64 rows, cols, depth, is_split, is_first, is_conjugated;
  Strides strides;
  double scale;
};

// Writes two neighbours of one real row.
INLINE void write_halves(u16 *row, u64 term_length, float first, float second, const Halving &how) {
  const u32 high = to_half(first, &first) | (u32)to_half(second, &second) << 16;
  if (how.is_split) {
    const u32 low = to_half(first, &first) | (u32)to_half(second, &second) << 16;
    // The small products come first, since tensor cores cut each partial sum off rather than round it.
    *(u32 *)row = how.is_first ? high : low;
    *(u32 *)(row + term_length) = how.is_first ? low : high;
    row += 2 * term_length;
  }
  *(u32 *)row = high;
}

KERNEL void __launch_bounds__(THREADS) halve(const T *__restrict__ a, Halving how, u16 *halves, u64 stride) {
  constexpr int WIDE = 2 * TILE;
  __shared__ T strip[TILE][WIDE + 1];
  const u64 across = (how.depth + WIDE - 1) / WIDE, strips = across * ((how.rows + TILE - 1) / TILE);
  for (u64 number = blockIdx.x; number < strips; number += gridDim.x) {
    const u64 top = number / across * TILE, left = number % across * WIDE;
#pragma unroll
    for (int k = threadIdx.x, pass = 0; pass < TILE * WIDE / THREADS; pass++, k += THREADS) {
      const int r = how.strides.down == 1 ? k % TILE : k / WIDE, c = how.strides.down == 1 ? k / TILE : k % WIDE;
      const bool is_inside = top + r < how.rows && left + c < how.cols;
      const T value = is_inside ? a[(top + r) * how.strides.down + (left + c) * how.strides.across] : T{};
      strip[r][c] = (how.is_conjugated ? conjugate(value) : value) * (Real)how.scale;
    }
    __syncthreads();
    for (int k = threadIdx.x; k < TILE * TILE; k += THREADS) {
      const u64 i = top + k / TILE, j = left + k % TILE * 2;
      if (i >= how.rows || j >= how.depth) continue;
      const T x = strip[k / TILE][k % TILE * 2], y = strip[k / TILE][k % TILE * 2 + 1];
#if COMPLEX
      u16 *row = halves + (how.is_first ? 2 * i : i) * stride + j;
      write_halves(row, 2 * how.depth, x.re, y.re, how);
      write_halves(row + how.depth, 2 * how.depth, x.im, y.im, how);
      if (!how.is_first) continue;
      write_halves(row + stride, 2 * how.depth, x.im, y.im, how);
      write_halves(row + stride + how.depth, 2 * how.depth, -x.re, -y.re, how);
#else
      write_halves(halves + i * stride + j, how.depth, x, y, how);
#endif
    }
    __syncthreads();
  }
}
