// The twin of cuda/fill.cu. `width` is the element size, in which the view's offset is counted.

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let first = args.destination_offset * args.width / 4u;
    for (var j = 0u; j < 4u; j++) {
        let i = (block_index(at) * 4u + j) * THREADS + at.thread;
        if i < args.words {
            atomicStore(&destination[first + i], args.value);
        }
    }
}
