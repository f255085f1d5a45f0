//! Rust's operators on expressions.

use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};

use half::{bf16, f16};
use num_complex::Complex;

use super::{Expr, Operand};
use crate::kernel::ir::Op;
use crate::runtime::e4m3;

macro_rules! operators {
    ($($trait:ident $method:ident $apply:ident $($op:ident)?;)*) => {$(
        impl<T, R: Operand<T>> $trait<R> for Expr<T> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: R) -> Self {
                self.$apply(other.into_expr(self.dtype) $(, Op::$op)?)
            }
        }

        // One scalar type on the left of each element type, so that a literal's type is inferred.
        operators!(@left $trait $method, u8: u8, i8: i8, i16: i16, i32: i32, u32: u32, i64: i64, f32: e4m3,
            f32: f16, f32: bf16, f32: f32, f64: f64, f32: Complex<f32>, f64: Complex<f64>);
    )*};
    (@left $trait:ident $method:ident, $($scalar:ty: $element:ty),*) => {$(
        impl $trait<Expr<$element>> for $scalar {
            type Output = Expr<$element>;

            #[track_caller]
            fn $method(self, other: Expr<$element>) -> Expr<$element> {
                Operand::<$element>::into_expr(self, other.dtype).$method(other)
            }
        }
    )*};
}

operators! {
    Add add part_by_part Add;
    Sub sub part_by_part Subtract;
    Mul mul product;
    Div div quotient;
    Rem rem remainder;
    BitAnd bitand bitwise And;
    BitOr bitor bitwise Or;
    BitXor bitxor bitwise Xor;
    Shl shl shift ShiftLeft;
    Shr shr shift ShiftRight;
}

impl<T> Expr<T> {
    fn part_by_part(self, other: Self, op: Op) -> Self {
        self.by_parts(other, |a, b| a.combine(op, b))
    }
}

impl<T> Not for Expr<T> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        self.with(!self.integer())
    }
}

impl<T> Neg for Expr<T> {
    type Output = Self;

    fn neg(self) -> Self {
        self.by_parts(self, |part, _| -part)
    }
}
