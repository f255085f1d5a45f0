//! A stable radix sort of long rows: for each 8-bit digit, count, scan and scatter. No block waits
//! for another, so it is the same on every device.

use super::Order;
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::{rows, scan};
use crate::runtime::kernels::{RadixCount, RadixScatter};
use crate::runtime::{Stream, Tensor};

const THREADS: usize = 256;
const DIGITS: usize = 256;
/// What the scatter keeps in shared memory besides its tile.
const SHARED_TABLE_BYTES: usize = 9 * DIGITS * 4 + 64;

/// What travels with the keys.
#[derive(Clone)]
pub enum Payload {
    None,
    Positions,
    /// A contiguous matrix of `u32`.
    Values(Tensor),
}

/// The sorted rows, and their payload unless it is `None`.
pub fn sort(stream: &Stream, keys: &Tensor, order: Order, mut payload: Payload) -> Result<(Tensor, Payload)> {
    let (mut keys, width) = (stream.contiguous(keys)?, keys.dtype().size());
    let (device, len, order) = (stream.capabilities(), keys.shape()[1], &order.words(keys.dtype()));
    let pairs = usize::from(!matches!(payload, Payload::None));
    let shared_bytes = |items: usize| THREADS * items * (width.max(4) + 4 * pairs) + SHARED_TABLE_BYTES;
    // Large tiles write longer runs, once there are enough of them to fill the device.
    let is_large = width == 4 && keys.len() >= device.multiprocessors << 15;
    let items = match crate::tune("SORT", 32) {
        large if is_large && shared_bytes(large) <= device.shared_bytes + crate::tune("SORTX", 0) => large,
        _ => 16 / width.div_ceil(4),
    };
    let tiles = len.div_ceil(THREADS * items);

    for shift in (0..8 * width as u32).step_by(8) {
        let mut sorted = stream.output(keys.dtype(), keys.shape())?;
        let carried = if pairs == 1 { len } else { 1 };
        let mut sorted_values = stream.output(DType::U32, &[keys.shape()[0], carried])?;
        for batch in rows::batches(stream, [&keys, &sorted_values]) {
            let (source, rows, grid) = (&rows::take(&keys, &batch), batch.len(), Grid::blocks(batch.len() * tiles));
            let (len, tiles) = (len as u32, tiles as u32);
            let mut counts = stream.output(DType::U32, &[rows, DIGITS * tiles as usize])?;
            let count = RadixCount { source, destination: &mut counts, rows, len, tiles, shift, order, width, items };
            // SAFETY: a block reads its own tile, within `len`, and writes its own counts.
            unsafe { count.launch(stream, grid) }?;

            let ends = &scan::scan(stream, &counts, Some(1))?.cast();
            let (has_values, values) = match &payload {
                Payload::Values(values) => (1, &rows::take(values, &batch).cast()),
                _ => (0, ends),
            };
            let float = keys.dtype().is_float().into();
            rows::write(&mut sorted, &batch, |destination| {
                rows::write(&mut sorted_values, &batch, |sorted_values| {
                    let sorted_values = sorted_values.cast_mut();
                    let scatter = RadixScatter {
                        source,
                        values,
                        ends,
                        destination,
                        sorted_values,
                        rows,
                        len,
                        tiles,
                        shift,
                        has_values,
                        pairs,
                        order,
                        width,
                        float,
                        items,
                    };
                    // SAFETY: the counts are of these keys, so the places are a permutation of each row.
                    unsafe { scatter.launch(stream, grid.shared_bytes(shared_bytes(items))) }
                })
            })?;
        }
        keys = sorted;
        if pairs == 1 {
            payload = Payload::Values(sorted_values);
        }
    }
    Ok((keys, payload))
}
