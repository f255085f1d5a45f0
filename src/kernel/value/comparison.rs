//! Comparisons, which give a [`Mask`].

use super::{Expr, Mask, Operand};

impl<T> Expr<T> {
    /// `self < other`. Like the other comparisons but `ne`, it is false for a NaN.
    #[track_caller]
    pub fn lt(self, other: impl Operand<T>) -> Mask {
        Mask::new(self.real("lt").lt(other.into_expr(self.dtype).re))
    }

    /// `self <= other`.
    #[track_caller]
    pub fn le(self, other: impl Operand<T>) -> Mask {
        Mask::new(self.real("le").le(other.into_expr(self.dtype).re))
    }

    /// `self > other`.
    #[track_caller]
    pub fn gt(self, other: impl Operand<T>) -> Mask {
        Mask::new(other.into_expr(self.dtype).re.lt(self.real("gt")))
    }

    /// `self >= other`.
    #[track_caller]
    pub fn ge(self, other: impl Operand<T>) -> Mask {
        Mask::new(other.into_expr(self.dtype).re.le(self.real("ge")))
    }

    /// `self == other`.
    #[track_caller]
    pub fn eq(self, other: impl Operand<T>) -> Mask {
        let other = other.into_expr(self.dtype);
        let same = self.re.eq(other.re);
        Mask::new(if self.dtype.is_complex() { same & self.im.eq(other.im) } else { same })
    }

    /// `self != other`.
    #[track_caller]
    pub fn ne(self, other: impl Operand<T>) -> Mask {
        !self.eq(other)
    }

    /// Whether it, or either part of it, is a NaN.
    #[track_caller]
    pub fn is_nan(self) -> Mask {
        Mask::new(self.re.is_nan() | self.im.is_nan())
    }
}

/// No type has this. The compiler's message for `x > y` names it, and so says what to write.
pub trait UseGtLtOrEqAndThenSelect {}

#[doc(hidden)]
impl<T, R> PartialEq<R> for Expr<T>
where
    Self: UseGtLtOrEqAndThenSelect,
{
    fn eq(&self, _: &R) -> bool {
        unreachable!("no type has the trait")
    }
}

#[doc(hidden)]
impl<T, R> PartialOrd<R> for Expr<T>
where
    Self: UseGtLtOrEqAndThenSelect,
{
    fn partial_cmp(&self, _: &R) -> Option<std::cmp::Ordering> {
        unreachable!("no type has the trait")
    }
}
