//! A device queue whose work is numbered, as by a timeline semaphore. "After that work" is thus a plain value, and
//! an event is recorded only when someone has to wait.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::{Duration, Instant};

use parking_lot::Mutex;

use crate::backend::{Device, Event, Process, Queue, pause_after};
use crate::error::{Error, Result};

/// A thread that chose to block polls this much longer before it sleeps: sleeping costs a large transfer 3%.
const BLOCKING_SPIN: Duration = Duration::from_millis(6);

/// The bound on work in flight.
#[derive(Clone, Copy, Debug)]
pub struct Backpressure {
    pub max_in_flight: u64,
    pub max_stall: Duration,
}

impl Backpressure {
    /// Waits for `mark`, which frees `resource`, for no longer than an engine may stall.
    pub fn stall_for(&self, mark: &Mark, resource: &str) -> Result<()> {
        mark.wait(Instant::now().checked_add(self.max_stall)).map_err(|error| match error {
            Error::Timeout => Error::Overloaded(format!("no {resource} came free within {:?}", self.max_stall)),
            other => other,
        })
    }
}

pub struct Timeline {
    queue: Queue,
    /// Held while the queue is given work, so that numbers follow the queue's order.
    submitting: Mutex<()>,
    submitted: AtomicU64,
    /// The newest work that an event follows.
    fenced: AtomicU64,
    completed: AtomicU64,
    /// Events yet to pass, oldest first. Apart from `submitting`, which a full driver can hold up.
    fences: Mutex<VecDeque<(u64, Event)>>,
    backpressure: Backpressure,
    device: Arc<Device>,
    process: Process,
}

/// The point just after one piece of work.
#[derive(Clone)]
pub struct Mark {
    pub timeline: Arc<Timeline>,
    pub number: u64,
}

impl Timeline {
    pub fn new(device: &Arc<Device>, queue: Queue, backpressure: Backpressure) -> Arc<Self> {
        let [submitted, fenced, completed] = [0; 3].map(AtomicU64::new);
        let (submitting, fences) = Default::default();
        let (device, process) = (device.clone(), Process::current());
        Arc::new(Self { queue, submitting, submitted, fenced, completed, fences, backpressure, device, process })
    }

    fn health(&self) -> Result<()> {
        self.process.check()?;
        self.device.health()
    }

    pub fn queue(&self) -> &Queue {
        &self.queue
    }

    /// The point after all work so far.
    pub fn latest(self: &Arc<Self>) -> Mark {
        Mark { timeline: self.clone(), number: self.submitted.load(Ordering::Acquire) }
    }

    /// Blocks while the timeline has its fill of work in flight.
    pub fn admit(self: &Arc<Self>) -> Result<()> {
        let oldest = (self.submitted.load(Ordering::Acquire) + 1).saturating_sub(self.backpressure.max_in_flight);
        if oldest <= self.completed.load(Ordering::Acquire) {
            return Ok(());
        }
        self.backpressure.stall_for(&Mark { timeline: self.clone(), number: oldest }, "place in the stream")
    }

    /// Gives the queue one piece of work.
    pub fn submit<T>(self: &Arc<Self>, work: impl FnOnce(&Queue) -> Result<T>) -> Result<(Mark, T)> {
        self.health()?;
        let _submitting = self.submitting.lock();
        let submitted = self.submitted.load(Ordering::Relaxed);
        // These events let `admit` see progress without draining the queue.
        if submitted - self.fenced.load(Ordering::Relaxed) >= self.backpressure.max_in_flight.div_ceil(4) {
            self.record_fence()?;
        }
        let value = work(&self.queue)?;
        self.submitted.store(submitted + 1, Ordering::Release);
        Ok((Mark { timeline: self.clone(), number: submitted + 1 }, value))
    }

    /// A point after all that is on the queue, including work that another library put there.
    pub fn tick(self: &Arc<Self>) -> Result<Mark> {
        self.submit(|_| Ok(())).map(|(mark, ())| mark)
    }

    /// The caller holds `submitting`.
    fn record_fence(&self) -> Result<()> {
        let (number, event) = (self.submitted.load(Ordering::Relaxed), self.queue.event()?);
        self.fences.lock().push_back((number, event));
        self.fenced.store(number, Ordering::Release);
        Ok(())
    }

    /// Asks the device how far it has come.
    pub fn poll(&self) -> Result<()> {
        self.health()?;
        let mut fences = self.fences.lock();
        // An event that cannot be queried is settled by any later one, since a queue runs in order.
        let (mut next, mut outcome) = (0, Ok(()));
        while let Some((number, event)) = fences.get(next) {
            match event.has_passed() {
                Ok(true) => {
                    self.completed.store(*number, Ordering::Release);
                    fences.drain(..=next);
                    (next, outcome) = (0, Ok(()));
                }
                Ok(false) => return Ok(()),
                Err(error) => (next, outcome) = (next + 1, Err(error)),
            }
        }
        outcome
    }

    /// Holds this timeline's later work, on the device, until `mark` has passed.
    pub fn follow(self: &Arc<Self>, mark: &Mark) -> Result<()> {
        if mark.is_on(self) || mark.poll()? {
            return Ok(());
        }
        let fences = mark.timeline.fences.lock();
        fences.iter().find(|(number, _)| *number >= mark.number).map_or(Ok(()), |(_, event)| self.queue.wait_for(event))
    }
}

impl Mark {
    pub fn is_on(&self, timeline: &Arc<Timeline>) -> bool {
        Arc::ptr_eq(&self.timeline, timeline)
    }

    /// Whether the work is already known to have finished.
    pub fn has_passed(&self) -> bool {
        self.timeline.completed.load(Ordering::Acquire) >= self.number
    }

    /// Makes sure that an event follows the work, so that polling the timeline can see it finish.
    pub fn fence(&self) -> Result<()> {
        let is_fenced = || self.timeline.fenced.load(Ordering::Acquire) >= self.number;
        if !is_fenced() {
            self.timeline.process.check()?;
            let _submitting = self.timeline.submitting.lock();
            if !is_fenced() {
                self.timeline.record_fence()?;
            }
        }
        Ok(())
    }

    /// Whether the work has finished, asking the device if need be.
    pub fn poll(&self) -> Result<bool> {
        self.timeline.health()?;
        if !self.has_passed() {
            self.fence()?;
            // The failure may concern only later work.
            self.timeline.poll().or_else(|error| if self.has_passed() { Ok(()) } else { Err(error) })?;
        }
        Ok(self.has_passed())
    }

    /// Polls on this thread. The driver's own wait has no deadline, and spins however long it takes.
    pub fn wait(&self, deadline: Option<Instant>) -> Result<()> {
        let start = Instant::now();
        while !self.poll()? {
            let now = Instant::now();
            if deadline.is_some_and(|deadline| now >= deadline) {
                return Err(Error::Timeout);
            }
            match pause_after((now - start).saturating_sub(BLOCKING_SPIN)) {
                Duration::ZERO => thread::yield_now(),
                pause => thread::sleep(pause),
            }
        }
        Ok(())
    }
}
