//! The product of halves on Hopper's tensor cores.

use super::operands::{aligned, into_aligned};
use super::{Epilogue, Sizes};
use crate::backend::{Capabilities, Grid};
use crate::build::abi::{DType, Tier};
use crate::error::Result;
use crate::ops::tuning::Tuning;
use crate::runtime::kernels::MatmulWgmma;
use crate::runtime::{Stream, Tensor};

pub const TILE_ROWS: usize = 128;
pub const TILE_DEPTH: usize = 64;
/// The ring, four outgoing slabs, room to align them, and the barriers.
pub const SHARED_BYTES: usize = (192 << 10) + (32 << 10) + 1024 + 128;

#[derive(Debug)]
pub(super) struct Plan {
    sizes: Sizes,
    columns: usize,
    cluster: usize,
    m_tiles: usize,
    n_tiles: usize,
    blocks: usize,
}

pub fn can_run(device: &Capabilities, dtype: DType) -> bool {
    device.tier == Some(Tier::Sm90a) && device.shared_bytes >= SHARED_BYTES && matches!(dtype, DType::F16 | DType::BF16)
}

impl Plan {
    /// `None` where another kernel must serve.
    pub(super) fn new(device: &Capabilities, dtype: DType, sizes: Sizes) -> Option<Self> {
        let Sizes { batches, m, n, k } = sizes;
        // Coordinates and tile numbers are 32-bit and signed.
        let fits = m.max(n).max(k).max(batches * m.div_ceil(TILE_ROWS) * n.div_ceil(64)) < (1 << 31) - 1024;
        if !can_run(device, dtype) || !fits {
            return None;
        }
        let candidates = Tuning::of(device)
            .warpgroup_tiles
            .iter()
            .copied()
            .filter(|&(_, cluster, _)| cluster <= device.multiprocessors)
            .map(|(columns, cluster, time)| {
                let (m_tiles, n_tiles) = (m.div_ceil(TILE_ROWS * cluster), n.div_ceil(columns));
                let (tiles, resident) = (batches * m_tiles * n_tiles, device.multiprocessors / cluster);
                (
                    tiles.div_ceil(resident) * time,
                    Self { sizes, columns, cluster, m_tiles, n_tiles, blocks: tiles.min(resident) * cluster },
                )
            });
        candidates.min_by_key(|(time, _)| *time).map(|(_, plan)| plan)
    }

    /// The epilogue's rows are aligned, and `c` has the operands' type.
    pub fn run(&self, stream: &Stream, a: &Tensor, b: &Tensor, epilogue: &Epilogue<'_>, c: &mut Tensor) -> Result<()> {
        let Sizes { batches, m, n, k } = self.sizes;
        // There is no fused variant for a transposed A.
        let ((a, a_transposed), (b, b_transposed)) =
            (aligned(stream, a, epilogue.is_empty())?, aligned(stream, b, true)?);
        into_aligned(stream, c, |c| {
            let kernel = MatmulWgmma {
                a_batched: (a.shape()[0] > 1).into(),
                b_batched: (b.shape()[0] > 1).into(),
                a: &a,
                b: &b,
                c,
                bias: epilogue.bias.unwrap_or(&a),
                residual: epilogue.residual.unwrap_or(&a),
                batches: batches as u32,
                m: m as u32,
                n: n as u32,
                m_tiles: self.m_tiles as u32,
                n_tiles: self.n_tiles as u32,
                k_steps: k.div_ceil(TILE_DEPTH) as u32,
                has_bias: epilogue.bias.is_some().into(),
                activation: epilogue.activation_code(),
                has_residual: epilogue.residual.is_some().into(),
                at: a_transposed.into(),
                bt: b_transposed.into(),
                fused: (!epilogue.is_empty()).into(),
                bn: self.columns,
                cluster: self.cluster,
            };
            // SAFETY: TMA keeps its accesses within the views, and the epilogue's stay below m and n.
            // The grid is whole clusters, and the shared memory is what the kernel lays out.
            unsafe { kernel.launch(stream, Grid::blocks(self.blocks).shared_bytes(SHARED_BYTES)) }
        })
    }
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
        assert_eq!([shape(4096), shape(1408), shape(1024)], [Some((256, 132)), Some((128, 121)), Some((64, 128))]);
    }

    #[test]
    fn other_devices_take_another_kernel() {
        assert!(plan(&Capabilities { tier: Some(Tier::Sm80), ..Capabilities::h100() }, 4096).is_none());
        assert!(plan(&Capabilities::lavapipe(), 4096).is_none());
    }
}
