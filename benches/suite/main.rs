//! The benchmarks. Each goes through the public API on random data, and has its result checked.
//!
//! `scripts/bench` runs them beside the peers. It sets `WARPLINE_BACKEND`, the caps on tier and shared memory, and:
//!
//! | Variable | Means |
//! |---|---|
//! | `WARPLINE_BENCH_OUT` | Each workload adds a line of JSON to this file |
//! | `WARPLINE_BENCH_SHRINK` | Each workload's size is halved this many times |
//! | `WARPLINE_BENCH_BRIEF` | Only the workloads that have a target run |
//! | `WARPLINE_CORPUS` | The folder that `corpus.py` filled, without which the rows on real data are skipped |
//! | `WARPLINE_SURVEY` | The survey's workloads, one on each line |
//! | `WARPLINE_BENCH_SWEEP` | Families with one of these words, between commas, are swept, and nothing else runs |
//! | `WARPLINE_BENCH_TRACES` | Each workload also leaves a profile in this folder |

mod arrays;
mod attention;
mod codec;
mod corpus;
mod data;
mod embed;
mod fft;
mod harness;
mod index;
mod language;
mod matmul;
mod models;
mod runtime;
mod search;
mod serve;
mod survey;
mod sweep;
mod windows;

fn main() -> warpline::Result<()> {
    if std::env::var_os(runtime::FIRST_PRODUCT).is_some() {
        return runtime::first_product();
    }
    let mut suite = harness::Suite::new()?;
    if let Ok(filters) = std::env::var("WARPLINE_BENCH_SWEEP") {
        return sweep::run(suite.stream, &filters);
    }
    runtime::run(&mut suite)?;
    arrays::run(&mut suite)?;
    language::run(&mut suite)?;
    data::run(&mut suite)?;
    search::run(&mut suite)?;
    matmul::run(&mut suite)?;
    fft::run(&mut suite)?;
    attention::run(&mut suite)?;
    embed::run(&mut suite)?;
    models::run(&mut suite)?;
    index::run(&mut suite)?;
    serve::run(&mut suite)?;
    corpus::run(&mut suite)?;
    codec::run(&mut suite)?;
    survey::run(&mut suite)
}
