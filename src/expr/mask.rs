//! The result of a comparison.

use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, Not};

use super::real::Real;
use super::trace::Kind;
use super::value::{Expr, Operand};
use crate::build::abi::DType;
use crate::runtime::Element;

/// True or false, inside a map's closure. It has `&`, `|` and `!`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Mask(Real, PhantomData<*const ()>);

impl Mask {
    pub(super) fn new(value: Real) -> Self {
        Self(value, PhantomData)
    }

    /// `yes` where this is true, and `no` elsewhere. Both are computed.
    pub fn select<T>(self, yes: Expr<T>, no: impl Operand<T>) -> Expr<T> {
        yes.by_parts(no.into_expr(yes.dtype), |yes, no| self.0.select(yes, no))
    }

    /// 1 or 0.
    pub fn cast<U: Element>(self) -> Expr<U> {
        let number = self.0.convert(Kind::U32);
        Expr::<u32>::new(DType::U32, number, number).cast()
    }
}

impl BitAnd for Mask {
    type Output = Self;

    fn bitand(self, other: Self) -> Self {
        Self::new(self.0 & other.0)
    }
}

impl BitOr for Mask {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self::new(self.0 | other.0)
    }
}

impl Not for Mask {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(!self.0)
    }
}
