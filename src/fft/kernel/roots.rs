//! Twiddle factors (roots of unity), computed in the kernel.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, TAU};

use crate::build::abi::DType;
use crate::kernel::ir::{Kind, Real};
use crate::kernel::{Expr, element};
use crate::runtime::Untyped;

/// A complex number in the transform's precision.
pub type Point = Expr<Untyped>;
pub type Index = Expr<u32>;

pub fn index(value: usize) -> Index {
    Expr::constant(value as u32)
}

/// A lower bound on an index, known when the kernel is generated. It shows which loads and stores can be left out.
pub fn least(index: Index) -> usize {
    index.re.bounds().0 as usize
}

pub fn point(re: Real, im: Real) -> Point {
    Expr::new(re.kind.dtype().complex(), re, im)
}

pub fn from_real(re: Real) -> Point {
    point(re, re.literal(0.0))
}

/// An index, read as signed, as a float of the precision that `dtype` has.
pub fn to_real(index: Index, dtype: DType) -> Real {
    index.re.bitcast(Kind::I32).convert(element::kind(dtype))
}

/// The polynomial with these coefficients, lowest power first.
pub fn polynomial(x: Real, coefficients: &[f64]) -> Real {
    coefficients.iter().rev().fold(x.literal(0.0), |higher, &next| higher * x + next)
}

/// `exp(-2 pi i turns / order)`, for `turns < order <= 2^31`.
///
/// The angle is reduced in integers, so it is as accurate as a table, and costs no memory traffic.
pub fn root(dtype: DType, turns: Index, order: usize) -> Point {
    let (base, constant) = turns.re.split();
    let (most, base) = (base.bounds().1 as usize, Expr::word(base));
    let angle = to_real(base, dtype);
    let root = if most == 0 {
        from_real(angle.literal(1.0))
    } else if most <= order / 8 {
        within_an_eighth(angle * (TAU / order as f64))
    } else {
        let quarters = Expr::word((angle * (4.0 / order as f64) + 0.5).convert(Kind::I32).bitcast(Kind::U32));
        let near = within_an_eighth(to_real(base * 4 - quarters * order, dtype) * (FRAC_PI_2 / order as f64));
        let turned = (quarters & 1).lt(1).select(near, rotate(near, 1, 4));
        (quarters & 2).lt(1).select(turned, rotate(turned, 1, 2))
    };
    rotate(root, constant as usize, order)
}

/// `exp(-i angle)` by Taylor's series, to the last bit of its precision.
fn within_an_eighth(angle: Real) -> Point {
    let degree = if angle.kind == Kind::F64 { 17 } else { 10 };
    let term = |power: i32| f64::from(1 - (power & 2)) / (1..=power).map(f64::from).product::<f64>();
    let terms = |first: i32| (first..=degree).step_by(2).map(term).collect::<Vec<_>>();
    let square = angle * angle;
    point(polynomial(square, &terms(0)), -(angle + angle * square * polynomial(square, &terms(3))))
}

/// The product with `exp(-2 pi i turns / order)`.
pub fn rotate(z: Point, turns: usize, order: usize) -> Point {
    let (quarters, rest) = (4 * turns / order % 4, 4 * turns % order);
    let (re, im) = match rest {
        0 => (z.re, z.im),
        _ if 2 * rest == order => ((z.re + z.im) * FRAC_1_SQRT_2, (z.im - z.re) * FRAC_1_SQRT_2),
        _ => {
            let (sin, cos) = (FRAC_PI_2 * rest as f64 / order as f64).sin_cos();
            (z.re * cos + z.im * sin, z.im * cos - z.re * sin)
        }
    };
    match quarters {
        0 => point(re, im),
        1 => point(im, -re),
        2 => point(-re, -im),
        _ => point(-im, re),
    }
}
