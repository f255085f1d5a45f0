// A warpgroup's matrix product, on halves in shared memory and float sums in registers.
#pragma once

#include "halves.cuh"

// A slab is 64 rows of 128 bytes, swizzled as TMA leaves it.
constexpr int SLAB = 64;
constexpr int SLAB_BYTES = SLAB * 128;

// Names the `step`th 16 of k in an operand of one or more slabs. A TRANSPOSED slab has a row for
// each k, and the other kind a row for each m or n.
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
template <int COUNT>
__device__ void pin_registers(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

#define WGMMA_NAMES_0 "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
                      "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define WGMMA_NAMES_1 "%32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
                      "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define WGMMA_NAMES_2 "%64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, " \
                      "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95"
#define WGMMA_NAMES_3 "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
                      "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define WGMMA_4(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define WGMMA_16(i) WGMMA_4(i), WGMMA_4(i + 4), WGMMA_4(i + 8), WGMMA_4(i + 12)
#define WGMMA_32(i) WGMMA_16(i), WGMMA_16(i + 16)
#define WGMMA_TYPED(type, n, names, keep_name, rest, ...)                                          \
  asm volatile("{ .reg .pred keep; setp.ne.b32 keep, " keep_name ", 0;\n"                          \
               "wgmma.mma_async.sync.aligned.m64n" #n "k16.f32." type "." type " {" names "}, " rest "; }" \
               : __VA_ARGS__                                                                       \
               : "l"(a), "l"(b), "r"(int(keep)), "n"(int(A_TRANSPOSED)), "n"(int(B_TRANSPOSED)))
#define WGMMA(...)                                         \
  if constexpr (BFLOAT) WGMMA_TYPED("bf16", __VA_ARGS__); \
  else WGMMA_TYPED("f16", __VA_ARGS__)

// sums = a b + (keep ? sums : 0), for 64 x (2 * COUNT) x 16.
template <bool A_TRANSPOSED, bool B_TRANSPOSED, int COUNT>
__device__ void wgmma(float (&sums)[COUNT], uint64_t a, uint64_t b, bool keep) {
  if constexpr (COUNT == 32) {
    WGMMA(64, WGMMA_NAMES_0, "%34", "%32, %33, keep, 1, 1, %35, %36", WGMMA_32(0));
  } else if constexpr (COUNT == 64) {
    WGMMA(128, WGMMA_NAMES_0 ", " WGMMA_NAMES_1, "%66", "%64, %65, keep, 1, 1, %67, %68", WGMMA_32(0), WGMMA_32(32));
  } else if constexpr (COUNT == 96) {
    WGMMA(192, WGMMA_NAMES_0 ", " WGMMA_NAMES_1 ", " WGMMA_NAMES_2, "%98", "%96, %97, keep, 1, 1, %99, %100", WGMMA_32(0), WGMMA_32(32), WGMMA_32(64));
  } else {
    static_assert(COUNT == 128);
    WGMMA(256, WGMMA_NAMES_0 ", " WGMMA_NAMES_1 ", " WGMMA_NAMES_2 ", " WGMMA_NAMES_3, "%130", "%128, %129, keep, 1, 1, %131, %132",
          WGMMA_32(0), WGMMA_32(32), WGMMA_32(64), WGMMA_32(96));
  }
}
