// A warp's matrix product on Turing and later, and copies of 16 bytes to shared memory.
#pragma once

#include "halves.cuh"
#include "matrices.cuh"

// sums += a b, for 16 x 8 x 16.
__device__ inline void mma(float (&sums)[4], const uint32_t (&a)[4], uint32_t b0, uint32_t b1) {
#define MMA(shape, type, operands, ...)                                                                               \
  asm("mma.sync.aligned." shape ".row.col.f32." type "." type ".f32 {%0, %1, %2, %3}, " operands ", {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3]) : __VA_ARGS__)
#define MMA_16(type) MMA("m16n8k16", type, "{%4, %5, %6, %7}, {%8, %9}", "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1))
#if __CUDA_ARCH__ >= 800
  if constexpr (BFLOAT) MMA_16("bf16");
  else MMA_16("f16");
#else
  // Turing's tensor cores have no bfloat16, so the planner sends that to the tiled kernel.
  if constexpr (BFLOAT) __trap();
  MMA("m16n8k8", "f16", "{%4, %5}, {%6}", "r"(a[0]), "r"(a[1]), "r"(b0));
  MMA("m16n8k8", "f16", "{%4, %5}, {%6}", "r"(a[2]), "r"(a[3]), "r"(b1));
#endif
}

// Lays a warp's 16 rows of sums out in shared memory.
template <int FRAGMENTS>
__device__ void stage_sums(float* staged, int pitch, const float (&sums)[FRAGMENTS][4]) {
  float* own = staged + threadIdx.x % 32 / 4 * pitch + threadIdx.x % 4 * 2;
#pragma unroll
  for (int j = 0; j < FRAGMENTS; j++) {
    *reinterpret_cast<float2*>(own + 8 * j) = {sums[j][0], sums[j][1]};
    *reinterpret_cast<float2*>(own + 8 * j + 8 * pitch) = {sums[j][2], sums[j][3]};
  }
}

// Copies the first `bytes` of a chunk, and fills the rest with zeros. Ampere does it in the
// background. Turing holds it in registers from `begin` to `end`.
struct ChunkCopy {
#if __CUDA_ARCH__ >= 800
  __device__ void begin(uint4* to, const void* from, int bytes) {
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(shared_address(to)), "l"(from), "r"(bytes) : "memory");
  }
  __device__ void end(uint4*, int) const {}
  __device__ static void commit() { asm volatile("cp.async.commit_group;" ::: "memory"); }
  template <int PENDING>
  __device__ static void wait() { asm volatile("cp.async.wait_group %0;" ::"n"(PENDING) : "memory"); }
#else
  uint4 held;
  __device__ void begin(uint4*, const void* from, int bytes) {
    held = bytes > 0 ? __ldg(static_cast<const uint4*>(from)) : uint4{};
  }
  // A partial chunk is cut only here, so that nothing waits for the load before then.
  __device__ void end(uint4* to, int bytes) const {
    const auto keep = [&](int word) { return __funnelshift_lc(~0u, 0, max(8 * bytes - 32 * word, 0)); };
    *to = {held.x & keep(0), held.y & keep(1), held.z & keep(2), held.w & keep(3)};
  }
  __device__ static void commit() {}
  template <int PENDING>
  __device__ static void wait() {}
#endif
};
