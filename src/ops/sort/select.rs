//! Top-k selection: the first k of each row in some order, with their positions.
//!
//! Cut a row into groups, and rank them by their best elements: its first k all lie in its first k
//! groups. So one pass finds each group's best, the same method picks k groups, and a block sorts just
//! those. The time does not depend on the data.

use super::Order;
use super::radix::{self, Payload};
use crate::backend::{Capabilities, Grid};
use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::indexing::take_along_rows;
use crate::ops::reduce::{self, Op};
use crate::ops::{concatenate, map, rows};
use crate::runtime::kernels::SortRows;
use crate::runtime::{Stream, Tensor};

const THREADS: usize = 256;

/// The elements that one block sorts in 32 KiB of shared memory.
fn full_capacity(dtype: DType) -> usize {
    if dtype.size() == 8 { 2048 } else { 4096 }
}

/// The elements that one block of this device can sort.
pub fn capacity(device: &Capabilities, dtype: DType) -> usize {
    full_capacity(dtype) / if device.has_small_shared_memory() { 2 } else { 1 }
}

#[derive(Debug, PartialEq)]
enum Method {
    InBlock,
    ByGroups(usize),
    Radix,
}

fn plan(capacity: usize, [rows, len]: [usize; 2], k: usize) -> Method {
    // Groups of `sqrt(len / k)` make the group maxima, `len / group`, as many as the candidates, `k * group`.
    let largest = (len / k).isqrt().next_power_of_two().min(capacity / k).min(256);
    let is_short = len <= capacity && (len < 8 * k || len <= 32 || (len <= 512 && rows <= 256));
    match largest.checked_ilog2() {
        Some(bits @ 1..) if !is_short => Method::ByGroups(1 << bits),
        _ if len <= capacity => Method::InBlock,
        _ => Method::Radix,
    }
}

/// Values and positions, `[rows, k]`, of a matrix that is not empty. k is from 1 to its rows' length.
pub fn first(stream: &Stream, x: &Tensor, order: Order, k: usize) -> Result<[Tensor; 2]> {
    let (rows, len) = (x.shape()[0], x.shape()[1]);
    let section = stream.capabilities().max_binding_bytes / x.dtype().size().max(4);
    if len > section && k <= section / 4 {
        return by_sections(stream, x, order, k, section);
    }
    match plan(capacity(stream.capabilities(), x.dtype()), [rows, len], k) {
        Method::InBlock => in_blocks(stream, x, order, k, None),
        Method::ByGroups(group) => {
            let mut best = stream.output(x.dtype(), &[rows, len.div_ceil(group)])?;
            debug_assert!(order != Order::Ascending, "a whole sort is never by groups");
            reduce::by_groups(stream, if order == Order::Largest { Op::Max } else { Op::Min }, x, group, &mut best)?;
            in_blocks(stream, x, order, k, Some((first(stream, &best, order, k)?, group)))
        }
        Method::Radix => match radix::sort(stream, x, order, Payload::Positions)? {
            (values, Payload::Values(positions)) => {
                Ok([stream.contiguous(&values.slice(1, ..k)?)?, stream.contiguous(&positions.slice(1, ..k)?)?])
            }
            _ => unreachable!("positions come back as values"),
        },
    }
}

/// For rows longer than a binding. The sections' winners are joined in order, so ties still go by position.
fn by_sections(stream: &Stream, x: &Tensor, order: Order, k: usize, section: usize) -> Result<[Tensor; 2]> {
    let (mut values, mut positions) = (Vec::new(), Vec::new());
    for start in (0..x.shape()[1]).step_by(section) {
        let len = section.min(x.shape()[1] - start);
        let [best, within] = first(stream, &x.slice(1, start..start + len)?, order, k.min(len))?;
        values.push(best);
        positions.push(map(stream, &within, |position| position + start as u32)?);
    }
    let join = |parts: &[Tensor]| concatenate(stream, &parts.iter().collect::<Vec<_>>(), 1);
    let [best, among] = first(stream, &join(&values)?, order, k)?;
    Ok([best, take_along_rows(stream, &join(&positions)?, &among)?])
}

/// `chosen` is the best element and the number of each row's first k groups, and the groups' length.
fn in_blocks(
    stream: &Stream,
    x: &Tensor,
    order: Order,
    k: usize,
    chosen: Option<([Tensor; 2], usize)>,
) -> Result<[Tensor; 2]> {
    let (dtype, len, shape) = (x.dtype(), x.shape()[1], [x.shape()[0], k]);
    let (mut values, mut positions) = (stream.output(dtype, &shape)?, stream.output(DType::U32, &shape)?);
    let ([leaders, groups], group) = match chosen {
        Some(chosen) => chosen,
        None => ([x.clone(), stream.output(DType::U32, &[])?.broadcast(shape)?], 1),
    };
    let candidates = if group > 1 { k * group } else { len };
    // A pair for each thread; more would only leave fewer blocks to share out.
    let padded = candidates.next_power_of_two();
    let slots = (2 * THREADS).div_ceil(padded).min(shape[0]);
    for batch in rows::batches(stream, [x, &values, &positions]) {
        rows::write(&mut values, &batch, |destination| {
            rows::write(&mut positions, &batch, |positions| {
                let kernel = SortRows {
                    source: &rows::take(x, &batch),
                    groups: &rows::take(&groups, &batch).cast(),
                    leaders: &rows::take(&leaders, &batch),
                    destination,
                    positions: positions.cast_mut(),
                    rows: batch.len(),
                    stride: x.strides()[0],
                    len: len as u32,
                    candidates: candidates as u32,
                    group: group as u32,
                    padded: padded as u32,
                    slots: slots as u32,
                    keep: k as u32,
                    order: &order.words(dtype),
                    width: dtype.size(),
                    capacity: full_capacity(dtype),
                };
                // SAFETY: the slots fit the capacity, positions are checked against `len`, and each of
                // the k groups has an element, so no padding is kept.
                unsafe { kernel.launch(stream, Grid::blocks(batch.len().div_ceil(slots))) }
            })
        })?;
    }
    Ok([values, positions])
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn groups_are_enough_and_their_candidates_fit_a_block() {
        let mut rng = fastrand::Rng::with_seed(4);
        for _ in 0..20_000 {
            let bits = rng.u32(..32);
            let (rows, len) = (rng.usize(1..1000), rng.usize(1..=1 << bits));
            let bits = rng.u32(..14);
            let k = rng.usize(1..=len.min(1 << bits));
            let capacity = 1024 << rng.u32(..3);
            match plan(capacity, [rows, len], k) {
                Method::InBlock => assert!(len <= capacity),
                Method::ByGroups(group) => assert!(k * group <= capacity && len.div_ceil(group) >= k, "{len} {k}"),
                Method::Radix => assert!(k > capacity / 2 || len < 4 * k, "{len} {k}"),
            }
        }
    }
}
