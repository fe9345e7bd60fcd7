// y = Ax in each storage format, and the two ends of a halo exchange. src/formats describes the layouts.
// Every sum is taken in a fixed order, so every product repeats bit for bit.

constexpr int THREADS = 256;
constexpr u32 PADDING = 0xffff;

// N small numbers that are loaded together. They stay packed until they are used, or the load would be waited for at once.
template <class V, int N> struct alignas(N * sizeof(V)) Packed {
  u32 words[N * sizeof(V) / 4];
  INLINE u32 operator[](int i) const { return (V)(words[i * sizeof(V) / 4] >> i * sizeof(V) % 4 * 8); }
};
template <> struct Packed<u16, 1> {
  u16 only;
  INLINE u32 operator[](int) const { return only; }
};

// The last parameters of every product. With `targets`, each row is added to that element of y.
#define VECTORS const T *x, T *y, const u32 *__restrict__ targets
INLINE void put(T *y, const u32 *targets, u32 row, T sum) {
  if (targets) y[targets[row]] = y[targets[row]] + sum;
  else y[row] = sum;
}

// Where rows are long, a block first adds up each CHUNK of its terms, so that no thread has a long way to go alone.
constexpr u32 CHUNK = 16;

INLINE void sum_chunks(const T *terms, u32 count, T *chunks) {
  for (u32 chunk = threadIdx.x; chunk < count / CHUNK; chunk += blockDim.x) {
    T sum = {};
#pragma unroll
    for (u32 i = 0; i < CHUNK; i++) sum = sum + terms[chunk * CHUNK + (chunk + i) % CHUNK];  // each from another bank
    chunks[chunk] = sum;
  }
  __syncthreads();
}

INLINE T sum_range(const T *terms, u32 from, u32 to) {
  T sum = {};
#pragma unroll 1
  for (; from + 4 <= to; from += 4) sum = sum + ((terms[from] + terms[from + 1]) + (terms[from + 2] + terms[from + 3]));
#pragma unroll 1
  for (; from < to; from++) sum = sum + terms[from];
  return sum;
}

// Out of line, or the callers' unrolled loops would outgrow the instruction cache.
__device__ __attribute__((noinline)) T sum_long_row(const T *terms, const T *chunks, u32 from, u32 to) {
  const u32 first = (from + CHUNK - 1) / CHUNK, end = to / CHUNK;
  return sum_range(terms, from, first * CHUNK) + sum_range(chunks, first, end) + sum_range(terms, end * CHUNK, to);
}

INLINE T sum_row(const T *terms, const T *chunks, u32 from, u32 to) {
  return chunks && to - from >= 2 * CHUNK ? sum_long_row(terms, chunks, from, to) : sum_range(terms, from, to);
}

INLINE bool is_padding(T value) {
  const Real re = real_part(value);
  return sizeof(Real) == 4 ? __float_as_uint(re) == 1u << 31 : (u64)__double_as_longlong(re) == 1ull << 63;
}

