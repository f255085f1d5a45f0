//! Peaks from a whole FFT and a top-k: the device ranks the coefficients, and the host fetches the best.

use std::f32::consts::SQRT_2;

use num_complex::Complex;

use super::options::{Keep, Method};
use super::peaks::Peaks;
use super::selection::Candidates;
use super::{Job, not_finite};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::Result;
use crate::fft::{Axes, fft, rfft};
use crate::ops::{self, indexing, rows};
use crate::runtime::kernels::PeakScores;
use crate::runtime::layout::innermost_first;
use crate::runtime::{Pending, Stream, Tensor};

/// Where the count is not known ahead, the host fetches this many, and then `GROWTH` times more until it has enough.
const FIRST_FETCH: usize = 256;
const GROWTH: usize = 32;
/// The noise floor is set so that white noise passes it in one signal of this many.
const SIGNALS_PER_FALSE_ALARM: f64 = 1000.0;
/// The rounding of a clean signal and of its transform, in epsilons of the largest coefficient.
const ROUNDING: f64 = 8.0;

struct Ranked {
    job: Job,
    /// A row for each signal.
    spectra: Tensor,
    scores: Tensor,
    /// For each signal, the largest magnitude, and then the statistic that `Keep` needs.
    levels: Tensor,
}

pub fn start(job: Job) -> Result<Pending<Vec<Peaks>>> {
    let (stream, signals) = (&job.stream, job.signals.shape()[0]);
    // Halving the first axis keeps the earlier of each mirrored pair, at its index in the whole spectrum.
    let axes = Axes::new((1..=job.options.rank as isize).rev().collect::<Vec<_>>());
    let spectra = if job.grid.is_real { rfft(stream, &job.signals, axes) } else { fft(stream, &job.signals, axes) }?;
    let (stored, real) = (spectra.len() / signals, spectra.dtype().real());
    let spectra = spectra.reshape([signals, stored])?;
    let magnitudes: Tensor = ops::map(stream, &spectra, |z| z.magnitude())?;
    let largest = ops::max(stream, &magnitudes, 1)?.reshape([signals, 1])?;

    let levels = match job.options.keep {
        Keep::AboveNoise => ops::concatenate(
            stream,
            &[&largest, &ops::sort(stream, &magnitudes, 1)?.slice(1, stored / 2..=stored / 2)?],
            1,
        )?,
        Keep::Energy(_) => {
            // The scores are divided by the largest, so that their squares cannot overflow.
            let squares: Tensor =
                ops::map(stream, (&scores(&job, &magnitudes, SQRT_2)?, &largest), |(score, largest)| {
                    score.gt(0.0).select((score / largest).powi(2), 0.0).cast_to(real)
                })?;
            ops::concatenate(stream, &[&largest, &ops::sum(stream, &squares, 1)?.reshape([signals, 1])?], 1)?
        }
        _ => largest,
    };
    let has_only_peaks = !job.options.local_maxima && (!job.grid.is_real || job.options.rank == 1);
    let scores = if has_only_peaks { magnitudes } else { scores(&job, &magnitudes, 1.0)? };
    let count = if let Keep::Count(k) = job.options.keep { k } else { FIRST_FETCH };
    Ranked { job, spectra, scores, levels }.fetch(count)
}

fn scores(job: &Job, magnitudes: &Tensor, pair_weight: f32) -> Result<Tensor> {
    let (stream, rank, stored) = (&job.stream, job.options.rank as u32, magnitudes.shape()[1]);
    let mut scores = stream.output(magnitudes.dtype(), magnitudes.shape())?;
    for batch in rows::batches_within(stream, [magnitudes], 1 << 33) {
        let (magnitudes, count) = (&rows::take(magnitudes, &batch), batch.len() * stored);
        rows::write(&mut scores, &batch, |scores| {
            let kernel = PeakScores {
                magnitudes,
                scores,
                pair_weight,
                shape: &innermost_first(&job.grid.shape, 1),
                rank,
                count: count as u32,
                stored: stored as u32,
                is_real: job.grid.is_real.into(),
                neighbours: if job.options.local_maxima { 3_u32.pow(rank) } else { 1 },
            };
            // SAFETY: a row holds the earlier of every mirrored pair, and the kernel reads no other.
            unsafe { kernel.launch(stream, Grid::threads(count)) }
        })?;
    }
    Ok(scores)
}

impl Ranked {
    fn fetch(self, count: usize) -> Result<Pending<Vec<Peaks>>> {
        let (stream, stored) = (&self.job.stream, self.scores.shape()[1]);
        let count = count.min(stored);
        let best = ops::top_k(stream, &self.scores, count)?;
        let values = indexing::take_along_rows(stream, &self.spectra, best.indices.as_untyped())?;
        let parts = |x| Parts::download(stream, x);
        let lists =
            stream.download(&best.indices).zip(parts(&values)?).zip(parts(&best.values)?).zip(parts(&self.levels)?);
        Ok(lists.and_then_blocking(move |(((indices, values), scores), levels)| {
            let [values, scores, levels] = [values, scores, levels].map(Parts::widen);
            let select = |(signal, levels): (usize, &[f64])| {
                if !levels[0].is_finite() {
                    return Err(not_finite(signal));
                }
                let listed = (signal * count..(signal + 1) * count).take_while(|&i| scores[i] >= 0.0);
                let list: Vec<_> =
                    listed.map(|i| (indices[i] as usize, Complex::new(values[2 * i], values[2 * i + 1]))).collect();
                let has_all = list.len() < count || count == stored || matches!(self.job.options.keep, Keep::Count(_));
                let (largest, statistic) = (levels[0], levels[levels.len() - 1]);
                let candidates = Candidates {
                    unlisted: (!has_all).then(|| scores[(signal + 1) * count - 1]),
                    list,
                    floor: self.floor(largest, statistic),
                    norm: largest * statistic.sqrt(),
                };
                Ok(candidates.select(self.job.options.keep, &self.job.grid, Method::Dense))
            };
            let found = levels.chunks(self.levels.shape()[1]).enumerate().map(select).collect::<Result<Vec<_>>>()?;
            match found.iter().all(|peaks| peaks.complete) {
                true => Ok(Pending::ready(self.job.stream.engine(), found)),
                false => self.fetch(count * GROWTH),
            }
        }))
    }

    /// The noise floor. White noise has Rayleigh magnitudes, with `P(|X| > t) = 2^-(t / median)^2`.
    fn floor(&self, largest: f64, median: f64) -> f64 {
        let epsilon = if self.scores.dtype() == DType::F32 { f32::EPSILON.into() } else { f64::EPSILON };
        let chances = self.scores.shape()[1] as f64 * SIGNALS_PER_FALSE_ALARM;
        (median * chances.log2().sqrt()).max(largest * ROUNDING * epsilon)
    }
}

/// The real numbers that make up a tensor. Widening them is a separate step, because a future's poll finishes the
/// download and must be quick.
enum Parts {
    Single(Vec<f32>),
    Double(Vec<f64>),
}

impl Parts {
    /// `x` is contiguous.
    fn download(stream: &Stream, x: &Tensor) -> Result<Pending<Self>> {
        Ok(match x.dtype().real() {
            DType::F32 => stream.download(&x.reinterpret()?).map(Self::Single),
            _ => stream.download(&x.reinterpret()?).map(Self::Double),
        })
    }

    fn widen(self) -> Vec<f64> {
        match self {
            Self::Single(parts) => parts.into_iter().map(f64::from).collect(),
            Self::Double(parts) => parts,
        }
    }
}
