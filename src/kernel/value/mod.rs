//! The values of a kernel or a map, and the scalars that may stand beside one.

mod arithmetic;
mod bits;
mod cast;
mod comparison;
mod complex;
mod functions;
mod mask;
mod operators;

use std::any::type_name;
use std::marker::PhantomData;

use half::{bf16, f16};
use num_complex::Complex;

pub use mask::Mask;

use super::element;
use super::ir::{Id, Kind, Op, Parameter, Real, trace};
use super::sealed::Sealed;
use crate::build::abi::DType;
use crate::error::Error;
use crate::runtime::{Element, Untyped, e4m3, rust_name};

/// One element of type `T`, inside a map's or a kernel's closure.
///
/// It has `+ - * / %` with another `Expr<T>` or a scalar, and integers also have `& | ^ ! << >>`. They follow NumPy:
/// integers wrap, their division rounds down and gives 0 for a divisor of 0, a remainder has its divisor's sign, and a
/// shift by the width or more leaves only the sign. Narrow floats compute in `f32`, and round when they are stored or
/// cast. A function that `T` lacks makes the definition fail with [`Error::Unsupported`]. `docs/operations.md` has each
/// function's accuracy.
///
/// Rust's comparisons must give a `bool`, so they are methods here: `x.gt(0).select(x, 0)`.
#[must_use]
pub struct Expr<T> {
    pub(crate) re: Real,
    /// Repeats `re` unless the type is complex.
    pub(crate) im: Real,
    pub(crate) dtype: DType,
    /// It has a meaning only on the thread that runs the closure.
    element: PhantomData<*const T>,
}

impl<T> Clone for Expr<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Expr<T> {}

impl<T> std::fmt::Debug for Expr<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Expr<{}>", self.dtype)
    }
}

impl<T: Element> Expr<T> {
    /// A scalar as an expression, for where one is needed on its own.
    pub fn constant(value: T) -> Self
    where
        T: Operand<T>,
    {
        value.into_expr(T::DTYPE)
    }
}

impl<T: Element + Operand<T>> From<T> for Expr<T> {
    fn from(value: T) -> Self {
        Self::constant(value)
    }
}

impl Expr<u32> {
    pub(crate) fn word(value: Real) -> Self {
        Self::new(DType::U32, value, value)
    }

    /// A kernel's next parameter, which a launch gives as `N` of `usize`.
    pub(crate) fn indices<const N: usize>() -> [Self; N] {
        let parameter = Real::declare(Parameter::Indices(N));
        std::array::from_fn(|item| {
            Self::word(Real::record(Op::Argument { parameter, item: item as u8 }, Kind::U32, &[]))
        })
    }
}

impl<T> Expr<T> {
    /// `T` is `Untyped`, or the type that `dtype` names.
    pub(crate) fn new(dtype: DType, re: Real, im: Real) -> Self {
        Self { re, im, dtype, element: PhantomData }
    }

    /// From part 0, and if the type is complex, part 1.
    pub(crate) fn from_parts(dtype: DType, mut part: impl FnMut(usize) -> Real) -> Self {
        let re = part(0);
        Self::new(dtype, re, if dtype.is_complex() { part(1) } else { re })
    }

    pub(crate) fn parts(self) -> impl Iterator<Item = Real> {
        [self.re, self.im].into_iter().take(1 + usize::from(self.dtype.is_complex()))
    }

    pub(crate) fn each_part(self, change: impl Fn(Real) -> Real) -> Self {
        Self::from_parts(self.dtype, |part| change([self.re, self.im][part]))
    }

    /// The same value, where `U` is `Untyped` or the type that it holds.
    pub(crate) fn retyped<U>(self) -> Expr<U> {
        Expr::new(self.dtype, self.re, self.im)
    }

    /// A real result of this expression's type.
    pub(crate) fn with(self, value: Real) -> Self {
        let wrapped = if self.dtype.is_integer() { element::round(self.dtype, value) } else { value };
        Self::new(self.dtype, wrapped, wrapped)
    }

