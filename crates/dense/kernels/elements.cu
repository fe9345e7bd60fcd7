// Kernels that touch each element of a matrix once. Matrices are column-major unless they come with two strides.

#define FOR_EACH_ELEMENT(i, j, rows, cols) \
  for (u64 j = blockIdx.x; j < (cols); j += gridDim.x) \
    for (u64 i = threadIdx.x; i < (rows); i += blockDim.x)

constexpr int THREADS = 256;

// The twin of `Axis` in src/grid.rs, with the length of this rank's part.
struct Axis {
  u64 stored, nb, procs, me;

  INLINE u64 global_index(u64 local) const { return procs == 1 ? local : (local / nb * procs + me) * nb + local % nb; }
};

// The twin of `Generator` in src/generate/uniform.rs.
struct Generator {
  Uniform random;
  u64 rows, is_hermitian, zero_column;
  double shift, scale;

  INLINE T at(u64 i, u64 j) const {
    if (j == zero_column || (is_hermitian && i == zero_column)) return T{};
    T value = is_hermitian && i < j ? conjugate(random.at(j + i * rows)) : random.at(i + j * rows);
    if (i == j) value = (is_hermitian ? from_parts(real_part(value), 0) : value) + from_parts(shift, 0);
    return value * (Real)scale;
  }
};

KERNEL void generate(T *a, u64 stride, Axis rows, Axis cols, Generator generator) {
  FOR_EACH_ELEMENT(i, j, rows.stored, cols.stored)
    a[i + j * stride] = generator.at(rows.global_index(i), cols.global_index(j));
}

#if COMPLEX
template <class R> INLINE Complex<R> scaled(Complex<R> z, double factor) { return z * (R)factor; }
template <class R> INLINE T rounded(Complex<R> z) { return {(Real)z.re, (Real)z.im}; }
INLINE double modulus(T z) { return hypot((double)z.re, (double)z.im); }
#else
template <class R> INLINE R scaled(R x, double factor) { return x * (R)factor; }
template <class R> INLINE T rounded(R x) { return (T)x; }
INLINE double modulus(T x) { return fabs(x); }
#endif

// The elements whose row less their column is from `least` to `most`.
struct Band {
  i64 least, most;

  INLINE bool has(u64 i, u64 j) const { return least <= (i64)(i - j) && (i64)(i - j) <= most; }
};

struct Parts {
  double re, im;
};

KERNEL void set(T *a, u64 stride, u64 rows, u64 cols, Band band, Parts off_diagonal, Parts diagonal) {
  FOR_EACH_ELEMENT(i, j, rows, cols) {
    const Parts value = i == j ? diagonal : off_diagonal;
    if (band.has(i, j)) a[i + j * stride] = from_parts(value.re, value.im);
  }
}

// See `Combination` in src/kernels/combine.rs.
struct Combination {
  u64 rows, cols, from_stride, to_stride, is_transposed, is_conjugated, adds;
};

constexpr int TILE = 32, PASSES = TILE * TILE / THREADS;

// A block takes a square, which goes through shared memory if it is transposed.
template <class From> INLINE void combine_square(const From *from, T *to, Combination how, Band band, Parts alpha,
                                                 const double *row_scales, const double *column_scales) {
  __shared__ T square[TILE][TILE + 1];
  const u64 down = (how.rows + TILE - 1) / TILE, squares = down * ((how.cols + TILE - 1) / TILE);
  const int x = threadIdx.x % TILE, y = threadIdx.x / TILE;
  for (u64 number = blockIdx.x; number < squares; number += gridDim.x) {
    const u64 top = number % down * TILE, left = number / down * TILE;
    From read[PASSES];
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      const int z = y + pass * (TILE / PASSES);
      const u64 i = top + (how.is_transposed ? z : x), j = left + (how.is_transposed ? x : z);
      const u64 place = how.is_transposed ? j + i * how.from_stride : i + j * how.from_stride;
      read[pass] = i < how.rows && j < how.cols && band.has(i, j) ? from[place] : From{};
    }
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      const int z = y + pass * (TILE / PASSES), r = how.is_transposed ? z : x, c = how.is_transposed ? x : z;
      From value = read[pass];
      if (row_scales && top + r < how.rows) value = scaled(value, row_scales[top + r]);
      if (column_scales && left + c < how.cols) value = scaled(value, column_scales[left + c]);
      square[c][r] = rounded(value);
    }
    __syncthreads();
#pragma unroll
    for (int pass = 0; pass < PASSES; pass++) {
      const int c = y + pass * (TILE / PASSES);
      const u64 i = top + x, j = left + c;
      if (i >= how.rows || j >= how.cols || !band.has(i, j)) continue;
      const T value = (how.is_conjugated ? conjugate(square[c][x]) : square[c][x]) * from_parts(alpha.re, alpha.im);
      to[i + j * how.to_stride] = how.adds ? to[i + j * how.to_stride] + value : value;
    }
    __syncthreads();
  }
}

KERNEL void __launch_bounds__(THREADS) combine(const T *from, T *to, Combination how, Band band, Parts alpha,
                                               const double *row_scales, const double *column_scales) {
  combine_square(from, to, how, band, alpha, row_scales, column_scales);
}

