// Factorizations without pivoting, and small solves, each in one launch as a graph of tasks on squares.

constexpr int SIDE = TEAM;
static_assert(TEAMS * OWNED == SIDE, "each team owns some columns of a square");
#define MY_FIRST (MY_TEAM * OWNED)

INLINE void subtract_multiple(Owned &x, T factor, const Owned &row) {
#pragma unroll
  for (int q = 0; q < OWNED; q++) x.at[q] = x.at[q] - factor * row.at[q];
}

typedef T Square[SIDE][SIDE + PADDING];

// How many squares are finished in each row of squares, or with no counters, all.
struct Progress {
  u64 *counters;
  u32 tag;

  // Returns how many are, which is at least `count`.
  INLINE u32 wait(u32 row, u32 count) const {
    if (!counters) return ~0u;
    for (;;)
      if (const u64 word = load_acquire(counters + row); word >= ((u64)tag << 32 | count)) return (u32)word;
  }

  INLINE void announce(u32 row, u32 count) const {
    __syncthreads();
    if (threadIdx.x == THREADS - 1) store_release(counters + row, (u64)tag << 32 | count);
  }
};

struct Sized {
  View view;
  u32 rows, cols;

  INLINE Sized transposed(bool conjugates) const { return {view.transposed(conjugates), cols, rows}; }

  // Neighbouring threads take neighbouring memory, so a thread's share of a square runs across that.
  template <class Visit> INLINE void each(u32 row, u32 column, Visit visit) const {
    const bool down = view.runs_down();
    const u32 i = row * SIDE + (down ? MEMBER : MY_FIRST), j = column * SIDE + (down ? MY_FIRST : MEMBER);
    const int count = i < rows && j < cols ? (down ? cols - j : rows - i) : 0;
    const i64 step = down ? view.layout.across : view.layout.down;
    T *element = &view(i, j);
#pragma unroll
    for (int q = 0; q < OWNED; q++, element += step) visit(q, element, q < count);
  }

  // Where that share starts in a square that is kept by columns or by rows, and the step to its next element.
  INLINE T *share_in(Square &square, bool by_columns, int &step) const {
    const bool is_alike = view.runs_down() == by_columns;
    step = is_alike ? SIDE + PADDING : 1;
    return is_alike ? &square[MY_FIRST][MEMBER] : &square[MEMBER][MY_FIRST];
  }

  INLINE Owned fetch(u32 row, u32 column) const {
    Owned held;
    each(row, column, [&](int q, const T *element, bool is_inside) { held.at[q] = is_inside ? *element : T{}; });
    return held;
  }

  INLINE void stage(const Owned &held, Square &square, bool by_columns) const {
    int step;
    T *const first = share_in(square, by_columns, step);
#pragma unroll
    for (int q = 0; q < OWNED; q++) first[q * step] = view.layout.is_conjugated ? conjugate(held.at[q]) : held.at[q];
  }

  INLINE void stage_columns(const Owned &held, Square &columns) const { stage(held, columns, true); }
  INLINE void stage_rows(const Owned &held, Square &rows) const { stage(held, rows, false); }

  INLINE void store(u32 row, u32 column, Square &columns, bool is_lower) const {
    int step;
    const T *const first = share_in(columns, true, step);
    each(row, column, [&](int q, T *element, bool is_inside) {
      const int below = view.runs_down() ? MEMBER - (MY_FIRST + q) : MY_FIRST + q - MEMBER;
      if (is_inside && (!is_lower || below >= 0)) *element = first[q * step];
    });
  }
};

// The sum is formed apart, which keeps the rounding of a long one low.
INLINE void subtract_product(Owned &own, const Square &columns, const Square &rows) {
  Owned sum{};
#pragma unroll
  for (int l = 0; l < SIDE; l++) subtract_multiple(sum, columns[l][MEMBER], owned_at(rows[l] + MY_FIRST));
#pragma unroll
  for (int q = 0; q < OWNED; q++) own.at[q] = own.at[q] + sum.at[q];
}

// X U = what X held, while both are being found. A thread has OWNED neighbours of one row of a square of X.
struct System {
  Sized x, upper;
  Progress of_x, of_upper, of_diagonal;
  bool is_unit;

  INLINE Owned load(u32 row, u32 column, Square &columns) const {
    Owned own = x.fetch(row, column);
    __syncthreads();
    x.stage_columns(own, columns);
    __syncthreads();
#pragma unroll
    for (int q = 0; q < OWNED; q++) own.at[q] = columns[MY_FIRST + q][MEMBER];
    return own;
  }

  // Subtracts X(row, k) U(k, column), for each k up to `steps`.
  INLINE void update(Owned &own, u32 row, u32 column, u32 k, u32 steps, Square &columns, Square &rows) const {
    __shared__ u32 ready[2];
    while (k < steps) {
      if (threadIdx.x == 0) ready[0] = of_x.wait(row, k + 1);
      if (threadIdx.x == TEAM) ready[1] = of_upper.wait(column, k + 1);
      __syncthreads();
      Owned left = x.fetch(row, k), right = upper.fetch(k, column);
      for (const u32 end = min(steps, min(ready[0], ready[1])); k < end;) {
        x.stage_columns(left, columns), upper.stage_rows(right, rows);
        __syncthreads();
        if (++k < end) left = x.fetch(row, k), right = upper.fetch(k, column);
        subtract_product(own, columns, rows);
        if (k < end) __syncthreads();
      }
    }
  }

