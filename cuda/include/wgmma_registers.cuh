// A wgmma whose A is in registers, laid out as for mma.sync.
#pragma once

#include "wgmma.cuh"

#define WGMMA_SUMS_32(r) WGMMA_16(r, 0)
#define WGMMA_HELD_TYPED(type, n, names, operands)                                                          \
  asm volatile("wgmma.mma_async.sync.aligned.m64n" #n "k16.f32" type type " {" names "}, " operands ", 1, 1, 1, 1;" \
               : WGMMA_SUMS_##n("+f")                                                                       \
               : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "l"(b))
#define WGMMA_HELD(...)                                                             \
  if constexpr (std::is_same_v<Half, __half>) WGMMA_HELD_TYPED(".f16", __VA_ARGS__); \
  else WGMMA_HELD_TYPED(".bf16", __VA_ARGS__)

// sums += a b, with m = 64, n = 2 * COUNT and k = 16. B is transposed (N-major).
template <class Half, int COUNT>
__device__ void wgmma_from_registers(float (&sums)[COUNT], const uint32_t* a, uint64_t b) {
  if constexpr (COUNT == 16) {
    WGMMA_HELD(32, "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15", "{%16, %17, %18, %19}, %20");
  } else if constexpr (COUNT == 32) {
    WGMMA_HELD(64, WGMMA_NAMES_0, "{%32, %33, %34, %35}, %36");
  } else if constexpr (COUNT == 64) {
    WGMMA_HELD(128, WGMMA_NAMES_0 ", " WGMMA_NAMES_1, "{%64, %65, %66, %67}, %68");
  } else {
    static_assert(COUNT == 128);
    WGMMA_HELD(256, WGMMA_NAMES_0 ", " WGMMA_NAMES_1 ", " WGMMA_NAMES_2 ", " WGMMA_NAMES_3,
               "{%128, %129, %130, %131}, %132");
  }
}
