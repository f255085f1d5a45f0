//! A stable least-significant-digit (LSD) radix sort of long rows: for each 8-bit digit, count, scan and scatter. No
//! block waits for another, so it is the same on every device.

use super::Order;
use crate::backend::{Capabilities, Grid};
use crate::build::abi::{DType, Tier};
use crate::error::Result;
use crate::ops::{cast, rows, scan};
use crate::runtime::kernels::{RadixCount, RadixScatter, RadixScatterWide};
use crate::runtime::{Stream, Tensor};
use crate::tuning::table::{Table, take_forced};

const DIGITS: usize = 256;

/// What travels with the keys.
#[derive(Clone)]
pub enum Payload {
    None,
    Positions,
    /// A contiguous matrix of `u32`.
    Values(Tensor),
}

#[derive(Clone, Copy, Debug, PartialEq)]
struct Tile {
    threads: usize,
    items: usize,
}

impl Tile {
    /// The largest tile that fits, once there are enough keys to fill the device with such tiles.
    fn plan(device: &Capabilities, table: &Table, dtype: DType, keys: usize, pairs: bool) -> Self {
        // As many items as stay in registers.
        let items = if dtype.is_float() {
            24
        } else if pairs {
            32
        } else {
            28
        };
        let is_large = dtype.size() == 4 && keys >= device.multiprocessors << 15;
        let most_threads = if pairs && device.tier >= Some(Tier::Sm80) { pair_threads(table) } else { 256 };
        let suits = |tile: &Self| {
            let shared_bytes = device.tier.map_or(48 << 10, |_| tile.shared_bytes(dtype, pairs));
            tile.threads <= most_threads && shared_bytes <= device.shared_bytes
        };
        let large = [512, 256].into_iter().map(|threads| Self { threads, items }).find(|tile| is_large && suits(tile));
        large.unwrap_or(Self { threads: 256, items: 16 / dtype.size().div_ceil(4) })
    }

    fn len(self) -> usize {
        self.threads * self.items
    }

    /// The tile, each warp's counts, and two more tables.
    fn shared_bytes(self, dtype: DType, pairs: bool) -> usize {
        self.len() * (dtype.size().max(4) + 4 * usize::from(pairs)) + (self.threads / 32 + 2) * DIGITS * 4 + 128
    }
}

/// The block sizes that may sort pairs from Ampere on, by their names in a tuning table.
pub const PAIR_BLOCKS: [(&str, usize); 2] = [("256 threads", 256), ("512 threads", 512)];

fn pair_threads(table: &Table) -> usize {
    let rates = table.rates("sort", DType::U32, "pairs");
    let [narrow, wide] = PAIR_BLOCKS.map(|(name, _)| rates.of(name));
    let forced = take_forced(|wanted| PAIR_BLOCKS.into_iter().find(|(name, _)| *name == wanted));
    forced.unwrap_or(PAIR_BLOCKS[usize::from(wide > narrow)]).1
}

/// The sorted rows, and their payload unless it is `None`.
pub fn sort(stream: &Stream, keys: &Tensor, order: Order, payload: Payload) -> Result<(Tensor, Payload)> {
    if keys.dtype() == DType::I16 {
        let (sorted, payload) = sort(stream, &cast(stream, keys, DType::I32)?, order, payload)?;
        return Ok((cast(stream, &sorted, DType::I16)?, payload));
    }
    by_digits(stream, keys, order, keys.dtype().size() as u32, payload)
}

/// As `sort`, for unsigned keys whose other bytes are zero.
pub fn sort_by_low_bytes(stream: &Stream, keys: &Tensor, bytes: u32, payload: Payload) -> Result<(Tensor, Payload)> {
    by_digits(stream, keys, Order::Ascending, bytes, payload)
}

fn by_digits(
    stream: &Stream,
    keys: &Tensor,
    order: Order,
    digits: u32,
    mut payload: Payload,
) -> Result<(Tensor, Payload)> {
    let (mut keys, pairs) = (stream.contiguous(keys)?, !matches!(payload, Payload::None));
    let (dtype, shape) = (keys.dtype(), [keys.shape()[0], keys.shape()[1]]);
    let tile = Tile::plan(stream.capabilities(), stream.engine().table(), dtype, keys.len(), pairs);
    for shift in (0..8 * digits).step_by(8) {
        let pass = Pass { stream, tile, order: &order.words(dtype), shift };
        let mut sorted = stream.output(dtype, &shape)?;
        let mut values = stream.output(DType::U32, &[shape[0], if pairs { shape[1] } else { 1 }])?;
        for batch in rows::batches(stream, [&keys, &values]) {
            let own = match &payload {
                Payload::Values(values) => Payload::Values(rows::take(values, &batch)),
                other => other.clone(),
            };
            rows::write(&mut sorted, &batch, |sorted| {
                rows::write(&mut values, &batch, |values| {
                    pass.run(&rows::take(&keys, &batch), own, sorted, values.cast_mut())
                })
            })?;
        }
        (keys, payload) = (sorted, if pairs { Payload::Values(values) } else { Payload::None });
    }
    Ok((keys, payload))
}

struct Pass<'a> {
    stream: &'a Stream,
    tile: Tile,
    order: &'a [usize; 4],
    shift: u32,
}

impl Pass<'_> {
    fn run(
        &self,
        source: &Tensor,
        payload: Payload,
        destination: &mut Tensor,
        sorted_values: &mut Tensor<u32>,
    ) -> Result<()> {
        let Self { stream, tile, order, shift } = *self;
        let (dtype, rows, tiles) = (source.dtype(), source.shape()[0], source.shape()[1].div_ceil(tile.len()));
        let (mut counts, grid) = (stream.output(DType::U32, &[rows, DIGITS * tiles])?, Grid::blocks(rows * tiles));
        let (len, tiles, tile_len, width) = (source.shape()[1] as u32, tiles as u32, tile.len() as u32, dtype.size());
        let count = RadixCount { source, destination: &mut counts, rows, len, tiles, tile_len, shift, order, width };
        // SAFETY: a block reads its own tile, within `len`, and writes its own counts.
        unsafe { count.launch(stream, grid) }?;

        let ends: &Tensor<u32> = &scan::scan(stream, &counts, Some(1))?.cast();
        let (payload, values) = match payload {
            Payload::None => (0, ends),
            Payload::Positions => (1, ends),
            Payload::Values(values) => (2, &values.cast()),
        };
        let (float, items, grid) =
            (dtype.is_float().into(), tile.items, grid.shared_bytes(tile.shared_bytes(dtype, payload > 0)));
        macro_rules! scatter {
            ($kernel:ident) => {{
                let kernel = $kernel {
                    source,
                    values,
                    ends,
                    destination,
                    sorted_values,
                    rows,
                    len,
                    tiles,
                    shift,
                    order,
                    width,
                    float,
                    items,
                    payload,
                };
                // SAFETY: the counts are of these keys and tiles, so the places are a permutation of
                // each row. The shared memory is what the kernel lays out.
                unsafe { kernel.launch(stream, grid) }
            }};
        }
        if tile.threads == 256 { scatter!(RadixScatter) } else { scatter!(RadixScatterWide) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tiles_shrink_to_the_shared_memory() {
        let len = |kib: usize| {
            let device = Capabilities { shared_bytes: kib << 10, ..Capabilities::h100() };
            let plan = || Tile::plan(&device, &Table::default(), DType::U32, 1 << 28, true);
            crate::tuning::force("512 threads", plan).0.len()
        };
        assert_eq!([227, 99, 48].map(len), [16_384, 8192, 4096]);
    }
}
