//! Symmetric absmax quantisation to int8 or FP8, with a scale for each row.

use super::normalize::RowNorm;
use super::rows::{self, Rows};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::kernel::{AnyIn, AnyOut, BuiltIn, In, Mask, Word};
use crate::runtime::kernels::QuantizeRows;
use crate::runtime::{Element, Stream, Tensor, Untyped, Work};

const THREADS: usize = 256;
/// Keeps a thread's loops within any device's budget.
const MAX_LEN: usize = 1 << 20;
/// Keeps a launch's indices in 32 bits.
const MAX_LAUNCH_BYTES: usize = 1 << 31;

/// A tensor of `i8` or [`e4m3`](crate::e4m3), with a scale for each row of the last axis. It stands for
/// `values[..., i] * scales[...]`.
#[derive(Debug)]
pub struct Quantized<Q = Untyped> {
    values: Tensor<Q>,
    scales: Tensor<f32>,
}

impl<Q> Quantized<Q> {
    /// Wraps values that are quantised already. `scales` broadcasts to their shape without its last axis, so one scale
    /// may serve them all.
    ///
    /// ```
    /// # use warpline::*;
    /// # let stream = Engine::builder().build()?.stream()?;
    /// let x = ops::Quantized::new(stream.upload(&[-4_i8, 6], [1, 2])?, stream.upload(&[0.5_f32], [1])?)?;
    /// assert_eq!(stream.download(&ops::dequantize(&stream, &x)?).wait()?, [-2.0, 3.0]);
    /// # Ok::<(), warpline::Error>(())
    /// ```
    ///
    /// # Errors
    /// [`Error::InvalidInput`] if the values have another type or no axis, or the scales do not broadcast.
    pub fn new(values: Tensor<Q>, scales: Tensor<f32>) -> Result<Self> {
        require!(values.dtype().is_quantized(), "quantised values are i8 or e4m3, not {}", values.dtype());
        let Some((_, rows)) = values.shape().split_last() else {
            return Err(Error::InvalidInput("quantised values need at least one axis".into()));
        };
        Ok(Self { scales: scales.broadcast(rows)?, values })
    }

    /// The 8-bit values.
    pub fn values(&self) -> &Tensor<Q> {
        &self.values
    }

    /// The scales, one for each row.
    pub fn scales(&self) -> &Tensor<f32> {
        &self.scales
    }
}

impl<Q> Clone for Quantized<Q> {
    fn clone(&self) -> Self {
        Self { values: self.values.clone(), scales: self.scales.clone() }
    }
}

/// Rounds each row of the last axis to `i8` or [`e4m3`](crate::e4m3), scaled so that its largest magnitude becomes 127
/// or 448. `x` is `f16`, `bf16` or `f32`, with rows of at most 2²⁰.
///
/// A row with a NaN or an infinity gets a NaN for its scale, and so does every result that is made from it.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let bytes = ops::quantize::<i8, f32>(&stream, &stream.upload(&[-2.54, 0.5], [1, 2])?)?;
/// assert_eq!(stream.download(bytes.values()).wait()?, [-127, 25]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::Unsupported`] for other types, or for longer rows.
#[doc(alias = "quantise")]
pub fn quantize<Q: Element, T>(stream: &Stream, x: &Tensor<T>) -> Result<Quantized<Q>> {
    let (values, scales) = quantize_as(stream, x.as_untyped(), Q::DTYPE)?;
    Ok(Quantized { values: values.cast(), scales })
}

pub(crate) fn quantize_as(stream: &Stream, x: &Tensor, dtype: DType) -> Result<(Tensor, Tensor<f32>)> {
    quantize_normalized(stream, x, None, dtype)
}

