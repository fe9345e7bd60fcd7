// LU with partial pivoting of a few columns.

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

// Divides by a pivot. The reciprocal of a subnormal one would overflow, so both sides are scaled first. Zero gives zero.
struct Divisor {
  Real boost;
  T inverse;

  INLINE Divisor(T pivot) : boost(magnitude(pivot) < (sizeof(Real) == 4 ? Real(1e-30) : Real(1e-290)) ? 0x1p60 : 1) {
    inverse = magnitude(pivot) == 0 ? T{} : reciprocal(pivot * boost);
  }

  INLINE T divide(T value) const { return value * boost * inverse; }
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
  static constexpr int HEAD = 16, SLOT = HEAD + WIDTH * sizeof(T) / 4, PREFETCHED = ROWS == 1 ? 4 : 2, REST = (STRIPS - 1) * WIDTH;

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
      const Divisor divisor(pivot.row[0]);
#pragma unroll
      for (int r = 0; r < ROWS; r++) {
        factors[r] = divisor.divide(lead[r]);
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

  // These two subtract L U from the `count` columns right of a strip. They start with the barrier that U needs.
  INLINE void subtract_by_threads(int first, int count) {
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
  }

  // A team's rows are dealt anew, as `team_product` wants them: each member has every eighth.
  INLINE void subtract_by_teams(int first, int count) {
    constexpr int STEP = 8, HELD = ROWS * TEAM / STEP;
    const int group = MEMBER / 4, quarter = MEMBER % 4;
    T *const strip = a + (top - MEMBER + group) + first * stride;
    u32 are_open[ROWS];
#pragma unroll
    for (int r = 0; r < ROWS; r++) are_open[r] = team_votes(place[r] != DONE) >> group;
    const auto has = [&](int h, int column) { return are_open[h / 4] >> h % 4 * STEP & 1 && column < WIDTH + count; };
    const auto at = [&](int h, int column) -> T & { return strip[h / 4 * THREADS + h % 4 * STEP + column * stride]; };
    T lower[WIDTH / STEP][HELD / 2][2][2], next[HELD / 2][2][2];
    const auto fetch = [&](T(&to)[HELD / 2][2][2], int column, int apart) {
#pragma unroll
      for (int k = 0; k < 2 * HELD; k++) to[k / 4][k / 2 % 2][k % 2] = has(k / 2, column + k % 2 * apart) ? at(k / 2, column + k % 2 * apart) : T{};
    };
#pragma unroll
    for (int k = 0; k < WIDTH; k += STEP) fetch(lower[k / STEP], k + quarter, 4);
    fetch(next, WIDTH + 2 * quarter, 1);
    __syncthreads();
#pragma unroll 1
    for (int start = 0; start < count; start += STEP) {
      const int column = WIDTH + start + 2 * quarter;
      T values[HELD / 2][2][2];
#pragma unroll
      for (int k = 0; k < 2 * HELD; k++) values[k / 4][k / 2 % 2][k % 2] = next[k / 4][k / 2 % 2][k % 2];
      fetch(next, column + STEP, 1);
#pragma unroll
      for (int k = 0; k < WIDTH; k += STEP) {
        const T *const above = shared.upper[min(start + group, count - 1)] + k + quarter;
#pragma unroll
        for (int pair = 0; pair < HELD / 2; pair++) team_product(values[pair], lower[k / STEP][pair], T{} - above[0], T{} - above[4]);
      }
#pragma unroll
      for (int k = 0; k < 2 * HELD; k++)
        if (has(k / 2, column + k % 2)) at(k / 2, column + k % 2) = values[k / 4][k / 2 % 2][k % 2];
    }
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
    if constexpr (HAS_TEAM_PRODUCT && WIDTH > 8) subtract_by_teams(first, count);
    else subtract_by_threads(first, count);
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

ELIMINATION(eliminate_short, WIDEST, 1)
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
  const Divisor divisor(a[best.home]);
  for (u32 i = threadIdx.x; i < rows; i += THREADS)
    if (i != best.home) a[i] = divisor.divide(a[i]);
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
