//! Segmented reduction: sums over ranges of rows, which may be of any lengths.
//!
//! The rows are summed in groups of 32, those sums again in groups of 32, and so on. A range is then at most 62 terms
//! at each level: those before its first whole group, and those after its last. So no thread's work depends on the
//! longest range, nothing is atomic, and a NaN reaches only the ranges that hold it.

use super::THREADS;
use crate::backend::Grid;
use crate::error::{Error, Result, require};
use crate::kernel::{AnyIn, AnyOut, BuiltIn, Expr, In, MAX_LEN, Word};
use crate::ops::{self, accumulator, check_operand, reduce, rows};
use crate::runtime::layout::Dims;
use crate::runtime::{Stream, Tensor, Untyped, Work};

const GROUP_BITS: u32 = 5;
const GROUP: usize = 1 << GROUP_BITS;

/// `y[i] = sum(x[offsets[i]..offsets[i + 1]])` along the first axis. A segment that is empty or runs backwards sums to
/// zero, and an offset past the end counts as the end. Every run gives the same bits.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (x, offsets) = (stream.upload(&[1, 2, 3, 4], [4])?, stream.upload(&[0, 3, 3, 4], [4])?);
/// assert_eq!(stream.download(&ops::segment_sum(&stream, &x, &offsets)?).wait()?, [6, 0, 4]);
/// # Ok::<(), warpline::Error>(())
/// ```
#[doc(alias = "reduceat", alias = "segment_reduce")]
pub fn segment_sum<T>(stream: &Stream, x: &Tensor<T>, offsets: &Tensor<u32>) -> Result<Tensor<T>> {
    check_operand(stream, x)?;
    stream.check_usable(&offsets.core)?;
    let is_row = offsets.shape().len() == 1 && !offsets.is_empty();
    require!(is_row && !x.shape().is_empty(), "cannot sum {x:?} between the offsets {offsets:?}");
    let _operation = stream.operation("segment_sum", Work::bytes(x.bytes()));
    let (count, width) = (offsets.len() - 1, x.shape()[1..].iter().product());
    let matrix = stream.contiguous(x.as_untyped())?.reshape([x.shape()[0], width])?;
    let sums = range_sums(stream, matrix, &offsets.slice(0, ..count)?, &offsets.slice(0, 1..)?)?;
    let shape: Dims = [count].iter().chain(&x.shape()[1..]).copied().collect();
    ops::cast(stream, &sums, x.dtype())?.reshape(shape).map(Tensor::cast)
}

/// A row for each range of a contiguous matrix's rows, in the accumulator's type.
pub(super) fn range_sums(
    stream: &Stream,
    mut level: Tensor,
    starts: &Tensor<u32>,
    ends: &Tensor<u32>,
) -> Result<Tensor> {
    let (len, width, dtype) = (level.shape()[0], level.shape()[1], accumulator(level.dtype()));
    if len >= MAX_LEN {
        return Err(Error::Unsupported(format!("sums by segment take under 2^31 rows, not {len}")));
    }
    let (mut sums, mut shift) = (stream.zeros_of(dtype, [starts.len(), width])?, 0);
    let bounds = starts.as_untyped().unsqueeze(1)?;
    while !level.is_empty() && !sums.is_empty() {
        for ranges in rows::batches_within(stream, [&sums, &bounds], MAX_LEN) {
            let (starts, ends) = (&starts.slice(0, ranges.clone())?, &ends.slice(0, ranges.clone())?);
            for held in rows::batches_within(stream, [&level], MAX_LEN) {
                let (terms, first, end) = (&rows::take(&level, &held), held.start as u32, held.end as u32);
                rows::write(&mut sums, &ranges, |sums| {
                    let grid = Grid::threads(sums.len());
                    ADD_LEVEL.launch(
                        stream,
                        (),
                        grid,
                        (terms, starts, ends, sums, width as u32, len as u32, shift, first, end),
                    )
                })?;
            }
        }
        let groups = level.shape()[0] / GROUP;
        level = reduce::total(stream, &level.slice(0, ..groups * GROUP)?.reshape([groups, GROUP, width])?, 1, dtype)?;
        shift += GROUP_BITS;
    }
    Ok(sums)
}

type AddLevel = (AnyIn, In<u32>, In<u32>, AnyOut, Word, Word, Word, Word, Word);

/// A thread takes one column of one range. `terms` are the level's rows from `first` to `end`, and each stands for
/// `2^shift` of the `len` rows at the bottom.
const ADD_LEVEL: BuiltIn<(), AddLevel> = BuiltIn {
    name: "range_sums",
    threads: THREADS,
    body: |k, (), (terms, starts, ends, sums, width, len, shift, first, end)| {
        let (at, sum) = (k.thread_index(), k.var(Expr::from(0_u32).cast_to::<Untyped>(sums.dtype)));
        let (range, column) = (at / width, at % width);
        let start = (starts.load(range).min(len) + ((1 << shift) - 1)) >> shift;
        let stop = ends.load(range).min(len) >> shift;
        let head_end = stop.min((start + (GROUP - 1)) / GROUP * GROUP);
        k.when(start.lt(stop), || {
            for (from, to) in [(start, head_end), (head_end.max(stop / GROUP * GROUP), stop)] {
                k.for_range(from.max(first)..to.min(end), 1, |row| {
                    let term = terms.load::<Untyped>((row - first) * width + column);
                    sum.set(sum.get() + term.cast_to::<Untyped>(sums.dtype));
                });
            }
            sums.store(at, sums.load::<Untyped>(at) + sum.get());
        });
    },
};
