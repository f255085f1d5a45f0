//! The runtime's behaviour, on each back end.

mod audit;
mod cache;
mod capture;
pub mod cli;
mod cli_files;
mod cli_peaks;
mod engines;
mod faults;
mod graphs;
mod interop;
mod memory;
mod own_kernels;
mod profiling;
mod soak;
mod streams;
mod tuning;

pub use cli::warpline;

pub const CHILDREN: &[(&str, fn())] = &[
    ("trap", faults::trap),
    ("exit", faults::exit),
    ("exit while dropping", faults::exit_while_dropping),
    ("exit with a stream", faults::exit_with_a_stream),
    ("fork", faults::fork),
    ("cached", cache::child),
];

pub fn cases() -> Vec<crate::support::Case> {
    [
        streams::cases(),
        memory::cases(),
        engines::cases(),
        graphs::cases(),
        own_kernels::cases(),
        profiling::cases(),
        interop::cases(),
        capture::cases(),
        audit::cases(),
        cache::cases(),
        faults::cases(),
        soak::cases(),
        tuning::cases(),
        cli::cases(),
        cli_files::cases(),
        cli_peaks::cases(),
    ]
    .concat()
}
