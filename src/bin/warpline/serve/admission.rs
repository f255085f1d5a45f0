//! Admission control: permits for unanswered requests, and reservations of memory for unsent answers.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;

use super::failure::{Cause, Failure};

/// The permits cover this many bytes of bodies. A model's queue holds more, so one caller cannot fill it.
const ALL_BODIES: usize = 128 << 20;
/// The limit on connections bounds the memory of answers that are no larger.
const SMALL_ANSWER: usize = 64 << 10;
const ORDINARY_ANSWER: usize = 4 << 20;
const LARGEST_ANSWER: usize = 512 << 20;
/// Large answers leave the rest to ordinary ones.
const ALL_LARGE_ANSWERS: usize = 768 << 20;
const ALL_ANSWERS: usize = 1 << 30;

/// Behind a proxy all clients have one address, so short requests count as a caller of their own.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Caller {
    pub address: IpAddr,
    pub is_short: bool,
}

/// One caller may take every permit. A further 25% are spare, for the callers that hold few.
pub struct Permits {
    limit: usize,
    taken: Mutex<Taken>,
}

#[derive(Default)]
struct Taken {
    total: usize,
    by_caller: HashMap<Caller, usize>,
}

/// A request's share, until it is dropped.
pub struct Permit {
    permits: Arc<Permits>,
    caller: Caller,
    count: usize,
}

impl Permits {
    pub fn new(limit: usize) -> Self {
        Self { limit, taken: Mutex::default() }
    }

    /// A large body takes several permits.
    pub fn take(self: &Arc<Self>, caller: Caller, body_bytes: usize) -> Result<Permit, Failure> {
        let count = body_bytes.div_ceil(ALL_BODIES.div_ceil(self.limit)).clamp(1, self.limit);
        let (spare, mut taken) = (self.limit.div_ceil(4), self.taken.lock());
        let own = taken.by_caller.get(&caller).copied().unwrap_or(0);
        let may_use_spare = own < spare.div_ceil(2) && taken.total.saturating_sub(self.limit) < spare;
        if taken.total + count > self.limit && !may_use_spare {
            return Err(Cause::Overloaded.because("Model is overloaded"));
        }
        taken.total += count;
        taken.by_caller.insert(caller, own + count);
        Ok(Permit { permits: self.clone(), caller, count })
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        let mut taken = self.permits.taken.lock();
        taken.total -= self.count;
        if let Some(own) = taken.by_caller.remove(&self.caller).filter(|&own| own > self.count) {
            taken.by_caller.insert(self.caller, own - self.count);
        }
    }
}

/// The bytes of the answers that are being made or sent.
#[derive(Default)]
pub struct AnswerMemory(AtomicUsize);

/// Part of that memory, until it is dropped.
pub struct Reservation {
    memory: Arc<AnswerMemory>,
    bytes: usize,
}

impl AnswerMemory {
    pub fn reserve(self: &Arc<Self>, bytes: usize) -> Result<Reservation, Failure> {
        let limit = match bytes {
            ..=SMALL_ANSWER => usize::MAX,
            _ if bytes <= ORDINARY_ANSWER => ALL_ANSWERS,
            _ if bytes <= LARGEST_ANSWER => ALL_LARGE_ANSWERS,
            _ => {
                let why = format!("the answer needs {} MiB, and one may take 512; send fewer inputs", bytes >> 20);
                return Err(Cause::Size.because(why));
            }
        };
        let grown = |held: usize| held.checked_add(bytes).filter(|&sum| sum <= limit);
        match self.0.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grown) {
            Ok(_) => Ok(Reservation { memory: self.clone(), bytes }),
            Err(_) => Err(Cause::Overloaded.because("too many large answers are waiting to be read")),
        }
    }
}

impl Reservation {
    /// Replaces the estimate, once the answer has been made.
    pub fn settle(&mut self, bytes: usize) {
        self.memory.0.fetch_add(bytes, Ordering::Relaxed);
        self.memory.0.fetch_sub(std::mem::replace(&mut self.bytes, bytes), Ordering::Relaxed);
    }
}

impl Drop for Reservation {
    fn drop(&mut self) {
        self.settle(0);
    }
}

/// Gives the system the scratch of a very large answer. The GNU allocator would keep that much for each thread.
pub fn trim_after(answer_bytes: usize) {
    if answer_bytes > 8 * ORDINARY_ANSWER {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: `malloc_trim` has no precondition.
        unsafe {
            libc::malloc_trim(0)
        };
    }
}