  INLINE Owned diagonal_square(u32 column) const {
    if (threadIdx.x == 0) of_diagonal.wait(column, column + 1);
    __syncthreads();
    return upper.fetch(column, column);
  }

  // Finishes an updated square, and leaves it in `columns`.
  INLINE void solve(Owned own, const Owned &diagonal, u32 row, u32 column, Square &columns, Square &rows) const {
    __syncthreads();
    upper.stage_rows(diagonal, rows);
    __syncthreads();
    // A team's own part of U is in registers before its turn comes.
    const T inverse = is_unit || column * SIDE + MEMBER >= x.cols ? from_parts(1, 0) : reciprocal(rows[MEMBER][MEMBER]);
    Owned triangle[OWNED], inverses;
#pragma unroll
    for (int q = 0; q < OWNED; q++) triangle[q] = owned_at(rows[MY_FIRST + q] + MY_FIRST), inverses.at[q] = team_read(inverse, MY_FIRST + q);
#pragma unroll 1
    for (int first = 0; first < SIDE; first += OWNED) {
      if (first == MY_FIRST) {
#pragma unroll
        for (int q = 0; q < OWNED; q++) {
          columns[first + q][MEMBER] = own.at[q] = own.at[q] * inverses.at[q];
#pragma unroll
          for (int later = q + 1; later < OWNED; later++) own.at[later] = own.at[later] - own.at[q] * triangle[q].at[later];
        }
      }
      __syncthreads();
      if (first < MY_FIRST)
#pragma unroll
        for (int l = 0; l < OWNED; l++) subtract_multiple(own, columns[first + l][MEMBER], owned_at(rows[first + l] + MY_FIRST));
    }
    x.store(row, column, columns, false);
    of_x.announce(row, column + 1);
  }
};

// Factors a diagonal square, of which `order` columns exist, into `columns`. Each team in turn factors its own columns.
// Cholesky is LDLᴴ until the end, which keeps square roots off the longest path.
template <bool IS_CHOLESKY> INLINE void factor_square(Owned own, int order, double *signs, u64 offset, u64 *info, Square &columns,
                                                      Square &unscaled) {
  __syncthreads();
#pragma unroll 1
  for (int first = 0; first < order; first += OWNED) {
    if (first == MY_FIRST) {
      int bad = 0;
#pragma unroll
      for (int q = 0; q < OWNED; q++) {
        const int k = first + q;
        if (!IS_CHOLESKY && signs && MEMBER == k && k < order) {
          const Real sign = real_part(own.at[q]) < 0 ? 1 : -1;
          signs[k] = sign, own.at[q] = own.at[q] - from_parts(sign, 0);
        }
        Owned above;
#pragma unroll
        for (int later = q; later < OWNED; later++)
          above.at[later] = IS_CHOLESKY ? conjugate(team_read(own.at[q], first + later)) : team_read(own.at[later], k);
        const T pivot = above.at[q], factor = IS_CHOLESKY ? own.at[q] * (1 / real_part(pivot)) : own.at[q] * reciprocal(pivot);
        if (!bad && k < order && (IS_CHOLESKY ? !(real_part(pivot) > 0) : magnitude(pivot) == 0)) bad = k + 1;
#pragma unroll
        for (int later = q + 1; later < OWNED; later++)
          if (MEMBER > k) own.at[later] = own.at[later] - factor * above.at[later];
        columns[k][MEMBER] = MEMBER > k ? factor : own.at[q];
        if (IS_CHOLESKY) unscaled[k][MEMBER] = conjugate(own.at[q]);
      }
      if (bad && MEMBER == 0) atomicCAS(info, 0ull, offset + bad), __threadfence();
    }
    __syncthreads();
    if (first < MY_FIRST && MY_FIRST < order)
#pragma unroll
      for (int k = first; k < first + OWNED; k++) {
        const Owned above = IS_CHOLESKY ? owned_at(unscaled[k] + MY_FIRST) : team_read(own, k);
        if (MEMBER > k) subtract_multiple(own, columns[k][MEMBER], above);
      }
  }
  if (!IS_CHOLESKY) return;
  const Real root = sqrt(real_part(unscaled[MEMBER][MEMBER]));
#pragma unroll
  for (int k = MY_FIRST; k < MY_FIRST + OWNED; k++) columns[k][MEMBER] = (MEMBER == k ? from_parts(1, 0) : columns[k][MEMBER]) * team_read(root, k);
  __syncthreads();
}

INLINE u32 squares_in(u64 length) { return (length + SIDE - 1) / SIDE; }