KERNEL void __launch_bounds__(THREADS)
    diagonals(const int *__restrict__ offsets, u64 count, const Lanes *__restrict__ values, u64 rows, u64 width, VECTORS) {
  let_next_kernel_start();
  const u32 first_row = blockIdx.x * THREADS * LANES + threadIdx.x, last_column = width - 1;
  values += blockIdx.x * count * THREADS + threadIdx.x;
  T sums[LANES] = {};
  // Loading x whatever the value is keeps both loads in flight together. A negative column wraps, and is clamped.
  const auto element = [&](int d, int lane) { return x[min(first_row + (u32)offsets[d] + lane * THREADS, last_column)]; };
  if constexpr (LANES == 4) {
    // With four reads of x for each load of values, those must be asked for well ahead to keep the memory busy.
    constexpr int DEPTH = 7;
    Lanes ahead[DEPTH];
#pragma unroll
    for (int i = 0; i < DEPTH; i++)
      if (i < (int)count) ahead[i] = read_once(values + i * THREADS);
    await_previous_kernel();
    for (int first = 0; first < (int)count; first += DEPTH) {
      T elements[DEPTH][LANES];
#pragma unroll
      for (int i = 0; i < DEPTH * LANES; i++) elements[i / LANES][i % LANES] = element(min(first + i / LANES, (int)count - 1), i % LANES);
#pragma unroll
      for (int i = 0; i < DEPTH; i++) {
#pragma unroll
        for (int lane = 0; lane < LANES; lane++)
          if (first + i < (int)count && !is_padding(ahead[i].at[lane])) sums[lane] = sums[lane] + ahead[i].at[lane] * elements[i][lane];
        if (first + DEPTH + i < (int)count) ahead[i] = read_once(values + (first + DEPTH + i) * THREADS);
      }
    }
  } else {
    await_previous_kernel();
#pragma unroll 4
    for (int d = 0; d < (int)count; d++) {
      const Lanes a = values[d * THREADS];
#pragma unroll
      for (int lane = 0; lane < LANES; lane++) {
        const T used = element(d, lane);
        sums[lane] = sums[lane] + a.at[lane] * (is_padding(a.at[lane]) ? T{} : used);
      }
    }
  }
#pragma unroll
  for (int lane = 0; lane < LANES; lane++)
    if (first_row + lane * THREADS < rows) put(y, targets, first_row + lane * THREADS, sums[lane]);
}

KERNEL void __launch_bounds__(THREADS)
    slices(const u64 *__restrict__ starts, const u32 *__restrict__ bases, const Packed<u16, LANES> *__restrict__ offsets,
           const Lanes *__restrict__ values, u64 rows, VECTORS) {
  let_next_kernel_start();
  const u32 slice = blockIdx.x * (THREADS / TEAM) + threadIdx.x / TEAM, member = threadIdx.x % TEAM;
  const u32 first_row = slice * TEAM * LANES + member;
  if (first_row >= rows) return;
  const u64 first = starts[slice];
  const u32 steps = starts[slice + 1] - first;
  bases += first, offsets += first * TEAM + member, values += first * TEAM + member;
  T sums[LANES] = {};
  await_previous_kernel();
  constexpr int DEPTH = 4;  // steps in flight
  for (u32 step = 0; step < steps; step += DEPTH) {
    Lanes a[DEPTH];
    Packed<u16, LANES> offset[DEPTH];
    u32 base[DEPTH];
#pragma unroll
    for (int i = 0; i < DEPTH; i++)
      if (step + i < steps) {
        offset[i] = read_once(offsets + (u64)(step + i) * TEAM), base[i] = bases[step + i];
        a[i] = read_once(values + (u64)(step + i) * TEAM);
      }
    T element[DEPTH][LANES];
#pragma unroll
    for (int i = 0; i < DEPTH * LANES; i++) {
      const u32 at = offset[i / LANES][i % LANES];
      element[i / LANES][i % LANES] = step + i / LANES < steps && at != PADDING ? x[base[i / LANES] + at] : T{};
    }
#pragma unroll
    for (int i = 0; i < DEPTH * LANES; i++)
      if (step + i / LANES < steps) sums[i % LANES] = sums[i % LANES] + a[i / LANES].at[i % LANES] * element[i / LANES][i % LANES];
  }
#pragma unroll
  for (int lane = 0; lane < LANES; lane++)
    if (first_row + lane * TEAM < rows) put(y, targets, first_row + lane * TEAM, sums[lane]);
}

struct alignas(8) Panel {
  u32 first_row, rows, slots, has_long_rows, first_group, end_group;
};

// What one thread takes of a group, which is a team's part of a round.
constexpr int SHARE = 4;
template <class Offset> struct Columns {
  Packed<u32, SHARE> bases;
  Packed<Offset, SHARE> offsets;
};
struct Terms {
  Packed<u16, SHARE> slots;
  Lanes values[SHARE / LANES];
};
struct Elements {
  T at[SHARE];
};

