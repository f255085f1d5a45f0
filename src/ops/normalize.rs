//! Softmax, layer norm and RMS norm.

use super::map::cast;
use super::rows::{self, Rows};
use super::{accumulator, check_alike, check_float, map, max, mean, short_softmax, sum};
use crate::backend::{Capabilities, Grid};
use crate::build::abi::DType;
use crate::error::{Result, require};
use crate::runtime::kernels::NormalizeRows;
use crate::runtime::layout::Dims;
use crate::runtime::{Stream, Tensor, Work};

const THREADS: usize = 256;
/// What a thread keeps in registers. Loaded one by one, each costs instructions even if it is past the row's end.
const ITEMS: usize = 32;
const FEW_ITEMS: usize = 8;

/// `exp(x) / sum(exp(x))` along `axis`, without overflow.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[7.0_f32, 7.0, 0.0, f32::NEG_INFINITY], [2, 2])?;
/// assert_eq!(stream.download(&ops::softmax(&stream, &x, -1)?).wait()?, [0.5, 0.5, 1.0, 0.0]);
/// # Ok::<(), Error>(())
/// ```
pub fn softmax<T>(stream: &Stream, x: &Tensor<T>, axis: isize) -> Result<Tensor<T>> {
    check_float(stream, "softmax", x)?;
    let _operation = stream.operation("softmax", Work::bytes(2 * x.bytes()));
    let rows = Rows::new(stream, x.as_untyped(), Some(axis))?;
    let x = &rows.matrix;
    let is_short = !x.is_empty() && x.dtype() != DType::F64 && x.shape()[1] <= short_softmax::MAX_ROW;
    let y = if is_short && rows::packet_width(&[x]) == 1 {
        short_softmax::softmax(stream, x)?
    } else if suits_one_kernel(stream.capabilities(), x) {
        normalize_rows(stream, x, None, x.dtype())?
    } else {
        let powers = shifted_powers(stream, x, &along(stream, max, x, 1)?)?;
        map(stream, (&powers, &along(stream, sum, &powers, 1)?), |(power, total)| (power / total).cast_to(x.dtype()))?
    };
    rows.restore(stream, &y).map(Tensor::cast)
}

/// The backward pass of [`softmax`]: `y * (dy - sum(y * dy))` along `axis`, from its output `y` and the gradient `dy`
/// there. As for any softmax, `y` must add up to 1 along `axis`.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (y, dy) = (stream.upload(&[0.5_f32, 0.5], [2])?, stream.upload(&[1.0_f32, 0.0], [2])?);
/// assert_eq!(stream.download(&ops::softmax_grad(&stream, &y, &dy, -1)?).wait()?, [0.25, -0.25]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn softmax_grad<T>(stream: &Stream, y: &Tensor<T>, dy: &Tensor<T>, axis: isize) -> Result<Tensor<T>> {
    check_float(stream, "softmax_grad", y)?;
    check_alike("softmax_grad", y, dy)?;
    let _operation = stream.operation("softmax_grad", Work::bytes(3 * y.bytes()));
    let wide = accumulator(y.dtype());
    let products: Tensor = map(stream, (y, dy), |(y, dy)| (y * dy).cast_to(wide))?;
    let expected = along(stream, sum, &products, axis)?;
    // A constant in `dy` adds nothing to the gradient, but `y` adds up to 1 only within rounding, and
    // that error times the constant is left in `expected`. A second sum, about the first, finds it.
    let centred: Tensor = map(stream, (y, dy, &expected), |(y, dy, e)| (y * (dy - y.with(e.re))).cast_to(wide))?;
    let drift = along(stream, sum, &centred, axis)?;
    map(stream, (y, &centred, &drift), |(y, centred, drift)| y.with(centred.re) - y * y.with(drift.re))
}

/// `(x - mean) / sqrt(variance + epsilon) * weight + bias` along the last axis, which is the only
/// axis of `weight` and `bias`.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (weight, bias) = (ops::full(&stream, [2], 2.0_f32)?, ops::full(&stream, [2], 10.0_f32)?);
/// let y = ops::layer_norm(&stream, &stream.upload(&[1.0_f32, 3.0], [2])?, &weight, &bias, 0.0)?;
/// let y = stream.download(&y).wait()?;
/// assert!((y[0] - 8.0).abs() < 1e-4 && (y[1] - 12.0).abs() < 1e-4);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn layer_norm<T>(
    stream: &Stream,
    x: &Tensor<T>,
    weight: &Tensor<T>,
    bias: &Tensor<T>,
    epsilon: f64,
) -> Result<Tensor<T>> {
    let norm = RowNorm { weight: weight.as_untyped(), bias: Some(bias.as_untyped()), epsilon };
    normalize(stream, x.as_untyped(), norm, x.dtype()).map(Tensor::cast)
}

/// A layer norm, or with no bias an RMS norm.
#[derive(Clone, Copy)]
pub(crate) struct RowNorm<'a> {
    pub weight: &'a Tensor,
    pub bias: Option<&'a Tensor>,
    pub epsilon: f64,
}

impl<'a> RowNorm<'a> {
    /// What a kernel takes for an optional norm: its weight and bias, its number (0 for none), and its epsilon. An RMS
    /// norm's weight stands in for the bias, which is never read.
    pub fn arguments(norm: Option<Self>) -> (Option<[&'a Tensor; 2]>, usize, f32) {
        let Some(Self { weight, bias, epsilon }) = norm else { return (None, 0, 0.0) };
        (Some([weight, bias.unwrap_or(weight)]), if bias.is_some() { 1 } else { 2 }, epsilon as f32)
    }

    fn name(self) -> &'static str {
        if self.bias.is_some() { "layer_norm" } else { "rms_norm" }
    }

