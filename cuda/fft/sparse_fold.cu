// The sparse FFT's hashing step. It reads a signal in each hashing's permuted order under a Gaussian window, and folds
// (aliases) it to `bins` points.
//
// A thread makes one point from FOLDS samples. Bound by the rate of scattered reads.
//
//@ args x: &[T], factors: &[u32], folded: &mut [c32], stride: usize, count: u32, len: u32, bins: u32
//@ variant T = f32 c32 f64 c64
//@ threads 256

#include "include/hashing.cuh"

// The window is sqrt(pi / 2) / bins * exp(-(pi d)^2 / 2), at d folds from its centre. Two folds away it is below 1e-8.
constexpr uint32_t FOLDS = 4;

__device__ inline float2 single(float x) { return {x, 0}; }
__device__ inline float2 single(double x) { return {float(x), 0}; }
__device__ inline float2 single(float2 x) { return x; }
__device__ inline float2 single(double2 x) { return {float(x.x), float(x.y)}; }

extern "C" __global__ void KERNEL(const Args args) {
  const uint32_t i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= args.count) return;
  const uint32_t point = i % args.bins, shift = i / args.bins % SHIFTS, row = i / args.bins / SHIFTS;
  const uint32_t hashing = row % HASHINGS;
  const uint32_t centre = scaled(args, 1, hashing, TIMES + shift).y;
  const uint32_t start = centre + args.len - scaled(args, FOLDS / 2 * args.bins, hashing, STRIDE).y;
  const T* x = args.x + row / HASHINGS * args.stride;

  float2 sum = {};
#pragma unroll
  for (uint32_t fold = 0; fold < FOLDS; fold++) {
    const uint32_t step = fold * args.bins + point;
    const float distance = float(int32_t(step - FOLDS / 2 * args.bins)) / args.bins;
    const float weight = expf(-4.934802201f * distance * distance) * (1.253314137f / args.bins);
    sum = plus(sum, single(__ldg(x + (start + scaled(args, step, hashing, STRIDE).y) % args.len)), weight);
  }
  args.folded[i] = sum;
}
