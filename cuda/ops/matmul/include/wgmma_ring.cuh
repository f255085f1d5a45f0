// The main loop of A B^T on Hopper's tensor cores: [batch, m, k] by [batch, n, k]. With AT or BT, that operand is
// stored [batch, k, m] or [batch, k, n].
//
// The kernel is persistent and warp-specialised: a block walks over tiles of ROWS x COLUMNS. One producer thread keeps
// a ring of stages full by TMA, and each consumer warpgroup multiplies 64 rows by wgmma. The blocks of a cluster take
// tiles one above another, and each multicasts its share of B to all of them. TMA pads the edges with zeros.
//
// A block of 64 rows is for small products, which are bound by latency. It takes half a multiprocessor, so programmatic
// dependent launch can start it beside the previous kernel. While it waits, it prefetches its B to L2.
//
// With B_PASSES_THROUGH, a B that is read only once is loaded with L2's evict_first hint.
#pragma once

#include "../../../include/hopper.cuh"
#include "../../../include/overlap.cuh"
#include "../../../include/wgmma.cuh"
#include "schedule.cuh"

constexpr int CONSUMERS = ROWS / SLAB, DEPTH = 128 / sizeof(T);
constexpr int B_SLABS = COLUMNS / SLAB;
constexpr int STAGE_BYTES = (CONSUMERS + B_SLABS) * SLAB_BYTES;
constexpr int RING_BYTES = CONSUMERS * (96 << 10);
constexpr int STAGES = RING_BYTES / STAGE_BYTES;
// The ring, the outgoing slabs and the barriers.
static_assert(RING_BYTES + 2 * CONSUMERS * SLAB_BYTES + 16 * STAGES <= SHARED_BYTES);
// The tensor cores keep only about 14 bits of a sum of e4m3, so after this many steps it is promoted: added to a total
// in f32. The widest tile has no registers for the totals, so the planner limits its k to one such run.
constexpr uint32_t RUN_STEPS = 8;
constexpr bool PROMOTES = std::is_same_v<T, e4m3> && COLUMNS < 256;

struct Shared {
  uint32_t base;
  __device__ uint32_t a(int stage, int slab) const { return base + stage * STAGE_BYTES + slab * SLAB_BYTES; }
  __device__ uint32_t b(int stage, int slab) const { return a(stage, CONSUMERS + slab); }
  __device__ uint32_t outgoing(int consumer, int turn) const {
    return base + RING_BYTES + (2 * consumer + turn) * SLAB_BYTES;
  }
  __device__ uint32_t full(int stage) const { return outgoing(CONSUMERS, 0) + 8 * stage; }
  __device__ uint32_t empty(int stage) const { return full(STAGES + stage); }
};

// Calls body(tile, steps) for each of this block's tiles.
template <class Body>
__device__ void for_each_tile(const Args& args, Body body) {
  for (uint32_t index = blockIdx.x / CLUSTER; index < args.tiles; index += gridDim.x / CLUSTER) {
    Tile tile = tile_at<CLUSTER * CONSUMERS * SLAB, COLUMNS>(args, index);
    tile.row += blockIdx.x % CLUSTER * CONSUMERS * SLAB;
    body(tile, (tile.depth(args) + DEPTH - 1) / DEPTH);
  }
}

// The blocks of a column of tiles share this work. A prefetch is sound whatever an earlier kernel still writes.
__device__ void prefetch_b(const Args& args) {
  const Tile tile = tile_at<ROWS, COLUMNS>(args, blockIdx.x);
  const int batch = args.b_strides[0] ? tile.batch(args) : 0;
  for (uint32_t k = tile.row / ROWS * DEPTH; k < min(tile.depth(args), 4096u); k += args.m_tiles * DEPTH) {
#pragma unroll
    for (int slab = 0; slab < B_SLABS; slab++) {
      tile_prefetch(args.b, tile.first_k(args) + k, tile.column + slab * SLAB, batch);
    }
  }
}

__device__ void produce(const Args& args, Shared shared) {
  Ring<STAGES> ring;
  const uint64_t policy = eviction_policy(args.m_tiles == 1);
  for_each_tile(args, [&](Tile tile, uint32_t steps) {
    const int a_batch = args.a_strides[0] ? tile.batch(args) : 0, b_batch = args.b_strides[0] ? tile.batch(args) : 0;
    for (int k = tile.first_k(args); steps > 0; steps--, k += DEPTH, ring.advance()) {
      const uint32_t full = shared.full(ring.stage);
      barrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
      barrier_expect(full, (B_SLABS + (tile.row < args.m) + (CONSUMERS > 1 && tile.row + SLAB < args.m)) * SLAB_BYTES);
#pragma unroll
      for (int slab = 0; slab < CONSUMERS; slab++) {
        const int m = tile.row + slab * SLAB;
        if (m < args.m) tile_load(shared.a(ring.stage, slab), args.a, AT ? m : k, AT ? k : m, a_batch, full);
      }
#pragma unroll
      for (int i = 0; i < B_SLABS / CLUSTER; i++) {
        const int slab = blockIdx.x % CLUSTER * (B_SLABS / CLUSTER) + i, n = tile.column + slab * SLAB;
        const uint32_t to = shared.b(ring.stage, slab);
        tile_load<CLUSTER, B_PASSES_THROUGH>(to, args.b, BT ? n : k, BT ? k : n, b_batch, full, policy);
      }
    }
  });
}

