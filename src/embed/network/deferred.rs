//! A layer whose norms are folded into its products, as `cuda/embed/include/linear.cuh` describes.

use super::Batch;
use super::attention::Attention;
use super::layer::Layer;
use super::parameters::{LayerValues, Loader, Values};
use crate::backend::{Capabilities, Grid};
use crate::build::abi::{DType, Tier};
use crate::embed::model::Architecture;
use crate::error::Result;
use crate::ops::Activation;
use crate::runtime::kernels::{LinearFew, LinearWgmma};
use crate::runtime::{Stream, Tensor, Work};

const FEW_ROWS: usize = 16;
/// The rows of a cluster's two tiles, their columns, and a step of k.
const WGMMA_TILE: [usize; 3] = [256, 192, 64];
/// The ring, three outgoing slabs, room to align them, the columns' values and the barriers.
const SHARED_BYTES: usize = (200 << 10) + (24 << 10) + 1024 + 1536 + 272;
/// Keeps every index in 32 bits, and every loop short.
const MAX_WIDTH: usize = 1 << 14;

pub fn tune(name: &str, default: usize) -> usize {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Method {
    Few,
    Wgmma,
}

/// Whether any batch of this model would have a [`Method`].
pub fn suits(device: &Capabilities, dtype: DType, architecture: &Architecture) -> bool {
    let &Architecture { hidden, intermediate, activation, .. } = architecture;
    let has_kernels = device.tier.map_or(device.max_threads >= 256, |tier| tier >= Tier::Sm80);
    let fits = intermediate.is_multiple_of(8) && hidden.max(intermediate) <= MAX_WIDTH;
    has_kernels && fits && dtype != DType::F32 && activation == Activation::Gelu
}

/// Between the two, smaller tiles and a pass for each norm fill the device better.
pub fn plan(device: &Capabilities, tokens: usize, hidden: usize) -> Option<Method> {
    let clusters = tokens.div_ceil(WGMMA_TILE[0]) * hidden.div_ceil(WGMMA_TILE[1]);
    let has_wgmma =
        device.tier == Some(Tier::Sm90a) && device.shared_bytes >= SHARED_BYTES && device.multiprocessors >= 2;
    match tokens {
        _ if tokens <= tune("FEW", if device.tier.is_some() { 128 } else { 64 }) => Some(Method::Few),
        _ if has_wgmma && tune("FILL", 4) * clusters >= device.multiprocessors => Some(Method::Wgmma),
        _ => None,
    }
}

pub struct Deferred([Linear; 4]);

struct Linear {
    kind: Kind,
    weight: Tensor,
    columns: Tensor,
    epsilon: f32,
}

/// As the kernels number them.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Project,
    Expand,
    Close,
}

/// A batch between the halves of a layer.
pub struct Rows {
    pub values: Tensor,
    /// Whether they have yet to be normalised.
    is_raw: bool,
    /// Sums and sums of squares, in the layout of the method's kernel.
    moments: Tensor<f32>,
    method: Method,
}

impl Rows {
    pub fn normalized(stream: &Stream, values: Tensor, method: Method) -> Result<Self> {
        Ok(Self { moments: stream.empty([values.shape()[0], 2])?, values, is_raw: false, method })
    }
}

impl Deferred {
    /// `before` is the norm that the layer's input still lacks.
    pub fn upload(
        loader: Loader<'_>,
        values: &LayerValues,
        before: Option<&Values>,
        plain: &Layer,
        epsilon: f32,
    ) -> Result<Self> {
        let linear = |kind, weight, mut columns: Vec<[f32; 2]>| -> Result<Linear> {
            columns.resize(columns.len().next_multiple_of(WGMMA_TILE[1]), [0.0; 2]);
            Ok(Linear { kind, weight, columns: loader.upload(columns.as_flattened(), &[columns.len(), 2])?, epsilon })
        };
        let reading = |kind, product: &Values, norm: Option<&Values>| {
            let folded = norm.map(|norm| fold(product, norm));
            let Values { weight, bias, shape } = folded.as_ref().unwrap_or(product);
            linear(kind, loader.upload(weight, shape)?, bias.iter().map(|&bias| [bias, 0.0]).collect())
        };
        let closing = |product: &Values, weight: &Tensor, norm: Option<&Values>| {
            let column =
                |(i, &bias): (usize, &f32)| norm.map_or([bias, 1.0], |norm| [bias + norm.bias[i], norm.weight[i]]);
            linear(Kind::Close, weight.clone(), product.bias.iter().enumerate().map(column).collect())
        };
        Ok(Self([
            reading(Kind::Project, &values.project, before)?,
            closing(&values.merge, &plain.merge.product.weight, before)?,
            reading(Kind::Expand, &values.expand, Some(&values.first_norm))?,
            closing(&values.contract, &plain.contract.product.weight, Some(&values.first_norm))?,
        ]))
    }

