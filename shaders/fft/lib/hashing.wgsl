// What the sparse FFT's kernels share. The twin of cuda/fft/include/hashing.cuh.

const HASHINGS = 4u;
const SHIFTS = 8u;
const STRIDE = 0u;
const INVERSE = 1u;
const BINS = 2u;
const TIMES = 3u;
const DELAYS = TIMES + SHIFTS;
const FACTORS = DELAYS + SHIFTS;

struct Slot { signal: u32, hashing: u32, bin: u32 }
struct Nearest { slot: Slot, beyond: f32 }

fn slot_at(i: u32) -> Slot { return Slot(i / args.bins / HASHINGS, i / args.bins % HASHINGS, i % args.bins); }
fn index_of(slot: Slot) -> u32 { return (slot.signal * HASHINGS + slot.hashing) * args.bins + slot.bin; }

fn measurement(slot: Slot, shift: u32) -> u32 {
    return 2u * (((slot.signal * HASHINGS + slot.hashing) * SHIFTS + shift) * args.bins + slot.bin);
}

fn high_product(a: u32, b: u32) -> u32 {
    let middle = (a >> 16u) * (b & 0xffffu) + (((a & 0xffffu) * (b & 0xffffu)) >> 16u);
    return (a >> 16u) * (b >> 16u) + (middle >> 16u) + (((a & 0xffffu) * (b >> 16u) + (middle & 0xffffu)) >> 16u);
}

fn scaled(x: u32, hashing: u32, factor: u32) -> vec2<u32> {
    let pair = 2u * (hashing * FACTORS + factor);
    let quotient = high_product(x, factors_load(pair + 1u));
    let rest = x * factors_load(pair) - quotient * args.len;
    return select(vec2(quotient + 1u, rest - args.len), vec2(quotient, rest), rest < args.len);
}

fn centred(rest: u32) -> f32 {
    return f32(bitcast<i32>(select(rest - args.len, rest, 2u * rest < args.len))) / f32(args.len);
}

// exp(2 pi i * x * factor / len). WGSL's own sine may be wrong in the fourth digit, so this reduces the angle to an
// eighth of a turn, and sums Taylor's series.
fn phase(x: u32, hashing: u32, factor: u32) -> vec2<f32> {
    let quarters = 4.0 * centred(scaled(x, hashing, factor).y);
    let whole = round(quarters);
    let a = (quarters - whole) * 1.57079633;
    let s = a * a;
    let near = vec2(
        1.0 + s * (-0.5 + s * (1.0 / 24.0 + s * (-1.0 / 720.0 + s / 40320.0))),
        a + a * s * (-1.0 / 6.0 + s * (1.0 / 120.0 + s * (-1.0 / 5040.0 + s / 362880.0))),
    );
    let turned = select(near, vec2(-near.y, near.x), (i32(whole) & 1) != 0);
    return select(turned, -turned, (i32(whole) & 2) != 0);
}

fn nearest(signal: u32, hashing: u32, frequency: u32) -> Nearest {
    let place = scaled(scaled(frequency, hashing, STRIDE).y, hashing, BINS);
    return Nearest(Slot(signal, hashing, (place.x + u32(2u * place.y >= args.len)) % args.bins), centred(place.y));
}

fn response(distance: f32) -> f32 { return exp(-2.0 * distance * distance); }

fn times(a: vec2<f32>, b: vec2<f32>) -> vec2<f32> { return vec2(a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x); }
fn conj(a: vec2<f32>) -> vec2<f32> { return vec2(a.x, -a.y); }
fn power(a: vec2<f32>) -> f32 { return dot(a, a); }
