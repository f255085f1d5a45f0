// The twin of cuda/ops/gather.cu.

#include "../lib/element.wgsl"

const ITEMS = 4u;

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    for (var j = 0u; j < ITEMS; j++) { move_element((block_index(at) * ITEMS + j) * THREADS + at.thread); }
}

fn move_element(i: u32) {
    if i >= args.total { return; }
    let inner = i % args.inner;
    let item = i / args.inner % args.count;
    let outer = i / args.inner / args.count;
    let index = indices_load(outer * args.index_strides_0 + item * args.index_strides_1);
    let row = index - args.first_row;
    let in_list = outer * args.list_strides_0 + item * args.list_strides_1 + inner * args.list_strides_2;
    let scatter = args.scatter != 0u;
    if index < args.first_row || row >= args.rows {
        if !scatter && index >= args.bound { store_element(args.destination_offset + in_list, Element()); }
        return;
    }
    if scatter && (claims_load(0u) != 0u || claims_load(2u + index) != args.first_item + item) { return; }
    let in_table = outer * args.table_strides_0 + row * args.table_strides_1 + inner * args.table_strides_2;
    let value = load_element(args.source_offset + select(in_table, in_list, scatter));
    store_element(args.destination_offset + select(in_list, in_table, scatter), value);
}
