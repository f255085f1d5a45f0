// The histogram step of an LSD radix sort's pass: how often each value of one 8-bit digit comes in each tile of each
// row. The counts are [row, digit, tile], so their prefix sums along a row are where each tile's keys go. A block takes
// one tile. Bound by memory.
//
//@ args source: &[any], destination: &mut [any], rows: usize, len: u32, tiles: u32, tile_len: u32, shift: u32, order: [usize; 4]
//@ variant WIDTH = 1 2 4 8
//@ threads 256

#include "include/keys.cuh"

// Loads that a thread has in flight.
constexpr int ITEMS = 16;

extern "C" __global__ void __launch_bounds__(THREADS, 4) KERNEL(const Args args) {
  __shared__ uint32_t counts[THREADS];
  const uint64_t row = blockIdx.x / args.tiles;
  const uint32_t tile = blockIdx.x % args.tiles, count = min(args.tile_len, args.len - tile * args.tile_len);
  const Stored* source = static_cast<const Stored*>(args.source) + row * args.len + tile * args.tile_len;
  counts[threadIdx.x] = 0;
  __syncthreads();
  for (uint32_t first = threadIdx.x; first < count; first += ITEMS * THREADS) {
    Key held[ITEMS];
#pragma unroll
    for (int i = 0; i < ITEMS; i++) held[i] = first + i * THREADS < count ? __ldg(source + first + i * THREADS) : 0;
#pragma unroll
    for (int i = 0; i < ITEMS; i++) {
      if (first + i * THREADS < count)
        atomicAdd(&counts[key_of(held[i], args.order, args.order[0]) >> args.shift & 255], 1);
    }
  }
  __syncthreads();
  static_cast<uint32_t*>(args.destination)[(row * THREADS + threadIdx.x) * args.tiles + tile] = counts[threadIdx.x];
}
