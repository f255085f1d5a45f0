//! The parameters of a kernel's closure, and the arguments that a launch gives them.

use std::marker::PhantomData;
use std::ops::Deref;

use smallvec::SmallVec;

use super::array::Array;
use super::context::Context;
use super::element;
use super::ir::Real;
use super::memory::{In, Out};
use super::sealed::{Sealed, SealedBody};
use super::value::Expr;
use crate::build::abi::DType;
use crate::runtime::{Element, Tensor};

/// A parameter that a launch gives as a `T`.
pub type Scalar<T> = Expr<T>;

/// A size or an index, as the built-in kernels take them.
pub type Word = Scalar<u32>;

/// One argument of a launch.
#[doc(hidden)]
pub enum Bound<'a> {
    /// A tensor, and the elements in each of its packets.
    Read(&'a Tensor, usize),
    Write(&'a mut Tensor, usize),
    Value(DType, [u8; 16]),
}

pub type Arguments<'a> = SmallVec<[Bound<'a>; 8]>;

/// What a kernel's closure can take: an [`In`], an [`Out`] or a [`Scalar`]. Sealed.
pub trait Parameter: Sealed {
    /// What a launch gives for it.
    type Argument<'a>;

    /// `given` is the type of the argument, where one is at hand.
    #[doc(hidden)]
    fn declare(given: DType) -> Self;

    #[doc(hidden)]
    fn bind(argument: Self::Argument<'_>) -> Bound<'_>;
}

/// A tuple of one to twelve [`Parameter`]s. Sealed.
pub trait Parameters: Sealed {
    /// The tuple that a launch takes.
    type Arguments<'a>;

    #[doc(hidden)]
    fn declare(given: &[DType]) -> Self;

    #[doc(hidden)]
    fn bind(arguments: Self::Arguments<'_>) -> Arguments<'_>;
}

/// A closure that takes a [`Context`], and then each of the parameters `P`. Sealed.
#[diagnostic::on_unimplemented(
    note = "a kernel is a closure such as `|k: Context, x: In<f32>, y: Out<f32>, by: Scalar<f32>| {{ ... }}`"
)]
pub trait Body<P>: SealedBody<P> {
    #[doc(hidden)]
    fn run(self, context: Context, parameters: P);
}

fn packet_width<T, const N: usize>() -> usize {
    const { assert!(N == 1 || matches!(size_of::<[T; N]>(), 4 | 8 | 16), "a packet has 4, 8 or 16 bytes") };
    N
}

macro_rules! buffers {
    ($($array:ident<$item:ty> [$($width:ident)?], $writes:literal;)*) => {$(
        impl<T: Element $(, const $width: usize)?> Sealed for $array<$item> {}
        impl<T: Element $(, const $width: usize)?> Parameter for $array<$item> {
            type Argument<'a> = buffers!(@argument $array 'a);

            fn declare(_: DType) -> Self {
                Self(Array::sized_buffer(T::DTYPE, $writes)$(.packets(packet_width::<T, $width>()))?, PhantomData)
            }

            fn bind(tensor: Self::Argument<'_>) -> Bound<'_> {
                buffers!(@bound $array tensor, size_of::<$item>() / size_of::<T>())
            }
        }
    )*};
    (@argument In $life:lifetime) => { &$life Tensor<T> };
    (@argument Out $life:lifetime) => { &$life mut Tensor<T> };
    (@bound In $tensor:ident, $width:expr) => { Bound::Read($tensor.as_untyped(), $width) };
    (@bound Out $tensor:ident, $width:expr) => { Bound::Write($tensor.cast_mut(), $width) };
}

buffers! {
    In<T> [], false;
    In<[T; N]> [N], false;
    Out<T> [], true;
    Out<[T; N]> [N], true;
}

/// The device widens a narrow scalar, as it does an element.
impl<T: Element> Parameter for Expr<T> {
    type Argument<'a> = T;

    fn declare(_: DType) -> Self {
        Self::from_parts(T::DTYPE, |_| {
            let cell = Real::parameter(element::cell(T::DTYPE));
            if size_of::<T>() < 4 { element::widen(T::DTYPE, cell) } else { cell }
        })
    }

    fn bind<'a>(value: Self::Argument<'a>) -> Bound<'a> {
        let mut bytes = [0; 16];
        bytes[..size_of::<T>()].copy_from_slice(bytemuck::bytes_of(&value));
        Bound::Value(T::DTYPE, bytes)
    }
}

/// An input of a built-in kernel, which is written for the type of the tensor that it is given.
#[derive(Clone, Copy)]
pub struct AnyIn(Array);

/// An output of a built-in kernel, which is likewise written for its tensor's type.
#[derive(Clone, Copy)]
pub struct AnyOut(Array);

macro_rules! untyped {
    ($($array:ident, $writes:literal, $argument:ty, $bound:ident;)*) => {$(
        impl Sealed for $array {}
        impl Parameter for $array {
            type Argument<'a> = $argument;

            fn declare(given: DType) -> Self {
                Self(Array::sized_buffer(given, $writes))
            }

            fn bind(tensor: Self::Argument<'_>) -> Bound<'_> {
                Bound::$bound(tensor, 1)
            }
        }

        impl Deref for $array {
            type Target = Array;

            fn deref(&self) -> &Array {
                &self.0
            }
        }
    )*};
}

untyped! {
    AnyIn, false, &'a Tensor, Read;
    AnyOut, true, &'a mut Tensor, Write;
}

macro_rules! tuples {
    ($($P:ident $index:tt),*) => { tuples!(@grow [] $($P $index)*); };
    (@grow [$($done:tt)*]) => {};
    (@grow [$($P:ident $index:tt)*] $next:ident $number:tt $($rest:tt)*) => {
        tuples!(@one $($P $index)* $next $number);
        tuples!(@grow [$($P $index)* $next $number] $($rest)*);
    };
    (@one $($P:ident $index:tt)*) => {
        impl<$($P: Sealed),*> Sealed for ($($P,)*) {}
        impl<$($P: Parameter),*> Parameters for ($($P,)*) {
            type Arguments<'a> = ($($P::Argument<'a>,)*);

            fn declare(given: &[DType]) -> Self {
                ($($P::declare(given.get($index).copied().unwrap_or(DType::U32)),)*)
            }

            fn bind(arguments: Self::Arguments<'_>) -> Arguments<'_> {
                [$($P::bind(arguments.$index)),*].into_iter().collect()
            }
        }

        impl<Closure: FnOnce(Context, $($P),*), $($P: Parameter),*> SealedBody<($($P,)*)> for Closure {}
        impl<Closure: FnOnce(Context, $($P),*), $($P: Parameter),*> Body<($($P,)*)> for Closure {
            fn run(self, context: Context, parameters: ($($P,)*)) {
                self(context, $(parameters.$index),*)
            }
        }
    };
}

tuples!(A 0, B 1, C 2, D 3, E 4, F 5, G 6, H 7, I 8, J 9, K 10, L 11);
