//! Direct convolution (FIR filtering), in which a point depends only on the samples that the filter covers.

use std::ops::Range;

use crate::backend::{Capabilities, Grid};
use crate::build::abi::DType;
use crate::error::Result;
use crate::runtime::kernels::{ConvolvePoints, ConvolveTiles};
use crate::runtime::layout::{Dims, Layout, collapse_all, span};
use crate::runtime::{Stream, Tensor, split};

/// As in `cuda/fft/convolve_tiles.cu`.
const TILE: usize = 128 * 7;
/// Tiles that are emptier than this are no faster than a thread to a point.
const MIN_TILED_POINTS: usize = TILE / 4;
/// A longer filter takes several launches, each of which adds to the output. That keeps a thread within the software
/// adapter's loop budget, and the rounding error of a long sum small.
const TAPS_PER_LAUNCH: usize = 1024;

/// The `kept` points of the full convolution of `signal` with `filter`, whose leading axes broadcast to `batch`.
pub fn convolve(
    stream: &Stream,
    signal: &Tensor,
    filter: &Tensor,
    batch: &[usize],
    kept: Range<usize>,
) -> Result<Tensor> {
    let mut output = stream.output(signal.dtype(), &[batch, &[kept.len()]].concat())?;
    if output.is_empty() {
        return Ok(output);
    }
    let [x, h] = as_rows(stream, [signal, filter], batch)?;
    let (len, taps) = (x.shape()[2], h.shape()[2]);
    let adds = taps > TAPS_PER_LAUNCH;
    if adds {
        stream.fill(&mut output, &[0])?;
    }

    let whole = Layout::contiguous(&[x.shape()[0], x.shape()[1], kept.len()]);
    let spans = |extents: &[usize]| {
        let bytes = |view: &Layout, points| span(&[extents[0], extents[1], points], &view.strides) * x.dtype().size();
        let at_once = taps.min(TAPS_PER_LAUNCH);
        [bytes(x.layout(), len.min(extents[2] + at_once - 1)), bytes(h.layout(), at_once), bytes(&whole, extents[2])]
    };
    // The kernels count a launch's points in 32 bits, and a watchdog may allow fewer.
    let (device, point_flops) = (stream.capabilities(), flops_per_point(x.dtype(), taps.min(TAPS_PER_LAUNCH)));
    let most_points = device.max_launch_flops.map_or(u64::MAX, |flops| flops / point_flops);
    let most_bytes = most_points.clamp(4 * TAPS_PER_LAUNCH as u64, 1 << 33) * x.dtype().size() as u64;
    for piece in split::to_fit(&whole.shape, device.max_binding_bytes.min(most_bytes.min(1 << 33) as usize), spans) {
        let window = |view: &Layout, along: &Range<usize>| view.window([&piece[0], &piece[1], along]);
        for first_tap in (0..taps).step_by(TAPS_PER_LAUNCH) {
            let run = first_tap..taps.min(first_tap + TAPS_PER_LAUNCH);
            // The piece's points that these taps reach, and the samples that they read there.
            let lags = (kept.start + piece[2].start).max(run.start)..(kept.start + piece[2].end).min(len + run.end - 1);
            if lags.is_empty() {
                continue;
            }
            let samples = (lags.start + 1).saturating_sub(run.end)..len.min(lags.end - run.start);
            let part = Part {
                x: &x.view(window(x.layout(), &samples)),
                h: &h.view(window(h.layout(), &run)),
                first: lags.start - run.start - samples.start,
                adds,
            };
            let points = lags.start - kept.start..lags.end - kept.start;
            output.with_layout(window(&whole, &points), |y| part.launch(stream, y))?;
        }
    }
    Ok(output)
}

fn flops_per_point(dtype: DType, taps: usize) -> u64 {
    taps.max(1) as u64 * Capabilities::flops_per_multiplication(dtype)
}