KERNEL void __launch_bounds__(THREADS) narrow(const Wide *from, T *to, Combination how, Band band, Parts alpha,
                                              const double *row_scales, const double *column_scales) {
  combine_square(from, to, how, band, alpha, row_scales, column_scales);
}

constexpr int STRETCH = 64;

// y += |A| x. A block takes THREADS rows of STRETCH columns.
KERNEL void __launch_bounds__(THREADS) row_magnitudes(const T *__restrict__ a, u64 stride, u64 rows, u64 cols,
                                                      const double *__restrict__ x, double *y) {
  const u64 down = (rows + THREADS - 1) / THREADS;
  for (u64 number = blockIdx.x; number / down * STRETCH < cols; number += gridDim.x) {
    const u64 i = number % down * THREADS + threadIdx.x, left = number / down * STRETCH;
    const int width = cols - left < STRETCH ? cols - left : STRETCH;
    if (i >= rows) continue;
    double sum = 0;
#pragma unroll 8
    for (int j = 0; j < width; j++) sum += modulus(a[i + (left + j) * stride]) * x[left + j];
    atomicAdd(y + i, sum);
  }
}

// y += |A|ᵀ x.
KERNEL void __launch_bounds__(THREADS) column_magnitudes(const T *__restrict__ a, u64 stride, u64 rows, u64 cols,
                                                         const double *__restrict__ x, double *y) {
  for (u64 j = blockIdx.x; j < cols; j += gridDim.x) {
    double sum = 0;
#pragma unroll 8
    for (u64 i = threadIdx.x; i < rows; i += THREADS) sum += modulus(a[i + j * stride]) * x[i];
    sum = block_sum<THREADS>(sum);
    if (threadIdx.x == 0) y[j] += sum;
  }
}

INLINE void add_atomically(double *sum, double term) { atomicAdd(sum, term); }
template <class R> INLINE void add_atomically(Complex<R> *sum, Complex<R> term) { atomicAdd(&sum->re, term.re), atomicAdd(&sum->im, term.im); }
INLINE double mirrored(double x) { return x; }
template <class R> INLINE Complex<R> mirrored(Complex<R> z) { return {z.re, -z.im}; }

// y += f(A) x for a Hermitian A, in one pass over the `band` that is stored. A block takes a square.
// Each of x and y is `count` vectors dealt like the rows, and then as many dealt like the columns.
template <class V, class F> INLINE void hermitian(const T *a, u64 stride, Axis rows, Axis cols, Band band, const V *x, V *y, u64 count, F f) {
  constexpr int SIDE = sizeof(V) <= 8 ? 64 : 32, GROUPS = THREADS / SIDE, SHARE = SIDE / GROUPS;
  __shared__ V square[SIDE][SIDE + 1], given[2][SIDE], sums[2][GROUPS][SIDE];
  __shared__ u64 indices[2][SIDE];
  const u64 down = (rows.stored + SIDE - 1) / SIDE, squares = down * ((cols.stored + SIDE - 1) / SIDE);
  const int lane = threadIdx.x % SIDE, group = threadIdx.x / SIDE, way = group % 2;
  const Axis axis = way ? cols : rows;
  for (u64 number = blockIdx.x; number < squares; number += gridDim.x) {
    const u64 top = number % down * SIDE, left = number / down * SIDE, local = (way ? left : top) + lane;
    if (!band.has(rows.global_index(top + SIDE - 1), cols.global_index(left)) &&
        !band.has(rows.global_index(top), cols.global_index(left + SIDE - 1)))
      continue;
    __syncthreads();
    if (group < 2) indices[way][lane] = axis.global_index(local);
    __syncthreads();
    V own[SHARE];
#pragma unroll
    for (int s = 0; s < SHARE; s++) {
      const int c = group * SHARE + s;
      const bool is_stored = top + lane < rows.stored && left + c < cols.stored && band.has(indices[0][lane], indices[1][c]);
      own[s] = f(is_stored ? a[top + lane + (left + c) * stride] : T{});
    }
#pragma unroll
    for (int s = 0; s < SHARE; s++) square[group * SHARE + s][lane] = indices[0][lane] == indices[1][group * SHARE + s] ? V{} : mirrored(own[s]);
    for (u64 vector = 0; vector < count; vector++) {
      const u64 place = way * count * rows.stored + vector * axis.stored + local;
      if (group < 2) given[way][lane] = local < axis.stored ? x[place] : V{};
      __syncthreads();
      V across{}, along{};
#pragma unroll
      for (int s = 0; s < SHARE; s++) {
        across = across + own[s] * given[1][group * SHARE + s];
        along = along + square[lane][group * SHARE + s] * given[0][group * SHARE + s];
      }
      sums[0][group][lane] = across, sums[1][group][lane] = along;
      __syncthreads();
      V total{};
      for (int other = 0; other < GROUPS; other++) total = total + sums[way][other][lane];
      if (group < 2 && local < axis.stored) add_atomically(y + place, total);
    }
  }
}

