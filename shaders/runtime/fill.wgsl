// Repeats a pattern of 16 bytes over a view. Each thread writes it once. Bound by memory.
//
// The twin of cuda/runtime/fill.cu, which has the details.

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    if thread_index(at) < args.repeats {
        destination_store_packet(4u * thread_index(at), args_pattern());
    }
}
