//! Operations that memory bounds.

use warpline::{Result, Stream, Tensor, f16, ops};

use crate::harness::{Amount, Suite, assert_close, random, row, sample};

const WIDTH: usize = 1 << 14;

pub fn run(suite: &mut Suite) -> Result<()> {
    let shape = [WIDTH >> suite.shrink, WIDTH];
    let len = shape[0] * WIDTH;
    suite.on_device("map f32", Amount::Bytes(12 * len), |stream| {
        let (x, y) = (random::<f32>(stream, &shape)?, random::<f32>(stream, &shape)?);
        let inputs = (x.clone(), y.clone());
        let step = move |stream: &Stream| ops::map(stream, (&inputs.0, &inputs.1), |(x, y)| (x * y + x).relu() * 0.5);
        let got = step(stream)?;
        for i in sample(shape[0]) {
            let pairs = row(stream, &x, i)?.into_iter().zip(row(stream, &y, i)?);
            assert_close(&row(stream, &got, i)?, pairs.map(|(x, y)| (x * y + x).max(0.0) * 0.5), 1e-6);
        }
        Ok(step)
    })?;
    suite.on_device("sum f32", Amount::Bytes(4 * len), |stream| {
        let x = random::<f32>(stream, &[len])?;
        let wanted = stream.download(&x).wait()?.into_iter().map(f64::from).sum();
        let step = move |stream: &Stream| ops::sum(stream, &x, None);
        assert_close(&row(stream, &step(stream)?.reshape([1])?, 0)?, [wanted], 0.1);
        Ok(step)
    })?;
    suite.on_device("prefix sum u32", Amount::Bytes(8 * len), |stream| {
        let x = ops::uniform::<u32>(stream, [len], 1)?;
        let sums = ops::cumsum(stream, &x, 0)?;
        let inputs = (&sums.slice(0, 1..)?, &sums.slice(0, ..len - 1)?, &x.slice(0, 1..)?);
        assert_none(stream, &ops::map(stream, inputs, |(after, before, x)| (after - before).ne(x).cast())?)?;
        Ok(move |stream: &Stream| ops::cumsum(stream, &x, 0))
    })?;
    suite.on_device("transpose f32", Amount::Bytes(8 * len), |stream| {
        let x = random::<f32>(stream, &shape)?;
        assert_none(stream, &ops::map(stream, (&ops::transpose(stream, &x)?, &x.t()), |(a, b)| a.ne(b).cast())?)?;
        Ok(move |stream: &Stream| ops::transpose(stream, &x))
    })?;
    rows(suite, len)
}

fn rows(suite: &mut Suite, len: usize) -> Result<()> {
    let shape = [len / 4096, 4096];
    suite.on_device("softmax f16", Amount::Bytes(4 * len), |stream| {
        let x = random::<f16>(stream, &shape)?;
        let got = ops::softmax(stream, &x, -1)?;
        for i in sample(shape[0]) {
            let powers: Vec<f64> = row(stream, &x, i)?.into_iter().map(f64::exp).collect();
            let total: f64 = powers.iter().sum();
            assert_close(&row(stream, &got, i)?, powers.iter().map(|power| power / total), 1e-6);
        }
        Ok(move |stream: &Stream| ops::softmax(stream, &x, -1))
    })?;
    suite.on_device("layer norm f16", Amount::Bytes(4 * len), |stream| {
        let (x, affine) = (random::<f16>(stream, &shape)?, random::<f16>(stream, &[2, shape[1]])?);
        let (weight, bias) = (affine.slice(0, ..1)?.reshape([shape[1]])?, affine.slice(0, 1..)?.reshape([shape[1]])?);
        let got = ops::layer_norm(stream, &x, &weight, &bias, 1e-5)?;
        for i in sample(shape[0]) {
            let line = row(stream, &x, i)?;
            let [mean, square] = [1, 2].map(|power| line.iter().map(|x| x.powi(power)).sum::<f64>() / shape[1] as f64);
            let terms = line.iter().zip(row(stream, &affine, 0)?).zip(row(stream, &affine, 1)?);
            let wanted =
                terms.map(|((x, weight), bias)| (x - mean) / (square - mean * mean + 1e-5).sqrt() * weight + bias);
            assert_close(&row(stream, &got, i)?, wanted, 2e-3);
        }
        Ok(move |stream: &Stream| ops::layer_norm(stream, &x, &weight, &bias, 1e-5))
    })
}

pub fn assert_none(stream: &Stream, faults: &Tensor<u8>) -> Result<()> {
    stream.download(&ops::max(stream, faults, None)?).wait().map(|worst| assert_eq!(worst, [0]))
}
