//! Threads for the steps of a future that may block: a launch can compile a kernel, or wait for room in its stream.
//!
//! A thread starts when a step comes and ends when none is left, so an idle engine has none.

use std::collections::VecDeque;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;

use super::engine::Engine;
use super::pending::{Caller, Pending, Step};
use super::promise::Promise;
use crate::backend::exit::Busy;
use crate::backend::start_thread;
use crate::error::{Error, Result};

/// Steps spend their time waiting, so this does not follow the number of CPUs.
const MAX_THREADS: usize = 32;

/// The closure's argument is false once the process is exiting, when it must not call a driver.
type Job = Mutex<Option<Box<dyn FnOnce(bool) + Send>>>;

struct Pool {
    /// Each job belongs to its future, so the queue is no longer than callers make it, and a dropped future's
    /// job never starts.
    queue: VecDeque<Weak<Job>>,
    threads: usize,
}

static POOL: Mutex<Pool> = Mutex::new(Pool { queue: VecDeque::new(), threads: 0 });

impl<T> Pending<T> {
    /// Goes on with work that may block, as any enqueuing may. `wait` runs `more` itself, and a poll leaves it to
    /// another thread.
    pub(crate) fn and_then_blocking<U: Send + 'static>(
        self,
        more: impl FnOnce(T) -> Result<Pending<U>> + Send + Sync + 'static,
    ) -> Pending<U>
    where
        T: Send + Sync + 'static,
    {
        let engine = self.engine.clone();
        self.chain(|value| {
            Ok(Step::Blocking(Box::new(move |caller| match caller {
                Caller::Waiting => more(value)?.take_step(),
                Caller::Polling => offload(&engine, || more(value))?.take_step(),
            })))
        })
    }
}

/// Runs `step` on another thread, and goes on with what it gives. Steps start in the order of these calls.
pub fn offload<T: Send + 'static>(
    engine: &Engine,
    step: impl FnOnce() -> Result<Pending<T>> + Send + 'static,
) -> Result<Pending<T>> {
    // A forked child may have inherited the pool's lock while it was held.
    engine.0.process.check()?;
    let (promise, promised) = Promise::new(engine);
    let run = |may_run: bool| {
        if may_run {
            return promise.keep(step());
        }
        // Dropping a step can call a driver that is being torn down.
        std::mem::forget(step);
        promise.keep(Err(Error::DeviceLost("the process is exiting".into())));
    };
    let job: Arc<Job> = Arc::new(Mutex::new(Some(Box::new(run))));
    submit(&job)?;
    Ok(promised.and_then(move |rest| {
        drop(job);
        Ok(rest)
    }))
}

fn submit(job: &Arc<Job>) -> Result<()> {
    let mut pool = POOL.lock();
    if pool.threads < MAX_THREADS {
        match start_thread("warpline-step", work) {
            Ok(_) => pool.threads += 1,
            Err(error) if pool.threads == 0 => return Err(error),
            Err(_) => {}
        }
    }
    if pool.queue.len() == pool.queue.capacity() {
        pool.queue.retain(|job| job.strong_count() > 0);
    }
    pool.queue.push_back(Arc::downgrade(job));
    Ok(())
}

fn work() {
    while let Some((job, busy)) = next_job() {
        if let Some(run) = job.upgrade().and_then(|job| job.lock().take()) {
            // A panic breaks the job's promise, and must not take the thread from the count.
            let _ = catch_unwind(AssertUnwindSafe(|| run(busy.is_some())));
        }
    }
}

/// With no job, the thread is counted out under the same lock, so that none is queued for it meanwhile.
fn next_job() -> Option<(Weak<Job>, Option<Busy>)> {
    let mut pool = POOL.lock();
    let job = pool.queue.pop_front();
    pool.threads -= usize::from(job.is_none());
    // A job may wait for an earlier one. Testing for the exit under the lock means that if it runs, so does that one.
    job.map(|job| (job, Busy::begin()))
}
