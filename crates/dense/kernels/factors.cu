// Panel factorizations and triangular solves: the work that is too serial for BLAS.
//
// Blocks of one launch talk through `signals`. Each word has a tag above 32 bits of payload, so it says for itself whether
// it has arrived, and nothing needs clearing between launches. Tags only grow. Word 0 hands out tasks.

constexpr int THREADS = 256, TEAMS = THREADS / TEAM;
#define MEMBER ((int)threadIdx.x % TEAM)
#define MY_TEAM ((int)threadIdx.x / TEAM)

INLINE T reciprocal(T z) {
#if COMPLEX
  const Real scale = 1 / (fabs(z.re) + fabs(z.im));
  const T scaled = z * scale;
  return conjugate(scaled) * (scale / (scaled.re * scaled.re + scaled.im * scaled.im));
#else
  return 1 / z;
#endif
}

// LAPACK's measure of a pivot.
INLINE Real magnitude(T z) {
#if COMPLEX
  return fabs(z.re) + fabs(z.im);
#else
  return fabs(z);
#endif
}

// Element (i, j) is at first + i * down + j * across. Negative strides turn an upper triangle into a lower one.
struct Layout {
  i64 first, down, across, is_conjugated;
};

struct View {
  T *data;
  Layout layout;

  INLINE T &operator()(i64 i, i64 j) const { return data[layout.first + i * layout.down + j * layout.across]; }
  INLINE T value(i64 i, i64 j) const { return layout.is_conjugated ? conjugate((*this)(i, j)) : (*this)(i, j); }
  INLINE bool runs_down() const { return layout.down == 1 || layout.down == -1; }
  INLINE View transposed(bool conjugates) const {
    return {data, {layout.first, layout.across, layout.down, layout.is_conjugated != conjugates}};
  }
};

// A value on its way is a word for each four bytes. The words of neighbouring values are interleaved, `apart` apart.
template <class V> INLINE void send(u64 *slot, int apart, V value, u32 tag) {
  const Words<V> it{value};
#pragma unroll
  for (int w = 0; w < sizeof(V) / 4; w++) store_relaxed(slot + w * apart, (u64)tag << 32 | it.word[w]);
}

// Clears `has_arrived` unless it has.
template <class V> INLINE V peek(const u64 *slot, int apart, u32 tag, bool &has_arrived) {
  Words<V> it;
#pragma unroll
  for (int w = 0; w < sizeof(V) / 4; w++) {
    const u64 word = load_relaxed(slot + w * apart);
    has_arrived &= word >> 32 == tag, it.word[w] = (u32)word;
  }
  return it.value;
}

template <class V> INLINE V receive(const u64 *slot, int apart, u32 tag, bool can_rest = false) {
  for (;;) {
    bool has_arrived = true;
    const V value = peek<V>(slot, apart, tag, has_arrived);
    if (has_arrived) return value;
    if (can_rest) pause();
  }
}

// A task waits only for earlier ones, which have started, so blocks need not all run at once. The last of `draws` resets it.
INLINE u32 next_task(u64 *signals, u32 draws) {
  __shared__ u32 task;
  __syncthreads();
  if (threadIdx.x == 0) task = atomicInc((u32 *)signals, draws - 1);
  __syncthreads();
  return task;
}

// ---- Substitution for many vectors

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

// ---- Factorizations without pivoting, and small solves, as a graph of tasks on squares

constexpr int SIDE = TEAM, OWNED = SIDE / TEAMS, PADDING = sizeof(T) == 16 ? 1 : LANES;
#define MY_FIRST (MY_TEAM * OWNED)

struct alignas(16) Owned {
  T at[OWNED];
};

INLINE Owned owned_at(const T *first) { return *(const Owned *)first; }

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
    if (first < MY_FIRST)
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
  __shared__ alignas(16) Square columns, rows;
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
  __shared__ alignas(16) Square columns, rows;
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

// ---- Substitution for one vector

constexpr int ORDER = sizeof(T) <= 8 ? 64 : 32;

