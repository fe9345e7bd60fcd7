// A triangular solve for one vector: x U = b. A block finds ORDER unknowns, and reads its columns of U while the earlier ones
// are found.

constexpr int ORDER = sizeof(T) <= 8 ? 64 : 32, GROUPS = THREADS / ORDER, SHARE = ORDER / GROUPS, HALVES = ORDER / TEAM;
#define LANE ((int)threadIdx.x % ORDER)
#define GROUP ((int)threadIdx.x / ORDER)

// The block's square on the diagonal, with each row divided by its diagonal element.
struct Corner {
  T rows[ORDER][ORDER + 32 / sizeof(T)], inverses[ORDER];

  INLINE void load(View upper, i64 first, i64 n, bool is_unit) {
#pragma unroll
    for (int y = GROUP * SHARE; y < (GROUP + 1) * SHARE; y++) {
      const int i = upper.runs_down() ? LANE : y, j = upper.runs_down() ? y : LANE;
      rows[i][j] = first + j < n && i <= j ? upper.value(first + i, first + j) : T{};
    }
    __syncthreads();
    if (GROUP == 0) inverses[LANE] = is_unit || first + LANE >= n ? from_parts(1, 0) : reciprocal(rows[LANE][LANE]);
    __syncthreads();
#pragma unroll
    for (int i = GROUP * SHARE; i < (GROUP + 1) * SHARE; i++) rows[i][LANE] = i < LANE ? rows[i][LANE] * inverses[i] : T{};
    __syncthreads();
  }

  // A product with the inverse W is quicker than substitution, but its residual can be |W| |U| times larger. So the square is
  // replaced only if that is modest. GROUPS neighbours find each row.
  INLINE bool try_to_invert() {
    constexpr Real MOST_GROWTH = 512;
    const int row = threadIdx.x / GROUPS, part = threadIdx.x % GROUPS;
    T found[SHARE];
    Real growth = 0;
#pragma unroll
    for (int s = 0; s < SHARE; s++) found[s] = from_parts(part + s * GROUPS == row, 0);
#pragma unroll
    for (int k = 0; k < ORDER; k++) {
      const T known = team_read(found[k / GROUPS], MEMBER - part + k % GROUPS);
      Real size = 0;
#pragma unroll
      for (int s = k / GROUPS; s < SHARE; s++) {
        const T above = rows[k][part + s * GROUPS];
        found[s] = found[s] - known * above, size += magnitude(above);
      }
      growth += magnitude(known) * size;
    }
    if (!__syncthreads_and(growth <= MOST_GROWTH / GROUPS)) return false;
#pragma unroll
    for (int s = 0; s < SHARE; s++) rows[row][part + s * GROUPS] = found[s];
    return true;
  }

  // Each team has the whole right-hand side. These two call `finish` with each unknown's place and value.
  template <class Finish> INLINE void multiply(const T (&given)[HALVES], Finish finish) const {
    const int j = threadIdx.x / GROUPS, part = threadIdx.x % GROUPS;
    T terms[2] = {};
#pragma unroll
    for (int s = 0; s < SHARE; s++)
      terms[s % 2] = terms[s % 2] + team_read(given[s * GROUPS / TEAM], s * GROUPS % TEAM + part) * rows[s * GROUPS + part][j];
    T sum = terms[0] + terms[1];
#pragma unroll
    for (int distance = 1; distance < GROUPS; distance *= 2) sum = sum + team_read(sum, MEMBER ^ distance);
    if (part == 0) finish(j, sum * inverses[j]);
  }

  template <class Finish> INLINE void substitute(T (&given)[HALVES], Finish finish) const {
    constexpr int AT_ONCE = 4;
#pragma unroll
    for (int half = 0; half < HALVES; half++)
#pragma unroll 2
      for (int first = half * TEAM; first < (half + 1) * TEAM; first += AT_ONCE) {
        T found[AT_ONCE];
#pragma unroll
        for (int q = 0; q < AT_ONCE; q++) found[q] = team_read(given[half], (first + q) % TEAM);
#pragma unroll
        for (int q = 0; q < AT_ONCE; q++) {
#pragma unroll
          for (int later = q + 1; later < AT_ONCE; later++) found[later] = found[later] - found[q] * rows[first + q][first + later];
#pragma unroll
          for (int h = half; h < HALVES; h++) given[h] = given[h] - found[q] * rows[first + q][h * TEAM + MEMBER];
        }
      }
#pragma unroll
    for (int j = MEMBER, half = 0; half < HALVES; half++, j += TEAM) finish(j, given[half] * inverses[j]);
  }
};