    /// The value, as the argument of `function`. The trace fails unless this type is `allowed` that function.
    #[track_caller]
    fn only(self, allowed: bool, function: &str) -> Real {
        if !allowed {
            trace::fail(Error::Unsupported(format!("{function} of {}", self.dtype)));
        }
        self.re
    }

    #[track_caller]
    fn real(self, function: &str) -> Real {
        self.only(!self.dtype.is_complex(), function)
    }

    #[track_caller]
    pub(crate) fn float(self, function: &str) -> Real {
        self.only(self.dtype.is_float(), function)
    }

    /// A map's result. Its tensor takes the type `T` unchecked, and safe code can give any `dtype` to a hidden trait
    /// method, so the two are compared here. It goes by name, as `TypeId` would need `T: 'static`.
    pub(crate) fn finish(self) -> (DType, [Id; 2]) {
        if ![rust_name(self.dtype), type_name::<Untyped>()].contains(&type_name::<T>()) {
            trace::fail(Error::InvalidInput(format!("an expression of {} holds {}", type_name::<T>(), self.dtype)));
        }
        (self.dtype, trace::with(|trace| [self.re.id_in(trace), self.im.id_in(trace)]).unwrap_or_default())
    }
}

/// What can stand beside an [`Expr<T>`]: another one, or a scalar whose value `T` can take. Sealed.
#[diagnostic::on_unimplemented(
    message = "`{Self}` cannot stand beside an `Expr<{T}>`",
    note = "convert an `Expr` of another type, or a `Mask`, with `.cast::<{T}>()`",
    note = "to choose between two values, write `mask.select(yes, no)`",
    note = "to multiply a complex number by a real one, write `z.scale(r)`"
)]
pub trait Operand<T>: Sealed + Copy {
    #[doc(hidden)]
    #[track_caller]
    fn into_expr(self, dtype: DType) -> Expr<T>;
}

impl<T> Sealed for Expr<T> {}
impl<T> Operand<T> for Expr<T> {
    fn into_expr(self, dtype: DType) -> Self {
        if self.dtype != dtype {
            trace::fail(Error::InvalidInput(format!("cannot combine {dtype} with {}; cast one", self.dtype)));
        }
        self
    }
}

/// `whole` is the exact value, if it is an integer.
#[track_caller]
fn scalar<T>(dtype: DType, value: Complex<f64>, whole: Option<i128>) -> Expr<T> {
    let (kind, whole) = (element::kind(dtype), whole.filter(|it| dtype.range().is_some_and(|all| all.contains(it))));
    if (dtype.is_integer() && whole.is_none()) || (value.im != 0.0 && !dtype.is_complex()) {
        let shown = if value.im == 0.0 { value.re.to_string() } else { value.to_string() };
        trace::fail(Error::InvalidInput(format!("the scalar {shown} does not fit {dtype}")));
    }
    let bits = [whole.map_or(kind.bits(value.re), |whole| whole as u64), kind.bits(value.im)];
    Expr::from_parts(dtype, |part| Real::scalar(kind, bits[part]))
}

#[track_caller]
fn float_scalar<T>(dtype: DType, re: f64, im: f64) -> Expr<T> {
    scalar(dtype, Complex::new(re, im), (re.fract() == 0.0).then_some(re as i128))
}

macro_rules! scalars {
    ($($($rust:ty),+ => |$value:ident, $dtype:ident| $body:expr;)*) => {$($(
        impl Sealed for $rust {}
        #[allow(clippy::useless_conversion, reason = "one body serves several types")]
        impl<T> Operand<T> for $rust {
            fn into_expr(self, $dtype: DType) -> Expr<T> {
                let $value = self;
                $body
            }
        }
    )+)*};
}

scalars! {
    u8, i8, i16, i32, u32, i64, usize => |value, dtype| scalar(dtype, Complex::from(value as f64), Some(value as i128));
    e4m3 => |value, dtype| float_scalar(dtype, value.to_f32().into(), 0.0);
    f16, bf16, f32, f64 => |value, dtype| float_scalar(dtype, value.into(), 0.0);
    Complex<f32>, Complex<f64> => |value, dtype| float_scalar(dtype, value.re.into(), value.im.into());
}
