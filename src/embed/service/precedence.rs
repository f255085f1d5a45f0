//! Priority scheduling: how bulk batches yield to urgent ones on one device.
//!
//! Enqueued work cannot be preempted, so an urgent batch can overtake only work that is still on the host. Bulk work
//! is therefore enqueued a layer at a time, one layer ahead of the device, and waits while an urgent batch runs.

use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, MutexGuard};

use crate::error::Result;
use crate::runtime::{Pending, Stream};

/// A batch with a longer text always goes a layer at a time. Its layers take long enough to hide the waits.
const LONG_TEXT: usize = 2048;

#[derive(Default)]
pub struct Precedence {
    /// Other batches keep their full pace until there has been an urgent one.
    is_needed: AtomicBool,
    urgent_batch: Mutex<()>,
}

impl Precedence {
    /// Holds bulk work back until the guard is dropped.
    pub fn claim(&self) -> MutexGuard<'_, ()> {
        self.is_needed.store(true, Ordering::Relaxed);
        self.urgent_batch.lock()
    }

    /// What a bulk batch, whose longest text has that many tokens, calls after it enqueues each layer.
    pub fn pause<'a>(&'a self, stream: &'a Stream, longest: usize) -> impl FnMut() -> Result<()> + 'a {
        let mut latest = None::<Pending<()>>;
        move || {
            if longest > LONG_TEXT || self.is_needed.load(Ordering::Relaxed) {
                latest.replace(stream.fence()).map(Pending::wait).transpose()?;
                // The lock is fair in the long run, so urgent batches slow this one and never stop it.
                drop(self.urgent_batch.lock());
            }
            Ok(())
        }
    }
}
