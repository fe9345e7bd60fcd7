// The STREAM kernels. Vectors start on a 16-byte boundary.

template <class Formula> INLINE void elementwise(const T *a, const T *b, T *c, u64 count, Formula formula) {
  FOR_EACH(i, count / LANES) {
    const Lanes x = ((const Lanes *)a)[i], y = ((const Lanes *)b)[i];
    Lanes z;
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) z.at[lane] = formula(x.at[lane], y.at[lane]);
    ((Lanes *)c)[i] = z;
  }
  const u64 tail = count - count % LANES + threadIdx.x;
  if (blockIdx.x == 0 && tail < count) c[tail] = formula(a[tail], b[tail]);
}

#define ELEMENTWISE(name, formula) \
  KERNEL void name(const T *__restrict__ a, const T *__restrict__ b, T *__restrict__ c, u64 count, double factor) { \
    const Real s = factor; \
    elementwise(a, b, c, count, [s](T x, T y) { return formula; }); \
  }

ELEMENTWISE(copy, x)
ELEMENTWISE(mul, x * s)
ELEMENTWISE(add, x + y)
ELEMENTWISE(triad, x + y * s)

KERNEL void generate(T *values, u64 count, u64 first, Uniform random) {
  FOR_EACH(i, count) values[i] = random.at(first + i);
}

constexpr int THREADS = 256;

// Each block writes its part of the sum of conj(a) b.
KERNEL void __launch_bounds__(THREADS) dot_parts(const T *__restrict__ a, const T *__restrict__ b, u64 count, Wide *parts) {
  Wide sum = {};
#pragma unroll 2
  FOR_EACH(i, count / LANES) {
    const Lanes x = ((const Lanes *)a)[i], y = ((const Lanes *)b)[i];
#pragma unroll
    for (int lane = 0; lane < LANES; lane++) sum = sum + widen(conjugate(x.at[lane])) * widen(y.at[lane]);
  }
  const u64 tail = count - count % LANES + threadIdx.x;
  if (blockIdx.x == 0 && tail < count) sum = sum + widen(conjugate(a[tail])) * widen(b[tail]);
  sum = block_sum<THREADS>(sum);
  if (threadIdx.x == 0) parts[blockIdx.x] = sum;
}

// One block adds up the parts.
KERNEL void __launch_bounds__(THREADS) dot_total(const Wide *parts, u64 count, Wide *total) {
  Wide sum = {};
  FOR_EACH(i, count) sum = sum + parts[i];
  sum = block_sum<THREADS>(sum);
  if (threadIdx.x == 0) *total = sum;
}
