//! The entries of tables, as functions of their index: Bluestein's chirp, twiddle factors and windows.

use super::roots::{Index, Point, from_real, index, polynomial, root, to_real};
use crate::build::abi::DType;
use crate::kernel::Expr;
use crate::runtime::Untyped;

/// One entry of a table of `count`.
#[derive(Clone, Copy)]
pub struct Place {
    pub dtype: DType,
    pub at: Index,
    pub count: Index,
}

/// `exp(i pi d^2 / len)` at distance `d < len` from either end, and zero between.
pub fn chirp(Place { dtype, at, count }: Place, len: usize) -> Point {
    let distance = at.min(count - at);
    // By doubling, since the square does not fit 32 bits.
    let double_and_add = |square: Index, bit: u32| (square * 2 + (distance >> bit & 1) * distance) % (2 * len);
    let square = (0..=len.ilog2()).rev().fold(index(0), double_and_add);
    distance.lt(len).select(root(dtype, square, 2 * len).conjugate(), 0)
}

/// The first roots of unity of an `order`, which is at least the count.
pub fn roots(Place { dtype, at, .. }: Place, order: usize) -> Point {
    root(dtype, at.min(order - 1), order)
}

/// `sum(weights[j] cos(2 pi j at / period))`: a generalised cosine window.
pub fn cosine_sum(Place { dtype, at, .. }: Place, weights: &[f64], period: usize) -> Expr<Untyped> {
    let root = root(dtype, at % period, period);
    let (mut sum, mut power) = (root.re.literal(0.0), from_real(root.re.literal(1.0)));
    for &weight in weights {
        (sum, power) = (sum + power.re * weight, power * root);
    }
    Expr::new(dtype, sum, sum)
}

/// The polynomial in `u = 1 - (2 at / period - 1)^2` that has these coefficients. Kaiser's window has this form.
pub fn polynomial_arch(Place { dtype, at, .. }: Place, coefficients: &[f64], period: usize) -> Expr<Untyped> {
    let off_centre = to_real(at * 2 - period, dtype) * (1.0 / period as f64);
    let value = polynomial(off_centre.literal(1.0) - off_centre * off_centre, coefficients);
    Expr::new(dtype, value, value)
}