/// As [`quantize_as`], after an optional layer norm or RMS norm whose output is never stored. The norm has been
/// checked, and its weights are contiguous.
pub(crate) fn quantize_normalized(
    stream: &Stream,
    x: &Tensor,
    norm: Option<RowNorm<'_>>,
    dtype: DType,
) -> Result<(Tensor, Tensor<f32>)> {
    if !matches!(x.dtype(), DType::F16 | DType::BF16 | DType::F32) || !dtype.is_quantized() {
        let why = "it takes f16, bf16 or f32, and gives i8 or e4m3";
        return Err(Error::Unsupported(format!("quantize from {} to {dtype}; {why}", x.dtype())));
    }
    if x.shape().last().is_some_and(|&len| len > MAX_LEN) {
        return Err(Error::Unsupported(format!("quantize takes rows of at most {MAX_LEN}, not shape {:?}", x.shape())));
    }
    let Rows { matrix, kept, .. } = Rows::new(stream, x, Some(-1))?;
    let _operation = stream.operation("quantize", Work::bytes(x.bytes() + x.len()));
    let (affine, norm, epsilon) = RowNorm::arguments(norm);
    let [weight, bias] = affine.unwrap_or([&matrix; 2]);
    let (len, width) = (matrix.shape()[1], rows::packet_width(&[&matrix, weight, bias]));
    let (mut values, mut scales) =
        (stream.output(dtype, matrix.shape())?, stream.output(DType::F32, &[matrix.shape()[0], 1])?);
    // Each lane has about four packets in flight.
    let lanes = (len / width).div_ceil(4).next_power_of_two().min(THREADS);
    for batch in rows::batches_within(stream, [&matrix, &values, &scales], MAX_LAUNCH_BYTES) {
        rows::write(&mut values, &batch, |values| {
            rows::write(&mut scales, &batch, |scales| {
                let (x, scales, stride) = (&rows::take(&matrix, &batch), scales.cast_mut(), matrix.strides()[0]);
                let [rows, len, lanes, norm] = [batch.len(), len, lanes, norm].map(|count| count as u32);
                let ([weight, bias], quantized) = (affine.unwrap_or([x, x]), values);
                let kernel =
                    QuantizeRows { x, quantized, scales, rows, len, lanes, stride, weight, bias, norm, epsilon, width };
                // SAFETY: the kernel checks rows and their length, which is whole packets and also a norm's.
                unsafe { kernel.launch(stream, Grid::threads(batch.len() * lanes as usize)) }
            })
        })?;
    }
    Ok((values.reshape(x.shape())?, scales.reshape(kept)?.cast()))
}

/// The values times their scales.
#[doc(alias = "dequantise")]
pub fn dequantize<Q>(stream: &Stream, x: &Quantized<Q>) -> Result<Tensor<f32>> {
    let _operation = stream.operation("dequantize", Work::bytes(x.values.len().saturating_mul(5)));
    widen(stream, x.values.as_untyped(), Some(&x.scales), DType::F32).map(Tensor::cast)
}

/// Eight-bit values as `f16` or `f32`, both of which hold them exactly.
pub(crate) fn widen(stream: &Stream, values: &Tensor, scales: Option<&Tensor<f32>>, dtype: DType) -> Result<Tensor> {
    let matrix = Rows::new(stream, values, Some(-1))?.matrix;
    let (count, len, has_scales) = (matrix.shape()[0], matrix.shape()[1], scales.is_some());
    let scales = match scales {
        Some(scales) => stream.contiguous(scales.as_untyped())?.reshape([count, 1]),
        None => stream.output(DType::F32, &[])?.broadcast([count, 1]),
    }?;
    let (mut y, packet) = (stream.output(dtype, matrix.shape())?, 16 / dtype.size());
    let places = [len, matrix.strides()[0], matrix.offset_from_alignment()];
    let width = if places.iter().all(|place| place.is_multiple_of(packet)) { packet } else { 1 };
    if y.bytes() / count.max(1) > MAX_LAUNCH_BYTES {
        return Err(Error::Unsupported(format!("quantised rows of {len} elements")));
    }
    for batch in rows::batches_within(stream, [&matrix, &y, &scales], MAX_LAUNCH_BYTES) {
        rows::write(&mut y, &batch, |y| {
            let (values, scales) =
                (&rows::take(&matrix, &batch).spanned(), &rows::take(&scales, &batch).spanned().cast());
            let (grid, stride) = (Grid::threads(y.len() / width), matrix.strides()[0] / width);
            WIDEN.launch(stream, (width, has_scales), grid, (values, scales, y, (len / width) as u32, stride as u32))
        })?;
    }
    y.reshape(values.shape())
}

type Widen = (AnyIn, In<f32>, AnyOut, Word, Word);

/// A thread takes a packet of `width`. A row has `len` packets, and the rows of `values` lie `stride` packets apart.
const WIDEN: BuiltIn<(usize, bool), Widen> = BuiltIn {
    name: "widen_rows",
    threads: 256,
    body: |k, (width, has_scales), (values, scales, y, len, stride)| {
        let (at, row) = (k.thread_index(), k.thread_index() / len);
        let scale = if has_scales { scales.load(row) } else { 1.0.into() };
        let packet = values.packets(width).load_packet::<Untyped>(row * stride + at % len);
        let wide = Vec::from_iter(packet.into_iter().map(|value| value.cast::<f32>() * scale));
        y.packets(width).store_packet(at, &wide, Mask::always());
    },
};
