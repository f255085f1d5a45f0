// The sparse FFT's peeling step, which subtracts known tones from the residual. A thread takes a slot's tone in one
// hashing. Bound by latency.
//
// The twin of cuda/fft/sparse_subtract.cu, which has the details.

#include "lib/hashing.wgsl"

const REACH = 3;

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let i = thread_index(at) / HASHINGS;
    let hashing = thread_index(at) % HASHINGS;
    if i >= args.count || owners_load(i) == 0u { return; }
    let frequency = owners_load(i) - 1u;
    let home = nearest(slot_at(i).signal, hashing, frequency);
    for (var shift = 0u; shift < SHIFTS; shift++) {
        let seen = times(steps_load(i), phase(frequency, hashing, TIMES + shift));
        for (var away = -REACH; away <= REACH; away++) {
            let slot = Slot(home.slot.signal, hashing, (home.slot.bin + bitcast<u32>(away)) & (args.bins - 1u));
            let parts = args.residual_offset + measurement(slot, shift);
            let change = bitcast<vec2<u32>>(vec2<i32>(round(seen * response(f32(away) - home.beyond))));
            if change.x != 0u { atomicSub(&residual[parts], change.x); }
            if change.y != 0u { atomicSub(&residual[parts + 1u], change.y); }
        }
    }
}
