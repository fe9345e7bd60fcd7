// y = Ax in each storage format, and the two ends of a halo exchange. src/formats describes the layouts.

constexpr int THREADS = 256;

INLINE bool is_padding(T value) {
  const Real re = real_part(value);
  return sizeof(Real) == 4 ? __float_as_uint(re) == 1u << 31 : (u64)__double_as_longlong(re) == 1ull << 63;
}

KERNEL void __launch_bounds__(THREADS)
    diagonals(const int *__restrict__ offsets, u64 count, const Lanes *__restrict__ values, const T *__restrict__ x,
              u64 width, T *__restrict__ y, u64 rows) {
  const u32 first_row = blockIdx.x * THREADS * LANES + threadIdx.x, last_column = width - 1;
  values += blockIdx.x * count * THREADS + threadIdx.x;
  T sums[LANES] = {};
#pragma unroll 4
  for (int d = 0; d < (int)count; d++) {
    const Lanes a = values[d * THREADS];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) {
      // Loading x whatever the value is keeps both loads in flight together. A negative column wraps, and is clamped.
      const T element = x[min(first_row + lane * THREADS + (u32)offsets[d], last_column)];
      sums[lane] = sums[lane] + a.at[lane] * (is_padding(a.at[lane]) ? T{} : element);
    }
  }
#pragma unroll
  for (int lane = 0; lane < LANES; lane++)
    if (first_row + lane * THREADS < rows) y[first_row + lane * THREADS] = sums[lane];
}

constexpr int PANEL_THREADS = 1024;

struct Segment {
  u64 first_entry, first_column;
};

KERNEL void __launch_bounds__(PANEL_THREADS, 2)
    panels(u64 height, const u64 *__restrict__ first_segments, const Segment *__restrict__ segments,
           const u32 *__restrict__ places, const T *__restrict__ values, const T *__restrict__ x, T *__restrict__ y,
           u64 rows) {
  constexpr int DEPTH = sizeof(T) <= 8 ? 4 : 2;  // entries in flight for each thread
  extern __shared__ Lanes room[];
  T *sums = (T *)room;
  const u64 first_row = blockIdx.x * height;
  const u32 own_rows = rows - first_row < height ? rows - first_row : height;
  for (u32 i = threadIdx.x; i < own_rows; i += PANEL_THREADS) sums[i] = T{};
  __syncthreads();
  for (u32 s = first_segments[blockIdx.x]; s < first_segments[blockIdx.x + 1]; s++) {
    const u64 first = segments[s].first_entry;
    const u32 count = segments[s + 1].first_entry - first;
    const T *window = x + segments[s].first_column;
    for (u32 k = threadIdx.x; k < count; k += DEPTH * PANEL_THREADS) {
      u32 place[DEPTH];
      T product[DEPTH];
#pragma unroll
      for (int i = 0; i < DEPTH; i++) {
        const u64 entry = first + min(k + i * PANEL_THREADS, count - 1);
        place[i] = places[entry], product[i] = values[entry];
      }
#pragma unroll
      for (int i = 0; i < DEPTH; i++) product[i] = product[i] * window[place[i] >> 16];
#pragma unroll
      for (int i = 0; i < DEPTH; i++)
        if (k + i * PANEL_THREADS < count) atomic_add(&sums[place[i] & 0xffff], product[i]);
    }
  }
  __syncthreads();
  for (u32 i = threadIdx.x; i < own_rows; i += PANEL_THREADS) y[first_row + i] = sums[i];
}

constexpr int TILE = 1024;

// A block reads its tile's entries in order, whatever the rows' lengths, and then sums each row from shared memory.
KERNEL void __launch_bounds__(THREADS)
    rows(const u32 *__restrict__ tiles, const u64 *__restrict__ starts, const u32 *__restrict__ columns,
         const T *__restrict__ values, const T *__restrict__ x, T *__restrict__ y) {
  __shared__ T products[TILE], partial[THREADS];
  const u32 first_row = tiles[blockIdx.x], own_rows = tiles[blockIdx.x + 1] - first_row;
  const u64 first = starts[first_row];
  const u32 count = starts[first_row + own_rows] - first;
  columns += first, values += first;
  if (count > TILE) {
    T sum = {};
#pragma unroll 8
    for (u32 k = threadIdx.x; k < count; k += THREADS) sum = sum + values[k] * x[columns[k]];
    sum = block_sum<THREADS>(sum);
    if (threadIdx.x == 0) y[first_row] = sum;
    return;
  }
  if (count > 0) {
    T product[TILE / THREADS];
#pragma unroll
    for (int i = 0; i < TILE / THREADS; i++) {
      const u32 k = min(threadIdx.x + i * THREADS, count - 1);
      product[i] = values[k] * x[columns[k]];
    }
#pragma unroll
    for (int i = 0; i < TILE / THREADS; i++) products[threadIdx.x + i * THREADS] = product[i];
  }
  __syncthreads();
  // A team of 2^shift threads sums each row.
  u32 shift = 0;
  while (shift < 4 && (own_rows << (shift + 1)) <= THREADS) shift++;
  const u32 team = 1 << shift, member = threadIdx.x & (team - 1);
  for (u32 row = threadIdx.x >> shift; row < own_rows; row += THREADS) {
    T sum = {};
    const u32 end = starts[first_row + row + 1] - first;
    for (u32 k = starts[first_row + row] - first + member; k < end; k += team) sum = sum + products[k];
    if (team == 1) y[first_row + row] = sum;
    else partial[threadIdx.x] = sum;
  }
  if (team == 1) return;
  __syncthreads();
  if (threadIdx.x < own_rows) {
    T sum = {};
    for (u32 i = 0; i < team; i++) sum = sum + partial[(threadIdx.x << shift) + i];
    y[first_row + threadIdx.x] = sum;
  }
}

KERNEL void gather(T *__restrict__ packed, const u32 *__restrict__ indices, u64 count, const T *__restrict__ whole, u64 length) {
  FOR_EACH(i, count) if (indices[i] < length) packed[i] = whole[indices[i]];
}

KERNEL void scatter_add(const T *__restrict__ packed, const u32 *__restrict__ indices, u64 count, T *__restrict__ whole, u64 length) {
  FOR_EACH(i, count) if (indices[i] < length) whole[indices[i]] = whole[indices[i]] + packed[i];
}
