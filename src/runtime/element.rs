//! The Rust types that a tensor can hold.

use std::fmt::Debug;

use half::{bf16, f16};
use num_complex::Complex;

use crate::build::abi::DType;

mod sealed {
    pub trait Sealed {}
}

/// A type that a tensor can hold. Sealed.
pub trait Element: sealed::Sealed + bytemuck::Pod + Debug + PartialEq + Send + Sync {
    /// This type, as a value.
    const DTYPE: DType;
}

/// Stands for the element type of a [`Tensor`](crate::Tensor) that knows its type only at run time.
#[derive(Clone, Copy, Debug)]
pub enum Untyped {}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {$(
        impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        }
    )*};
}

elements!(u8 => U8, i32 => I32, u32 => U32, i64 => I64, f16 => F16, bf16 => BF16, f32 => F32, f64 => F64);
elements!(Complex<f32> => C32, Complex<f64> => C64);
