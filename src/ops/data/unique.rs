//! The distinct elements.
//!
//! Few distinct values of up to 32 bits are found by a hash set that stays in the cache, in one read of the data. If
//! the set overflows, the data is sorted instead. The result is sorted either way, so the order of insertion cannot
//! show.

use super::compact::compact;
use super::{ITEMS, THREADS, check_countable, check_real, flatten, launches};
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::Result;
use crate::expr;
use crate::kernel::ir::Kind;
use crate::kernel::{AnyIn, BuiltIn, Context, Expr, Out, Word, element};
use crate::ops::{self, rows};
use crate::runtime::{Pending, Stream, Tensor, Untyped, Work};

/// Below this, a sort is as quick as the set's extra wait.
const MIN_LEN_TO_HASH: usize = 1 << 16;
const MAX_SLOT_BITS: u32 = 20;
/// A longer run of taken slots counts as an overflow.
const MAX_PROBES: u32 = 16;

/// The distinct elements, in ascending order. -0 and +0 count as one, and so do all NaNs, which come last.
///
/// [`searchsorted`](super::searchsorted) of `x` in the result gives NumPy's `return_inverse`, and
/// [`bincount`](super::bincount) of that its `return_counts`.
///
/// ```
/// # use warpline::{Engine, ops};
/// # let stream = Engine::builder().build()?.stream()?;
/// let distinct = ops::unique(&stream, &stream.upload(&[5, -2, 5, 0], [4])?).wait()?;
/// assert_eq!(stream.download(&distinct).wait()?, [-2, 0, 5]);
/// # Ok::<(), warpline::Error>(())
/// ```
pub fn unique<T: 'static>(stream: &Stream, x: &Tensor<T>) -> Pending<Tensor<T>> {
    Pending::start(stream.engine(), || {
        stream.check_can_wait()?;
        check_real(stream, "unique", x)?;
        check_countable("unique", x.len())?;
        let _operation = stream.operation("unique", Work::bytes(x.bytes()));
        let find = if x.dtype().size() <= 4 && x.len() >= MIN_LEN_TO_HASH { by_hashing } else { by_sorting };
        Ok(find(stream, flatten(stream, x)?)?.map(Tensor::cast))
    })
}

fn by_sorting(stream: &Stream, x: Tensor) -> Result<Pending<Tensor>> {
    let (sorted, mut is_first) = (ops::sort(stream, &x, 0)?, ops::full(stream, [x.len()], 1_u8)?);
    if let Some(last) = x.len().checked_sub(1) {
        let neighbours = (&sorted.slice(0, ..last)?, &sorted.slice(0, 1..)?);
        ops::map_in_place(stream, &mut *is_first.slice_mut(0, 1..)?, neighbours, |_, (before, own)| {
            (own.ne(before) & !before.is_nan()).cast()
        })?;
    }
    compact(stream, &is_first, Some(sorted))
}

/// An empty slot holds zero, so the key zero is marked in one more slot. The slot after that marks an overflow.
fn by_hashing(stream: &Stream, x: Tensor) -> Result<Pending<Tensor>> {
    let (dtype, bits) = (x.dtype(), (x.len() / 8).ilog2().min(MAX_SLOT_BITS));
    let (slots, mut set) = (1 << bits, stream.zeros::<u32>([(1 << bits) + 2])?);
    for run in launches(stream, x.len(), dtype.size()) {
        let grid = Grid::blocks(run.len().div_ceil(THREADS * ITEMS));
        INSERT.launch(stream, (), grid, (&rows::take(&x, &run), &mut set, bits))?;
    }
    let (is_taken, values) = ops::map_many(stream, &set.slice(0, ..=slots)?, |key| {
        (key.ne(0).cast::<u8>(), value_of(dtype, expr::index(0).lt(slots).select(key, 0)))
    })?;
    let (overflow, stream) = (stream.download(&set.slice(0, slots + 1..)?), stream.clone());
    Ok(overflow.zip(compact(&stream, &is_taken, Some(values))?).and_then_blocking(move |(overflow, found)| {
        match overflow[0] {
            0 => Ok(Pending::ready(stream.engine(), ops::sort(&stream, &found, 0)?)),
            _ => by_sorting(&stream, x),
        }
    }))
}

/// A word that is the same for values that count as one.
fn key_of(value: Expr<Untyped>) -> Expr<u32> {
    let bits = Expr::word(value.re.bitcast(Kind::U32));
    if value.dtype.is_integer() {
        return bits;
    }
    (!value.is_nan()).select((bits << 1).ne(0).select(bits, 0), f32::NAN.to_bits())
}

fn value_of(dtype: DType, key: Expr<u32>) -> Expr<Untyped> {
    Expr::from_parts(dtype, |_| key.re.bitcast(element::kind(dtype)))
}

/// Open addressing with linear probing. Most keys are in the set already, and cost one load.
const INSERT: BuiltIn<(), (AnyIn, Out<u32>, Word)> = BuiltIn {
    name: "hash_insert",
    threads: THREADS,
    body: |k, (), (x, set, bits)| {
        let slots = 1 << bits;
        let look = |item: usize| {
            let key = key_of(x.load((k.block() * (THREADS * ITEMS) + k.thread() + item * THREADS).min(x.len() - 1)));
            let slot = key.ne(0).select(((key ^ key >> 16) * 0x9e37_79b1_u32) >> (32 - bits), slots);
            (slot, key.max(1), set.load(slot))
        };
        k.when(set.load(slots + 1).eq(0), || {
            for (slot, key, seen) in Vec::from_iter((0..ITEMS).map(look)) {
                k.when(seen.ne(key), || probe(k, set, slots, slot, key));
            }
        });
    },
};

fn probe(k: Context, set: Out<u32>, slots: Expr<u32>, first: Expr<u32>, key: Expr<u32>) {
    let (slot, left) = (k.var(first), k.var(MAX_PROBES));
    let try_slot = || {
        let found = k.var(set.load(slot.get()));
        k.when(found.get().eq(0), || found.set(set.compare_exchange(slot.get(), 0, key)));
        let is_other = found.get().ne(0) & found.get().ne(key);
        k.when(is_other & left.get().eq(1), || set.store(slots + 1, 1));
        left.set(is_other.select(left.get() - 1, 0));
        slot.set((slot.get() + 1) & (slots - 1));
    };
    k.repeat_while(|| left.get().gt(0), try_slot);
}
