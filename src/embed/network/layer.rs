//! A transformer layer of any description, built from the public blocks of `nn`, with no folded norms.

use super::loader::{Affine, Loader, centred, pad_runs};
use super::mixer::Mixer;
use crate::build::abi::DType;
use crate::embed::model::description::{Gate, Layers, Name, NormKind, Sublayer};
use crate::error::Result;
use crate::nn::{Heads, Linear, Norm, Packed};
use crate::ops;
use crate::runtime::{Stream, Tensor};

pub struct Layer {
    attention: SublayerWeights<Linear>,
    mixer: Mixer,
    feed_forward: SublayerWeights<Linear>,
}

/// The weights of a [`Sublayer`].
pub struct SublayerWeights<Product> {
    pub before: Option<Norm>,
    pub opening: Product,
    pub closing: Product,
    branch: Option<Norm>,
    pub after: Option<Norm>,
}

/// A layer's two sublayers, with padded heads and gates, and with the gates first. Their norms are `f32`. With
/// `is_wide` their weights are `f32` too, and under layer norms each output projection is centred on its mean.
pub fn read(
    loader @ Loader { stream, description, .. }: Loader<'_>,
    index: usize,
    is_wide: bool,
) -> Result<[SublayerWeights<Affine>; 2]> {
    let (layers, hidden) = (&description.layers, description.hidden);
    let (Heads { queries, key_values, size }, inner) = (&layers.heads, layers.intermediate);
    let (dtype, prefix) = (if is_wide { DType::F32 } else { loader.dtype }, &prefix(layers, index));
    let named = |name: Name| format!("{prefix}{name}");
    let norm = |name: Option<Name>| name.map(|name| loader.norm(&named(name), hidden, DType::F32)).transpose();
    let sublayer = |names: &Sublayer, is_normalized: bool, outputs: &[usize], inputs: usize| -> Result<_> {
        let opening =
            loader.joined(&Vec::from_iter(names.opening.iter().copied().map(named)), outputs, hidden, dtype)?;
        let mut closing = loader.affine(&named(names.closing), [hidden, inputs], dtype)?;
        // A layer norm subtracts the mean anyway, and a large mean would use up the precision of a 16-bit float.
        if is_wide && description.norm == NormKind::Layer {
            closing = closing.change_outputs(|outputs| centred(stream, outputs, 0))?;
        }
        let before = norm(names.before.filter(|_| !is_normalized))?;
        Ok(SublayerWeights { before, opening, closing, branch: norm(names.branch)?, after: norm(names.after)? })
    };

    let (widths, sizes) =
        ([queries, key_values, key_values].map(|heads| heads * size), [*size, layers.heads.padded().size]);
    let mut attention =
        sublayer(&layers.attention, index == 0 && description.look_up.norm.is_some(), &widths, widths[0])?;
    attention.opening = attention.opening.change_outputs(|outputs| pad_runs(stream, outputs, 0, sizes))?;
    attention.closing.weight = pad_runs(stream, &attention.closing.weight, 1, sizes)?;

    let parts = if layers.gate == Gate::None { 1 } else { 2 };
    let mut feed_forward = sublayer(&layers.feed_forward, false, &[inner; 2][..parts], inner)?;
    if layers.gate == Gate::Second {
        let swapped =
            |both: &Tensor| ops::concatenate(stream, &[&both.slice(0, inner..)?, &both.slice(0, ..inner)?], 0);
        feed_forward.opening = feed_forward.opening.change_outputs(swapped)?;
    }
    let sizes = [inner, layers.expanded() / parts];
    feed_forward.opening = feed_forward.opening.change_outputs(|outputs| pad_runs(stream, outputs, 0, sizes))?;
    feed_forward.closing.weight = pad_runs(stream, &feed_forward.closing.weight, 1, sizes)?;
    Ok([attention, feed_forward])
}

/// What a layer's names start with.
pub fn prefix(layers: &Layers, index: usize) -> String {
    format!("{}.{index}.", layers.stack)
}

/// The same norm, for rows of `dtype`.
pub fn cast_norm(stream: &Stream, norm: &Norm, dtype: DType) -> Result<Norm> {
    let bias = norm.bias.as_ref().map(|bias| ops::cast(stream, bias, dtype)).transpose()?;
    Ok(Norm { weight: ops::cast(stream, &norm.weight, dtype)?, bias, epsilon: norm.epsilon })
}

impl Layer {
    /// `bytes` is the 8-bit type of its weights, if they are quantised. `residual` is the residual stream's.
    pub fn new(
        loader: Loader<'_>,
        sublayers: [SublayerWeights<Affine>; 2],
        mixer: Mixer,
        bytes: Option<DType>,
        residual: DType,
    ) -> Result<Self> {
        let (Loader { stream, dtype, .. }, layers) = (loader, &loader.description.layers);
        let linear = |affine: Affine| {
            bytes.into_iter().try_fold(affine.linear(stream, dtype)?, |linear, bytes| linear.quantize(stream, bytes))
        };
        let [attention, feed_forward] =
            sublayers.map(|SublayerWeights { before, opening, closing, branch, after }| -> Result<_> {
                let for_rows = |norm: Option<Norm>| norm.map(|norm| cast_norm(stream, &norm, residual)).transpose();
                let (before, after) = (for_rows(before)?, for_rows(after)?);
                let opening = before.clone().into_iter().fold(linear(opening)?, Linear::normalizing);
                Ok(SublayerWeights { before, opening, closing: linear(closing)?, branch, after })
            });
        let mut feed_forward = feed_forward?;
        feed_forward.opening = match layers.gate {
            Gate::None => feed_forward.opening.activation(layers.activation),
            Gate::First | Gate::Second => feed_forward.opening.gated(stream, layers.activation)?,
        };
        Ok(Self { attention: attention?, mixer, feed_forward })
    }

    /// `x` is the residual stream, and `dtype` the type of the products' inputs.
    pub fn run(&self, stream: &Stream, packed: &Packed, x: Tensor, dtype: DType) -> Result<Tensor> {
        let attended = self.mixer.run(stream, packed, self.attention.open(stream, &x, dtype)?)?;
        let x = self.attention.close(stream, attended, x)?;
        self.feed_forward.close(stream, self.feed_forward.open(stream, &x, dtype)?, x)
    }
}

impl SublayerWeights<Linear> {
    fn open(&self, stream: &Stream, x: &Tensor, dtype: DType) -> Result<Tensor> {
        let input = ops::cast(stream, x, if self.before.is_some() { x.dtype() } else { dtype })?;
        self.opening.run_as(stream, &input, dtype)
    }

    fn close(&self, stream: &Stream, inner: Tensor, residual: Tensor) -> Result<Tensor> {
        let sums = match &self.branch {
            None => self.closing.add_to(stream, &inner, &residual)?,
            Some(norm) => {
                let mut branch =
                    norm.run_as(stream, &self.closing.run_as(stream, &inner, DType::F32)?, residual.dtype())?;
                ops::map_in_place(stream, &mut branch, &residual, |branch, residual| branch + residual)?;
                branch
            }
        };
        // Memory that is free again, and still in the cache, takes the result.
        drop((inner, residual));
        match &self.after {
            Some(norm) => norm.run(stream, &sums),
            None => Ok(sums),
        }
    }
}
