//! `warpline check`: each family of operations on random data, against the host.

use std::f64::consts::TAU;
use std::io::{self, Write};
use std::time::Instant;

use anyhow::{Result, ensure};
use warpline::codec::{self, Codec};
use warpline::embed::{Embedder, Input, Options};
use warpline::{Complex, Element, Engine, Graph, Stream, Tensor, bf16, f16, fft, ops};

use crate::random_model::{RandomModel, Shape, relative_error};

/// Results of a product that are compared; the host would take minutes over them all.
const SAMPLES: usize = 2000;

struct Checker {
    stream: Stream,
    rng: fastrand::Rng,
    /// The side of the square matrices that every check uses.
    side: usize,
}

/// The largest error as a share of what is allowed, and a rate.
type Outcome = Result<(f64, String)>;
type Check = fn(&mut Checker) -> Outcome;

const CHECKS: &[(&str, Check)] = &[
    ("upload, download", Checker::transfer),
    ("transposing copy", Checker::copy),
    ("fused map", Checker::map),
    ("sum", Checker::sum),
    ("max by column", Checker::max),
    ("prefix sum", Checker::cumsum),
    ("sort", Checker::sort),
    ("top 10 by row", Checker::top_k),
    ("softmax", Checker::softmax),
    ("nearest", Checker::nearest),
    ("matmul f32", |checker| checker.matmul(|x| x, f64::from, f32::EPSILON.into())),
    ("matmul f16", |checker| checker.matmul(f16::from_f32, f64::from, f16::EPSILON.into())),
    ("matmul bf16", |checker| checker.matmul(bf16::from_f32, f64::from, bf16::EPSILON.into())),
    ("fft by row", Checker::fft),
    ("sparse fft", Checker::peaks),
    ("gdeflate round trip", |checker| checker.round_trip(Codec::GDeflate)),
    ("lz4 round trip", |checker| checker.round_trip(Codec::Lz4)),
    ("text embedding", Checker::embed),
    ("graph of a sum", Checker::graph),
];

pub fn run(engine: &Engine) -> Result<()> {
    let (info, mut out) = (engine.info(), io::stdout());
    let side = if info.software { 384 } else { 4096 };
    writeln!(out, "{} on {} ({}), with {side} x {side} matrices", info.backend, info.device, info.driver)?;
    let mut checker = Checker { stream: engine.stream()?.named("check"), rng: fastrand::Rng::new(), side };
    let mut failures = 0;
    for (name, check) in CHECKS {
        let (verdict, detail) = match check(&mut checker) {
            Ok((error, rate)) if error <= 1.0 => ("ok", rate),
            Ok((error, _)) => ("FAILED", format!("the error is {error:.3e} times what is allowed")),
            Err(error) => ("FAILED", format!("{error:#}")),
        };
        failures += usize::from(verdict != "ok");
        writeln!(out, "{name:<20} {verdict:<7} {detail}")?;
    }
    ensure!(failures == 0, "{failures} of {} checks failed", CHECKS.len());
    Ok(())
}

/// The largest of `|got - wanted| / allowed`, where a NaN counts as infinite.
fn worst(results: impl IntoIterator<Item = (f64, f64)>, allowed: f64) -> f64 {
    let share = |(got, wanted): (f64, f64)| if got == wanted { 0.0 } else { (got - wanted).abs() / allowed };
    results.into_iter().map(share).map(|share| if share.is_nan() { f64::INFINITY } else { share }).fold(0.0, f64::max)
}

fn bandwidth(bytes: usize, seconds: f64) -> String {
    format!("{:>9.2} GB/s", bytes as f64 / seconds / 1e9)
}

impl Checker {
    fn matrix<T: Element>(&mut self, narrow: fn(f32) -> T) -> Result<(Vec<T>, Tensor<T>)> {
        let values: Vec<T> = (0..self.side * self.side).map(|_| narrow(self.rng.f32() * 2.0 - 1.0)).collect();
        let tensor = self.stream.upload(&values, [self.side; 2])?;
        Ok((values, tensor))
    }

    /// The result of `work`, and its seconds once warm.
    fn measure<T: Element>(
        &self,
        mut work: impl FnMut(&Stream) -> warpline::Result<Tensor<T>>,
    ) -> Result<(Vec<T>, f64)> {
        let result = self.stream.download(&work(&self.stream)?).wait()?;
        let (repeats, start) = (if self.stream.engine().info().software { 2 } else { 20 }, Instant::now());
        (0..repeats).try_for_each(|_| work(&self.stream).map(drop))?;
        self.stream.fence().wait()?;
        Ok((result, start.elapsed().as_secs_f64() / f64::from(repeats)))
    }

    fn transfer(&mut self) -> Outcome {
        let (values, _) = self.matrix(|x| x)?;
        let (got, seconds) = self.measure(|stream| stream.upload(&values, [values.len()]))?;
        let error = worst(got.iter().zip(&values).map(|(&got, &wanted)| (got.into(), wanted.into())), 0.0);
        Ok((error, bandwidth(4 * values.len(), seconds)))
    }

