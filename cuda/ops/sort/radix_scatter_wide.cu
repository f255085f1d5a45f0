// radix_scatter.cu with twice the threads, and so twice the tile, for key-value pairs. Those write two arrays, so the
// partial cache lines that bound the scatter cost them twice as much. A block takes one tile, which fills most of a
// multiprocessor's shared memory.
//
//@ args source: &[any], values: &[u32], ends: &[u32], destination: &mut [any], sorted_values: &mut [u32]
//@ args rows: usize, len: u32, tiles: u32, shift: u32, order: [usize; 4]
//@ variant WIDTH/FLOAT/ITEMS = 4/0/32 4/1/24
//@ variant PAYLOAD = 1 2
//@ threads 512
//@ tiers 80

#include "include/radix.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1) KERNEL(const Args args) { scatter_tile(args); }
