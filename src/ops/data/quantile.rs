//! Medians and quantiles.
//!
//! A long row takes a radix select: three passes, each of which counts the next digit of the keys that still match, for
//! both neighbours of the quantile at once. Short rows, `f64` and many quantiles take a sort.

use super::{ITEMS, THREADS, check_countable, launches};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::{Result, require};
use crate::expr;
use crate::kernel::{AnyIn, BuiltIn, Expr, In, MAX_LEN, Out, Word};
use crate::ops::rows::{self, Rows};
use crate::ops::{self, accumulator, check_float, map::generate};
use crate::runtime::layout::Dims;
use crate::runtime::{Stream, Tensor, Untyped, Work};

/// The lowest bit of each digit, and its width.
const DIGITS: [(u32, u32); 3] = [(21, 11), (10, 11), (0, 10)];
const BINS: usize = 1 << 11;
/// In a shorter row, the counts would outweigh the data.
const MIN_LEN_TO_SELECT: usize = 1 << 15;
/// One sort costs about as much as this many radix selects.
const MAX_SELECTIONS: usize = 4;
/// The most rounds of loads for which a block keeps its counts.
const MAX_ROUNDS: usize = 32;

/// The median along `axis`, or with `None`, of everything. It is NaN if any element is, and over no elements.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[4.0_f32, 1.0, 100.0, 2.0], [4])?;
/// assert_eq!(stream.download(&ops::median(&stream, &x, None)?).wait()?, [3.0]);
/// assert_eq!(stream.download(&ops::quantiles(&stream, &x, &[0.0, 0.25], 0)?).wait()?, [1.0, 1.75]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::Unsupported`](crate::Error::Unsupported) for integers, because their own type cannot hold a median.
pub fn median<T>(stream: &Stream, x: &Tensor<T>, axis: impl Into<Option<isize>>) -> Result<Tensor<T>> {
    let one = quantiles(stream, x, &[0.5], axis)?;
    one.reshape(&one.shape()[1..])
}

/// The quantiles at each of `fractions`, from 0 to 1, which make a new first axis. It interpolates linearly between two
/// elements, as NumPy's default method does. Otherwise it is as [`median`].
#[doc(alias = "quantile", alias = "percentile")]
pub fn quantiles<T>(
    stream: &Stream,
    x: &Tensor<T>,
    fractions: &[f64],
    axis: impl Into<Option<isize>>,
) -> Result<Tensor<T>> {
    check_float(stream, "quantiles", x)?;
    require!(fractions.iter().all(|q| (0.0..=1.0).contains(q)), "quantiles lie from 0 to 1, unlike {fractions:?}");
    let _operation = stream.operation("quantiles", Work::bytes(x.bytes()));
    let Rows { matrix, kept, .. } = Rows::new(stream, x.as_untyped(), axis.into())?;
    let (count, len, dtype) = (matrix.shape()[0], matrix.shape()[1], x.dtype());
    let shape: Dims = [fractions.len()].iter().chain(&kept).copied().collect();
    if matrix.is_empty() || fractions.is_empty() {
        return generate(stream, &shape, || Expr::constant(f32::NAN).cast_to(dtype));
    }
    check_countable("quantiles", len)?;

    let selects = dtype != DType::F64 && len >= MIN_LEN_TO_SELECT && fractions.len() <= MAX_SELECTIONS;
    let matrix = if selects { stream.contiguous(&matrix)? } else { ops::sort(stream, &matrix, 1)? };
    let mut results = stream.output(dtype, &[fractions.len(), count, 1])?;
    for (number, fraction) in fractions.iter().enumerate() {
        let place = fraction * (len - 1) as f64;
        let ranks = [place.floor() as usize, place.ceil() as usize];
        let column = |at: usize| matrix.slice(1, at..=at);
        let [low, high, last] = match selects {
            true => select(stream, &matrix, ranks)?,
            false => [column(ranks[0])?, column(ranks[1])?, column(len - 1)?],
        };
        ops::map_in_place(
            stream,
            &mut *results.slice_mut(0, number..=number)?,
            (&low, &high, &last),
            |_, (low, high, last)| {
                let [low, high] = [low, high].map(|end| end.cast_to(accumulator(dtype)));
                (!last.is_nan()).select(between(low, high, place.fract()), f32::NAN).cast_to(dtype)
            },
        )?;
    }
    results.reshape(shape).map(Tensor::cast)
}

/// `low + weight * (high - low)`, computed from the nearer end so that both ends are exact. A weighted mean serves
/// where the difference overflows, and halfway, where it rounds only once.
fn between(low: Expr<Untyped>, high: Expr<Untyped>, weight: f64) -> Expr<Untyped> {
    let (gap, mean) = (high - low, low * (1.0 - weight) + high * weight);
    let near = match weight {
        ..0.5 => low + gap * weight,
        0.5 => mean,
        _ => high - gap * (1.0 - weight),
    };
    low.eq(high).select(low, gap.lt(f64::INFINITY).select(near, mean))
}

