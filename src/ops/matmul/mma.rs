//! The product of halves on tensor cores that a warp drives: CUDA's from Turing on, and Vulkan's.

use super::operands::{aligned, into_aligned};
use super::{Epilogue, Sizes};
use crate::backend::{Capabilities, Grid};
use crate::build::abi::{DType, Tier};
use crate::error::Result;
use crate::runtime::kernels::{MatmulCooperative, MatmulMma};
use crate::runtime::layout::Layout;
use crate::runtime::{Stream, Tensor};

/// Two padded slices of each operand.
const COOPERATIVE_SHARED_BYTES: usize = 40 << 10;

#[derive(Debug)]
pub(super) struct Plan {
    sizes: Sizes,
    tile: usize,
    blocks: usize,
}

pub fn can_run(device: &Capabilities, dtype: DType) -> bool {
    match dtype {
        DType::F16 if device.cooperative_matrices => device.shared_bytes >= COOPERATIVE_SHARED_BYTES,
        DType::F16 => device.tier >= Some(Tier::Sm75),
        DType::BF16 => device.tier >= Some(Tier::Sm80),
        _ => false,
    }
}

impl Plan {
    /// `None` where the tiled kernel must serve, which can split its work.
    pub fn new(device: &Capabilities, dtype: DType, a: &Layout, b: &Layout) -> Option<Self> {
        let sizes @ Sizes { batches, m, n, k } = Sizes::of(a, b);
        let blocks = |tile| batches * m.div_ceil(tile) * n.div_ceil(tile);
        let tile = if m.min(n) > 64 && blocks(128) >= device.multiprocessors { 128 } else { 64 };
        let padded = |rows: usize, columns: usize| batches.saturating_mul(rows + 7).saturating_mul(columns + 7);
        let elements = [a.span(), b.span(), padded(m, k), padded(n, k), padded(m, n).saturating_mul(2)];
        let fits = m.max(n).max(k).max(blocks(tile)) < (1 << 31) - 1024
            && elements.iter().all(|&count| count <= device.max_binding_bytes / 2);
        (can_run(device, dtype) && fits).then_some(Self { sizes, tile, blocks: blocks(tile) })
    }

    pub fn run(&self, stream: &Stream, a: &Tensor, b: &Tensor, epilogue: &Epilogue<'_>, c: &mut Tensor) -> Result<()> {
        let operands = [aligned(stream, a, true)?, aligned(stream, b, true)?];
        if !stream.capabilities().cooperative_matrices {
            return self.launch(stream, &operands, epilogue, c);
        }
        if epilogue.has_aligned_rows(self.sizes.n) {
            return into_aligned(stream, c, |c| self.launch(stream, &operands, epilogue, c));
        }
        let mut sums = stream.output(DType::F32, c.shape())?;
        into_aligned(stream, &mut sums, |sums| self.launch(stream, &operands, &Epilogue::new(), sums))?;
        epilogue.apply(stream, &sums, c)
    }

    fn launch(
        &self,
        stream: &Stream,
        operands: &[(Tensor, bool); 2],
        epilogue: &Epilogue<'_>,
        c: &mut Tensor,
    ) -> Result<()> {
        let [(a, a_transposed), (b, b_transposed)] = operands;
        // An axis of length one has a stride that means nothing, and may not be aligned.
        let strides = |x: &Tensor| [0, 1].map(|axis| if x.shape()[axis] > 1 { x.strides()[axis] } else { 0 });
        let Sizes { batches, m, n, k } = self.sizes;
        let (a_strides, b_strides, c_strides) = (&strides(a), &strides(b), &strides(c));
        let (bias, residual) = (epilogue.bias.unwrap_or(a), epilogue.residual.unwrap_or(a));
        macro_rules! launch {
            ($kernel:ident { $($fields:tt)* }) => {{
                let kernel = $kernel {
                    m: m as u32,
                    n: n as u32,
                    k: k as u32,
                    wide: (c.dtype() == DType::F32).into(),
                    has_bias: epilogue.bias.is_some().into(),
                    activation: epilogue.activation_code(),
                    has_residual: epilogue.residual.is_some().into(),
                    a_strides,
                    b_strides,
                    c_strides,
                    at: (*a_transposed).into(),
                    bt: (*b_transposed).into(),
                    tile: self.tile,
                    c,
                    $($fields)*
                };
                // SAFETY: both kernels check rows, columns and k against these sizes. They touch
                // whole chunks only of rows that are aligned, and of a result padded for it.
                unsafe { kernel.launch(stream, Grid::blocks(self.blocks)) }
            }};
        }
        if !stream.capabilities().cooperative_matrices {
            return launch!(MatmulMma { a, b, bias, residual });
        }
        let halves = [a.typed()?, b.typed()?, bias.typed()?, residual.typed()?];
        let [a, b, bias, residual] = &halves;
        launch!(MatmulCooperative { a, b, bias, residual, batches: batches as u32 })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_device_gets_the_types_that_its_tensor_cores_have() {
        let at_tier = |tier| Capabilities { tier: Some(tier), ..Capabilities::h100() };
        let vulkan = Capabilities { tier: None, cooperative_matrices: true, ..Capabilities::h100() };
        let devices = [at_tier(Tier::Sm50), at_tier(Tier::Sm75), at_tier(Tier::Sm80), vulkan, Capabilities::lavapipe()];
        let types = devices.map(|device| [DType::F16, DType::BF16].map(|dtype| u8::from(can_run(&device, dtype))));
        assert_eq!(types, [[0, 0], [1, 0], [1, 1], [1, 0], [0, 0]]);
    }
}
