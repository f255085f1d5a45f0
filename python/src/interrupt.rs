//! Waits that release the GIL, and that Ctrl-C ends.

use std::pin::pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use pyo3::prelude::*;

/// How long Python's signal handlers may have to wait.
const PATIENCE: Duration = Duration::from_millis(50);

struct Unpark(Thread);

impl Wake for Unpark {
    fn wake(self: Arc<Self>) {
        self.0.unpark();
    }
}

/// An interrupt drops the future.
pub fn block_on<T: Send>(py: Python<'_>, future: impl Future<Output = T> + Send) -> PyResult<T> {
    let (mut future, waker) = (pin!(future), Waker::from(Arc::new(Unpark(thread::current()))));
    until(py, || match future.as_mut().poll(&mut Context::from_waker(&waker)) {
        Poll::Ready(value) => Some(value),
        Poll::Pending => None,
    })
}

/// For work that cannot be cancelled. After an interrupt it goes on, and its result is dropped.
pub fn run_aside<T: Send + 'static>(py: Python<'_>, work: impl FnOnce() -> T + Send + 'static) -> PyResult<T> {
    let worker = thread::Builder::new().name("warpline-load".into()).spawn(work)?;
    until(py, || worker.is_finished().then_some(()))?;
    Ok(worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)))
}

/// Repeats `attempt`, without the GIL, whenever this thread is unparked, and checks for signals in between.
fn until<T: Send>(py: Python<'_>, mut attempt: impl FnMut() -> Option<T> + Send) -> PyResult<T> {
    loop {
        py.check_signals()?;
        let deadline = Instant::now() + PATIENCE;
        let outcome = py.detach(|| {
            loop {
                if let Some(value) = attempt() {
                    return Some(value);
                }
                thread::park_timeout(deadline.checked_duration_since(Instant::now())?);
            }
        });
        if let Some(value) = outcome {
            return Ok(value);
        }
    }
}
