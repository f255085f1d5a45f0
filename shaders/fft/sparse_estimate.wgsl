// The sparse FFT's estimation step, which confirms tones and corrects their amplitudes. A thread takes a slot. Bound by
// latency.
//
// The twin of cuda/fft/sparse_estimate.cu, which has the details.

#include "lib/hashing.wgsl"

const SIGNIFICANCE = 16.0;

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let i = thread_index(at);
    if i >= args.count { return; }
    let slot = slot_at(i);
    let owner = owners_load(i);
    let tone = owner | candidates_load(i);
    if tone == 0u { return; }

    var own = vec2(0.0);
    var others = vec2(0.0);
    var own_weight = 0.0;
    var others_weight = 0.0;
    var is_first = true;
    for (var hashing = 0u; hashing < HASHINGS; hashing++) {
        let home = nearest(slot.signal, hashing, tone - 1u);
        is_first &= hashing >= slot.hashing || candidates_load(index_of(home.slot)) != tone;
        var mean = vec2(0.0);
        var energy = 0.0;
        for (var shift = 0u; shift < SHIFTS; shift++) {
            let parts = measurement(home.slot, shift);
            let seen = vec2(f32(residual_load(parts)), f32(residual_load(parts + 1u)));
            mean += times(seen, conj(phase(tone - 1u, hashing, TIMES + shift))) / f32(SHIFTS);
            energy += power(seen);
        }
        let misfit = max(energy - f32(SHIFTS) * power(mean), 1e-6 * energy + f32(SHIFTS)) / f32(SHIFTS - 1u);
        let gain = response(home.beyond);
        let weight = f32(SHIFTS) * gain * gain / misfit;
        if hashing == slot.hashing {
            own = mean / gain;
            own_weight = weight;
        } else {
            others += mean * (weight / gain);
            others_weight += weight;
        }
    }
    let confirmed = others / others_weight;
    let agrees = 4.0 * power(confirmed - own) < power(own);
    if owner == 0u && !(is_first && agrees && power(confirmed) * others_weight > SIGNIFICANCE) { return; }

    let step = (others + own * own_weight) / (others_weight + own_weight);
    owners_store(i, tone);
    steps_store(i, step);
    amplitudes_store(i, select(amplitudes_load(i) + step, step, owner == 0u));
}
