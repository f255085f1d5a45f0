//! Spreads host work over a few short-lived threads.

use std::thread;

use crate::error::Result;

/// Runs `work` on this thread and on up to `workers - 1` others, and returns the first error.
/// Each call takes jobs from a shared queue, so a thread that cannot start costs only speed.
pub fn run(workers: usize, work: impl Fn() -> Result<()> + Sync) -> Result<()> {
    if workers <= 1 {
        return work();
    }
    thread::scope(|scope| {
        let helpers: Vec<_> =
            (1..workers).filter_map(|_| thread::Builder::new().spawn_scoped(scope, &work).ok()).collect();
        let results =
            helpers.into_iter().map(|helper| helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        results.fold(work(), Result::and)
    })
}
