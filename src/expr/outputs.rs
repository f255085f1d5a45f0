//! The results of a map that has several.

use crate::kernel::sealed::Sealed;
use crate::kernel::{Expr, formula};
use crate::runtime::Tensor;

/// What the closure of [`map_many`](crate::ops::map_many) gives: a tuple of two to four [`Expr`]s. Sealed.
pub trait Outputs: Sealed {
    /// The tuple that the map returns, with a tensor for each expression.
    type Tensors;

    #[doc(hidden)]
    fn finish(self) -> formula::Outputs;

    /// Gives `None` unless the tensors are those of `finish`.
    #[doc(hidden)]
    fn gather(tensors: Checked) -> Option<Self::Tensors>;
}

/// Tensors whose types were checked against the expressions'. Other crates cannot make one.
#[doc(hidden)]
pub struct Checked(pub(crate) smallvec::SmallVec<[Tensor; 1]>);

macro_rules! tuples {
    ($(($($T:ident $index:tt),*))*) => {$(
        impl<$($T),*> Outputs for ($(Expr<$T>,)*) {
            type Tensors = ($(Tensor<$T>,)*);

            fn finish(self) -> formula::Outputs {
                [$(self.$index.finish()),*].into_iter().collect()
            }

            fn gather(tensors: Checked) -> Option<Self::Tensors> {
                let mut tensors = tensors.0.into_iter();
                Some(($(tensors.next()?.cast::<$T>(),)*))
            }
        }
    )*};
}

tuples! {
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
}
