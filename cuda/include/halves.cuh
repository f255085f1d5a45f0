// Packs two f16 or bf16 values in a word, and unpacks them, without the toolkit's headers.
#pragma once

#include <type_traits>

struct __half;
struct __nv_bfloat16;

template <class Half>
__device__ uint32_t pack_halves(float low, float high);

template <>
__device__ inline uint32_t pack_halves<__half>(float low, float high) {
  uint32_t packed;
#if __CUDA_ARCH__ >= 800
  asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
#else
  asm("{ .reg .b16 l, h; cvt.rn.f16.f32 l, %1; cvt.rn.f16.f32 h, %2; mov.b32 %0, {l, h}; }"
      : "=r"(packed) : "f"(low), "f"(high));
#endif
  return packed;
}

template <>
__device__ inline uint32_t pack_halves<__nv_bfloat16>(float low, float high) {
#if __CUDA_ARCH__ >= 800
  uint32_t packed;
  asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(packed) : "f"(high), "f"(low));
  return packed;
#else
  const auto rounded = [](float x) {
    return isnan(x) ? ~0u : __float_as_uint(x) + 0x7fff + (__float_as_uint(x) >> 16 & 1);
  };
  return __byte_perm(rounded(low), rounded(high), 0x7632);
#endif
}

template <class Half>
__device__ float2 unpack_halves(uint32_t packed);

template <>
__device__ inline float2 unpack_halves<__half>(uint32_t packed) {
  float2 pair;
  asm("{ .reg .b16 l, h; mov.b32 {l, h}, %2; cvt.f32.f16 %0, l; cvt.f32.f16 %1, h; }"
      : "=f"(pair.x), "=f"(pair.y) : "r"(packed));
  return pair;
}

template <>
__device__ inline float2 unpack_halves<__nv_bfloat16>(uint32_t packed) {
  return {__uint_as_float(packed << 16), __uint_as_float(packed & 0xffff0000)};
}
