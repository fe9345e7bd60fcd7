// What the dense kernels share. Matrices are column-major, unless they come with a `Layout` or two strides.

constexpr int THREADS = 256, TEAMS = THREADS / TEAM;
// The side of a square that is transposed in shared memory, and the turns that a block takes over it.
constexpr int TILE = 32, PASSES = TILE * TILE / THREADS;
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

#define FOR_EACH_ELEMENT(i, j, rows, cols) \
  for (u64 j = blockIdx.x; j < (cols); j += gridDim.x) \
    for (u64 i = threadIdx.x; i < (rows); i += blockDim.x)

// The twin of `Axis` in src/grid.rs, with the length of this rank's part.
struct Axis {
  u64 stored, nb, procs, me;

  INLINE u64 global_index(u64 local) const { return procs == 1 ? local : (local / nb * procs + me) * nb + local % nb; }
};

// The elements whose row less their column is from `least` to `most`.
struct Band {
  i64 least, most;

  INLINE bool has(u64 i, u64 j) const { return least <= (i64)(i - j) && (i64)(i - j) <= most; }
};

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

// Blocks of one launch talk through `signals`. Each word has a tag above 32 bits of payload, so it says for itself whether
// it has arrived, and nothing needs clearing between launches. Tags only grow. Word 0 hands out tasks.
//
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

// Neighbours in shared memory that are read together. Rows there are padded to keep them aligned.
constexpr int OWNED = 4, PADDING = sizeof(T) == 16 ? 1 : LANES;

struct alignas(16) Owned {
  T at[OWNED];
};

INLINE Owned owned_at(const T *first) { return *(const Owned *)first; }
