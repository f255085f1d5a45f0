//! Butterflies: small DFTs in a thread's registers, by mixed-radix Cooley-Tukey.

use std::f64::consts::TAU;

use super::roots::{Index, Point, root, rotate};
use crate::fft::lengths::prime_factors;

/// The forward transform of `x`.
pub fn transform(x: &[Point]) -> Vec<Point> {
    let len = x.len();
    let outer = match prime_factors(len)[..] {
        [] => return x.to_vec(),
        [2] => return vec![x[0] + x[1], x[0] - x[1]],
        [_] => return odd_prime(x),
        // A radix of 4 needs no multiplications, since its roots are 1, -i, -1 and i.
        [2, 2, _, ..] => 4,
        [smallest, ..] => smallest,
    };
    let inner = len / outer;
    let part = |first: usize| transform(&x[first..].iter().copied().step_by(outer).collect::<Vec<_>>());
    let parts: Vec<_> = (0..outer).map(part).collect();
    let join = |k: usize| transform(&(0..outer).map(|j| rotate(parts[j][k], j * k, len)).collect::<Vec<_>>());
    let joined: Vec<_> = (0..inner).map(join).collect();
    (0..len).map(|k| joined[k % inner][k / inner]).collect()
}

/// Outputs `k` and `len - k` share their cosine and sine sums, which quarters the work.
fn odd_prime(x: &[Point]) -> Vec<Point> {
    let (len, half) = (x.len(), x.len() / 2);
    let mut y = vec![(1..=half).fold(x[0], |sum, j| sum + (x[j] + x[len - j])); len];
    for k in 1..=half {
        let angle = |j: usize| TAU * (j * k % len) as f64 / len as f64;
        let even = (1..=half).fold(x[0], |sum, j| sum + (x[j] + x[len - j]) * angle(j).cos());
        let term = |j: usize| (x[j] - x[len - j]) * angle(j).sin();
        let odd = rotate((2..=half).fold(term(1), |sum, j| sum + term(j)), 1, 4);
        (y[k], y[len - k]) = (even + odd, even - odd);
    }
    y
}

/// Multiplies `x[t]` by the twiddle factor `exp(-2 pi i (first + t * step) / order)`.
///
/// Roots are evaluated only for `first`, and for `step` times each power of four. The rest are short products of those,
/// and so stay accurate.
pub fn twiddle(x: &mut [Point], first: Index, step: Index, order: usize) {
    let mut roots = vec![root(x[0].dtype, first, order)];
    for t in 1..x.len() {
        let evaluated = root(x[0].dtype, step * (1 << (t.ilog2() & !1)), order);
        let leading = if t.ilog2() % 2 == 0 { evaluated } else { evaluated * evaluated };
        roots.push(roots[t - (1 << t.ilog2())] * leading);
    }
    x.iter_mut().zip(roots).for_each(|(x, root)| *x = *x * root);
}
