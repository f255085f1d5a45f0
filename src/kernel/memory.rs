//! A kernel's typed arrays: inputs, outputs and shared memory.

use std::fmt;
use std::marker::PhantomData;

use super::array::Array;
use super::ir::Atomic;
use super::sealed::Sealed;
use super::value::{Expr, Mask, Operand};
use crate::build::abi::DType;
use crate::runtime::Element;

/// A buffer that a kernel reads. A launch takes a `&Tensor<T>`, whose elements it numbers in row-major order.
///
/// `In<[T; N]>` reads packets of 4, 8 or 16 bytes, each in one access, from a tensor whose length is a multiple of `N`.
/// A view that is not contiguous, or not aligned for its packets, is copied first.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// use warpline::kernel::{Context, In, Out};
///
/// let double = kernel::define("twice", |k: Context, x: In<[f32; 4]>, y: Out<[f32; 4]>| {
///     y.store(k.thread_index(), x.load(k.thread_index()).map(|value| value + value));
/// })?;
///
/// let (x, mut y) = (stream.upload(&[1.0_f32, 2.0, 3.0, 4.0], [4])?, stream.zeros::<f32>([4])?);
/// double.launch(&stream, Grid::threads(1), (&x, &mut y))?;
/// assert_eq!(stream.download(&y).wait()?, [2.0, 4.0, 6.0, 8.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub struct In<T>(pub(super) Array, pub(super) PhantomData<*const T>);

/// A buffer that a kernel writes, and may read. A launch takes a contiguous `&mut Tensor<T>` that is the only handle on
/// its memory. Packets are as for [`In`], and must be aligned.
pub struct Out<T>(pub(super) Array, pub(super) PhantomData<*const T>);

/// An array that a block's threads share, from [`Context::shared`](super::Context::shared).
#[doc(alias = "__shared__")]
pub struct Shared<T>(pub(super) Array, pub(super) PhantomData<*const T>);

/// The element types that have atomics: `u32` and `i32`. Sealed.
pub trait AtomicElement: Element + Sealed {}
impl AtomicElement for u32 {}
impl AtomicElement for i32 {}

macro_rules! readable {
    ($($array:ident),*) => {$(
        impl<T> Clone for $array<T> {
            fn clone(&self) -> Self {
                *self
            }
        }

        impl<T> Copy for $array<T> {}

        impl<T> fmt::Debug for $array<T> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                write!(f, "{}<{}>", stringify!($array), self.0.dtype)
            }
        }

        impl<T> $array<T> {
            /// The number of elements, or of packets.
            pub fn len(self) -> Expr<u32> {
                self.0.len()
            }
        }

        impl<T: Element> $array<T> {
            /// The element at `index`, or zero if that is out of range.
            #[track_caller]
            pub fn load(self, index: impl Operand<u32>) -> Expr<T> {
                self.0.load(index)
            }
        }
    )*};
}

readable!(In, Out, Shared);

macro_rules! atomics {
    ($($(#[$doc:meta])* $name:ident $atomic:ident,)*) => {$(
        $(#[$doc])*
        #[track_caller]
        pub fn $name(self, index: impl Operand<u32>, value: impl Operand<T>) {
            let _ = self.atomic(Atomic::$atomic, index, value);
        }
    )*};
}

macro_rules! writable {
    ($($array:ident),*) => {$(
        impl<T: Element> $array<T> {
            /// Sets the element at `index`, unless that is out of range.
            #[track_caller]
            pub fn store(self, index: impl Operand<u32>, value: impl Operand<T>) {
                self.0.store_packet(index.into_expr(DType::U32), &[value.into_expr(T::DTYPE)], Mask::always());
            }
        }

        /// Atomics are relaxed: they order no other access. Out of range, they change nothing and give zero.
        impl<T: AtomicElement> $array<T> {
            atomics! {
                /// Adds `value` to the element, and wraps.
                atomic_add Add,
                /// Lowers the element to at most `value`.
                atomic_min Min,
                /// Raises the element to at least `value`.
                atomic_max Max,
                /// Clears the element's bits that `value` lacks.
                atomic_and And,
                /// Sets the element's bits that `value` has.
                atomic_or Or,
                /// Flips the element's bits that `value` has.
                atomic_xor Xor,
            }

            /// As [`atomic_add`](Self::atomic_add), and gives the element's earlier value.
            #[track_caller]
            pub fn fetch_add(self, index: impl Operand<u32>, value: impl Operand<T>) -> Expr<T> {
                self.atomic(Atomic::Add, index, value)
            }

            /// Sets the element, and gives its earlier value.
            #[track_caller]
            pub fn swap(self, index: impl Operand<u32>, value: impl Operand<T>) -> Expr<T> {
                self.atomic(Atomic::Exchange, index, value)
            }

            /// Sets the element if it equals `expected`, and gives its earlier value either way.
            #[track_caller]
            #[doc(alias = "atomicCAS")]
            pub fn compare_exchange(
                self,
                index: impl Operand<u32>,
                expected: impl Operand<T>,
                value: impl Operand<T>,
            ) -> Expr<T> {
                let operands = [value.into_expr(T::DTYPE).re, expected.into_expr(T::DTYPE).re];
                self.0.atomic(Atomic::CompareExchange, index.into_expr(DType::U32), &operands)
            }

            #[track_caller]
            fn atomic(self, atomic: Atomic, index: impl Operand<u32>, value: impl Operand<T>) -> Expr<T> {
                self.0.atomic(atomic, index.into_expr(DType::U32), &[value.into_expr(T::DTYPE).re])
            }
        }
    )*};
}

writable!(Out, Shared);

macro_rules! in_packets {
    ($($array:ident),*) => {$(
        impl<T: Element, const N: usize> $array<[T; N]> {
            /// The packet at `index`, or zeros if that is out of range.
            #[track_caller]
            pub fn load(self, index: impl Operand<u32>) -> [Expr<T>; N] {
                let values = self.0.load_packet(index.into_expr(DType::U32));
                std::array::from_fn(|element| values[element])
            }
        }
    )*};
}

in_packets!(In, Out);

impl<T: Element, const N: usize> Out<[T; N]> {
    /// Sets the packet at `index`, unless that is out of range.
    #[track_caller]
    pub fn store(self, index: impl Operand<u32>, values: [Expr<T>; N]) {
        let values = values.map(|value| value.into_expr(T::DTYPE));
        self.0.store_packet(index.into_expr(DType::U32), &values, Mask::always());
    }
}
