//! GEMV, and products with a few rows or a few columns, by `cuda/ops/matmul/matmul_thin.cu`.

use super::bounds::tensor_core_flops;
use super::plan::Plan;
use super::problem::Sizes;
use crate::backend::{Capabilities, Grid};
use crate::error::Result;
use crate::runtime::kernels::MatmulThin;
use crate::runtime::{Stream, Tensor};

/// A block's columns times the lanes that share out k.
const BLOCK: usize = 4 * 256;
/// The fewest lanes for a long k.
const DEEP_LANES: usize = 32;

pub fn suits(device: &Capabilities, Sizes { m, n, .. }: Sizes, depth: usize) -> bool {
    m.min(n) <= 16 && device.loop_budget.is_none_or(|budget| depth / DEEP_LANES <= budget / 2)
}

/// The threads that share out k. Fewer spend less on adding their sums, and read longer runs of a transposed B, but
/// more are needed to fill the device.
fn lanes(device: &Capabilities, columns: usize, depth: usize, along_k: bool) -> usize {
    let blocks = |lanes: usize| columns.saturating_mul(lanes) / BLOCK;
    let (mut lanes, fewest) = if along_k { (2 * DEEP_LANES, 4) } else { (DEEP_LANES, 1) };
    let has_enough = |half: usize| blocks(half) >= 4 * device.multiprocessors && depth / half <= 256;
    while lanes > fewest && (depth / lanes < 8 || has_enough(lanes / 2)) {
        lanes /= 2;
    }
    lanes
}

pub fn run(stream: &Stream, plan: &Plan, [a, b]: [&Tensor; 2], c: &mut Tensor) -> Result<()> {
    let strides = |x: &Tensor| [0, 1, 2].map(|axis| x.strides()[axis]);
    // The thin side goes first.
    let (a, b, c_strides) = if a.shape()[1] <= b.shape()[1] { (a, b, strides(c)) } else { (b, a, strides(&c.t())) };
    let sizes @ Sizes { batches, m, n, k } = Sizes::of(a.layout(), b.layout());
    let (rows, along_k) = (plan.method.rows, n == 1 || b.strides()[2] <= b.strides()[1]);
    let strips = batches * plan.parts * m.div_ceil(rows);
    let lanes = lanes(stream.capabilities(), strips * n, plan.part_k, along_k);
    let blocks = strips * n.div_ceil(BLOCK / lanes);
    let kernel = MatmulThin {
        a,
        b,
        c,
        blocks: blocks as u32,
        m: m as u32,
        n: n as u32,
        k: k as u32,
        parts: plan.parts as u32,
        part_k: plan.part_k as u32,
        lanes: lanes as u32,
        along_k: along_k.into(),
        a_strides: &strides(a),
        b_strides: &strides(b),
        c_strides: &c_strides,
        rows,
    };
    let grid = Grid::blocks(blocks).flops(tensor_core_flops(sizes).saturating_mul(plan.slowness()));
    // SAFETY: the kernel keeps every row, column and k below these sizes, and each result belongs to one thread.
    unsafe { kernel.launch(stream, grid) }
}
