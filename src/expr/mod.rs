//! Element-wise expressions, which [`ops::map`](crate::ops::map) fuses into one kernel.
//!
//! A map's closure runs once, on [`Expr`] values that record what is done to them. The record is
//! written out as PTX or WGSL and cached. Scalars, shapes and strides are launch arguments, so
//! changing them compiles nothing.

mod arithmetic;
mod cache;
mod cast;
mod emit;
mod functions;
mod inputs;
pub(crate) mod launch;
mod mask;
mod operators;
pub(crate) mod real;
pub(crate) mod trace;
mod value;

pub use inputs::{Arguments, Inputs, TypedArguments};
pub use mask::Mask;
pub use value::{Expr, Operand};

mod sealed {
    pub trait Sealed {}
}
