//! SPLADE: a weight for each word of the vocabulary, pooled from a masked language model's logits.

use super::loader::Loader;
use crate::build::abi::DType;
use crate::embed::model::Splade;
use crate::embed::model::description::{MaskedLm, Transform};
use crate::error::Result;
use crate::nn::{self, Embedding, Linear, Norm, Packed, Pooling};
use crate::ops;
use crate::runtime::{Stream, Tensor};

/// The words whose logits are held at a time. All of them would take gigabytes for a large batch.
pub const WORDS_AT_ONCE: usize = 4096;

pub struct Vocabulary {
    transform: Linear,
    norm: Option<Norm>,
    /// Each gives the logits of a run of words.
    decoders: Vec<Linear>,
    saturates_twice: bool,
    dtype: DType,
}

impl Vocabulary {
    pub fn load(loader @ Loader { stream, dtype, .. }: Loader<'_>, splade: &Splade, words: &Embedding) -> Result<Self> {
        let MaskedLm { transform: Transform { dense, activation, norm }, decoder, bias } = splade.head;
        let (hidden, count) = (loader.description.hidden, loader.description.numbering.words);
        let has_own = loader.weights.shape(&format!("{decoder}.weight")).is_some();
        let table = if has_own { loader.table(decoder, count)? } else { words.clone() };
        let bias = loader.bias(decoder, count, dtype)?.or(loader.bias(bias, count, dtype)?);
        let (mut decoders, mut word) = (Vec::new(), 0);
        for part in &table.parts {
            for first in (0..part.shape()[0]).step_by(WORDS_AT_ONCE) {
                let len = WORDS_AT_ONCE.min(part.shape()[0] - first);
                let bias = bias.as_ref().map(|bias| stream.copy(&bias.slice(0, word..word + len)?)).transpose()?;
                decoders.push(Linear::new(stream, &part.slice(0, first..first + len)?, bias.as_ref())?);
                word += len;
            }
        }
        Ok(Self {
            transform: loader.affine(dense, [hidden; 2], dtype)?.linear(stream, dtype)?.activation(activation),
            norm: norm.map(|module| loader.norm(module, hidden, dtype)).transpose()?,
            decoders,
            saturates_twice: splade.saturates_twice,
            dtype,
        })
    }

    pub fn pool(&self, stream: &Stream, packed: &Packed, x: &Tensor, pooling: Pooling) -> Result<Tensor<f32>> {
        let x = self.transform.run(stream, &ops::cast(stream, x, self.dtype)?)?;
        let x = self.norm.iter().try_fold(x, |x, norm| norm.run(stream, &x))?;
        let saturate = |logits: &Tensor| {
            ops::map(stream, logits, |logit| {
                let weight = (logit.cast::<f32>().relu() + 1.0).ln();
                if self.saturates_twice { (weight + 1.0).ln() } else { weight }
            })
        };
        let pooled = |decoder: &Linear| {
            let logits = decoder.run(stream, &x)?;
            // `ln(1 + relu(x))` is monotonic, so it can follow the maximum, where there are far fewer values.
            match pooling {
                Pooling::Max => saturate(nn::pool(stream, packed, &logits, pooling)?.as_untyped()),
                _ => nn::pool(stream, packed, &saturate(&logits)?, pooling),
            }
        };
        let parts = self.decoders.iter().map(pooled).collect::<Result<Vec<_>>>()?;
        ops::concatenate(stream, &Vec::from_iter(&parts), 1)
    }
}
