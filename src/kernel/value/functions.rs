//! Functions of floats.

use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_SQRT_PI};

use super::{Expr, Operand};
use crate::kernel::ir::{Op, Real};

macro_rules! library {
    ($($(#[$doc:meta])* $name:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self) -> Self {
            self.with(self.float(stringify!($name)).call(stringify!($name)))
        }
    )*};
}

impl<T> Expr<T> {
    library! {
        /// The natural logarithm.
        #[doc(alias = "log")]
        ln,
        /// `ln(1 + x)`, accurate near zero.
        #[doc(alias = "log1p")]
        ln_1p,
        /// The logarithm to base 10.
        log10,
        /// The sine, accurate for arguments of any size.
        sin,
        /// The cosine, accurate for arguments of any size.
        cos,
        /// The hyperbolic tangent.
        tanh,
        /// The error function.
        erf,
    }

    /// The exponential, of a real or a complex number.
    #[track_caller]
    pub fn exp(self) -> Self {
        let size = self.only(!self.dtype.is_integer(), "exp").call("exp");
        if self.dtype.is_complex() {
            // A real argument gives a real result, also where that overflows.
            let im = self.im.eq(self.im.literal(0.0)).select(self.im, size * self.im.call("sin"));
            return Self::new(self.dtype, size * self.im.call("cos"), im);
        }
        self.with(size)
    }

    /// The square root.
    #[track_caller]
    pub fn sqrt(self) -> Self {
        self.with(self.float("sqrt").apply(Op::Sqrt))
    }

    /// `1 / sqrt(x)`.
    #[track_caller]
    pub fn rsqrt(self) -> Self {
        self.with(self.re.literal(1.0) / self.float("rsqrt").apply(Op::Sqrt))
    }

    /// `self * factor + term`. On CUDA it rounds once, and on wgpu it may round twice.
    #[doc(alias = "fma")]
    #[track_caller]
    pub fn mul_add(self, factor: impl Operand<T>, term: impl Operand<T>) -> Self {
        let inputs = [self.float("mul_add"), factor.into_expr(self.dtype).re, term.into_expr(self.dtype).re];
        self.with(Real::record(Op::MultiplyAdd, self.re.kind, &inputs))
    }

    /// The largest whole number that is not above it.
    #[track_caller]
    pub fn floor(self) -> Self {
        self.to_whole("floor", Op::Floor)
    }

    /// The smallest whole number that is not below it.
    #[track_caller]
    pub fn ceil(self) -> Self {
        -(-self).to_whole("ceil", Op::Floor)
    }

    /// The nearest whole number. A tie goes to the even one, as in NumPy, and unlike Rust's own `round`.
    #[doc(alias = "rint", alias = "round_ties_even")]
    #[track_caller]
    pub fn round(self) -> Self {
        self.to_whole("round", Op::Nearest)
    }

    #[track_caller]
    fn to_whole(self, function: &str, op: Op) -> Self {
        if self.dtype.is_integer() { self } else { self.with(self.float(function).apply(op)) }
    }

    /// The angle of the point `(x, self)`, from -pi to pi, with the special cases of C's `atan2`.
    #[doc(alias = "arctan2")]
    #[track_caller]
    pub fn atan2(self, x: impl Operand<T>) -> Self {
        self.with(self.float("atan2").combine(Op::Call("atan2"), x.into_expr(self.dtype).re))
    }

    /// Any real power, with the special cases of C's `pow`.
    #[track_caller]
    #[doc(alias = "pow", alias = "power")]
    pub fn powf(self, exponent: impl Operand<T>) -> Self {
        self.with(self.float("powf").combine(Op::Call("pow"), exponent.into_expr(self.dtype).re))
    }

    /// `max(x, 0)`.
    #[track_caller]
    pub fn relu(self) -> Self {
        self.with(self.real("relu").max(self.re.literal(0.0)))
    }

    /// `1 / (1 + exp(-x))`.
    #[track_caller]
    #[doc(alias = "expit", alias = "logistic")]
    pub fn sigmoid(self) -> Self {
        let x = self.float("sigmoid");
        // The exponent is `-|x|`, so that the exponential cannot overflow.
        let small = (-x.apply(Op::Abs)).call("exp");
        self.with(x.lt(x.literal(0.0)).select(small, x.literal(1.0)) / (small + 1.0))
    }

    /// `x sigmoid(x)`.
    #[doc(alias = "swish")]
    #[track_caller]
    pub fn silu(self) -> Self {
        self * self.sigmoid()
    }

    /// `x` times the normal distribution function of `x`: the exact form, and not the one with `tanh`.
    #[track_caller]
    pub fn gelu(self) -> Self {
        let cdf = if self.dtype.size() < 4 { quick_normal_cdf } else { normal_cdf };
        self.with(self.float("gelu") * cdf(self.re))
    }

    pub(crate) fn gelu_slope(self) -> Self {
        let x = self.float("gelu");
        self.with(normal_cdf(x) + x * (x * x * -0.5).call("exp") * (FRAC_2_SQRT_PI * FRAC_1_SQRT_2 / 2.0))
    }
}

/// The normal distribution function, by `erfc`, which keeps its precision in the left tail.
fn normal_cdf(x: Real) -> Real {
    (x * -FRAC_1_SQRT_2).call("erfc") * 0.5
}

/// The normal distribution function with a relative error of 2e-5 for `|x| <= 6`, and of 2e-4 beyond, which is far
/// finer than a narrow float. It takes a third of the instructions of `normal_cdf`, and instructions bound a map of
/// two-byte elements.
fn quick_normal_cdf(x: Real) -> Real {
    // A minimax fit to the tail's base-2 logarithm, highest power first. At 15 the tail is zero in `f32`.
    const FIT: [f64; 9] = [
        1.5130908e-7,
        -4.8072407e-6,
        8.8528606e-5,
        -1.0605637e-3,
        8.852158e-3,
        -5.4435723e-2,
        -0.45817253,
        -1.1512969,
        -1.0,
    ];
    let (size, most) = (x.apply(Op::Abs), x.literal(15.0));
    let size = size.lt(most).select(size, most);
    let step = |higher: Real, &next: &f64| Real::record(Op::MultiplyAdd, x.kind, &[higher, size, x.literal(next)]);
    let tail = FIT.iter().fold(x.literal(-2.0827515e-9), step).apply(Op::Exp2);
    x.lt(x.literal(0.0)).select(tail, x.literal(1.0) - tail)
}
