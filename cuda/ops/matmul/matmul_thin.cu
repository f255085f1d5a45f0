// C = A B^T for a few rows of A (GEMV), with any strides: [batch, m, k] by [batch, n, k]. With split-K, C has a matrix
// for each of the `parts` of each batch.
//
// A team of `lanes` threads shares out k for ROWS x 4 results. Neighbouring threads run along k with `along_k`, and
// otherwise along n, so that a warp's loads of B coalesce. Bound by reading B.
//
//@ args a: &[I], b: &[I], c: &mut [O], blocks: u32, m: u32, n: u32, k: u32, parts: u32, part_k: u32, lanes: u32
//@ args along_k: u32, a_strides: [usize; 3], b_strides: [usize; 3], c_strides: [usize; 3]
//@ variant I/O = f16/f16|f32 bf16/bf16|f32 f32/f32 f64/f64
//@ variant ROWS = 1 4
//@ threads 256

#include "../../include/numbers.cuh"

using Sum = Wide<I>;
constexpr int COLUMNS = 4, UNROLL = 4;

extern "C" __global__ void __launch_bounds__(THREADS, 2) KERNEL(const Args args) {
  __shared__ Sum partials[ROWS * COLUMNS][THREADS];
  const uint32_t teams = THREADS / args.lanes, width = COLUMNS * teams;
  const uint32_t lane = args.along_k ? threadIdx.x % args.lanes : threadIdx.x / teams;
  const uint32_t team = args.along_k ? threadIdx.x / args.lanes : threadIdx.x % teams;
  // Neighbouring blocks take the same columns, so that B is read from memory once.
  const uint32_t m_tiles = (args.m + ROWS - 1) / ROWS, n_tiles = (args.n + width - 1) / width;
  const uint32_t first_row = blockIdx.x % m_tiles * ROWS, first_column = blockIdx.x / m_tiles % n_tiles * width;
  const uint32_t matrix = blockIdx.x / m_tiles / n_tiles, batch = matrix / args.parts;
  const uint32_t first_k = matrix % args.parts * args.part_k, end_k = min(first_k + args.part_k, args.k);

  const I *a[ROWS], *b[COLUMNS];
  for (int i = 0; i < ROWS; i++) {
    a[i] = args.a + batch * args.a_strides[0] + min(first_row + i, args.m - 1) * args.a_strides[1];
  }
  for (int j = 0; j < COLUMNS; j++) {
    b[j] = args.b + batch * args.b_strides[0] + min(first_column + j * teams + team, args.n - 1) * args.b_strides[1];
  }
  Sum sums[ROWS][COLUMNS] = {};
#pragma unroll 1
  for (uint32_t first = first_k + lane; first < end_k; first += UNROLL * args.lanes) {
    I from_a[UNROLL][ROWS], from_b[UNROLL][COLUMNS];
#pragma unroll
    for (int step = 0; step < UNROLL; step++) {
      const uint32_t k = min(first + step * args.lanes, end_k - 1);
      for (int j = 0; j < COLUMNS; j++) from_b[step][j] = __ldg(b[j] + k * args.b_strides[2]);
      for (int i = 0; i < ROWS; i++) from_a[step][i] = __ldg(a[i] + k * args.a_strides[2]);
    }
#pragma unroll
    for (int step = 0; step < UNROLL; step++) {
      // Terms past the end are zeroed and not skipped: with a branch, the compiler would sink the loads to their uses.
      const auto counted = [&](I value) { return first + step * args.lanes < end_k ? Sum(value) : Sum(0); };
#pragma unroll
      for (int at = 0; at < ROWS * COLUMNS; at++) {
        Sum& sum = sums[at / COLUMNS][at % COLUMNS];
        sum = fma(counted(from_a[step][at / COLUMNS]), counted(from_b[step][at % COLUMNS]), sum);
      }
    }
  }

#pragma unroll
  for (int at = 0; at < ROWS * COLUMNS; at++) partials[at][lane * teams + team] = sums[at / COLUMNS][at % COLUMNS];
  __syncthreads();
  for (uint32_t result = threadIdx.x; result < ROWS * width; result += THREADS) {
    const uint32_t row = first_row + result / width, column = first_column + result % width;
    if (row >= args.m || column >= args.n) continue;
    Sum total = 0;
    for (uint32_t at = result % teams; at < THREADS; at += teams) total += partials[result / teams][at];
    args.c[matrix * args.c_strides[0] + row * args.c_strides[1] + column * args.c_strides[2]] = O(total);
  }
}
