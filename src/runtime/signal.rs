//! A one-shot event that a thread can wait for, or a task can poll.

use std::task::Waker;
use std::time::Instant;

use parking_lot::{Condvar, Mutex};

use crate::error::{Error, Result};

#[derive(Default)]
pub struct Signal {
    /// Whether it has been given, and the task to wake then.
    state: Mutex<(bool, Option<Waker>)>,
    given: Condvar,
}

impl Signal {
    pub fn give(&self) {
        let (_, waker) = std::mem::replace(&mut *self.state.lock(), (true, None));
        self.given.notify_all();
        waker.into_iter().for_each(Waker::wake);
    }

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
