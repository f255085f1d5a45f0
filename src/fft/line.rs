//! A batch of one-dimensional FFTs along one axis: its passes, and the views that they work on.

use super::kernel::{self, Entry, Exit, Limits, Method, Operands, Pass, Sink, Source, tables};
use super::{halved, lengths};
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::runtime::layout::{Dims, Layout, span};
use crate::runtime::{Stream, Tensor, split};

/// Twice any position still fits 32 bits.
pub const MAX_LEN: usize = 1 << 30;
/// Lines are taken in groups whose scratch has about this size, unless one line needs more.
const SCRATCH_BYTES: usize = 256 << 20;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Forward,
    Inverse,
    /// Gives the first half of the spectrum.
    RealForward,
    /// Takes the first half of the spectrum.
    RealInverse,
}

impl Kind {
    pub fn is_inverse(self) -> bool {
        matches!(self, Self::Inverse | Self::RealInverse)
    }
}

#[derive(Debug)]
pub struct Line {
    limits: Limits,
    kind: Kind,
    len: usize,
    scale: f64,
    /// For a length with a large prime factor: Bluestein's chirp, and its spectrum.
    convolution: Option<[Tensor; 2]>,
    /// The radix of the first pass, if its columns are convolved, and not the whole line.
    rough: Option<usize>,
    /// The complex transform of half the length, if this real transform runs through [`halved`].
    half: Option<Box<Self>>,
}

impl Line {
    pub fn new(stream: &Stream, real: DType, kind: Kind, len: usize, scale: f64) -> Result<Self> {
        require!(len > 0, "a transform needs at least one point");
        if len > MAX_LEN || len > MAX_LEN / 2 && !lengths::is_smooth(len) {
            return Err(Error::Unsupported(format!(
                "a transform of {len} points; the most is 2^30, or 2^29 with a prime factor over 31"
            )));
        }
        let limits = Limits::new(stream.capabilities(), real);
        let rough = rough_radix(limits, kind, len);
        let mut line = Self { limits, kind, len, scale, convolution: None, rough, half: None };
        if !lengths::is_smooth(len) {
            let len = rough.unwrap_or(len);
            let (total, key) = (lengths::padded(2 * len), ("chirp", [len as u64, 0]));
            let chirp = kernel::table(stream, key, real.complex(), total, |place| tables::chirp(place, len))?;
            let response =
                Self::new(stream, real, Kind::Forward, total, 1.0 / total as f64)?.run(stream, &chirp, 0, None)?;
            line.convolution = Some([chirp, response]);
        }
        Ok(line)
    }

    /// As `new`, for a line that runs only along the last axis, and with no window.
    pub fn for_rows(stream: &Stream, real: DType, kind: Kind, len: usize, scale: f64) -> Result<Self> {
        let limits = Limits::new(stream.capabilities(), real);
        let can_halve = kind == Kind::RealForward && len.is_multiple_of(2) && (1..=MAX_LEN).contains(&len);
        if !can_halve || lengths::is_smooth(len) || rough_radix(limits, kind, len).is_some() {
            return Self::new(stream, real, kind, len, scale);
        }
        let half = Some(Box::new(Self::new(stream, real, Kind::Forward, len / 2, scale)?));
        Ok(Self { limits, kind, len, scale, convolution: None, rough: None, half })
    }

