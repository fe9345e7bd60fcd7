// Prepended to every kernel, after REAL (float or double) and COMPLEX (0 or 1) are defined.
// Kernels use no headers, so that NVRTC and hiprtc both take them. None may assume a warp's width.

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef unsigned long long u64;
typedef long long i64;
typedef REAL Real;

#define KERNEL extern "C" __global__
#define INLINE __device__ inline __attribute__((always_inline))

template <class R> struct alignas(2 * sizeof(R)) Complex {
  R re, im;
};
template <class R> INLINE Complex<R> operator+(Complex<R> a, Complex<R> b) { return {a.re + b.re, a.im + b.im}; }
template <class R> INLINE Complex<R> operator-(Complex<R> a, Complex<R> b) { return {a.re - b.re, a.im - b.im}; }
template <class R> INLINE Complex<R> operator*(Complex<R> a, R b) { return {a.re * b, a.im * b}; }
template <class R> INLINE Complex<R> operator*(Complex<R> a, Complex<R> b) {
  return {a.re * b.re - a.im * b.im, a.re * b.im + a.im * b.re};
}

// T is the kernel's scalar type, and Wide the same field in double precision.
#if COMPLEX
typedef Complex<Real> T;
typedef Complex<double> Wide;
INLINE T from_parts(double re, double im) { return {(Real)re, (Real)im}; }
INLINE Real real_part(T x) { return x.re; }
INLINE T conjugate(T x) { return {x.re, -x.im}; }
INLINE Wide widen(T x) { return {x.re, x.im}; }
#else
typedef Real T;
typedef double Wide;
INLINE T from_parts(double re, double) { return (Real)re; }
INLINE Real real_part(T x) { return x; }
INLINE T conjugate(T x) { return x; }
INLINE Wide widen(T x) { return x; }
#endif

// The scalars of one 16-byte load, the width that reaches a GPU's memory bandwidth.
constexpr int LANES = 16 / sizeof(T);
struct alignas(16) Lanes {
  T at[LANES];
};

// Reads what no kernel is writing and no other thread needs, and leaves the nearest cache to data that is used again.
template <class V> INLINE V read_once(const V *from) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  union {
    V value;
    u32 word[4];
  } it;
  if constexpr (sizeof(V) == 16)
    asm volatile("ld.global.nc.L1::no_allocate.v4.u32 {%0, %1, %2, %3}, [%4];"
        : "=r"(it.word[0]), "=r"(it.word[1]), "=r"(it.word[2]), "=r"(it.word[3])
        : "l"(from));
  else if constexpr (sizeof(V) == 8)
    asm volatile("ld.global.nc.L1::no_allocate.v2.u32 {%0, %1}, [%2];" : "=r"(it.word[0]), "=r"(it.word[1]) : "l"(from));
  else if constexpr (sizeof(V) == 4) asm volatile("ld.global.nc.L1::no_allocate.u32 %0, [%1];" : "=r"(it.word[0]) : "l"(from));
  else it.value = *from;
  return it.value;
#else
  return *from;
#endif
}

// Asks for a line of memory that will be read soon.
INLINE void prefetch(const void *address) {
#ifdef __CUDA_ARCH__
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
#endif
}

// For a launch that `overlaps`. Until it has awaited the previous kernel, it may touch only what no kernel writes, and
// its pointers to anything else must not be __restrict__, or their loads could be moved up.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
INLINE void let_next_kernel_start() { asm volatile("griddepcontrol.launch_dependents;"); }
INLINE void await_previous_kernel() { asm volatile("griddepcontrol.wait;" ::: "memory"); }
#else
INLINE void let_next_kernel_start() {}
INLINE void await_previous_kernel() {}
#endif

// Gives way for about a microsecond, in a loop that polls memory.
INLINE void pause() {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
  __nanosleep(1000);
#elif defined(__HIP_DEVICE_COMPILE__)
  __builtin_amdgcn_s_sleep(32);
#endif
}

