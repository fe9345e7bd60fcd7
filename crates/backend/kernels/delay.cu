// Keeps a stream busy, for src/jitter.rs.
KERNEL void delay(u64 microseconds) {
  for (u64 passed = 0; passed < microseconds; passed++) pause();
}
