//! The operations that are written in the kernel language.

mod data;
mod elementwise;
mod numpy;
mod shapes;

pub fn cases() -> Vec<crate::support::Case> {
    [elementwise::cases(), numpy::cases(), shapes::cases(), data::cases()].concat()
}
