//! Arithmetic for every element type.

use super::{Expr, Operand};
use crate::kernel::ir::{Kind, Op, Real};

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
        // The divisor is scaled by its larger part, so that its square cannot overflow.
        let scale = other.re.apply(Op::Abs).max(other.im.apply(Op::Abs));
        let is_zero = scale.eq(scale.literal(0.0));
        // The larger part becomes its sign, since an infinite one could not be divided.
        let scaled = |part: Real| {
            let sign = part.lt(part.literal(0.0)).select(part.literal(-1.0), part.literal(1.0));
            part.apply(Op::Abs).eq(scale).select(sign, part / scale)
        };
        let unit = Self::new(self.dtype, scaled(other.re), -scaled(other.im));
        let (top, bottom) = (self.product(unit), other.re * unit.re - other.im * unit.im);
        top.by_parts(self, |top, own| is_zero.select(own, top) / is_zero.select(scale, bottom))
    }

    #[track_caller]
    pub(super) fn remainder(self, other: Self) -> Self {
        let (top, bottom) = (self.real("the remainder"), other.re);
        if self.dtype.is_float() {
            return self.with(float_remainder(top, bottom));
        }
        let (zero, by_zero) = (top.literal(0.0), bottom.eq(top.literal(0.0)));
        let rest = match top.kind {
            Kind::U32 => top.remainder(by_zero.select(top.literal(1.0), bottom)),
            _ => top - floor_divide(top, bottom) * bottom,
        };
        self.with(by_zero.select(zero, rest))
    }

    /// The absolute value of a real number. For a complex one, see [`norm`](Self::norm).
    #[track_caller]
    pub fn abs(self) -> Self {
        let x = self.real("abs");
        self.with(if x.kind == Kind::U32 { x } else { x.apply(Op::Abs) })
    }

    /// The larger of `self` and `other`. A NaN in either propagates.
    #[track_caller]
    #[doc(alias = "maximum")]
    pub fn max(self, other: impl Operand<T>) -> Self {
        self.with(self.real("max").max(other.into_expr(self.dtype).re))
    }

    /// The smaller of `self` and `other`. A NaN in either propagates.
    #[track_caller]
    #[doc(alias = "minimum")]
    pub fn min(self, other: impl Operand<T>) -> Self {
        self.with(self.real("min").min(other.into_expr(self.dtype).re))
    }

    /// `min(max(self, low), high)`.
    #[track_caller]
    #[doc(alias = "clamp")]
    pub fn clip(self, low: impl Operand<T>, high: impl Operand<T>) -> Self {
        self.max(low).min(high)
    }

    /// A whole power, by repeated squaring. Unlike a scalar, each exponent makes its own kernel.
    #[track_caller]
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

/// The remainder takes the divisor's sign, as in NumPy and Python.
fn float_remainder(top: Real, bottom: Real) -> Real {
    let (rest, zero) = (top.combine(Op::Call("fmod"), bottom), top.literal(0.0));
    let is_negative = bottom.lt(zero);
    let signed = (rest.lt(zero) ^ is_negative).select(rest + bottom, rest);
    rest.eq(zero).select(is_negative.select(top.literal(-0.0), zero), signed)
}
