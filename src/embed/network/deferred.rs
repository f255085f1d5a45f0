//! Layers whose norms are folded into their products, as `cuda/ops/matmul/include/epilogue.cuh` describes.
//!
//! The kernels take a row's variance as `E[x^2] - E[x]^2`. That is accurate because all that is added to a raw row is
//! centred at load, but for the scaled residual, whose mean is at most the deviation of its norm's scales.

use super::folded::{Folded, Rows, UnitNorm};
use super::layer::{SublayerWeights, cast_norm};
use super::loader::{Affine, Loader, centred};
use super::mixer::Mixer;
use crate::build::abi::DType;
use crate::embed::model::description::Gate;
use crate::error::Result;
use crate::nn::{Norm, Packed};
use crate::ops;
use crate::ops::matmul::{Kind, gate};
use crate::runtime::{Stream, Tensor};

/// A pre-norm model's residual stream only grows, and may pass the range of `f16`. Only norms read it, so it is stored
/// scaled by this factor.
const HEADROOM: f64 = 1.0 / 16.0;

pub struct Deferred {
    pub products: [Folded; 4],
    mixer: Mixer,
}

/// Folds a model's norms into its products, a layer at a time and in order. Weights and norms come in `f32`.
pub struct NormFolding<'a> {
    loader: Loader<'a>,
    unit_norm: UnitNorm,
    /// The norm that the look-up has applied, until the first residual is added.
    applied: Option<Norm>,
    /// In a post-norm model, the norm that the rows still lack.
    pending: Option<Norm>,
    /// The factor by which the stored residual stream is scaled: 1, or [`HEADROOM`].
    share: f64,
}

impl<'a> NormFolding<'a> {
    pub fn new(loader @ Loader { description, .. }: Loader<'a>) -> Result<Self> {
        let applied = description.look_up.norm.map(|name| loader.norm(name, description.hidden, DType::F32));
        Ok(Self { loader, unit_norm: UnitNorm::new(loader)?, applied: applied.transpose()?, pending: None, share: 1.0 })
    }

    pub fn layer(&mut self, [attention, feed_forward]: [SublayerWeights<Affine>; 2], mixer: Mixer) -> Result<Deferred> {
        let expanding = if self.loader.description.layers.gate == Gate::None { Kind::Expand } else { Kind::Gate };
        let products = [
            self.opening(Kind::Project, &attention)?,
            self.closing(attention)?,
            self.opening(expanding, &feed_forward)?,
            self.closing(feed_forward)?,
        ];
        Ok(Deferred { products, mixer })
    }

    /// The norm of the last layer's rows.
    pub fn last_norm(self) -> Result<Option<Norm>> {
        let Loader { stream, description, dtype, .. } = self.loader;
        let own = description.final_norm.map(|name| self.loader.norm(name, description.hidden, DType::F32));
        let for_rows = |norm: Norm| cast_norm(stream, &Norm { epsilon: self.epsilon(), ..norm }, dtype);
        own.transpose()?.or(self.pending.clone()).map(for_rows).transpose()
    }

    fn epsilon(&self) -> f64 {
        self.loader.description.epsilon * self.share * self.share
    }

    /// An input projection with its norm folded in: `linear(norm(x)) = x * weight / deviation(x) + bias`.
    fn opening(&self, kind: Kind, sublayer: &SublayerWeights<Affine>) -> Result<Folded> {
        let (stream, norm) = (self.loader.stream, self.pending.as_ref().or(sublayer.before.as_ref()));
        let (mut weight, mut bias) = (sublayer.opening.weight.clone(), sublayer.opening.bias_or_zeros(stream)?);
        if let Some(norm) = norm {
            let times = |vector: &Tensor| ops::map(stream, (&sublayer.opening.weight, vector), |(a, b)| a * b);
            weight = times(&norm.weight)?;
            if let Some(shifts) = &norm.bias {
                // Centred weights cancel the rows' mean.
                weight = centred(stream, &weight, 1)?;
                bias = add(stream, &bias, &ops::sum(stream, &times(shifts)?, 1)?)?;
            }
        }
        if kind == Kind::Gate {
            (weight, bias) = (gate::interleave(stream, &weight)?, gate::interleave(stream, &bias)?);
        }
        let norm = norm.map(|_| self.unit_norm.with_epsilon(self.epsilon()));
        // Only a closing product reads the residual's scales, so the bias stands in for them.
        Folded::new(self.loader, kind, [&weight, &bias, &bias], norm)
    }

    /// An output projection, which also adds the residual. Under a layer norm its weights come centred, and the
    /// residual's shifts are centred here, so the rows' mean stays near zero.
    fn closing(&mut self, SublayerWeights { closing, after, .. }: SublayerWeights<Affine>) -> Result<Folded> {
        let (stream, share) = (self.loader.stream, if after.is_some() { 1.0 } else { HEADROOM });
        let mut bias = closing.bias_or_zeros(stream)?;
        if let Some(shifts) = self.applied.take().and_then(|norm| norm.bias) {
            bias = ops::map(stream, (&bias, &ops::mean(stream, &shifts, 0)?), |(bias, mean)| bias - mean)?;
        }
        let pending = std::mem::replace(&mut self.pending, after);
        if let Some(shifts) = pending.as_ref().and_then(|norm| norm.bias.as_ref()) {
            bias = add(stream, &bias, &centred(stream, shifts, 0)?)?;
        }
        let norm = pending.as_ref().map(|_| self.unit_norm.with_epsilon(self.epsilon()));
        let change = (share / std::mem::replace(&mut self.share, share)) as f32;
        let scales =
            pending.map_or_else(|| ops::full(stream, bias.shape(), change).map(Tensor::cast), |it| Ok(it.weight))?;
        let shrunk = |x: &Tensor| ops::map(stream, x, |x| x * share);
        Folded::new(self.loader, Kind::Close, [&shrunk(&closing.weight)?, &shrunk(&bias)?, &scales], norm)
    }
}

impl Deferred {
    pub fn run(&self, stream: &Stream, packed: &Packed, mut rows: Rows) -> Result<Rows> {
        let [project, merge, expand, contract] = &self.products;
        let attended = self.mixer.run(stream, packed, project.read(stream, &mut rows)?)?;
        merge.add_to(stream, attended, &mut rows)?;
        let expanded = expand.read(stream, &mut rows)?;
        contract.add_to(stream, expanded, &mut rows)?;
        Ok(rows)
    }
}

fn add(stream: &Stream, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ops::map(stream, (a, b), |(a, b)| a + b)
}
