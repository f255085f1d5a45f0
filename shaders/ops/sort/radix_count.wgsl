// The histogram step of an LSD radix sort's pass. A block counts one 8-bit digit over one tile. Bound by memory.
//
// The twin of cuda/ops/sort/radix_count.cu, which has the details.

#include "lib/keys.wgsl"

const ITEMS = 16u;

var<workgroup> counts: array<atomic<u32>, THREADS>;

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let row = block_index(at) / args.tiles;
    if row >= args.rows { return; }
    let tile = block_index(at) % args.tiles;
    let count = min(args.tile_len, args.len - tile * args.tile_len);
    let start = args.source_offset + row * args.len + tile * args.tile_len;

    atomicStore(&counts[at.thread], 0u);
    workgroupBarrier();
    for (var first = at.thread; first < count; first += ITEMS * THREADS) {
        var held: array<Element, ITEMS>;
        for (var i = 0u; i < ITEMS; i++) { held[i] = load_element(start + min(first + i * THREADS, count - 1u)); }
        for (var i = 0u; i < ITEMS; i++) {
            atomicAdd(&counts[digit_of(held[i], args.shift)], u32(first + i * THREADS < count));
        }
    }
    workgroupBarrier();
    atomicStore(&destination[args.destination_offset + (row * THREADS + at.thread) * args.tiles + tile],
        atomicLoad(&counts[at.thread]));
}
