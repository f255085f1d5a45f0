//! Stream compaction: the elements that a mask keeps, or their positions.
//!
//! One kernel packs the mask into words of 32 bits, a prefix sum of their popcounts gives each word's place in the
//! result, and a second kernel moves the kept elements. The host reads the total before that second kernel, so that the
//! result takes no more memory than it needs.

use super::{ITEMS, THREADS, check_countable, flatten, launches};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::{Result, require};
use crate::kernel::{AnyIn, AnyOut, BuiltIn, Context, Expr, In, Mask, Out, Word};
use crate::ops::{self, check_operand, rows};
use crate::runtime::layout::{Dims, Layout};
use crate::runtime::{Pending, Stream, Tensor, Untyped, Work};

/// NumPy's `x[mask]`: the elements at which `mask` is not zero, in row-major order. A mask with only the leading axes
/// of `x` keeps whole slices.
///
/// The result's length depends on the data, so it must be awaited, and a graph cannot hold the call.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[3, -1, 4, -1], [4])?;
/// let positive = ops::map(&stream, &x, |x| x.gt(0).cast::<u8>())?;
/// let kept = ops::masked_select(&stream, &x, &positive).wait()?;
/// assert_eq!(stream.download(&kept).wait()?, [3, 4]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`](crate::Error::InvalidInput) unless the shape of `x` starts with that of `mask`.
#[doc(alias = "compress", alias = "extract", alias = "filter")]
pub fn masked_select<T: 'static>(stream: &Stream, x: &Tensor<T>, mask: &Tensor<u8>) -> Pending<Tensor<T>> {
    Pending::start(stream.engine(), || {
        stream.check_usable(&x.core)?;
        require!(x.shape().starts_with(mask.shape()), "{mask:?} cannot be a mask on {x:?}");
        let _operation = stream.operation("masked_select", Work::bytes(x.bytes().saturating_add(mask.bytes())));
        if x.shape() == mask.shape() {
            return Ok(compact(stream, mask, Some(flatten(stream, x)?))?.map(Tensor::cast));
        }
        let shape: Dims = [mask.len()].iter().chain(&x.shape()[mask.shape().len()..]).copied().collect();
        let (slices, stream) = (ops::indexing::reshaped(stream, x.as_untyped(), &shape)?, stream.clone());
        Ok(compact(&stream, mask, None)?.and_then_blocking(move |positions| {
            Ok(Pending::ready(stream.engine(), ops::gather_or_zero(&stream, &slices, 0, &positions.cast())?.cast()))
        }))
    })
}

/// The row-major positions of the elements that are not zero. A NaN is one of them.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[0, 7, 8, 0], [2, 2])?;
/// assert_eq!(stream.download(&ops::flatnonzero(&stream, &x).wait()?).wait()?, [1, 2]);
/// assert_eq!(stream.download(&ops::nonzero(&stream, &x).wait()?).wait()?, [0, 1, 1, 0]); // rows, then columns
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn flatnonzero<T>(stream: &Stream, x: &Tensor<T>) -> Pending<Tensor<u32>> {
    Pending::start(stream.engine(), || {
        check_operand(stream, x)?;
        check_countable("nonzero", x.len())?;
        let _operation = stream.operation("nonzero", Work::bytes(x.bytes()));
        let mask = match x.dtype() {
            DType::U8 => x.clone().cast(),
            _ => ops::map(stream, x, |x| x.ne(0).cast::<u8>())?,
        };
        Ok(compact(stream, &mask, None)?.map(Tensor::cast))
    })
}

/// As [`flatnonzero`], with a row of indices for each axis of `x`. Its transpose is NumPy's `argwhere`.
#[doc(alias = "argwhere", alias = "where")]
pub fn nonzero<T>(stream: &Stream, x: &Tensor<T>) -> Pending<Tensor<u32>> {
    Pending::start(stream.engine(), || {
        require!(!x.shape().is_empty(), "nonzero needs at least one axis");
        let (Layout { shape, strides, .. }, later) = (Layout::contiguous(x.shape()), stream.clone());
        Ok(flatnonzero(stream, x).and_then_blocking(move |flat| {
            let along = |(&len, &stride): (&usize, &usize)| match flat.is_empty() {
                true => Ok(flat.clone()),
                false => ops::map(&later, &flat, |at| at / stride % len),
            };
            let indices = shape.iter().zip(&strides).map(along).collect::<Result<Vec<_>>>()?;
            Ok(Pending::ready(later.engine(), ops::stack(&later, &Vec::from_iter(&indices), 0)?))
        }))
    })
}

