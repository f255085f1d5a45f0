//! A result that the device has yet to deliver.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use super::completion::{Ticket, Waiter};
use super::engine::Engine;
use super::signal::Signal;
use super::timeline::Mark;
use crate::error::{Error, Result};

/// A result that the device has yet to deliver. `.await` it on any executor, or call
/// [`wait`](Self::wait). Dropping it is harmless: work that has reached the device runs, and its
/// result is discarded.
#[must_use = "errors, and the result, come from awaiting it or from `wait`"]
pub struct Pending<T> {
    /// `None` once the result has been given out.
    step: Option<Result<Step<T>>>,
    deadline: Option<Instant>,
    ticket: Option<Ticket>,
    pub(super) engine: Engine,
}

pub(super) enum Step<T> {
    Done(T),
    /// Goes on, without blocking, once the mark has passed.
    After(Mark, Next<T>),
    /// The same, once a thread has given the signal.
    Promised(Arc<Signal>, Next<T>),
    /// Goes on at once, and blocks only if the caller may.
    Blocking(Box<dyn FnOnce(Caller) -> Result<Step<T>> + Send + Sync>),
}

pub(super) enum Caller {
    Waiting,
    Polling,
}

type Next<T> = Box<dyn FnOnce() -> Result<Step<T>> + Send + Sync>;

impl<T: 'static> Step<T> {
    /// The event is recorded now, so that the wait never takes in later work.
    pub fn after(mark: Mark, next: impl FnOnce() -> Result<Self> + Send + Sync + 'static) -> Result<Self> {
        mark.fence().map(|()| Self::After(mark, Box::new(next)))
    }

    fn then<U: 'static>(self, rest: impl FnOnce(T) -> Result<Step<U>> + Send + Sync + 'static) -> Result<Step<U>> {
        match self {
            Self::Done(value) => rest(value),
            Self::After(mark, next) => Ok(Step::After(mark, Box::new(|| next()?.then(rest)))),
            Self::Promised(signal, next) => Ok(Step::Promised(signal, Box::new(|| next()?.then(rest)))),
            Self::Blocking(next) => Ok(Step::Blocking(Box::new(|caller| next(caller)?.then(rest)))),
        }
    }

    pub fn after_all(mut marks: Vec<Mark>, finish: impl FnOnce() -> Result<T> + Send + Sync + 'static) -> Result<Self> {
        marks.iter().try_for_each(Mark::fence)?;
        marks.retain(|mark| !mark.has_passed());
        match marks.pop() {
            Some(mark) => Self::after(mark, || Self::after_all(marks, finish)),
            None => finish().map(Self::Done),
        }
    }
}

impl<T> Pending<T> {
    pub(super) fn new(engine: &Engine, step: Result<Step<T>>) -> Self {
        Self { step: Some(step), deadline: None, ticket: None, engine: engine.clone() }
    }

    pub(crate) fn ready(engine: &Engine, value: T) -> Self {
        Self::new(engine, Ok(Step::Done(value)))
    }

    /// Runs `enqueue` now. If it fails, its error is the result.
    pub(crate) fn start(engine: &Engine, enqueue: impl FnOnce() -> Result<Self>) -> Self {
        enqueue().unwrap_or_else(|error| Self::new(engine, Err(error)))
    }

