//! Element-wise expressions, which [`ops::map`](crate::ops::map) fuses into one kernel.
//!
//! These are the values of the [kernel language](crate::kernel), as maps use them. A map's closure runs once, on
//! [`Expr`] values that record what is done to them, and its kernel is cached. Scalars, shapes and strides are launch
//! arguments, so changing them compiles nothing.
//!
//! ```
//! # use warpline::*;
//! # let stream = Engine::builder().build()?.stream()?;
//! let x = stream.upload(&[-3, 2, 9], [3])?;
//! let y = ops::map(&stream, &x, |x| x.lt(0).select(-x, x * 10).min(50))?;
//! assert_eq!(stream.download(&y).wait()?, [3, 20, 50]);
//! # Ok::<(), warpline::Error>(())
//! ```

mod frame;
mod inputs;
pub(crate) mod launch;
mod outputs;

pub use inputs::{Arguments, Inputs, TypedArguments};
pub(crate) use outputs::Checked;
pub use outputs::Outputs;

use crate::kernel::formula::position;
pub use crate::kernel::{Expr, Mask, Operand};

/// Inside a map's closure, the element's index along an axis of the output, or with `None`, in row-major order. A map
/// in which it would pass `u32::MAX` is refused.
///
/// ```
/// # use warpline::{Engine, expr, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[1, 2, 3, 4], [2, 2])?;
/// let lower = ops::map(&stream, &x, |x| expr::index(-1).le(expr::index(0)).select(x, 0))?;
/// assert_eq!(stream.download(&lower).wait()?, [1, 0, 3, 4]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "iota", alias = "indices")]
pub fn index(axis: impl Into<Option<isize>>) -> Expr<u32> {
    Expr::word(position(axis.into(), false))
}
