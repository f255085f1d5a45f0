//! Arithmetic and order for every element type, and what only complex numbers have.

use num_complex::Complex;

use super::mask::Mask;
use super::real::Real;
use super::trace::{Kind, Op};
use super::value::{Expr, Operand};
use crate::runtime::Element;

impl<T> Expr<T> {
    /// Applies `op` to each part.
    pub(super) fn by_parts(self, other: Self, op: impl Fn(Real, Real) -> Real) -> Self {
        let re = op(self.re, other.re);
        if self.dtype.is_complex() { Self::new(self.dtype, re, op(self.im, other.im)) } else { self.with(re) }
    }

    pub(super) fn product(self, other: Self) -> Self {
        if !self.dtype.is_complex() {
            return self.with(self.re * other.re);
        }
        Self::new(self.dtype, self.re * other.re - self.im * other.im, self.re * other.im + self.im * other.re)
    }

    pub(super) fn quotient(self, other: Self) -> Self {
        if self.dtype.is_integer() {
            return self.with(floor_divide(self.re, other.re));
        }
        if !self.dtype.is_complex() {
            return self.with(self.re / other.re);
        }
        // Scaled by the divisor's larger part, so that its square cannot overflow.
        let scale = other.re.apply(Op::Abs).max(other.im.apply(Op::Abs));
        let is_zero = scale.eq(scale.literal(0.0));
        let unit = Self::new(self.dtype, other.re / scale, -other.im / scale);
        let (top, bottom) = (self.product(unit), other.re * unit.re - other.im * unit.im);
        top.by_parts(self, |top, own| is_zero.select(own, top) / is_zero.select(scale, bottom))
    }

    /// The absolute value of a real number. For a complex one, see [`norm`](Self::norm).
    pub fn abs(self) -> Self {
        let x = self.real("abs");
        self.with(if x.kind == Kind::U32 { x } else { x.apply(Op::Abs) })
    }

    /// The larger of the two. A NaN wins.
    pub fn max(self, other: impl Operand<T>) -> Self {
        self.with(self.real("max").max(other.into_expr(self.dtype).re))
    }

    /// The smaller of the two. A NaN wins.
    pub fn min(self, other: impl Operand<T>) -> Self {
        self.with(self.real("min").min(other.into_expr(self.dtype).re))
    }

    /// At least `low`, and then at most `high`.
    pub fn clip(self, low: impl Operand<T>, high: impl Operand<T>) -> Self {
        self.max(low).min(high)
    }

    /// A whole power, by repeated squaring. Unlike a scalar, each exponent makes its own kernel.
    pub fn powi(self, exponent: i32) -> Self {
        self.only(exponent >= 0 || !self.dtype.is_integer(), "a negative power");
        let one = Self::new(self.dtype, self.re.literal(1.0), self.re.literal(0.0));
        let Some(top) = exponent.unsigned_abs().checked_ilog2() else { return one };
        let power = (0..top).rev().fold(self, |power, bit| {
            let square = power.product(power);
            if exponent.unsigned_abs() >> bit & 1 == 1 { square.product(self) } else { square }
        });
        if exponent < 0 { one.quotient(power) } else { power }
    }

    /// `self < other`. Like the other comparisons but `ne`, it is false for a NaN.
    pub fn lt(self, other: impl Operand<T>) -> Mask {
        Mask::new(self.real("lt").lt(other.into_expr(self.dtype).re))
    }

    /// `self <= other`.
    pub fn le(self, other: impl Operand<T>) -> Mask {
        Mask::new(self.real("le").le(other.into_expr(self.dtype).re))
    }

    /// `self > other`.
    pub fn gt(self, other: impl Operand<T>) -> Mask {
        Mask::new(other.into_expr(self.dtype).re.lt(self.real("gt")))
    }

    /// `self >= other`.
    pub fn ge(self, other: impl Operand<T>) -> Mask {
        Mask::new(other.into_expr(self.dtype).re.le(self.real("ge")))
    }

    /// `self == other`.
    pub fn eq(self, other: impl Operand<T>) -> Mask {
        let other = other.into_expr(self.dtype);
        let same = self.re.eq(other.re);
        Mask::new(if self.dtype.is_complex() { same & self.im.eq(other.im) } else { same })
    }

    /// `self != other`.
    pub fn ne(self, other: impl Operand<T>) -> Mask {
        !self.eq(other)
    }

    /// Whether it, or either part of it, is a NaN.
    pub fn is_nan(self) -> Mask {
        Mask::new(self.re.is_nan() | self.im.is_nan())
    }
}

fn floor_divide(top: Real, bottom: Real) -> Real {
    let (zero, one) = (top.literal(0.0), top.literal(1.0));
    let by_zero = bottom.eq(zero);
    if top.kind == Kind::U32 {
        return by_zero.select(zero, top / by_zero.select(one, bottom));
    }
    // The smallest integer over -1 overflows, with a result that devices leave open.
    let by_minus_one = bottom.eq(top.literal(-1.0));
    let safe = (by_zero | by_minus_one).select(one, bottom);
    let truncated = top / safe;
    let rounded_up = !(truncated * safe).eq(top) & (top ^ safe).lt(zero);
    by_zero.select(zero, by_minus_one.select(-top, truncated - rounded_up.convert(top.kind)))
}

impl<R: Element> Expr<Complex<R>>
where
    Complex<R>: Element,
{
    /// A complex number from its parts.
    pub fn complex(re: Expr<R>, im: Expr<R>) -> Self {
        Self::new(<Complex<R>>::DTYPE, re.re, im.re)
    }

    /// The real part.
    pub fn re(self) -> Expr<R> {
        Expr::new(R::DTYPE, self.re, self.re)
    }

    /// The imaginary part.
    pub fn im(self) -> Expr<R> {
        Expr::new(R::DTYPE, self.im, self.im)
    }

    /// The conjugate.
    pub fn conj(self) -> Self {
        Self::new(self.dtype, self.re, -self.im)
    }

    /// The magnitude, without overflow in between.
    pub fn norm(self) -> Expr<R> {
        self.magnitude()
    }
}

impl<T> Expr<T> {
    /// Of a complex number. `R` is `Untyped`, or the type of its parts.
    pub(crate) fn magnitude<R>(self) -> Expr<R> {
        let (a, b) = (self.re.apply(Op::Abs), self.im.apply(Op::Abs));
        let (large, small) = (a.max(b), a.min(b));
        // Equal parts include two zeros and two infinities, whose quotient is NaN.
        let ratio = small.eq(large).select(a.literal(1.0), small / large);
        let magnitude = large * (ratio * ratio + 1.0).apply(Op::Sqrt);
        Expr::new(self.dtype.real(), magnitude, magnitude)
    }
}
