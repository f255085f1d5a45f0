//! The element types that transforms take.

use num_complex::Complex;

use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::ops::check_operand;
use crate::runtime::{Stream, Tensor, Untyped};

mod sealed {
    pub trait Sealed {}
}

/// `f32`, `f64`, their complex forms, or [`Untyped`] for a tensor that holds one of those. Sealed.
pub trait Sample: sealed::Sealed + 'static {
    /// The real type of the same precision.
    type Real: Sample;
    /// The complex type of the same precision.
    type Complex: Sample;
}

macro_rules! samples {
    ($($sample:ty: $real:ty, $complex:ty;)*) => {$(
        impl sealed::Sealed for $sample {}
        impl Sample for $sample {
            type Real = $real;
            type Complex = $complex;
        }
    )*};
}

samples! {
    f32: f32, Complex<f32>;
    f64: f64, Complex<f64>;
    Complex<f32>: f32, Complex<f32>;
    Complex<f64>: f64, Complex<f64>;
    Untyped: Untyped, Untyped;
}

/// The real type in which this stream transforms `x`, if it can.
pub fn precision<T>(stream: &Stream, x: &Tensor<T>) -> Result<DType> {
    check_operand(stream, x)?;
    match x.dtype().real() {
        real @ (DType::F32 | DType::F64) => Ok(real),
        other => Err(Error::Unsupported(format!("a transform of {other}; cast it to f32 first"))),
    }
}
