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

__device__ inline float2 unpack_halves(uint32_t packed) {
  if constexpr (BFLOAT) return {__uint_as_float(packed << 16), __uint_as_float(packed & 0xffff0000)};
  Packet<T, 2> pair;
  memcpy(&pair, &packed, 4);
  return {float(pair.items[0]), float(pair.items[1])};
}
