//! Sorting, top-k and nearest neighbours.

use warpline::ops::{self, Search};
use warpline::{Result, Stream, Tensor, f16};

use crate::arrays::assert_none;
use crate::harness::{Amount, Suite, assert_close, random, row, sample};

fn assert_sorts(stream: &Stream, keys: &Tensor<u32>, sorted: &Tensor<u32>) -> Result<()> {
    let neighbours = (&sorted.slice(0, ..keys.len() - 1)?, &sorted.slice(0, 1..)?);
    assert_none(stream, &ops::map(stream, neighbours, |(a, b)| a.gt(b).cast())?)?;
    let checksum = |x| stream.download(&ops::sum(stream, &ops::map(stream, x, |x| x * x + x)?, None)?).wait();
    assert_eq!(checksum(keys)?, checksum(sorted)?);
    Ok(())
}

pub fn run(suite: &mut Suite) -> Result<()> {
    let [len, rows] = [1 << 28, 1 << 20].map(|full: usize| full >> suite.shrink);
    suite.on_device("sort u32 keys", Amount::Keys(len), |stream| {
        let keys = ops::uniform::<u32>(stream, [len], 1)?;
        assert_sorts(stream, &keys, &ops::sort(stream, &keys, 0)?)?;
        Ok(move |stream: &Stream| ops::sort(stream, &keys, 0))
    })?;
    suite.on_device("sort u32 pairs", Amount::Keys(len), |stream| {
        let keys = ops::uniform::<u32>(stream, [len], 1)?;
        let values = ops::map(stream, &keys, |key| key * 7)?;
        let (sorted, moved) = ops::sort_pairs(stream, &keys, &values, 0)?;
        assert_sorts(stream, &keys, &sorted)?;
        assert_none(stream, &ops::map(stream, (&sorted, &moved), |(key, value)| (key * 7).ne(value).cast())?)?;
        Ok(move |stream: &Stream| ops::sort_pairs(stream, &keys, &values, 0))
    })?;
    suite.on_device("top 100 f32", Amount::Bytes(4 * len), |stream| {
        let x = random::<f32>(stream, &[len / rows, rows])?;
        let got = ops::top_k(stream, &x, 100)?.values;
        for i in sample(len / rows) {
            assert_close(&row(stream, &got, i)?, largest(row(stream, &x, i)?, 100), 0.0);
        }
        Ok(move |stream: &Stream| ops::top_k(stream, &x, 100))
    })?;
    for (name, count) in [("nearest, 256 queries", 256), ("nearest, 1 query", 1)] {
        suite.on_device(name, Amount::Latency, |stream| {
            let (queries, data) = (random::<f16>(stream, &[count, 384])?, random::<f16>(stream, &[rows, 384])?);
            let (query, all) = (row(stream, &queries, count - 1)?, stream.download(&data).wait()?);
            let dot = |row: &[f16]| row.iter().zip(&query).map(|(a, b)| a.to_f64() * b).sum();
            let step = move |stream: &Stream| ops::nearest(stream, &queries, &[&data], Search::new(10));
            assert_close(
                &row(stream, &step(stream)?.values, count - 1)?,
                largest(all.chunks(384).map(dot).collect(), 10),
                1e-3,
            );
            Ok(step)
        })?;
    }
    Ok(())
}

fn largest(mut values: Vec<f64>, k: usize) -> Vec<f64> {
    values.sort_unstable_by(|a, b| b.total_cmp(a));
    values[..k].to_vec()
}
