//! Floats in a program.

use std::ops::{Add, Mul, Neg, Sub};

use super::index::Index;
use super::{Binary, Class, Id, Op, Program};

#[derive(Clone, Copy)]
pub struct Real<'p> {
    pub(super) program: &'p Program,
    pub(super) id: Id,
}

impl<'p> Real<'p> {
    pub(super) fn new(program: &'p Program, op: Op) -> Self {
        Self { program, id: program.step(Class::Real, op) }
    }

    /// The polynomial with these coefficients, lowest power first.
    pub fn polynomial(self, coefficients: &[f64]) -> Self {
        coefficients.iter().rev().fold(self.program.real(0.0), |higher, &next| higher * self + self.program.real(next))
    }

    pub(super) fn truncate(self) -> Index<'p> {
        Index::unbounded(self.program, self.program.step(Class::Word, Op::Truncate(self.id)))
    }

    fn known(self) -> Option<f64> {
        self.program.literal(self.id).map(f64::from_bits)
    }

    /// Zeros from padding and from real input fold away, which no compiler may do for IEEE floats.
    fn combine(self, binary: Binary, other: Self) -> Self {
        match (binary, self.known(), other.known()) {
            (Binary::Add, Some(a), Some(b)) => self.program.real(a + b),
            (Binary::Multiply, Some(a), Some(b)) => self.program.real(a * b),
            (Binary::Subtract, _, Some(b)) => self + self.program.real(-b),
            (Binary::Subtract, Some(0.0), _) => -other,
            (Binary::Add, _, Some(0.0)) | (Binary::Multiply, _, Some(1.0)) | (Binary::Multiply, Some(0.0), _) => self,
            (Binary::Add, Some(0.0), _) | (Binary::Multiply, Some(1.0), _) | (Binary::Multiply, _, Some(0.0)) => other,
            _ => Self::new(self.program, Op::Binary(binary, self.id, other.id)),
        }
    }
}

impl Add for Real<'_> {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        self.combine(Binary::Add, other)
    }
}

impl Sub for Real<'_> {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        self.combine(Binary::Subtract, other)
    }
}

impl Mul for Real<'_> {
    type Output = Self;

    fn mul(self, other: Self) -> Self {
        self.combine(Binary::Multiply, other)
    }
}

impl Mul<f64> for Real<'_> {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        self * self.program.real(factor)
    }
}

impl Neg for Real<'_> {
    type Output = Self;

    fn neg(self) -> Self {
        self.known().map_or_else(|| Self::new(self.program, Op::Negate(self.id)), |value| self.program.real(-value))
    }
}
