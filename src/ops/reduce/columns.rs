//! Sums down the columns of dense halves, for which the general kernel would load two bytes at a time.
//!
//! A thread takes a packet of columns. The `lanes` threads of a packet take its rows in turn, so a warp reads
//! neighbours however narrow the matrix is. Bound by memory.

use crate::backend::{Capabilities, Grid};
use crate::build::abi::DType;
use crate::error::Result;
use crate::kernel::{AnyIn, AnyOut, BuiltIn, Expr, MAX_LEN, Scalar, Word};
use crate::runtime::{Stream, Tensor, Untyped};

pub const WIDTH: usize = 8;
/// The loads that a thread has in flight.
const UNROLL: usize = 8;
/// The fewest rows for a thread that shares its packet, and the most for any thread.
const ROWS: [usize; 2] = [32, 128];
/// Below this, latency bounds a sum, and the general kernel needs fewer passes.
const MIN_ELEMENTS: usize = 1 << 18;

/// The partial sums to make of each column of `[outer, len, inner]`. `None` if this kernel does not serve `x`.
pub fn lanes(device: &Capabilities, x: &Tensor) -> Option<usize> {
    let (len, inner) = (x.shape()[1], x.shape()[2]);
    let is_aligned = x.offset_from_alignment().is_multiple_of(WIDTH) && inner.is_multiple_of(WIDTH);
    let fits = (MIN_ELEMENTS..=MAX_LEN).contains(&x.len()) && x.bytes() <= device.max_binding_bytes;
    // With one row, sums in `f32` could outgrow a binding.
    let serves = has_halves(x) && x.is_contiguous() && is_aligned && fits && len > 1;
    serves.then(|| {
        let to_fill = 2048 * device.multiprocessors / (x.len() / len / WIDTH);
        to_fill.min(len / ROWS[0]).max(len.div_ceil(ROWS[1]))
    })
}

fn has_halves(x: &Tensor) -> bool {
    matches!(x.dtype(), DType::F16 | DType::BF16)
}

/// Compiles the kernels for `x`'s type. A sum that is large enough to choose them might not fit a memory cap.
pub fn rehearse(stream: &Stream, x: &Tensor) -> Result<()> {
    let mut dtypes = [x.dtype(), DType::F32].into_iter().filter(|_| has_halves(x));
    dtypes.try_for_each(|dtype| sum(stream, x, 1, 1, dtype).map(drop))
}

/// From `[outer, len, inner]` to `[outer, lanes, inner]` sums of `dtype`, each divided by `divisor`.
pub fn sum(stream: &Stream, x: &Tensor, lanes: usize, divisor: usize, dtype: DType) -> Result<Tensor> {
    let [outer, len, inner] = [0, 1, 2].map(|axis| x.shape()[axis]);
    let mut sums = stream.output(dtype, &[outer, lanes, inner])?;
    let grid = Grid::threads(sums.len() / WIDTH);
    SUM.launch(stream, (), grid, (x, &mut sums, len as u32, (inner / WIDTH) as u32, lanes as u32, divisor as f32))?;
    Ok(sums)
}

type Sum = (AnyIn, AnyOut, Word, Word, Word, Scalar<f32>);

const SUM: BuiltIn<(), Sum> = BuiltIn {
    name: "column_sums",
    threads: 256,
    body: |k, (), (x, sums, len, packets, lanes, divisor)| {
        let own = k.thread_index();
        let (lane, top) = (own / packets % lanes, own / packets / lanes * len * packets + own % packets);
        // An index out of range loads zeros.
        let load = |row: Expr<u32>| x.packets(WIDTH).load_packet(row.lt(len).select(top + row * packets, u32::MAX));
        let totals = [(); WIDTH].map(|()| k.var(0.0_f32));
        k.for_range(lane..len, lanes * UNROLL, |first| {
            let rows: Vec<Vec<Expr<Untyped>>> = (0..UNROLL).map(|item| load(first + lanes * item)).collect();
            for (column, total) in totals.iter().enumerate() {
                let round = rows.iter().map(|row| row[column].cast::<f32>()).reduce(|sum, value| sum + value);
                total.set(total.get() + round.expect("a round has rows"));
            }
        });
        let (results, width) = (totals.map(|total| total.get() / divisor), 16 / sums.dtype.size());
        for (part, values) in results.chunks(width).enumerate() {
            sums.packets(width).store_packet(own * (WIDTH / width) + part, values, own.lt(sums.len() / WIDTH));
        }
    },
};
