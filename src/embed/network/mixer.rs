//! What a layer does between its QKV projection and its output projection: QK-norm, RoPE, then attention.

use super::loader::Loader;
use crate::build::abi::DType;
use crate::embed::model::description::{Layers, Scope};
use crate::error::Result;
use crate::nn::{Attention, Heads, Packed, Rotary};
use crate::ops;
use crate::runtime::{Stream, Tensor};

/// The buckets of MPNet's relative position bias.
const BUCKETS: usize = 32;

/// Its heads are padded to a size that attention reads in place.
#[derive(Clone)]
pub struct Mixer {
    heads: Heads,
    rotary: Option<Rotary>,
    attention: Attention,
}

pub fn attention(layers: &Layers, scope: &Scope) -> Attention {
    Attention::new(layers.heads.padded()).scale(layers.scale).mask(scope.mask)
}

impl Mixer {
    /// One for each of the description's scopes, for texts of up to `longest` tokens.
    pub fn of_scopes(loader @ Loader { stream, description, .. }: Loader<'_>, longest: usize) -> Result<Vec<Self>> {
        let (layers, mut mixers) = (&description.layers, Vec::<Self>::new());
        let bias = layers.distance_bias.map(|module| distance_bias(loader, module)).transpose()?;
        for scope in &layers.scopes {
            let alike = mixers.iter().zip(&layers.scopes).find(|(_, earlier)| earlier.rotary == scope.rotary);
            let rotary = match alike {
                Some((mixer, _)) => mixer.rotary.clone(),
                None => {
                    scope.rotary.as_ref().map(|frequencies| Rotary::new(stream, frequencies, longest)).transpose()?
                }
            };
            let attention =
                bias.iter().try_fold(attention(layers, scope), |it, bias| it.distance_bias(stream, bias))?;
            mixers.push(Self { heads: layers.heads.padded(), rotary, attention });
        }
        Ok(mixers)
    }

    /// This mixer with the QK-norm of one layer, if the model has that. The layer's weights' names start with `prefix`.
    pub fn of_layer(&self, loader: Loader<'_>, prefix: &str) -> Result<Self> {
        let layers = &loader.description.layers;
        let Some((names, rotary)) = layers.head_norms.zip(self.rotary.as_ref()) else { return Ok(self.clone()) };
        let [query, key] = names.map(|name| loader.norm(&format!("{prefix}{name}"), layers.heads.size, DType::F32));
        let (query, key) = (query?, key?);
        let rotary = rotary.normalizing(loader.stream, [&query.weight, &key.weight], query.epsilon)?;
        Ok(Self { rotary: Some(rotary), ..self.clone() })
    }

    pub fn run(&self, stream: &Stream, packed: &Packed, mut qkv: Tensor) -> Result<Tensor> {
        if let Some(rotary) = &self.rotary {
            rotary.run(stream, packed, &self.heads, &mut qkv)?;
        }
        self.attention.run(stream, packed, &qkv)
    }
}

/// The relative position bias, for each head and each distance from query to key.
fn distance_bias(loader @ Loader { stream, description, .. }: Loader<'_>, module: &str) -> Result<Tensor<f32>> {
    let table = loader.tensor(&format!("{module}.weight"), &[BUCKETS, description.layers.heads.queries], DType::F32)?;
    let buckets = Vec::from_iter((-Attention::REACH..=Attention::REACH).map(bucket));
    let by_distance = ops::gather_or_zero(stream, &table, 0, &stream.upload(&buckets, [buckets.len()])?)?;
    ops::transpose(stream, &by_distance).map(Tensor::cast)
}

/// Keys after the query take the upper half. Distances from 8 on share buckets, two to each doubling.
fn bucket(distance: i32) -> u32 {
    let (steps, half) = (distance.unsigned_abs(), BUCKETS as u32 / 2);
    let within = if steps < 8 { steps } else { (steps * steps).ilog2() + 2 };
    within.min(half - 1) + if distance > 0 { half } else { 0 }
}
