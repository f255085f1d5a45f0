// Checks the indices of a gather or a scatter, and settles a scatter's duplicates. A thread takes an index. Bound by
// memory, or by the atomics.
//
// The twin of cuda/ops/check_indices.cu, which has the details.

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let i = thread_index(at);
    if i >= args.count { return; }
    let index = indices_load(i);
    if index >= args.bound && args.report != 0u {
        atomicMax(&claims[args.claims_offset], 1u);
        atomicMax(&claims[args.claims_offset + 1u], index);
    } else if index < args.bound && args.claim != 0u {
        atomicMax(&claims[args.claims_offset + 2u + index], i);
    }
}