    pub fn check(self, stream: &Stream, x: &Tensor) -> Result<()> {
        let (Self { weight, bias, epsilon }, name) = (self, self.name());
        check_float(stream, name, x)?;
        bias.map_or(Ok(()), |bias| check_alike(name, weight, bias))?;
        let matches = weight.dtype() == x.dtype() && x.shape().last().is_some_and(|&len| weight.shape() == [len]);
        require!(matches, "{name} of {x:?} cannot take a weight of {weight:?}");
        require!((0.0..).contains(&epsilon), "{name} needs an epsilon of at least 0, not {epsilon}");
        Ok(())
    }
}

/// The norm of each row, rounded to `dtype`.
pub(crate) fn normalize(stream: &Stream, x: &Tensor, norm: RowNorm<'_>, dtype: DType) -> Result<Tensor> {
    norm.check(stream, x)?;
    let (RowNorm { weight, bias, epsilon }, name) = (norm, norm.name());
    let _operation = stream.operation(name, Work::bytes(x.bytes() + x.len() * dtype.size()));
    let rows = Rows::new(stream, x, Some(-1))?;
    let (x, weight) = (&rows.matrix, &stream.contiguous(weight)?);
    let bias = bias.map(|bias| stream.contiguous(bias)).transpose()?;
    let y = if suits_one_kernel(stream.capabilities(), x) {
        normalize_rows(stream, x, Some(RowNorm { weight, bias: bias.as_ref(), epsilon }), dtype)?
    } else if let Some(bias) = &bias {
        let wide = cast(stream, x, accumulator(x.dtype()))?;
        let wide: Tensor = map(stream, (&wide, &along(stream, mean, &wide, 1)?), |(x, centre)| x - centre)?;
        // The second mean is the rounding error of the first, which is large far from zero.
        let centre = along(stream, mean, &wide, 1)?;
        let variance = along(stream, mean, &map(stream, (&wide, &centre), |(x, centre)| (x - centre).powi(2))?, 1)?;
        map(stream, (&wide, &centre, &variance, weight, bias), |(x, centre, variance, weight, bias)| {
            weight.with(((x - centre) / (variance + epsilon).sqrt()).re) * weight + bias
        })?
    } else {
        let squares: Tensor = map(stream, x, |x| (x * x).cast_to(accumulator(x.dtype)))?;
        map(stream, (x, &along(stream, mean, &squares, 1)?, weight), |(x, mean_square, weight)| {
            x / x.with((mean_square + epsilon).sqrt().re) * weight
        })?
    };
    rows.restore(stream, &cast(stream, &y, dtype)?)
}

type Reduction = fn(&Stream, &Tensor, isize) -> Result<Tensor>;

/// A reduction that keeps its axis, with length one.
pub(crate) fn along(stream: &Stream, reduce: Reduction, x: &Tensor, axis: isize) -> Result<Tensor> {
    let mut shape = Dims::from_slice(x.shape());
    shape[x.layout().axis(axis)?] = 1;
    reduce(stream, x, axis)?.reshape(shape)
}

/// `exp(x - shift)` in the accumulator's type.
pub(super) fn shifted_powers(stream: &Stream, x: &Tensor, shift: &Tensor) -> Result<Tensor> {
    map(stream, (x, shift), |(x, shift)| (x - shift).exp().cast_to(accumulator(x.dtype)))
}

/// The fused kernel gives a row to one block. Where it cannot serve, or would be slow, separate reductions and maps do.
fn suits_one_kernel(device: &Capabilities, x: &Tensor) -> bool {
    let (rows, len) = (x.shape()[0], x.shape()[1]);
    // Each item takes an iteration or two in each of five loops.
    let longest = device.loop_budget.map_or(1 << 22, |budget| budget / 16 * THREADS);
    let is_spread = len <= 1 << 16 || 4 * rows >= device.multiprocessors;
    x.is_empty() || (x.dtype() != DType::F64 && len <= longest && is_spread)
}

/// With no norm it is the softmax. The result is `dtype` where the kernel can round to that, and else has the
/// type of `x`.
fn normalize_rows(stream: &Stream, x: &Tensor, norm: Option<RowNorm<'_>>, dtype: DType) -> Result<Tensor> {
    let (affine, norm, epsilon) = RowNorm::arguments(norm);
    let [weight, bias] = affine.unwrap_or([x, x]);
    let width = rows::packet_width(&[x, weight, bias]);
    let can_round = x.dtype() == DType::F32 && width > 1 && matches!(dtype, DType::F16 | DType::BF16);
    let (mut y, len) = (stream.output(if can_round { dtype } else { x.dtype() }, x.shape())?, x.shape()[1]);
    if y.is_empty() {
        return Ok(y);
    }
    // Enough lanes to hold the row, and with packets to read whole cache lines where it is that long.
    let (items, line) = match width {
        1 => (FEW_ITEMS, 1),
        _ => (ITEMS, (len / width).min(8)),
    };
    let lanes = len.div_ceil(items).max(line).next_power_of_two().min(THREADS);
    for batch in rows::batches(stream, [x, &y]) {
        let x = &rows::take(x, &batch);
        let [weight, bias] = affine.unwrap_or([x, x]);
        rows::write(&mut y, &batch, |y| {
            let (rows, stride) = (batch.len(), x.strides()[0]);
            let kernel = NormalizeRows {
                x,
                weight,
                bias,
                y,
                rows,
                stride,
                len: len as u32,
                lanes: lanes as u32,
                epsilon,
                width,
                norm,
            };
            // SAFETY: the kernel stays within `len` of each of the rows, which are whole packets.
            unsafe { kernel.launch(stream, Grid::threads(rows * lanes)) }
        })?;
    }
    Ok(y)
}
