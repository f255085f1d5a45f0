//! Rust's operators on expressions.

use std::ops::{Add, Div, Mul, Neg, Sub};

use half::{bf16, f16};
use num_complex::Complex;

use super::value::{Expr, Operand};

macro_rules! operators {
    ($($trait:ident $method:ident $apply:expr;)*) => {$(
        impl<T, R: Operand<T>> $trait<R> for Expr<T> {
            type Output = Self;

            fn $method(self, other: R) -> Self {
                $apply(self, other.into_expr(self.dtype))
            }
        }

        // One scalar type on the left of each element type, so that a literal's type is inferred.
        operators!(@left $trait $method, u8: u8, i32: i32, u32: u32, i64: i64, f32: f16, f32: bf16, f32: f32,
            f64: f64, f32: Complex<f32>, f64: Complex<f64>);
    )*};
    (@left $trait:ident $method:ident, $($scalar:ty: $element:ty),*) => {$(
        impl $trait<Expr<$element>> for $scalar {
            type Output = Expr<$element>;

            fn $method(self, other: Expr<$element>) -> Expr<$element> {
                Operand::<$element>::into_expr(self, other.dtype).$method(other)
            }
        }
    )*};
}

operators! {
    Add add |a: Expr<T>, b| a.by_parts(b, Add::add);
    Sub sub |a: Expr<T>, b| a.by_parts(b, Sub::sub);
    Mul mul Expr::product;
    Div div Expr::quotient;
}

impl<T> Neg for Expr<T> {
    type Output = Self;

    fn neg(self) -> Self {
        self.by_parts(self, |part, _| -part)
    }
}
