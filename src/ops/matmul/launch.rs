//! One launch of a GEMM kernel. All but the thin and the tiled kernels share the arguments of `schedule.cuh` and
//! `epilogue.cuh`, which are filled in here.

use super::bounds::tensor_core_flops;
use super::method::{Family, Method, Reading};
use super::ping_pong::holds_weights;
use super::plan::Plan;
use super::problem::Sizes;
use super::terms::Terms;
use crate::backend::Grid;
use crate::build::abi::DType;
use crate::error::Result;
use crate::ops::Metric;
use crate::runtime::kernels::{
    LinearWave, LinearWgmma, MatmulCooperative, MatmulMma, MatmulSkinny, MatmulWgmma, MatmulWide,
};
use crate::runtime::layout::Layout;
use crate::runtime::{Stream, Tensor};

/// How a search turns sums into maxima.
#[derive(Clone, Copy)]
pub struct Scoring {
    /// 8 or 64 columns.
    pub group: usize,
    /// Only a kernel that computes the rows' norms itself needs this.
    pub metric: Metric,
}

pub struct Launch<'a> {
    pub plan: &'a Plan,
    pub sizes: Sizes,
    /// As the plan reads them.
    pub a: &'a Tensor,
    pub b: &'a Tensor,
    pub terms: &'a Terms<'a>,
    pub scoring: Option<Scoring>,
}

impl Launch<'_> {
    /// `output` is C, or with `scoring`, the group maxima.
    pub fn run(&self, stream: &Stream, output: &mut Tensor, new_moments: Option<&mut Tensor<f32>>) -> Result<()> {
        let Self { plan, sizes, a, b, terms, scoring } = *self;
        let (Sizes { batches, m, n, k }, Reading { transposed, grain, epilogue, .. }) = (sizes, plan.reading);
        let Method { family, rows, columns, slice, stages, cluster, ways, .. } = *plan.method;
        let (m_tiles, n_tiles) = (m.div_ceil(rows * cluster), n.div_ceil(columns));
        let tiles = batches * plan.parts * m_tiles * n_tiles;
        // Persistent blocks fetch the next tile while they finish the last.
        let stays = matches!(family, Family::PingPong | Family::Wgmma) || (family == Family::Mma && rows >= 128);
        let holds_weights = family == Family::PingPong && holds_weights(stream.capabilities(), &plan.problem);
        let together = if holds_weights { n_tiles } else { cluster };
        let resident = stream.capabilities().multiprocessors * plan.method.tiles_at_once() / together * together;
        let blocks = (cluster * ways * tiles).min(if stays { resident } else { usize::MAX });
        let grid = Grid::blocks(blocks).flops(tensor_core_flops(sizes).saturating_mul(plan.slowness()));

        // An axis of length one has a stride that means nothing, and may not be aligned.
        let strides = |x: &Tensor| [0, 1].map(|axis| if x.shape()[axis] > 1 { x.strides()[axis] } else { 0 });
        let (a_strides, b_strides, c_strides) = (&strides(a), &strides(b), &strides(output));
        let format = [DType::F16, DType::BF16].iter().position(|&half| half == output.dtype()).unwrap_or(2) as u32;
        let moments = terms.norm.and_then(|norm| norm.moments);
        let plane_rows = new_moments.as_deref().or(moments).map_or(0, |moments| moments.strides()[0] / 2);
        // Arguments that go unused still need tensors.
        let (unread, mut unwritten) =
            (&a.view_as(DType::F32, Layout::contiguous(&[])).cast(), stream.output(DType::F32, &[1, 1, 4])?);
        let (c, summary) = match scoring {
            Some(_) => (&mut unwritten, output.cast_mut()),
            None => (output, new_moments.unwrap_or(unwritten.cast_mut())),
        };
        macro_rules! launch {
            ($kernel:ident { $($fields:tt)* }) => {{
                let kernel = $kernel {
                    a,
                    b,
                    summary,
                    bias: terms.bias.unwrap_or(a),
                    residual: terms.residual.unwrap_or(a),
                    row_terms: terms.row_scales.or(moments).unwrap_or(unread),
                    column_scales: terms.column_scales.unwrap_or(unread),
                    tiles: tiles as u32,
                    m: m as u32,
                    n: n as u32,
                    k: k as u32,
                    parts: plan.parts as u32,
                    part_k: plan.part_k as u32,
                    a_strides,
                    b_strides,
                    c_strides,
                    format,
                    has_bias: terms.bias.is_some().into(),
                    has_residual: terms.residual.is_some().into(),
                    has_row_scales: terms.row_scales.is_some().into(),
                    has_column_scales: terms.column_scales.is_some().into(),
                    activation: terms.activation_code(),
                    norm: u32::from(terms.norm.is_some()) + u32::from(terms.closes()),
                    planes: moments.map_or(0, |moments| moments.shape()[0] as u32),
                    plane_rows: plane_rows as u32,
                    epsilon: terms.norm.map_or(0.0, |norm| norm.epsilon),
                    is_rms: terms.norm.is_some_and(|norm| norm.is_rms).into(),
                    has_gate: terms.has_gate.into(),
                    group: scoring.map_or(0, |scoring| scoring.group as u32),
                    $($fields)*
                };
                // SAFETY: each kernel checks rows, columns and k against these sizes, which the plan keeps in 31 bits.
                // It touches whole chunks only of rows that the plan found, or made, aligned and whole. The grid is
                // whole clusters, each with a tile, and planes of moments cover whole tiles.
                unsafe { kernel.launch(stream, grid) }
            }};
        }
        let (m_tiles, n_tiles, [at, bt]) = (m_tiles as u32, n_tiles as u32, transposed.map(usize::from));
        let (metric, maxima) = (scoring.map_or(0, |scoring| scoring.metric as u32), epilogue);
        match family {
            Family::Wgmma => launch!(MatmulWgmma { c, m_tiles, n_tiles, at, bt, epilogue, rows, columns, cluster }),
            Family::Mma => {
                launch!(MatmulMma { c, m_tiles, n_tiles, metric, at, bt, maxima, grain, rows, columns, slice, stages })
            }
            Family::Wide => {
                launch!(MatmulWide { c, m_tiles, n_tiles, metric, at, bt, maxima, grain, rows, columns, slice, stages })
            }
            Family::Cooperative => launch!(MatmulCooperative { c, at, bt, rows, columns, slice }),
            Family::Skinny => launch!(MatmulSkinny { c, m_tiles, n_tiles }),
            // This kernel reads B and the bias while the previous one still runs. They are a model's constant weights.
            Family::Wave => {
                launch!(LinearWave { c, added: terms.residual.unwrap_or(a), m_tiles, n_tiles, rows, columns, ways })
            }
            Family::PingPong => {
                let (spare, added) = (&mut stream.output(DType::F32, &[1, 1, 4])?, terms.residual.unwrap_or(a));
                let (c, gated) = if terms.has_gate { (spare, c) } else { (c, spare) };
                let (half, kind, resident) = (format as usize, epilogue, holds_weights.into());
                launch!(LinearWgmma { c, gated, added, m_tiles, n_tiles, half, kind, resident })
            }
            Family::Thin | Family::Tiled => unreachable!("{family:?} has arguments of its own"),
        }
    }
}