    fn copy(&mut self) -> Outcome {
        let ((values, x), side) = (self.matrix(|x| x)?, self.side);
        let (got, seconds) = self.measure(|stream| stream.copy(&x.t()))?;
        let pairs = got.iter().enumerate().map(|(i, &got)| (got.into(), values[i % side * side + i / side].into()));
        Ok((worst(pairs, 0.0), bandwidth(8 * values.len(), seconds)))
    }

    fn sum(&mut self) -> Outcome {
        let (values, x) = self.matrix(|x| x)?;
        let measured = self.measure(|stream| ops::sum(stream, &x, None))?;
        Ok(self.judge_sum(&values, measured))
    }

    fn graph(&mut self) -> Outcome {
        let (values, x) = self.matrix(|x| x)?;
        let (mut graph, output) = Graph::record(self.stream.engine(), |recording| {
            let total = ops::sum(recording.stream(), &x, None)?;
            recording.output(&total)
        })?;
        let measured = self.measure(|stream| graph.replay(stream).and_then(|()| graph.output(stream, output)))?;
        Ok(self.judge_sum(&values, measured))
    }

    fn judge_sum(&self, values: &[f32], (got, seconds): (Vec<f32>, f64)) -> (f64, String) {
        let wanted = values.iter().copied().map(f64::from).sum();
        (worst([(got[0].into(), wanted)], 1e-5 * self.side as f64), bandwidth(4 * values.len(), seconds))
    }

    fn max(&mut self) -> Outcome {
        let ((values, x), side) = (self.matrix(|x| x)?, self.side);
        let (got, seconds) = self.measure(|stream| ops::max(stream, &x, 0))?;
        let wanted = |column: usize| values[column..].iter().step_by(side).copied().fold(f32::MIN, f32::max);
        let pairs = got.iter().enumerate().map(|(column, &got)| (got.into(), wanted(column).into()));
        Ok((worst(pairs, 0.0), bandwidth(4 * values.len(), seconds)))
    }

    fn map(&mut self) -> Outcome {
        let ((a, x), (b, y)) = (self.matrix(|x| x)?, self.matrix(|x| x)?);
        let (got, seconds) = self.measure(|stream| ops::map(stream, (&x, &y), |(x, y)| (x * y + 0.5).tanh()))?;
        let wanted = a.iter().zip(&b).map(|(&a, &b)| (f64::from(a) * f64::from(b) + 0.5).tanh());
        Ok((worst(got.into_iter().map(f64::from).zip(wanted), 1e-6), bandwidth(12 * a.len(), seconds)))
    }

    fn cumsum(&mut self) -> Outcome {
        let (values, x) = self.matrix(f32::to_bits)?;
        let (got, seconds) = self.measure(|stream| ops::cumsum(stream, &x, None))?;
        let steps = [0].iter().chain(&got).zip(&got).map(|(before, after)| after.wrapping_sub(*before).into());
        Ok((worst(steps.zip(values.iter().map(|&x| x.into())), 0.0), bandwidth(8 * values.len(), seconds)))
    }

    fn sort(&mut self) -> Outcome {
        let (mut values, x) = self.matrix(|x| x)?;
        let (got, seconds) = self.measure(|stream| ops::sort(stream, &x, None))?;
        values.sort_unstable_by(f32::total_cmp);
        let error = worst(got.iter().zip(&values).map(|(&got, &wanted)| (got.into(), wanted.into())), 0.0);
        Ok((error, format!("{:>9.1} Mkeys/s", values.len() as f64 / seconds / 1e6)))
    }

    fn top_k(&mut self) -> Outcome {
        let (mut values, x) = self.matrix(|x| x)?;
        let (got, seconds) = self.measure(|stream| Ok(ops::top_k(stream, &x, 10)?.values))?;
        values.chunks_mut(self.side).for_each(|row| row.sort_unstable_by(|a, b| b.total_cmp(a)));
        let pairs = got.iter().zip(values.chunks(self.side).flat_map(|row| &row[..10]));
        Ok((worst(pairs.map(|(&got, &wanted)| (got.into(), wanted.into())), 0.0), bandwidth(4 * values.len(), seconds)))
    }

    fn softmax(&mut self) -> Outcome {
        let (values, x) = self.matrix(|x| x)?;
        let (got, seconds) = self.measure(|stream| ops::softmax(stream, &x, -1))?;
        let wanted = values.chunks(self.side).flat_map(|row| {
            let total: f64 = row.iter().map(|&x| f64::from(x).exp()).sum();
            row.iter().map(move |&x| f64::from(x).exp() / total)
        });
        let error = worst(got.into_iter().map(f64::from).zip(wanted), 1e-5 / self.side as f64);
        Ok((error, bandwidth(8 * values.len(), seconds)))
    }

