// attention_mma.cu's result without tensor cores, in any float type.
//
// A thread keeps one query and its sums in registers. Keys and values pass through shared memory 16
// at a time, where every thread reads the same ones. Bound by those reads.
//
//@ args qkv: &[[T; 4]], tiles: &[u32], bias: &[f32], y: &mut [[T; 4]], count: u32, heads: u32, scale: f32, has_bias: u32
//@ variant T = f16 bf16 f32
//@ variant SIZE = 32 64
//@ threads 64

#include "../include/numbers.cuh"
#include "include/attention.cuh"

constexpr int KEYS = 16, STEP = 4, QUADS = SIZE / 4;

__device__ float4 load_quad(const T* from) {
  const Packet<T, 4> quad = load_packet<4>(from);
  return {float(quad.items[0]), float(quad.items[1]), float(quad.items[2]), float(quad.items[3])};
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  __shared__ float4 keys[KEYS][QUADS], values[KEYS][QUADS];
  const uint32_t head = blockIdx.x % args.heads, width = args.heads * SIZE;
  const Span text = load_span(args.tiles, blockIdx.x / args.heads);
  if (text.len == 0) return;
  // Past the text's end it is the last row, whose weight will be zero.
  const auto row = [&](uint32_t token) { return args.qkv + uint64_t(text.start + min(token, text.len - 1)) * 3 * width + head * SIZE; };
  const uint32_t own = text.from + threadIdx.x;

  float4 query[QUADS], sums[QUADS] = {};
#pragma unroll
  for (int i = 0; i < QUADS; i++) query[i] = load_quad(row(own) + 4 * i);
  float highest = -INFINITY, total = 0;
  for (uint32_t first = 0; first < text.len; first += STEP) {
    if (first % KEYS == 0) {
      __syncthreads();
      for (int i = threadIdx.x; i < KEYS * QUADS; i += THREADS) {
        const T* from = row(first + i / QUADS) + i % QUADS * 4;
        keys[i / QUADS][i % QUADS] = load_quad(from + width), values[i / QUADS][i % QUADS] = load_quad(from + 2 * width);
      }
      __syncthreads();
    }
    float scores[STEP] = {}, top = highest;
#pragma unroll
    for (int j = 0; j < STEP; j++) {
#pragma unroll
      for (int i = 0; i < QUADS; i++) {
        const float4 key = keys[first % KEYS + j][i];
        scores[j] = fmaf(query[i].x, key.x, fmaf(query[i].y, key.y, fmaf(query[i].z, key.z, fmaf(query[i].w, key.w, scores[j]))));
      }
      scores[j] = first + j < text.len ? scores[j] * args.scale + (args.has_bias ? distance_bias(args, head, own, first + j) : 0) : -INFINITY;
      top = fmaxf(top, scores[j]);
    }
    const float fade = exp2f(highest - top);
    highest = top, total *= fade;
#pragma unroll
    for (int j = 0; j < STEP; j++) {
      const float weight = exp2f(scores[j] - top), kept = j == 0 ? fade : 1;
      total += weight;
#pragma unroll
      for (int i = 0; i < QUADS; i++) {
        const float4 value = values[first % KEYS + j][i], sum = sums[i];
        sums[i] = {fmaf(weight, value.x, sum.x * kept), fmaf(weight, value.y, sum.y * kept), fmaf(weight, value.z, sum.z * kept), fmaf(weight, value.w, sum.w * kept)};
      }
    }
  }
  if (own >= text.len) return;
  const float share = 1 / total;
#pragma unroll
  for (int i = 0; i < QUADS; i++) {
    const Packet<T, 4> quad{T(sums[i].x * share), T(sums[i].y * share), T(sums[i].z * share), T(sums[i].w * share)};
    store_packet(args.y + uint64_t(text.start + own) * width + head * SIZE + 4 * i, quad);
  }
}
