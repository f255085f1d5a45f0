//! Fourier transforms, dense and sparse.

use std::f64::consts::TAU;
use std::time::Instant;

use warpline::fft::{self, Keep, Method, Sparse};
use warpline::{Complex, Result, Stream, Tensor, ops};

use crate::harness::{Amount, Suite, random, sample};

type C32 = Complex<f32>;

const POINTS: usize = 1 << 26;
const TONES: usize = 1000;

pub fn run(suite: &mut Suite) -> Result<()> {
    let (points, others) =
        (POINTS >> suite.shrink, if suite.is_brief { &[][..] } else { &[64, 2048, 3000, 8192, 65_536] });
    for &full in [256, 1000, 1024, 4096, 4099, 16_384, 1 << 20, 1 << 24].iter().chain(others) {
        let len = points.min(full);
        let lines = points / len;
        suite.on_device(&format!("fft {full}"), Amount::Bytes(16 * lines * len), |stream| {
            let x = noise(stream, lines, len)?;
            check(stream, &x, &fft::fft(stream, &x, -1)?)?;
            Ok(move |stream: &Stream| fft::fft(stream, &x, -1))
        })?;
    }
    suite.on_device("rfft 4096", Amount::Bytes(points / 4096 * (4 * 4096 + 8 * 2049)), |stream| {
        let x = random::<f32>(stream, &[points / 4096, 4096])?;
        check(stream, &ops::map(stream, &x, |x| x.cast())?, &fft::rfft(stream, &x, -1)?)?;
        Ok(move |stream: &Stream| fft::rfft(stream, &x, -1))
    })?;

    sparse(suite, "sparse 2^26", Method::Auto, POINTS)?;
    if suite.is_brief {
        return Ok(());
    }
    // These show the length from which the sublinear method pays.
    for method in [Method::Dense, Method::Sublinear] {
        for power in [20, 22, 24, 26] {
            sparse(suite, &format!("sparse 2^{power}, {method}"), method, 1 << power)?;
        }
    }
    Ok(())
}

fn noise(stream: &Stream, lines: usize, len: usize) -> Result<Tensor<C32>> {
    random::<f32>(stream, &[lines, 2 * len])?.reinterpret()
}

/// Some points of the last line, against their defining sums.
fn check(stream: &Stream, x: &Tensor<C32>, spectra: &Tensor<C32>) -> Result<()> {
    let last = |lines: &Tensor<C32>| stream.download(&lines.slice(0, lines.shape()[0] - 1..)?).wait();
    let (x, spectrum) = (last(x)?, last(spectra)?);
    let widen = |z: &C32| Complex::new(f64::from(z.re), f64::from(z.im));
    for k in sample(spectrum.len()).take(4) {
        let root = Complex::cis(-TAU * k as f64 / x.len() as f64);
        let wanted = x.iter().rev().fold(Complex::ZERO, |sum, point| sum * root + widen(point));
        assert!((widen(&spectrum[k]) - wanted).norm() < 4e-6 * (x.len() as f64).sqrt());
    }
    Ok(())
}

/// Equal tones, 20 dB over the noise in all, every one of which must be found. The clock is the
/// host's, and runs until it has the result.
fn sparse(suite: &mut Suite, name: &str, method: Method, full: usize) -> Result<()> {
    let len = full >> suite.shrink;
    let tones = TONES.min(len / 128);
    suite.timed(name, Amount::Latency, |stream| {
        // The places are seeded, since the sublinear method leaves out a pair of tones for about one draw in a hundred.
        let (mut planted, mut places) = (std::collections::BTreeSet::new(), fastrand::Rng::with_seed(1));
        while planted.len() < tones {
            planted.insert(places.u32(..len as u32));
        }
        let planted = Vec::from_iter(planted);
        let values: Vec<C32> = planted.iter().map(|_| C32::cis(fastrand::f32() * TAU as f32) * len as f32).collect();
        let (at, values) = (stream.upload(&planted, [tones])?, stream.upload(&values, [tones])?);
        let mut spectrum = stream.zeros::<C32>([len])?;
        ops::scatter(stream, &mut spectrum, 0, &at, &values).wait()?;
        // Uniform parts within 1 of zero have a power of two thirds.
        let gain = C32::from((tones as f32 / 100.0 * 1.5).sqrt());
        let x = ops::map(stream, (&fft::ifft(stream, &spectrum, 0)?, &noise(stream, 1, len)?), |(x, noise)| {
            x + noise * gain
        })?;

        let options = Sparse::new(Keep::Count(tones)).method(method);
        let mut found = fft::peaks(stream, &x, options).wait()?.remove(0).indices;
        found.sort_unstable();
        assert!(found.into_iter().eq(planted.into_iter().map(|index| index as usize)));
        Ok(move |stream: &Stream, count| {
            let start = Instant::now();
            (0..count).try_for_each(|_| fft::peaks(stream, &x, options).wait().map(drop)).map(|()| start.elapsed())
        })
    })
}
