//! One layer of the encoder.

use super::Batch;
use super::attention::Attention;
use super::parameters::{Affine, Loader};
use crate::embed::model::Architecture;
use crate::error::Result;
use crate::ops::{self, Activation, Epilogue};
use crate::runtime::{Stream, Tensor};

pub struct Layer {
    /// Queries, keys and values in one product.
    project: Affine,
    merge: Closing,
    expand: Affine,
    activation: Activation,
    contract: Closing,
}

/// The end of each half of a layer: the layer norm of a product plus that half's input.
struct Closing {
    product: Affine,
    norm: Affine,
    epsilon: f32,
}

impl Layer {
    pub fn load(loader: Loader<'_>, architecture: &Architecture, attention: &Attention, index: usize) -> Result<Self> {
        let &Architecture { family, hidden, intermediate, activation, epsilon, .. } = architecture;
        let [query, key, value, merge, merged_norm, expand, contract, last_norm] = family.layer_names(index);
        // `each` is the elements for one place in a head.
        let padded = |name: &str, part: &str, shape: &[usize], each: usize| -> Result<Vec<f32>> {
            let (values, mut padded) = (loader.weights.get(&format!("{name}.{part}"), shape)?, Vec::new());
            for head in values.chunks(architecture.head_size() * each) {
                padded.extend(head);
                padded.resize(padded.len().next_multiple_of(attention.size * each), 0.0);
            }
            Ok(padded)
        };
        let stacked = |part, shape: &[usize], each| -> Result<Vec<f32>> {
            Ok([
                padded(&query, part, shape, each)?,
                padded(&key, part, shape, each)?,
                padded(&value, part, shape, each)?,
            ]
            .concat())
        };
        let (width, square) = (attention.width(), &[hidden, hidden]);
        let closing = |product, norm| loader.affine(norm, &[hidden]).map(|norm| Closing { product, norm, epsilon });
        let merge = Affine {
            weight: loader.upload(&padded(&merge, "weight", square, 1)?, &[hidden, width])?,
            bias: loader.tensor(&format!("{merge}.bias"), &[hidden])?,
        };
        Ok(Self {
            project: Affine {
                weight: loader.upload(&stacked("weight", square, hidden)?, &[3 * width, hidden])?,
                bias: loader.upload(&stacked("bias", &[hidden], 1)?, &[3 * width])?,
            },
            merge: closing(merge, &merged_norm)?,
            expand: loader.affine(&expand, &[intermediate, hidden])?,
            activation,
            contract: closing(loader.affine(&contract, &[hidden, intermediate])?, &last_norm)?,
        })
    }

    pub fn run(&self, stream: &Stream, attention: &Attention, batch: &Batch, x: Tensor) -> Result<Tensor> {
        let attended = attention.run(stream, batch, &self.project.multiply(stream, &x, Epilogue::new())?)?;
        let x = self.merge.run(stream, attended, x)?;
        let expanded = self.expand.multiply(stream, &x, Epilogue::new().activation(self.activation))?;
        self.contract.run(stream, expanded, x)
    }
}

impl Closing {
    fn run(&self, stream: &Stream, x: Tensor, residual: Tensor) -> Result<Tensor> {
        let sums = self.product.multiply(stream, &x, Epilogue::new().residual(&residual))?;
        // Memory that is free again, and still in the cache, takes the result.
        drop((x, residual));
        ops::layer_norm(stream, &sums, &self.norm.weight, &self.norm.bias, self.epsilon.into())
    }
}
