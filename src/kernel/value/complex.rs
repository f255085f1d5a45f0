//! What only complex numbers have.

use num_complex::Complex;

use super::{Expr, Operand};
use crate::kernel::ir::{Op, Real};
use crate::runtime::Element;

impl<R: Element> Expr<Complex<R>>
where
    Complex<R>: Element,
{
    /// A complex number from its parts.
    pub fn complex(re: Expr<R>, im: Expr<R>) -> Self {
        Self::new(<Complex<R>>::DTYPE, re.re, im.re)
    }

    /// The real part.
    #[doc(alias = "real")]
    pub fn re(self) -> Expr<R> {
        Expr::new(R::DTYPE, self.re, self.re)
    }

    /// The imaginary part.
    #[doc(alias = "imag")]
    pub fn im(self) -> Expr<R> {
        Expr::new(R::DTYPE, self.im, self.im)
    }

    /// The conjugate.
    pub fn conj(self) -> Self {
        self.conjugate()
    }

    /// The product with a real number.
    #[track_caller]
    pub fn scale(self, factor: impl Operand<R>) -> Self {
        self.times(factor.into_expr(R::DTYPE).re)
    }

    /// The magnitude, `sqrt(re² + im²)`, computed so that the squares cannot overflow.
    #[doc(alias = "hypot")]
    pub fn norm(self) -> Expr<R> {
        self.magnitude()
    }
}

impl<T> Expr<T> {
    pub(crate) fn conjugate(self) -> Self {
        if self.dtype.is_complex() { Self::new(self.dtype, self.re, -self.im) } else { self }
    }

    pub(crate) fn times(self, factor: Real) -> Self {
        self.each_part(|part| part * factor)
    }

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
