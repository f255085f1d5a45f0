//! The operations of `warpline op`, by NumPy's names.

use std::ops::RangeInclusive;

use clap::{Args, ValueEnum};
use warpline::fft::{self, Axes, ConvolveMethod, Overlap};
use warpline::ops::{self, Activation, Search};
use warpline::{Capabilities, Complex, DType, Result, Stream, Tensor};

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Name {
    Add,
    Subtract,
    Multiply,
    Divide,
    Exp,
    Log,
    Tanh,
    Sigmoid,
    Relu,
    Gelu,
    Matmul,
    Transpose,
    Sum,
    Mean,
    Min,
    Max,
    Argmin,
    Argmax,
    Cumsum,
    Sort,
    Argsort,
    Softmax,
    Topk,
    Nearest,
    Fft,
    Ifft,
    Rfft,
    Irfft,
    Fft2,
    Ifft2,
    Fftn,
    Ifftn,
    Unique,
    Bincount,
    Searchsorted,
    Flatnonzero,
    Median,
    Var,
    Flip,
    Fftshift,
    Convolve,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Side {
    Left,
    Right,
}

#[derive(Clone, Copy, Debug, PartialEq, ValueEnum)]
pub enum Mode {
    Full,
    Same,
    Valid,
}

use Name::*;

#[derive(Args)]
pub struct Options {
    /// The axis to work along; a negative one counts from the end
    #[arg(long, allow_negative_numbers = true, value_name = "N")]
    axis: Option<isize>,
    /// How many to keep, for topk and nearest [default: 10, or all if there are fewer]
    #[arg(short, value_name = "K")]
    pub k: Option<usize>,
    /// The signal's length, for fft, ifft, rfft and irfft; the input is cut or padded to suit
    #[arg(short = 'n', value_name = "N")]
    len: Option<usize>,
    /// Where searchsorted places a value among its equals [default: left]
    #[arg(long)]
    side: Option<Side>,
    /// How much of its result convolve keeps [default: full]
    #[arg(long)]
    mode: Option<Mode>,
    /// What var takes from the count that it divides by [default: 0]
    #[arg(long, value_name = "N")]
    ddof: Option<usize>,
    /// The fewest counts that bincount gives [default: 0]
    #[arg(long, value_name = "N")]
    minlength: Option<usize>,
}

const DEFAULT_K: usize = 10;

impl Name {
    pub fn inputs(self) -> RangeInclusive<usize> {
        match self {
            Add | Subtract | Multiply | Divide | Matmul | Nearest | Searchsorted | Convolve => 2..=2,
            Bincount => 1..=2,
            _ => 1..=1,
        }
    }

    /// The first of the options that this operation does not take.
    pub fn refused(self, options: &Options) -> Option<&'static str> {
        let reduces = matches!(self, Sum | Mean | Min | Max | Argmin | Argmax | Median | Var);
        let takes_axis =
            reduces || self.takes_len() || matches!(self, Cumsum | Sort | Argsort | Softmax | Flip | Fftshift);
        let flags = [
            ("--axis", options.axis.is_some(), takes_axis),
            ("-n", options.len.is_some(), self.takes_len()),
            ("--side", options.side.is_some(), self == Searchsorted),
            ("--mode", options.mode.is_some(), self == Convolve),
            ("--ddof", options.ddof.is_some(), self == Var),
            ("--minlength", options.minlength.is_some(), self == Bincount),
        ];
        flags.into_iter().find(|(_, is_given, is_taken)| *is_given && !is_taken).map(|(flag, ..)| flag)
    }

    fn takes_len(self) -> bool {
        matches!(self, Fft | Ifft | Rfft | Irfft)
    }

    pub fn is_transform(self) -> bool {
        self.takes_len() || matches!(self, Fft2 | Ifft2 | Fftn | Ifftn | Convolve)
    }

    fn calls_maths(self) -> bool {
        matches!(self, Exp | Log | Tanh | Sigmoid | Gelu | Softmax)
    }

    pub fn needs_floats(self) -> bool {
        self.calls_maths() || self.is_transform() || matches!(self, Divide | Mean | Nearest | Median | Var)
    }

    /// Why a 64-bit type must be narrowed, if it must.
    pub fn cannot_use(self, dtype: DType, device: &Capabilities) -> Option<String> {
        match self {
            Transpose | Sort | Argsort | Flip | Fftshift => None,
            Nearest if dtype == DType::F64 => Some("nearest has no f64".into()),
            _ if !device.supports(dtype) => Some(format!("this device has no {dtype}")),
            _ if self.calls_maths() && device.tier.is_none() && matches!(dtype, DType::F64 | DType::C64) => {
                Some("wgpu has no f64 maths functions".into())
            }
            _ => None,
        }
    }

    /// The values, the positions or counts, or both. `totals` is the type of the result, for `sum` and `cumsum`.
    pub fn run(
        self,
        stream: &Stream,
        inputs: &[Tensor],
        options: &Options,
        totals: DType,
    ) -> Result<(Option<Tensor>, Option<Tensor<u32>>)> {
        let (x, axis, last) = (&inputs[0], options.axis, options.axis.unwrap_or(-1));
        let k = |available: Option<&usize>| options.k.unwrap_or(DEFAULT_K.min(available.copied().unwrap_or(0)));
        let line = || options.len.into_iter().fold(Axes::from(last), |axes, len| axes.lengths([len]));
        let values = match self {
            Add => ops::map(stream, (x, &inputs[1]), |(a, b)| a + b),
            Subtract => ops::map(stream, (x, &inputs[1]), |(a, b)| a - b),
            Multiply => ops::map(stream, (x, &inputs[1]), |(a, b)| a * b),
            Divide => ops::map(stream, (x, &inputs[1]), |(a, b)| a / b),
            Exp => ops::map(stream, x, |x| x.exp()),
            Log => ops::map(stream, x, |x| x.ln()),
            Tanh => ops::activate(stream, Activation::Tanh, x),
            Sigmoid => ops::activate(stream, Activation::Sigmoid, x),
            Relu => ops::activate(stream, Activation::Relu, x),
            Gelu => ops::activate(stream, Activation::Gelu, x),
            Matmul => ops::matmul(stream, x, &inputs[1]),
            Transpose => ops::transpose(stream, x),
            Sum => ops::sum_as(stream, x, axis, totals),
            Mean => ops::mean(stream, x, axis),
            Min => ops::min(stream, x, axis),
            Max => ops::max(stream, x, axis),
            Cumsum => ops::cumsum(stream, &ops::cast(stream, x, totals)?, axis),
            Sort => ops::sort(stream, x, last),
            Softmax => ops::softmax(stream, x, last),
            Fft => fft::fft(stream, x, line()),
            Ifft => fft::ifft(stream, x, line()),
            Rfft => fft::rfft(stream, x, line()),
            Irfft => fft::irfft(stream, x, line()),
            Fft2 => fft::fft(stream, x, [-2, -1]),
            Ifft2 => fft::ifft(stream, x, [-2, -1]),
            Fftn => fft::fft(stream, x, Axes::all()),
            Ifftn => fft::ifft(stream, x, Axes::all()),
            Unique => ops::unique(stream, x).wait(),
            Median => ops::median(stream, x, axis),
            Var => variance(stream, x, axis, options.ddof.unwrap_or(0)),
            Flip => ops::flip(stream, x, axis),
            Fftshift => fft::fftshift(stream, x, axis.map_or_else(Axes::all, Axes::from)),
            Convolve => {
                let overlap =
                    [Overlap::Full, Overlap::Same, Overlap::Valid][options.mode.unwrap_or(Mode::Full) as usize];
                fft::convolve_with(stream, x, &inputs[1], overlap, ConvolveMethod::Direct)
            }
            Bincount => {
                let counts = ops::bincount(stream, x, options.minlength.unwrap_or(0)).wait()?;
                let Some(weights) = inputs.get(1) else { return Ok((None, Some(counts))) };
                let (mut sums, bins) =
                    (stream.zeros_of(weights.dtype(), counts.shape())?, ops::map(stream, x, |x| x.cast())?);
                ops::scatter_add(stream, &mut sums, 0, &bins, weights).wait().map(|()| sums)
            }
            Searchsorted => {
                let side = if options.side == Some(Side::Right) { ops::Side::Right } else { ops::Side::Left };
                return Ok((None, Some(ops::searchsorted(stream, x, &inputs[1], side)?)));
            }
            Flatnonzero => return Ok((None, Some(ops::flatnonzero(stream, x).wait()?))),
            Argmin => return Ok((None, Some(ops::argmin(stream, x, axis)?))),
            Argmax => return Ok((None, Some(ops::argmax(stream, x, axis)?))),
            Argsort => return Ok((None, Some(ops::argsort(stream, x, last)?))),
            Topk => {
                return ops::top_k(stream, x, k(x.shape().last())).map(|best| (Some(best.values), Some(best.indices)));
            }
            Nearest => {
                let best = ops::nearest(stream, x, &[&inputs[1]], Search::new(k(inputs[1].shape().first())))?;
                return Ok((Some(best.values.into_untyped()), Some(best.indices)));
            }
        }?;
        Ok((Some(values), None))
    }
}

/// A complex array's variance is the sum of those of its parts.
fn variance(stream: &Stream, x: &Tensor, axis: Option<isize>, ddof: usize) -> Result<Tensor> {
    let (re, im) = match x.dtype() {
        DType::C32 => ops::map_many(stream, &x.typed::<Complex<f32>>()?, |z| (z.re(), z.im())).map(untyped)?,
        DType::C64 => ops::map_many(stream, &x.typed::<Complex<f64>>()?, |z| (z.re(), z.im())).map(untyped)?,
        _ => return ops::var(stream, x, axis, ddof),
    };
    ops::map(stream, (&ops::var(stream, &re, axis, ddof)?, &ops::var(stream, &im, axis, ddof)?), |(re, im)| re + im)
}

fn untyped<T>((a, b): (Tensor<T>, Tensor<T>)) -> (Tensor, Tensor) {
    (a.into_untyped(), b.into_untyped())
}