#define PANEL_ARRAYS(Offset) \
  const Panel *__restrict__ panels, const Packed<u32, SHARE> *__restrict__ bases, \
      const Packed<Offset, SHARE> *__restrict__ offsets, const Packed<u16, SHARE> *__restrict__ slots, \
      const Lanes *__restrict__ values, const u16 *__restrict__ slot_ends

// No two entries of a round have the same slot, so the sums need a barrier between rounds and no atomics.
template <class Offset> INLINE void by_panels(PANEL_ARRAYS(Offset), VECTORS) {
  extern __shared__ Lanes room[];
  T *sums = (T *)room;
  let_next_kernel_start();
  const Panel panel = panels[blockIdx.x];
  const u32 teams = blockDim.x / TEAM, member = threadIdx.x % TEAM;
  const auto columns_of = [&](u64 group) {
    Columns<Offset> columns;
    if (group < panel.end_group) columns.offsets = read_once(offsets + group * TEAM + member), columns.bases = bases[group];
    return columns;
  };
  const auto terms_of = [&](u64 group) {
    Terms terms;
    if (group < panel.end_group) {
      terms.slots = read_once(slots + group * TEAM + member);
#pragma unroll
      for (int i = 0; i < SHARE / LANES; i++) terms.values[i] = read_once(values + (group * (SHARE / LANES) + i) * TEAM + member);
    }
    return terms;
  };
  const auto gather = [&](u32 group, const Columns<Offset> &columns) {
    Elements elements;
#pragma unroll
    for (int i = 0; i < SHARE; i++)
      if (group < panel.end_group) elements.at[i] = x[columns.bases[i] + columns.offsets[i]];
    return elements;
  };
  const auto add = [&](u32 group, const Terms &terms, const Elements &elements) {
    T sum[SHARE];
    __syncthreads();
    if (group >= panel.end_group) return;
#pragma unroll
    for (int i = 0; i < SHARE; i++)
      if (terms.slots[i] != PADDING) sum[i] = sums[terms.slots[i]];
#pragma unroll
    for (int i = 0; i < SHARE; i++)
      if (terms.slots[i] != PADDING) sums[terms.slots[i]] = sum[i] + terms.values[i / LANES].at[i % LANES] * elements.at[i];
  };

  const u32 team = threadIdx.x / TEAM;
  Columns<Offset> columns = columns_of(panel.first_group + team);
  Terms terms = terms_of(panel.first_group + team);
  for (u32 i = threadIdx.x; i < panel.slots; i += blockDim.x) sums[i] = T{};
  await_previous_kernel();
  for (u32 round = panel.first_group; round < panel.end_group; round += teams) {
    const u32 group = round + team;
    const Elements elements = gather(group, columns);
    columns = columns_of(group + teams);
    const Terms next = terms_of(group + teams);
    add(group, terms, elements);
    terms = next;
  }
  __syncthreads();
  T *chunks = panel.has_long_rows ? sums + panel.slots : nullptr;
  if (chunks) sum_chunks(sums, panel.slots, chunks);
  constexpr int DEPTH = 8;  // rows in flight
  slot_ends += panel.first_row;
  for (u32 first = threadIdx.x; first < panel.rows; first += DEPTH * blockDim.x) {
    u32 from[DEPTH], to[DEPTH];
#pragma unroll
    for (int i = 0; i < DEPTH; i++) {
      const u32 row = min(first + i * blockDim.x, panel.rows - 1);
      from[i] = row ? slot_ends[row - 1] : 0, to[i] = slot_ends[row];
    }
#pragma unroll
    for (int i = 0; i < DEPTH; i++) {
      if (first + i * blockDim.x >= panel.rows) break;
      put(y, targets, panel.first_row + first + i * blockDim.x, sum_row(sums, chunks, from[i], to[i]));
    }
  }
}

// Double complex has the registers for only half as many threads.
constexpr int PANEL_THREADS = sizeof(T) <= 8 ? 1024 : 512;

KERNEL void __launch_bounds__(PANEL_THREADS) near_panels(PANEL_ARRAYS(u8), VECTORS) {
  by_panels<u8>(panels, bases, offsets, slots, values, slot_ends, x, y, targets);
}

