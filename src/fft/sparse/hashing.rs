//! The sizes and the seeded constants of the sublinear method; `cuda/fft/include/hashing.cuh` reads them.

use super::grid::Grid;
use super::options::Keep;

pub const HASHINGS: usize = 4;
pub const SHIFTS: usize = 8;
/// The factor by which bins grow from one attempt to the next.
pub const GROWTH: usize = 4;
const MIN_BINS: usize = 32;
/// There must be fewer bins than samples.
pub const MIN_LEN: usize = 2 * MIN_BINS;
/// The measurements of this many take 128 MiB, which is a software adapter's whole binding.
const MAX_BINS: usize = 1 << 18;
/// A tone disturbs about three bins, so most then lie alone in each hashing.
const BINS_PER_TONE: usize = 12;
/// Fewer than this take no less time, and let in more noise.
const FREE_BINS: usize = 4096;

/// The bins of the first attempt, which are a power of two.
pub fn first_bins(grid: &Grid, keep: Keep) -> usize {
    let tones = if let Keep::Count(k) = keep { k << usize::from(grid.is_real) } else { 0 };
    let wanted = (BINS_PER_TONE * tones).max(FREE_BINS.min(grid.len() / 1024)).next_power_of_two();
    wanted.clamp(MIN_BINS, MAX_BINS).min(1 << (grid.len() / 2).max(1).ilog2())
}

/// Bins grow no further than this, at which an attempt reads as many samples as there are.
pub fn most_bins(len: usize) -> usize {
    (len / (4 * HASHINGS * SHIFTS)).min(MAX_BINS)
}

/// For each hashing: its stride and that stride's inverse, the bins, the middle of each shift's window, and each
/// shift's delay in strides. Each factor `f` comes with `floor(f * 2^32 / len)`, for Shoup's modular multiplication.
pub fn factors(len: usize, bins: usize, seed: u64) -> Vec<u32> {
    let (rng, len, bins) = (&mut fastrand::Rng::with_seed(seed), len as u64, bins as u64);
    let mut factors = Vec::new();
    for _ in 0..HASHINGS {
        let strides = std::iter::repeat_with(|| rng.u64(1..len));
        let invertible = strides.filter_map(|stride| Some([stride, inverse(stride, len)?])).next();
        let ([stride, inverse], start) = (invertible.expect("the strides never end"), rng.u64(..len));
        // The first delay tells apart the places within a bin, and the last tells apart neighbours.
        // They stay far apart in a short signal too, or a tone in the next bin would fit them all.
        let (first, last) = ((bins as f64 * 0.6).min(len as f64 / 40.0), len as f64 * 0.4);
        let delay =
            |step: usize| first * (last / first).powf(step as f64 / (SHIFTS - 2) as f64) * (0.85 + 0.15 * rng.f64());
        let delays: Vec<u64> = [0].into_iter().chain((0..SHIFTS - 1).map(delay).map(|delay| delay as u64)).collect();
        let times = delays.iter().map(|delay| (start + stride * delay) % len);
        factors.extend([stride, inverse, bins].into_iter().chain(times).chain(delays.iter().copied()));
    }
    factors.into_iter().flat_map(|factor| [factor as u32, ((factor << 32) / len) as u32]).collect()
}

/// The modular inverse of `x`, if it has one, by the extended Euclidean algorithm.
fn inverse(x: u64, modulus: u64) -> Option<u64> {
    let (mut remainders, mut multiples) = ([modulus as i64, x as i64], [0, 1]);
    while remainders[1] != 0 {
        let quotient = remainders[0] / remainders[1];
        [remainders, multiples] = [remainders, multiples].map(|[earlier, later]| [later, earlier - quotient * later]);
    }
    (remainders[0] == 1).then(|| multiples[0].rem_euclid(modulus as i64) as u64)
}