// A block finds ORDER unknowns, and reads its columns of U while the earlier ones are found.
KERNEL void __launch_bounds__(THREADS, 2) solve_one(T *triangle, Layout of_upper, u64 is_unit, u64 n, T *b, Layout of_x, u64 *signals,
                                                    u64 tag) {
  constexpr int GROUPS = THREADS / ORDER, SHARE = ORDER / GROUPS, WORDS = sizeof(T) / 4, HALVES = ORDER / TEAM, AT_ONCE = 4;
  __shared__ T rows[ORDER][ORDER + 1], known[ORDER], sums[GROUPS][ORDER], inverses[ORDER];
  const View upper{triangle, of_upper}, x{b, of_x};
  const int block = next_task(signals, gridDim.x), lane = threadIdx.x % ORDER, group = threadIdx.x / ORDER;
  const i64 first_unknown = (i64)block * ORDER;
  const auto slot = [&](int block, int lane) { return signals + 1 + block * ORDER * WORDS + lane; };
  T sum = group == 0 && first_unknown + lane < (i64)n ? x(0, first_unknown + lane) : T{}, held[SHARE];
  for (int k = 0; k <= block; k++) {
    T next[SHARE];
#pragma unroll
    for (int s = 0; s < SHARE; s++) {
      const int y = group * SHARE + s;
      const i64 i = (i64)k * ORDER + (upper.runs_down() ? lane : y), j = first_unknown + (upper.runs_down() ? y : lane);
      next[s] = j < (i64)n && i <= j ? upper.value(i, j) : T{};
    }
    // Only the next few blocks poll flat out, and the diagonal square is made ready before the last wait.
    if (k > 0 && k < block && group == 0) known[lane] = receive<T>(slot(k - 1, lane), ORDER, tag, block > k + 8);
#pragma unroll
    for (int s = 0; s < SHARE; s++) (upper.runs_down() ? rows[lane][group * SHARE + s] : rows[group * SHARE + s][lane]) = next[s];
    __syncthreads();
    if (k == block) {
      if (group == 0) inverses[lane] = is_unit || first_unknown + lane >= (i64)n ? from_parts(1, 0) : reciprocal(rows[lane][lane]);
      __syncthreads();
#pragma unroll
      for (int i = group * SHARE; i < (group + 1) * SHARE; i++) rows[i][lane] = i < lane ? rows[i][lane] * inverses[i] : T{};
      if (k > 0 && group == 0) known[lane] = receive<T>(slot(k - 1, lane), ORDER, tag);
      __syncthreads();
    }
    T terms[2] = {};
#pragma unroll
    for (int s = 0; s < SHARE; s++) {
      if (k > 0) terms[s % 2] = terms[s % 2] + held[s] * known[group * SHARE + s];
      if (k < block) held[s] = rows[group * SHARE + s][lane];
    }
    sums[group][lane] = sum = sum - (terms[0] + terms[1]);
    __syncthreads();
  }
  if (MY_TEAM != 0) return;
  // The rows are scaled to a unit diagonal, so these are the unknowns times their diagonal elements.
  T scaled[HALVES] = {};
#pragma unroll
  for (int k = 0; k < HALVES * GROUPS; k++) scaled[k % HALVES] = scaled[k % HALVES] + sums[k / HALVES][k % HALVES * TEAM + MEMBER];
#pragma unroll
  for (int half = 0; half < HALVES; half++)
#pragma unroll 2
    for (int first = half * TEAM; first < (half + 1) * TEAM; first += AT_ONCE) {
      T found[AT_ONCE];
#pragma unroll
      for (int q = 0; q < AT_ONCE; q++) found[q] = team_read(scaled[half], (first + q) % TEAM);
#pragma unroll
      for (int q = 0; q < AT_ONCE; q++) {
#pragma unroll
        for (int later = q + 1; later < AT_ONCE; later++) found[later] = found[later] - found[q] * rows[first + q][first + later];
#pragma unroll
        for (int h = half; h < HALVES; h++) scaled[h] = scaled[h] - found[q] * rows[first + q][h * TEAM + MEMBER];
      }
    }
#pragma unroll
  for (int half = 0; half < HALVES; half++) {
    const int j = half * TEAM + MEMBER;
    send(slot(block, j), ORDER, scaled[half] * inverses[j], tag);
    if (first_unknown + j < (i64)n) x(0, first_unknown + j) = scaled[half] * inverses[j];
  }
}

