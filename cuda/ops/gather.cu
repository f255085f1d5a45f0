// Gather and scatter. It moves elements of WIDTH bytes between a table [outer, rows, inner] and a list [outer, count,
// inner], where indices [outer, count] name each item's row.
//
// The table is the source, or with `scatter` the destination. A scatter writes an item only if check_indices.cu
// reported no fault, and found it the last with its index. The table holds the rows from `first_row` on. An index
// outside them moves nothing, except that one at or past `bound` gathers zeros.
//
// `spread` threads share an item, and each takes up to ITEMS of its elements, `spread` apart. Bound by memory, and by
// its latency when `inner` is small.
//
//@ args source: &[any], destination: &mut [any], indices: &[u32], claims: &[u32], scatter: u32
//@ args total: u32, count: u32, inner: u32, spread: u32, first_item: u32, first_row: usize, rows: usize
//@ args bound: u32, table_strides: [usize; 3], list_strides: [usize; 3], index_strides: [usize; 2]
//@ variant WIDTH = 1 2 4 8 16
//@ threads 256

#include "../include/element.cuh"

constexpr int ITEMS = 4;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  const uint32_t i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= args.total) return;
  const uint32_t lane = i % args.spread, item = i / args.spread % args.count, outer = i / args.spread / args.count;
  const uint64_t index = args.indices[outer * args.index_strides[0] + item * args.index_strides[1]];
  const uint64_t row = index - args.first_row;
  const bool moves = row < args.rows;
  if (!moves && (args.scatter || index < args.bound)) return;
  if (args.scatter && (args.claims[0] || args.claims[2 + index] != args.first_item + item)) return;

  const uint64_t in_list = outer * args.list_strides[0] + item * args.list_strides[1] + lane * args.list_strides[2];
  const uint64_t in_table = outer * args.table_strides[0] + row * args.table_strides[1] + lane * args.table_strides[2];
  const uint64_t list_step = args.spread * args.list_strides[2], table_step = args.spread * args.table_strides[2];
  const Element* source = static_cast<const Element*>(args.source) + (args.scatter ? in_list : in_table);
  Element* destination = static_cast<Element*>(args.destination) + (args.scatter ? in_table : in_list);
  const uint64_t from_step = args.scatter ? list_step : table_step, to_step = args.scatter ? table_step : list_step;
  Element values[ITEMS] = {};
#pragma unroll
  for (int j = 0; j < ITEMS; j++) if (moves && j * args.spread < args.inner - lane) values[j] = source[j * from_step];
#pragma unroll
  for (int j = 0; j < ITEMS; j++) if (j * args.spread < args.inner - lane) destination[j * to_step] = values[j];
}
