//! Blocks for transformer models, on sequences that are packed end to end.
//!
//! Each block only enqueues, so a [`Graph`](crate::Graph) can hold it. A tensor has a row for each token, of `f16`,
//! `bf16` or `f32`. `docs/nn.md` is the guide, and `examples/vision_transformer` builds a whole model.
//!
//! ```
//! use warpline::nn::{self, Attention, Heads, Linear, Mask, Packed, Pooling};
//! # let stream = &warpline::Engine::builder().build()?.stream()?;
//!
//! let packed = Packed::new(stream, &[3, 5])?;
//! let x = warpline::ops::normal::<f32>(stream, [8, 64], 1)?;
//! let project = Linear::new(stream, &warpline::ops::normal::<f32>(stream, [3 * 64, 64], 2)?, None)?;
//! let attention = Attention::new(Heads::new(2, 32)).mask(Mask::Causal);
//! let attended = attention.run(stream, &packed, &project.run(stream, &x)?)?;
//! assert_eq!(nn::pool(stream, &packed, &attended, Pooling::Last)?.shape(), [2, 64]);
//! # Ok::<(), warpline::Error>(())
//! ```

// Some of the crate's own items here serve only the embedder.
#![cfg_attr(not(feature = "embed"), allow(dead_code))]

pub(crate) mod attention;
mod embedding;
pub(crate) mod folder;
mod frequencies;
mod heads;
mod linear;
mod norm;
pub(crate) mod packed;
pub(crate) mod pooling;
mod rotary;
pub(crate) mod weights;

pub use attention::{Attention, Mask};
pub use embedding::Embedding;
pub use frequencies::Frequencies;
pub use heads::Heads;
pub use linear::Linear;
pub use norm::Norm;
pub use packed::Packed;
pub use pooling::{Pooling, max_sim, normalize, pool};
pub use rotary::Rotary;
pub use weights::Weights;

use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::runtime::{Stream, Tensor};

pub(crate) fn check_dtype(what: &str, dtype: DType) -> Result<()> {
    match dtype {
        DType::F16 | DType::BF16 | DType::F32 => Ok(()),
        _ => Err(Error::Unsupported(format!("{what} in {dtype}; use f16, bf16 or f32"))),
    }
}

/// A matrix of floats that is contiguous and starts on a packet, copied if it was not.
fn dense_matrix<T>(stream: &Stream, what: &str, x: &Tensor<T>) -> Result<Tensor> {
    stream.check_usable(&x.core)?;
    check_dtype(what, x.dtype())?;
    require!(x.shape().len() == 2, "{what} takes a matrix, not shape {:?}", x.shape());
    if is_dense(x) { Ok(x.as_untyped().clone()) } else { stream.copy(x.as_untyped()) }
}

fn is_dense<T>(x: &Tensor<T>) -> bool {
    x.is_contiguous() && x.reshape([x.len()]).is_ok_and(|flat| flat.has_aligned_rows())
}
