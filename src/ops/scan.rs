//! Prefix sums (inclusive scans), by reduce-then-scan. Long rows of 32-bit integers take one pass with decoupled
//! look-back, where the device guarantees forward progress.

use super::{accumulator, check_operand, reduce, through_i32};
use crate::backend::{Capabilities, Grid};
use crate::build::abi::DType;
use crate::error::Result;
use crate::runtime::kernels::{Scan, ScanChained};
use crate::runtime::layout::{Layout, span};
use crate::runtime::{Stream, Tensor, Untyped, Work, split};

const THREADS: usize = 256;
/// A tile of `cuda/ops/scan_chained.cu`.
const CHAINED_TILE: usize = THREADS * 48;
/// What one thread walks of a line that is not contiguous.
const WALKED_CHUNK: usize = 64;

/// The running totals along `axis`, or with `None`, of the flattened tensor.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[1, 2, 3, 4], [2, 2])?;
/// assert_eq!(stream.download(&ops::cumsum(&stream, &x, 0)?).wait()?, [1, 2, 4, 6]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "scan", alias = "prefix_sum")]
pub fn cumsum<T>(stream: &Stream, x: &Tensor<T>, axis: impl Into<Option<isize>>) -> Result<Tensor<T>> {
    check_operand(stream, x)?;
    let axis = axis.into();
    if x.dtype() == DType::I16 {
        return through_i32(stream, x.as_untyped(), |x| cumsum::<Untyped>(stream, x, axis)).map(Tensor::cast);
    }
    let axis = axis.map(|axis| x.layout().axis(axis)).transpose()?;
    let _operation = stream.operation("cumsum", Work::bytes(2 * x.bytes()));
    let sums = scan(stream, &stream.contiguous(x.as_untyped())?, axis)?;
    if axis.is_some() { Ok(sums.cast()) } else { sums.reshape([x.len()]).map(Tensor::cast) }
}

/// `x` is contiguous, and the result has its shape.
pub(super) fn scan(stream: &Stream, x: &Tensor, axis: Option<usize>) -> Result<Tensor> {
    let mut output = stream.output(x.dtype(), x.shape())?;
    if !x.is_empty() {
        let lines = reduce::as_three_axes(stream, x, axis)?;
        let is_integer_word = matches!(x.dtype(), DType::I32 | DType::U32);
        let has_long_rows = lines.shape()[2] > THREADS * 16 && lines.has_aligned_rows();
        let run = if stream.capabilities().forward_progress && is_integer_word && has_long_rows {
            chained
        } else {
            by_chunks
        };
        run(stream, &lines, &mut output)?;
    }
    Ok(output)
}

fn chained(stream: &Stream, input: &Tensor, output: &mut Tensor) -> Result<()> {
    let (rows, len) = (input.shape()[1], input.shape()[2]);
    let tiles = len.div_ceil(CHAINED_TILE);
    let mut states = stream.zeros::<i64>([1 + rows * tiles])?;
    let kernel = ScanChained { input, output, states: states.cast_mut(), len, tiles: tiles as u32 };
    // SAFETY: the rows are contiguous and aligned, there is a state for each block, and a block waits
    // only for those that hold an earlier ticket.
    unsafe { kernel.launch(stream, Grid::blocks(rows * tiles)) }
}

struct Plan {
    /// Threads that share a chunk; 0 where each walks its own.
    lanes: usize,
    items: usize,
    chunk: usize,
}

impl Plan {
    fn new(device: &Capabilities, dtype: DType, lines: &Layout) -> Self {
        let (len, stride, items) = (lines.shape[2], lines.strides[2], (64 / dtype.size()).min(16));
        if stride == 1 {
            let lanes = len.div_ceil(items).max(len.min(8)).next_power_of_two().min(THREADS);
            return Self { lanes, items, chunk: lanes * items };
        }
        // With lines enough to fill the device, reading them once beats sharing them out.
        let fills_device = lines.shape[0] * lines.shape[1] >= 512 * device.multiprocessors;
        let chunk = if len <= if fills_device { 4096 } else { 2 * WALKED_CHUNK } { len } else { WALKED_CHUNK };
        Self { lanes: 0, items, chunk: chunk.min(1 + (device.max_binding_bytes / dtype.size() - 1) / stride) }
    }
}

/// Sums each chunk, scans those sums, and scans each chunk from the sum before it.
fn by_chunks(stream: &Stream, input: &Tensor, output: &mut Tensor) -> Result<()> {
    let (device, dtype, layout) = (stream.capabilities(), input.dtype(), input.layout());
    let (Plan { lanes, items, chunk }, len) = (Plan::new(device, dtype, layout), layout.shape[2]);
    let extents = [layout.shape[0], layout.shape[1], len.div_ceil(chunk)];
    let carries = match extents[2] {
        1 => stream.output(accumulator(dtype), &[])?.broadcast(extents)?,
        _ => scan(stream, &reduce::chunk_sums(stream, input, chunk)?, Some(2))?,
    };
    let spans = |part: &[usize]| {
        let elements = span(&[part[0], part[1], (part[2] * chunk).min(len)], &layout.strides);
        [elements * dtype.size(), span(part, carries.strides()) * carries.dtype().size()]
    };
    for piece in split::to_fit(&extents, device.max_binding_bytes, spans) {
        let (outer, inner, chunks) = (&piece[0], &piece[1], &piece[2]);
        let from = layout.window([outer, inner, &(chunks.start * chunk..(chunks.end * chunk).min(len))]);
        let earlier = chunks.start.saturating_sub(1)..(chunks.end - 1).max(1);
        let carries = &carries.view(carries.layout().window([outer, inner, &earlier]));
        // Contiguous lines lie along the second axis, and the kernel wants them along the first.
        let axes = if lanes > 0 { [1, 0, 2] } else { [0, 1, 2] };
        let lines = outer.len() * inner.len();
        let blocks = match lanes {
            0 => (lines * chunks.len()).div_ceil(THREADS),
            _ => lines.div_ceil(THREADS / lanes) * chunks.len(),
        };
        output.with_layout(Layout { offset: from.offset - layout.offset, ..from.clone() }, |output| {
            let kernel = Scan {
                input: &input.view(from.clone()),
                carries,
                output,
                lanes: lanes as u32,
                starts_line: (chunks.start == 0).into(),
                lines,
                inner: inner.len(),
                len: from.shape[2],
                chunk,
                chunks: chunks.len(),
                strides: &axes.map(|axis| from.strides[axis]),
                carry_strides: &[0, 1].map(|axis| carries.strides()[axes[axis]]),
                items,
            };
            // SAFETY: the output is laid out as the input, each element has one writer, and there is a
            // carry for every chunk but a line's first.
            unsafe { kernel.launch(stream, Grid::blocks(blocks)) }
        })?;
    }
    Ok(())
}
