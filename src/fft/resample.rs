//! Resampling: through the spectrum, or by a polyphase FIR filter.

use std::f64::consts::PI;

use super::sample::{Sample, precision};
use super::window::bessel_series;
use super::{Axes, irfft, rfft};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::expr::{self, Expr};
use crate::kernel::{AnyIn, AnyOut, BuiltIn, MAX_LEN, Word};
use crate::ops::{self, rows};
use crate::runtime::layout::Dims;
use crate::runtime::{Stream, Tensor, Untyped, Work};

/// SciPy's default filter is a sinc with this many zeros on each side, under Kaiser's window with `KAISER_BETA`.
const ZERO_CROSSINGS: usize = 10;
const KAISER_BETA: f64 = 5.0;
/// These bound the filter's length, and the terms of one sum.
const MAX_FACTOR: usize = 4096;
const MAX_DECIMATION: usize = 1024;

/// The signal along the last axis at `len` evenly spaced points, as `scipy.signal.resample` gives: its spectrum is cut
/// or padded. It takes the signal to be periodic, so the result rings if the first and last samples differ. One NaN
/// spoils a whole row.
///
/// ```
/// # use warpline::{Engine, fft};
/// # let stream = Engine::builder().build()?.stream()?;
/// let cosine = stream.upload(&[1.0_f32, 0.0, -1.0, 0.0], [4])?;
/// assert!((stream.download(&fft::resample(&stream, &cosine, 8)?).wait()?[1] - 0.70711).abs() < 1e-5);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn resample<T: Sample>(stream: &Stream, x: &Tensor<T>, len: usize) -> Result<Tensor<T>> {
    let (real, given) = (precision(stream, x)?, x.shape().last().copied().unwrap_or(0));
    require!(given > 0 && len > 0, "cannot resample {x:?} to {len} points");
    let _operation = stream.operation("resample", Work::bytes(2 * x.bytes()));
    let shorter = given.min(len);
    // At the shorter signal's Nyquist frequency, two bins of the longer spectrum are one.
    let at_nyquist = if len < given {
        2.0
    } else if len > given {
        0.5
    } else {
        1.0
    };
    let of_real = |x: &Tensor| {
        let spectrum = rfft(stream, x, -1)?.slice(-1, ..=shorter / 2)?;
        let scaled: Tensor = ops::map(stream, &spectrum, |z| {
            (expr::index(-1) * 2).eq(shorter).select(z * at_nyquist, z) * (len as f64 / given as f64)
        })?;
        irfft(stream, &scaled, Axes::from(-1).lengths([len]))
    };
    let x = x.as_untyped();
    if !x.dtype().is_complex() {
        return of_real(x).map(Tensor::cast);
    }
    let part = |part| Expr::<Untyped>::from_parts(real, |_| part);
    let (re, im) = ops::map_many(stream, x, |z| (part(z.re), part(z.im)))?;
    ops::map(stream, (&of_real(&re)?, &of_real(&im)?), |(re, im)| Expr::new(x.dtype(), re.re, im.re))
}