// For each tile in which this warpgroup has rows, it calls begin(at), multiplies, and calls finish(at, sums) with a
// strip for each slab of B. It calls prepare(at) while the last step runs. `at` is the corner of the warpgroup's rows.
template <class Begin, class Prepare, class Finish>
__device__ void multiply_tiles(const Args& args, Shared shared, int consumer, Begin begin, Prepare prepare,
                               Finish finish) {
  const int thread = threadIdx.x % 128;
  // A stage may be refilled once every block that shares its B has let go of it.
  const auto release = [&](int stage) {
    if (CLUSTER == 1 && thread == 0) barrier_arrive(shared.empty(stage));
    if (CLUSTER > 1 && thread < CLUSTER) barrier_arrive_in(shared.empty(stage), thread);
  };
  Ring<STAGES> ring;
  for_each_tile(args, [&](Tile at, uint32_t steps) {
    at.row += consumer * SLAB;
    if (at.row >= args.m) {
      // This warpgroup has no rows, and only releases the stages. Only the releasing threads wait: the producer does
      // not wait for the others, so they could miss a phase.
      for (; steps > 0; steps--, ring.advance()) {
        if (thread < CLUSTER) barrier_wait(shared.full(ring.stage), ring.parity);
        release(ring.stage);
      }
      return warpgroup_sync(1 + consumer);
    }
    begin(at);
    float totals[COLUMNS / 2] = {};
    std::conditional_t<std::is_same_v<T, int8_t>, int32_t, float> sums[COLUMNS / 2];
    do {
      const uint32_t run = PROMOTES ? min(steps, RUN_STEPS) : steps;
      int previous = 0;
      for (uint32_t step = 0; step < run; step++, ring.advance()) {
        barrier_wait(shared.full(ring.stage), ring.parity);
        wgmma_begin();
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const uint64_t a = describe_operand<AT>(shared.a(ring.stage, consumer), i);
          wgmma<T, AT, BT>(sums, a, describe_operand<BT>(shared.b(ring.stage, 0), i), step > 0 || i > 0);
        }
        wgmma_commit();
        // The previous step's wgmma has finished after this wait, so its stage is released while this step's runs.
        wgmma_wait<1>();
        if (step > 0) release(previous);
        previous = ring.stage;
      }
      if (run == steps) prepare(at);
      wgmma_wait<0>();
      pin_registers(sums);
      release(previous);
#pragma unroll
      for (int i = 0; i < COLUMNS / 2 && PROMOTES; i++) totals[i] += sums[i];
      steps -= run;
    } while (PROMOTES && steps > 0);
    if constexpr (PROMOTES) finish(at, totals);
    else finish(at, sums);
  });
}

// A kernel's body: it sets up the barriers and assigns the roles. Consumers call consume(shared, consumer).
template <class Consume>
__device__ void run_block(const Args& args, Consume consume) {
  // The swizzle repeats every 1024 bytes of address.
  extern __shared__ __align__(1024) uint8_t memory[];
  const Shared shared{shared_address(memory)};
  admit_next_kernel();
  if (threadIdx.x == 0) {
    prefetch_descriptor(args.a);
    prefetch_descriptor(args.b);
    for (int stage = 0; stage < STAGES; stage++) {
      barrier_init(shared.full(stage), 1);
      barrier_init(shared.empty(stage), CONSUMERS * CLUSTER);
    }
    fence_for_async_units();
  }
  if (CLUSTER > 1) cluster_sync();
  else __syncthreads();
  if (CONSUMERS == 1 && threadIdx.x < 32 && elect_one()) prefetch_b(args);
  wait_for_earlier_kernels();

  // The shuffle tells the compiler that the role is the same across a warp.
  const int role = __shfl_sync(~0u, threadIdx.x / 128, 0);
  const bool is_producer = __shfl_sync(~0u, threadIdx.x / 32, 0) == 4 * CONSUMERS;
  if (role < CONSUMERS) {
    if constexpr (CONSUMERS > 1) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(shared, role);
  } else {
    if constexpr (CONSUMERS > 1) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if (is_producer && elect_one()) produce(args, shared);
  }

  // A block's barriers must outlive its neighbours' arrivals at them.
  if (CLUSTER > 1) cluster_sync();
}
