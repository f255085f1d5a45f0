// The scatter step of an LSD radix sort's pass: it moves each tile's keys to their places by one 8-bit digit. `ends`
// holds the prefix sums of radix_count.cu's counts. The PAYLOAD that moves with a key is nothing (0), its position (1),
// or its entry of `values` (2).
//
// A block takes one tile, as include/radix.cuh describes. Bound by its scattered writes.
//
//@ args source: &[any], values: &[u32], ends: &[u32], destination: &mut [any], sorted_values: &mut [u32]
//@ args rows: usize, len: u32, tiles: u32, shift: u32, order: [usize; 4]
//@ variant WIDTH/FLOAT/ITEMS/PAYLOAD = 1/0/16/0 1/0/16/1 1/0/16/2 2/1/16/0 2/1/16/1 2/1/16/2 4/0/16/0 4/0/16/1 4/0/16/2 4/1/16/0 4/1/16/1 4/1/16/2 4/0/28/0 4/0/32/1 4/0/32/2 4/1/24/0 4/1/24/1 4/1/24/2 8/0/8/0 8/0/8/1 8/0/8/2 8/1/8/0 8/1/8/1 8/1/8/2
//@ threads 256

#include "include/radix.cuh"

// An estimate of the registers that hold a thread's share of the tile, which sets how many blocks can be resident.
constexpr int HELD = ITEMS * (sizeof(Key) / 4 + FLOAT + HAS_VALUES);

extern "C" __global__ void __launch_bounds__(THREADS, HELD <= 16 ? 4 : HELD <= 28 ? 3 : 2) KERNEL(const Args args) {
  scatter_tile(args);
}
