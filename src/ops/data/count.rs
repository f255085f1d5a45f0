//! Histograms and `bincount`, with privatised counts.
//!
//! A block counts into shared memory, and adds its counts to the result once. Where the bins do not fit, several blocks
//! read the same data at the same time, each for its own range of them. Many more bins than that take global atomics.

use std::ops::RangeInclusive;

use super::{ITEMS, check_countable, check_real, flatten, launches};
use crate::backend::{Capabilities, Grid};
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::kernel::{AnyIn, BuiltIn, Context, Expr, MAX_LEN, Out, Word};
use crate::ops::{self, check_float, rows};
use crate::runtime::{Pending, Stream, Tensor, Untyped, Work};

/// Past this many reads of the data, global atomics are quicker.
const MAX_RANGES: usize = 8;
/// The edges of equal bins are made on the host.
const MAX_EQUAL_BINS: usize = 1 << 24;

/// How often each of 0, 1, 2 and so on occurs among the integers `x`, up to the largest, and at least `min_len` counts.
///
/// The result's length depends on the data, so it must be awaited. For NumPy's `weights`, see
/// [`scatter_add`](super::scatter_add).
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let counts = ops::bincount(&stream, &stream.upload(&[1, 3, 1], [3])?, 0).wait()?;
/// assert_eq!(stream.download(&counts).wait()?, [0, 2, 0, 1]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] if an element is negative, or is 2³¹ or more. [`Error::Unsupported`] if `x` does not hold
/// integers.
pub fn bincount<T>(stream: &Stream, x: &Tensor<T>, min_len: usize) -> Pending<Tensor<u32>> {
    Pending::start(stream.engine(), || {
        stream.check_can_wait()?;
        ops::check_operand(stream, x)?;
        check_countable("bincount", x.len())?;
        if !x.dtype().is_integer() {
            return Err(Error::Unsupported(format!("bincount of {}; use `histogram`", x.dtype())));
        }
        if x.is_empty() {
            return Ok(Pending::ready(stream.engine(), stream.zeros([min_len])?));
        }
        let _operation = stream.operation("bincount", Work::bytes(x.bytes()));
        let x = flatten(stream, x)?;
        // Read as unsigned, negative elements are the largest, so one maximum finds both those and the oversized.
        let largest = match x.dtype() {
            DType::I32 | DType::U32 => ops::max(stream, &x.reinterpret::<u32>()?, None)?,
            _ => ops::map(stream, (&ops::min(stream, &x, None)?, &ops::max(stream, &x, None)?), |(least, most)| {
                (least.ge(0) & most.eq(most.cast::<u32>().cast_to::<Untyped>(most.dtype))).select(most.cast(), u32::MAX)
            })?,
        };
        let (largest, stream) = (stream.download(&largest), stream.clone());
        Ok(largest.and_then_blocking(move |largest| {
            require!((largest[0] as usize) < MAX_LEN, "bincount takes no negative element, and none of 2^31 or more");
            Ok(Pending::ready(stream.engine(), count(&stream, &x, None, min_len.max(largest[0] as usize + 1))?))
        }))
    })
}

/// The counts of `x` in `bins` equal parts of `range`, whose edges are those of `numpy.linspace`. As in NumPy, a bin
/// holds its lower edge, the last also its upper one, and elements outside the range or NaN are left out.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let x = stream.upload(&[0.0_f32, 0.5, 0.7, 1.0, 9.0], [5])?;
/// assert_eq!(stream.download(&ops::histogram(&stream, &x, 2, 0.0..=1.0)?).wait()?, [1, 3]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] unless there are 1 to 2²⁴ bins, and the range is finite and ascends. Integers of 32 bits or
/// more are compared as `f64`, so they give [`Error::Unsupported`] on a device that lacks it.
#[doc(alias = "histc")]
pub fn histogram<T>(stream: &Stream, x: &Tensor<T>, bins: usize, range: RangeInclusive<f64>) -> Result<Tensor<u32>> {
    let (low, high) = range.into_inner();
    require!((1..=MAX_EQUAL_BINS).contains(&bins), "a histogram has 1 to {MAX_EQUAL_BINS} equal bins, not {bins}");
    require!(low < high && (high - low).is_finite(), "a histogram needs a finite range, not {low}..={high}");
    let edges = (0..bins).map(|edge| low + edge as f64 * ((high - low) / bins as f64)).chain([high]);
    let edges = match x.dtype().size() < 4 || x.dtype() == DType::F32 {
        true => stream.upload(&Vec::from_iter(edges.map(|edge| edge as f32)), [bins + 1])?.into_untyped(),
        false => stream.upload(&Vec::from_iter(edges), [bins + 1])?.into_untyped(),
    };
    histogram_by_edges(stream, x, &edges)
}

