// Gather and scatter of a table's rows. `spread` threads share an item. Bound by memory.
//
// The twin of cuda/ops/gather.cu, which has the details.

#include "../lib/element.wgsl"

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let i = thread_index(at);
    if i >= args.total { return; }
    let item = i / args.spread % args.count;
    let outer = i / args.spread / args.count;
    let index = indices_load(outer * args.index_strides_0 + item * args.index_strides_1);
    let row = index - args.first_row;
    let scatter = args.scatter != 0u;
    let moves = index >= args.first_row && row < args.rows;
    if !moves && (scatter || index < args.bound) { return; }
    if scatter && (claims_load(0u) != 0u || claims_load(2u + index) != args.first_item + item) { return; }
    for (var inner = i % args.spread; inner < args.inner; inner += args.spread) {
        let in_list = outer * args.list_strides_0 + item * args.list_strides_1 + inner * args.list_strides_2;
        let in_table = outer * args.table_strides_0 + row * args.table_strides_1 + inner * args.table_strides_2;
        var value = Element();
        if moves { value = load_element(args.source_offset + select(in_table, in_list, scatter)); }
        store_element(args.destination_offset + select(in_list, in_table, scatter), value);
    }
}
