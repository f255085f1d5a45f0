//! What a call used: tokens of each input, and time.

use std::time::Duration;

/// How much of one input the model read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Its tokens, with the prompt's and the special ones.
    pub tokens: usize,
    /// Whether some of it was left out.
    #[doc(alias = "truncated")]
    pub was_cut: bool,
}

/// Where a call's time went. A large call is split across batches, and these are the times of the part that ended last.
#[derive(Clone, Copy, Debug, Default)]
#[non_exhaustive]
pub struct Times {
    /// From the call until that part was tokenised.
    pub tokenizing: Duration,
    /// From then until its batch began.
    pub waiting: Duration,
    /// From then until the batch's results were on the host.
    pub running: Duration,
}

pub(super) fn total(inputs: &[Usage]) -> usize {
    inputs.iter().map(|usage| usage.tokens).sum()
}