// ---- LU with partial pivoting

// A row's claim to be the pivot: the larger magnitude wins, and then the earlier place. The default is no claim.
struct alignas(16) Claim {
  u32 high, low, precedence;
  // Where the row lies in memory.
  u32 home;

  INLINE u32 place() const { return ~precedence; }
  INLINE bool beats(Claim other) const {
    const u64 size = (u64)high << 32 | low, other_size = (u64)other.high << 32 | other.low;
    return (size > other_size) | ((size == other_size) & (precedence > other.precedence));
  }

  // The member of a team that has the best claim. The leading bits nearly always settle it.
  INLINE int best_member() const {
    bool is_close = high == team_max(high);
    u32 votes = team_votes(is_close);
    if (votes & (votes - 1)) {
      is_close &= low == team_max(is_close ? low : 0);
      votes = team_votes(is_close & (precedence == team_max(is_close ? precedence : 0)));
    }
    return 31 - __clz(votes);
  }
};

constexpr u32 DONE = ~0u;

INLINE Claim claim_of(T value, u32 place, u32 home) {
  const Words<Real> it{magnitude(value)};
  const u32 mask = place == DONE ? 0 : ~0u;
  return {it.word[sizeof(Real) / 4 - 1] & mask >> 1, sizeof(Real) == 4 ? 0 : it.word[0] & mask, ~place, home};
}

// The LU factorization of up to STRIPS strips of WIDTH columns. All blocks must run at once. Each thread has ROWS rows, which
// stay where they lay until `swap_rows` moves them.
constexpr int STRIPS = 4;

