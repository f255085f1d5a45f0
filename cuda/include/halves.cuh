// Two halves in one word.
#pragma once

#include <type_traits>

#include "numbers.cuh"

struct __half;
constexpr bool BFLOAT = !std::is_same_v<T, __half>;

__device__ inline uint32_t pack_halves(float low, float high) {
  uint32_t packed;
#if __CUDA_ARCH__ >= 800
  if constexpr (BFLOAT) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
#else
  const Packet<T, 2> pair{T(low), T(high)};
  memcpy(&packed, &pair, 4);
#endif
  return packed;
}
