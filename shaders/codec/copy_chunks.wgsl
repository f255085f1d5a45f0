// Copies chunks of bytes, at any alignment. A block takes a chunk. Bound by memory.
//
// The twin of cuda/codec/copy_chunks.cu, which has the details.

#include "lib/store.wgsl"
#include "lib/words.wgsl"

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let index = block_index(at);
    if index >= args.count { return; }
    let source = chunks_load(4u * index);
    let start = args.output_offset + chunks_load(4u * index + 2u);
    let end = start + chunks_load(4u * index + 1u);
    for (var place = (start & ~3u) + 4u * at.thread; place < end; place += 4u * THREADS) {
        let first = max(place, start);
        store_within(place, input_word(source + first - start) << (8u * (first - place)), start, end);
    }
}
