//! A [`Pending`] that a thread of ours fulfils, for work that has yet to reach the device.

use std::sync::Arc;
use std::task::Waker;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use super::engine::Engine;
use super::pending::{Pending, Step};
use crate::error::{Error, Result};

/// The giving end. Dropping it unkept gives [`Error::Cancelled`].
pub struct Promise<T> {
    result: Arc<Mutex<Option<Result<T>>>>,
    signal: Arc<Signal>,
}

#[derive(Default)]
pub(super) struct Signal {
    /// Whether it has been given, and the task to wake then.
    state: Mutex<(bool, Option<Waker>)>,
    given: Condvar,
}

impl<T: Send + 'static> Promise<T> {
    pub fn new(engine: &Engine) -> (Self, Pending<T>) {
        let promise = Self { result: Arc::default(), signal: Arc::default() };
        let result = promise.result.clone();
        let take = move || result.lock().take().unwrap_or(Err(Error::Cancelled)).map(Step::Done);
        let step = Step::Promised(promise.signal.clone(), Box::new(take));
        (promise, Pending::new(engine, Ok(step)))
    }

    /// Whether the other end has been dropped.
    #[cfg(any(feature = "embed", feature = "index"))]
    pub fn is_abandoned(&self) -> bool {
        Arc::strong_count(&self.result) == 1
    }

    pub fn keep(self, result: Result<T>) {
        *self.result.lock() = Some(result);
    }
}

impl<T> Drop for Promise<T> {
    fn drop(&mut self) {
        let (_, waker) = std::mem::replace(&mut *self.signal.state.lock(), (true, None));
        self.signal.given.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }
}

impl Signal {
    /// Whether it has been given. If not, `waker` is woken when it is.
    pub fn poll(&self, waker: &Waker) -> bool {
        // Dropped outside the lock: a waker can own a task, and so other futures of ours.
        let mut spare = Some(waker.clone());
        let mut state = self.state.lock();
        if !state.0 {
            std::mem::swap(&mut state.1, &mut spare);
        }
        state.0
    }

    pub fn wait(&self, deadline: Option<Instant>) -> Result<()> {
        let mut state = self.state.lock();
        match deadline {
            Some(deadline) => _ = self.given.wait_while_until(&mut state, |state| !state.0, deadline),
            None => self.given.wait_while(&mut state, |state| !state.0),
        }
        if state.0 { Ok(()) } else { Err(Error::Timeout) }
    }
}
