//! The softmax of short rows that cannot be read in packets, such as ViT's 197.
//!
//! Each load brings one element, so instructions bound the speed. This kernel is therefore unrolled for its row's
//! length, and keeps each exponential in a register. Up to a subgroup shares a row.

use super::rows;
use crate::backend::Grid;
use crate::error::Result;
use crate::kernel::{AnyIn, AnyOut, BuiltIn, Expr, MAX_LEN, SUBGROUP, Word};
use crate::runtime::{Stream, Tensor, Untyped};

pub const MAX_ROW: usize = 32 * SUBGROUP as usize;
/// The elements that a thread holds, where a subgroup is enough. Counts are multiples of a quarter of this, so that
/// rows of many lengths compile few kernels.
const ITEMS: usize = 16;

/// The lanes that share a row, and the elements that each holds.
fn plan(len: usize) -> [usize; 2] {
    // With fewer than eight, a load would touch too many cache lines.
    let lanes = len.div_ceil(ITEMS).max(len.div_ceil(ITEMS / 4).min(8)).next_power_of_two().min(SUBGROUP as usize);
    [lanes, len.div_ceil(lanes).next_multiple_of(ITEMS / 4)]
}

/// A row length for each variant of the kernel, for the warm-up. They are odd, so that none can be read in packets.
pub fn one_row_of_each_kind() -> Vec<usize> {
    let mut lens = Vec::from_iter((3..MAX_ROW).step_by(2));
    lens.dedup_by_key(|len| plan(*len));
    lens
}

pub fn softmax(stream: &Stream, x: &Tensor) -> Result<Tensor> {
    let (mut y, len) = (stream.output(x.dtype(), x.shape())?, x.shape()[1]);
    let [lanes, items] = plan(len);
    for batch in rows::batches_within(stream, [x, &y], MAX_LEN) {
        let (source, stride) = (&rows::take(x, &batch).spanned(), x.strides()[0] as u32);
        rows::write(&mut y, &batch, |y| {
            SOFTMAX.launch(stream, [lanes, items], Grid::threads(batch.len() * lanes), (source, y, len as u32, stride))
        })?;
    }
    Ok(y)
}

const SOFTMAX: BuiltIn<[usize; 2], (AnyIn, AnyOut, Word, Word)> = BuiltIn {
    name: "short_softmax",
    threads: 256,
    body: |k, [lanes, items], (x, y, len, stride)| {
        let (row, columns) = (k.thread_index() / lanes, (0..items).map(|item| k.thread() % lanes + item * lanes));
        let across_row = |values: &[Expr<f32>], combine: fn(Expr<f32>, Expr<f32>) -> Expr<f32>| {
            let own = values.iter().copied().reduce(combine).expect("a thread has items");
            (0..lanes.ilog2()).fold(own, |own, bit| combine(own, k.shuffle(own, k.lane() ^ (1 << bit))))
        };
        let load = |column: Expr<u32>| x.load::<Untyped>(row * stride + column).cast::<f32>();
        let held = Vec::from_iter(columns.clone().map(|column| column.lt(len).select(load(column), f32::NEG_INFINITY)));
        // A NaN that this drops comes back through the sum.
        let top = across_row(&held, |a, b| a.lt(b).select(b, a));
        let powers = Vec::from_iter(held.iter().map(|&value| (value - top).exp()));
        let scale = 1.0 / across_row(&powers, |a, b| a + b);
        for (column, power) in columns.zip(powers) {
            y.store_packet(row * len + column, &[power * scale], column.lt(len));
        }
    },
};
