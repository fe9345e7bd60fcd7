// Ordering streams of different processes through counters in device memory.

template <class Word> INLINE void copy_words(const u8 *from, u8 *to, u64 bytes) {
  constexpr int DEPTH = 4;  // loads in flight for each thread
  const u64 count = bytes / sizeof(Word);
  for (u64 first = threadIdx.x; first < count; first += DEPTH * blockDim.x) {
    Word words[DEPTH];
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
      if (first + k * blockDim.x < count) words[k] = ((const Word *)from)[first + k * blockDim.x];
#pragma unroll
    for (int k = 0; k < DEPTH; k++)
      if (first + k * blockDim.x < count) ((Word *)to)[first + k * blockDim.x] = words[k];
  }
}

// One block waits until *awaited reaches `awaited_value`, copies `bytes`, and sets *signal. Each step is optional.
// A wait that outlasts `patience` clock cycles sets *gave_up, in host memory, and so cuts short all later waits.
KERNEL void __launch_bounds__(1024)
    handoff(const volatile u64 *awaited, u64 awaited_value, const u8 *from, u8 *to, u64 bytes, volatile u64 *signal,
            u64 signal_value, u64 patience, volatile u64 *gave_up) {
  if (awaited && threadIdx.x == 0) {
    const i64 start = clock64();
    for (u32 polls = 1; *awaited < awaited_value; polls++)
      if (polls % 1024 == 0 && (*gave_up || (u64)(clock64() - start) > patience)) {
        *gave_up = 1;
        break;
      }
    __threadfence();
  }
  __syncthreads();
  const u64 alignment = (u64)from | (u64)to | bytes;
  if (alignment % 16 == 0) copy_words<Lanes>(from, to, bytes);
  else if (alignment % 4 == 0) copy_words<u32>(from, to, bytes);
  else copy_words<u8>(from, to, bytes);
  __syncthreads();
  // No fence is needed: what the signal vouches for is earlier kernels' writes, and this one's finished reads.
  if (signal && threadIdx.x == 0) *signal = signal_value;
}
