//! Operations whose memory accesses depend on the data: compaction, histograms, selection, binary search and segmented
//! sums.

mod compact;
mod count;
mod quantile;
mod scatter_add;
mod search_sorted;
mod segments;
mod unique;

pub use compact::{flatnonzero, masked_select, nonzero};
pub use count::{bincount, histogram, histogram_by_edges};
pub use quantile::{median, quantiles};
pub use scatter_add::{scatter_add, scatter_add_or_skip};
pub use search_sorted::{Side, searchsorted};
pub use segments::segment_sum;
pub use unique::unique;

use std::ops::Range;

use super::check_operand;
use crate::error::{Error, Result};
use crate::runtime::{Stream, Tensor};

const THREADS: usize = 256;
/// The loads that a thread has in flight, a block's width apart.
const ITEMS: usize = 8;

/// The elements as one contiguous row.
fn flatten<T>(stream: &Stream, x: &Tensor<T>) -> Result<Tensor> {
    stream.contiguous(x.as_untyped())?.reshape([x.len()])
}

/// The runs of `len` elements of `bytes` each that one launch takes. All but the last are whole numbers of blocks.
fn launches(stream: &Stream, len: usize, bytes: usize) -> impl Iterator<Item = Range<usize>> + use<> {
    let most = (stream.capabilities().max_binding_bytes / bytes).min(1 << 28) & !0xffff;
    (0..len).step_by(most).map(move |start| start..len.min(start + most))
}

/// As `check_operand`, for an operation that needs an order.
fn check_real<T>(stream: &Stream, name: &str, x: &Tensor<T>) -> Result<()> {
    check_operand(stream, x)?;
    if x.dtype().is_complex() { Err(Error::Unsupported(format!("{name} of {}", x.dtype()))) } else { Ok(()) }
}

/// For an operation whose positions or counts are `u32`.
fn check_countable(name: &str, len: usize) -> Result<()> {
    match u32::try_from(len) {
        Ok(_) => Ok(()),
        Err(_) => Err(Error::Unsupported(format!("{name} counts in 32 bits, too few for {len} elements"))),
    }
}
