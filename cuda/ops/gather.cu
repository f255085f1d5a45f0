// Moves elements of WIDTH bytes between a table [outer, rows, inner] and a list [outer, count, inner],
// where indices [outer, count] name each item's row. A thread takes ITEMS elements of the list, a
// block's width apart, and loads them all before it stores.
//
// The table is the source, or with `scatter` the destination; then an item is written only if
// check_indices.cu reported no fault and left it the row. The table holds the rows from `first_row` on,
// and an index outside them moves nothing, except that one at or past `bound` gathers zeros. Bound by
// memory, and by its latency when `inner` is small.
//
//@ args source: &[any], destination: &mut [any], indices: &[u32], claims: &[u32], scatter: u32
//@ args total: u32, count: u32, inner: u32, first_item: u32, first_row: usize, rows: usize, bound: u32
//@ args table_strides: [usize; 3], list_strides: [usize; 3], index_strides: [usize; 2]
//@ variant WIDTH = 1 2 4 8 16
//@ threads 256

#include "../include/element.cuh"

constexpr int ITEMS = 4;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  Element values[ITEMS] = {};
  uint64_t targets[ITEMS];
  bool stores[ITEMS];
#pragma unroll
  for (int j = 0; j < ITEMS; j++) {
    const uint32_t wanted = (blockIdx.x * ITEMS + j) * THREADS + threadIdx.x, i = min(wanted, args.total - 1);
    const uint32_t inner = i % args.inner, item = i / args.inner % args.count, outer = i / args.inner / args.count;
    const auto place = [&](const uint64_t (&strides)[3], uint32_t middle) {
      return outer * strides[0] + middle * strides[1] + inner * strides[2];
    };
    const uint32_t index = __ldg(args.indices + outer * args.index_strides[0] + item * args.index_strides[1]);
    const uint64_t row = index - args.first_row, in_list = place(args.list_strides, item);
    const uint64_t in_table = place(args.table_strides, row);
    bool moves = row < args.rows;
    if (args.scatter && moves) moves = !args.claims[0] && args.claims[2 + uint64_t(index)] == args.first_item + item;
    if (moves) values[j] = static_cast<const Element*>(args.source)[args.scatter ? in_list : in_table];
    targets[j] = args.scatter ? in_table : in_list;
    stores[j] = wanted < args.total && (moves || (!args.scatter && index >= args.bound));
  }
#pragma unroll
  for (int j = 0; j < ITEMS; j++) if (stores[j]) static_cast<Element*>(args.destination)[targets[j]] = values[j];
}