    pub fn run(&self, stream: &Stream, attention: &Attention, batch: &Batch, mut rows: Rows) -> Result<Rows> {
        let [project, merge, expand, contract] = &self.0;
        let attended = attention.run(stream, batch, &project.run(stream, None, &mut rows)?)?;
        rows.values = merge.run(stream, Some(attended), &mut rows)?;
        rows.is_raw = true;
        let expanded = expand.run(stream, None, &mut rows)?;
        rows.values = contract.run(stream, Some(expanded), &mut rows)?;
        Ok(rows)
    }
}

/// A product of raw rows that, over their deviation, equals `product` of their norm. Centred weights
/// cancel the rows' mean.
fn fold(product: &Values, norm: &Values) -> Values {
    let (mut folded, len) = (product.clone(), norm.weight.len());
    for (row, bias) in folded.weight.chunks_mut(len).zip(&mut folded.bias) {
        let dot = |other: &[f32]| row.iter().zip(other).map(|(&a, &b)| f64::from(a) * f64::from(b)).sum::<f64>() as f32;
        *bias += dot(&norm.bias);
        let mean = dot(&norm.weight) / len as f32;
        row.iter_mut().zip(&norm.weight).for_each(|(weight, scale)| *weight = *weight * scale - mean);
    }
    folded
}

impl Linear {
    /// Multiplies `x` and adds the rows, or with none multiplies the rows. Keeps their moments current.
    fn run(&self, stream: &Stream, x: Option<Tensor>, rows: &mut Rows) -> Result<Tensor> {
        let (x, residual, device) = (x.as_ref().unwrap_or(&rows.values), &rows.values, stream.capabilities());
        let (m, n, k, kind) = (x.shape()[0], self.weight.shape()[0], x.shape()[1], self.kind as usize);
        let (mut y, Self { weight, columns, epsilon, .. }) = (stream.output(x.dtype(), &[1, m, n])?, self);
        let work = Work { bytes: (x.bytes() + weight.bytes() + y.bytes()) as u64, flops: 2 * (m * n * k) as u64 };
        let _operation = stream.operation("linear", work);
        if rows.method == Method::Few {
            let across = device.tier.map_or(4, |_| if self.kind == Kind::Close { 8 } else { 16 });
            let grid = Grid::blocks(m.div_ceil(FEW_ROWS) * n.div_ceil(across));
            let ([m, n, k], is_raw) = ([m, n, k].map(|size| size as u32), rows.is_raw.into());
            let kernel = LinearFew {
                x,
                weight,
                columns,
                residual,
                moments: &mut rows.moments,
                y: &mut y,
                m,
                n,
                k,
                is_raw,
                epsilon: *epsilon,
                kind,
            };
            // SAFETY: the kernel checks rows, columns and k, which are whole packets. No kernel writes
            // the weights and columns, which it reads ahead of its turn.
            unsafe { kernel.launch(stream, grid) }?;
        } else {
            let [m_tiles, n_tiles, k_steps] = [0, 1, 2].map(|axis| [m, n, k][axis].div_ceil(WGMMA_TILE[axis]));
            let planes = if self.kind == Kind::Close { n_tiles } else { 0 };
            let mut new_moments = stream.empty([planes, m_tiles * WGMMA_TILE[0], 2])?;
            let batched = |matrix: &Tensor| matrix.reshape([1, matrix.shape()[0], matrix.shape()[1]]);
            let kernel = LinearWgmma {
                x: &batched(x)?,
                weight: &batched(weight)?,
                residual: &batched(residual)?,
                y: &mut y,
                columns,
                moments: &rows.moments,
                new_moments: &mut new_moments,
                m_tiles: m_tiles as u32,
                n_tiles: n_tiles as u32,
                k_steps: k_steps as u32,
                parts: if rows.is_raw { rows.moments.shape()[0] as u32 } else { 0 },
                hidden: residual.shape()[1] as u32,
                epsilon: *epsilon,
                kind,
                stages: tune(["S0", "S1", "S2"][kind], 5),
            };
            let blocks = 2 * (m_tiles * n_tiles).min(device.multiprocessors / 2);
            // SAFETY: TMA keeps its accesses within the views, and the moments and columns cover whole
            // tiles. Each cluster has a tile, and the shared memory is what the kernel lays out.
            unsafe { kernel.launch(stream, Grid::blocks(blocks).shared_bytes(SHARED_BYTES)) }?;
            if planes > 0 {
                rows.moments = new_moments;
            }
        }
        y.reshape([m, n])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_smallest_and_the_largest_batches_defer_their_norms() {
        let methods = |device: Capabilities| [16, 1024, 32_768].map(|tokens| plan(&device, tokens, 384));
        assert_eq!(methods(Capabilities::h100()), [Some(Method::Few), None, Some(Method::Wgmma)]);
        assert_eq!(methods(Capabilities::lavapipe()), [Some(Method::Few), None, None]);
    }
}
