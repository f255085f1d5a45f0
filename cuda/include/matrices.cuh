// ldmatrix and stmatrix, which move four 8 x 8 matrices of halves between shared memory and a warp's registers. Each
// lane gives the address of one stored row.
#pragma once

__device__ inline uint32_t shared_address(const void* pointer) { return uint32_t(__cvta_generic_to_shared(pointer)); }

template <bool TRANSPOSED>
__device__ void load_matrices(uint32_t (&to)[4], uint32_t row) {
#define LOAD_MATRICES(suffix)                                                     \
  asm volatile("ldmatrix.sync.aligned.m8n8.x4" suffix ".shared.b16 {%0, %1, %2, %3}, [%4];" \
               : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3]) : "r"(row) : "memory")
  if constexpr (TRANSPOSED) LOAD_MATRICES(".trans");
  else LOAD_MATRICES("");
}

template <bool TRANSPOSED>
__device__ void load_matrices(uint32_t (&to)[4], const uint4* row) {
  load_matrices<TRANSPOSED>(to, shared_address(row));
}

// stmatrix needs compute capability 9.0.
__device__ inline void store_matrices(uint32_t row, uint32_t a, uint32_t b, uint32_t c, uint32_t d) {
  asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};"
               ::"r"(row), "r"(a), "r"(b), "r"(c), "r"(d) : "memory");
}