/// Three columns: each row's element at each of the `ranks`, and a flag that is NaN where the row holds a NaN.
fn select(stream: &Stream, matrix: &Tensor, ranks: [usize; 2]) -> Result<[Tensor; 3]> {
    let (count, len) = (matrix.shape()[0], matrix.shape()[1]);
    // For each of a row's two searches: the digits found, and the rank among the keys that start with them.
    let rank = || expr::index(1).eq(0).select(Expr::constant(ranks[0] as u32), ranks[1]);
    let (mut searches, mut last) = (generate(stream, &[count, 2, 2], || rank() * expr::index(2))?, None);
    for digit in DIGITS {
        let (mut counts, mut next) = (stream.zeros::<u32>([count, 2, BINS])?, stream.empty::<u32>([count, 2, 2])?);
        for batch in rows::batches_within(stream, [matrix], MAX_LEN) {
            let searches = &searches.slice(0, batch.clone())?;
            // Only a single row can be too long for a launch.
            let whole = (batch.len() > 1).then_some(0..len);
            for run in launches(stream, len, matrix.dtype().size()).filter(|_| batch.len() == 1).chain(whole) {
                let x = &rows::take(matrix, &batch).slice(1, run.clone())?;
                let rounds =
                    (x.len() / (8 * stream.capabilities().multiprocessors * THREADS * ITEMS)).clamp(2, MAX_ROUNDS);
                let per_row = run.len().div_ceil(rounds * THREADS * ITEMS);
                let arguments =
                    (x, searches, &mut *counts.slice_mut(0, batch.clone())?, run.len() as u32, per_row as u32);
                COUNT_DIGIT.launch(stream, digit, Grid::blocks(batch.len() * per_row), arguments)?;
            }
            let ends = &ops::cumsum(stream, &counts.slice(0, batch.clone())?, 2)?;
            let arguments = (ends, searches, &mut *next.slice_mut(0, batch)?, digit.1);
            PICK_DIGIT.launch(stream, (), Grid::threads(ends.len()), arguments)?;
        }
        // Only a NaN has the largest first digit.
        last.get_or_insert(counts.slice(1, ..1)?.slice(2, BINS - 1..)?.reshape([count, 1])?);
        searches = next;
    }
    let keys = |search: usize| searches.slice(1, search..=search)?.slice(2, ..1)?.reshape([count, 1]);
    let (low, high, last) =
        ops::map_many(stream, (&keys(0)?, &keys(1)?, &last.expect("there are digits")), |(low, high, nans)| {
            (value_of(low), value_of(high), nans.eq(0).select(Expr::constant(0.0_f32), f32::NAN))
        })?;
    Ok([low, high, last].map(Tensor::into_untyped))
}

const SIGN: u32 = 1 << 31;

/// A word with the order of the floats, and NaN last.
fn key_of(value: Expr<f32>) -> Expr<u32> {
    let bits = value.to_bits();
    (!value.is_nan()).select(bits.lt(SIGN).select(bits | SIGN, !bits), u32::MAX)
}

fn value_of(key: Expr<u32>) -> Expr<f32> {
    Expr::from_bits(key.lt(SIGN).select(!key, key ^ SIGN))
}

type CountDigit = (AnyIn, In<u32>, Out<u32>, Word, Word);

/// `per_row` blocks share each row of `len`.
const COUNT_DIGIT: BuiltIn<(u32, u32), CountDigit> = BuiltIn {
    name: "count_digit",
    threads: THREADS,
    body: |k, (shift, bits), (x, searches, counts, len, per_row)| {
        let (own, row) = (k.shared::<u32>(2 * BINS), k.block() / per_row);
        let [first, second] = [0, 2].map(|at| searches.load(row * 4 + at));
        (0..2 * BINS).step_by(THREADS).for_each(|bin| own.store(k.thread() + bin, 0));
        k.barrier();
        k.for_range(k.block() % per_row * (THREADS * ITEMS) + k.thread()..len, per_row * (THREADS * ITEMS), |start| {
            let load = |at: Expr<u32>| (at, key_of(x.load::<Untyped>(row * len + at).cast()));
            for (at, key) in Vec::from_iter((0..ITEMS).map(|item| load(start + item * THREADS))) {
                let (found, digit) = (key >> (shift + bits), (key >> shift) % (1 << bits));
                let is_wanted = at.lt(len) & (found.eq(first) | found.eq(second));
                own.atomic_add(is_wanted.select(found.eq(first).select(digit, digit + BINS), u32::MAX), 1);
            }
        });
        k.barrier();
        // While the two searches agree, the first one's counts serve both.
        for bin in (0..2 * BINS).step_by(THREADS).map(|bin| k.thread() + bin) {
            let count = own.load(first.eq(second).select(bin % BINS, bin));
            k.when(count.ne(0), || counts.atomic_add(row * (2 * BINS) + bin, count));
        }
    },
};

type PickDigit = (In<u32>, In<u32>, Out<u32>, Word);

/// A thread takes a bin, and goes on with the search if its rank falls there. `ends` are the counts' running totals.
const PICK_DIGIT: BuiltIn<(), PickDigit> = BuiltIn {
    name: "pick_digit",
    threads: THREADS,
    body: |k, (), (ends, searches, next, bits)| {
        let (at, search, digit) = (k.thread_index(), k.thread_index() / BINS * 2, k.thread_index() % BINS);
        let (rank, before) = (searches.load(search + 1), digit.gt(0).select(ends.load(at - 1), 0));
        k.when(before.le(rank) & rank.lt(ends.load(at)), || {
            next.store(search, searches.load(search) << bits | digit);
            next.store(search + 1, rank - before);
        });
    },
};
