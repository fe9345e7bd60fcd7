// Panel factorizations and triangular solves: the work that is too serial for BLAS.
//
// Blocks of one launch talk through `signals`. Each word has a tag above 32 bits of payload, so it says for itself whether
// it has arrived, and nothing needs clearing between launches. Tags only grow. Word 0 hands out tasks.

constexpr int THREADS = 256;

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

template <class V> union Words {
  V value;
  u32 word[sizeof(V) / 4];
};

template <class V> INLINE void send(u64 *slot, V value, u32 tag) {
  const Words<V> it{value};
#pragma unroll
  for (int w = 0; w < sizeof(V) / 4; w++) ((volatile u64 *)slot)[w] = (u64)tag << 32 | it.word[w];
}

template <class V> INLINE V receive(const u64 *slot, u32 tag, bool can_rest = false) {
  for (Words<V> it;;) {
    bool has_arrived = true;
#pragma unroll
    for (int w = 0; w < sizeof(V) / 4; w++) {
      const u64 word = ((const volatile u64 *)slot)[w];
      has_arrived &= word >> 32 == tag, it.word[w] = (u32)word;
    }
    if (has_arrived) return it.value;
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

// ---- Factorizations without pivoting, and solves, as a graph of tasks on squares

constexpr int SIDE = 32, OWNED = SIDE * SIDE / THREADS;
typedef T Square[SIDE][SIDE + 1];

// How many squares are finished in each row of squares, or with no counters, all.
struct Progress {
  u64 *counters;
  u32 tag;

  INLINE void wait(u32 row, u32 count) const {
    while (counters && ((volatile u64 *)counters)[row] < ((u64)tag << 32 | count)) {}
  }

  INLINE void announce(u32 row, u32 count) const {
    __syncthreads();
    if (threadIdx.x == 0) __threadfence(), send(counters + row, count, tag);
  }
};

struct Sized {
  View view;
  u32 rows, cols;

  INLINE Sized transposed(bool conjugates) const { return {view.transposed(conjugates), cols, rows}; }

  // Calls `visit` for this thread's share of a square, with neighbouring threads on neighbouring memory.
  template <class Visit> INLINE void each(u32 row, u32 column, Visit visit) const {
#pragma unroll
    for (int q = 0; q < OWNED; q++) {
      const int x = threadIdx.x % SIDE, y = threadIdx.x / SIDE * OWNED + q;
      const int r = view.runs_down() ? x : y, c = view.runs_down() ? y : x;
      visit(q, r, c, row * SIDE + r, column * SIDE + c, row * SIDE + r < rows && column * SIDE + c < cols);
    }
  }

  INLINE void fetch(u32 row, u32 column, T (&held)[OWNED]) const {
    each(row, column, [&](int q, int, int, u32 i, u32 j, bool is_inside) { held[q] = is_inside ? view.value(i, j) : T{}; });
  }

  INLINE void stage(const T (&held)[OWNED], Square &square) const {
    each(0, 0, [&](int q, int r, int c, u32, u32, bool) { square[c][r] = held[q]; });
  }

  INLINE void store(u32 row, u32 column, const Square &square, bool is_lower) const {
    each(row, column, [&](int, int r, int c, u32 i, u32 j, bool is_inside) {
      if (is_inside && (!is_lower || r >= c)) view(i, j) = square[c][r];
    });
  }
};

// A thread has OWNED neighbours of one row of its task's square.
#define MY_ROW ((int)threadIdx.x % SIDE)
#define MY_COLUMN ((int)threadIdx.x / SIDE * OWNED)

// own = X(row, column) - Σ X(row, k) U(k, column), for k below `steps`.
INLINE void update_square(Sized x, Progress of_x, Sized upper, Progress of_upper, u32 row, u32 column, u32 steps,
                          T (&own)[OWNED], Square &left, Square &right) {
  T held[2][OWNED], sums[OWNED] = {};
  x.fetch(row, column, held[0]), x.stage(held[0], left);
  __syncthreads();
#pragma unroll
  for (int q = 0; q < OWNED; q++) own[q] = left[MY_COLUMN + q][MY_ROW];
  for (u32 k = 0; k < steps; k++) {
    if (threadIdx.x == 0) of_x.wait(row, k + 1), __threadfence();
    if (threadIdx.x == THREADS - 1) of_upper.wait(column, k + 1), __threadfence();
    __syncthreads();
    x.fetch(row, k, held[0]), upper.fetch(k, column, held[1]);
    x.stage(held[0], left), upper.stage(held[1], right);
    __syncthreads();
#pragma unroll
    for (int l = 0; l < SIDE; l++)
#pragma unroll
      for (int q = 0; q < OWNED; q++) sums[q] = sums[q] + left[l][MY_ROW] * right[MY_COLUMN + q][l];
  }
#pragma unroll
  for (int q = 0; q < OWNED; q++) own[q] = own[q] - sums[q];
}

// Finishes a square of X, where X U is what the matrix held.
INLINE void solve_square(Sized x, Progress of_x, Sized upper, Progress of_upper, Progress of_diagonal, bool is_unit, u32 row,
                         u32 column, Square &left, Square &right) {
  T own[OWNED], held[OWNED], inverses[OWNED];
  update_square(x, of_x, upper, of_upper, row, column, column, own, left, right);
  if (threadIdx.x == 0) of_diagonal.wait(column, column + 1), __threadfence();
  __syncthreads();
  upper.fetch(column, column, held), upper.stage(held, right);
  __syncthreads();
#pragma unroll
  for (int q = 0; q < OWNED; q++) inverses[q] = is_unit ? from_parts(1, 0) : reciprocal(right[MY_COLUMN + q][MY_COLUMN + q]);
#pragma unroll 1
  for (int first = 0; first < SIDE; first += OWNED) {
    if (first == MY_COLUMN)
#pragma unroll
      for (int q = 0; q < OWNED; q++) {
        left[first + q][MY_ROW] = own[q] = own[q] * inverses[q];
#pragma unroll
        for (int later = q + 1; later < OWNED; later++) own[later] = own[later] - own[q] * right[first + later][first + q];
      }
    __syncthreads();
    if (first < MY_COLUMN)
#pragma unroll
      for (int l = 0; l < OWNED; l++)
#pragma unroll
        for (int q = 0; q < OWNED; q++) own[q] = own[q] - left[first + l][MY_ROW] * right[MY_COLUMN + q][first + l];
  }
  x.store(row, column, left, false);
  of_x.announce(row, column + 1);
}

// Factors the diagonal square in `own`, of which `order` columns exist, into `columns`. A column is scaled only at the end,
// so that a step needs one barrier. Returns the first bad pivot, counted from 1.
template <bool IS_CHOLESKY> INLINE int factor_square(T (&own)[OWNED], int order, double *signs, Square &columns, Square &rows) {
  int bad = 0;
  __syncthreads();
#pragma unroll 1
  for (int first = 0; first < order; first += OWNED)
#pragma unroll
    for (int step = 0; step < OWNED; step++) {
      const int k = first + step;
      if (k >= order) break;
      if (!IS_CHOLESKY && signs && MY_ROW == k && MY_COLUMN == first) {
        const Real sign = real_part(own[step]) < 0 ? 1 : -1;
        signs[k] = sign, own[step] = own[step] - from_parts(sign, 0);
      }
      if (MY_COLUMN == first) columns[k][MY_ROW] = own[step];
      if (!IS_CHOLESKY && MY_ROW == k)
#pragma unroll
        for (int q = 0; q < OWNED; q++) rows[k][MY_COLUMN + q] = own[q];
      __syncthreads();
      const T pivot = columns[k][k];
      if (!bad && (IS_CHOLESKY ? !(real_part(pivot) > 0) : magnitude(pivot) == 0)) bad = k + 1;
      const T factor = IS_CHOLESKY ? columns[k][MY_ROW] * (1 / real_part(pivot)) : columns[k][MY_ROW] * reciprocal(pivot);
#pragma unroll
      for (int q = 0; q < OWNED; q++) {
        const T above = IS_CHOLESKY ? conjugate(columns[k][MY_COLUMN + q]) : rows[k][MY_COLUMN + q];
        if (MY_ROW > k && MY_COLUMN + q > k) own[q] = own[q] - factor * above;
      }
    }
#pragma unroll
  for (int q = 0; q < OWNED; q++) {
    const int k = MY_COLUMN + q;
    const T pivot = columns[k][k];
    if (IS_CHOLESKY) {
      const Real root = sqrt(real_part(pivot));
      own[q] = MY_ROW == k ? from_parts(root, 0) : own[q] * (1 / root);
    } else if (MY_ROW > k) {
      own[q] = own[q] * reciprocal(pivot);
    }
  }
  __syncthreads();
#pragma unroll
  for (int q = 0; q < OWNED; q++) columns[MY_COLUMN + q][MY_ROW] = own[q];
  __syncthreads();
  return bad;
}

INLINE u32 squares_in(u64 length) { return (length + SIDE - 1) / SIDE; }

// Factors a panel with rows >= cols. Step k has the diagonal square, then in turn those below it and, for LU, right of it.
KERNEL void __launch_bounds__(THREADS) factor(T *data, Layout layout, u64 rows, u64 cols, u64 is_lu, double *signs, u64 offset,
                                              u64 *info, u64 *signals, u64 tag) {
  __shared__ Square left, right;
  const Sized a{{data, layout}, (u32)rows, (u32)cols};
  const u32 down = squares_in(rows), across = squares_in(cols);
  const bool is_cholesky = !is_lu;
  const Progress of_rows{signals + 1, (u32)tag}, of_columns{signals + 1 + (is_cholesky ? 0 : down), (u32)tag};
  const Sized upper = is_cholesky ? a.transposed(true) : a;
  const u32 tasks = down * across - (is_cholesky ? across * (across - 1) / 2 : 0);
  for (u32 task; (task = next_task(signals, tasks + gridDim.x)) < tasks;) {
    u32 k = 0, beside;
    for (;; k++) {
      beside = is_cholesky ? 0 : across - 1 - k;
      if (task < down - k + beside) break;
      task -= down - k + beside;
    }
    if (task > 0) {
      const bool is_paired = task <= 2 * beside, is_above = is_paired && task % 2 == 0;
      const u32 row = k + (is_paired ? (task + 1) / 2 : task - beside);
      // A square above the diagonal is one below it in the transpose, where the triangle has a unit diagonal.
      const Sized x = is_above ? a.transposed(false) : a;
      solve_square(x, is_above ? of_columns : of_rows, is_above ? x : upper, is_above ? of_rows : of_columns, of_rows, is_above,
                   row, k, left, right);
      continue;
    }
    T own[OWNED];
    update_square(a, of_rows, upper, of_columns, k, k, k, own, left, right);
    const int order = min(SIDE, (int)cols - (int)k * SIDE);
    const int bad = is_cholesky ? factor_square<true>(own, order, nullptr, left, right)
                                : factor_square<false>(own, order, signs ? signs + k * SIDE : nullptr, left, right);
    if (bad && threadIdx.x == 0) atomicCAS(info, 0ull, offset + k * SIDE + bad);
    a.store(k, k, left, is_cholesky);
    of_rows.announce(k, k + 1);
  }
}

// Overwrites the `count` rows of X with X U⁻¹, in one launch. It suits a problem too small to fill the GPU with products.
KERNEL void __launch_bounds__(THREADS) solve_squares(T *triangle, Layout of_upper, u64 is_unit, u64 n, T *vectors, Layout of_x,
                                                     u64 count, u64 *signals, u64 tag) {
  __shared__ Square left, right;
  const Sized upper{{triangle, of_upper}, (u32)n, (u32)n}, x{{vectors, of_x}, (u32)count, (u32)n};
  const u32 down = squares_in(count), tasks = down * squares_in(n);
  const Progress of_rows{signals + 1, (u32)tag}, finished{};
  for (u32 task; (task = next_task(signals, tasks + gridDim.x)) < tasks;)
    solve_square(x, of_rows, upper, finished, finished, is_unit, task % down, task / down, left, right);
}

// ---- Triangular solves with very many vectors, and with one

constexpr int ORDER = sizeof(T) <= 8 ? 64 : 32, SOLVERS = 128, PIECE = COMPLEX ? 16 : 32;

// The same as solve_squares, for n <= ORDER. Each thread takes one vector, a piece at a time in registers.
KERNEL void __launch_bounds__(SOLVERS) solve_many(T *triangle, Layout of_upper, u64 is_unit, u64 n, T *b, Layout of_x, u64 count) {
  __shared__ T rows[ORDER][ORDER];
  const View upper{triangle, of_upper};
#pragma unroll 16
  for (int k = threadIdx.x; k < ORDER * ORDER; k += SOLVERS) {
    const int i = k / ORDER, j = k % ORDER;
    rows[i][j] = j < (int)n && i <= j ? upper.value(i, j) : T{};
  }
  __syncthreads();
  if (threadIdx.x < n) {
    T &pivot = rows[threadIdx.x][threadIdx.x];
    pivot = is_unit ? from_parts(1, 0) : reciprocal(pivot);
  }
  __syncthreads();
  const i64 vector = (i64)blockIdx.x * SOLVERS + threadIdx.x, along = of_x.across;
  if (vector >= (i64)count) return;
  b += of_x.first + vector * of_x.down;
#pragma unroll 1
  for (int top = 0; top < (int)n; top += PIECE) {
    T x[PIECE];
#pragma unroll
    for (int i = 0; i < PIECE; i++) x[i] = top + i < (int)n ? b[(top + i) * along] : T{};
#pragma unroll 8
    for (int j = 0; j < top; j++) {
      const T known = b[j * along];
#pragma unroll
      for (int i = 0; i < PIECE; i++) x[i] = x[i] - rows[j][top + i] * known;
    }
#pragma unroll
    for (int j = 0; j < PIECE; j++) {
      x[j] = x[j] * rows[top + j][top + j];
      if (top + j < (int)n) b[(top + j) * along] = x[j];
#pragma unroll
      for (int i = j + 1; i < PIECE; i++) x[i] = x[i] - rows[top + j][top + i] * x[j];
    }
  }
}

// The same for one vector. A block finds ORDER unknowns, and reads its columns of U while the earlier ones are found.
KERNEL void __launch_bounds__(THREADS) solve_one(T *triangle, Layout of_upper, u64 is_unit, u64 n, T *b, Layout of_x, u64 *signals,
                                                 u64 tag) {
  constexpr int GROUPS = THREADS / ORDER, SHARE = ORDER / GROUPS, AT_ONCE = 4, WORDS = sizeof(T) / 4;
  __shared__ T rows[ORDER][ORDER + 1], known[ORDER], sums[GROUPS][ORDER], inverses[ORDER];
  const View upper{triangle, of_upper}, x{b, of_x};
  const int block = next_task(signals, gridDim.x), lane = threadIdx.x % ORDER, group = threadIdx.x / ORDER;
  const i64 unknown = (i64)block * ORDER + lane;
  T sum = group == 0 && unknown < (i64)n ? x(0, unknown) : T{}, held[SHARE];
  for (int k = 0; k <= block; k++) {
    T next[SHARE];
#pragma unroll
    for (int s = 0; s < SHARE; s++) {
      const int y = group * SHARE + s;
      const i64 i = (i64)k * ORDER + (upper.runs_down() ? lane : y), j = (i64)block * ORDER + (upper.runs_down() ? y : lane);
      next[s] = j < (i64)n && i <= j ? upper.value(i, j) : T{};
    }
    // The diagonal square is made ready before the last wait. Only the next few blocks poll flat out.
    const bool waits_first = k > 0 && k < block;
    if (waits_first && group == 0) known[lane] = receive<T>(signals + 1 + ((k - 1) * ORDER + lane) * WORDS, tag, block > k + 3);
#pragma unroll
    for (int s = 0; s < SHARE; s++) (upper.runs_down() ? rows[lane][group * SHARE + s] : rows[group * SHARE + s][lane]) = next[s];
    __syncthreads();
    if (k == block) {
      if (group == 0) {
        inverses[lane] = is_unit || unknown >= (i64)n ? from_parts(1, 0) : reciprocal(rows[lane][lane]);
        if (k > 0) known[lane] = receive<T>(signals + 1 + ((k - 1) * ORDER + lane) * WORDS, tag);
      }
      __syncthreads();
    }
    T terms{};
#pragma unroll
    for (int s = 0; s < SHARE; s++) {
      if (k > 0) terms = terms + held[s] * known[group * SHARE + s];
      if (k < block) held[s] = rows[group * SHARE + s][lane];
    }
    sums[group][lane] = sum = sum - terms;
    __syncthreads();
  }
#pragma unroll
  for (int other = 1; other < GROUPS; other++) sum = sum + sums[other][lane];
#pragma unroll
  for (int first = 0; first < ORDER; first += AT_ONCE) {
    if (group == 0 && lane / AT_ONCE == first / AT_ONCE) known[lane] = sum;
    __syncthreads();
    if (group != 0 || lane < first) continue;
    T found[AT_ONCE];
#pragma unroll
    for (int q = 0; q < AT_ONCE; q++) {
      found[q] = known[first + q];
#pragma unroll
      for (int earlier = 0; earlier < q; earlier++) found[q] = found[q] - found[earlier] * rows[first + earlier][first + q];
      found[q] = found[q] * inverses[first + q];
      if (lane >= first + q) sum = lane == first + q ? found[q] : sum - found[q] * rows[first + q][lane];
    }
  }
  if (group != 0 || unknown >= (i64)n) return;
  send(signals + 1 + unknown * WORDS, sum, tag);
  x(0, unknown) = sum;
}

// ---- LU with partial pivoting

// A row's claim to be the pivot: the larger magnitude wins, and then the earlier place. The default is no claim.
struct Claim {
  u32 high, low, precedence;

  INLINE u64 rest() const { return (u64)low << 32 | precedence; }
  INLINE bool beats(Claim other) const { return high > other.high || (high == other.high && rest() > other.rest()); }
};

INLINE Claim claim_of(T value, u32 place) {
  const u64 bits = __double_as_longlong(magnitude(value)) & ~(1ull << 63);
  return {(u32)(bits >> 32), (u32)bits, ~place};
}

// Shared memory that starts as zero, for one contest.
struct Contest {
  u64 rest;
  u32 high;

  // Called by every thread of the block: whether its claim is the best.
  INLINE bool is_won_by(Claim claim) {
    raise_together(&high, claim.high);
    __syncthreads();
    const bool is_close = claim.precedence != 0 && claim.high == high;
    if (is_close && claim.rest() > *(volatile u64 *)&rest) atomicMax(&rest, claim.rest());
    __syncthreads();
    return is_close && claim.rest() == rest;
  }
};

// Eliminates `width` <= WIDTH columns. Each thread keeps ROWS rows in registers, and shifts them left as it goes, so that the
// loop need not be unrolled. Rows are written where they lay, and `swap_rows` moves them. All blocks must run at once.
template <int WIDTH, int ROWS> INLINE void eliminate(T *a, u64 stride, u32 rows, int width, u32 *pivots, u32 first, u64 offset,
                                                     u64 *info, u64 *signals, u32 tag) {
  constexpr int WORDS = sizeof(T) / 4, CLAIM_WORDS = 4, SLOT = CLAIM_WORDS + WIDTH * WORDS;
  constexpr u32 DONE = ~0u;
  __shared__ Contest contests[2 * WIDTH];
  __shared__ alignas(16) T offered[WIDTH], pivot_row[WIDTH];
  __shared__ u32 winner;
  if (threadIdx.x < 2 * WIDTH) contests[threadIdx.x] = {};
  const u32 top = blockIdx.x * ROWS * THREADS + threadIdx.x;
  T x[ROWS][WIDTH];
  u32 place[ROWS];
#pragma unroll
  for (int r = 0; r < ROWS; r++) {
    place[r] = top + r * THREADS < rows ? top + r * THREADS : DONE;
#pragma unroll
    for (int c = 0; c < WIDTH; c++) x[r][c] = place[r] != DONE && c < width ? a[top + r * THREADS + c * stride] : T{};
  }
  __syncthreads();
#pragma unroll 1
  for (int j = 0; j < width; j++, tag++) {
    // A block offers its best row. It can be only one column ahead of another, so two sets of slots are enough.
    u64 *const slots = signals + CLAIM_WORDS + j % 2 * gridDim.x * SLOT, *const mine = slots + blockIdx.x * SLOT;
    Claim best{};
#pragma unroll
    for (int r = 0; r < ROWS; r++)
      if (place[r] != DONE && claim_of(x[r][0], place[r]).beats(best)) best = claim_of(x[r][0], place[r]);
    const bool offers = contests[2 * j].is_won_by(best);
    if (offers || (threadIdx.x == 0 && contests[2 * j].rest == 0)) send(mine, best, tag);
#pragma unroll
    for (int r = 0; r < ROWS; r++)
      if (offers && place[r] == ~best.precedence)
#pragma unroll
        for (int c = 0; c < WIDTH; c++) offered[c] = x[r][c];
    __syncthreads();
    const int sender = THREADS - 1 - threadIdx.x;
    if (sender < WIDTH) send(mine + CLAIM_WORDS + sender * WORDS, offered[sender], tag);

    const Claim heard = threadIdx.x < gridDim.x ? receive<Claim>(slots + threadIdx.x * SLOT, tag) : Claim{};
    if (contests[2 * j + 1].is_won_by(heard)) winner = threadIdx.x;
    __syncthreads();
    const u32 chosen = ~(u32)contests[2 * j + 1].rest;
    if (threadIdx.x < WIDTH) pivot_row[threadIdx.x] = receive<T>(slots + winner * SLOT + CLAIM_WORDS + threadIdx.x * WORDS, tag);
    __syncthreads();

    const bool is_singular = magnitude(pivot_row[0]) == 0;
    const T inverse = is_singular ? T{} : reciprocal(pivot_row[0]);
    if (blockIdx.x == 0 && threadIdx.x == THREADS - 1) {
      pivots[j] = first + chosen;
      if (is_singular && *info == 0) *info = offset + j + 1;
    }
#pragma unroll
    for (int r = 0; r < ROWS; r++) {
      T *const home = a + top + r * THREADS + j * stride;
      const T factor = x[r][0] * inverse;
      if (place[r] == chosen) {
        place[r] = DONE, winner = top + r * THREADS;
      } else if (place[r] != DONE) {
        *home = factor;
        if (place[r] == j) place[r] = chosen;
      }
#pragma unroll
      for (int c = 1; c < WIDTH; c++) x[r][c - 1] = x[r][c] - factor * pivot_row[c];
    }
    // The row of U goes into the pivot's home, which only the block that offered it knows.
    const bool is_ours = chosen == ~(u32)contests[2 * j].rest;
    if (is_ours) __syncthreads();
    if (is_ours && sender < width - j) a[winner + (j + sender) * stride] = pivot_row[sender];
  }
}

constexpr int WIDEST = sizeof(T) <= 8 ? 32 : 16, FEWEST_ROWS = 2;

KERNEL void __launch_bounds__(THREADS, 1) eliminate_wide(T *a, u64 stride, u64 rows, u64 width, u32 *pivots, u64 first, u64 offset,
                                                         u64 *info, u64 *signals, u64 tag) {
  eliminate<WIDEST, FEWEST_ROWS>(a, stride, rows, width, pivots, first, offset, info, signals, tag);
}

KERNEL void __launch_bounds__(THREADS, 1) eliminate_tall(T *a, u64 stride, u64 rows, u64 width, u32 *pivots, u64 first, u64 offset,
                                                         u64 *info, u64 *signals, u64 tag) {
  eliminate<WIDEST / 4, 4 * FEWEST_ROWS>(a, stride, rows, width, pivots, first, offset, info, signals, tag);
}

// The same for one column that is too tall for registers, in one block.
KERNEL void __launch_bounds__(THREADS) eliminate_one(T *a, u64, u64 rows, u64, u32 *pivots, u64 first, u64 offset, u64 *info, u64 *,
                                                     u64) {
  __shared__ Contest contest;
  if (threadIdx.x == 0) contest = {};
  Claim best{};
  for (u32 i = threadIdx.x; i < rows; i += THREADS)
    if (claim_of(a[i], i).beats(best)) best = claim_of(a[i], i);
  __syncthreads();
  if (contest.is_won_by(best)) *pivots = first + ~best.precedence;
  const u32 chosen = ~(u32)contest.rest;
  if (magnitude(a[chosen]) == 0) {
    if (threadIdx.x == 0 && *info == 0) *info = offset + 1;
    return;
  }
  const T inverse = reciprocal(a[chosen]);
  for (u32 i = threadIdx.x; i < rows; i += THREADS)
    if (i != chosen) a[i] = a[i] * inverse;
}

// Swaps row first + j with row pivots[j], for each j < count <= WIDEST in turn. Each thread traces where one element comes from.
KERNEL void __launch_bounds__(THREADS) swap_rows(T *a, u64 stride, u64 cols, const u32 *pivots, u64 first, u64 count) {
  constexpr int MOVES = 64, GROUPS = THREADS / MOVES, HELD = 4;
  __shared__ u32 others[WIDEST];
  if (threadIdx.x < count) others[threadIdx.x] = pivots[threadIdx.x];
  __syncthreads();
  const u32 move = threadIdx.x % MOVES, target = move >= 2 * count ? 0 : move < count ? first + move : others[move - count];
  u32 source = target;
  for (int j = count - 1; j >= 0; j--) source = source == first + j ? others[j] : source == others[j] ? first + j : source;
  const u64 left = ((u64)blockIdx.x * GROUPS + threadIdx.x / MOVES) * HELD;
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
