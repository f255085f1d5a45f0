//! Kernels that fill a table, with a thread for each of its `count` entries.

use crate::fft::program::{Complex, Index, Memory, Program};

pub const THREADS: usize = 256;

fn entry(program: &Program) -> Index<'_> {
    program.block() * THREADS + program.thread()
}

/// `exp(i pi d^2 / len)` at distance `d < len` from either end, and zero between.
pub fn chirp(program: &Program, len: usize) {
    let (at, count) = (entry(program), program.index_argument("count"));
    let distance = at.min(count - at);
    // By doubling, since the square does not fit 32 bits.
    let double_and_add = |square, bit: u32| (square * 2 + distance / (1 << bit) % 2 * distance) % (2 * len);
    let square = (0..=len.ilog2()).rev().fold(program.index(0), |square: Index<'_>, bit| double_and_add(square, bit));
    let value = Complex::root(square, 2 * len).conj().or(distance.below(program.index(len)), program.real(0.0).into());
    program.store(Memory::Buffer("y"), at, value, at.below(count));
}

/// A sum of cosines of whole multiples of the angle that goes once round in `period` entries.
pub fn cosine_sum(program: &Program, weights: &[f64], period: usize) {
    let (at, mut sum) = (entry(program), program.real(0.0));
    let (root, mut power) = (Complex::root(at % period, period), Complex::from(program.real(1.0)));
    for &weight in weights {
        (sum, power) = (sum + power.re * weight, power * root);
    }
    program.store_real(Memory::Buffer("y"), at, sum, at.below(program.index_argument("count")));
}

/// A polynomial in the parabola that is zero at entries 0 and `period`, and one midway.
pub fn polynomial_arch(program: &Program, coefficients: &[f64], period: usize) {
    let at = entry(program);
    let off_centre = (at * 2 - program.index(period)).real() * (1.0 / period as f64);
    let value = (program.real(1.0) - off_centre * off_centre).polynomial(coefficients);
    program.store_real(Memory::Buffer("y"), at, value, at.below(program.index_argument("count")));
}
