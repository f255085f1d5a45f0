//! The kernel language, as a user meets it.

mod features;
mod interpreter;
mod mistakes;
pub mod random_programs;

pub fn cases() -> Vec<crate::support::Case> {
    [features::cases(), mistakes::cases(), random_programs::cases()].concat()
}
