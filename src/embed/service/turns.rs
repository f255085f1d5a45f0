//! A round-robin queue: calls take turns, so that a large one delays no other for long.

use std::collections::VecDeque;
use std::sync::Arc;

use parking_lot::{Condvar, Mutex, MutexGuard};

use super::call::Call;

pub struct Turns<T> {
    state: Mutex<State<T>>,
    changed: Condvar,
}

struct State<T> {
    /// Each call with its waiting items, of which there is at least one.
    lines: VecDeque<(Arc<Call>, VecDeque<T>)>,
    is_closed: bool,
}

impl<T> Turns<T> {
    pub fn new() -> Self {
        Self { state: Mutex::new(State { lines: VecDeque::new(), is_closed: false }), changed: Condvar::new() }
    }

    pub fn push(&self, call: &Arc<Call>, items: Vec<T>) {
        let (count, mut state) = (items.len(), self.state.lock());
        // Most calls push only once, so they need no search for an earlier line.
        let known =
            if call.is_split() { state.lines.iter().position(|(known, _)| Arc::ptr_eq(known, call)) } else { None };
        match known {
            Some(line) => state.lines[line].1.extend(items),
            None if count > 0 => state.lines.push_back((call.clone(), items.into())),
            None => {}
        }
        drop(state);
        (0..count).take_while(|_| self.changed.notify_one()).for_each(drop);
    }

    /// Takes items, one of each call in turn, while `accept` does. Calls that nobody waits for any
    /// more are dropped on the way.
    pub fn take(&self, mut accept: impl FnMut(&T) -> bool) -> Vec<(Arc<Call>, T)> {
        // Dropped outside the lock, as they may be large.
        let (mut taken, mut unwanted) = (Vec::new(), Vec::new());
        let mut state = self.state.lock();
        while let Some((call, mut items)) = state.lines.pop_front() {
            if !call.is_wanted() {
                unwanted.push((call, items));
            } else if items.front().is_some_and(&mut accept) {
                taken.extend(items.pop_front().map(|item| (call.clone(), item)));
                state.lines.extend((!items.is_empty()).then_some((call, items)));
            } else {
                state.lines.push_front((call, items));
                break;
            }
        }
        taken
    }

    /// Blocks for an item of the next call in turn that `may_go`. `None` once the queue is closed and
    /// empty. Whoever lets a call go that could not must then call [`recheck`](Self::recheck).
    pub fn next(&self, may_go: impl Fn(&Call) -> bool) -> Option<(Arc<Call>, T)> {
        let mut state = self.state.lock();
        loop {
            let Some(line) = state.lines.iter().position(|(call, _)| may_go(call)) else {
                if state.is_closed && state.lines.is_empty() {
                    // Others may be waiting for a line that this thread ended.
                    self.changed.notify_all();
                    return None;
                }
                self.changed.wait(&mut state);
                continue;
            };
            let (call, mut items) = state.lines.remove(line)?;
            if call.is_wanted() {
                let item = items.pop_front()?;
                state.lines.extend((!items.is_empty()).then(|| (call.clone(), items)));
                return Some((call, item));
            }
            MutexGuard::unlocked(&mut state, || drop((call, items)));
        }
    }

    /// Has the threads in [`next`](Self::next) ask again.
    pub fn recheck(&self) {
        if !self.state.lock().lines.is_empty() {
            self.changed.notify_all();
        }
    }

    /// Blocks until there is an item. False once the queue is closed and empty.
    pub fn wait(&self) -> bool {
        let mut state = self.state.lock();
        self.changed.wait_while(&mut state, |state| state.lines.is_empty() && !state.is_closed);
        !state.lines.is_empty()
    }

    pub fn close(&self) {
        self.state.lock().is_closed = true;
        self.changed.notify_all();
    }
}
