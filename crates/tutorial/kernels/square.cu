KERNEL void square(const T *x, T *y, u64 count) {
  FOR_EACH(i, count) y[i] = x[i] * x[i];
}
