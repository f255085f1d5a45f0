// For tests: finds a kernel that writes just outside its view. A thread takes one guard byte on each side. Bound by the
// launch.
//
// The twin of cuda/runtime/guard_bytes.cu, which has the details.

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let i = at.thread;
    let place = 1u + args.slot * THREADS + i;
    var pair = 0u;
    if i < args.before_len { pair = before_load(i) << 8u; }
    if i < args.after_len { pair |= after_load(i); }
    if args.clear != 0u && i == 0u { scratch_store(0u, 0u); }
    if args.suspect == 0u {
        scratch_store(place, pair);
    } else if scratch_load(place) != pair {
        scratch_store(0u, args.suspect);
    }
}
