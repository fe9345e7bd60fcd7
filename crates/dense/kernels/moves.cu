// Moving elements to other places.

// Row targets[k] of `to` gets row sources[k] of `from`, where a missing list counts from 0. The two may be one matrix.
struct Moves {
  const u32 *sources, *targets;
  u64 count;

  INLINE u64 source(u32 k) const { return sources ? sources[k] : k; }
  INLINE u64 target(u32 k) const { return targets ? targets[k] : k; }
  // Whether a move fills the row that the one before it emptied.
  INLINE bool continues(u32 k) const { return sources && targets && 0 < k && k < count && targets[k] == sources[k - 1]; }
};

// A block reads all that it moves in a column before it writes.
KERNEL void __launch_bounds__(THREADS) move_in_columns(const T *from, u64 from_stride, T *to, u64 to_stride, u64 cols,
                                                       const u32 *sources, const u32 *targets, u64 count) {
  constexpr int HELD = 8;
  const Moves moves{sources, targets, count};
  for (u64 j = blockIdx.x; j < cols; j += gridDim.x) {
    T held[HELD];
#pragma unroll
    for (u32 h = 0, k = threadIdx.x; h < HELD; h++, k += THREADS)
      if (k < count) held[h] = from[moves.source(k) + j * from_stride];
    __syncthreads();
#pragma unroll
    for (u32 h = 0, k = threadIdx.x; h < HELD; h++, k += THREADS)
      if (k < count) to[moves.target(k) + j * to_stride] = held[h];
  }
}

// For matrices whose rows are contiguous. A block takes a stretch of columns, and the chains that start in a run of moves.
KERNEL void __launch_bounds__(THREADS) move_whole_rows(const T *from, u64 from_stride, T *to, u64 to_stride, u64 cols,
                                                       const u32 *sources, const u32 *targets, u64 count) {
  constexpr int RUN = 8, HELD = 4;
  const Moves moves{sources, targets, count};
  const u64 across = (cols + HELD * THREADS - 1) / (HELD * THREADS);
  for (u64 number = blockIdx.x; number / across * RUN < count; number += gridDim.x) {
    const u64 first = number % across * HELD * THREADS + threadIdx.x;
    const auto read = [&](u64 row, T(&values)[HELD]) {
#pragma unroll
      for (int h = 0; h < HELD; h++)
        if (first + h * THREADS < cols) values[h] = from[row * from_stride + first + h * THREADS];
    };
    const auto write = [&](u64 row, const T(&values)[HELD]) {
#pragma unroll
      for (int h = 0; h < HELD; h++)
        if (first + h * THREADS < cols) to[row * to_stride + first + h * THREADS] = values[h];
    };
    for (u32 start = number / across * RUN, end = min(start + RUN, (u32)count); start < end; start++) {
      if (moves.continues(start)) continue;
      u32 last = start;
      while (moves.continues(last + 1)) last++;
      // In a cycle, the first move overwrites the source of the last.
      T saved[HELD], values[HELD];
      read(moves.source(last), saved);
      for (; start < last; start++) read(moves.source(start), values), write(moves.target(start), values);
      write(moves.target(last), saved);
    }
  }
}

// Overwrites a square matrix with its adjoint. A block swaps two squares across the diagonal.
KERNEL void __launch_bounds__(THREADS) take_adjoint(T *a, u64 stride, u64 n) {
  __shared__ T squares[2][TILE][TILE + 1];
  const u64 down = (n + TILE - 1) / TILE;
  const int x = threadIdx.x % TILE, y = threadIdx.x / TILE;
  // Row r and row down - 1 - r of the lower triangle have down + 1 squares together.
  for (u64 number = blockIdx.x; number < (down + 1) * ((down + 1) / 2); number += gridDim.x) {
    const u64 r = number / (down + 1), c = number % (down + 1);
    if (c > r && 2 * r + 1 == down) continue;
    const u64 corners[2] = {(c <= r ? r : down - 1 - r) * TILE, (c <= r ? c : c - r - 1) * TILE};
#pragma unroll
    for (int k = 0; k < 2 * PASSES; k++) {
      const int z = y + k / 2 * (TILE / PASSES);
      const u64 i = corners[k % 2] + x, j = corners[1 - k % 2] + z;
      if (i < n && j < n) squares[k % 2][z][x] = a[i + j * stride];
    }
    __syncthreads();
#pragma unroll
    for (int k = 0; k < 2 * PASSES; k++) {
      const int z = y + k / 2 * (TILE / PASSES);
      const u64 i = corners[k % 2] + x, j = corners[1 - k % 2] + z;
      if (i < n && j < n) a[i + j * stride] = conjugate(squares[1 - k % 2][x][z]);
    }
    __syncthreads();
  }
}
