//! Tests that need no particular device.

mod build;
pub mod fake_driver;
mod generated_ptx;
mod platforms;

pub const CHILDREN: &[(&str, fn())] = &[
    ("build", build::child),
    ("fake-products", platforms::products),
    ("maps", generated_ptx::maps),
    ("programs", generated_ptx::programs),
    ("transforms", generated_ptx::transforms),
    ("fake-work", fake_driver::work),
    ("fake-fault", fake_driver::fault),
    ("fake-borrow", fake_driver::borrow),
    ("fake-refused", fake_driver::refused),
];

pub fn cases() -> Vec<crate::support::Case> {
    [build::cases(), fake_driver::cases(), generated_ptx::cases(), platforms::cases()].concat()
}

/// This machine's target, which `cc` otherwise learns from cargo.
fn triple() -> String {
    format!("{}-unknown-linux-gnu", std::env::consts::ARCH)
}
