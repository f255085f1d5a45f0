// C = A B^T in halves for a few rows of A (a skinny GEMM), by mma.sync straight from global memory. k is the last axis
// of both operands, and a multiple of 8. C needs no alignment.
//
// A block takes 16 rows of 32 columns, and its warps share out k. Each lane loads 16 bytes straight into its
// fragments: that permutes k, but in the same way for A and B. The warps' sums then meet in shared
// memory, in a fixed order. Bound by reading B.
//
//@ args a: &[T], b: &[T], c: &mut [any]
//@ args included
//@ variant T = f16 bf16
//@ threads 512
//@ tiers 75 80
//@ tiers 80 if T = bf16

#include "../../include/mma.cuh"
#include "include/epilogue.cuh"
#include "include/schedule.cuh"

constexpr int WARPS = THREADS / 32, COLUMNS = 32, PITCH = COLUMNS + 8;
// A warp reads a whole cache line of each row at a time.
constexpr int CHUNKS = 2, DEPTH = CHUNKS * 32;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  alignas(8) __shared__ float partials[WARPS][16][PITCH];
  const Tile tile = tile_at<16, COLUMNS>(args, blockIdx.x);
  const uint32_t depth = tile.depth(args);
  const uint32_t warp = threadIdx.x / 32, line = threadIdx.x % 32 / 4, along = threadIdx.x % 4;
  const T* a = args.a + tile.batch(args) * args.a_strides[0] + tile.first_k(args);
  const T* b = args.b + tile.batch(args) * args.b_strides[0] + tile.first_k(args);

  float sums[COLUMNS / 8][4] = {};
  for (uint32_t first = warp * DEPTH; first < depth; first += WARPS * DEPTH) {
    uint4 from_a[CHUNKS][2], from_b[CHUNKS][COLUMNS / 8];
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      const uint32_t k = first + chunk * 32 + along * 8;
      const auto load = [&](const T* matrix, uint64_t stride, uint32_t row, uint32_t rows) {
        return k < depth && row < rows ? __ldg(reinterpret_cast<const uint4*>(matrix + row * stride + k)) : uint4{};
      };
#pragma unroll
      for (int j = 0; j < COLUMNS / 8; j++) {
        from_b[chunk][j] = load(b, args.b_strides[1], tile.column + 8 * j + line, args.n);
      }
#pragma unroll
      for (int i = 0; i < 2; i++) from_a[chunk][i] = load(a, args.a_strides[1], tile.row + 8 * i + line, args.m);
    }
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk++) {
      const uint4 upper = from_a[chunk][0], lower = from_a[chunk][1];
#pragma unroll
      for (int j = 0; j < COLUMNS / 8; j++) {
        mma<T, float, uint32_t>(sums[j], {upper.x, lower.x, upper.y, lower.y}, from_b[chunk][j].x, from_b[chunk][j].y);
        mma<T, float, uint32_t>(sums[j], {upper.z, lower.z, upper.w, lower.w}, from_b[chunk][j].z, from_b[chunk][j].w);
      }
    }
  }

  stage_sums(&partials[warp][0][0], PITCH, sums);
  __syncthreads();
  float total = 0;
#pragma unroll
  for (int other = 0; other < WARPS; other++) total += partials[other][warp][threadIdx.x % COLUMNS];
  const uint32_t row = tile.row + warp, column = tile.column + threadIdx.x % COLUMNS;
  if (row >= args.m || column >= args.n) return;
  const uint64_t place = tile.matrix * args.c_strides[0] + row * args.c_strides[1] + column;
  Terms of_row;
  find_row_terms<1>(args, row, &of_row);
  total = scaled(total, of_row, FetchedColumn(args, column).terms(args, column));
  activate<1>(&total, args.activation);
  if (args.has_residual) total += from_bits(load_bits(args.residual, place, args.format), args.format);
  with_format(args.format, [&](auto* type) {
    using Element = std::remove_pointer_t<decltype(type)>;
    if constexpr (std::is_same_v<Element, float>) static_cast<float*>(args.c)[place] = total;
    else static_cast<uint16_t*>(args.c)[place] = pack_halves<Element>(total, 0);
  });
}
