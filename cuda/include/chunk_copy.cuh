// Copies BYTES, or zeros, from global to shared memory. Ampere and later do it in the background, by cp.async. Older
// GPUs hold the chunk in registers from `begin` to `end`.
#pragma once

#include <type_traits>

#include "matrices.cuh"

template <int BYTES = 16>
struct ChunkCopy {
#if __CUDA_ARCH__ >= 800
  __device__ void begin(uint32_t to, const void* from, bool exists) {
#define CHUNK_COPY(cache)                                                                                   \
  asm volatile("{ .reg .pred zeros; setp.eq.b32 zeros, %3, 0; "  \
               "cp.async." cache ".shared.global.L2::128B [%0], [%1], %2, zeros; }"  \
               ::"r"(to), "l"(from), "n"(BYTES), "r"(int(exists)) : "memory")
    if constexpr (BYTES == 16) CHUNK_COPY("cg");
    else CHUNK_COPY("ca");
  }
  __device__ void end(uint32_t) const {}
#else
  using Chunk = std::conditional_t<BYTES == 16, uint4, uint2>;
  Chunk held;
  __device__ void begin(uint32_t, const void* from, bool exists) {
    held = exists ? __ldg(static_cast<const Chunk*>(from)) : Chunk{};
  }
  __device__ void end(uint32_t to) const { *static_cast<Chunk*>(__cvta_shared_to_generic(to)) = held; }
#endif
};

__device__ inline void commit_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.commit_group;" ::: "memory");
#endif
}

// Waits for all but this thread's latest PENDING commits.
template <int PENDING>
__device__ void wait_for_copies() {
#if __CUDA_ARCH__ >= 800
  asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory");
#endif
}