// Words that blocks of one launch pass to each other. Only the second pair orders other memory with them.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 700
INLINE u64 load_relaxed(const u64 *from) {
  u64 word;
  asm volatile("ld.relaxed.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(from));
  return word;
}
INLINE void store_relaxed(u64 *to, u64 word) { asm volatile("st.relaxed.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(word)); }
INLINE u64 load_acquire(const u64 *from) {
  u64 word;
  asm volatile("ld.acquire.gpu.global.u64 %0, [%1];" : "=l"(word) : "l"(from) : "memory");
  return word;
}
INLINE void store_release(u64 *to, u64 word) { asm volatile("st.release.gpu.global.u64 [%0], %1;" ::"l"(to), "l"(word) : "memory"); }
#else
INLINE u64 load_relaxed(const u64 *from) { return *(const volatile u64 *)from; }
INLINE void store_relaxed(u64 *to, u64 word) { *(volatile u64 *)to = word; }
INLINE u64 load_acquire(const u64 *from) {
  const u64 word = load_relaxed(from);
  return __threadfence(), word;
}
INLINE void store_release(u64 *to, u64 word) { __threadfence(), store_relaxed(to, word); }
#endif

// A team is 32 neighbouring threads, which lie within one warp or wavefront of any GPU. All of them call these together.
constexpr int TEAM = 32;

template <class V> union Words {
  V value;
  u32 word[sizeof(V) / 4];
};

// The value that one member has.
template <class V> INLINE V team_read(V value, int member) {
  Words<V> it{value};
#pragma unroll
  for (int w = 0; w < sizeof(V) / 4; w++)
#ifdef __CUDA_ARCH__
    it.word[w] = __shfl_sync(~0u, it.word[w], member, TEAM);
#else
    it.word[w] = __shfl(it.word[w], member, TEAM);
#endif
  return it.value;
}

// A bit for each member.
INLINE u32 team_votes(bool vote) {
#ifdef __CUDA_ARCH__
  return __ballot_sync(~0u, vote);
#else
  return __ballot(vote) >> (threadIdx.x % warpSize / TEAM * TEAM);
#endif
}

// Lets a team's members see what each has written to shared memory.
INLINE void team_sync() {
#ifdef __CUDA_ARCH__
  __syncwarp();
#else
  __builtin_amdgcn_fence(__ATOMIC_ACQ_REL, "workgroup"), __builtin_amdgcn_wave_barrier();
#endif
}

INLINE u32 team_max(u32 value) {
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 800
  return __reduce_max_sync(~0u, value);
#else
  for (int distance = TEAM / 2; distance > 0; distance /= 2) value = max(value, team_read(value, threadIdx.x % TEAM ^ distance));
  return value;
#endif
}

// C += AB on tensor cores, for a team's 16 x 8 x 8 product in double precision. Member 4g + t has rows g and g + 8 of A and C,
// at columns t and t + 4 of A, and 2t and 2t + 1 of C. Of B it has rows t and t + 4 of column g.
#if defined(__CUDA_ARCH__) && __CUDA_ARCH__ >= 900
#define HAS_TEAM_PRODUCT (sizeof(T) == 8 && !COMPLEX)
#else
#define HAS_TEAM_PRODUCT false
#endif
template <class V> INLINE void team_product(V (&c)[2][2], const V (&a)[2][2], V b0, V b1) {
#ifdef __CUDA_ARCH__
  if constexpr (sizeof(V) == 8 && !COMPLEX)
    asm("mma.sync.aligned.m16n8k8.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
        : "+d"(c[0][0]), "+d"(c[0][1]), "+d"(c[1][0]), "+d"(c[1][1])
        : "d"(a[0][0]), "d"(a[1][0]), "d"(a[0][1]), "d"(a[1][1]), "d"(b0), "d"(b1));
#endif
}

// A loop over 0..count, shared among all threads of a one-dimensional grid of any size.
#define FOR_EACH(i, count) \
  for (u64 i = (u64)blockIdx.x * blockDim.x + threadIdx.x; i < (count); i += (u64)gridDim.x * blockDim.x)

// The sum of `value` over a block of THREADS threads, a power of two. Every thread gets it.
template <int THREADS, class V> INLINE V block_sum(V value) {
  __shared__ V partial[THREADS];
  __syncthreads();
  partial[threadIdx.x] = value;
  for (int half = THREADS / 2; half > 0; half /= 2) {
    __syncthreads();
    if (threadIdx.x < half) partial[threadIdx.x] = partial[threadIdx.x] + partial[threadIdx.x + half];
  }
  __syncthreads();
  return partial[0];
}

// The twin of `Uniform` in src/random.rs.
struct Uniform {
  u64 key;
  double offset, width;

  INLINE double part(u64 index) const {
    u64 z = key + index * 0x9e3779b97f4a7c15ull;
    z = (z ^ (z >> 30)) * 0xbf58476d1ce4e5b9ull;
    z = (z ^ (z >> 27)) * 0x94d049bb133111ebull;
    z ^= z >> 31;
    return (__longlong_as_double(0x3ff0000000000001ull | z >> 12) - 1.0 + offset) * width;
  }

  INLINE T at(u64 index) const {
    return COMPLEX ? from_parts(part(2 * index), part(2 * index + 1)) : from_parts(part(index), 0);
  }
};
