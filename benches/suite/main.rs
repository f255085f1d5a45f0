//! The benchmarks. Each goes through the public API on random data, and has its result checked.
//!
//! `WARPLINE_BACKEND` and `WARPLINE_MAX_TIER` choose what runs. With `WARPLINE_BENCH_OUT`, each
//! workload adds a line of JSON to that file, for `benches/report.py`. The codecs and the paragraphs
//! run only where `WARPLINE_CORPUS` names a folder that `benches/peers/corpus.py` has filled. With
//! `WARPLINE_BENCH_TRACES`, each workload also leaves a profile in that folder.

mod arrays;
mod codec;
mod embed;
mod fft;
mod harness;
mod matmul;
mod runtime;
mod search;

fn main() -> warpline::Result<()> {
    if std::env::var_os(runtime::FIRST_PRODUCT).is_some() {
        return runtime::first_product();
    }
    let mut suite = harness::Suite::new()?;
    runtime::run(&mut suite)?;
    arrays::run(&mut suite)?;
    search::run(&mut suite)?;
    matmul::run(&mut suite)?;
    fft::run(&mut suite)?;
    embed::run(&mut suite)?;
    codec::run(&mut suite)
}
