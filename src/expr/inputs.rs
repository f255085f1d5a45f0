//! A map's tensors, and the expressions that stand for them in its closure.

use crate::build::abi::DType;
use crate::error::Error;
use crate::kernel::ir::trace::{self, Trace};
use crate::kernel::sealed::Sealed;
use crate::kernel::{Expr, formula};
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

/// An element of one of the map's inputs. Safe code can call `Arguments::load` with any list, so it is checked.
fn input<T>(index: usize, dtypes: &[DType]) -> Expr<T> {
    let agrees = |trace: &mut Trace| trace.formula.inputs.get(index) == dtypes.get(index);
    let dtype = dtypes.get(index).filter(|_| trace::with(agrees) == Some(true));
    if dtype.is_none() {
        trace::fail(Error::InvalidInput(format!("the map's inputs are not of types {dtypes:?}")));
    }
    formula::operand(index + 1, dtype.copied().unwrap_or(DType::F32))
}

impl Sealed for () {}
impl<T> Sealed for &Tensor<T> {}
impl<T> Inputs for &Tensor<T> {
    type Arguments = Expr<T>;

    fn tensors(&self) -> Vec<&Tensor> {
        vec![self.as_untyped()]
    }
}

impl<T> Arguments for Expr<T> {
    fn load(dtypes: &[DType]) -> Self {
        input(0, dtypes)
    }
}

impl<T: Element> TypedArguments for Expr<T> {
    const DTYPES: &[DType] = &[T::DTYPE];
}

macro_rules! tuples {
    ($(($($T:ident $index:tt),*))*) => {$(
        impl<$($T),*> Inputs for ($(&Tensor<$T>,)*) {
            type Arguments = ($(Expr<$T>,)*);

            fn tensors(&self) -> Vec<&Tensor> {
                vec![$(self.$index.as_untyped()),*]
            }
        }

        impl<$($T),*> Arguments for ($(Expr<$T>,)*) {
            #[allow(unused_variables, clippy::unused_unit, reason = "for the empty tuple")]
            fn load(dtypes: &[DType]) -> Self {
                ($(input($index, dtypes),)*)
            }
        }

        impl<$($T: Element),*> TypedArguments for ($(Expr<$T>,)*) {
            const DTYPES: &[DType] = &[$($T::DTYPE),*];
        }
    )*};
}

// Six inputs, the output and the scalar arguments fill the eight bindings that every adapter has.
tuples! {
    ()
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
    (A 0, B 1, C 2, D 3, E 4)
    (A 0, B 1, C 2, D 3, E 4, F 5)
}
