// C = A B^T, or C += A B^T, without tensor cores (a SIMT GEMM), for any element type and strides: [batch, m, k] by
// [batch, n, k].
//
// A team of ACROSS x ACROSS threads computes one tile, and each thread SIDE x SIDE of it in registers, as 4 x 4 squares
// that lie 64 apart. The next slice of k is fetched to registers while the current one is multiplied from shared
// memory. Small teams, which may share a block, serve batches of tiny matrices. Bound by the FMA units.
//
//@ args a: &[I], b: &[I], c: &mut [O], batches: usize, m: usize, n: usize, k: usize, accumulate: u32
//@ args a_strides: [usize; 3], b_strides: [usize; 3], c_strides: [usize; 2]
//@ variant I/O/SIDE/ACROSS = f16/f16|f32/4|8/16 bf16/bf16|f32/4|8/16 f32/f32/4|8/16 f64/f64/4|8/16
//@ variant I/O/SIDE/ACROSS = u8/u8/4/16 i32/i32/4/16 u32/u32/4/16 i64/i64/4/16 c32/c32/4/16 c64/c64/4/16
//@ variant I/O/SIDE/ACROSS = f16/f16|f32/4/4|8 bf16/bf16|f32/4/4|8 f32/f32/4/4|8 f64/f64/4/4|8
//@ threads 64
//@ threads 256 if ACROSS = 16

#include "../../include/numbers.cuh"

using Acc = Wide<I>;
using Quad = Packet<Acc, 4>;
constexpr int TILE = ACROSS * SIDE, TEAM = ACROSS * ACROSS, TEAMS = THREADS / TEAM;
constexpr int DEPTH = 8;
constexpr int LOADS = TILE * DEPTH / TEAM;
// The padding spreads a slice that is stored k first over all the banks.
constexpr int PITCH = TILE + 4;
using Slice = Acc[DEPTH][PITCH];

// One thread's share of moving an operand's slices to shared memory.
struct Loader {
  const I* next;
  uint64_t load_step, slice_step;
  int rows_left, depth, row_step, depth_step, place;
  I held[LOADS];

  // Threads run along whichever of the two axes is denser in memory.
  __device__ Loader(const I* operand, const uint64_t (&strides)[3], uint64_t batch, uint64_t first_row, uint64_t rows) {
    const bool along_k = strides[2] <= strides[1];
    const uint32_t member = threadIdx.x % TEAM;
    const int row = along_k ? member / DEPTH : member % TILE;
    depth = along_k ? member % DEPTH : member / TILE;
    row_step = along_k ? TEAM / DEPTH : 0;
    depth_step = along_k ? 0 : TEAM / TILE;
    rows_left = int(min(rows - first_row, uint64_t(TILE))) - row;
    place = depth * PITCH + row;
    next = operand + batch * strides[0] + (first_row + row) * strides[1] + depth * strides[2];
    load_step = row_step * strides[1] + depth_step * strides[2];
    slice_step = DEPTH * strides[2];
  }

  __device__ void fetch(int depth_left) {
#pragma unroll
    for (int j = 0; j < LOADS; j++)
      held[j] = j * row_step < rows_left && depth + j * depth_step < depth_left ? next[j * load_step] : I{};
    next += slice_step;
  }

  __device__ void store(Slice& slice) const {
#pragma unroll
    for (int j = 0; j < LOADS; j++) (&slice[0][0])[place + j * (depth_step * PITCH + row_step)] = Acc(held[j]);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, ACROSS < 16 ? 4 : SIDE * sizeof(Acc) <= 32 ? 2 : 1)
KERNEL(const Args args) {
  alignas(16) __shared__ Slice slices[TEAMS][4];
  const uint32_t team = TEAMS > 1 ? threadIdx.x / TEAM : 0;
  Slice *a_slices = slices[team], *b_slices = slices[team] + 2;

  const uint32_t m_tiles = (args.m + TILE - 1) / TILE, n_tiles = (args.n + TILE - 1) / TILE;
  const uint32_t tile = blockIdx.x * TEAMS + team;
  // A team with no tile still keeps to the barriers.
  const bool is_idle = TEAMS > 1 && tile / n_tiles / m_tiles >= args.batches;
  const uint64_t batch = is_idle ? 0 : tile / n_tiles / m_tiles;
  const uint64_t first_row = uint64_t(tile / n_tiles % m_tiles) * TILE, first_column = uint64_t(tile % n_tiles) * TILE;
  const int row = threadIdx.x % TEAM / ACROSS * 4, column = threadIdx.x % ACROSS * 4;

  Loader a(args.a, args.a_strides, batch, first_row, args.m), b(args.b, args.b_strides, batch, first_column, args.n);
  const auto fetch = [&](int64_t left) {
    a.fetch(min(left, int64_t(DEPTH)));
    b.fetch(min(left, int64_t(DEPTH)));
  };
  Acc sums[SIDE][SIDE] = {};
  fetch(args.k);
  int stage = 0;
  for (int64_t left = args.k; left > 0; left -= DEPTH, stage ^= 1) {
    a.store(a_slices[stage]);
    b.store(b_slices[stage]);
    __syncthreads();
    fetch(left - DEPTH);
#pragma unroll
    for (int depth = 0; depth < DEPTH; depth++) {
      Quad from_a[SIDE / 4], from_b[SIDE / 4];
#pragma unroll
      for (int q = 0; q < SIDE / 4; q++) {
        from_a[q] = *reinterpret_cast<const Quad*>(&a_slices[stage][depth][row + 64 * q]);
        from_b[q] = *reinterpret_cast<const Quad*>(&b_slices[stage][depth][column + 64 * q]);
      }
#pragma unroll
      for (int i = 0; i < SIDE; i++) {
#pragma unroll
        for (int j = 0; j < SIDE; j++)
          sums[i][j] = multiply_add(from_a[i / 4].items[i % 4], from_b[j / 4].items[j % 4], sums[i][j]);
      }
    }
  }

#pragma unroll
  for (int i = 0; i < SIDE; i++) {
    const uint64_t at_row = first_row + row + i / 4 * 64 + i % 4;
    if (at_row >= args.m || is_idle) break;
    O* line = args.c + batch * args.c_strides[0] + at_row * args.c_strides[1];
#pragma unroll
    for (int j = 0; j < SIDE; j++) {
      const uint64_t at_column = first_column + column + j / 4 * 64 + j % 4;
      if (at_column < args.n) line[at_column] = O(args.accumulate ? add(sums[i][j], Acc(line[at_column])) : sums[i][j]);
    }
  }
}
