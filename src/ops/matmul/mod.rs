//! The matrix product (GEMM).

mod bounds;
mod epilogue;
pub(crate) mod gate;
mod launch;
pub(crate) mod method;
mod operands;
mod ping_pong;
mod plan;
mod problem;
mod run;
pub(crate) mod scaled;
mod terms;
mod thin;
mod tiled;

pub use epilogue::Epilogue;
pub use scaled::matmul_scaled;
#[cfg_attr(not(feature = "embed"), allow(unused_imports))]
pub(crate) use {
    launch::Scoring,
    plan::Plan,
    problem::{Problem, Purpose, Sizes},
    terms::{Kind, Norm, Terms},
};

use super::{accumulator, check_operand};
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::runtime::layout::{Dims, Layout, broadcast_shapes, element_count};
use crate::runtime::{Element, Stream, Tensor, Work};

/// The matrix product, as `numpy.matmul` has it: the last two axes are matrices, the others are
/// batches that broadcast, and a vector counts as one row of `a` or one column of `b`.
///
/// Transposed views cost nothing. Half types run on the tensor cores where there are any; there, an
/// operand or a result whose rows are not a multiple of 16 bytes goes through scratch of its size.
///
/// # Errors
/// [`Error::Unsupported`] for broadcast views that ask for over 2⁵⁴ multiplications, or whose inner
/// length is more than the device could hold.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let a = stream.upload(&[1.0_f32, 2.0, 3.0, 4.0], [2, 2])?;
/// let gram = ops::matmul(&stream, &a, &a.t())?;
/// assert_eq!(stream.download(&gram).wait()?, [5.0, 11.0, 11.0, 25.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "gemm", alias = "bmm", alias = "dot")]
pub fn matmul<T>(stream: &Stream, a: &Tensor<T>, b: &Tensor<T>) -> Result<Tensor<T>> {
    matmul_fused(stream, a, b, Epilogue::new())
}

/// `activation(a @ b + bias) + residual`, rounded once. On tensor cores it is all one kernel.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (x, bias) = (stream.upload(&[1.0_f32, 2.0], [1, 2])?, stream.upload(&[-9.0, 1.0], [2])?);
/// let weights = stream.upload(&[1.0, 1.0, 2.0, 2.0], [2, 2])?;
/// let layer = ops::Epilogue::new().bias(&bias).activation(ops::Activation::Relu);
/// let y = ops::matmul_fused(&stream, &x, &weights.t(), layer)?;
/// assert_eq!(stream.download(&y).wait()?, [0.0, 7.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "addmm", alias = "linear")]
pub fn matmul_fused<T>(stream: &Stream, a: &Tensor<T>, b: &Tensor<T>, epilogue: Epilogue<'_, T>) -> Result<Tensor<T>> {
    product(stream, a.as_untyped(), b.as_untyped(), epilogue.untyped(), a.dtype()).map(Tensor::cast)
}

/// As [`matmul_fused`], with a result of type `O`: the operands' own, or `f32` for halves, whose sums are then never
/// rounded to a half.
///
/// ```
/// # use warpline::{Engine, Tensor, f16, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[f16::from_f32(300.0)], [1, 1])?;
/// let square: Tensor<f32> = ops::matmul_as(&stream, &x, &x, ops::Epilogue::new())?;
/// assert_eq!(stream.download(&square).wait()?, [90_000.0]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::Unsupported`] for any other `O`.
pub fn matmul_as<O: Element, T>(
    stream: &Stream,
    a: &Tensor<T>,
    b: &Tensor<T>,
    epilogue: Epilogue<'_, O>,
) -> Result<Tensor<O>> {
    if ![a.dtype(), accumulator(a.dtype())].contains(&O::DTYPE) {
        return Err(Error::Unsupported(format!("a product of {} as {}", a.dtype(), O::DTYPE)));
    }
    product(stream, a.as_untyped(), b.as_untyped(), epilogue.untyped(), O::DTYPE).map(Tensor::cast)
}