// Factors a panel with rows >= cols. Step k has the diagonal square, then in turn those below it and, for LU, right of it.
// The task of a diagonal square also finishes the nearest of the step before, so the longest path has one message a step.
template <bool IS_CHOLESKY> INLINE void factor(Sized a, double *signs, u64 offset, u64 *info, u64 *signals, u32 tag) {
  alignas(16) __shared__ Square columns, rows;
  const u32 down = squares_in(a.rows), across = squares_in(a.cols);
  const Progress of_rows{signals + 1, tag}, of_columns{signals + 1 + (IS_CHOLESKY ? 0 : down), tag};
  // A square above the diagonal is one below it in the transpose, where the triangle has a unit diagonal.
  const auto system = [&](bool is_above) -> System {
    if (is_above) return {a.transposed(false), a.transposed(false), of_columns, of_rows, of_rows, true};
    return {a, IS_CHOLESKY ? a.transposed(true) : a, of_rows, of_columns, of_rows, false};
  };
  const u32 tasks = down * across - (IS_CHOLESKY ? across * (across - 1) / 2 : 0);
  let_next_kernel_start(), await_previous_kernel();
  for (u32 task; (task = next_task(signals, tasks + gridDim.x)) < tasks;) {
    u32 k = 0, beside;
    for (;; k++) {
      beside = IS_CHOLESKY ? 0 : across - 1 - k;
      if (task < down - k + beside) break;
      task -= down - k + beside;
    }
    const bool is_paired = task <= 2 * beside, is_above = task > 0 && is_paired && task % 2 == 0;
    const u32 distance = is_paired ? (task + 1) / 2 : task - beside;
    if (distance == 1 && k + 1 < across && !is_above) continue;
    // For a diagonal square, this is the one left of it.
    const u32 row = k + distance, column = task == 0 ? k - 1 : k;
    const System mine = system(is_above);
    Owned diagonal = task == 0 ? mine.load(k, k, columns) : Owned{};
    if (row > 0) {
      Owned own = mine.load(row, column, columns);
      // Two squares take turns in ever shorter runs, so that little is left when the last input comes.
      for (u32 done = 0, end; done < column; done = end) {
        end = task == 0 ? (done + column + 1) / 2 : column;
        mine.update(own, row, column, done, end, columns, rows);
        if (task == 0) mine.update(diagonal, k, k, done, end, columns, rows);
      }
      mine.solve(own, mine.diagonal_square(column), row, column, columns, rows);
    }
    if (task > 0) continue;
    if (k > 0) {
      if (IS_CHOLESKY) {
#pragma unroll
        for (int l = MY_FIRST; l < MY_FIRST + OWNED; l++) rows[l][MEMBER] = conjugate(columns[l][MEMBER]);
      } else {
        if (threadIdx.x == 0) of_columns.wait(k, k);
        __syncthreads();
        a.stage_rows(a.fetch(k - 1, k), rows);
      }
      __syncthreads();
      subtract_product(diagonal, columns, rows);
    }
    factor_square<IS_CHOLESKY>(diagonal, min(SIDE, (int)(a.cols - k * SIDE)), signs ? signs + k * SIDE : nullptr, offset + k * SIDE, info,
                               columns, rows);
    a.store(k, k, columns, IS_CHOLESKY);
    of_rows.announce(k, k + 1);
  }
}

KERNEL void __launch_bounds__(THREADS, 2) factor_cholesky(T *a, Layout layout, u64 rows, u64 cols, double *, u64 offset, u64 *info,
                                                          u64 *signals, u64 tag) {
  factor<true>({{a, layout}, (u32)rows, (u32)cols}, nullptr, offset, info, signals, tag);
}

KERNEL void __launch_bounds__(THREADS, 2) factor_lu(T *a, Layout layout, u64 rows, u64 cols, double *signs, u64 offset, u64 *info,
                                                    u64 *signals, u64 tag) {
  factor<false>({{a, layout}, (u32)rows, (u32)cols}, signs, offset, info, signals, tag);
}

// The same as solve_many, in one launch for any n. It suits a problem too small to fill the GPU with products.
KERNEL void __launch_bounds__(THREADS, 2) solve_squares(T *triangle, Layout of_upper, u64 is_unit, u64 n, T *vectors, Layout of_x,
                                                        u64 count, u64 *signals, u64 tag) {
  alignas(16) __shared__ Square columns, rows;
  const System system{{{vectors, of_x}, (u32)count, (u32)n}, {{triangle, of_upper}, (u32)n, (u32)n}, {signals + 1, (u32)tag}, {}, {}, is_unit != 0};
  const u32 down = squares_in(count), tasks = down * squares_in(n);
  let_next_kernel_start(), await_previous_kernel();
  for (u32 task; (task = next_task(signals, tasks + gridDim.x)) < tasks;) {
    const u32 row = task % down, column = task / down;
    Owned own = system.load(row, column, columns);
    const Owned diagonal = system.diagonal_square(column);
    system.update(own, row, column, 0, column, columns, rows);
    system.solve(own, diagonal, row, column, columns, rows);
  }
}
