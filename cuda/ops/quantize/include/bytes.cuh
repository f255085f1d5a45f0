// Rounds floats to Q, which is i8 or e4m3 (FP8). The software path for e4m3 follows src/runtime/float8.rs.
#pragma once

#include "../../../include/numbers.cuh"

constexpr bool IS_INTEGER = std::is_same_v<Q, int8_t>;
constexpr float LARGEST = IS_INTEGER ? 127 : 448;

__device__ inline uint32_t encode(float x) {
  if (IS_INTEGER) return __float2int_rn(x) & 0xff;
  const uint32_t bits = __float_as_uint(fabsf(x)), normal = (bits - 0x3c000000 + 0x7ffff + (bits >> 20 & 1)) >> 20;
  const uint32_t subnormal = __float_as_uint(__fadd_rn(fabsf(x), 16384)) - 0x46800000;
  return (bits < 0x3c800000 ? subnormal : min(normal, 0x7e)) | (__float_as_uint(x) >> 24 & 0x80);
}

// Encodes four values into a word, with `a` in the lowest byte.
__device__ inline uint32_t encode(float a, float b, float c, float d) {
#if __CUDA_ARCH__ >= 900
  if (!IS_INTEGER) {
    uint32_t word;
    asm("{ .reg .b16 l, h; cvt.rn.satfinite.e4m3x2.f32 l, %2, %1;\n"
        "cvt.rn.satfinite.e4m3x2.f32 h, %4, %3; mov.b32 %0, {l, h}; }"
        : "=r"(word) : "f"(a), "f"(b), "f"(c), "f"(d));
    return word;
  }
#endif
  return encode(a) | encode(b) << 8 | encode(c) << 16 | encode(d) << 24;
}
