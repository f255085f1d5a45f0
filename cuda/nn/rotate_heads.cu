// Rotary position embedding (RoPE) of each query and key head, in place, after an optional RMS norm of the head.
//
// Elements i and i + half_len turn as a pair: (x, y) becomes (x cos - y sin, y cos + x sin). A row of `table` holds a
// position's cosines and then its sines, and `weights` the norm's scales for queries and then for keys.
//
// Eight lanes take a head, and each turns four pairs in each of ROUNDS. Bound by memory.
//
//@ args qkv: &mut [[T; 4]], positions: &[u32], table: &[[f32; 4]], weights: &[[f32; 4]]
//@ args count: u32, heads: u32, kv_heads: u32, size: u32, half_len: u32, has_norm: u32, epsilon: f32
//@ variant T = f16 bf16 f32
//@ variant ROUNDS = 1 2 4
//@ threads 128
//@ tiers 50 90a

#include "../include/lanes.cuh"
#include "../include/numbers.cuh"
#include "../include/overlap.cuh"

constexpr int LANES = 8;
using Quad = Packet<T, 4>;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  admit_next_kernel();
  const uint32_t item = blockIdx.x * (THREADS / LANES) + threadIdx.x / LANES, turned = args.heads + args.kv_heads;
  const uint32_t token = min(item / turned, args.count - 1), head = item % turned;
  // Lanes past the end do nothing, but stay for the shuffles.
  const uint32_t quads = item / turned < args.count ? args.half_len / 4 : 0, own = threadIdx.x % LANES;
  Quad* row = reinterpret_cast<Quad*>(args.qkv + (uint64_t(token) * (turned + args.kv_heads) + head) * args.size);

  // No kernel writes the positions, so they are read before the wait.
  const float* angles = args.table + uint64_t(args.positions[token]) * 2 * args.half_len;
  wait_for_earlier_kernels();

  // All of a lane's loads are in flight together.
  Quad lows[ROUNDS], highs[ROUNDS];
  const auto for_each_quad = [&](auto body) {
#pragma unroll
    for (int round = 0; round < ROUNDS; round++) {
      if (own + round * LANES < quads) body(lows[round], highs[round], own + round * LANES);
    }
  };
  for_each_quad([&](Quad& low, Quad& high, uint32_t i) { low = row[i], high = row[quads + i]; });

  float scale = 1;
  if (args.has_norm) {
    float total = 0;
    for_each_quad([&](const Quad& low, const Quad& high, uint32_t) {
#pragma unroll
      for (int j = 0; j < 4; j++) {
        total += float(low.items[j]) * float(low.items[j]) + float(high.items[j]) * float(high.items[j]);
      }
    });
    total = across_lanes(total, LANES, nullptr, [](float a, float b) { return a + b; });
    scale = rsqrtf(total / (2 * args.half_len) + args.epsilon);
  }

  // The previous kernel may have written the weights, so they cannot go through `load_packet` and its `__ldg`.
  const auto weights =
      reinterpret_cast<const Packet<float, 4>*>(args.weights + (head < args.heads ? 0 : 2 * args.half_len));
  for_each_quad([&](Quad low, Quad high, uint32_t i) {
    const auto cosines = load_packet<4>(angles + 4 * i), sines = load_packet<4>(angles + 4 * (quads + i));
    Packet<float, 4> low_weights{{1, 1, 1, 1}}, high_weights = low_weights;
    if (args.has_norm) {
      low_weights = weights[i], high_weights = weights[quads + i];
    }
#pragma unroll
    for (int j = 0; j < 4; j++) {
      const float x = float(low.items[j]) * scale * low_weights.items[j];
      const float y = float(high.items[j]) * scale * high_weights.items[j];
      low.items[j] = T(x * cosines.items[j] - y * sines.items[j]);
      high.items[j] = T(y * cosines.items[j] + x * sines.items[j]);
    }
    row[i] = low, row[quads + i] = high;
  });
}
