// L2 normalisation of each row: y = x / max(|x|, 1e-12), so a row of zeros stays zero. A block takes a row, and reads
// it twice. Bound by memory, or for a few rows by latency.
//
//@ args x: &[f32], y: &mut [f32], rows: u32, len: u32
//@ threads 128
//@ tiers 50 90a

#include "../include/lanes.cuh"
#include "../include/overlap.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  __shared__ float partials[THREADS / 32];
  wait_for_earlier_kernels();
  const float* x = args.x + uint64_t(blockIdx.x) * args.len;
  float total = 0;
  for (uint32_t i = threadIdx.x; i < args.len; i += THREADS) total = fmaf(x[i], x[i], total);
  total = across_lanes(total, THREADS, partials, [](float a, float b) { return a + b; });
  const float length = fmaxf(sqrtf(total), 1e-12f);
  for (uint32_t i = threadIdx.x; i < args.len; i += THREADS)
    args.y[uint64_t(blockIdx.x) * args.len + i] = x[i] / length;
}
