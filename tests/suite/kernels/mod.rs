//! Results of the built-in kernels, which differ by tier.

mod accuracy;
mod huge;
mod map;
mod matmul;
mod movement;
mod nearest;
mod neural;
mod random;
mod reduce;
mod scan;
mod sort;
mod views;

pub fn cases() -> Vec<crate::support::Case> {
    [
        views::cases(),
        map::cases(),
        accuracy::cases(),
        random::cases(),
        movement::cases(),
        reduce::cases(),
        scan::cases(),
        sort::cases(),
        matmul::cases(),
        neural::cases(),
        nearest::cases(),
        huge::cases(),
    ]
    .concat()
}