/// The signal along the last axis at `up / down` times its rate, as `scipy.signal.resample_poly` gives by default. It
/// takes the signal to be zero beyond its ends, and a NaN spoils only the samples near it, so prefer it for audio. It
/// uploads its filter, so a graph cannot hold it.
///
/// ```
/// # use warpline::{Engine, fft};
/// # let stream = Engine::builder().build()?.stream()?;
/// let second = stream.zeros::<f32>([44_100])?;
/// assert_eq!(fft::resample_poly(&stream, &second, 16_000, 44_100)?.shape(), [16_000]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::Unsupported`] if the ratio in its lowest terms has a term over 4,096, or is under 1/1,024. [`resample`]
/// takes any ratio.
pub fn resample_poly<T: Sample>(stream: &Stream, x: &Tensor<T>, up: usize, down: usize) -> Result<Tensor<T>> {
    let (real, mut shape) = (precision(stream, x)?, Dims::from_slice(x.shape()));
    require!(up > 0 && down > 0 && !shape.is_empty(), "cannot resample {x:?} by {up}/{down}");
    let common = greatest_common_divisor(up, down);
    let (up, down, last) = (up / common, down / common, shape.len() - 1);
    if up.max(down) > MAX_FACTOR || down > MAX_DECIMATION * up {
        return Err(Error::Unsupported(format!("the filter for a ratio of {up}/{down} is too long; use `resample`")));
    }
    let (given, len) = (shape[last], shape[last].saturating_mul(up).div_ceil(down));
    if up == down {
        return stream.copy(x);
    }
    let _operation = stream.operation("resample_poly", Work::bytes(2 * x.bytes()));
    let count = shape[..last].iter().product();
    let mut y = stream.output(x.dtype(), &[count, len])?;
    let (x, taps) = (stream.contiguous(x.as_untyped())?.reshape([count, given])?, low_pass(up, down));
    let taps = &match real {
        DType::F64 => stream.upload(&taps, [taps.len()])?.into_untyped(),
        _ => stream.upload(&Vec::from_iter(taps.iter().map(|&tap| tap as f32)), [taps.len()])?.into_untyped(),
    };
    for batch in rows::batches_within(stream, [&x, &y], MAX_LEN) {
        rows::write(&mut y, &batch, |y| {
            let grid = Grid::threads(y.len()).flops(2 * (y.len() * taps.len() / up) as u64);
            FILTER.launch(
                stream,
                (),
                grid,
                (&rows::take(&x, &batch), taps, y, given as u32, len as u32, up as u32, down as u32),
            )
        })?;
    }
    shape[last] = len;
    y.reshape(shape).map(Tensor::cast)
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}

/// The filter's taps. Its cutoff is the lower of the input's and the output's Nyquist frequencies, and its gain is
/// `up`, which makes up for the inserted zeros.
fn low_pass(up: usize, down: usize) -> Vec<f64> {
    let (half, bessel) = (ZERO_CROSSINGS * up.max(down), bessel_series(KAISER_BETA));
    let tap = |at: usize| {
        let off_centre = at as f64 / half as f64 - 1.0;
        let (angle, arch) = (PI * ZERO_CROSSINGS as f64 * off_centre, 1.0 - off_centre * off_centre);
        let window = bessel.iter().rev().fold(0.0, |higher, term| higher * arch + term);
        if at == half { window } else { window * angle.sin() / angle }
    };
    let taps = Vec::from_iter((0..=2 * half).map(tap));
    let gain = up as f64 / taps.iter().sum::<f64>();
    taps.into_iter().map(|tap| tap * gain).collect()
}

type Filter = (AnyIn, AnyIn, AnyOut, Word, Word, Word, Word);

/// A thread takes one sample: `y[j] = sum(x[i] taps[j down - i up + half])`.
const FILTER: BuiltIn<(), Filter> = BuiltIn {
    name: "resample_poly",
    threads: 256,
    body: |k, (), (x, taps, y, given, len, up, down)| {
        let (row, j) = (k.thread_index() / len, k.thread_index() % len);
        // `j * down` may not fit 32 bits, so `j` is split into `j / up` and `j % up`.
        let centre = j % up * down + taps.len() / 2;
        let (i, sum) = (k.var(j / up * down + centre / up), k.var(Expr::from(0_u32).cast_to::<Untyped>(y.dtype)));
        k.for_range(centre % up..taps.len(), up, |tap| {
            let sample = x.load::<Untyped>(i.get().lt(given).select(row * given + i.get(), u32::MAX));
            sum.set(sum.get() + sample.times(taps.load::<Untyped>(tap).re));
            i.set(i.get() - 1);
        });
        y.store(k.thread_index(), sum.get());
    },
};
