//! The sparse FFT: the strongest coefficients of a spectrum.

mod dense;
mod findings;
mod grid;
mod hashing;
mod options;
mod peaks;
mod reconstruct;
mod selection;
mod sublinear;

pub use options::{Keep, Method, Sparse};
pub use peaks::Peaks;

use super::line::MAX_LEN;
use super::sample::{Sample, precision};
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::ops;
use crate::runtime::layout::Dims;
use crate::runtime::{Pending, Stream, Tensor, Work};
use grid::Grid;

/// The axes that `cuda/fft/peak_scores.cu` walks.
const MAX_RANK: usize = 6;
/// Below this length, the sublinear method saves too little to risk having to go dense after it.
const MIN_LEN_TO_PAY: usize = 1 << 23;
/// The sublinear method also needs this many samples for each bin to pay.
const MIN_SAMPLES_PER_BIN_TO_PAY: usize = 256;

/// The strongest coefficients of each signal in `x`, in row-major order of the leading axes.
///
/// The first work is enqueued at once. More may follow from what it finds, as the result is awaited:
/// [`Pending::wait`] enqueues that itself, and a future leaves it to a helper thread. If the future is dropped
/// meanwhile, that thread keeps a handle on `x` until its step ends.
///
/// ```
/// # use warpline::Engine;
/// use warpline::fft::{self, Keep, Sparse};
/// # let stream = Engine::builder().build()?.stream()?;
/// let wave = |cycles: f32, t: usize| (std::f32::consts::TAU * cycles * t as f32 / 1000.0).sin();
/// let samples: Vec<f32> = (0..1000).map(|t| wave(50.0, t) + 3.0 * wave(120.0, t)).collect();
/// let found = fft::peaks(&stream, &stream.upload(&samples, [1000])?, Sparse::new(Keep::Count(2))).wait()?;
/// assert_eq!(found[0].indices, [120, 50]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] for an empty signal, a NaN or infinite sample, or a [`Keep`] that is out of range.
/// [`Error::Unsupported`] for over 2³⁰ points or six axes, and for [`Method::Sublinear`] unless the signal has one axis
/// of at least 64 samples.
#[doc(alias = "sfft")]
pub fn peaks<T: Sample>(stream: &Stream, x: &Tensor<T>, options: Sparse) -> Pending<Vec<Peaks>> {
    Pending::start(stream.engine(), || {
        let _operation = stream.operation("peaks", Work::bytes(x.bytes()));
        let job = Job::new(stream, x.as_untyped(), options)?;
        match options.method {
            _ if job.signals.is_empty() => Ok(Pending::ready(stream.engine(), Vec::new())),
            Method::Dense => dense::start(job),
            Method::Sublinear => job.hash(),
            Method::Auto if job.may_pay() => job.hash(),
            Method::Auto => dense::start(job),
        }
    })
}

struct Job {
    stream: Stream,
    /// Windowed, with one leading axis and contiguous signals.
    signals: Tensor,
    grid: Grid,
    options: Sparse,
    /// For the sublinear method's next attempt.
    bins: usize,
    /// Each signal's mean power, once `Auto` has measured it.
    powers: Option<Tensor<f32>>,
}

impl Job {
    fn new(stream: &Stream, x: &Tensor, options: Sparse) -> Result<Self> {
        let (real, rank) = (precision(stream, x)?, options.rank);
        stream.check_can_wait()?;
        require!((1..=x.shape().len()).contains(&rank), "shape {:?} holds no signal of {rank} axes", x.shape());
        let (batch, shape) = x.shape().split_at(x.shape().len() - rank);
        let grid = Grid { shape: Dims::from_slice(shape), is_real: !x.dtype().is_complex() };
        require!(grid.len() > 0, "the signal is empty");
        options.keep.check(grid.len())?;
        if grid.len() > MAX_LEN || rank > MAX_RANK {
            return Err(Error::Unsupported(format!(
                "peaks of shape {shape:?}; the most is 2^30 points on {MAX_RANK} axes"
            )));
        }
        if options.method == Method::Sublinear && (rank > 1 || grid.len() < hashing::MIN_LEN) {
            return Err(Error::Unsupported(format!(
                "the sublinear method needs one axis of at least {} samples, not shape {shape:?}",
                hashing::MIN_LEN
            )));
        }

        let mut signals = x.clone();
        if let Some(window) = options.window {
            for (axis, &len) in shape.iter().enumerate() {
                let column: Dims = (axis..rank).map(|at| if at == axis { len } else { 1 }).collect();
                let weights = window.table(stream, real, len, len)?.reshape(column)?;
                signals = ops::map(stream, (&signals, &weights), |(x, weight)| x * weight.cast_to(x.dtype))?;
            }
        }
        let stacked: Dims = [batch.iter().product()].iter().chain(shape).copied().collect();
        let signals = match signals.reshape(&stacked) {
            Ok(rows) if rank == 1 && rows.strides()[1] == 1 => rows,
            _ => stream.contiguous(&signals)?.reshape(stacked)?,
        };
        Ok(Self {
            stream: stream.clone(),
            signals,
            bins: hashing::first_bins(&grid, options.keep),
            grid,
            options,
            powers: None,
        })
    }

    /// Whether the sublinear method may be quicker, and its answer can be checked to be what the dense method would
    /// give.
    fn may_pay(&self) -> bool {
        let can_tell = match self.options.keep {
            Keep::AboveNoise => false,
            Keep::Energy(_) => !self.options.local_maxima,
            _ => true,
        };
        let is_long = self.grid.len() >= MIN_LEN_TO_PAY.max(MIN_SAMPLES_PER_BIN_TO_PAY * self.bins);
        can_tell && is_long && self.options.rank == 1 && self.signals.dtype().real() == DType::F32
    }

    /// Hashes into more and more bins until the answer is complete. `Auto` checks each answer against
    /// the signals' true powers, and goes dense once more bins would not pay.
    fn hash(mut self) -> Result<Pending<Vec<Peaks>>> {
        let (found, is_auto) = (sublinear::attempt(&self)?, self.options.method == Method::Auto);
        // The powers are enqueued after the attempt, so that the device sums them while the host selects tones.
        if is_auto && self.powers.is_none() {
            self.powers = Some(sublinear::mean_powers(&self.stream, &self.signals)?);
        }
        let unchecked = || Pending::ready(self.stream.engine(), Vec::new());
        let wholes = self.powers.as_ref().map_or_else(unchecked, |powers| self.stream.download(powers));
        Ok(found.zip(wholes).and_then_blocking(move |(found, wholes)| {
            self.bins *= hashing::GROWTH;
            let is_last = !is_auto && self.bins > hashing::most_bins(self.grid.len());
            let is_accounted = found.iter().zip(wholes).all(|((_, powers), whole)| powers.account_for(whole.into()));
            if is_last || is_accounted && found.iter().all(|(peaks, _)| peaks.complete) {
                return Ok(Pending::ready(self.stream.engine(), found.into_iter().map(|(peaks, _)| peaks).collect()));
            }
            if !is_auto || self.may_pay() { self.hash() } else { dense::start(self) }
        }))
    }
}

fn not_finite(signal: usize) -> Error {
    Error::InvalidInput(format!("signal {signal} has a NaN or infinite sample, or is too large to transform"))
}