    /// `x` is cut or padded with zeros along `axis`. A window is contiguous, real, and of the line's length.
    pub fn run(&self, stream: &Stream, x: &Tensor, axis: usize, window: Option<&Tensor>) -> Result<Tensor> {
        if let Some(half) = &self.half {
            return halved::run(stream, half, self.len, x);
        }
        let (real, complex, half) = (self.limits.real, self.limits.real.complex(), self.len / 2 + 1);
        let (taken, given, dtype) = match self.kind {
            Kind::RealForward => (self.len, half, complex),
            Kind::RealInverse => (half, self.len, real),
            _ => (self.len, self.len, complex),
        };
        let x = x.slice(axis as isize, ..taken.min(x.shape()[axis]))?;
        let mut shape = Dims::from_slice(x.shape());
        shape[axis] = given;
        let (outer, inner): (usize, usize) = (shape[..axis].iter().product(), shape[axis + 1..].iter().product());
        if inner > 1 && self.len.saturating_mul(inner * complex.size()) > span_limit(stream) {
            return self.run_transposed(stream, &x, axis);
        }
        let mut y = stream.output(dtype, &shape)?;
        if x.is_empty() {
            return stream.fill(&mut y, &[0]).map(|()| y);
        }

        let arrange = |x: &Tensor| match inner {
            1 => as_rows(x.layout(), axis),
            _ => as_interleaved(x.layout(), axis)
                .filter(|lines| span(&lines.shape[1..], &lines.strides[1..]) * x.dtype().size() <= span_limit(stream)),
        };
        let x = if arrange(&x).is_some() { x } else { stream.copy(&x)? };
        let x = x.view(arrange(&x).expect("a contiguous tensor has both arrangements"));
        let lines = match inner {
            1 => Layout::contiguous(&[x.shape()[0], x.shape()[1], given]),
            _ => Layout::contiguous(&[outer, given, inner]).select([0, 2, 1]),
        };
        y.with_layout(lines, |y| self.run_lines(stream, &x, y, inner > 1, window))?;
        Ok(y)
    }

    /// Moves the axis last and back again, for lines whose strided points span more than one launch can address.
    fn run_transposed(&self, stream: &Stream, x: &Tensor, axis: usize) -> Result<Tensor> {
        let last = x.shape().len() - 1;
        let mut axes: Dims = (0..=last).collect();
        axes.swap(axis, last);
        stream.copy(&self.run(stream, &x.permute(&axes)?, last, None)?.permute(&axes)?)
    }

    fn run_lines(
        &self,
        stream: &Stream,
        x: &Tensor,
        y: &mut Tensor,
        interleaved: bool,
        window: Option<&Tensor>,
    ) -> Result<()> {
        let is_forward = !self.kind.is_inverse();
        let whole = Pass {
            limits: self.limits,
            total: self.len,
            len: self.len,
            done: 1,
            interleaved,
            nested: !interleaved && x.shape()[1] > 1,
            method: Method::Direct,
            entry: Entry {
                source: match self.kind {
                    Kind::RealInverse => Source::Hermitian(self.len),
                    _ if x.dtype().is_complex() => Source::Complex,
                    _ => Source::Real,
                },
                padded: x.shape()[2] < if self.kind == Kind::RealInverse { self.len / 2 + 1 } else { self.len },
                windowed: window.is_some(),
                conjugated: !is_forward,
                chirped: false,
            },
            exit: Exit {
                chirped: false,
                conjugated: !is_forward,
                scaled: self.scale != 1.0,
                cut: y.shape()[2] < self.len,
                sink: if self.kind == Kind::RealInverse { Sink::Real } else { Sink::Complex },
            },
        };

        if let (Some([chirp, _]), None) = (&self.convolution, self.rough) {
            return self.launch(stream, &whole.by_convolution(chirp.len()), x, y, window);
        }
        let split = |pass: Pass| self.rough.map_or_else(|| pass.split(), |first| pass.split_with_rough_radix(first));

        // A real signal of even length is a complex one of half the length, which halves the work.
        let half = self.len / 2;
        if self.len == 2 * half && !interleaved {
            let mut pass = Pass { total: half, len: half, ..whole };
            if self.kind == Kind::RealInverse {
                (pass.entry.source, pass.exit.sink) = (Source::Tangled, Sink::Complex);
                let pairs = in_pairs(y).expect("a new tensor is aligned").layout().clone();
                return y.with_view_as(x.dtype(), pairs, |y| self.launch(stream, &split(pass), x, y, None));
            }
            let window = window.map_or(Some(None), |window| in_pairs(window).map(Some));
            if let (Kind::RealForward, Some(x), Some(window)) = (self.kind, in_pairs(x), window) {
                (pass.entry.source, pass.exit.sink, pass.exit.cut) = (Source::Pairs, Sink::Untangled, false);
                return self.launch(stream, &split(pass), &x, y, window.as_ref());
            }
        }
        self.launch(stream, &split(whole), x, y, window)
    }