    /// Converts the value when it comes. An error passes through, and a timeout stays in force.
    ///
    /// `convert` runs on the thread that awaits the result, or at once if the value is already here, so it should
    /// not block.
    ///
    /// ```
    /// # use warpline::{Engine, Pending, ops};
    /// # let stream = Engine::builder().build()?.stream()?;
    /// let sum = ops::sum(&stream, &stream.upload(&[1, 2, 3], [3])?, None)?;
    /// let total: Pending<i32> = stream.download(&sum).map(|values| values[0]);
    /// assert_eq!(total.wait()?, 6);
    /// # Ok::<(), warpline::Error>(())
    /// ```
    pub fn map<U: 'static>(self, convert: impl FnOnce(T) -> U + Send + 'static) -> Pending<U>
    where
        T: 'static,
    {
        // The mutex keeps the result `Sync`, whatever the closure holds.
        let convert = Mutex::new(convert);
        self.then(|value| Ok(convert.into_inner()(value)))
    }

    /// `finish` must not wait for the device.
    pub(crate) fn then<U: 'static>(self, finish: impl FnOnce(T) -> Result<U> + Send + Sync + 'static) -> Pending<U>
    where
        T: 'static,
    {
        self.chain(|value| finish(value).map(Step::Done))
    }

    /// Goes on with another result. `more` runs on the thread that awaits this one, and must not block.
    pub(crate) fn and_then<U: 'static>(
        self,
        more: impl FnOnce(T) -> Result<Pending<U>> + Send + Sync + 'static,
    ) -> Pending<U>
    where
        T: 'static,
    {
        self.chain(|value| more(value)?.take_step())
    }

    pub(super) fn chain<U: 'static>(
        mut self,
        rest: impl FnOnce(T) -> Result<Step<U>> + Send + Sync + 'static,
    ) -> Pending<U>
    where
        T: 'static,
    {
        let step = self.take_step().and_then(|step| step.then(rest));
        let mut chained = Pending::new(&self.engine, step);
        chained.deadline = self.deadline;
        chained
    }

    pub(crate) fn zip<U: Send + Sync + 'static>(self, other: Pending<U>) -> Pending<(T, U)>
    where
        T: Send + Sync + 'static,
    {
        self.and_then(|first| Ok(other.then(|second| Ok((first, second)))))
    }

    /// Gives up with [`Error::Timeout`] if the result has not come within `limit` from now.
    pub fn timeout(mut self, limit: Duration) -> Self {
        self.deadline = Instant::now().checked_add(limit);
        self
    }

    /// Blocks this thread for the result. It polls the device itself, so no other thread adds delay.
    pub fn wait(mut self) -> Result<T> {
        let mut step = self.take_step()?;
        loop {
            match step {
                Step::Done(value) => return Ok(value),
                Step::After(mark, next) => step = mark.wait(self.deadline).and_then(|()| next())?,
                Step::Promised(signal, next) => step = signal.wait(self.deadline).and_then(|()| next())?,
                Step::Blocking(next) => step = next(Caller::Waiting)?,
            }
        }
    }

    pub(super) fn take_step(&mut self) -> Result<Step<T>> {
        self.engine.0.process.check()?;
        self.withdraw();
        self.step.take().unwrap_or_else(|| Err(Error::InvalidInput("this result has already been taken".into())))
    }

    fn withdraw(&mut self) {
        if let Some(ticket) = self.ticket.take().filter(|_| self.engine.0.process.is_current()) {
            self.engine.0.completion.cancel(ticket);
        }
    }
}

// Nothing inside is ever pinned.
impl<T> Unpin for Pending<T> {}

impl<T> Future for Pending<T> {
    type Output = Result<T>;

    fn poll(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Result<T>> {
        let step = match self.take_step()? {
            Step::After(mark, next) if mark.poll()? => next()?,
            Step::Promised(signal, next) if signal.poll(context.waker()) => next()?,
            Step::Blocking(next) => next(Caller::Polling)?,
            Step::After(..) | Step::Promised(..)
                if self.deadline.is_some_and(|deadline| Instant::now() >= deadline) =>
            {
                return Poll::Ready(Err(Error::Timeout));
            }
            step => step,
        };
        let deadline = self.deadline;
        let mut register = |mark| {
            let waiter = Waiter { mark, deadline, waker: context.waker().clone() };
            self.ticket = Some(self.engine.0.completion.register(waiter));
        };
        match &step {
            // One step a poll, so that a long download shares the executor.
            Step::After(mark, _) if mark.has_passed() => context.waker().wake_by_ref(),
            Step::After(mark, _) => register(Some(mark.clone())),
            Step::Promised(signal, _) if signal.poll(context.waker()) => context.waker().wake_by_ref(),
            Step::Blocking(_) => context.waker().wake_by_ref(),
            Step::Promised(..) if deadline.is_some() => register(None),
            Step::Promised(..) | Step::Done(_) => {}
        }
        match step {
            Step::Done(value) => Poll::Ready(Ok(value)),
            waiting => {
                self.step = Some(Ok(waiting));
                Poll::Pending
            }
        }
    }
}

impl<T> Drop for Pending<T> {
    fn drop(&mut self) {
        self.withdraw();
    }
}

impl<T> std::fmt::Debug for Pending<T> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Pending").finish_non_exhaustive()
    }
}
