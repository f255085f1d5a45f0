// PTX for Hopper's mbarriers, named barriers, clusters and tile copies (TMA). Shared memory has 32-bit addresses.
#pragma once

#include "matrices.cuh"

// True in one lane of a converged warp. Unlike a test of the lane's number, it tells the compiler so,
// which then issues each TMA instruction without a loop over the lanes.
__device__ inline bool elect_one() {
  uint32_t is_elected;
  asm volatile("{ .reg .pred won; elect.sync _|won, -1; selp.u32 %0, 1, 0, won; }" : "=r"(is_elected));
  return is_elected;
}

// Synchronises the cluster's threads, and so also publishes earlier mbarrier initialisations to them.
__device__ inline void cluster_sync() { asm volatile("barrier.cluster.arrive;\nbarrier.cluster.wait;" ::: "memory"); }

// Synchronises the 128 threads that use barrier `id`; 0 belongs to __syncthreads.
__device__ inline void warpgroup_sync(int id) { asm volatile("bar.sync %0, 128;" ::"r"(id) : "memory"); }

// A handshake of two warpgroups: one waits at named barrier `id` until the other has arrived there.
__device__ inline void warpgroups_sync(int id) { asm volatile("bar.sync %0, 256;" ::"r"(id) : "memory"); }
__device__ inline void warpgroups_arrive(int id) { asm volatile("bar.arrive %0, 256;" ::"r"(id) : "memory"); }

// A proxy fence: it orders this thread's accesses to shared memory with those of TMA and wgmma (the async proxy).
__device__ inline void fence_for_async_units() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void barrier_init(uint32_t barrier, int arrivals) {
  asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

// Arrives, and makes the phase also wait for `bytes` of tile loads.
__device__ inline void barrier_expect(uint32_t barrier, int bytes) {
  asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ inline void barrier_arrive(uint32_t barrier) {
  asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// Arrives at the same barrier in block `rank` of the cluster.
__device__ inline void barrier_arrive_in(uint32_t barrier, uint32_t rank) {
  asm volatile(
      "{ .reg .b32 remote; mapa.shared::cluster.u32 remote, %0, %1; mbarrier.arrive.shared::cluster.b64 _, [remote]; }"
      ::"r"(barrier), "r"(rank) : "memory");
}

// Writes four floats to the shared memory of block `rank` of the cluster, and counts their bytes on its `barrier`.
__device__ inline void send_to(uint32_t rank, uint32_t place, float4 four, uint32_t barrier) {
  asm volatile(
      "{ .reg .b32 to, signal; mapa.shared::cluster.u32 to, %0, %2; mapa.shared::cluster.u32 signal, %1, %2;\n"
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [to], {%3, %4, %5, %6}, [signal]; }"
      ::"r"(place), "r"(barrier), "r"(rank), "f"(four.x), "f"(four.y), "f"(four.z), "f"(four.w) : "memory");
}

// Waits for the phase of this parity. A wait of many seconds is a bug, and traps rather than hangs.
__device__ inline void barrier_wait(uint32_t barrier, uint32_t parity) {
  asm volatile(
      "{ .reg .pred done; .reg .u32 tries;\n"
      "mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @done bra DONE;\n"
      "mov.u32 tries, 0;\n"
      "AGAIN: mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1; @done bra DONE;\n"
      "add.u32 tries, tries, 1; setp.lt.u32 done, tries, 0x10000000; @done bra AGAIN;\n"
      "trap;\n"
      "DONE: }" ::"r"(barrier), "r"(parity) : "memory");
}

// A place in a ring of stages, and the parity of its barriers' phase.
template <int STAGES>
struct Ring {
  int stage = 0;
  uint32_t parity = 0;
  __device__ void advance() {
    if (++stage == STAGES) stage = 0, parity ^= 1;
  }
};

__device__ inline void prefetch_descriptor(const Tiles& tiles) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&tiles) : "memory");
}

// The L2 cache hint for a load: evict_first or evict_normal.
__device__ inline uint64_t eviction_policy(bool leaves_first) {
  uint64_t first, normal;
  asm("createpolicy.fractional.L2::evict_first.b64 %0, 1.0;" : "=l"(first));
  asm("createpolicy.fractional.L2::evict_normal.b64 %0, 1.0;" : "=l"(normal));
  return leaves_first ? first : normal;
}

// Loads a tile by TMA. With BLOCKS > 1 it is multicast: each of the cluster's first BLOCKS blocks gets the tile, and
// the signal on `barrier`, at the same addresses.
template <int BLOCKS = 1, bool HAS_POLICY = false>
__device__ void tile_load(uint32_t to, const Tiles& tiles, int column, int row, int batch, uint32_t barrier,
                          uint64_t policy = 0) {
#define TILE_LOAD(suffix, operands)                                                                 \
  asm volatile("cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes" suffix \
               " [%0], [%1, {%2, %3, %4}], [%5]" operands ";"                                       \
               ::"r"(to), "l"(&tiles), "r"(column), "r"(row), "r"(batch), "r"(barrier),             \
               "h"(uint16_t((1 << BLOCKS) - 1)), "l"(policy) : "memory")
  if constexpr (BLOCKS > 1 && HAS_POLICY) TILE_LOAD(".multicast::cluster.L2::cache_hint", ", %6, %7");
  else if constexpr (BLOCKS > 1) TILE_LOAD(".multicast::cluster", ", %6");
  else if constexpr (HAS_POLICY) TILE_LOAD(".L2::cache_hint", ", %7");
  else TILE_LOAD("", "");
}

// Brings a tile as far as L2.
__device__ inline void tile_prefetch(const Tiles& tiles, int column, int row, int batch) {
  asm volatile("cp.async.bulk.prefetch.tensor.3d.L2.global [%0, {%1, %2, %3}];"
               ::"l"(&tiles), "r"(column), "r"(row), "r"(batch) : "memory");
}

__device__ inline void tile_store(const Tiles& tiles, int column, int row, int batch, uint32_t from) {
  asm volatile(
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1, %2, %3}], [%4];\ncp.async.bulk.commit_group;"
      ::"l"(&tiles), "r"(column), "r"(row), "r"(batch), "r"(from) : "memory");
}

// Waits until all but this thread's latest PENDING stores have read their shared memory.
template <int PENDING>
__device__ void wait_for_store_reads() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(PENDING) : "memory");
}
