//! The CUDA architectures that kernels are compiled for.

use std::{fmt, str::FromStr};

/// A level of CUDA hardware features. A device runs the highest tier that it can.
///
/// Prints and parses as `50`, `75`, `80` or `90a`. A tier orders after those whose code it can also run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[non_exhaustive]
pub enum Tier {
    /// Maxwell, Pascal and Volta.
    Sm50,
    /// Turing.
    Sm75,
    /// Ampere, Ada, and everything after Hopper.
    Sm80,
    /// Hopper alone: `wgmma` and TMA.
    Sm90a,
}

impl Tier {
    pub(crate) fn for_capability(major: u32, minor: u32) -> Option<Self> {
        match (major, minor) {
            (9, 0) => Some(Self::Sm90a),
            (8.., _) => Some(Self::Sm80),
            (7, 5..) => Some(Self::Sm75),
            (5.., _) => Some(Self::Sm50),
            _ => None,
        }
    }
}

impl fmt::Display for Tier {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(format!("{self:?}").trim_start_matches("Sm"))
    }
}

impl FromStr for Tier {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        [Self::Sm50, Self::Sm75, Self::Sm80, Self::Sm90a]
            .into_iter()
            .find(|tier| tier.to_string() == text)
            .ok_or_else(|| format!("{text:?} is not a tier; use 50, 75, 80 or 90a"))
    }
}