// The sum of `terms[MEMBER % SHARE]` over SHARE neighbours. Each round halves what a member holds.
template <int HELD = SHARE> INLINE T sum_across(T (&terms)[SHARE]) {
  if constexpr (HELD > 1) {
    const bool keeps_upper = MEMBER & HELD / 2;
#pragma unroll
    for (int s = 0; s < HELD / 2; s++) {
      const T lower = terms[s], upper = terms[s + HELD / 2];
      terms[s] = (keeps_upper ? upper : lower) + team_read(keeps_upper ? lower : upper, MEMBER ^ HELD / 2);
    }
    return sum_across<HELD / 2>(terms);
  } else return terms[0];
}

KERNEL void __launch_bounds__(THREADS, 2) solve_one(T *triangle, Layout of_upper, u64 is_unit, u64 n, T *b, Layout of_x, u64 *signals,
                                                    u64 tag) {
  constexpr int WORDS = sizeof(T) / 4, AHEAD = 2;
  __shared__ Corner corner;
  alignas(16) __shared__ T known[2][ORDER], sums[GROUPS][ORDER], given[ORDER];
  const View upper{triangle, of_upper}, x{b, of_x};
  let_next_kernel_start(), await_previous_kernel();
  const int block = next_task(signals, gridDim.x);
  const i64 first = (i64)block * ORDER;
  const auto slot = [&](int block, int lane) { return signals + 1 + block * ORDER * WORDS + lane; };
  if (GROUP == 0) given[LANE] = first + LANE < (i64)n ? x(0, first + LANE) : T{};
  corner.load(upper, first, n, is_unit);
  const bool is_inverted = corner.try_to_invert(), down = upper.runs_down();

  // Neighbouring threads take neighbouring memory, so a thread has SHARE elements of one row of a square, or of one column.
  const i64 column = first + (down ? GROUP * SHARE : LANE), step = down ? of_upper.across : of_upper.down;
  const int count = down ? min((i64)SHARE, (i64)n - column) : column < (i64)n ? SHARE : 0;
  const T *mine = &upper(down ? LANE : GROUP * SHARE, column);
  T terms[SHARE] = {};
  for (int k = 0; k < block; k++, mine += ORDER * of_upper.down) {
    T square[SHARE];
    const T *element = mine;
#pragma unroll
    for (int s = 0; s < SHARE; s++, element += step) square[s] = s < count ? *element : T{};
    if (k + AHEAD < block && LANE % SHARE < count) prefetch(mine + AHEAD * ORDER * of_upper.down + LANE % SHARE * step);
    // Only the next few blocks poll flat out.
    if (GROUP == 0) known[k % 2][LANE] = receive<T>(slot(k, LANE), ORDER, tag, block > k + 8);
    __syncthreads();
    const auto add = [&](int first, int apart) {
#pragma unroll
      for (int s = 0; s < SHARE; s++)
        terms[s] = terms[s] + (of_upper.is_conjugated ? conjugate(square[s]) : square[s]) * known[k % 2][first + s * apart];
    };
    down ? add(LANE, 0) : add(GROUP * SHARE, 1);
  }
  if (down) {
    sums[LANE / SHARE][GROUP * SHARE + LANE % SHARE] = sum_across(terms);
  } else {
#pragma unroll
    for (int s = SHARE - 1; s > 0; s--) terms[s / 2] = terms[s / 2] + terms[s];
    sums[GROUP][LANE] = terms[0];
  }
  __syncthreads();

  T rest[HALVES];
#pragma unroll
  for (int j = MEMBER, half = 0; half < HALVES; half++, j += TEAM) {
    T sum{};
#pragma unroll
    for (int group = 0; group < GROUPS; group++) sum = sum + sums[group][j];
    rest[half] = given[j] - sum;
  }
  const auto finish = [&](int j, T value) {
    send(slot(block, j), ORDER, value, tag);
    if (first + j < (i64)n) x(0, first + j) = value;
  };
  if (is_inverted) corner.multiply(rest, finish);
  else if (MY_TEAM == 0) corner.substitute(rest, finish);
}
