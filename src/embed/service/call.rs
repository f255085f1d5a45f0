//! One call, from its admission to its answer.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use crate::error::{Error, Result, require};
use crate::ops;
use crate::runtime::promise::Promise;
use crate::runtime::{Engine, Pending, Stream, Tensor};

/// The bytes of the calls that are not yet answered.
pub struct Backlog {
    bytes: AtomicUsize,
    limit: usize,
}

/// One call's share of the backlog, until it is dropped.
pub struct Share(Arc<Backlog>, usize);

impl Backlog {
    pub fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { bytes: AtomicUsize::new(0), limit })
    }

    pub fn admit(self: &Arc<Self>, bytes: usize) -> Result<Share> {
        let limit = self.limit;
        require!(
            bytes <= limit / 2,
            "the call's inputs and results take {bytes} bytes, and one call may take {}",
            limit / 2
        );
        let grown = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= limit);
        let full = |held| Error::Overloaded(format!("{held} bytes are waiting in the model's queue of {limit}"));
        self.bytes
            .fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown)
            .map(|_| Share(self.clone(), bytes))
            .map_err(full)
    }
}

impl Share {
    pub fn is_alone(&self) -> bool {
        self.0.bytes.load(Ordering::Relaxed) == self.1
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.bytes.fetch_sub(self.1, Ordering::Relaxed);
    }
}

/// The rows are in one of the two.
pub struct Answer {
    pub values: Vec<f32>,
    pub tensor: Option<Tensor>,
    pub tokens: usize,
}

pub struct Call {
    /// `None` once it has been answered.
    open: Mutex<Option<Open>>,
    pub is_for_host: bool,
    is_split: bool,
}

struct Open {
    answer: Answer,
    rows_left: usize,
    share: Share,
    promise: Promise<Answer>,
}

impl Call {
    /// `answer` has room for the rows. A call that `is_split` joins a queue more than once.
    pub fn new(
        engine: &Engine,
        share: Share,
        answer: Answer,
        rows: usize,
        is_split: bool,
    ) -> (Arc<Self>, Pending<Answer>) {
        let ((promise, pending), is_for_host) = (Promise::new(engine), answer.tensor.is_none());
        let open = Mutex::new(Some(Open { answer, rows_left: rows, share, promise }));
        (Arc::new(Self { open, is_for_host, is_split }), pending)
    }

    pub fn is_split(&self) -> bool {
        self.is_split
    }

    /// False once it has failed, or its caller has gone.
    pub fn is_wanted(&self) -> bool {
        self.open.lock().as_ref().is_some_and(|open| !open.promise.is_abandoned())
    }

    /// Enqueues a copy of `rows` into the caller's tensor, if it wants one.
    pub fn write(&self, stream: &Stream, first: usize, rows: &Tensor<f32>) -> Result<()> {
        let mut open = self.open.lock();
        let Some(tensor) = open.as_mut().and_then(|open| open.answer.tensor.as_mut()) else { return Ok(()) };
        tensor.with_layout(tensor.layout().window([&(first..first + rows.shape()[0])]), |part| {
            ops::map_in_place(stream, part, rows, |old, new| new.cast_to(old.dtype))
        })
    }

    /// Takes some finished rows, each of `width` values that show whether it is finite.
    pub fn receive(&self, first: usize, values: &[f32], width: usize, tokens: usize) {
        if let Some(row) =
            values.chunks(width).position(|row| !row.iter().fold(true, |all, value| all & value.is_finite()))
        {
            let why = format!("the model's activations overflowed on input {}; load it as bf16 or f32", first + row);
            return self.fail(Error::Unsupported(why));
        }
        let mut slot = self.open.lock();
        let Some(open) = slot.as_mut() else { return };
        if self.is_for_host {
            open.answer.values[first * width..][..values.len()].copy_from_slice(values);
        }
        open.answer.tokens += tokens;
        open.rows_left -= values.len() / width;
        let finished = slot.take_if(|open| open.rows_left == 0);
        drop(slot);
        finished.into_iter().for_each(|open| open.close(Ok(())));
    }

    pub fn fail(&self, error: Error) {
        let open = self.open.lock().take();
        open.into_iter().for_each(|open| open.close(Err(error.clone())));
    }
}

impl Open {
    fn close(self, outcome: Result<()>) {
        // First, so that the caller finds room for its next call.
        drop(self.share);
        self.promise.keep(outcome.map(|()| self.answer));
    }
}
