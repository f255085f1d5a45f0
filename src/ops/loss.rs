//! Losses and their gradients.

use super::map::cast;
use super::normalize::{along, shifted_powers};
use super::{accumulator, check_alike, check_float, map, max, mean, softmax, sum};
use crate::error::{Result, require};
use crate::runtime::{Stream, Tensor, Work};

/// The mean of the squared differences, as a tensor with no axes.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (guess, truth) = (stream.upload(&[1.0_f32, 4.0], [2])?, stream.upload(&[1.0, 2.0], [2])?);
/// assert_eq!(stream.download(&ops::mse(&stream, &guess, &truth)?).wait()?, [2.0]);
/// # Ok::<(), Error>(())
/// ```
#[doc(alias = "mse_loss")]
pub fn mse<T>(stream: &Stream, predictions: &Tensor<T>, targets: &Tensor<T>) -> Result<Tensor<T>> {
    check_pair(stream, "mse", predictions, targets)?;
    let _operation = stream.operation("mse", Work::bytes(2 * targets.bytes()));
    let wide = accumulator(targets.dtype());
    let squares: Tensor = map(stream, (predictions, targets), |(p, t)| (p - t).powi(2).cast_to(wide))?;
    cast(stream, &mean(stream, &squares, None)?, targets.dtype()).map(Tensor::cast)
}

/// The gradient of [`mse`] with respect to the predictions: `2 (predictions - targets) / n`, for `n` elements.
pub fn mse_grad<T>(stream: &Stream, predictions: &Tensor<T>, targets: &Tensor<T>) -> Result<Tensor<T>> {
    check_pair(stream, "mse_grad", predictions, targets)?;
    map(stream, (predictions, targets), |(p, t)| (p - t) * (2.0 / targets.len() as f64))
}

/// The mean over rows of `-sum(targets * ln(softmax(logits)))`, as a tensor with no axes. The last
/// axis holds the classes, and `targets` their probabilities: one-hot rows for plain labels.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (logits, label) = (stream.upload(&[3.0_f32, 3.0], [1, 2])?, stream.upload(&[1.0_f32, 0.0], [1, 2])?);
/// let loss = stream.download(&ops::cross_entropy(&stream, &logits, &label)?).wait()?;
/// assert!((loss[0] - 2.0_f32.ln()).abs() < 1e-5);
/// let gradient = stream.download(&ops::cross_entropy_grad(&stream, &logits, &label)?).wait()?;
/// assert!((gradient[0] + 0.5).abs() < 1e-5);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn cross_entropy<T>(stream: &Stream, logits: &Tensor<T>, targets: &Tensor<T>) -> Result<Tensor<T>> {
    check_classes(stream, "cross_entropy", logits, targets)?;
    let _operation = stream.operation("cross_entropy", Work::bytes(2 * targets.bytes()));
    let (logits, dtype) = (logits.as_untyped(), logits.dtype());
    let largest = along(stream, max, logits, -1)?;
    let total = along(stream, sum, &shifted_powers(stream, logits, &largest)?, -1)?;
    let terms = map(stream, (logits, targets.as_untyped(), &largest, &total), |(x, target, largest, total)| {
        let (target, surprise) = (target.cast_to(total.dtype), (largest - x).cast_to(total.dtype) + total.ln());
        // A class that is masked out, with a logit of -infinity, adds nothing.
        target.ne(0).select(target * surprise, 0)
    })?;
    cast(stream, &mean(stream, &sum(stream, &terms, -1)?, None)?, dtype).map(Tensor::cast)
}

/// The gradient of [`cross_entropy`] with respect to the logits: `(softmax(logits) - targets) / rows`. Each row of
/// `targets` must add up to 1.
pub fn cross_entropy_grad<T>(stream: &Stream, logits: &Tensor<T>, targets: &Tensor<T>) -> Result<Tensor<T>> {
    let rows = check_classes(stream, "cross_entropy_grad", logits, targets)?;
    let _operation = stream.operation("cross_entropy_grad", Work::bytes(3 * targets.bytes()));
    map(stream, (&softmax(stream, logits, -1)?, targets), |(p, t)| (p - t) / rows as f64)
}

fn check_pair<T>(stream: &Stream, name: &str, a: &Tensor<T>, b: &Tensor<T>) -> Result<()> {
    check_float(stream, name, a).and_then(|()| check_alike(name, a, b))
}

/// Gives the number of rows.
fn check_classes<T>(stream: &Stream, name: &str, logits: &Tensor<T>, targets: &Tensor<T>) -> Result<usize> {
    check_pair(stream, name, logits, targets)?;
    let classes = logits.shape().last().copied().unwrap_or(0);
    require!(classes > 0, "{name} needs a last axis of classes, but the shape is {:?}", logits.shape());
    Ok(logits.len() / classes)
}