KERNEL void __launch_bounds__(THREADS) hermitian_products(const T *a, u64 stride, Axis rows, Axis cols, Band band, const Wide *x, Wide *y,
                                                          u64 count) {
  hermitian(a, stride, rows, cols, band, x, y, count, [](T value) { return widen(value); });
}

KERNEL void __launch_bounds__(THREADS) hermitian_magnitudes(const T *a, u64 stride, Axis rows, Axis cols, Band band, const double *x,
                                                            double *y, u64 count) {
  hermitian(a, stride, rows, cols, band, x, y, count, [](T value) { return modulus(value); });
}

struct Strides {
  u64 down, across;
};

// Row targets[k] of `to` gets row sources[k] of `from`, where a missing list counts from 0. The two may be one matrix.
struct Moves {
  const u32 *sources, *targets;
  u64 count;

  INLINE u64 source(u32 k) const { return sources ? sources[k] : k; }
  INLINE u64 target(u32 k) const { return targets ? targets[k] : k; }
  // Whether a move fills the row that the one before it emptied.
  INLINE bool continues(u32 k) const { return sources && targets && 0 < k && k < count && targets[k] == sources[k - 1]; }
};

// A block reads all that it moves in a column before it writes.
KERNEL void __launch_bounds__(THREADS) move_in_columns(const T *from, u64 from_stride, T *to, u64 to_stride, u64 cols,
                                                       const u32 *sources, const u32 *targets, u64 count) {
  constexpr int HELD = 8;
  const Moves moves{sources, targets, count};
  for (u64 j = blockIdx.x; j < cols; j += gridDim.x) {
    T held[HELD];
#pragma unroll
    for (u32 h = 0, k = threadIdx.x; h < HELD; h++, k += THREADS)
      if (k < count) held[h] = from[moves.source(k) + j * from_stride];
    __syncthreads();
#pragma unroll
    for (u32 h = 0, k = threadIdx.x; h < HELD; h++, k += THREADS)
      if (k < count) to[moves.target(k) + j * to_stride] = held[h];
  }
}

// For matrices whose rows are contiguous. A block takes a stretch of columns, and the chains that start in a run of moves.
KERNEL void __launch_bounds__(THREADS) move_whole_rows(const T *from, u64 from_stride, T *to, u64 to_stride, u64 cols,
                                                       const u32 *sources, const u32 *targets, u64 count) {
  constexpr int RUN = 8, HELD = 4;
  const Moves moves{sources, targets, count};
  const u64 across = (cols + HELD * THREADS - 1) / (HELD * THREADS);
  for (u64 number = blockIdx.x; number / across * RUN < count; number += gridDim.x) {
    const u64 first = number % across * HELD * THREADS + threadIdx.x;
    const auto read = [&](u64 row, T(&values)[HELD]) {
#pragma unroll
      for (int h = 0; h < HELD; h++)
        if (first + h * THREADS < cols) values[h] = from[row * from_stride + first + h * THREADS];
    };
    const auto write = [&](u64 row, const T(&values)[HELD]) {
#pragma unroll
      for (int h = 0; h < HELD; h++)
        if (first + h * THREADS < cols) to[row * to_stride + first + h * THREADS] = values[h];
    };
    for (u32 start = number / across * RUN, end = min(start + RUN, (u32)count); start < end; start++) {
      if (moves.continues(start)) continue;
      u32 last = start;
      while (moves.continues(last + 1)) last++;
      // In a cycle, the first move overwrites the source of the last.
      T saved[HELD], values[HELD];
      read(moves.source(last), saved);
      for (; start < last; start++) read(moves.source(start), values), write(moves.target(start), values);
      write(moves.target(last), saved);
    }
  }
}

// Overwrites a square matrix with its adjoint. A block swaps two squares across the diagonal.
KERNEL void __launch_bounds__(THREADS) take_adjoint(T *a, u64 stride, u64 n) {
  __shared__ T squares[2][TILE][TILE + 1];
  const u64 down = (n + TILE - 1) / TILE;
  const int x = threadIdx.x % TILE, y = threadIdx.x / TILE;
  // Row r and row down - 1 - r of the lower triangle have down + 1 squares together.
  for (u64 number = blockIdx.x; number < (down + 1) * ((down + 1) / 2); number += gridDim.x) {
    const u64 r = number / (down + 1), c = number % (down + 1);
    if (c > r && 2 * r + 1 == down) continue;
    const u64 corners[2] = {(c <= r ? r : down - 1 - r) * TILE, (c <= r ? c : c - r - 1) * TILE};
#pragma unroll
    for (int k = 0; k < 2 * PASSES; k++) {
      const int z = y + k / 2 * (TILE / PASSES);
      const u64 i = corners[k % 2] + x, j = corners[1 - k % 2] + z;
      if (i < n && j < n) squares[k % 2][z][x] = a[i + j * stride];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 2 * PASSES; k++) {
      const int z = y + k / 2 * (TILE / PASSES);
      const u64 i = corners[k % 2] + x, j = corners[1 - k % 2] + z;
      if (i < n && j < n) a[i + j * stride] = conjugate(squares[1 - k % 2][x][z]);
    }
    __syncthreads();
  }
}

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