KERNEL void __launch_bounds__(PANEL_THREADS) far_panels(PANEL_ARRAYS(u16), VECTORS) {
  by_panels<u16>(panels, bases, offsets, slots, values, slot_ends, x, y, targets);
}

constexpr int TILE = 1024;

struct alignas(16) Tile {
  u64 first_entry;
  u32 entries, first_row, rows, piece, pieces, longest_row;
};

// A row that is too long for one tile. Whichever of its pieces finishes last adds them all up.
INLINE void by_pieces(Tile tile, T sum, T *partials, u32 *arrivals, T *y, const u32 *targets) {
  __shared__ bool is_last;
  const u32 first = blockIdx.x - tile.piece;
  sum = block_sum<THREADS>(sum);
  if (threadIdx.x == 0) {
    partials[blockIdx.x] = sum;
    __threadfence();
    is_last = atomicAdd(arrivals + first, 1u) == tile.pieces - 1;
    __threadfence();
  }
  __syncthreads();
  if (!is_last) return;
  sum = T{};
  for (u32 i = threadIdx.x; i < tile.pieces; i += THREADS) {
    const volatile Real *parts = (const volatile Real *)(partials + first + i);
    sum = sum + from_parts(parts[0], parts[COMPLEX]);
  }
  sum = block_sum<THREADS>(sum);
  if (threadIdx.x == 0) arrivals[first] = 0, put(y, targets, tile.first_row, sum);
}

// A block reads its tile's entries in order, whatever the rows' lengths, and then sums each row from shared memory.
KERNEL void __launch_bounds__(THREADS)
    rows(const Tile *__restrict__ tiles, const u16 *__restrict__ ends, const u32 *__restrict__ columns,
         const T *__restrict__ values, T *partials, u32 *arrivals, VECTORS) {
  constexpr int DEPTH = TILE / THREADS;
  __shared__ T products[TILE], chunks[TILE / CHUNK];
  __shared__ u16 row_ends[TILE];
  let_next_kernel_start();
  const Tile tile = tiles[blockIdx.x];
  u32 column[DEPTH];
  T product[DEPTH];
#pragma unroll
  for (int i = 0; i < DEPTH; i++) {
    const u32 k = threadIdx.x + i * THREADS;
    if (k < tile.entries) column[i] = read_once(columns + tile.first_entry + k), product[i] = read_once(values + tile.first_entry + k);
  }
  for (u32 row = threadIdx.x; row < tile.rows; row += THREADS) row_ends[row] = ends[tile.first_row + row];
  await_previous_kernel();
#pragma unroll
  for (int i = 0; i < DEPTH; i++) product[i] = threadIdx.x + i * THREADS < tile.entries ? product[i] * x[column[i]] : T{};
  if (tile.pieces > 1) return by_pieces(tile, (product[0] + product[1]) + (product[2] + product[3]), partials, arrivals, y, targets);
#pragma unroll
  for (int i = 0; i < DEPTH; i++) products[threadIdx.x + i * THREADS] = product[i];
  __syncthreads();
  const bool has_long_rows = tile.longest_row > 4 * CHUNK;
  if (has_long_rows) sum_chunks(products, tile.entries, chunks);
  for (u32 row = threadIdx.x; row < tile.rows; row += THREADS) {
    const u32 from = row ? row_ends[row - 1] : 0;
    put(y, targets, tile.first_row + row, sum_row(products, has_long_rows ? chunks : nullptr, from, row_ends[row]));
  }
}

KERNEL void gather(T *__restrict__ packed, const u32 *__restrict__ indices, u64 count, const T *__restrict__ whole, u64 length) {
  FOR_EACH(i, count) if (indices[i] < length) packed[i] = whole[indices[i]];
}

KERNEL void scatter_add(const T *__restrict__ packed, const u32 *__restrict__ indices, u64 count, T *__restrict__ whole, u64 length) {
  FOR_EACH(i, count) if (indices[i] < length) whole[indices[i]] = whole[indices[i]] + packed[i];
}
