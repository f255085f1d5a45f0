//! The product of quantised matrices (W8A8, in int8 or FP8), with a scale for each row of each operand.

use super::{Epilogue, Plan, Problem, Terms, bounds, multiply};
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::ops::quantize::{Quantized, widen};
use crate::ops::rows::{Rows, one_batch};
use crate::runtime::layout::{Dims, element_count};
use crate::runtime::{Element, Stream, Tensor, Work};

/// `activation(a @ b.t() + bias) + residual` of quantised operands, as `f16`, `bf16` or `f32`.
///
/// `a` is `[..., k]` and `b` is `[n, k]`, as a linear layer's weights are; the result is `[..., n]`. `i8` runs on
/// tensor cores from Turing on, and e4m3 on Hopper's. Other devices widen both operands to `f16`, in scratch.
///
/// Before it is rounded, a sum differs from that of the dequantised values by at most `k` units in the last place of
/// an `f32`, taken of the sum of the terms' magnitudes. For e4m3 on Hopper, whose tensor cores keep fewer bits, the
/// bound is 2⁻⁵ of that sum: terms that are all of one sign can add up to 2% short.
///
/// ```
/// # use warpline::{Engine, Tensor, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = ops::quantize::<i8, f32>(&stream, &stream.upload(&[127.0, 1.0], [1, 2])?)?;
/// let weights = ops::quantize::<i8, f32>(&stream, &stream.upload(&[2.0, 254.0], [1, 2])?)?;
/// let y: Tensor<f32> = ops::matmul_scaled(&stream, &x, &weights, ops::Epilogue::new())?;
/// assert!((stream.download(&y).wait()?[0] - 508.0).abs() < 1e-3);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] if the shapes are not those above, and [`Error::Unsupported`] for any other `O`.
#[doc(alias = "_scaled_mm", alias = "scaled_mm")]
pub fn matmul_scaled<O: Element, Q>(
    stream: &Stream,
    a: &Quantized<Q>,
    b: &Quantized<Q>,
    epilogue: Epilogue<'_, O>,
) -> Result<Tensor<O>> {
    let [a, b] = [a, b].map(|operand| (operand.values().as_untyped(), operand.scales()));
    scaled_product(stream, a, b, epilogue.untyped(), O::DTYPE).map(Tensor::cast)
}

pub(crate) fn scaled_product(
    stream: &Stream,
    (a, a_scales): (&Tensor, &Tensor<f32>),
    (b, b_scales): (&Tensor, &Tensor<f32>),
    epilogue: Epilogue<'_>,
    dtype: DType,
) -> Result<Tensor> {
    [a, b, a_scales.as_untyped(), b_scales.as_untyped()].iter().try_for_each(|x| stream.check_usable(&x.core))?;
    if !matches!(dtype, DType::F16 | DType::BF16 | DType::F32) {
        return Err(Error::Unsupported(format!("a scaled product as {dtype}; use f16, bf16 or f32")));
    }
    require!(a.dtype() == b.dtype(), "cannot multiply {} by {}", a.dtype(), b.dtype());
    let fits = b.shape().len() == 2 && a.shape().last() == b.shape().last();
    require!(fits, "a scaled product takes [..., k] and [n, k], not {:?} and {:?}", a.shape(), b.shape());
    let (n, k) = (b.shape()[0], b.shape()[1]);
    let shape: Dims = a_scales.shape().iter().copied().chain([epilogue.outputs(n)]).collect();
    let results = element_count(&shape)?;
    epilogue.check(stream, dtype, &shape, n)?;
    let bytes = (a.bytes() as u64).saturating_add((b.bytes() + results * dtype.size()) as u64);
    let flops = (results as u64).saturating_mul((2 * k as u64) << u32::from(epilogue.has_gate));
    let _operation = stream.operation("scaled matmul", Work { bytes, flops });
    if results == 0 {
        return stream.output(dtype, &shape);
    }
    bounds::check(stream.capabilities(), a, b, results, k)?;

    let a = &Rows::new(stream, a, Some(-1))?.matrix;
    let flat =
        |scales: &Tensor<f32>| Ok::<_, Error>(stream.contiguous(scales.as_untyped())?.reshape([scales.len()])?.cast());
    let (row_scales, column_scales) = (flat(a_scales)?, flat(b_scales)?);
    let result = epilogue.with_terms(stream, &shape, [1, a.shape()[0], n], |terms| {
        let terms = &Terms { row_scales: Some(&row_scales), column_scales: Some(&column_scales), ..terms };
        let operands = [&one_batch(a)?, &one_batch(b)?];
        if let Some(plan) = Plan::new(stream, &Problem::with_terms(operands[0], operands[1], terms, dtype)) {
            return plan.results(stream, operands, terms, dtype);
        }
        let wide = |bytes| one_batch(&widen(stream, bytes, None, DType::F16)?);
        multiply(stream, &wide(a)?, &wide(b)?, terms, dtype)
    })?;
    result.reshape(shape)
}
