//! The product of halves on Hopper's tensor cores.

use super::Sizes;
use crate::backend::{Capabilities, Grid};
use crate::build::abi::{DType, Tier};
use crate::error::Result;
use crate::runtime::kernels::MatmulWgmma;
use crate::runtime::layout::Layout;
use crate::runtime::{Stream, Tensor};

const TILE_ROWS: usize = 128;
const TILE_DEPTH: usize = 64;
/// The ring, four outgoing slabs, room to align them, and the barriers.
const SHARED_BYTES: usize = (192 << 10) + (32 << 10) + 1024 + 128;
/// TMA needs each row to start on 16 bytes.
const ROW_ALIGNMENT: usize = 8;
/// Below this many multiplications a matrix, setting up the ring costs more than it saves.
const MIN_VOLUME: usize = 32 * 32 * 32;

/// A tile's columns, the blocks in its cluster, and its time against the others'. Narrow tiles load
/// more for each product, so they take more than their share.
const TILES: [(usize, usize, usize); 3] = [(256, 2, 100), (128, 1, 58), (64, 1, 40)];

#[derive(Debug)]
pub struct Plan {
    sizes: Sizes,
    columns: usize,
    cluster: usize,
    m_tiles: usize,
    n_tiles: usize,
    blocks: usize,
}

impl Plan {
    /// `None` where the tiled kernel must, or should, serve.
    pub fn new(device: &Capabilities, dtype: DType, sizes: Sizes) -> Option<Self> {
        let Sizes { batches, m, n, k } = sizes;
        let can_run = device.tier == Some(Tier::Sm90a)
            && device.shared_bytes >= SHARED_BYTES
            && matches!(dtype, DType::F16 | DType::BF16);
        // Coordinates and tile numbers are 32-bit and signed.
        let fits = m.max(n).max(k).max(batches * m.div_ceil(TILE_ROWS) * n.div_ceil(64)) < (1 << 31) - 1024;
        if !can_run || !fits || (m * n).saturating_mul(k) < MIN_VOLUME {
            return None;
        }
        let candidates = TILES.into_iter().filter(|&(_, cluster, _)| cluster <= device.multiprocessors).map(
            |(columns, cluster, time)| {
                let (m_tiles, n_tiles) = (m.div_ceil(TILE_ROWS * cluster), n.div_ceil(columns));
                let (tiles, resident) = (batches * m_tiles * n_tiles, device.multiprocessors / cluster);
                (
                    tiles.div_ceil(resident) * time,
                    Self { sizes, columns, cluster, m_tiles, n_tiles, blocks: tiles.min(resident) * cluster },
                )
            },
        );
        candidates.min_by_key(|(time, _)| *time).map(|(_, plan)| plan)
    }

    /// Multiplies `[batches, m, k]` by `[batches, n, k]`.
    pub fn run(&self, stream: &Stream, a: &Tensor, b: &Tensor) -> Result<Tensor> {
        let Sizes { batches, m, n, k } = self.sizes;
        let ((a, a_transposed), (b, b_transposed)) = (as_tiles(stream, a)?, as_tiles(stream, b)?);
        let mut c = padded(stream, a.dtype(), [batches, m, n])?;
        let kernel = MatmulWgmma {
            a_batched: (a.shape()[0] > 1).into(),
            b_batched: (b.shape()[0] > 1).into(),
            a: &a,
            b: &b,
            c: &mut c,
            batches: batches as u32,
            m_tiles: self.m_tiles as u32,
            n_tiles: self.n_tiles as u32,
            k_steps: k.div_ceil(TILE_DEPTH) as u32,
            at: a_transposed.into(),
            bt: b_transposed.into(),
            bn: self.columns,
            cluster: self.cluster,
        };
        // SAFETY: TMA keeps every access within the views, the grid is whole clusters, and the shared
        // memory is what the kernel lays out.
        unsafe { kernel.launch(stream, Grid::blocks(self.blocks).shared_bytes(SHARED_BYTES)) }?;
        stream.contiguous(&c)
    }
}

/// An operand in a form that TMA can read, and whether that form has k before the rows.
fn as_tiles(stream: &Stream, operand: &Tensor) -> Result<(Tensor, bool)> {
    let operand = if operand.strides()[0] == 0 { operand.slice(0, ..1)? } else { operand.clone() };
    let transposed = operand.shape()[1] > 1 && (operand.shape()[2] == 1 || operand.strides()[1] < operand.strides()[2]);
    let stored = if transposed { operand.t() } else { operand };
    let Layout { shape, strides, .. } = stored.layout();
    let has_aligned_rows = (0..2).all(|axis| shape[axis] == 1 || strides[axis].is_multiple_of(ROW_ALIGNMENT));
    if stored.is_aligned(16) && has_aligned_rows && (strides[2] == 1 || shape[2] == 1) && !stored.layout().may_overlap()
    {
        return Ok((stored, transposed));
    }
    let mut packed = padded(stream, stored.dtype(), [shape[0], shape[1], shape[2]])?;
    stream.copy_into(&stored, &mut packed)?;
    Ok((packed, transposed))
}

/// A new tensor whose rows are padded for TMA.
fn padded(stream: &Stream, dtype: DType, [batches, rows, columns]: [usize; 3]) -> Result<Tensor> {
    stream.output(dtype, &[batches, rows, columns.next_multiple_of(ROW_ALIGNMENT)])?.slice(2, ..columns)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn plan(device: &Capabilities, side: usize) -> Option<Plan> {
        Plan::new(device, DType::F16, Sizes { batches: 1, m: side, n: side, k: side })
    }

    #[test]
    fn tiles_shrink_until_they_fill_the_device() {
        let shape = |side| plan(&Capabilities::h100(), side).map(|plan| (plan.columns, plan.blocks));
        assert_eq!(
            [shape(4096), shape(1408), shape(1024), shape(8)],
            [Some((256, 132)), Some((128, 121)), Some((64, 128)), None]
        );
    }

    #[test]
    fn other_devices_take_the_tiled_kernel() {
        assert!(plan(&Capabilities { tier: Some(Tier::Sm80), ..Capabilities::h100() }, 4096).is_none());
        assert!(plan(&Capabilities::lavapipe(), 4096).is_none());
    }
}