template <int WIDTH, int ROWS> struct Elimination {
  static constexpr int HEAD = 16, SLOT = HEAD + WIDTH * sizeof(T) / 4, PREFETCHED = 2, REST = (STRIPS - 1) * WIDTH;

  struct alignas(16) Offer {
    T row[WIDTH];
    Claim claim;
  };

  struct Shared {
    // Each team's best: of its own rows, and of those that it has heard of.
    Claim claims[TEAMS];
    Offer offer, heard[2][TEAMS];
    T offered_factor;
    // The strip's pivot rows: where they lie, their part of L by columns, and their part of U right of the strip.
    u32 homes[WIDTH];
    alignas(16) T lower[WIDTH][WIDTH], upper[REST][WIDTH + PADDING];
  };

  Shared &shared;
  T *a;
  u64 stride, *signals;
  u32 tag, top, round;
  u32 place[ROWS];
  T x[ROWS][WIDTH];

  INLINE T &mine(int r, int column) const { return a[top + r * THREADS + column * stride]; }

  INLINE void load(int first, int width) {
#pragma unroll
    for (int r = 0; r < ROWS; r++)
#pragma unroll
      for (int c = 0; c < WIDTH; c++) x[r][c] = place[r] != DONE && c < width ? mine(r, first + c) : T{};
  }

  // A block can be only one round ahead of another, so two sets of slots are enough.
  INLINE u64 *slot(int block) const { return signals + HEAD + (round % 2 * gridDim.x + block) * SLOT; }

  // Sends the block's best row for the column `lead`. The columns after it still lack the last pivot's update, which for
  // this one row a team makes as it sends.
  INLINE void offer(const T (&lead)[ROWS], const T (&factors)[ROWS], const Offer &last) {
    Claim best = claim_of(lead[0], place[0], top);
#pragma unroll
    for (int r = 1; r < ROWS; r++)
      if (const Claim claim = claim_of(lead[r], place[r], top + r * THREADS); claim.beats(best)) best = claim;
    const int member = best.best_member();
    if (MEMBER == member) shared.claims[MY_TEAM] = best;
    __syncthreads();
    if ((MEMBER < TEAMS ? shared.claims[MEMBER] : Claim{}).best_member() % TEAMS == MY_TEAM) {
      if (MEMBER == member) {
        send(slot(blockIdx.x), 1, best, tag + round);
#pragma unroll
        for (int r = 0; r < ROWS; r++)
          if (best.home == top + r * THREADS) {
            shared.offered_factor = factors[r];
#pragma unroll
            for (int c = 0; c < WIDTH; c++) shared.offer.row[c] = c == 0 ? lead[r] : x[r][c];
          }
      }
      team_sync();
      const T stale = shared.offer.row[MEMBER % WIDTH], above = last.row[(MEMBER + 1) % WIDTH];
      if (MEMBER < WIDTH) send(slot(blockIdx.x) + HEAD + MEMBER, WIDTH, MEMBER == 0 ? stale : stale - shared.offered_factor * above, tag + round);
    }
    // The others' update would hold up the offer.
    __syncthreads();
  }

  // The best offer of all blocks.
  INLINE const Offer &elect() {
    const int column = MEMBER % WIDTH;
    Offer *const heard = shared.heard[round % 2];
    // Each member listens to one block. The first few rows are read along with their claims, which saves a trip.
    const u64 *const first_slot = slot(MY_TEAM);
    const int listeners = (gridDim.x + TEAMS - 1 - MY_TEAM) / TEAMS;
    Claim claim{};
    T row[PREFETCHED] = {};
    for (bool has_arrived = false; team_votes(!has_arrived);) {
      has_arrived = true;
      if (MEMBER < listeners) claim = peek<Claim>(first_slot + MEMBER * TEAMS * SLOT, 1, tag + round, has_arrived);
#pragma unroll
      for (int k = 0; k < PREFETCHED; k++)
        if (k < listeners) row[k] = peek<T>(first_slot + k * TEAMS * SLOT + HEAD + column, WIDTH, tag + round, has_arrived);
    }
    const int winner = listeners > 1 ? claim.best_member() : 0;
    if (winner >= PREFETCHED && winner < listeners) row[0] = receive<T>(first_slot + winner * TEAMS * SLOT + HEAD + column, WIDTH, tag + round);
#pragma unroll
    for (int k = 1; k < PREFETCHED; k++) row[0] = winner == k ? row[k] : row[0];
    if (MEMBER < WIDTH) heard[MY_TEAM].row[MEMBER] = row[0];
    if (MEMBER == winner) heard[MY_TEAM].claim = claim;
    round++;
    __syncthreads();
    return heard[(MEMBER < TEAMS ? heard[MEMBER].claim : Claim{}).best_member()];
  }

  // Most of each update is made while the next offers travel. It shifts the registers left, so this loop is not unrolled.
  INLINE void factor_strip(int first, int width, u32 *pivots, u32 first_row, u64 offset, u64 *info) {
    T lead[ROWS], factors[ROWS] = {}, *column = &mine(0, first);
    // With no factors yet, any finite row will do.
    const Offer *last = shared.heard[(round + 1) % 2];
    if (threadIdx.x < WIDTH) shared.heard[(round + 1) % 2][0].row[threadIdx.x] = T{};
#pragma unroll
    for (int r = 0; r < ROWS; r++) lead[r] = x[r][0];
#pragma unroll 1
    for (int j = 0; j < width; j++, column += stride) {
      offer(lead, factors, *last);
#pragma unroll
      for (int c = 1; c < WIDTH; c++)
#pragma unroll
        for (int r = 0; r < ROWS; r++) x[r][c - 1] = c + 1 < WIDTH ? x[r][c] - factors[r] * last->row[c + 1] : x[r][c];
      const Offer &pivot = *(last = &elect());
      const u32 chosen = pivot.claim.place(), home = pivot.claim.home;
      const T inverse = magnitude(pivot.row[0]) == 0 ? T{} : reciprocal(pivot.row[0]);
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        factors[r] = lead[r] * inverse;
        lead[r] = x[r][0] - factors[r] * pivot.row[1];
        place[r] = place[r] == chosen ? DONE : place[r] == first + j ? chosen : place[r];
        if (place[r] != DONE) column[r * THREADS] = factors[r];
      }
      if (MY_TEAM != TEAMS - 1) continue;
      shared.homes[j] = home;
      if (blockIdx.x != 0) continue;
      if (MEMBER < width - j) a[home + (first + j + MEMBER) * stride] = pivot.row[MEMBER];
      pivots[first + j] = first_row + chosen;
      if (magnitude(pivot.row[0]) == 0 && MEMBER == 0 && *info == 0) *info = offset + first + j + 1;
    }
  }

  INLINE void wait_for_all_blocks() {
    const u64 word = (u64)(tag + round) << 32;
    __syncthreads();
    if (threadIdx.x == 0) store_release(slot(blockIdx.x), word);
    if (threadIdx.x < gridDim.x)
      while (load_acquire(slot(threadIdx.x)) != word) {}
    round++;
    __syncthreads();
  }

  // Applies a whole strip to the `count` columns right of it. Every block finds their rows of U for itself.
  INLINE void update_rest(int first, int count) {
    wait_for_all_blocks();
    const T *const pivot_row = a + shared.homes[threadIdx.x % WIDTH] + first * stride;
#pragma unroll
    for (int k = 0; k < (STRIPS * WIDTH * WIDTH + THREADS - 1) / THREADS; k++) {
      const int c = k * (THREADS / WIDTH) + threadIdx.x / WIDTH;
      if (c < WIDTH + count) (c < WIDTH ? shared.lower[c] : shared.upper[c - WIDTH])[threadIdx.x % WIDTH] = pivot_row[c * stride];
    }
    __syncthreads();
    if (threadIdx.x < count) {
      T(&u)[WIDTH] = x[0];
#pragma unroll
      for (int i = 0; i < WIDTH; i++) u[i] = shared.upper[threadIdx.x][i];
#pragma unroll
      for (int k = 0; k < WIDTH; k++) {
        shared.upper[threadIdx.x][k] = u[k];
#pragma unroll
        for (int i = k + 1; i < WIDTH; i++) u[i] = u[i] - shared.lower[k][i] * u[k];
      }
    }
    load(first, WIDTH);
    __syncthreads();
    constexpr int BATCH = 2;
    T next[BATCH][ROWS];
    const auto fetch = [&](int start) {
#pragma unroll
      for (int b = 0; b < BATCH; b++)
#pragma unroll
        for (int r = 0; r < ROWS; r++) next[b][r] = place[r] != DONE && start + b < count ? mine(r, first + WIDTH + start + b) : T{};
    };
    fetch(0);
#pragma unroll 1
    for (int start = 0; start < count; start += BATCH) {
      T values[BATCH][ROWS];
#pragma unroll
      for (int k = 0; k < BATCH * ROWS; k++) values[k / ROWS][k % ROWS] = next[k / ROWS][k % ROWS];
      fetch(start + BATCH);
#pragma unroll
      for (int k = 0; k < WIDTH; k += OWNED)
#pragma unroll
        for (int b = 0; b < BATCH; b++) {
          const Owned above = owned_at(shared.upper[start + b] + k);
#pragma unroll
          for (int q = 0; q < OWNED; q++)
#pragma unroll
            for (int r = 0; r < ROWS; r++) values[b][r] = values[b][r] - x[r][k + q] * above.at[q];
        }
#pragma unroll
      for (int b = 0; b < BATCH; b++)
#pragma unroll
        for (int r = 0; r < ROWS; r++)
          if (place[r] != DONE && start + b < count) mine(r, first + WIDTH + start + b) = values[b][r];
    }
    // Only now have all blocks read what the rows of U replace.
    wait_for_all_blocks();
    for (int c = blockIdx.x * (THREADS / WIDTH) + threadIdx.x / WIDTH; c < count; c += gridDim.x * (THREADS / WIDTH))
      a[shared.homes[threadIdx.x % WIDTH] + (first + WIDTH + c) * stride] = shared.upper[c][threadIdx.x % WIDTH];
  }
};

