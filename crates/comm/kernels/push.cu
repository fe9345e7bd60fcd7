// Packing and exchanging in one kernel: each rank gathers straight into its peers' memory.
// Block b takes a part of every message, and deals only with the peers' block b, so blocks never wait for each other.

constexpr int THREADS = 512;

// One end of a message. Each flag has an element for each block, and counts exchanges.
struct Link {
  volatile u64 *peers_flag;
  const volatile u64 *own_flag;
  // Only for a send.
  const u32 *indices;
  T *to;
  u64 count;
};

INLINE void signal(const Link *links, u32 count, u64 exchange) {
  for (u32 i = threadIdx.x; i < count; i += THREADS) links[i].peers_flag[blockIdx.x] = exchange;
}

// It gives up after `patience` clock cycles, by when the host has reported the wait and is ending the job.
INLINE void await(const Link *links, u32 count, u64 exchange, u64 patience) {
  const i64 start = clock64();
  for (u32 i = threadIdx.x; i < count; i += THREADS)
    while (links[i].own_flag[blockIdx.x] < exchange && (u64)(clock64() - start) < patience) {}
}

// `links` has the sends and then the receives. The count of exchanges is kept on the device, so that a launch can be replayed.
KERNEL void __launch_bounds__(THREADS)
    push(const Link *__restrict__ links, u64 sends, u64 receives, u64 *exchanges, const T *__restrict__ source, u64 patience) {
  constexpr int DEPTH = 4;  // elements in flight for each thread
  const u64 exchange = exchanges[blockIdx.x] + 1, stride = (u64)gridDim.x * THREADS;
  signal(links + sends, receives, exchange);  // there is room here
  await(links, sends, exchange, patience);
  __syncthreads();
  for (u32 s = 0; s < sends; s++) {
    const Link link = links[s];
    for (u64 first = blockIdx.x * THREADS + threadIdx.x; first < link.count; first += DEPTH * stride) {
      T elements[DEPTH];
#pragma unroll
      for (int i = 0; i < DEPTH; i++) elements[i] = source[link.indices[first + i * stride < link.count ? first + i * stride : first]];
#pragma unroll
      for (int i = 0; i < DEPTH; i++)
        if (first + i * stride < link.count) link.to[first + i * stride] = elements[i];
    }
  }
  __syncthreads();
  if (threadIdx.x < sends) __threadfence_system();
  signal(links, sends, exchange);  // it has arrived
  await(links + sends, receives, exchange, patience);
  if (threadIdx.x == 0) exchanges[blockIdx.x] = exchange;
}
