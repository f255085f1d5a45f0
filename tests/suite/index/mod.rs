//! The vector index.

mod approximate;
mod cli;
mod exact;
mod model;
mod sharing;
mod snapshots;

use crate::support::Case;

/// These depend on the tier.
pub fn kernel_cases() -> Vec<Case> {
    [exact::cases(), approximate::cases()].concat()
}

pub fn cases() -> Vec<Case> {
    [sharing::cases(), snapshots::cases(), cli::cases()].concat()
}
