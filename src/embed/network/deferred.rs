//! A layer whose norms are folded into its products, as `cuda/embed/include/linear.cuh` describes.

use super::Batch;
use super::attention::Attention;
use super::layer::Layer;
use super::linear::{Kind, Linear, Rows};
use super::parameters::{LayerValues, Loader, Values};
use crate::error::Result;
use crate::runtime::{Stream, Tensor};

pub struct Deferred([Linear; 4]);

impl Deferred {
    /// `before` is the norm that the layer's input still lacks.
    pub fn upload(
        loader: Loader<'_>,
        values: &LayerValues,
        before: Option<&Values>,
        plain: &Layer,
        epsilon: f32,
    ) -> Result<Self> {
        let linear = |kind, weight, columns| Linear::upload(loader, kind, weight, columns, epsilon);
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
        let attended = attention.run(stream, batch, &project.read(stream, &mut rows)?)?;
        merge.add_to(stream, attended, &mut rows)?;
        let expanded = expand.read(stream, &mut rows)?;
        contract.add_to(stream, expanded, &mut rows)?;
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