/// [`matmul_fused`] with a result of `dtype`, which is the operands' type or their accumulator's.
pub(crate) fn product(stream: &Stream, a: &Tensor, b: &Tensor, epilogue: Epilogue<'_>, dtype: DType) -> Result<Tensor> {
    check_operand(stream, a)?;
    check_operand(stream, b)?;
    require!(a.dtype() == b.dtype(), "cannot multiply {} by {}", a.dtype(), b.dtype());
    if dtype == DType::I16 {
        return Err(Error::Unsupported("a product of i16, whose sums would soon wrap; cast it to i32".into()));
    }
    let mismatch =
        |why| Error::InvalidInput(format!("cannot multiply shapes {:?} and {:?}: {why}", a.shape(), b.shape()));
    // Both operands are seen with k last.
    let b_rows = b.t();
    let parts = |shape: &[usize]| match *shape {
        [] => Err(mismatch("a matrix product takes no scalar")),
        [k] => Ok((Dims::new(), None, k)),
        [ref batch @ .., rows, k] => Ok((Dims::from_slice(batch), Some(rows), k)),
    };
    let ((a_batch, m, k), (b_batch, n, b_k)) = (parts(a.shape())?, parts(b_rows.shape())?);
    if k != b_k {
        return Err(mismatch("the inner lengths differ"));
    }
    let batch = broadcast_shapes(&a_batch, &b_batch).ok_or_else(|| mismatch("the batches do not broadcast"))?;
    let shape: Dims = batch.iter().copied().chain(m).chain(n.map(|n| epilogue.outputs(n))).collect();
    let results = element_count(&shape)?;
    epilogue.check(stream, dtype, &shape, n.unwrap_or(1))?;

    let bytes = (a.bytes() as u64).saturating_add((b.bytes() + results * dtype.size()) as u64);
    let flops_each = if a.dtype().is_complex() { 8 } else { 2 << u32::from(epilogue.has_gate) };
    let flops = (results as u64).saturating_mul(k as u64 * flops_each);
    let _operation = stream.operation("matmul", Work { bytes, flops });
    if results == 0 {
        return stream.output(dtype, &shape);
    }
    bounds::check(stream.capabilities(), a, b, results, k)?;
    let (mut a, mut b) = (one_batch_axis(stream, a, &batch)?, one_batch_axis(stream, &b_rows, &batch)?);
    // A batch against one shared matrix is a single, taller product.
    if b.strides()[0] == 0
        && let Some(tall) = a.layout().reshape(&[1, a.shape()[0] * a.shape()[1], k])
    {
        (a, b) = (a.view(tall), b.slice(0, ..1)?);
    }

    // A result of one column has the same layout as its transpose, and more kernels suit one row.
    if b.shape()[1] == 1 && epilogue.bias.is_none() {
        (a, b) = (b, a);
    }
    let dense = [a.shape()[0], a.shape()[1], b.shape()[1]];
    let c = epilogue.with_terms(stream, &shape, dense, |terms| multiply(stream, &a, &b, &terms, dtype))?;
    Ok(c.view(Layout::contiguous(&shape)))
}

/// The contiguous product of `[batches, m, k]` and `[batches, n, k]`, of any type that has arithmetic.
pub(crate) fn multiply(stream: &Stream, a: &Tensor, b: &Tensor, terms: &Terms<'_>, dtype: DType) -> Result<Tensor> {
    let plan = Plan::new(stream, &Problem::with_terms(a, b, terms, dtype));
    plan.ok_or_else(|| Error::Unsupported(format!("the product of {a:?} and {b:?}")))?.results(
        stream,
        [a, b],
        terms,
        dtype,
    )
}

/// An operand as `[batches, rows, k]`, copied only if its batch axes do not merge into one.
fn one_batch_axis(stream: &Stream, operand: &Tensor, batch: &[usize]) -> Result<Tensor> {
    let (rows, k) = match *operand.shape() {
        [.., rows, k] => (rows, k),
        _ => (1, operand.len()),
    };
    let repeated = operand.broadcast(batch.iter().copied().chain([rows, k]).collect::<Dims>())?;
    let shape = [batch.iter().product(), rows, k];
    match repeated.layout().reshape(&shape) {
        Some(layout) => Ok(operand.view(layout)),
        None => stream.copy(&repeated)?.reshape(shape),
    }
}