/// Both operands as `[outer, inner, point]`, with contiguous points.
fn as_rows(stream: &Stream, operands: [&Tensor; 2], batch: &[usize]) -> Result<[Tensor; 2]> {
    let last = batch.len();
    let spread = |x: &Tensor| {
        let len = x.shape()[x.shape().len() - 1];
        let x = if len == 1 || x.strides().last() == Some(&1) { x.clone() } else { stream.copy(x)? };
        x.broadcast([batch, &[len]].concat())
    };
    let collapse = |operands: &[Tensor; 2]| collapse_all(&operands.each_ref().map(|x| x.layout().select(0..last)));
    let mut operands = [spread(operands[0])?, spread(operands[1])?];
    if collapse(&operands)[0].rank() > 2 {
        operands = [stream.contiguous(&operands[0])?, stream.contiguous(&operands[1])?];
    }
    let rows = collapse(&operands);
    let with_points = |values: &[usize], padding, points| -> Dims {
        values.iter().copied().chain([padding; 2]).take(2).chain([points]).collect()
    };
    Ok([0, 1].map(|i| {
        let shape = with_points(&rows[i].shape, 1, operands[i].shape()[last]);
        operands[i].view(Layout { shape, strides: with_points(&rows[i].strides, 0, 1), offset: rows[i].offset })
    }))
}

/// A convolution whose operands each fit a binding.
struct Part<'a> {
    x: &'a Tensor,
    h: &'a Tensor,
    /// Where the output starts in the full convolution of `x` with `h`.
    first: usize,
    adds: bool,
}

impl Part<'_> {
    fn launch(&self, stream: &Stream, y: &mut Tensor) -> Result<()> {
        let &Self { x, h, first, adds } = self;
        let (len, taps, points) = (x.shape()[2], h.shape()[2], y.shape()[2]);
        let (rows, inner) = (y.shape()[0] * y.shape()[1], y.shape()[1] as u32);
        // A stride that is never taken may not fit a shader's 32 bits.
        let strides = |view: &Tensor| [0, 1].map(|axis| if view.shape()[axis] > 1 { view.strides()[axis] } else { 0 });
        let (x_strides, h_strides, y_strides) = (&strides(x), &strides(h), &strides(y));

        let flops = |points: usize| (rows * points) as u64 * flops_per_point(x.dtype(), taps);

        // Here every tap meets a sample.
        let covered = (taps - 1).saturating_sub(first)..points.min(len.saturating_sub(first));
        let tiled = if covered.len() >= MIN_TILED_POINTS { covered } else { 0..0 };
        if !tiled.is_empty() {
            let x = &x.slice(2, first + tiled.start + 1 - taps..first + tiled.end)?;
            let own = y.layout().window([&(0..y.shape()[0]), &(0..y.shape()[1]), &tiled]);
            y.with_layout(own, |y| {
                let (points, taps, adds) = (tiled.len() as u32, taps as u32, adds.into());
                let kernel = ConvolveTiles {
                    x,
                    h,
                    y,
                    rows: rows as u32,
                    inner,
                    points,
                    taps,
                    adds,
                    x_strides,
                    h_strides,
                    y_strides,
                };
                // SAFETY: a row of `x` has `points + taps - 1` samples, to which loads are clamped, and each
                // point has one writer.
                unsafe {
                    kernel.launch(stream, Grid::blocks(rows * tiled.len().div_ceil(TILE)).flops(flops(tiled.len())))
                }
            })?;
        }
        let kernel = ConvolvePoints {
            x,
            h,
            y,
            rows: rows as u32,
            inner,
            points: (points - tiled.len()) as u32,
            taps: taps as u32,
            adds: adds.into(),
            len: len as u32,
            first: first as u32,
            gap_start: tiled.start as u32,
            gap: tiled.len() as u32,
            x_strides,
            h_strides,
            y_strides,
        };
        let grid = Grid::threads(rows * (points - tiled.len())).flops(flops(points - tiled.len()));
        // SAFETY: a thread sums only over samples and taps that exist, and writes its own point.
        unsafe { kernel.launch(stream, grid) }
    }
}