/// The elements that `mask` keeps of `source`, which is one contiguous row. With no source, it gives their positions.
pub(super) fn compact(stream: &Stream, mask: &Tensor<u8>, source: Option<Tensor>) -> Result<Pending<Tensor>> {
    stream.check_can_wait()?;
    check_countable("a selection", mask.len())?;
    let (mask, dtype) = (flatten(stream, mask)?, source.as_ref().map_or(DType::U32, Tensor::dtype));
    if mask.is_empty() {
        return Ok(Pending::ready(stream.engine(), stream.output(dtype, &[0])?));
    }
    let runs = Vec::from_iter(launches(stream, mask.len(), dtype.size()));
    let words_of = |run: &std::ops::Range<usize>| run.start / 32..run.end.div_ceil(32);
    let words = [mask.len().div_ceil(32)];
    let (mut bits, mut counts) = (stream.empty::<u32>(words)?, stream.empty::<u32>(words)?);
    for run in &runs {
        let (mut bits, mut counts) = (bits.slice_mut(0, words_of(run))?, counts.slice_mut(0, words_of(run))?);
        PACK.launch(stream, (), Grid::threads(bits.len()), (&rows::take(&mask, run), &mut bits, &mut counts))?;
    }
    let ends = ops::cumsum(stream, &counts, 0)?;
    let lasts = runs.iter().map(|run| ends.slice(0, words_of(run).end - 1..words_of(run).end));
    let lasts = lasts.collect::<Result<Vec<_>>>()?;
    let lasts =
        if let [only] = &lasts[..] { only.clone() } else { ops::concatenate(stream, &Vec::from_iter(&lasts), 0)? };

    let (totals, stream) = (stream.download(&lasts), stream.clone());
    Ok(totals.and_then_blocking(move |totals| {
        let mut kept = stream.output(dtype, &[totals[runs.len() - 1] as usize])?;
        // Elements move as plain bits, so that any device can move any type.
        let plain = [DType::U8, DType::I16, DType::U32][dtype.size().min(4) / 2];
        let width = dtype.size() / plain.size();
        let row = |start: usize, len: usize| Layout::new(&[len * width], &[1], start * width);
        for (run, (&before, &through)) in runs.iter().zip([0].iter().chain(&totals).zip(&totals)) {
            let (bits, ends) = (&bits.slice(0, words_of(run))?, &ends.slice(0, words_of(run))?);
            let from = source.as_ref().map(|it| it.view_as(plain, row(it.layout().offset + run.start, run.len())));
            let grid = Grid::blocks(if before == through { 0 } else { run.len().div_ceil(THREADS * ITEMS) });
            kept.with_view_as(plain, row(before as usize, (through - before) as usize), |kept| {
                let arguments =
                    (from.as_ref().unwrap_or(bits.as_untyped()), bits, ends, kept, before, run.start as u32);
                MOVE.launch(&stream, from.as_ref().map(|_| width), grid, arguments)
            })?;
        }
        Ok(Pending::ready(stream.engine(), kept))
    }))
}

/// A thread takes 32 bytes of the mask.
const PACK: BuiltIn<(), (AnyIn, Out<u32>, Out<u32>)> = BuiltIn {
    name: "pack_mask",
    threads: THREADS,
    body: |k, (), (mask, bits, counts)| {
        let (word, packed) = (k.thread_index(), k.var(0_u32));
        let whole = || {
            let quads = [0, 1].into_iter().flat_map(|half| mask.packets(16).load_cells(word * 2 + half));
            quads.zip(0..).for_each(|(quad, i)| packed.set(packed.get() | nonzero_bytes(Expr::word(quad)) << (4 * i)));
        };
        let one = |at: Expr<u32>| packed.set(packed.get() | mask.load::<u8>(at).ne(0).cast::<u32>() << (at % 32));
        k.when_else(word.lt(mask.len() / 32), whole, || k.for_range(word * 32..mask.len(), 1, one));
        bits.store(word, packed.get());
        counts.store(word, packed.get().count_ones());
    },
};

/// A bit for each of a word's bytes that is not zero. The product gathers their top bits.
fn nonzero_bytes(word: Expr<u32>) -> Expr<u32> {
    let tops = (((word & 0x7f7f_7f7f) + 0x7f7f_7f7f) | word) & 0x8080_8080_u32;
    ((tops >> 7) * 0x0102_0408) >> 24
}

type Move = (AnyIn, In<u32>, In<u32>, AnyOut, Word, Word);

/// Moves each kept element to its place. The variant is an element's width in units of `source`, or `None` to store its
/// position instead.
const MOVE: BuiltIn<Option<usize>, Move> = BuiltIn {
    name: "compact",
    threads: THREADS,
    body: |k: Context, width, (source, bits, ends, kept, before, first)| {
        let find = |item: usize| {
            let at = k.block() * (THREADS * ITEMS) + k.thread() + item * THREADS;
            let onward = bits.load(at / 32) >> (at % 32);
            let is_kept = (onward & 1).eq(1);
            // An index out of range loads nothing, and takes no branch.
            let load = |width| source.packets(width).load_packet::<Untyped>(is_kept.select(at, u32::MAX));
            let value = width.map_or_else(|| vec![(at + first).retyped()], load);
            (is_kept.select(ends.load(at / 32) - onward.count_ones() - before, u32::MAX), value)
        };
        for (place, value) in Vec::from_iter((0..ITEMS).map(find)) {
            kept.packets(value.len()).store_packet(place, &value, Mask::always());
        }
    },
};
