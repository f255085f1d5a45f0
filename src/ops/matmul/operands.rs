//! The layouts of a product's operands. The fast kernels read rows that are aligned to 16 bytes, in whole chunks of 16.
//! Any other operand is first packed into padded scratch.

use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::Result;
use crate::runtime::kernels::PadRows;
use crate::runtime::{Stream, Tensor};

/// The bytes that a row is padded to a multiple of.
pub const CHUNK: usize = 16;

/// How `[batches, rows, k]` lies in memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Storage {
    /// Whether k comes before the rows.
    pub is_transposed: bool,
    /// The alignment in bytes of every stored row's start, up to a chunk. It is 0 if rows are not contiguous, or
    /// overlap.
    pub start: usize,
    /// The alignment that both a row's start and its end have.
    pub ends: usize,
    /// In elements: the stride of its stored rows, what it spans, and what a copy would hold.
    pub pitch: usize,
    pub span: usize,
    pub len: usize,
}

impl Storage {
    pub fn of(operand: &Tensor) -> Self {
        let (shape, strides, size) = (operand.shape(), operand.strides(), operand.dtype().size());
        let is_transposed = shape[1] > 1 && (shape[2] == 1 || strides[1] < strides[2]);
        let (outer, inner) = if is_transposed { (2, 1) } else { (1, 2) };
        // An axis of length one has a stride that means nothing.
        let stride = |axis: usize| if shape[axis] > 1 { strides[axis] } else { 0 };
        let batches = if stride(0) == 0 { 1 } else { shape[0] };
        let overlaps = operand.layout().window([&(0..batches)]).may_overlap();
        let places = operand.offset_from_alignment() | stride(0) | stride(outer);
        let start = if overlaps || stride(inner) > 1 { 0 } else { alignment(places.wrapping_mul(size)) };
        let (ends, len) = (start.min(alignment(shape[inner] * size)), batches * shape[1] * shape[2]);
        Self { is_transposed, start, ends, pitch: stride(outer), span: operand.layout().span(), len }
    }

    pub fn dense(dtype: DType, rows: usize, k: usize) -> Self {
        let start = alignment(k * dtype.size());
        Self { is_transposed: false, start, ends: start, pitch: k, span: rows * k, len: rows * k }
    }
}

fn alignment(bytes: usize) -> usize {
    1 << (bytes | CHUNK).trailing_zeros()
}

/// An operand in the order in which a kernel reads it. A shared matrix becomes a single batch.
pub fn stored(stream: &Stream, operand: &Tensor, is_transposed: bool, must_pack: bool) -> Result<Tensor> {
    let operand = if operand.strides()[0] == 0 { operand.slice(0, ..1)? } else { operand.clone() };
    let stored = if is_transposed { operand.t() } else { operand };
    if must_pack { pack(stream, &stored)?.slice(2, ..stored.shape()[2]) } else { Ok(stored) }
}

/// A copy of `[batches, rows, len]` with rows of whole chunks. On CUDA they end in zeros; shaders mask the ends.
fn pack(stream: &Stream, x: &Tensor) -> Result<Tensor> {
    let (shape, width) = (x.shape(), x.dtype().size());
    let (len, padded) = (shape[2], shape[2].next_multiple_of(CHUNK / width));
    if stream.capabilities().tier.is_none() || len == padded {
        return copy_with_pitch(stream, x, padded);
    }
    let source = &if x.strides()[2] == 1 || len == 1 { x.clone() } else { stream.copy(x)? };
    let mut packed = stream.output(x.dtype(), &[shape[0], shape[1], padded])?;
    let chunks = packed.bytes() / CHUNK;
    let kernel = PadRows {
        source,
        destination: &mut packed,
        chunks: chunks as u32,
        row_chunks: (padded * width / CHUNK) as u32,
        rows: shape[1] as u32,
        len: len as u32,
        strides: &[source.strides()[0], source.strides()[1]],
        width,
    };
    // SAFETY: a thread reads only below `len`, and writes its own chunk. The planner keeps their count in 31 bits.
    unsafe { kernel.launch(stream, Grid::threads(chunks)) }.map(|()| packed)
}

/// A copy of `[batches, rows, len]` in rows of `pitch` elements, whose ends hold anything.
pub fn copy_with_pitch(stream: &Stream, x: &Tensor, pitch: usize) -> Result<Tensor> {
    let mut wide = stream.output(x.dtype(), &[x.shape()[0], x.shape()[1], pitch])?;
    let window = wide.slice(2, ..x.shape()[2])?.layout().clone();
    wide.with_layout(window, |wide| stream.copy_view(x, wide)).map(|()| wide)
}
