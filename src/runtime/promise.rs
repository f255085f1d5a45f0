//! A [`Pending`] that a thread of ours fulfils, for work that has yet to reach the device.

use std::sync::Arc;

use parking_lot::Mutex;

use super::engine::Engine;
use super::pending::{Pending, Step};
use super::signal::Signal;
use crate::error::{Error, Result};

/// The giving end. Dropping it unkept gives [`Error::Cancelled`].
pub struct Promise<T> {
    result: Arc<Mutex<Option<Result<T>>>>,
    signal: Arc<Signal>,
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
        self.signal.give();
    }
}