template <int WIDTH, int ROWS> INLINE void eliminate(T *a, u64 stride, u32 rows, int width, u32 *pivots, u32 first_row, u64 offset,
                                                     u64 *info, u64 *signals, u32 tag) {
  __shared__ typename Elimination<WIDTH, ROWS>::Shared shared;
  Elimination<WIDTH, ROWS> it{shared, a, stride, signals, tag, blockIdx.x * ROWS * THREADS + threadIdx.x, 0};
#pragma unroll
  for (int r = 0; r < ROWS; r++) it.place[r] = it.top + r * THREADS < rows ? it.top + r * THREADS : DONE;
  await_previous_kernel();
#pragma unroll 1
  for (int first = 0; first < width; first += WIDTH) {
    if (first + WIDTH >= width) let_next_kernel_start();
    it.load(first, width - first);
    it.factor_strip(first, min(WIDTH, width - first), pivots, first_row, offset, info);
    if (first + WIDTH < width) it.update_rest(first, width - first - WIDTH);
  }
}

constexpr int WIDEST = sizeof(T) <= 8 ? 32 : 16;

#define ELIMINATION(name, WIDTH, ROWS) \
  KERNEL void __launch_bounds__(THREADS, 1) name(T *a, u64 stride, u64 rows, u64 width, u32 *pivots, u64 first_row, u64 offset, \
                                               u64 *info, u64 *signals, u64 tag) { \
    eliminate<WIDTH, ROWS>(a, stride, rows, width, pivots, first_row, offset, info, signals, tag); \
  }

