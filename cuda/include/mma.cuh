// A warp's matrix product (mma.sync) on Turing and later.
#pragma once

#include "halves.cuh"
#include "matrices.cuh"

#define MMA_16(shape, constraint, operands, ...)                                                        \
  asm("mma.sync.aligned." shape " {%0, %1, %2, %3}, " operands ", {%0, %1, %2, %3};"                    \
      : constraint(sums[0]), constraint(sums[1]), constraint(sums[2]), constraint(sums[3]) : __VA_ARGS__)
#define MMA_WHOLE(shape, constraint, input) \
  MMA_16(shape, constraint, "{%4, %5, %6, %7}, {%8, %9}", \
         input(a[0]), input(a[1]), input(a[2]), input(a[3]), input(b0), input(b1))
// MMA_WHOLE's product from four instructions of eight rows and half the depth, for GPUs that lack the larger shape.
#define MMA_QUARTERS(shape, constraint, input)                                                   \
  _Pragma("unroll") for (int i = 0; i < 4; i++)                                                  \
  asm("mma.sync.aligned." shape " {%0, %1}, {%2}, {%3}, {%0, %1};"                               \
      : constraint(sums[i % 2 * 2]), constraint(sums[i % 2 * 2 + 1]) : input(a[i]), input(i < 2 ? b0 : b1))

// sums += a b, where a is 16 x k and b is k x 8. k is 16 for halves, 32 for bytes and 8 for doubles. A lane's sums are
// columns 2 * (lane % 4) + {0, 1} of row lane / 4, and then of the row eight below.
template <class Element, class Sum, class Word>
__device__ void mma(Sum* sums, const Word (&a)[4], Word b0, Word b1) {
  if constexpr (std::is_same_v<Element, __half>) {
#if __CUDA_ARCH__ >= 800
    MMA_WHOLE("m16n8k16.row.col.f32.f16.f16.f32", "+f", "r");
#else
    MMA_16("m16n8k8.row.col.f32.f16.f16.f32", "+f", "{%4, %5}, {%6}", "r"(a[0]), "r"(a[1]), "r"(b0));
    MMA_16("m16n8k8.row.col.f32.f16.f16.f32", "+f", "{%4, %5}, {%6}", "r"(a[2]), "r"(a[3]), "r"(b1));
#endif
  } else if constexpr (std::is_same_v<Element, int8_t>) {
#if __CUDA_ARCH__ >= 800
    MMA_WHOLE("m16n8k32.row.col.s32.s8.s8.s32", "+r", "r");
#else
    MMA_QUARTERS("m8n8k16.row.col.s32.s8.s8.s32", "+r", "r");
#endif
  } else if constexpr (std::is_same_v<Element, double>) {
#if __CUDA_ARCH__ >= 900
    MMA_WHOLE("m16n8k8.row.col.f64.f64.f64.f64", "+d", "d");
#else
    MMA_QUARTERS("m8n8k4.row.col.f64.f64.f64.f64", "+d", "d");
#endif
  } else {
    static_assert(std::is_same_v<Element, __nv_bfloat16>);
    MMA_WHOLE("m16n8k16.row.col.f32.bf16.bf16.f32", "+f", "r");
  }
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
