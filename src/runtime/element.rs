//! The Rust types that a tensor can hold.

use std::fmt::Debug;

use half::{bf16, f16};
use num_complex::Complex;

use super::float8::e4m3;
use crate::build::abi::DType;
use crate::error::{Error, Result};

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

/// Refuses the types that only hold quantised values.
pub(crate) fn check_arithmetic(dtype: DType) -> Result<()> {
    if dtype.is_quantized() {
        let instead = "use `ops::quantize`, `ops::dequantize` and `ops::matmul_scaled`";
        return Err(Error::Unsupported(format!("{dtype} has no arithmetic of its own; {instead}")));
    }
    Ok(())
}

macro_rules! elements {
    ($($rust:ty => $dtype:ident),*) => {
        $(impl sealed::Sealed for $rust {}
        impl Element for $rust {
            const DTYPE: DType = DType::$dtype;
        })*

        /// What `type_name` gives for the type.
        pub(crate) fn rust_name(dtype: DType) -> &'static str {
            match dtype {
                $(DType::$dtype => std::any::type_name::<$rust>(),)*
            }
        }

        /// One element's bytes as text.
        pub(super) fn show(dtype: DType, bytes: &[u8], precision: Option<usize>) -> String {
            match dtype {
                $(DType::$dtype => {
                    let value: $rust = bytemuck::pod_read_unaligned(bytes);
                    precision.map_or_else(|| value.to_string(), |digits| format!("{value:.digits$}"))
                })*
            }
        }
    };
}

elements! {
    u8 => U8, i8 => I8, i16 => I16, i32 => I32, u32 => U32, i64 => I64, e4m3 => E4M3, f16 => F16, bf16 => BF16,
    f32 => F32, f64 => F64, Complex<f32> => C32, Complex<f64> => C64
}
