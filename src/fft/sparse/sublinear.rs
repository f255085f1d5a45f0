//! The sublinear sparse FFT (sFFT), which finds peaks from part of a signal, after Hassanieh, Indyk, Katabi and Price.
//!
//! Reading samples a random stride apart permutes the spectrum. Under a short Gaussian window, folded
//! and transformed, each tone then falls into a few neighbouring bins: that is one *hashing*. It is
//! measured at several *shifts* in time, and a tone that lies alone in its bin shows its frequency in
//! how its phase turns. Tones that are found are subtracted from every hashing, which frees those
//! that they collided with. What remains in the bins bounds any tone that was missed.

use num_complex::Complex;

use super::findings::{FULL_SCALE, Findings, LEVELS, Powers};
use super::hashing::{self, HASHINGS, SHIFTS};
use super::options::Method;
use super::peaks::Peaks;
use super::{Job, not_finite};
use crate::backend::Grid;
use crate::error::Result;
use crate::fft::fft;
use crate::kernel::{BuiltIn, In, MAX_LEN, Out, Word};
use crate::ops::{self, rows};
use crate::runtime::kernels::{SparseEstimate, SparseFold, SparseLocate, SparseSubtract};
use crate::runtime::{Pending, Stream, Tensor};

/// Each round finds the tones that the last round freed from collisions, and corrects those that are known.
const ROUNDS: usize = 5;
/// Signals are hashed together up to this many bins in all, which bounds the scratch memory.
const BINS_AT_ONCE: usize = 1 << 18;
const THREADS: usize = 256;
const SUM_ITEMS: usize = 64;

/// Each signal's peaks, and the powers that account for them.
pub fn attempt(job: &Job) -> Result<Pending<Vec<(Peaks, Powers)>>> {
    let (stream, len, bins) = (&job.stream, job.grid.len(), job.bins);
    let factors = hashing::factors(len, bins, job.options.seed);
    let factors = stream.upload(&factors, [factors.len()])?;
    let (at_once, mut lists, mut levels) = ((BINS_AT_ONCE / bins).max(1), Vec::new(), Vec::new());
    for batch in rows::batches(stream, [&job.signals]) {
        for first in batch.clone().step_by(at_once) {
            let signals = rows::take(&job.signals, &(first..batch.end.min(first + at_once)));
            let (list, level) = peel(stream, &measure(stream, &signals, &factors, bins)?, &factors, len)?;
            lists.push(list);
            levels.push(level);
        }
    }
    let (lists, levels) = (download_lists(stream, join(stream, &lists)?)?, stream.download(&join(stream, &levels)?));

    let (engine, grid, options) = (stream.engine().clone(), job.grid.clone(), job.options);
    // Sorting many tones takes too long for an executor's thread.
    Ok(lists.zip(levels).and_then_blocking(move |(lists, levels)| {
        let select = |(signal, (list, levels)): (usize, (&[u32], &[f32]))| {
            let findings = Findings::new(list, levels, bins).ok_or_else(|| not_finite(signal))?;
            let candidates = findings.candidates(&grid, options.local_maxima);
            Ok((candidates.select(options.keep, &grid, Method::Sublinear), findings.powers))
        };
        let signals = lists.chunks(lists.len() / (levels.len() / LEVELS)).zip(levels.chunks(LEVELS));
        Ok(Pending::ready(&engine, signals.enumerate().map(select).collect::<Result<_>>()?))
    }))
}

/// Lists are mostly empty, so their heads come first, and the rest only if it is in use.
fn download_lists(stream: &Stream, lists: Tensor<u32>) -> Result<Pending<Vec<u32>>> {
    let (stream, head) = (stream.clone(), 1 + lists.shape()[1] / (4 * HASHINGS));
    Ok(stream.download(&lists.slice(1, ..head)?).and_then_blocking(move |heads| {
        match heads.iter().step_by(head).map(|&count| 1 + 3 * count as usize).max().filter(|&used| used > head) {
            Some(used) => Ok(stream.download(&lists.slice(1, ..used)?)),
            None => Ok(Pending::ready(stream.engine(), heads)),
        }
    }))
}

/// The mean squared magnitude of each row of single precision, from every sample.
pub fn mean_powers(stream: &Stream, signals: &Tensor) -> Result<Tensor<f32>> {
    let (parts, len) = (signals.reinterpret::<f32>()?.into_untyped(), signals.shape()[1]);
    let blocks = parts.shape()[1].div_ceil(THREADS * SUM_ITEMS);
    let mut partials = stream.empty::<f32>([parts.shape()[0], blocks * THREADS])?.into_untyped();
    for batch in rows::batches_within(stream, [&parts, &partials], MAX_LEN) {
        let x = rows::take(&parts, &batch);
        let (len, stride) = (x.shape()[1] as u32, x.strides()[0] as u32);
        rows::write(&mut partials, &batch, |partials| {
            let arguments = (&x.spanned().cast(), partials.cast_mut(), len, stride, blocks as u32);
            SUM_SQUARES.launch(stream, (), Grid::blocks(batch.len() * blocks), arguments)
        })?;
    }
    ops::map(stream, &ops::sum(stream, &partials, 1)?.cast::<f32>(), |sum| sum / len as f32)
}

