// Ordering streams of different processes through counters in device memory.

// Waits until *awaited reaches `awaited_value`, copies `bytes`, and sets *signal. Each part is optional.
struct Step {
  const volatile u64 *awaited;
  u64 awaited_value;
  const u8 *from;
  u8 *to;
  u64 bytes;
  volatile u64 *signal;
  u64 signal_value;
};

struct Steps {
  Step at[6];
};

template <class Word> INLINE void copy_words(const Step &step) {
  constexpr int DEPTH = 4;  // loads in flight for each thread
  const u32 count = step.bytes / sizeof(Word);
  for (u32 first = threadIdx.x; first < count; first += DEPTH * blockDim.x) {
    Word words[DEPTH];
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
      if (first + k * blockDim.x < count) words[k] = ((const Word *)step.from)[first + k * blockDim.x];
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
      if (first + k * blockDim.x < count) ((Word *)step.to)[first + k * blockDim.x] = words[k];
  }
}

// One block takes the steps in order. A wait that outlasts `patience` clock cycles sets *gave_up, in host memory, and
// so cuts short all later waits.
KERNEL void __launch_bounds__(1024) handoff(const Steps steps, u64 count, u64 patience, volatile u64 *gave_up) {
#pragma unroll 1
  for (u32 s = 0; s < count; s++) {
    const Step step = steps.at[s];
    if (step.awaited && threadIdx.x == 0) {
      const i64 start = clock64();
      for (u32 polls = 1; *step.awaited < step.awaited_value; polls++)
        if (polls % 1024 == 0 && (*gave_up || (u64)(clock64() - start) > patience)) {
          *gave_up = 1;
          break;
        }
      if (step.bytes) __threadfence();
    }
    __syncthreads();
    const u64 alignment = (u64)step.from | (u64)step.to | step.bytes;
    if (alignment % 16 == 0) copy_words<Lanes>(step);
    else if (alignment % 4 == 0) copy_words<u32>(step);
    else copy_words<u8>(step);
    __syncthreads();
    // No fence is needed: what a signal vouches for is earlier kernels' writes, and this one's finished reads.
    if (step.signal && threadIdx.x == 0) *step.signal = step.signal_value;
  }
}
