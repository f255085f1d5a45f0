// Copies [batch, row, column] to [batch, column, row], for elements of WIDTH bytes. The last axis of
// each side is contiguous.
//
// A block transposes one square tile in shared memory, so that both its reads and its writes coalesce. Bound by memory.
//
//@ args source: &[any], destination: &mut [any], batches: usize, rows: u32, columns: u32
//@ args source_strides: [usize; 2], destination_strides: [usize; 2]
//@ variant WIDTH/TILE = 1/64 2/64 4/64 8/32 16/32
//@ threads 256

#include "../include/element.cuh"

constexpr int STEP = THREADS / TILE;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  // The padding spreads a column over the banks.
  __shared__ Element tile[TILE][TILE + (WIDTH < 4 ? 4 / WIDTH : 1)];
  const uint32_t down = (args.rows + TILE - 1) / TILE, across = (args.columns + TILE - 1) / TILE;
  const uint32_t batch = blockIdx.x / down / across, column = blockIdx.x / down % across * TILE,
                 row = blockIdx.x % down * TILE;
  const uint32_t x = threadIdx.x % TILE, y = threadIdx.x / TILE;

  const Element* from = static_cast<const Element*>(args.source) + batch * args.source_strides[0] +
      (row + y) * args.source_strides[1] + column + x;
  Element held[TILE / STEP];
#pragma unroll
  for (int i = 0; i < TILE / STEP; i++) {
    if (row + y + i * STEP < args.rows && column + x < args.columns) held[i] = from[i * STEP * args.source_strides[1]];
  }
#pragma unroll
  for (int i = 0; i < TILE / STEP; i++) tile[y + i * STEP][x] = held[i];
  __syncthreads();

  Element* to = static_cast<Element*>(args.destination) + batch * args.destination_strides[0] +
      (column + y) * args.destination_strides[1] + row + x;
#pragma unroll
  for (int i = 0; i < TILE / STEP; i++) {
    if (column + y + i * STEP < args.columns && row + x < args.rows)
      to[i * STEP * args.destination_strides[1]] = tile[x][y + i * STEP];
  }
}