type SumSquares = (In<f32>, Out<f32>, Word, Word, Word);

/// A partial sum for each thread. `blocks` blocks share each row of `len`, and the rows lie `stride` apart.
const SUM_SQUARES: BuiltIn<(), SumSquares> = BuiltIn {
    name: "sum_squares",
    threads: THREADS,
    body: |k, (), (x, partials, len, stride, blocks)| {
        let (row, first) = (k.block() / blocks * stride, k.block() % blocks * (THREADS * SUM_ITEMS) + k.thread());
        let items =
            (0..SUM_ITEMS).map(|item| first + item * THREADS).map(|at| x.load(at.lt(len).select(row + at, u32::MAX)));
        partials.store(k.thread_index(), items.fold(0.0.into(), |sum, x| x.mul_add(x, sum)));
    },
};

/// The bins, of shape `[signals, HASHINGS, SHIFTS, bins]`.
fn measure(stream: &Stream, x: &Tensor, factors: &Tensor<u32>, bins: usize) -> Result<Tensor<Complex<f32>>> {
    let mut folded = stream.empty([x.shape()[0], HASHINGS, SHIFTS, bins])?;
    let (count, stride, len) = (folded.len(), x.strides()[0], x.shape()[1] as u32);
    let kernel = SparseFold { x, factors, folded: &mut folded, stride, count: count as u32, len, bins: bins as u32 };
    // SAFETY: every read is at a remainder of the length, and each thread below `count` writes its own point.
    unsafe { kernel.launch(stream, Grid::threads(count)) }?;
    fft(stream, &folded, -1)
}

/// For each signal, the list and the levels that `Findings` reads.
fn peel(
    stream: &Stream,
    measured: &Tensor<Complex<f32>>,
    factors: &Tensor<u32>,
    len: usize,
) -> Result<(Tensor<u32>, Tensor<f32>)> {
    let (signals, most) = (measured.shape()[0], measured.shape()[3]);
    let parts = measured.reinterpret::<f32>()?.reshape([signals, 2 * HASHINGS * SHIFTS * most])?;
    let largest = ops::max(stream, &ops::map(stream, &parts, |x| x.abs())?, 1)?.reshape([signals, 1])?;
    let residual = &mut ops::map(stream, (&parts, &largest), |(x, largest)| (x / largest * FULL_SCALE).cast::<i32>())?;

    let slots = [signals, HASHINGS, most];
    let (owners, candidates, energies) =
        (&mut stream.zeros(slots)?, &mut stream.empty(slots)?, &mut stream.empty(slots)?);
    let (amplitudes, steps) = (&mut stream.empty(slots)?, &mut stream.empty(slots)?);
    let mut lists = stream.zeros::<u32>([signals, 1 + 3 * HASHINGS * most])?;
    let (grid, subtracting) = (Grid::threads(owners.len()), Grid::threads(HASHINGS * owners.len()));
    let (count, len, bins) = (owners.len() as u32, len as u32, most as u32);
    // SAFETY: the kernels reach only slots below `count` and their measurements, and a slot's
    // amplitude and step are written before it has an owner.
    unsafe {
        for round in 0..=ROUNDS {
            SparseLocate { residual, factors, owners, candidates, energies, count, len, bins }.launch(stream, grid)?;
            if round < ROUNDS {
                SparseEstimate { residual, factors, candidates, owners, amplitudes, steps, count, len, bins }
                    .launch(stream, grid)?;
                SparseSubtract { owners, steps, factors, residual: residual.cast_mut(), count, len, bins }
                    .launch(stream, subtracting)?;
            }
        }
    }
    COLLECT.launch(stream, (), grid, (owners, amplitudes, &mut lists, HASHINGS as u32 * bins))?;
    let (means, maxima) = (ops::mean(stream, energies, 2)?, ops::max(stream, energies, 2)?);
    Ok((lists, ops::concatenate(stream, &[&largest, &means, &maxima], 1)?))
}

type Collect = (In<u32>, In<Complex<f32>>, Out<u32>, Word);

/// Lists each signal's tones, in any order: a count, and then each one's frequency, real and imaginary part. A thread
/// takes a slot.
const COLLECT: BuiltIn<(), Collect> = BuiltIn {
    name: "sparse_collect",
    threads: THREADS,
    body: |k, (), (owners, amplitudes, lists, per_signal)| {
        let slot = k.thread_index();
        k.when(owners.load(slot).ne(0), || {
            let (list, amplitude) = (slot / per_signal * (per_signal * 3 + 1), amplitudes.load(slot));
            let entry = list + lists.fetch_add(list, 1) * 3;
            for (word, place) in
                [owners.load(slot) - 1, amplitude.re().to_bits(), amplitude.im().to_bits()].into_iter().zip(1..)
            {
                lists.store(entry + place, word);
            }
        });
    },
};

fn join<T>(stream: &Stream, parts: &[Tensor<T>]) -> Result<Tensor<T>> {
    match parts {
        [only] => Ok(only.clone()),
        _ => ops::concatenate(stream, &parts.iter().collect::<Vec<_>>(), 0),
    }
}
