//! Binary search.
//!
//! Each step of a search is a load that no neighbouring thread shares, and those bound the speed. So a block keeps the
//! top of the search tree in shared memory, in breadth-first (Eytzinger) order, which spreads a level over the banks.

use super::{THREADS, check_real, flatten, launches};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::{Error, Result, require};
use crate::kernel::{AnyIn, Array, BuiltIn, Context, Expr, MAX_LEN, Mask, Out, Word};
use crate::ops::{self, PadMode, rows};
use crate::runtime::{Stream, Tensor, Untyped, Work};

/// More levels would leave a multiprocessor too few blocks.
const MAX_HELD_LEVELS: u32 = 14;
/// Where the tree is held, the last levels are read whole, as one sector of the cache.
const LEAF_LEVELS: u32 = 3;
const LEAF: usize = 1 << LEAF_LEVELS;
/// The searches that a thread has under way.
const ITEMS: usize = 4;

/// Where [`searchsorted`] places a value among elements that equal it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Side {
    /// Before them.
    #[default]
    Left,
    /// After them.
    Right,
}

/// For each of `values`, the place in the ascending row `sorted` at which inserting it would keep the order. NaN is
/// last, as [`sort`](crate::ops::sort) leaves it.
///
/// ```
/// # use warpline::{Engine, ops::{self, Side}};
/// # let stream = Engine::builder().build()?.stream()?;
/// let (sorted, values) = (stream.upload(&[10, 20, 20, 30], [4])?, stream.upload(&[20, 35], [2])?);
/// assert_eq!(stream.download(&ops::searchsorted(&stream, &sorted, &values, Side::Left)?).wait()?, [1, 4]);
/// assert_eq!(stream.download(&ops::searchsorted(&stream, &sorted, &values, Side::Right)?).wait()?, [3, 4]);
/// # Ok::<(), warpline::Error>(())
/// ```
///
/// # Errors
/// [`Error::InvalidInput`] unless `sorted` has one axis, and the type of `values`. Its order is not checked.
#[doc(alias = "bucketize", alias = "digitize", alias = "lower_bound")]
pub fn searchsorted<T>(stream: &Stream, sorted: &Tensor<T>, values: &Tensor<T>, side: Side) -> Result<Tensor<u32>> {
    check_real(stream, "searchsorted", sorted)?;
    stream.check_usable(&values.core)?;
    require!(sorted.shape().len() == 1 && sorted.dtype() == values.dtype(), "cannot search {sorted:?} for {values:?}");
    if sorted.len() >= MAX_LEN {
        return Err(Error::Unsupported(format!("searchsorted takes under 2^31 sorted elements, not {}", sorted.len())));
    }
    if sorted.is_empty() {
        return stream.zeros(values.shape());
    }
    let mut places = stream.output(DType::U32, &[values.len()])?;
    let _operation = stream.operation("searchsorted", Work::bytes(values.bytes() + places.bytes()));
    let (device, len, depth) = (stream.capabilities(), sorted.len(), sorted.len().next_power_of_two().ilog2());
    let (mut sorted, flat) = (flatten(stream, sorted)?, flatten(stream, values)?);
    let bytes = flat.dtype().size().max(4);
    let levels = (device.shared_bytes / bytes).ilog2().min(MAX_HELD_LEVELS).min(depth.saturating_sub(LEAF_LEVELS));
    // The searches must repay each block for loading the tree, and the copy that pads the last leaf.
    let holds = levels > 0 && flat.len() >= len.max((2 * device.multiprocessors) << (levels + 1));
    if holds && !len.is_multiple_of(LEAF) {
        sorted = ops::pad(stream, &sorted, &[[0, LEAF - len % LEAF]], PadMode::Edge)?;
    }
    let threads = if holds && device.max_threads >= 1024 { 1024 } else { THREADS };
    for run in launches(stream, flat.len(), bytes) {
        let rounds = run.len().div_ceil(threads * ITEMS);
        let for_budget = device.loop_budget.map_or(1, |budget| rounds.div_ceil(budget / 64));
        let grid = Grid::blocks(if holds { rounds.min(for_budget.max(2 * device.multiprocessors)) } else { rounds });
        rows::write(&mut places, &run, |places| {
            let arguments = (&sorted, &rows::take(&flat, &run), places.cast_mut(), len as u32, depth);
            let kernel = BuiltIn { name: "search_sorted", threads, body };
            kernel.launch(stream, (side, holds.then_some(levels)), grid, arguments)
        })?;
    }
    places.reshape(values.shape()).map(Tensor::cast)
}

fn precedes(side: Side, element: Expr<Untyped>, value: Expr<Untyped>) -> Mask {
    let less = |a: Expr<Untyped>, b: Expr<Untyped>| a.lt(b) | (b.is_nan() & !a.is_nan());
    if side == Side::Left { less(element, value) } else { !less(value, element) }
}

type Search = (AnyIn, AnyIn, Out<u32>, Word, Word);

/// The row is searched as if its last element were repeated up to a length of `2^depth`. A value that belongs after
/// that element is found by one more comparison, at the end.
fn body(k: Context, (side, held): (Side, Option<u32>), (sorted, values, places, len, depth): Search) {
    let (threads, levels) = (k.threads() as usize, held.unwrap_or(0));
    let element = |count: Expr<u32>| sorted.load::<Untyped>(count.min(len) - 1);
    let (tree, below) =
        (hold_tree(k, sorted.dtype, levels, |rank, level| element(rank << (depth - level))), depth - levels);
    k.for_range(k.block() * (threads * ITEMS) + k.thread()..values.len(), k.blocks() * (threads * ITEMS), |first| {
        let start_search = |item: usize| {
            let value = values.load::<Untyped>(first + item * threads);
            let descend = |node: Expr<u32>, _| node * 2 + precedes(side, tree.load(node), value).cast();
            (value, k.var(((0..levels).fold(1.into(), descend) - (1 << levels)) << below))
        };
        let searches = Vec::from_iter((0..ITEMS).map(start_search));
        k.for_range(held.map_or(0, |_| LEAF_LEVELS).into()..below, 1, |level| {
            for (value, place) in &searches {
                let further = place.get() + (1 << (below + held.map_or(0, |_| LEAF_LEVELS) - 1 - level));
                place.set(precedes(side, element(further), *value).select(further, place.get()));
            }
        });
        for (item, &(value, place)) in searches.iter().enumerate() {
            let (place, width) = (place.get(), (16 / sorted.dtype.size()).min(LEAF));
            let packets = 0..held.map_or(0, |_| LEAF / width);
            let leaf = packets.flat_map(|packet| sorted.packets(width).load_packet(place / width + packet));
            let place = leaf.fold(place, |place, element| place + precedes(side, element, value).cast());
            places.store(first + item * threads, (!precedes(side, element(len), value)).select(place, len));
        }
    });
}

/// Node 1 is the root, and node `n` has the children `2n` and `2n + 1`. `key` gives the element that lies
/// `rank / 2^level` of the way along.
fn hold_tree(k: Context, dtype: DType, levels: u32, key: impl Fn(Expr<u32>, u32) -> Expr<Untyped>) -> Array {
    let tree = Array::shared(dtype, 1 << levels);
    for level in 0..levels {
        k.for_range(k.thread()..(1 << level).into(), k.threads(), |rank| {
            tree.store(rank + (1 << level), key(rank * 2 + 1, level + 1));
        });
    }
    k.barrier();
    tree
}
