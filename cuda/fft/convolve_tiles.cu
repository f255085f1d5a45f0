// Direct convolution (a FIR filter), at the points where every tap meets a sample:
// y[i] = sum over u of h[taps - 1 - u] x[i + u]. With `adds`, the sum is added to y.
//
// A block makes TILE points of one row, from samples and taps that pass through shared memory. A thread makes
// ITEMS neighbours from a window that slides through its registers, so that a load serves ITEMS products. Rows have
// two axes, of which the second is `inner` long. Bound by memory for a few taps, and by arithmetic for many.
//
//@ args x: &[I], h: &[I], y: &mut [I], rows: u32, inner: u32, points: u32, taps: u32, adds: u32
//@ args x_strides: [usize; 2], h_strides: [usize; 2], y_strides: [usize; 2]
//@ variant I = f32 c32 f64 c64
//@ threads 128

#include "../include/numbers.cuh"

// An odd ITEMS puts a warp's windows in different banks. With c64, the arrays just fit the WGSL twin's 16 KiB.
constexpr uint32_t ITEMS = 7, TILE = THREADS * ITEMS, STAGED_TAPS = 9 * ITEMS;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  __shared__ I samples[TILE + STAGED_TAPS], weights[STAGED_TAPS];
  const uint32_t tiles = (args.points + TILE - 1) / TILE;
  const uint32_t row = blockIdx.x / tiles, first = blockIdx.x % tiles * TILE;
  const uint32_t outer = row / args.inner, within = row % args.inner;
  const I* x = args.x + outer * args.x_strides[0] + within * args.x_strides[1];
  const I* h = args.h + outer * args.h_strides[0] + within * args.h_strides[1];
  I* y = args.y + outer * args.y_strides[0] + within * args.y_strides[1];
  const uint32_t last_sample = args.points + args.taps - 2, own = threadIdx.x * ITEMS;

  I sums[ITEMS] = {};
  for (uint32_t done = 0; done < args.taps; done += STAGED_TAPS) {
    const uint32_t count = min(STAGED_TAPS, args.taps - done);
    // A clamped load feeds only points and taps that lie past the end.
#pragma unroll
    for (uint32_t i = 0; i < ITEMS; i++) {
      const uint32_t at = i * THREADS + threadIdx.x;
      samples[at] = __ldg(x + min(first + done + at, last_sample));
    }
    if (threadIdx.x < STAGED_TAPS) {
      samples[TILE + threadIdx.x] = __ldg(x + min(first + done + TILE + threadIdx.x, last_sample));
      weights[threadIdx.x] = __ldg(h + args.taps - 1 - min(done + threadIdx.x, args.taps - 1));
    }
    __syncthreads();

    I window[2 * ITEMS];
#pragma unroll
    for (uint32_t i = 0; i < ITEMS; i++) window[i] = samples[own + i];
    for (uint32_t step = 0; step < count; step += ITEMS) {
#pragma unroll
      for (uint32_t i = 0; i < ITEMS; i++) window[ITEMS + i] = samples[own + step + ITEMS + i];
#pragma unroll
      for (uint32_t u = 0; u < ITEMS; u++) {
        // A tap of zero could not stand in for a missing one, because it would spread a NaN.
        if (step + u < count) {
          const I weight = weights[step + u];
#pragma unroll
          for (uint32_t i = 0; i < ITEMS; i++) sums[i] = multiply_add(weight, window[i + u], sums[i]);
        }
      }
#pragma unroll
      for (uint32_t i = 0; i < ITEMS; i++) window[i] = window[ITEMS + i];
    }
    __syncthreads();
  }

  // The sums pass through shared memory, so that a warp's stores coalesce.
#pragma unroll
  for (uint32_t i = 0; i < ITEMS; i++) samples[own + i] = sums[i];
  __syncthreads();
#pragma unroll
  for (uint32_t i = 0; i < ITEMS; i++) {
    const uint32_t at = i * THREADS + threadIdx.x, point = first + at;
    if (point < args.points) y[point] = args.adds ? add(y[point], samples[at]) : samples[at];
  }
}
