//! A map's tensors, and the expressions that stand for them in its closure.

use super::sealed::Sealed;
use super::value::Expr;
use crate::build::abi::DType;
use crate::runtime::{Element, Tensor};

/// A map's inputs: one `&Tensor`, or a tuple of up to six. Sealed.
pub trait Inputs: Sealed {
    /// What the closure takes: an [`Expr`] in place of each tensor.
    type Arguments: Arguments;

    #[doc(hidden)]
    fn tensors(&self) -> Vec<&Tensor>;
}

/// What a map's closure takes: one [`Expr`], or a tuple of them. Sealed.
pub trait Arguments: Sealed {
    #[doc(hidden)]
    fn load(dtypes: &[DType]) -> Self;
}

/// [`Arguments`] whose element types are known without a tensor. Sealed.
pub trait TypedArguments: Arguments {
    #[doc(hidden)]
    const DTYPES: &[DType];
}

impl<T> Sealed for &Tensor<T> {}
impl<T> Inputs for &Tensor<T> {
    type Arguments = Expr<T>;

    fn tensors(&self) -> Vec<&Tensor> {
        vec![self.as_untyped()]
    }
}

impl<T> Arguments for Expr<T> {
    fn load(dtypes: &[DType]) -> Self {
        Self::load(1, dtypes[0])
    }
}

impl<T: Element> TypedArguments for Expr<T> {
    const DTYPES: &[DType] = &[T::DTYPE];
}

macro_rules! tuples {
    ($(($($T:ident $index:tt),*))*) => {$(
        impl<$($T: Sealed),*> Sealed for ($($T,)*) {}
        impl<$($T),*> Inputs for ($(&Tensor<$T>,)*) {
            type Arguments = ($(Expr<$T>,)*);

            fn tensors(&self) -> Vec<&Tensor> {
                vec![$(self.$index.as_untyped()),*]
            }
        }

        impl<$($T),*> Arguments for ($(Expr<$T>,)*) {
            #[allow(unused_variables, clippy::unused_unit, reason = "for the empty tuple")]
            fn load(dtypes: &[DType]) -> Self {
                ($(Expr::load($index + 1, dtypes[$index]),)*)
            }
        }

        impl<$($T: Element),*> TypedArguments for ($(Expr<$T>,)*) {
            const DTYPES: &[DType] = &[$($T::DTYPE),*];
        }
    )*};
}

// With the output and the arguments, six make the eight bindings that every adapter has.
tuples! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
