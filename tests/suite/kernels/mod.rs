//! Results of the built-in kernels, which differ by tier.

mod matmul;
mod reduce;
mod views;

pub fn cases() -> Vec<crate::support::Case> {
    [views::cases(), reduce::cases(), matmul::cases()].concat()
}
