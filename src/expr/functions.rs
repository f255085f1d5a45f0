//! Functions of floats.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::real::Real;
use super::trace::Op;
use super::value::{Expr, Operand};

macro_rules! library {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        pub fn $name(self) -> Self {
            self.with(self.float(stringify!($name)).call(stringify!($name)))
        }
    )*};
}

impl<T> Expr<T> {
    library! {
        /// The natural logarithm.
        ln,
        /// The sine, accurate for arguments of any size.
        sin,
        /// The cosine, likewise.
        cos,
        /// The hyperbolic tangent.
        tanh,
        /// The error function.
        erf,
    }

    /// The exponential, of a real or a complex number.
    pub fn exp(self) -> Self {
        let size = self.only(!self.dtype.is_integer(), "exp").call("exp");
        if self.dtype.is_complex() {
            return Self::new(self.dtype, size * self.im.call("cos"), size * self.im.call("sin"));
        }
        self.with(size)
    }

    /// The square root.
    pub fn sqrt(self) -> Self {
        self.with(self.float("sqrt").apply(Op::Sqrt))
    }

    /// Any real power, with the special cases of C's `pow`.
    pub fn powf(self, exponent: impl Operand<T>) -> Self {
        let inputs = [self.float("powf"), exponent.into_expr(self.dtype).re];
        self.with(Real::record(Op::Call("pow"), self.re.kind, &inputs))
    }

    /// `max(x, 0)`.
    pub fn relu(self) -> Self {
        self.with(self.real("relu").max(self.re.literal(0.0)))
    }

    /// `1 / (1 + exp(-x))`.
    pub fn sigmoid(self) -> Self {
        let x = self.float("sigmoid");
        // Of a negative number, so that it cannot overflow.
        let small = (-x.apply(Op::Abs)).call("exp");
        self.with(x.lt(x.literal(0.0)).select(small, x.literal(1.0)) / (small + 1.0))
    }

    /// `x` times the normal distribution function of `x`: the exact form, and not the one with `tanh`.
    pub fn gelu(self) -> Self {
        self.with(self.float("gelu") * normal_cdf(self.re))
    }

    pub(crate) fn gelu_slope(self) -> Self {
        let x = self.float("gelu");
        self.with(normal_cdf(x) + x * (x * x * -0.5).call("exp") * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0))
    }
}

/// By `erfc`, which keeps its precision in the left tail.
fn normal_cdf(x: Real) -> Real {
    (x * -FRAC_1_SQRT_2).call("erfc") * 0.5
}
