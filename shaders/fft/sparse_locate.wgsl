// The sparse FFT's location step, which finds a lone tone's frequency from its phases. A thread takes a slot. Bound by
// latency.
//
// The twin of cuda/fft/sparse_locate.cu, which has the details.

#include "lib/hashing.wgsl"

const COHERENCE = 0.65;

fn seen(slot: Slot, shift: u32) -> vec2<f32> {
    let at = measurement(slot, shift);
    return vec2(f32(residual_load(at)), f32(residual_load(at + 1u)));
}

fn propose(slot: Slot, energy: f32) -> u32 {
    var place = high_product(slot.bin << countLeadingZeros(args.bins - 1u), args.len);
    for (var shift = 1u; shift < SHIFTS; shift++) {
        let turn =
            times(times(seen(slot, shift), conj(seen(slot, 0u))), conj(phase(place, slot.hashing, DELAYS + shift)));
        let delay = f32(scaled(1u, slot.hashing, DELAYS + shift).y);
        // WGSL does not bound the error of atan2(y, 0).
        let angle = atan2(turn.y, select(turn.x, 1e-3, turn.x == 0.0));
        place = (place + args.len + bitcast<u32>(i32(round(angle * 0.159154943 * f32(args.len) / delay)))) % args.len;
    }
    var sum = vec2(0.0);
    for (var shift = 0u; shift < SHIFTS; shift++) {
        sum += times(seen(slot, shift), conj(phase(place, slot.hashing, DELAYS + shift)));
    }
    if power(sum) <= COHERENCE * f32(SHIFTS) * energy { return 0u; }

    let frequency = scaled(place, slot.hashing, INVERSE).y;
    for (var hashing = 0u; hashing < HASHINGS; hashing++) {
        let home = nearest(slot.signal, hashing, frequency).slot;
        if select(owners_load(index_of(home)) == frequency + 1u, home.bin != slot.bin, hashing == slot.hashing) {
            return 0u;
        }
    }
    return frequency + 1u;
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let i = thread_index(at);
    if i >= args.count { return; }
    let slot = slot_at(i);
    var energy = 0.0;
    for (var shift = 0u; shift < SHIFTS; shift++) { energy += power(seen(slot, shift)); }
    energies_store(i, energy / f32(SHIFTS));
    var candidate = 0u;
    if owners_load(i) == 0u && energy > 0.0 { candidate = propose(slot, energy); }
    candidates_store(i, candidate);
}
