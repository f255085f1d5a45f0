//! One problem's random operands, on which a plan is run and its result checked against the host.

use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::matmul::{Norm, Plan, Problem, Purpose, Scoring, Sizes, Terms};
use crate::ops::quantize::{quantize_as, widen};
use crate::ops::{self, Activation, Metric};
use crate::runtime::{Stream, Tensor};

const GROUP: usize = 64;

pub struct Trial {
    problem: Problem,
    operands: [Tensor; 2],
    scales: [Option<Tensor<f32>>; 2],
    /// Zeros, for a deferred norm.
    bias: Tensor,
    samples: Vec<Sample>,
}

/// Neighbouring results of one row.
struct Sample {
    place: [usize; 3],
    wanted: Vec<f64>,
}

impl Trial {
    pub fn new(stream: &Stream, problem: Problem) -> Result<Self> {
        let Problem { dtype, sizes: Sizes { batches, m, n, k }, purpose, .. } = problem;
        // Sums come out near 1, whatever k is.
        let size = (9.0 / k as f32).powf(0.25);
        let random = |rows: usize, seed| -> Result<_> {
            let x = ops::map(stream, &ops::uniform::<f32>(stream, [batches, rows, k], seed)?, |x| (x * 2 - 1) * size)?;
            if !dtype.is_quantized() {
                return Ok((ops::cast(stream, &x, dtype)?, None));
            }
            let (values, scales) = quantize_as(stream, x.as_untyped(), dtype)?;
            Ok((values, Some(scales.reshape([batches * rows])?)))
        };
        let ((a, a_scales), (b, b_scales)) = (random(m, 1)?, random(n, 2)?);
        let b = if problem.storage[1].is_transposed { stream.copy(&b.t())?.t() } else { b };
        let rows_of = |x: &Tensor, scales: &Option<Tensor<f32>>, batch: usize, rows: std::ops::Range<usize>| {
            let values = x.slice(0, batch..=batch)?.slice(1, rows.clone())?;
            let floats = match scales {
                Some(scales) => widen(stream, &values, Some(&scales.slice(0, rows)?), DType::F32),
                None => ops::cast(stream, &values, DType::F32),
            };
            stream.download(&floats?.typed::<f32>()?).wait()
        };

        let mut rng = fastrand::Rng::with_seed(k as u64);
        let anywhere = std::iter::repeat_with(|| [batches, m, n].map(|len| rng.usize(..len))).take(4);
        let sample = |[batch, row, column]: [usize; 3]| {
            let columns = column / GROUP * GROUP..n.min((column / GROUP + 1) * GROUP);
            let (left, right) =
                (rows_of(&a, &a_scales, batch, row..row + 1)?, rows_of(&b, &b_scales, batch, columns.clone())?);
            let dot = |other: &[f32]| left.iter().zip(other).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>();
            let (sums, first) = (right.chunks(k).map(dot), columns.start);
            Ok(match purpose {
                Purpose::Maxima { .. } => {
                    Sample { place: [0, row, first / GROUP], wanted: vec![sums.fold(f64::MIN, f64::max)] }
                }
                Purpose::Deferred => Sample { place: [0, row, first], wanted: sums.map(gelu).collect() },
                _ => Sample { place: [batch, row, first], wanted: sums.collect() },
            })
        };
        let samples =
            [[0; 3], [batches - 1, m - 1, n - 1]].into_iter().chain(anywhere).map(sample).collect::<Result<_>>()?;
        let bias = stream.zeros_of(dtype, [n, 2])?;
        Ok(Self { problem, operands: [a, b], scales: [a_scales, b_scales], bias, samples })
    }

    pub fn run(&self, stream: &Stream, plan: &Plan) -> Result<Tensor> {
        let (Problem { dtype, sizes, purpose, .. }, operands) = (self.problem, self.operands.each_ref());
        let mut terms =
            Terms { row_scales: self.scales[0].as_ref(), column_scales: self.scales[1].as_ref(), ..Terms::default() };
        if purpose == Purpose::Deferred {
            let norm = Some(Norm { moments: None, epsilon: 0.0, is_rms: false });
            terms = Terms { bias: Some(&self.bias), activation: Some(Activation::Gelu), norm, ..terms };
        }
        if !matches!(purpose, Purpose::Maxima { .. }) {
            return plan.results(stream, operands, &terms, if dtype.is_quantized() { DType::F16 } else { dtype });
        }
        let mut maxima = stream.output(DType::F32, &[1, sizes.m, sizes.n.div_ceil(GROUP)])?;
        plan.maxima(stream, operands, &terms, Scoring { group: GROUP, metric: Metric::Dot }, &mut maxima)
            .map(|()| maxima)
    }

    pub fn is_right(&self, stream: &Stream, plan: &Plan) -> Result<bool> {
        let result = self.run(stream, plan)?;
        let tolerance = if self.problem.dtype.size() <= 2 { 1e-2 } else { 1e-4 };
        let download = |Sample { place: [batch, row, first], wanted }: &Sample| {
            let own = result.slice(0, batch..=batch)?.slice(1, row..=row)?.slice(2, *first..first + wanted.len())?;
            Ok(stream.download(&ops::cast(stream, &own, DType::F32)?.typed::<f32>()?))
        };
        let mut is_right = true;
        for (got, sample) in
            self.samples.iter().map(download).collect::<Result<Vec<_>>>()?.into_iter().zip(&self.samples)
        {
            let is_near =
                |(&got, wanted): (&f32, &f64)| (f64::from(got) - wanted).abs() <= tolerance * (1.0 + wanted.abs());
            is_right &= got.wait()?.iter().zip(&sample.wanted).all(is_near);
        }
        Ok(is_right)
    }
}

/// GELU's approximation by `tanh`, which is within 1e-3.
fn gelu(x: f64) -> f64 {
    0.5 * x * (1.0 + ((2.0 / std::f64::consts::PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh())
}
