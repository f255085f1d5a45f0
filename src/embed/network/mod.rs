//! The forward pass: runs a model's description on a packed batch, and gives vectors for its tokens and its texts.

pub mod batch;
mod deferred;
mod folded;
mod head;
mod layer;
mod loader;
mod look_up;
mod mixer;
mod splade;

pub use batch::Batch;

use super::Options;
use super::model::Model;
use crate::build::abi::DType;
use crate::error::{Error, Result};
use crate::nn::{self, Norm};
use crate::runtime::{Stream, Tensor};
use deferred::{Deferred, NormFolding};
use folded::Rows;
use head::Head;
use layer::Layer;
use loader::Loader;
use look_up::Tables;
use mixer::Mixer;

pub struct Network {
    tables: Tables,
    stack: Stack,
    last_norm: Option<Norm>,
    head: Head,
    pub dtype: DType,
    /// The most tokens whose tensors each fit a binding, and 32-bit indices.
    pub max_batch_tokens: usize,
    /// The longest text that the model reads and the device can run.
    pub longest: usize,
    /// The weights in a layer's products.
    pub layer_weights: usize,
}

enum Stack {
    Plain(Vec<Layer>),
    Deferred(Vec<Deferred>),
}

impl Network {
    /// `answers` holds the tokenizer's ids of "yes" and "no".
    pub fn load(stream: &Stream, model: &Model, options: Options, answers: Option<[u32; 2]>) -> Result<Self> {
        let (description, device) = (&model.description, stream.capabilities());
        let (layers, dtype) = (&description.layers, options.dtype.unwrap_or(description.dtype));
        nn::check_dtype("a model", dtype)?;
        if let Some(other) = options.quantized.filter(|bytes| !bytes.is_quantized()) {
            return Err(Error::Unsupported(format!("a model quantised to {other}; use i8 or e4m3")));
        }
        let loader = Loader { stream, weights: &model.weights()?, description, dtype };
        let is_folded = options.quantized.is_none() && folded::suits(device, dtype, description);
        // A pre-norm model's residual stream only grows, so unfolded layers keep it in `f32`. Beside products of 8
        // bits, `bf16` is exact enough for it.
        let is_narrow = is_folded || layers.are_post_norm() || (options.quantized.is_some() && dtype == DType::BF16);
        let residual = if is_narrow { dtype } else { DType::F32 };
        let tables = Tables::load(loader, residual)?;
        let head = Head::load(loader, &model.head, &tables.words, answers)?;

        let heads = layers.heads.padded();
        let logits = model.head.splade.as_ref().map_or(0, |_| splade::WORDS_AT_ONCE);
        let widest = [heads.count() * heads.size, layers.expanded(), description.hidden, logits, head.widest];
        let token_bytes = widest.into_iter().fold(1, usize::max) * size_of::<f32>();
        let max_batch_tokens =
            device.max_binding_bytes.min(device.max_buffer_bytes).min(u32::MAX as usize) / token_bytes;
        let by_loops = layers.scopes.iter().map(|scope| mixer::attention(layers, scope).longest(device));
        let longest =
            by_loops.fold(model.text.max_tokens.min(max_batch_tokens).min(nn::Rotary::MAX_POSITIONS), usize::min);
        if longest == 0 {
            return Err(Error::Unsupported(format!("a model whose tokens each take {token_bytes} bytes of a binding")));
        }

        let mixers = Mixer::of_scopes(loader, longest)?;
        let parts = layers.scope_of.iter().enumerate().map(|(index, &scope)| -> Result<_> {
            let sublayers = layer::read(loader, index, is_folded || layers.are_post_norm())?;
            Ok((sublayers, mixers[usize::from(scope)].of_layer(loader, &layer::prefix(layers, index))?))
        });
        let (stack, last_norm) = if is_folded {
            let mut folding = NormFolding::new(loader)?;
            let layers = parts.map(|part| part.and_then(|(sublayers, mixer)| folding.layer(sublayers, mixer)));
            (Stack::Deferred(layers.collect::<Result<_>>()?), folding.last_norm()?)
        } else {
            let layer = |(sublayers, mixer)| Layer::new(loader, sublayers, mixer, options.quantized, residual);
            let last_norm = description.final_norm.map(|module| loader.norm(module, description.hidden, residual));
            (Stack::Plain(parts.map(|part| part.and_then(layer)).collect::<Result<_>>()?), last_norm.transpose()?)
        };
        // Some kernels read weights without waiting for earlier work.
        stream.fence().wait()?;
        let outputs = (heads.count() + heads.queries) * heads.size + layers.expanded() + layers.intermediate;
        let layer_weights = outputs * description.hidden;
        Ok(Self { tables, stack, last_norm, head, dtype, max_batch_tokens, longest, layer_weights })
    }

    /// The floats in a text's row.
    pub fn width(&self) -> usize {
        self.head.width
    }

    /// A vector for each token. `pause` is called once each layer has been enqueued.
    pub fn encode(&self, stream: &Stream, batch: &Batch, mut pause: impl FnMut() -> Result<()>) -> Result<Tensor> {
        let _span = stream.span("encoder");
        let (first, packed) = (self.tables.look_up(stream, batch)?, &batch.packed);
        let last = match &self.stack {
            Stack::Plain(layers) => layers.iter().try_fold(first, |x, layer| {
                layer.run(stream, packed, x, self.dtype).and_then(|x| pause().map(|()| x))
            })?,
            Stack::Deferred(layers) => {
                let first = Rows::new(stream, first, folded::plan(stream, packed.tokens(), &layers[0].products))?;
                let run =
                    |rows, layer: &Deferred| layer.run(stream, packed, rows).and_then(|rows| pause().map(|()| rows));
                layers.iter().try_fold(first, run)?.values
            }
        };
        self.last_norm.iter().try_fold(last, |x, norm| norm.run(stream, &x))
    }

    /// From its tokens' vectors, a row for each text that the batch has room for.
    pub fn pool(&self, stream: &Stream, batch: &Batch, tokens: &Tensor) -> Result<Tensor<f32>> {
        self.head.run(stream, &batch.packed, tokens)
    }
}
