//! The result of a comparison.

use std::marker::PhantomData;
use std::ops::{BitAnd, BitOr, BitXor, Not};

use super::{Expr, Operand};
use crate::kernel::ir::{Kind, Real};
use crate::runtime::Element;

/// True or false, inside a map's or a kernel's closure. It has `&`, `|`, `^` and `!`.
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Mask(pub(crate) Real, PhantomData<*const ()>);

impl Mask {
    pub(crate) fn new(value: Real) -> Self {
        Self(value, PhantomData)
    }

    pub(crate) fn always() -> Self {
        Self::new(Real::from_bits(Kind::Bool, 1))
    }

    /// `yes` where this is true, and `no` elsewhere. Both are computed.
    #[track_caller]
    #[doc(alias = "where")]
    pub fn select<T>(self, yes: Expr<T>, no: impl Operand<T>) -> Expr<T> {
        let no = no.into_expr(yes.dtype);
        Expr::from_parts(yes.dtype, |part| self.0.select([yes.re, yes.im][part], [no.re, no.im][part]))
    }

    /// 1 where this is true, and 0 elsewhere.
    pub fn cast<U: Element>(self) -> Expr<U> {
        Expr::word(self.0.convert(Kind::U32)).cast()
    }
}

macro_rules! logic {
    ($($trait:ident $method:ident),*) => {$(
        impl $trait for Mask {
            type Output = Self;

            fn $method(self, other: Self) -> Self {
                Self::new(self.0.$method(other.0))
            }
        }
    )*};
}

logic!(BitAnd bitand, BitOr bitor, BitXor bitxor);

impl Not for Mask {
    type Output = Self;

    fn not(self) -> Self {
        Self::new(!self.0)
    }
}