ELIMINATION(eliminate_wide, WIDEST, 2)
ELIMINATION(eliminate_tall, WIDEST / 4, 8)

// The same for one column that is too tall for registers, in one block.
KERNEL void __launch_bounds__(THREADS) eliminate_one(T *a, u64, u64 rows, u64, u32 *pivots, u64 first, u64 offset, u64 *info, u64 *,
                                                     u64) {
  __shared__ Claim claims[THREADS];
  Claim best{};
  await_previous_kernel();
  for (u32 i = threadIdx.x; i < rows; i += THREADS)
    if (const Claim claim = claim_of(a[i], i, i); claim.beats(best)) best = claim;
  claims[threadIdx.x] = best;
  __syncthreads();
  for (const Claim &claim : claims)
    if (claim.beats(best)) best = claim;
  const bool is_singular = magnitude(a[best.home]) == 0;
  if (threadIdx.x == 0) *pivots = first + best.home;
  if (threadIdx.x == 0 && is_singular && *info == 0) *info = offset + 1;
  const T inverse = is_singular ? T{} : reciprocal(a[best.home]);
  for (u32 i = threadIdx.x; i < rows; i += THREADS)
    if (i != best.home) a[i] = a[i] * inverse;
}

// Swaps row first + j with row pivots[j], for each j < count <= THREADS / 2 in turn. Each thread traces where one element comes from.
KERNEL void __launch_bounds__(THREADS) swap_rows(T *a, u64 stride, u64 cols, const u32 *pivots, u64 first, u64 count) {
  constexpr int HELD = 8;
  __shared__ u32 others[THREADS / 2];
  let_next_kernel_start(), await_previous_kernel();
  if (threadIdx.x < count) others[threadIdx.x] = pivots[threadIdx.x];
  __syncthreads();
  const u32 move = threadIdx.x, target = move >= 2 * count ? 0 : move < count ? first + move : others[move - count];
  u32 source = target;
#pragma unroll 8
  for (int j = count - 1; j >= 0; j--) {
    const u32 row = first + j, other = others[j];
    source = source == row ? other : source == other ? row : source;
  }
  const u64 left = (u64)blockIdx.x * HELD;
  const bool moves = move < 2 * count && source != target;
  T held[HELD];
#pragma unroll
  for (int h = 0; h < HELD; h++)
    if (moves && left + h < cols) held[h] = a[source + (left + h) * stride];
  __syncthreads();
#pragma unroll
  for (int h = 0; h < HELD; h++)
    if (moves && left + h < cols) a[target + (left + h) * stride] = held[h];
}
