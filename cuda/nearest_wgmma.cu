// For each query, the best score in each group of 64 rows of data, on Hopper's tensor cores. The
// scores themselves never leave the registers.
//
// include/wgmma_ring.cuh multiplies. A score is the dot product plus the row's term, or with `scales`
// times it; a NaN is passed over. `terms` covers whole tiles. Bound by memory up to 128 queries, and
// by the tensor cores beyond.
//
//@ args a: &Tiles<T>, b: &Tiles<T>, terms: &[f32], maxima: &mut [f32], scales: u32, groups: u32, stride: usize
//@ args batches: u32, m: u32, m_tiles: u32, n_tiles: u32, k_steps: u32, a_batched: u32, b_batched: u32
//@ variant T = f16 bf16
//@ variant CLUSTER = 1 2
//@ threads 288
//@ tiers 90a

constexpr int BN = 256, AT = 0, BT = 0;

#include "include/wgmma_ring.cuh"

__device__ void consume(const Args& args, Shared shared, int consumer) {
  const int thread = threadIdx.x % 128;
  float2 own_terms;
  int turn = 0;
  // The terms arrive while the tile is multiplied.
  const auto begin = [&](int column) { own_terms = __ldcg(reinterpret_cast<const float2*>(args.terms + column) + thread); };
  multiply_tiles(args, shared, consumer, begin, [&](Sums& sums, int, int row, int column) {
    float2* terms = static_cast<float2*>(__cvta_shared_to_generic(shared.outgoing(consumer, turn ^= 1)));
    terms[thread] = own_terms;
    warpgroup_sync(1 + consumer);

    // A group is a slab. Each of the four threads that share two rows keeps one group's result.
    float kept[2];
    const auto find = [&](auto score) {
#pragma unroll
      for (int slab = 0; slab < B_SLABS; slab++) {
#pragma unroll
        for (int lower = 0; lower < 2; lower++) {
          float best = -INFINITY;
#pragma unroll
          for (int i = slab * 8; i < slab * 8 + 8; i++) {
            const float2 term = terms[4 * i + thread % 4];
            best = fmaxf(best, fmaxf(score(sums[4 * i + 2 * lower], term.x), score(sums[4 * i + 2 * lower + 1], term.y)));
          }
          best = fmaxf(best, __shfl_xor_sync(~0u, best, 1));
          best = fmaxf(best, __shfl_xor_sync(~0u, best, 2));
          if (thread % 4 == slab) kept[lower] = best;
        }
      }
    };
    if (args.scales) find([](float dot, float term) { return dot * term; });
    else find([](float dot, float term) { return dot + term; });

    const uint32_t query = row + thread / 32 * 16 + thread % 32 / 4, group = column / SLAB + thread % 4;
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      if (query + 8 * lower < args.m && group < args.groups) args.maxima[(query + 8 * lower) * args.stride + group] = kept[lower];
    }
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1) KERNEL(const __grid_constant__ Args args) {
  run_block(args, [&](Shared shared, int consumer) { consume(args, shared, consumer); });
}
