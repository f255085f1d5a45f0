//! Backpressure: the memory that unanswered calls hold, and its bounds.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use crate::error::{Error, Result, require};

/// A count of bytes, or of calls.
#[derive(Default)]
pub struct Tally(Arc<AtomicUsize>);

/// Part of a tally, until it is dropped.
pub struct Share(Arc<AtomicUsize>, usize);

pub struct Backlog {
    /// Inputs, results, and tokens that wait for the device.
    all: Tally,
    limit: usize,
    calls: Tally,
    /// The waiting tokens that the tokenising threads made.
    ahead: Tally,
    most_ahead: usize,
}

impl Tally {
    fn get(&self) -> usize {
        self.0.load(Ordering::Relaxed)
    }

    fn add(&self, bytes: usize) -> Share {
        self.0.fetch_add(bytes, Ordering::Relaxed);
        Share(self.0.clone(), bytes)
    }
}

impl Backlog {
    pub fn new(limit: usize, most_ahead: usize) -> Self {
        Self { all: Tally::default(), limit, calls: Tally::default(), ahead: Tally::default(), most_ahead }
    }

    /// Counts a new call's inputs and results, and then the call, if there is room.
    pub fn admit(&self, bytes: usize) -> Result<[Share; 2]> {
        let limit = self.limit;
        require!(
            bytes <= limit / 2,
            "the call's inputs and results take {bytes} bytes, and one call may take {}",
            limit / 2
        );
        let grown = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= limit);
        let full = |held| Error::Overloaded(format!("{held} bytes are waiting in the model's queue of {limit}"));
        self.all.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown).map_err(full)?;
        Ok([Share(self.all.0.clone(), bytes), self.calls.add(1)])
    }

    pub fn holds_only(&self, [bytes, _]: &[Share; 2]) -> bool {
        self.all.get() == bytes.1
    }

    /// The calls, and their bytes.
    pub fn load(&self) -> (usize, usize) {
        (self.calls.get(), self.all.get())
    }

    /// Counts tokens that their caller made.
    pub fn hold(&self, bytes: usize) -> Vec<Share> {
        vec![self.all.add(bytes)]
    }

    /// Counts tokens that a tokenising thread made. `own` tallies those of their call.
    pub fn hold_ahead(&self, own: &Tally, bytes: usize) -> Vec<Share> {
        [&self.all, &self.ahead, own].map(|tally| tally.add(bytes)).into()
    }

    /// Whether more of a call may be tokenised. Tokens can take eight times the memory of their text, so
    /// they are made only a little ahead of the device. A call with none waiting goes on while the queue
    /// has room, so that a large one does not hold it up.
    pub fn has_room_ahead(&self, own: &Tally) -> bool {
        self.ahead.get() < self.most_ahead || (own.get() == 0 && self.all.get() < self.limit)
    }
}

impl Drop for Share {
    fn drop(&mut self) {
        self.0.fetch_sub(self.1, Ordering::Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tokens_count_against_the_queue_and_stay_near_the_device() {
        let (backlog, [large, small]) = (Backlog::new(1000, 100), [(); 2].map(|()| Tally::default()));
        let _call = backlog.admit(500).unwrap();
        let waiting = backlog.hold_ahead(&large, 100);
        assert_eq!([&large, &small].map(|own| backlog.has_room_ahead(own)), [false, true]);
        assert!(matches!(backlog.admit(401), Err(Error::Overloaded(_))));

        let _inline = backlog.hold(400);
        assert!(!backlog.has_room_ahead(&small));
        drop(waiting);
        assert!(backlog.has_room_ahead(&large) && backlog.admit(100).is_ok());
    }
}