    /// Each of some rows must find itself.
    fn nearest(&mut self) -> Outcome {
        let (values, data) = self.matrix(f16::from_f32)?;
        let (queries, search) = (data.slice(0, ..64)?, ops::Search::new(1).metric(ops::Metric::Cosine));
        let (got, seconds) = self.measure(|stream| Ok(ops::nearest(stream, &queries, &[&data], search)?.indices))?;
        Ok((
            worst(got.into_iter().map(f64::from).zip((0..64).map(f64::from)), 0.0),
            bandwidth(2 * values.len(), seconds),
        ))
    }

    fn fft(&mut self) -> Outcome {
        let ((values, x), side) = (self.matrix(|x| Complex::new(x, x * x - 0.5))?, self.side);
        let (got, seconds) = self.measure(|stream| fft::fft(stream, &x, -1))?;
        let widen = |z: Complex<f32>| Complex::new(f64::from(z.re), f64::from(z.im));
        let sample = |_| {
            let (row, k) = (self.rng.usize(..side), self.rng.usize(..side));
            let root = Complex::cis(-TAU * k as f64 / side as f64);
            let wanted = values[row * side..][..side].iter().rfold(Complex::ZERO, |sum, &z| sum * root + widen(z));
            ((widen(got[row * side + k]) - wanted).norm(), 0.0)
        };
        Ok((worst((0..SAMPLES).map(sample), 1e-5 * (side as f64).sqrt()), bandwidth(16 * values.len(), seconds)))
    }

    fn round_trip(&mut self, codec: Codec) -> Outcome {
        let (values, x) = self.matrix(|x| (x * x * 16.0) as u8)?;
        let (got, seconds) = self.measure(|stream| {
            let (packed, mut back) = (codec::compress(stream, codec, &x).wait()?, stream.empty::<u8>(x.shape())?);
            codec::decompress(stream, codec, &packed.bytes, &packed.chunks, &mut back).wait().map(|()| back)
        })?;
        Ok((if got == values { 0.0 } else { f64::INFINITY }, bandwidth(values.len(), seconds)))
    }

    /// A small model with random weights, so that nothing is downloaded.
    fn embed(&mut self) -> Outcome {
        let shape = Shape { words: 1000, layers: 2, hidden: 128, heads: 4, intermediate: 256, is_mpnet: false };
        let (model, folder) = (RandomModel::new(shape, &mut self.rng), tempfile::tempdir()?);
        model.save(folder.path())?;
        let embedder = Embedder::load(self.stream.engine(), &folder, Options::new())?;
        let texts: Vec<Vec<u32>> =
            (0..self.side / 32).map(|_| (0..70).map(|_| self.rng.u32(2..1000)).collect()).collect();
        let (got, seconds) = self.measure(|_| embedder.embed_tensor::<f32>(Input::tokens(texts.clone())).wait())?;
        let errors = got
            .chunks(shape.hidden)
            .zip(&texts)
            .take(4)
            .map(|(got, ids)| (relative_error(got, &model.embed(ids)), 0.0));
        Ok((worst(errors, 0.005), format!("{:>9.0} texts/s", texts.len() as f64 / seconds)))
    }

    /// A tone under noise must be found.
    fn peaks(&mut self) -> Outcome {
        let (len, cycles) = (self.side * self.side, self.rng.usize(1..self.side * self.side / 2));
        let tone = |t: usize| (TAU * (t * cycles % len) as f64 / len as f64).sin() as f32 + self.rng.f32() - 0.5;
        let x = self.stream.upload(&(0..len).map(tone).collect::<Vec<_>>(), [len])?;
        let options = fft::Sparse::new(fft::Keep::Count(1)).method(fft::Method::Sublinear);
        let (got, seconds) = self.measure(|stream| {
            let found = fft::peaks(stream, &x, options).wait()?;
            stream.upload(&[found[0].indices.first().map_or(0, |&index| index as u32)], [1])
        })?;
        Ok((worst([(got[0].into(), cycles as f64)], 0.0), format!("{:>9.2} ms", seconds * 1e3)))
    }

    fn matmul<T: Element>(&mut self, narrow: fn(f32) -> T, widen: fn(T) -> f64, epsilon: f64) -> Outcome {
        let ((a_values, a), (b_values, b), side) = (self.matrix(narrow)?, self.matrix(narrow)?, self.side);
        let (got, seconds) = self.measure(|stream| ops::matmul(stream, &a, &b.t()))?;
        let sample = |_| {
            let (row, column) = (self.rng.usize(..side), self.rng.usize(..side));
            let terms = a_values[row * side..][..side].iter().zip(&b_values[column * side..]);
            (widen(got[row * side + column]), terms.map(|(&a, &b)| widen(a) * widen(b)).sum())
        };
        // No result is much above the square root of the side.
        let allowed = (2.0 * epsilon + 2e-5) * (side as f64).sqrt();
        let rate = 2.0 * (side as f64).powi(3) / seconds / 1e9;
        Ok((worst((0..SAMPLES).map(sample), allowed), format!("{rate:>9.1} GFLOP/s")))
    }
}
