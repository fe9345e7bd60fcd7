// The few dense kernels that BLAS does not have. Matrices are column-major.

// The twin of `Axis` in src/grid.rs, with the length of this rank's part.
struct Axis {
  u64 stored, nb, procs, me;

  INLINE u64 global_index(u64 local) const { return procs == 1 ? local : (local / nb * procs + me) * nb + local % nb; }
};

// The twin of `Generator` in src/generate.rs.
struct Generator {
  Uniform random;
  u64 rows, triangle;

  INLINE T stored_at(u64 i, u64 j) const {
    if (triangle == 0) return random.at(i + j * rows);
    if (i == j) return from_parts((double)real_part(random.at(i + j * rows)) + rows, 0);
    if ((triangle == 1) == (i < j)) return from_parts(__longlong_as_double(-1), 0);
    return i > j ? random.at(i + j * rows) : conjugate(random.at(j + i * rows));
  }
};

#define FOR_EACH_ELEMENT(i, j, rows, cols) \
  for (u64 j = blockIdx.x; j < (cols); j += gridDim.x) \
    for (u64 i = threadIdx.x; i < (rows); i += blockDim.x)

KERNEL void generate(T *a, u64 stride, Axis rows, Axis cols, Generator generator) {
  FOR_EACH_ELEMENT(i, j, rows.stored, cols.stored)
    a[i + j * stride] = generator.stored_at(rows.global_index(i), cols.global_index(j));
}

KERNEL void add(const T *from, u64 from_stride, T *to, u64 to_stride, u64 rows, u64 cols) {
  FOR_EACH_ELEMENT(i, j, rows, cols) to[i + j * to_stride] = to[i + j * to_stride] + from[i + j * from_stride];
}

constexpr int ORDER = sizeof(T) <= 8 ? 64 : 32, SIDE = 16, OWNED = ORDER / SIDE;

// One block of SIDE x SIDE threads, each with its elements in registers. Element (i, j) is at i * down + j * across.
// Columns are scaled only when they are written out, so that a step needs one barrier.
KERNEL void __launch_bounds__(SIDE * SIDE) small_cholesky(T *a, u64 n, u64 down, u64 across, u64 offset, u64 *info) {
  __shared__ T columns[ORDER][ORDER];
  if (*info != 0) return;
  const int row = threadIdx.x % SIDE, column = threadIdx.x / SIDE;
  T own[OWNED][OWNED];
#pragma unroll
  for (int c = 0; c < OWNED; c++)
#pragma unroll
    for (int r = 0; r < OWNED; r++) {
      const u64 i = row + r * SIDE, j = column + c * SIDE;
      own[c][r] = i < n && j <= i ? a[i * down + j * across] : T{};
    }
#pragma unroll
  for (int group = 0; group < OWNED; group++)
    for (int k = group * SIDE; k < (group + 1) * SIDE && k < (int)n; k++) {
      if (column == k % SIDE)
#pragma unroll
        for (int r = group; r < OWNED; r++) columns[k][row + r * SIDE] = own[group][r];
      __syncthreads();
      const Real pivot = real_part(columns[k][k]);
      if (!(pivot > 0)) {
        if (threadIdx.x == 0) *info = offset + k + 1;
        return;
      }
      const Real inverse = 1 / pivot;
#pragma unroll
      for (int c = group; c < OWNED; c++) {
        const T factor = conjugate(columns[k][column + c * SIDE]) * inverse;
#pragma unroll
        for (int r = c; r < OWNED; r++) own[c][r] = own[c][r] - columns[k][row + r * SIDE] * factor;
      }
    }
  for (u64 j = column; j < n; j += SIDE) {
    const Real root = sqrt(real_part(columns[j][j])), inverse = 1 / root;
    for (u64 i = j + row; i < n; i += SIDE) a[i * down + j * across] = i == j ? from_parts(root, 0) : columns[j][i] * inverse;
  }
}

INLINE T reciprocal(T z) {
#if COMPLEX
  const Real scale = 1 / (fabs(z.re) + fabs(z.im));
  const T scaled = z * scale;
  return conjugate(scaled) * (scale / (scaled.re * scaled.re + scaled.im * scaled.im));
#else
  return 1 / z;
#endif
}

// How a triangle lies in memory, as if it were lower: element (i, j) is at first + i * down + j * across.
struct Triangle {
  i64 first, down, across, is_conjugated, has_unit_diagonal;
};

// Element i of vector v is at first + i * along + v * between.
struct Vectors {
  i64 first, along, between, count;
};

constexpr int SOLVERS = 128, PIECE = COMPLEX ? 16 : 32;

// Forward substitution with a triangle of order n <= ORDER. Each thread takes one vector, a piece at a time in registers.
KERNEL void __launch_bounds__(SOLVERS) small_solve(const T *__restrict__ a, Triangle triangle, u64 n, T *b, Vectors vectors) {
  __shared__ T columns[ORDER][ORDER];
#pragma unroll 16
  for (int k = threadIdx.x; k < ORDER * ORDER; k += SOLVERS) {
    const int i = k % ORDER, j = k / ORDER;
    const T value = i < (int)n && j <= i ? a[triangle.first + i * triangle.down + j * triangle.across] : T{};
    columns[j][i] = triangle.is_conjugated ? conjugate(value) : value;
  }
  __syncthreads();
  if (threadIdx.x < n) {
    T &pivot = columns[threadIdx.x][threadIdx.x];
    pivot = triangle.has_unit_diagonal ? from_parts(1, 0) : reciprocal(pivot);
  }
  __syncthreads();
  const i64 vector = (i64)blockIdx.x * SOLVERS + threadIdx.x;
  if (vector >= vectors.count) return;
  b += vectors.first + vector * vectors.between;
#pragma unroll 1
  for (int top = 0; top < (int)n; top += PIECE) {
    T x[PIECE];
#pragma unroll
    for (int i = 0; i < PIECE; i++) x[i] = top + i < (int)n ? b[(top + i) * vectors.along] : T{};
#pragma unroll 8
    for (int j = 0; j < top; j++) {
      const T known = b[j * vectors.along];
#pragma unroll
      for (int i = 0; i < PIECE; i++) x[i] = x[i] - columns[j][top + i] * known;
    }
#pragma unroll
    for (int j = 0; j < PIECE; j++) {
      x[j] = x[j] * columns[top + j][top + j];
      if (top + j < (int)n) b[(top + j) * vectors.along] = x[j];
#pragma unroll
      for (int i = j + 1; i < PIECE; i++) x[i] = x[i] - columns[top + j][top + i] * x[j];
    }
  }
}
