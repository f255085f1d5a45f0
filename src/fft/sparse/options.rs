//! What the caller asks of a sparse transform.

use std::fmt;

use crate::error::{Result, require};
use crate::fft::Window;

/// How many coefficients to keep.
#[derive(Clone, Copy, Debug, PartialEq)]
#[non_exhaustive]
pub enum Keep {
    /// This many, or all if fewer qualify as peaks.
    Count(usize),
    /// Those of at least this magnitude, on the scale of `numpy.fft.fft`.
    Threshold(f64),
    /// The fewest that hold this share, from 0 to 1, of the energy of all the coefficients that qualify as peaks.
    Energy(f64),
    /// Those over the estimated noise floor. White noise alone passes it in about one signal of a thousand.
    AboveNoise,
}

impl Keep {
    pub(super) fn check(self, len: usize) -> Result<()> {
        match self {
            Self::Count(k) => require!(k <= len, "cannot keep {k} coefficients of a signal of {len} samples"),
            Self::Threshold(least) => require!((0.0..).contains(&least), "a threshold must be at least 0, not {least}"),
            Self::Energy(share) => require!((0.0..=1.0).contains(&share), "a share must be from 0 to 1, not {share}"),
            Self::AboveNoise => {}
        }
        Ok(())
    }
}

/// How the coefficients are found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum Method {
    /// `Sublinear` where that pays and its answer passes a check against every sample; otherwise `Dense`.
    #[default]
    Auto,
    /// A whole transform and a selection: exact, for any signal.
    Dense,
    /// Hashes the spectrum into bins, from part of a signal of one axis. Values are estimates, in single precision.
    Sublinear,
}

impl fmt::Display for Method {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// The options of [`peaks`](crate::fft::peaks).
#[derive(Clone, Copy, Debug)]
#[must_use]
pub struct Sparse {
    pub(super) keep: Keep,
    pub(super) method: Method,
    pub(super) local_maxima: bool,
    pub(super) window: Option<Window>,
    pub(super) rank: usize,
    pub(super) seed: u64,
}

impl Sparse {
    /// Options that take a signal along the last axis, by [`Method::Auto`].
    pub fn new(keep: Keep) -> Self {
        Self { keep, method: Method::Auto, local_maxima: false, window: None, rank: 1, seed: 0 }
    }

    /// The method.
    pub fn method(self, method: Method) -> Self {
        Self { method, ..self }
    }

    /// Keeps a coefficient only if no neighbour is larger, so that a wide peak counts once.
    pub fn local_maxima(self, local_maxima: bool) -> Self {
        Self { local_maxima, ..self }
    }

    /// Multiplies the signal by the periodic window along each of its axes first, which reads all of it.
    pub fn window(self, window: Window) -> Self {
        Self { window: Some(window), ..self }
    }

    /// Takes the last `rank` axes as one signal, such as 2 for an image.
    pub fn rank(self, rank: usize) -> Self {
        Self { rank, ..self }
    }

    /// Chooses which samples the sublinear method reads. One seed always gives one result.
    pub fn seed(self, seed: u64) -> Self {
        Self { seed, ..self }
    }
}
