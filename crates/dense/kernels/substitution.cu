// A triangular solve for very many vectors.

constexpr int LENGTH = COMPLEX ? 64 : 128, SLAB = 32, STEP = 8, SOLVERS = 128, VECTORS = SOLVERS / 2;

// Overwrites the `count` rows of X with X U⁻¹, for n <= LENGTH. Four threads keep two rows in registers, each with every fourth
// unknown. U comes through shared memory a slab of rows at a time, negated.
KERNEL void __launch_bounds__(SOLVERS, 2) solve_many(T *triangle, Layout of_upper, u64 is_unit, u64 n, T *b, Layout of_x, u64 count) {
  __shared__ T rows[SLAB][LENGTH + 2], inverses[SLAB];
  const View upper{triangle, of_upper}, whole{b, of_x};
  const int order = n, quarter = MEMBER % 4, group = MEMBER / 4;
  const i64 vector = (i64)blockIdx.x * VECTORS + MY_TEAM * 16 + group;
  T *const mine[2] = {&whole(vector, quarter), &whole(vector + 8, quarter)};
  const int lengths[2] = {vector < (i64)count ? order - quarter : 0, vector + 8 < (i64)count ? order - quarter : 0};
  T x[LENGTH / STEP][2][2];
  let_next_kernel_start(), await_previous_kernel();
#pragma unroll
  for (int j = 0; j < LENGTH; j += 4)
#pragma unroll
    for (int r = 0; r < 2; r++) x[j / STEP][r][j / 4 % 2] = j < lengths[r] ? mine[r][j * of_x.across] : T{};
#pragma unroll
  for (int top = 0; top < LENGTH; top += SLAB) {
    if (top >= order) break;
    __syncthreads();
    const int near = MEMBER, far = MY_TEAM * (SLAB * TEAM / SOLVERS), down = upper.runs_down();
#pragma unroll
    for (int left = top; left < LENGTH; left += SLAB) {
      const int i = down ? near : far, j = left + (down ? far : near);
      const T *element = &upper(top + i, j);
#pragma unroll
      for (int q = 0; q < SLAB * TEAM / SOLVERS; q++, element += down ? of_upper.across : of_upper.down) {
        const int row = i + !down * q, column = j + down * q;
        const T value = column < order && top + row < column ? *element : T{};
        rows[row][column] = T{} - (of_upper.is_conjugated ? conjugate(value) : value);
      }
    }
    if (const int k = top + threadIdx.x; threadIdx.x < SLAB)
      inverses[threadIdx.x] = is_unit || k >= order ? from_parts(1, 0) : reciprocal(upper.value(k, k));
    __syncthreads();
#pragma unroll
    for (int first = top; first < top + SLAB; first += STEP) {
      T(&own)[2][2] = x[first / STEP], found[STEP][2];
      const T scales[2] = {inverses[first - top + quarter], inverses[first - top + quarter + 4]};
#pragma unroll
      for (int k = 0; k < 4; k++) own[k / 2][k % 2] = own[k / 2][k % 2] * scales[k % 2];
#pragma unroll
      for (int k = 0; k < STEP; k++)
#pragma unroll
        for (int r = 0; r < 2; r++) {
          found[k][r] = team_read(own[r][k / 4], group * 4 + k % 4);
#pragma unroll
          for (int c = (k + 1) / 4; c < 2; c++) own[r][c] = own[r][c] + found[k][r] * (rows[first - top + k][first + quarter + 4 * c] * scales[c]);
        }
#pragma unroll
      for (int k = 0; k < 4; k++)
        if (const int j = first + 4 * (k % 2); j < lengths[k / 2]) mine[k / 2][j * of_x.across] = own[k / 2][k % 2];
#pragma unroll
      for (int later = first + STEP; later < LENGTH; later += STEP) {
        T(&sums)[2][2] = x[later / STEP];
        if constexpr (HAS_TEAM_PRODUCT) {
          // The product's columns are taken in the order that matches how they are held.
          const int column = later + group / 2 + group % 2 * 4;
          team_product(sums, own, rows[first - top + quarter][column], rows[first - top + quarter + 4][column]);
        } else {
#pragma unroll
          for (int k = 0; k < STEP; k++)
#pragma unroll
            for (int e = 0; e < 4; e++) sums[e / 2][e % 2] = sums[e / 2][e % 2] + found[k][e / 2] * rows[first - top + k][later + quarter + 4 * (e % 2)];
        }
      }
    }
  }
}
