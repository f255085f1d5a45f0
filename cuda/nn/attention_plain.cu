// Attention with an online softmax, as in attention_mma.cu, but without tensor cores and in any float type.
//
// A block takes one head of a tile of 64 queries. A team of threads keeps one query and its sums in registers, at most
// 64 elements to a thread. Keys and values pass through shared memory 16 at a time, where every team reads the same
// ones. Bound by those reads.
//
//@ args qkv: &[[T; 4]], tiles: &[u32], bias: &[f32], y: &mut [[T; 4]]
//@ args count: u32, heads: u32, kv_heads: u32, before: i32, after: i32, scale: f32, has_bias: u32
//@ variant T = f16 bf16 f32
//@ variant SIZE = 32 64 128 256
//@ threads 64
//@ threads SIZE if SIZE = 128
//@ threads SIZE if SIZE = 256

#include "../include/lanes.cuh"
#include "../include/numbers.cuh"
#include "include/attention.cuh"

constexpr int KEYS = 16, STEP = 4, TEAM = THREADS / QUERIES, QUADS = SIZE / 4, OWN_QUADS = QUADS / TEAM;

__device__ float4 load_quad(const T* from) {
  const Packet<T, 4> quad = load_packet<4>(from);
  return {float(quad.items[0]), float(quad.items[1]), float(quad.items[2]), float(quad.items[3])};
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  __shared__ float4 keys[KEYS][QUADS], values[KEYS][QUADS];
  const uint32_t head = blockIdx.x % args.heads, width = args.heads * SIZE;
  const Columns columns = columns_of(args, head);
  const Span text = load_span(args.tiles, blockIdx.x / args.heads);
  if (text.len == 0) return;
  // A token past the sequence's end reads the last row instead, and is masked.
  const auto row = [&](uint32_t token) {
    return args.qkv + uint64_t(text.start + min(token, text.len - 1)) * columns.stride;
  };
  const uint32_t own = text.from + threadIdx.x / TEAM;
  // A team's threads take groups of four elements in turn, which keeps their reads in different banks.
  const auto quad_at = [](int i) { return i * TEAM + threadIdx.x % TEAM; };
  const KeyRange seen = keys_of(args, text, QUERIES);

  float4 query[OWN_QUADS], sums[OWN_QUADS] = {};
#pragma unroll
  for (int i = 0; i < OWN_QUADS; i++) query[i] = load_quad(row(own) + columns.query + 4 * quad_at(i));
  float highest = LOWEST, total = 0;
  for (int first = seen.begin / KEYS * KEYS; first < seen.end; first += STEP) {
    if (first % KEYS == 0) {
      __syncthreads();
      for (int i = threadIdx.x; i < KEYS * QUADS; i += THREADS) {
        const T* from = row(first + i / QUADS) + i % QUADS * 4;
        keys[i / QUADS][i % QUADS] = load_quad(from + columns.key);
        values[i / QUADS][i % QUADS] = load_quad(from + columns.value);
      }
      __syncthreads();
    }
    float scores[STEP] = {}, top = highest;
#pragma unroll
    for (int j = 0; j < STEP; j++) {
#pragma unroll
      for (int i = 0; i < OWN_QUADS; i++) {
        const float4 key = keys[first % KEYS + j][quad_at(i)];
        scores[j] = fmaf(query[i].x, key.x,
                         fmaf(query[i].y, key.y, fmaf(query[i].z, key.z, fmaf(query[i].w, key.w, scores[j]))));
      }
      scores[j] = across_lanes(scores[j], TEAM, nullptr, [](float a, float b) { return a + b; });
      const float bias = args.has_bias ? distance_bias(args, head, own, first + j) : 0;
      scores[j] = sees(args, own, first + j, text.len) ? scores[j] * args.scale + bias : -INFINITY;
      top = fmaxf(top, scores[j]);
    }
    const float fade = exp2f(highest - top);
    highest = top, total *= fade;
#pragma unroll
    for (int j = 0; j < STEP; j++) {
      const float weight = exp2f(scores[j] - top), kept = j == 0 ? fade : 1;
      total += weight;
#pragma unroll
      for (int i = 0; i < OWN_QUADS; i++) {
        const float4 value = values[first % KEYS + j][quad_at(i)], sum = sums[i];
        sums[i] = {fmaf(weight, value.x, sum.x * kept), fmaf(weight, value.y, sum.y * kept),
                   fmaf(weight, value.z, sum.z * kept), fmaf(weight, value.w, sum.w * kept)};
      }
    }
  }
  if (own >= text.len) return;
  const float share = 1 / total;
#pragma unroll
  for (int i = 0; i < OWN_QUADS; i++) {
    const Packet<T, 4> quad{T(sums[i].x * share), T(sums[i].y * share), T(sums[i].z * share), T(sums[i].w * share)};
    store_packet(args.y + uint64_t(text.start + own) * width + head * SIZE + 4 * quad_at(i), quad);
  }
}