    fn launch(
        &self,
        stream: &Stream,
        passes: &[Pass],
        x: &Tensor,
        y: &mut Tensor,
        window: Option<&Tensor>,
    ) -> Result<()> {
        let (last, earlier) = passes.split_last().expect("a transform has a pass");
        let (limit, complex) = (span_limit(stream), self.limits.real.complex());
        let operands = Operands { window, convolution: self.convolution.as_ref(), scale: self.scale };
        let spans = |lines: &[usize]| {
            let bytes = |x: &Tensor| span(&[lines[0], lines[1], x.shape()[2]], x.strides()) * x.dtype().size();
            let scratch = if earlier.is_empty() { 0 } else { lines[0] * lines[1] * last.total * complex.size() };
            [bytes(x), bytes(y), scratch + limit.saturating_sub(SCRATCH_BYTES)]
        };
        for piece in split::to_fit(&x.shape()[..2], limit, spans) {
            let (mut source, (outer, inner)) = (x.view(x.layout().window(&piece)), (piece[0].len(), piece[1].len()));
            for pass in earlier {
                let mut scratch = match pass.interleaved {
                    true => stream.output(complex, &[outer, pass.total, inner])?.t(),
                    false => stream.output(complex, &[outer, inner, pass.total])?,
                };
                pass.launch(stream, &source, &mut scratch, operands)?;
                source = scratch;
            }
            y.with_layout(y.layout().window(&piece), |y| last.launch(stream, &source, y, operands))?;
        }
        Ok(())
    }
}

/// A line whose convolution fits no block would cross memory three times at over twice its length. It is cheaper to
/// convolve the short columns of one pass, if such a pass can take all the large primes.
fn rough_radix(limits: Limits, kind: Kind, len: usize) -> Option<usize> {
    let is_halved = matches!(kind, Kind::RealForward | Kind::RealInverse) && len.is_multiple_of(2);
    let points = if is_halved { len / 2 } else { len };
    let is_long = !lengths::is_smooth(points) && lengths::padded(2 * points) > limits.points();
    is_long.then(|| lengths::rough_factor(points, limits.longest_strided()))?
}

/// The most bytes that a pass can address in one tensor.
fn span_limit(stream: &Stream) -> usize {
    stream.capabilities().max_binding_bytes.min(1 << 33)
}

/// `[outer, inner, point]` with contiguous points, for an axis that has only ones after it.
fn as_rows(x: &Layout, axis: usize) -> Option<Layout> {
    let Layout { shape, strides, offset } = x.select(0..axis).collapsed();
    let lines = |values: &[usize], padding| [0, 1].map(|axis| values.get(axis).copied().unwrap_or(padding));
    let ([outer, inner], [outer_stride, inner_stride]) = (lines(&shape, 1), lines(&strides, 0));
    (shape.len() <= 2 && (x.strides[axis] == 1 || x.shape[axis] == 1))
        .then(|| Layout::new(&[outer, inner, x.shape[axis]], &[outer_stride, inner_stride, 1], offset))
}

/// `[outer, inner, point]` with contiguous inner lines.
fn as_interleaved(x: &Layout, axis: usize) -> Option<Layout> {
    let shape = [x.shape[..axis].iter().product(), x.shape[axis], x.shape[axis + 1..].iter().product()];
    x.reshape(&shape).filter(|lines| lines.strides[2] == 1).map(|lines| lines.select([0, 2, 1]))
}

/// Real numbers as complex ones, if they are aligned for that.
pub fn in_pairs(x: &Tensor) -> Option<Tensor> {
    let pairs = match x.dtype() {
        DType::F32 => x.reinterpret::<num_complex::Complex<f32>>().map(Tensor::into_untyped),
        _ => x.reinterpret::<num_complex::Complex<f64>>().map(Tensor::into_untyped),
    };
    pairs.ok().filter(|_| x.misalignment().is_multiple_of(2))
}
