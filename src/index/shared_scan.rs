//! The first pass of a large batch over an inverted file (IVF), by `cuda/index/scan_lists.cu`. It reads a piece of a
//! list once for all the queries that probe it, and so needs the pairs of a query and a piece sorted by piece.

use super::scan::Ranges;
use super::store::Store;
use crate::backend::{Capabilities, Grid};
use crate::build::abi::{DType, Tier};
use crate::error::Result;
use crate::kernel::{BuiltIn, In, Out, Word};
use crate::ops::{self, nearest::select};
use crate::runtime::kernels::ScanLists;
use crate::runtime::{Stream, Tensor};

/// The rows that give one maximum.
pub const GROUP: usize = 32;
/// The queries in one of the kernel's strips, and the most strips that it takes.
const STRIP: usize = 16;
const MAX_STRIPS: usize = 4;
/// Enough for a batch of ten thousand. A smaller batch has fewer queries to share each piece.
const MAX_MAXIMA: usize = 3 << 25;

pub fn has_tensor_cores(device: &Capabilities, dtype: DType) -> bool {
    match dtype {
        DType::F16 => device.tier >= Some(Tier::Sm75),
        DType::BF16 => device.tier >= Some(Tier::Sm80),
        _ => false,
    }
}

pub fn suits(device: &Capabilities, vectors: &Tensor) -> bool {
    has_tensor_cores(device, vectors.dtype()) && shared_bytes() <= device.shared_bytes && strips(vectors) > 0
}

fn shared_bytes() -> usize {
    ScanLists::variants()[0].shared_bytes
}

/// The strips of queries that fit a block.
fn strips(vectors: &Tensor) -> usize {
    (shared_bytes() / (STRIP * 2 * vectors.shape()[1].next_multiple_of(64))).min(MAX_STRIPS)
}

/// The queries in one batch, if each probes this many rows.
pub fn most_queries(device: &Capabilities, store: &Store, rows: usize, pieces: usize) -> usize {
    let in_time = device.max_launch_flops.map_or(u64::MAX, |most| most / flops(store, rows).max(1));
    in_time.min((MAX_MAXIMA / pieces.max(rows / GROUP)) as u64) as usize
}

fn flops(store: &Store, scores: usize) -> u64 {
    scores as u64 * store.row_bytes() as u64 / Capabilities::TENSOR_CORE_SPEEDUP
}

/// The coarse quantiser: each query's nearest pieces, by the tensor cores' scores alone. An exact search would score
/// them all again, only to put them in order.
pub fn nearest_pieces(stream: &Stream, centroids: &Store, queries: &Tensor, probes: usize) -> Result<Tensor<u32>> {
    let mut scores = ops::matmul_as::<f32, _>(stream, queries, &centroids.vectors.t(), ops::Epilogue::new())?;
    ops::map_in_place(stream, &mut scores, &centroids.terms, |dot, term| {
        (!(dot + term).is_nan()).select(dot + term, f32::NEG_INFINITY)
    })?;
    select::positions(stream, scores.as_untyped(), probes)
}

/// Narrows each query's `ranges`, which are those of the pieces that it has `probed`, to the groups with its best `k`.
pub fn best_groups(
    stream: &Stream,
    store: &Store,
    queries: &Tensor,
    probed: &Tensor<u32>,
    pieces: usize,
    ranges: &Ranges<'_>,
    k: usize,
) -> Result<Ranges<'static>> {
    let (count, probes, groups) = (probed.shape()[0], probed.shape()[1], ranges.span / GROUP);
    let strips = strips(&store.vectors);
    let (slots, mut maxima) =
        (sort_into_tiles(stream, probed, pieces, STRIP * strips)?, stream.empty([count, probes * groups])?);
    let kernel = ScanLists {
        queries,
        vectors: &store.vectors,
        terms: &store.terms,
        ranges: &ranges.bounds,
        slots: &slots,
        maxima: &mut maxima,
        len: queries.shape()[1] as u32,
        probes: probes as u32,
        groups: groups as u32,
        strips: strips as u32,
    };
    let grid = Grid::blocks(slots.shape()[0]).flops(flops(store, probed.len() * ranges.span));
    // SAFETY: a slot holds a pair of `probed`, once, or is vacant, and each range lies within the store. Rows are
    // contiguous whole packets, and `strips` of them fit the shared memory.
    unsafe { kernel.launch(stream, grid) }?;

    // The spare groups allow for the rounding of the maxima.
    let kept = (k + 2).min(probes * groups);
    let (chosen, mut bounds) = (select::positions(stream, maxima.as_untyped(), kept)?, stream.empty([count, kept, 2])?);
    let arguments = (&chosen, &ranges.bounds, &mut bounds, kept as u32, probes as u32, groups as u32);
    NARROW.launch(stream, (), Grid::threads(chosen.len()), arguments)?;
    Ok(Ranges { bounds, span: GROUP, list: None })
}

/// `[tiles, tile]`: the numbers of the pairs, by piece, with `u32::MAX` in vacant slots. Their order within a piece
/// depends on timing, and no result depends on that.
fn sort_into_tiles(stream: &Stream, probed: &Tensor<u32>, pieces: usize, tile: usize) -> Result<Tensor<u32>> {
    let (mut sizes, mut ranks, grid) =
        (stream.zeros([pieces])?, stream.empty(probed.shape())?, Grid::threads(probed.len()));
    RANK.launch(stream, (), grid, (probed, &mut sizes, &mut ranks))?;
    let padded = ops::map(stream, &sizes, |size| (size + (tile - 1)) / tile * tile)?;
    let (ends, mut slots) =
        (ops::cumsum(stream, &padded, 0)?, ops::full(stream, [probed.len() / tile + pieces, tile], u32::MAX)?);
    FILL_SLOTS.launch(stream, (), grid, (probed, &ranks, &ends, &mut slots)).map(|()| slots)
}

type Rank = (In<u32>, Out<u32>, Out<u32>);

const RANK: BuiltIn<(), Rank> = BuiltIn {
    name: "rank_pairs",
    threads: 256,
    body: |k, (), (probed, sizes, ranks)| {
        let pair = k.thread_index();
        k.when(pair.lt(probed.len()), || ranks.store(pair, sizes.fetch_add(probed.load(pair).min(sizes.len() - 1), 1)));
    },
};

type FillSlots = (In<u32>, In<u32>, In<u32>, Out<u32>);

const FILL_SLOTS: BuiltIn<(), FillSlots> = BuiltIn {
    name: "fill_slots",
    threads: 256,
    body: |k, (), (probed, ranks, ends, slots)| {
        let pair = k.thread_index();
        // Before the first piece, the load is out of range and gives zero.
        let start = ends.load(probed.load(pair).min(ends.len() - 1) - 1);
        k.when(pair.lt(probed.len()), || slots.store(start + ranks.load(pair), pair));
    },
};

type Narrow = (In<u32>, In<[u32; 2]>, Out<[u32; 2]>, Word, Word, Word);

const NARROW: BuiltIn<(), Narrow> = BuiltIn {
    name: "narrow_ranges",
    threads: 256,
    body: |k, (), (chosen, ranges, narrowed, kept, probes, groups)| {
        let (at, group) = (k.thread_index(), chosen.load(k.thread_index()));
        let [start, end] = ranges.load(at / kept * probes + group / groups);
        let start = start + group % groups * GROUP;
        narrowed.store(at, [start.min(end), (start + GROUP).min(end)]);
    },
};
