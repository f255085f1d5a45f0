//! Ascending sorts of short rows, by a bitonic network that works in registers.
//!
//! A block holds 4,096 slots, which are one or more rows padded to a power of two. In a round, each thread loads the 16
//! slots whose numbers differ in four neighbouring bits, does those four stages, and stores them back. A key carries
//! its position, which makes the sort stable. Bound by the comparisons.

use crate::backend::{Capabilities, Grid};
use crate::build::abi::DType;
use crate::error::Result;
use crate::kernel::{AnyIn, AnyOut, BuiltIn, Context, Expr, MAX_LEN, Mask, Out, Shared, Word};
use crate::ops::rows;
use crate::runtime::{Stream, Tensor, Untyped};

const THREADS: usize = 256;
const ITEM_BITS: u32 = 4;
const ITEMS: usize = 1 << ITEM_BITS;
const SLOTS: usize = THREADS * ITEMS;

/// Whether the network can sort these rows. One of eight elements or fewer would be mostly padding.
pub fn suits(device: &Capabilities, matrix: &Tensor) -> bool {
    matrix.dtype().size() <= 4
        && (ITEMS / 2 + 1..=SLOTS).contains(&matrix.shape()[1])
        && device.shared_bytes >= 8 * SLOTS
}

/// The sorted rows, and their positions. The positions are empty without `wants_positions`.
pub fn sort(stream: &Stream, matrix: &Tensor, wants_positions: bool) -> Result<[Tensor; 2]> {
    let (dtype, count, len) = (matrix.dtype(), matrix.shape()[0], matrix.shape()[1]);
    let (plain, bits) = ([DType::U8, DType::I16, DType::U32][dtype.size() / 2], len.next_power_of_two().ilog2());
    let mut sorted = stream.output(dtype, &[count, len])?;
    let mut positions = stream.output(DType::U32, &[count, if wants_positions { len } else { 0 }])?;
    for batch in rows::batches_within(stream, [matrix, &sorted, &positions], MAX_LEN) {
        let (source, grid) = (rows::take(matrix, &batch).spanned(), Grid::blocks(batch.len().div_ceil(SLOTS >> bits)));
        let (source, stride) = (&source.view_as(plain, source.layout().clone()), matrix.strides()[0] as u32);
        sorted.with_view_as(plain, sorted.layout().window([&batch]), |sorted| {
            let mut positions = positions.slice_mut(0, batch.clone())?;
            let arguments = (source, sorted, positions.cast_mut(), len as u32, stride, bits);
            NETWORK.launch(stream, Keys { dtype, wants_positions }, grid, arguments)
        })?;
    }
    Ok([sorted, positions])
}

#[derive(Clone, Copy, Hash)]
struct Keys {
    dtype: DType,
    wants_positions: bool,
}

/// A key and its position: in one word if they fit, and else in two. Equal integers need no position to look stable.
type Entry = Vec<Expr<u32>>;

impl Keys {
    fn sign(self) -> u32 {
        1 << (8 * self.dtype.size() - 1)
    }

    fn largest(self) -> u32 {
        self.sign() | (self.sign() - 1)
    }

    /// An unsigned key that sorts as the element does. -0 and +0 share a key, and so do all NaNs.
    fn key(self, bits: Expr<u32>) -> Expr<u32> {
        let (sign, size) = (self.sign(), bits & (self.sign() - 1));
        let infinity: u32 = match self.dtype {
            DType::F16 => 0x7c00,
            DType::BF16 => 0x7f80,
            DType::F32 => 0x7f80_0000,
            DType::U8 | DType::U32 => return bits,
            _ => return bits ^ sign,
        };
        size.le(infinity).select((bits & sign).eq(0).select(size + sign, sign - size), self.largest())
    }

    /// The element that has this key. The key of a zero or a NaN has lost bits, so `reload` fetches those elements
    /// again.
    fn bits(self, key: Expr<u32>, reload: impl FnOnce(Mask) -> Expr<u32>) -> Expr<u32> {
        if self.dtype.is_integer() {
            return self.key(key);
        }
        let (sign, is_lost) = (self.sign(), key.eq(self.sign()) | key.eq(self.largest()));
        is_lost.select(reload(is_lost), key.ge(sign).select(key - sign, (sign - key) | sign))
    }

    fn entry(self, key: Expr<u32>, position: Expr<u32>) -> Entry {
        match self.dtype.size() {
            ..4 => vec![key << 16 | position],
            _ if self.dtype.is_integer() && !self.wants_positions => vec![key],
            _ => vec![key, position],
        }
    }

