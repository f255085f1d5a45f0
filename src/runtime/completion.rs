//! The thread that wakes futures.
//!
//! It polls each timeline that has a waiter, so a slow stream delays no other, and parks when there is
//! none. A driver callback could not serve: CUDA skips those after a fault.

use std::collections::HashMap;
use std::sync::Arc;
use std::task::Waker;
use std::thread;
use std::time::Instant;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::timeline::{Mark, Timeline};
use super::timelines::Timelines;
use crate::backend::exit::Busy;
use crate::backend::{Thread, pause_after, start_thread};
use crate::error::Result;

pub struct Waiter {
    /// Already fenced. `None` waits for the deadline alone.
    pub mark: Option<Mark>,
    pub deadline: Option<Instant>,
    pub waker: Waker,
}

/// Names a registered waiter.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Ticket(u64);

#[derive(Default)]
struct State {
    waiters: HashMap<Ticket, Waiter>,
    issued: u64,
    probe: bool,
    stop: bool,
}

#[derive(Default)]
struct Inbox {
    state: Mutex<State>,
    changed: Condvar,
}

pub struct Completion {
    inbox: Arc<Inbox>,
    thread: Option<Thread>,
}

impl Completion {
    pub fn start(timelines: Arc<Timelines>) -> Result<Self> {
        let inbox = Arc::new(Inbox::default());
        let shared = inbox.clone();
        let thread = start_thread("warpline-wake", move || run(&shared, timelines))?;
        Ok(Self { inbox, thread: Some(thread) })
    }

    fn update<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let value = change(&mut self.inbox.state.lock());
        self.inbox.changed.notify_one();
        value
    }

    pub fn register(&self, waiter: Waiter) -> Ticket {
        self.update(|state| {
            state.issued += 1;
            state.waiters.insert(Ticket(state.issued), waiter);
            Ticket(state.issued)
        })
    }

    pub fn cancel(&self, ticket: Ticket) {
        // Dropped outside the lock: a waker can own a task, and so other futures of ours.
        let _waiter = self.inbox.state.lock().waiters.remove(&ticket);
    }

    /// Has every timeline polled once, waiter or not.
    pub fn probe(&self) {
        self.update(|state| state.probe = true);
    }
}

impl Drop for Completion {
    fn drop(&mut self) {
        self.update(|state| state.stop = true);
        self.thread.take().into_iter().for_each(Thread::join);
    }
}

fn run(inbox: &Inbox, timelines: Arc<Timelines>) {
    let mut state = inbox.state.lock();
    let (mut last_change, mut seen) = (Instant::now(), 0);
    // A waker can own the engine's last handle. This thread then takes the device down, which the exit must wait for.
    let mut waking = None;
    while !state.stop {
        waking = None;
        if state.waiters.is_empty() && !state.probe {
            inbox.changed.wait(&mut state);
            continue;
        }
        if std::mem::replace(&mut seen, state.issued) != seen {
            last_change = Instant::now();
        }
        let probe = std::mem::take(&mut state.probe);
        let mut watched: Vec<Arc<Timeline>> = Vec::new();
        for mark in state.waiters.values().flat_map(|waiter| &waiter.mark) {
            if !watched.iter().any(|timeline| mark.is_on(timeline)) {
                watched.push(mark.timeline.clone());
            }
        }
        // The waiters of these timelines are woken to meet the error in a poll of their own. A timeline may be another
        // engine's, whose device fails apart from ours.
        let failing: Vec<_> = MutexGuard::unlocked(&mut state, || {
            let Some(_busy) = Busy::begin() else { return Vec::new() };
            if probe {
                timelines.all().iter().for_each(|timeline| drop(timeline.latest().poll()));
            }
            watched
                .drain(..)
                .filter(|timeline| timeline.poll().is_err())
                .map(|timeline| Arc::as_ptr(&timeline))
                .collect()
        });

        let now = Instant::now();
        let is_due = |_: &Ticket, waiter: &mut Waiter| {
            waiter.mark.as_ref().is_some_and(|mark| mark.has_passed() || failing.contains(&Arc::as_ptr(&mark.timeline)))
                || waiter.deadline.is_some_and(|deadline| now >= deadline)
        };
        let due: Vec<_> = state.waiters.extract_if(is_due).collect();
        let pause = pause_after(now - last_change);
        if !due.is_empty() {
            waking = Busy::begin();
            let wake = if waking.is_some() { Waker::wake } else { std::mem::forget };
            MutexGuard::unlocked(&mut state, || due.into_iter().for_each(|(_, waiter)| wake(waiter.waker)));
        } else if pause.is_zero() {
            MutexGuard::unlocked(&mut state, thread::yield_now);
        } else {
            inbox.changed.wait_for(&mut state, pause);
        }
    }
    drop((state, timelines, waking));
}
