//! Pooling and the stages after it: tokens' vectors to one row of `f32` for each text.

use super::loader::Loader;
use super::splade::Vocabulary;
use crate::build::abi::DType;
use crate::embed::model::{self, Stage};
use crate::error::{Error, Result};
use crate::nn::pooling::pool_each;
use crate::nn::{self, Embedding, Linear, Norm, Packed, Pooling, Weights};
use crate::ops;
use crate::runtime::{Stream, Tensor};

/// PyTorch's default, which sentence-transformers' `LayerNorm` keeps.
const EPSILON: f64 = 1e-5;

pub struct Head {
    vocabulary: Option<Vocabulary>,
    poolings: Vec<Pooling>,
    steps: Vec<Step>,
    /// The floats in a row of the result.
    pub width: usize,
    /// The most floats in a row at any step.
    pub widest: usize,
}

enum Step {
    Dense(Box<Linear>),
    LayerNorm(Box<Norm>),
    Normalize,
    Truncate(usize),
}

impl Head {
    /// `answers` holds the tokenizer's ids of "yes" and "no".
    pub fn load(encoder: Loader<'_>, head: &model::Head, words: &Embedding, answers: Option<[u32; 2]>) -> Result<Self> {
        let (stream, description) = (encoder.stream, encoder.description);
        let vocabulary = head.splade.as_ref().map(|splade| Vocabulary::load(encoder, splade, words)).transpose()?;
        let each = if vocabulary.is_some() { description.numbering.words } else { description.hidden };
        let mut width = head.poolings.len() * each;
        let (mut steps, mut widest) = (Vec::new(), width);
        let dense = |linear, activation: Option<_>| {
            Step::Dense(Box::new(activation.into_iter().fold(linear, Linear::activation)))
        };
        for stage in &head.stages {
            steps.push(match *stage {
                Stage::Dense { ref folder, name, outputs, activation } => {
                    let own = folder.as_ref().map(Weights::in_folder).transpose()?;
                    let loader = Loader { weights: own.as_ref().unwrap_or(encoder.weights), ..encoder };
                    let shape = [outputs.unwrap_or(width).max(1), width];
                    (width, widest) = (shape[0], widest.max(shape[0]));
                    dense(loader.affine(name, shape, DType::F32)?.linear(stream, DType::F32)?, activation)
                }
                Stage::LayerNorm { folder: None, name } => {
                    Step::LayerNorm(encoder.norm(name, width, DType::F32)?.into())
                }
                Stage::LayerNorm { folder: Some(ref folder), name } => {
                    let loader = Loader { weights: &Weights::in_folder(folder)?, ..encoder };
                    let part = |part: &str| loader.tensor(&format!("{name}.{part}"), &[width], DType::F32);
                    Step::LayerNorm(Norm::layer(&part("weight")?, &part("bias")?, EPSILON).into())
                }
                Stage::Normalize => Step::Normalize,
                Stage::Truncate(len) => {
                    width = width.min(len);
                    Step::Truncate(width)
                }
                Stage::YesNo { ids, activation } => {
                    width = 1;
                    dense(yes_less_no(encoder, ids.or(answers))?, activation)
                }
            });
        }
        Ok(Self { vocabulary, poolings: head.poolings.clone(), steps, width, widest })
    }

    pub fn run(&self, stream: &Stream, packed: &Packed, x: &Tensor) -> Result<Tensor<f32>> {
        let pooled = match &self.vocabulary {
            Some(vocabulary) => vocabulary.pool(stream, packed, x, self.poolings[0]),
            None => pool_each(stream, packed, x, &self.poolings),
        };
        self.steps.iter().try_fold(pooled?, |rows, step| match step {
            Step::Dense(dense) => dense.run(stream, &rows),
            Step::LayerNorm(norm) => norm.run(stream, &rows),
            Step::Normalize => nn::normalize(stream, &rows),
            Step::Truncate(len) => stream.copy(&rows.slice(1, ..*len)?),
        })
    }
}

/// The difference of two logits is one product, so only those two rows of the language model's head are read.
fn yes_less_no(Loader { stream, weights, description, .. }: Loader<'_>, ids: Option<[u32; 2]>) -> Result<Linear> {
    let (words, own) = (description.numbering.words, "lm_head.weight".to_owned());
    let name = &if weights.shape(&own).is_some() { own } else { format!("{}.weight", description.look_up.words) };
    weights.check_shape(name, &[words, description.hidden])?;
    let ids = ids.filter(|ids| ids.iter().all(|&id| (id as usize) < words));
    let ids =
        ids.ok_or_else(|| Error::Unsupported("reranking by a model with no tokens for \"yes\" and \"no\"".into()))?;
    let [yes, no] = ids.map(|id| weights.rows(stream, name, id as usize..id as usize + 1, DType::F32));
    Linear::new(stream, &ops::map(stream, (&yes?, &no?), |(yes, no)| yes - no)?, None)
}
