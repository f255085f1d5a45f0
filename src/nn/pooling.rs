//! Pooling, from tokens' vectors to a row of `f32` for each sequence; L2 normalisation; and ColBERT's MaxSim.

use super::{Packed, dense_matrix};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::ops::matmul::product;
use crate::ops::{Epilogue, rows};
use crate::runtime::kernels::{PoolTokens, UnitRows};
use crate::runtime::{Stream, Tensor, Work};

/// The packets of columns that a block pools, and the teams that share out its tokens.
const ACROSS: usize = 16;
const TEAMS: usize = 16;
/// The threads that share a row while it is normalised.
const ROW_THREADS: usize = 128;

/// How a sequence's rows become one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pooling {
    /// The first row.
    #[doc(alias = "cls")]
    First,
    /// The largest value of each column.
    Max,
    /// The mean.
    Mean,
    /// `sum / sqrt(length)`.
    #[doc(alias = "mean_sqrt_len_tokens")]
    MeanSqrtLen,
    /// The mean, with weights 1, 2, 3 and so on.
    WeightedMean,
    /// The last row.
    Last,
    /// The sum.
    Sum,
}

/// One row for each sequence, from its rows of `x`. An empty sequence gives zeros.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (packed, x) = (nn::Packed::new(&stream, &[2, 1])?, stream.upload(&[1.0_f32, 3.0, 2.0], [3, 1])?);
/// assert_eq!(stream.download(&nn::pool(&stream, &packed, &x, nn::Pooling::Max)?).wait()?, [3.0, 2.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] unless `x` is a matrix with a row for each token.
pub fn pool<T>(stream: &Stream, packed: &Packed, x: &Tensor<T>, pooling: Pooling) -> Result<Tensor<f32>> {
    pool_each(stream, packed, x.as_untyped(), &[pooling])
}

/// Several poolings, side by side.
pub(crate) fn pool_each(stream: &Stream, packed: &Packed, x: &Tensor, poolings: &[Pooling]) -> Result<Tensor<f32>> {
    packed.check_rows("pooling", x)?;
    let x = &dense_matrix(stream, "pooling", x)?;
    let (count, hidden, width) = (packed.capacity.sequences, x.shape()[1], rows::packet_width(&[x]));
    let stride = poolings.len() * hidden;
    if x.is_empty() {
        return stream.zeros([count, stride]);
    }
    let iterations = packed.capacity.longest / TEAMS * (width + 1);
    if stride >= 1 << 31 || stream.capabilities().loop_budget.is_some_and(|budget| iterations > budget) {
        return Err(Error::Unsupported(format!("pooling {} rows of {hidden} on this device", packed.capacity.longest)));
    }
    let mut y = stream.empty::<f32>([count, stride])?;
    let _operation = stream.operation("pool", Work::bytes(x.bytes() + y.bytes()));
    for (i, &mode) in poolings.iter().enumerate() {
        y.with_layout(y.layout().window([&(0..count), &(i * hidden..(i + 1) * hidden)]), |y| {
            let grid = Grid::blocks(count * hidden.div_ceil(ACROSS * width));
            let [count, hidden, stride] = [count, hidden, stride].map(|size| size as u32);
            let kernel = PoolTokens { x, texts: &packed.sequences, y, count, hidden, stride, mode: mode as u32, width };
            // SAFETY: the spans lie within the rows that were checked, rows are whole packets, and each block
            // writes its own columns of one sequence.
            unsafe { kernel.launch(stream, grid) }
        })?;
    }
    Ok(y)
}

/// Scales each row of a matrix to an L2 norm of one. A row of zeros stays as it is.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let unit = stream.download(&nn::normalize(&stream, &stream.upload(&[3.0_f32, 4.0], [1, 2])?)?).wait()?;
/// assert!((unit[0] - 0.6).abs() < 1e-5 && (unit[1] - 0.8).abs() < 1e-5);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn normalize(stream: &Stream, x: &Tensor<f32>) -> Result<Tensor<f32>> {
    let x = &dense_matrix(stream, "normalize", x)?.cast::<f32>();
    let (mut y, rows, len) = (stream.empty(x.shape())?, x.shape()[0], x.shape()[1]);
    if y.is_empty() {
        return Ok(y);
    }
    if rows.max(len) >= 1 << 31 || stream.capabilities().loop_budget.is_some_and(|most| 2 * len / ROW_THREADS > most) {
        return Err(Error::Unsupported(format!("normalize of shape {:?} on this device", x.shape())));
    }
    let _operation = stream.operation("normalize", Work::bytes(2 * x.bytes()));
    // SAFETY: each block stays within its own row.
    unsafe { UnitRows { x, y: &mut y, rows: rows as u32, len: len as u32 }.launch(stream, Grid::blocks(rows)) }?;
    Ok(y)
}

/// ColBERT's late interaction, as `[queries, documents]`: the sum, over a query's tokens, of each one's largest dot
/// product with a token of the document.
///
/// It takes scratch of 4 bytes for each pair of tokens, which must fit a binding. An empty document scores zero.
///
/// ```
/// # use warpline::{Engine, nn::{self, Packed}};
/// # let stream = &Engine::builder().build()?.stream()?;
/// let query = stream.upload(&[1.0_f32, 0.0, 0.0, 1.0], [2, 2])?;
/// let documents = stream.upload(&[3.0_f32, 1.0, 0.0, 2.0, 1.0, 1.0], [3, 2])?;
/// let (one, two) = (Packed::new(stream, &[2])?, Packed::new(stream, &[2, 1])?);
/// let scores = nn::max_sim(stream, (&one, &query), (&two, &documents))?;
/// assert_eq!(stream.download(&scores).wait()?, [5.0, 2.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "maxsim", alias = "colbert")]
pub fn max_sim<T>(
    stream: &Stream,
    (queries, query_vectors): (&Packed, &Tensor<T>),
    (documents, document_vectors): (&Packed, &Tensor<T>),
) -> Result<Tensor<f32>> {
    queries.check_rows("MaxSim", query_vectors)?;
    documents.check_rows("MaxSim", document_vectors)?;
    let [left, right] = [document_vectors, query_vectors].map(|vectors| dense_matrix(stream, "MaxSim", vectors));
    let (left, right) = (left?, right?);
    require!(left.shape()[1] == right.shape()[1], "MaxSim cannot compare {right:?} with {left:?}");
    let products = product(stream, &left, &right.t(), Epilogue::new(), DType::F32)?;
    pool(stream, queries, &pool(stream, documents, &products, Pooling::Max)?.t(), Pooling::Sum)
}
