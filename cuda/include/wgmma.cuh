// A warpgroup's asynchronous matrix product (wgmma), on operands in shared memory and accumulators in registers.
#pragma once

#include "halves.cuh"

// A slab is 64 rows of 128 bytes, in TMA's 128-byte swizzle.
constexpr int SLAB = 64;
constexpr int SLAB_BYTES = SLAB * 128;

// The matrix descriptor for the `step`th 32 bytes of k, in an operand of one or more slabs. A TRANSPOSED (MN-major)
// slab has a row for each k, and a K-major one a row for each m or n.
template <bool TRANSPOSED>
__device__ uint64_t describe_operand(uint32_t slabs, int step) {
  constexpr uint64_t swizzle_128 = 1, eight_rows = 1024, next_slab = TRANSPOSED ? SLAB_BYTES : 16;
  constexpr uint64_t layout = swizzle_128 << 62 | (eight_rows >> 4) << 32 | (next_slab >> 4) << 16;
  return layout | (((slabs & 0x3ffff) >> 4) + step * ((TRANSPOSED ? 2 * eight_rows : 32) >> 4));
}

__device__ inline void wgmma_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void wgmma_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

// Waits until all but the latest PENDING committed groups have finished.
template <int PENDING>
__device__ void wgmma_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

// Keeps the compiler from moving uses of the sums across a wait.
template <class Sum, int COUNT>
__device__ void pin_registers(Sum (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    if constexpr (std::is_same_v<Sum, float>) asm volatile("" : "+f"(sums[i])::"memory");
    else asm volatile("" : "+r"(sums[i])::"memory");
  }
}

#define WGMMA_NAMES_0 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
                      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WGMMA_NAMES_1 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
                      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_NAMES_2 "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
                      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define WGMMA_NAMES_3 "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
                      "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define WGMMA_4(r, i) r(sums[i]), r(sums[i + 1]), r(sums[i + 2]), r(sums[i + 3])
#define WGMMA_16(r, i) WGMMA_4(r, i), WGMMA_4(r, i + 4), WGMMA_4(r, i + 8), WGMMA_4(r, i + 12)
#define WGMMA_32(r, i) WGMMA_16(r, i), WGMMA_16(r, i + 16)
#define WGMMA_SUMS_64(r) WGMMA_32(r, 0)
#define WGMMA_SUMS_128(r) WGMMA_SUMS_64(r), WGMMA_32(r, 32)
#define WGMMA_SUMS_192(r) WGMMA_SUMS_128(r), WGMMA_32(r, 64)
#define WGMMA_SUMS_256(r) WGMMA_SUMS_192(r), WGMMA_32(r, 96)
#define WGMMA_TYPED(types, r, options, n, names, operands, keep_name)                                   \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " keep_name ", 0;\n"                               \
               "wgmma.mma_async.sync.aligned.m64n" #n types " {" names "}, " operands ", keep" options "; }" \
               : WGMMA_SUMS_##n(r)                                                                      \
               : "l"(a), "l"(b), "r"(int(keep)), "n"(int(A_TRANSPOSED)), "n"(int(B_TRANSPOSED)))
#define WGMMA(transposes, ...)                                                                                      \
  if constexpr (std::is_same_v<Element, __half>) \
    WGMMA_TYPED("k16.f32.f16.f16", "+f", ", 1, 1, " transposes, __VA_ARGS__); \
  else if constexpr (std::is_same_v<Element, __nv_bfloat16>) \
    WGMMA_TYPED("k16.f32.bf16.bf16", "+f", ", 1, 1, " transposes, __VA_ARGS__); \
  else if constexpr (std::is_same_v<Element, int8_t>) WGMMA_TYPED("k32.s32.s8.s8", "+r", "", __VA_ARGS__);          \
  else if constexpr (std::is_same_v<Element, e4m3>) WGMMA_TYPED("k32.f32.e4m3.e4m3", "+f", ", 1, 1", __VA_ARGS__);  \
  else static_assert(sizeof(Element) == 0)

struct e4m3;

// sums = a b + (keep ? sums : 0), with m = 64, n = 2 * COUNT and 32 bytes of k. Only halves can be transposed.
template <class Element, bool A_TRANSPOSED, bool B_TRANSPOSED, class Sum, int COUNT>
__device__ void wgmma(Sum (&sums)[COUNT], uint64_t a, uint64_t b, bool keep) {
  if constexpr (COUNT == 32) {
    WGMMA("%35, %36", 64, WGMMA_NAMES_0, "%32, %33", "%34");
  } else if constexpr (COUNT == 64) {
    WGMMA("%67, %68", 128, WGMMA_NAMES_0 ", " WGMMA_NAMES_1, "%64, %65", "%66");
  } else if constexpr (COUNT == 96) {
    WGMMA("%99, %100", 192, WGMMA_NAMES_0 ", " WGMMA_NAMES_1 ", " WGMMA_NAMES_2, "%96, %97", "%98");
  } else {
    static_assert(COUNT == 128);
    WGMMA("%131, %132", 256, WGMMA_NAMES_0 ", " WGMMA_NAMES_1 ", " WGMMA_NAMES_2 ", " WGMMA_NAMES_3,
          "%128, %129", "%130");
  }
}
