//! Lloyd's k-means, on a sample of the rows.

use super::store::{Store, runs};
use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::{self, Metric};
use crate::runtime::{Stream, Tensor};

const ROUNDS: usize = 8;
const SAMPLES_PER_CENTROID: usize = 64;
/// The most elements that are summed at once.
const MAX_CHUNK: usize = 1 << 26;

/// `count` centroids of the vectors' type, and the nearest of them to each row. The same rows give the same result. For
/// the cosine, centroids have unit length.
pub fn cluster(stream: &Stream, vectors: &Tensor, count: usize, metric: Metric) -> Result<(Tensor, Vec<u32>)> {
    let sample = sample_rows(stream, vectors, count * SAMPLES_PER_CENTROID)?;
    let mut centroids = sample_rows(stream, &sample, count)?;
    for _ in 0..ROUNDS {
        let nearest = assign(stream, &sample, &centroids, metric)?;
        centroids = move_to_means(stream, &sample, &nearest, &centroids, metric)?;
    }
    let nearest = stream.download(&assign(stream, vectors, &centroids, metric)?).wait()?;
    Ok((centroids, nearest))
}

/// A stratified sample: one row at random from each of `count` equal runs of rows, or every row if there are no more
/// than `count`.
pub fn sample(rows: usize, count: usize) -> Vec<u32> {
    let (mut rng, count) = (fastrand::Rng::with_seed(rows as u64), count.min(rows) as u64);
    let start = |run: u64| (run * rows as u64 / count) as u32;
    (0..count).map(|run| rng.u32(start(run)..start(run + 1))).collect()
}

fn sample_rows(stream: &Stream, vectors: &Tensor, count: usize) -> Result<Tensor> {
    let rows = sample(vectors.shape()[0], count);
    ops::gather_or_zero(stream, vectors, 0, &stream.upload(&rows, [rows.len()])?)
}

fn assign(stream: &Stream, vectors: &Tensor, centroids: &Tensor, metric: Metric) -> Result<Tensor<u32>> {
    // By dot product, the longest centroid would take nearly every row.
    let metric = if metric == Metric::Cosine { metric } else { Metric::L2 };
    let nearest = Store::new(stream, centroids.clone(), None, metric)?.nearest(stream, vectors, 1)?.rows;
    nearest.reshape([nearest.len()])
}

/// A centroid that has no rows stays where it is.
fn move_to_means(
    stream: &Stream,
    sample: &Tensor,
    nearest: &Tensor<u32>,
    old: &Tensor,
    metric: Metric,
) -> Result<Tensor> {
    let (count, width) = (old.shape()[0], old.shape()[1]);
    let (mut sums, mut sizes) = (stream.zeros::<f32>([count, width])?, stream.zeros::<f32>([count])?);
    for rows in runs(nearest.len(), MAX_CHUNK.min(stream.capabilities().max_binding_bytes / 4) / width) {
        let values = ops::cast(stream, &sample.slice(0, rows.clone())?, DType::F32)?.cast();
        ops::scatter_add_or_skip(stream, &mut sums, 0, &nearest.slice(0, rows)?, &values)?;
    }
    let divisors = if metric == Metric::Cosine {
        let squares = ops::sum(stream, &ops::map(stream, &sums, |sum| sum * sum)?, 1)?;
        ops::map(stream, &squares, |square| square.sqrt())?
    } else {
        ops::scatter_add_or_skip(stream, &mut sizes, 0, nearest, &stream.upload(&[1.0], [])?)?;
        sizes
    };
    ops::map(stream, (old, &sums, &divisors.unsqueeze(1)?), |(old, sum, divisor)| {
        divisor.gt(0.0).select((sum / divisor).cast_to(old.dtype), old)
    })
}
