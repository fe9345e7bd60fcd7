// Products of a matrix and a few vectors, which BLAS does not have.

#if COMPLEX
INLINE double modulus(T z) { return hypot((double)z.re, (double)z.im); }
#else
INLINE double modulus(T x) { return fabs(x); }
#endif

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
      const T value = is_stored ? a[top + lane + (left + c) * stride] : T{};
      own[s] = f(indices[0][lane] == indices[1][c] ? from_parts(real_part(value), 0) : value);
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