/// As [`histogram`], between `edges`, which must ascend. They are floats, and `x` is compared in their type. It uploads
/// nothing, so a graph can hold it.
///
/// ```
/// # use warpline::*;
/// # let stream = Engine::builder().build()?.stream()?;
/// let (x, edges) = (stream.upload(&[0.5_f32, 2.0, 7.0], [3])?, stream.upload(&[0.0_f32, 1.0, 10.0], [3])?);
/// assert_eq!(stream.download(&ops::histogram_by_edges(&stream, &x, &edges)?).wait()?, [1, 2]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn histogram_by_edges<T, E>(stream: &Stream, x: &Tensor<T>, edges: &Tensor<E>) -> Result<Tensor<u32>> {
    check_real(stream, "histogram", x)?;
    check_float(stream, "a histogram's edges", edges)?;
    check_countable("histogram", x.len())?;
    require!(
        edges.shape().len() == 1 && edges.len() > 1,
        "a histogram needs a row of two or more edges, not {edges:?}"
    );
    let _operation = stream.operation("histogram", Work::bytes(x.bytes()));
    count(stream, &flatten(stream, x)?, Some(&flatten(stream, edges)?), edges.len() - 1)
}

struct Plan {
    threads: usize,
    /// The bins that a block holds in shared memory, or 0.
    held: usize,
    ranges: usize,
    /// The blocks that share out the data for each range.
    readers: usize,
}

impl Plan {
    fn new(device: &Capabilities, len: usize, bins: usize) -> Self {
        let threads = if device.max_threads >= 1024 { 1024 } else { 256 };
        let held = bins.next_power_of_two().clamp(256, 1 << (device.shared_bytes / 4).ilog2());
        let held = if bins <= MAX_RANGES * held && len >= bins { held } else { 0 };
        let ranges = if held == 0 { 1 } else { bins.div_ceil(held) };
        let resident = (device.shared_bytes / (4 * held).max(1)).clamp(1, 2048 / threads) * device.multiprocessors;
        let rounds = len.div_ceil(threads * ITEMS);
        // A histogram's search takes up to 32 turns for each item.
        let for_budget = device.loop_budget.map_or(1, |budget| rounds.div_ceil(budget / (64 * ITEMS)));
        Self { threads, held, ranges, readers: (resident / ranges).max(for_budget).min(rounds) }
    }
}

fn count(stream: &Stream, x: &Tensor, edges: Option<&Tensor>, bins: usize) -> Result<Tensor<u32>> {
    let mut counts = stream.zeros([bins])?;
    for run in launches(stream, x.len(), x.dtype().size()) {
        let Plan { threads, held, ranges, readers } = Plan::new(stream.capabilities(), run.len(), bins);
        let x = &rows::take(x, &run);
        let (kernel, arguments) =
            (BuiltIn { name: "count", threads, body }, (x, edges.unwrap_or(x), &mut counts, ranges as u32));
        kernel.launch(stream, (held, edges.is_some()), Grid::blocks(ranges * readers), arguments)?;
    }
    Ok(counts)
}

fn body(k: Context, (held, has_edges): (usize, bool), (x, edges, counts, ranges): (AnyIn, AnyIn, Out<u32>, Word)) {
    let threads = k.threads() as usize;
    let for_each_bin = |add: &dyn Fn(Expr<u32>)| {
        let start = k.block() / ranges * (threads * ITEMS) + k.thread();
        k.for_range(start..x.len(), k.blocks() / ranges * (threads * ITEMS), |first| {
            let items = Vec::from_iter((0..ITEMS).map(|item| first + item * threads).map(|at| (at, x.load(at))));
            for (at, value) in items {
                let bin = if has_edges { bin_between(k, edges, value) } else { value.cast() };
                add(at.lt(x.len()).select(bin, u32::MAX));
            }
        });
    };
    if held == 0 {
        return for_each_bin(&|bin| counts.atomic_add(bin, 1));
    }
    let (own, lowest) = (k.shared::<u32>(held), k.block() % ranges * held);
    k.for_range(k.thread()..own.len(), threads, |bin| own.store(bin, 0));
    k.barrier();
    // A bin of another range is out of bounds, and so is passed over.
    for_each_bin(&|bin| own.atomic_add(bin - lowest, 1));
    k.barrier();
    k.for_range(k.thread()..own.len(), threads, |bin| {
        let count = own.load(bin);
        k.when(count.ne(0), || counts.atomic_add(lowest + bin, count));
    });
}

/// The value's bin, or `u32::MAX`. It guesses that the bins are equal, and searches only if the edges say otherwise.
fn bin_between(k: Context, edges: AnyIn, value: Expr<Untyped>) -> Expr<u32> {
    let wide = ops::accumulator(edges.dtype);
    let edge = |at: Expr<u32>| edges.load::<Untyped>(at).cast_to::<Untyped>(wide);
    let (value, bins) = (value.cast_to::<Untyped>(edges.dtype).cast_to::<Untyped>(wide), edges.len() - 1);
    let (low, high) = (edge(0.into()), edge(bins));
    let guess = ((value - low) * (bins.cast_to::<Untyped>(wide) / (high - low))).cast::<u32>().min(bins - 1);
    let (is_inside, bin) = (value.ge(low) & value.le(high), k.var(guess));
    k.when(is_inside & !(value.ge(edge(guess)) & value.lt(edge(guess + 1))), || {
        let above = k.var(bins);
        bin.set(0);
        let halve = || {
            let middle = (bin.get() + above.get()) / 2;
            k.when_else(value.ge(edge(middle)), || bin.set(middle), || above.set(middle));
        };
        k.repeat_while(|| (above.get() - bin.get()).gt(1), halve);
    });
    is_inside.select(bin.get(), u32::MAX)
}
