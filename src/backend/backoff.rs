//! The back-off of a wait that polls: it spins at first, and then sleeps.

use std::time::Duration;

/// Shorter than this, a sleep's own slack would be much of the wait: in a sandbox it can be a millisecond.
const SPIN: Duration = Duration::from_millis(2);
const LONGEST_PAUSE: Duration = Duration::from_millis(1);

/// The pause before the next poll: none at first, then a small share of the time already waited.
pub fn pause_after(waited: Duration) -> Duration {
    if waited < SPIN { Duration::ZERO } else { (waited / 128).min(LONGEST_PAUSE) }
}
