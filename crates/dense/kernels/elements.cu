// Writing each element of a matrix once.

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
#else
template <class R> INLINE R scaled(R x, double factor) { return x * (R)factor; }
template <class R> INLINE T rounded(R x) { return (T)x; }
#endif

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
