//! The frequencies of rotary position embedding (RoPE), and the scalings that stretch them to longer texts.

use std::f64::consts::TAU;

/// The angle by which each pair of a head turns from one position to the next, for a [`Rotary`](super::Rotary).
#[derive(Clone, Debug, PartialEq)]
#[must_use]
#[doc(alias = "inv_freq", alias = "rope_scaling")]
pub struct Frequencies {
    pub(super) dimensions: usize,
    pub(super) amplitude: f64,
    base: f64,
    scaling: Scaling,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Scaling {
    Linear { factor: f64 },
    Yarn { factor: f64, trained: f64, turns: [f64; 2] },
    Llama3 { factor: f64, trained: f64, turns: [f64; 2] },
}

impl Frequencies {
    /// Pair `i` turns by `base^(-2i / dimensions)`. `dimensions` is a multiple of 8, and `base` is `rope_theta`.
    pub fn new(dimensions: usize, base: f64) -> Self {
        Self { dimensions, amplitude: 1.0, base, scaling: Scaling::Linear { factor: 1.0 } }
    }

    /// Slows every pair by `factor`: position interpolation.
    pub fn linear(self, factor: f64) -> Self {
        Self { scaling: Scaling::Linear { factor }, ..self }
    }

    /// YaRN. Pairs that make fewer than `turns[0]` turns over the `trained` length are slowed by `factor`, those that
    /// make more than `turns[1]` are kept, and those between are blended. `turns` is `[beta_slow, beta_fast]`, usually
    /// `[1, 32]`. It also sets the amplitude to `1 + ln(factor) / 10`.
    pub fn yarn(self, factor: f64, trained: usize, turns: [f64; 2]) -> Self {
        let scaling = Scaling::Yarn { factor, trained: trained as f64, turns };
        Self { scaling, amplitude: 1.0 + factor.max(1.0).ln() / 10.0, ..self }
    }

    /// Llama 3's scaling, which is as [`yarn`](Self::yarn) with another blend, and leaves the amplitude. `turns` is
    /// `[low_freq_factor, high_freq_factor]`.
    pub fn llama3(self, factor: f64, trained: usize, turns: [f64; 2]) -> Self {
        Self { scaling: Scaling::Llama3 { factor, trained: trained as f64, turns }, ..self }
    }

    /// Multiplies the rotated queries and keys by `amplitude`. Call it after [`yarn`](Self::yarn), which sets its own.
    #[doc(alias = "attention_factor")]
    pub fn amplitude(self, amplitude: f64) -> Self {
        Self { amplitude, ..self }
    }

    pub(super) fn of_pair(&self, pair: usize) -> f64 {
        let (pair, dimensions) = (pair as f64, self.dimensions as f64);
        let plain = self.base.powf(-2.0 * pair / dimensions);
        let (factor, slowed_share) = match self.scaling {
            Scaling::Linear { factor } => (factor, 1.0),
            Scaling::Yarn { factor, trained, turns: [few, many] } => {
                let pair_that_makes = |turns: f64| dimensions * (trained / (TAU * turns)).ln() / (2.0 * self.base.ln());
                let last_kept = pair_that_makes(many).floor().max(0.0);
                let first_slowed = pair_that_makes(few).ceil().min(dimensions - 1.0);
                let span = if first_slowed == last_kept { 1e-3 } else { first_slowed - last_kept };
                (factor, (pair - last_kept) / span)
            }
            Scaling::Llama3 { factor, trained, turns: [few, many] } => {
                (factor, (many - trained * plain / TAU) / (many - few))
            }
        };
        plain * (1.0 + slowed_share.clamp(0.0, 1.0) * (factor.recip() - 1.0))
    }
}
