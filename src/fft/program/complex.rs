//! Complex numbers in a program, and roots of unity.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_PI_2, TAU};
use std::ops::{Add, Mul, Sub};

use super::index::{Index, Test};
use super::real::Real;
use crate::build::abi::DType;

#[derive(Clone, Copy)]
pub struct Complex<'p> {
    pub re: Real<'p>,
    pub im: Real<'p>,
}

impl<'p> Complex<'p> {
    /// `exp(-2 pi i turns / order)`, for `turns < order <= 2^31`.
    ///
    /// The angle is reduced in integers, so it is as accurate as a table, and costs no memory traffic.
    pub fn root(turns: Index<'p>, order: usize) -> Self {
        let (program, base) = (turns.program, turns.without_offset());
        let root = if base.greatest() == 0 {
            program.real(1.0).into()
        } else if base.greatest() <= order / 8 {
            Self::within_an_eighth(base.real() * (TAU / order as f64))
        } else {
            let quarters = (base.real() * (4.0 / order as f64) + program.real(0.5)).truncate();
            let near = Self::within_an_eighth((base * 4 - quarters * order).real() * (FRAC_PI_2 / order as f64));
            let turned = near.or(quarters.lacks(1), near.rotate(1, 4));
            turned.or(quarters.lacks(2), turned.rotate(1, 2))
        };
        root.rotate(turns.least(), order)
    }

    /// `exp(-i angle)` by Taylor's series, to the last bit of the program's precision.
    fn within_an_eighth(angle: Real<'p>) -> Self {
        let degree = if angle.program.real == DType::F64 { 17 } else { 10 };
        let term = |power: i32| f64::from(1 - (power & 2)) / (1..=power).map(f64::from).product::<f64>();
        let terms = |first: i32| (first..=degree).step_by(2).map(term).collect::<Vec<_>>();
        let square = angle * angle;
        Self { re: square.polynomial(&terms(0)), im: -(angle + angle * square * square.polynomial(&terms(3))) }
    }

    /// The product with `exp(-2 pi i turns / order)`.
    pub fn rotate(self, turns: usize, order: usize) -> Self {
        let (quarters, rest) = (4 * turns / order % 4, 4 * turns % order);
        let Self { re, im } = match rest {
            0 => self,
            _ if 2 * rest == order => {
                Self { re: (self.re + self.im) * FRAC_1_SQRT_2, im: (self.im - self.re) * FRAC_1_SQRT_2 }
            }
            _ => {
                let (sin, cos) = (FRAC_PI_2 * rest as f64 / order as f64).sin_cos();
                Self { re: self.re * cos + self.im * sin, im: self.im * cos - self.re * sin }
            }
        };
        let (re, im) = match quarters {
            0 => (re, im),
            1 => (im, -re),
            2 => (-re, -im),
            _ => (-im, re),
        };
        Self { re, im }
    }

    pub fn conj(self) -> Self {
        Self { re: self.re, im: -self.im }
    }

    pub fn scale(self, factor: Real<'p>) -> Self {
        Self { re: self.re * factor, im: self.im * factor }
    }

    pub fn scale_by(self, factor: f64) -> Self {
        self.scale(self.re.program.real(factor))
    }

    /// This number where the test holds, else the other.
    pub fn or(self, test: Test<'p>, other: Self) -> Self {
        Self { re: test.choose(self.re, other.re), im: test.choose(self.im, other.im) }
    }
}

impl<'p> From<Real<'p>> for Complex<'p> {
    fn from(re: Real<'p>) -> Self {
        Self { re, im: re.program.real(0.0) }
    }
}

impl Add for Complex<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { re: self.re + other.re, im: self.im + other.im }
    }
}

impl Sub for Complex<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { re: self.re - other.re, im: self.im - other.im }
    }
}

impl Mul for Complex<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        Self { re: self.re * other.re - self.im * other.im, im: self.re * other.im + self.im * other.re }
    }
}
