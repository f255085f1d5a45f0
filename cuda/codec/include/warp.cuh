// Shuffles, ballots and scans for the codecs, whose block is one warp. All 32 lanes call each of these together.
#pragma once

constexpr uint32_t ALL = ~0u;

__device__ inline uint32_t from_lane(uint32_t value, uint32_t lane) { return __shfl_sync(ALL, value, lane); }
__device__ inline uint32_t lanes_where(bool condition) { return __ballot_sync(ALL, condition); }
__device__ inline uint32_t earlier(uint32_t lanes) { return lanes & ((1u << threadIdx.x) - 1); }
__device__ inline uint32_t first_of(uint32_t lanes) { return __ffs(lanes) - 1; }
__device__ inline uint32_t last_of(uint32_t lanes) { return 31 - __clz(lanes); }

// 1 << place, or zero for a place of 32 or more.
__device__ inline uint32_t bit_or_zero(uint32_t place) { return __funnelshift_lc(0, 1, place); }

// The bits that any lane has.
__device__ inline uint32_t union_of(uint32_t bits) {
#if __CUDA_ARCH__ >= 800
  return __reduce_or_sync(ALL, bits);
#else
#pragma unroll
  for (uint32_t distance = 1; distance < 32; distance *= 2) bits |= __shfl_xor_sync(ALL, bits, distance);
  return bits;
#endif
}

// The inclusive prefix sum over the lanes.
__device__ inline uint32_t running_sum(uint32_t value) {
#pragma unroll
  for (uint32_t distance = 1; distance < 32; distance *= 2) {
    // The shuffle's predicate tells whether the source lane exists, which saves a comparison.
    asm volatile(
"{ .reg .b32 other; .reg .pred exists; shfl.sync.up.b32 other|exists, %0, %1, 0, -1; @exists add.u32 %0, %0, other; }"
        : "+r"(value) : "r"(distance));
  }
  return value;
}

// The first lane whose `end` is past `place`, else the last. The ends do not decrease.
__device__ inline uint32_t owner_of(uint32_t place, uint32_t end) {
  uint32_t lane = 0;
#pragma unroll
  for (uint32_t step = 16; step; step /= 2) {
    if (from_lane(end, lane + step - 1) <= place) lane += step;
  }
  return lane;
}