    fn key_and_position(self, entry: &Entry) -> [Expr<u32>; 2] {
        if self.dtype.size() < 4 { [entry[0] >> 16, entry[0] & 0xffff] } else { [entry[0], entry[entry.len() - 1]] }
    }
}

/// An XOR swizzle of a slot's place in shared memory, under which no round has a bank conflict.
fn swizzle(slot: Expr<u32>) -> Expr<u32> {
    (slot ^ (slot >> ITEM_BITS & 31)) % SLOTS
}

fn order_pair(items: &mut [Entry], [low, high]: [usize; 2]) {
    let (a, b) = (items[low].clone(), items[high].clone());
    (items[low], items[high]) = match (&a[..], &b[..]) {
        (&[a], &[b]) => (vec![a.min(b)], vec![a.max(b)]),
        _ => {
            let swaps = b[0].lt(a[0]) | (b[0].le(a[0]) & b[1].lt(a[1]));
            a.iter().zip(&b).map(|(&a, &b)| (swaps.select(b, a), swaps.select(a, b))).unzip()
        }
    };
}

/// Does one round, on the 16 slots whose numbers differ in the four bits from `lowest`. Each of `partners` is a stage,
/// which compares item `i` with item `i ^ partner`. Within a merge of `2^merged` that descends, the slots are taken in
/// reverse.
fn round(k: Context, held: &[Shared<u32>], [lowest, merged, bits]: [Expr<u32>; 3], partners: &[usize]) {
    let first = (k.thread() >> lowest << (lowest + ITEM_BITS)) | (k.thread() & ((1 << lowest) - 1));
    let descends = merged.lt(bits) & (first >> merged & 1).eq(1);
    let first = swizzle(descends.select(first | ((ITEMS as u32 - 1) << lowest), first));
    let places = Vec::from_iter((0..ITEMS as u32).map(|item| first ^ swizzle(item << lowest)));
    let mut items = Vec::from_iter(places.iter().map(|&place| held.iter().map(|words| words.load(place)).collect()));
    for partner in partners {
        (0..ITEMS)
            .filter(|item| *item < item ^ partner)
            .for_each(|item| order_pair(&mut items, [item, item ^ partner]));
    }
    for (&place, entry) in places.iter().zip(items) {
        held.iter().zip(entry).for_each(|(words, word)| words.store(place, word));
    }
    k.barrier();
}

type Network = (AnyIn, AnyOut, Out<u32>, Word, Word, Word);

/// Rows have `len` elements, lie `stride` apart in the source, and are padded to `2^bits`.
const NETWORK: BuiltIn<Keys, Network> = BuiltIn {
    name: "sort_network",
    threads: THREADS,
    body: |k, keys, (source, sorted, positions, len, stride, bits)| {
        let slots = Vec::from_iter((0..ITEMS).map(|item| k.thread() + item * THREADS).map(|slot| {
            (swizzle(slot), k.block() * (SLOTS as u32 >> bits) + (slot >> bits), slot & ((1 << bits) - 1))
        }));
        let load = |at: Expr<u32>| source.load::<u32>(at).cast::<u32>() & keys.largest();
        let entries = Vec::from_iter(slots.iter().map(|&(_, row, column)| {
            keys.entry(column.lt(len).select(keys.key(load(row * stride + column)), keys.largest()), column)
        }));
        let held = Vec::from_iter(entries[0].iter().map(|_| k.shared::<u32>(SLOTS)));
        for (&(place, ..), entry) in slots.iter().zip(entries) {
            held.iter().zip(entry).for_each(|(words, word)| words.store(place, word));
        }
        k.barrier();

        // Each of the first merges starts by mirroring its halves, so that all its stages run the same way.
        round(k, &held, [0.into(), ITEM_BITS.into(), bits], &[1, 3, 1, 7, 2, 1, 15, 4, 2, 1]);
        k.for_range((ITEM_BITS + 1).into()..bits + 1, 1, |merged| {
            // The last round may repeat stages, which then change nothing.
            k.for_range(0.into()..merged, ITEM_BITS, |done| {
                round(k, &held, [(merged - done).max(ITEM_BITS) - ITEM_BITS, merged, bits], &[8, 4, 2, 1]);
            });
        });

        for (place, row, column) in slots {
            let [key, position] = keys.key_and_position(&held.iter().map(|words| words.load(place)).collect());
            let value = keys.bits(key, |is_lost| load(is_lost.select(row * stride + position, u32::MAX)));
            let at = column.lt(len).select(row * len + column, u32::MAX);
            sorted.store(at, value.cast_to::<Untyped>(sorted.dtype));
            if keys.wants_positions {
                positions.store(at, position);
            }
        }
    },
};
