//! The discrete cosine transform (DCT-II), through a real FFT of twice the length.

use super::axes::{Axes, Norm};
use super::kernel::{self, tables};
use super::rfft;
use super::sample::{Sample, precision};
use crate::error::{Result, require};
use crate::expr;
use crate::ops;
use crate::runtime::{Stream, Tensor, Work};

/// The DCT-II, as `scipy.fft.dct` and `dctn` give by default: `y[k] = 2 sum(x[n] cos(pi k (2n + 1) / 2N))`. The axes
/// may have lengths and a normalisation, as for any transform.
///
/// ```
/// # use warpline::{Engine, fft::{self, Axes, Norm}};
/// # let stream = Engine::builder().build()?.stream()?;
/// let flat = stream.upload(&[3.0_f32; 4], [4])?;
/// let y = stream.download(&fft::dct(&stream, &flat, Axes::from(-1).norm(Norm::Ortho))?).wait()?;
/// assert!((y[0] - 6.0).abs() < 1e-5 && y[1].abs() < 1e-5);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "dctn")]
pub fn dct<T: Sample<Real = T>>(stream: &Stream, x: &Tensor<T>, axes: impl Into<Axes>) -> Result<Tensor<T>> {
    let (options, mut y) = (axes.into(), x.as_untyped().clone());
    require!(precision(stream, x)? == x.dtype(), "dct needs a real signal, not {x:?}");
    let _operation = stream.operation("dct", Work::bytes(2 * x.bytes()));
    for (number, axis) in options.resolve(x.layout())?.into_iter().enumerate() {
        let len = options.lengths.as_ref().map_or(x.shape()[axis], |lengths| lengths[number]);
        y = along(stream, &y, axis, len, options.norm)?;
    }
    Ok(y.cast())
}

/// `y[k] = 2 Re(exp(-i pi k / 2N) X[k])`, where `X` is the spectrum of the signal padded to twice its length.
fn along(stream: &Stream, x: &Tensor, axis: usize, len: usize, norm: Norm) -> Result<Tensor> {
    let (real, at) = (x.dtype(), axis as isize);
    let signal = x.slice(at, ..len.min(x.shape()[axis]))?;
    let spectrum = rfft(stream, &signal, Axes::from(at).lengths([len.saturating_mul(2)]))?.slice(at, ..len)?;
    let turns = kernel::table(stream, ("quarter_turn", [len as u64, 0]), real.complex(), len, |place| {
        tables::roots(place, 4 * len)
    })?;
    let turns = (axis + 1..x.shape().len()).try_fold(turns, |turns, _| turns.unsqueeze(-1))?;
    let (first, rest) = match norm {
        Norm::Backward => (2.0, 2.0),
        Norm::Forward => (1.0 / len as f64, 1.0 / len as f64),
        Norm::Ortho => ((1.0 / len as f64).sqrt(), (2.0 / len as f64).sqrt()),
    };
    ops::map(stream, (&spectrum, &turns), |(z, turn)| {
        let y = (z * turn).cast_to(real);
        expr::index(at).eq(0).select(y * first, y * rest)
    })
}
