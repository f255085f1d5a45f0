//! Dynamic batching of searches. They wait here for the index's thread, and all that arrive during one batch can go
//! into the next.

use std::collections::VecDeque;
use std::ops::Range;

use parking_lot::{Condvar, Mutex};

use super::search::MAX_BYTES;
use super::store::runs;
use super::{Hit, Search, State, batch, vectors};
use crate::error::{Error, Result};
use crate::runtime::Pending;
use crate::runtime::promise::Promise;

/// What a waiting search costs, beyond its queries and results.
const BYTES_PER_JOB: usize = 256;

#[derive(Default)]
pub struct Queue {
    waiting: Mutex<Waiting>,
    arrival: Condvar,
}

#[derive(Default)]
struct Waiting {
    jobs: VecDeque<Job>,
    bytes: usize,
    is_closed: bool,
}

struct Job {
    search: Search,
    count: usize,
    bytes: usize,
    promise: Promise<Vec<Vec<Hit>>>,
}

impl Queue {
    pub fn submit(&self, state: &State, search: Search) -> Result<Pending<Vec<Vec<Hit>>>> {
        let (count, bytes) = search.check(&state.options)?;
        if count == 0 {
            return Ok(Pending::ready(&state.engines[0], Vec::new()));
        }
        // In a forked child this fails before it takes a lock that a thread of the parent may have held.
        state.engines[0].check()?;
        let (mut waiting, bytes) = (self.waiting.lock(), bytes + BYTES_PER_JOB);
        if !waiting.jobs.is_empty() && waiting.bytes + bytes > MAX_BYTES {
            return Err(Error::Overloaded(format!(
                "the searches that wait for the index take {} bytes",
                waiting.bytes
            )));
        }
        let (promise, pending) = Promise::new(&state.engines[0]);
        waiting.jobs.push_back(Job { search, count, bytes, promise });
        waiting.bytes += bytes;
        self.arrival.notify_one();
        Ok(pending)
    }

    /// The thread ends once it has answered those that wait.
    pub fn close(&self) {
        self.waiting.lock().is_closed = true;
        self.arrival.notify_one();
    }

    /// The main loop of the index's thread.
    pub fn serve(&self, state: &State) {
        while let Some(mut jobs) = self.next_batch(state) {
            jobs.retain(|job| !job.promise.is_abandoned());
            if jobs.len() > 1 {
                let members = Vec::from_iter(jobs.iter().map(|job| (&job.search, 0..job.count)));
                // After a failure each is tried alone, so that one search cannot fail another.
                if let Ok((hits, faults)) = batch::run(&state.options, &state.engines, &state.segments(), &members) {
                    let (mut hits, mut first) = (hits.into_iter(), 0);
                    for Job { count, promise, .. } in jobs.drain(..) {
                        let own = hits.by_ref().take(count).collect();
                        promise.keep(check_queries(state, &faults[first..first + count], 0).map(|()| own));
                        first += count;
                    }
                }
            }
            for job in jobs {
                let hits = search_alone(state, &job);
                job.promise.keep(hits);
            }
        }
    }

    /// The oldest search, and those that can join it.
    fn next_batch(&self, state: &State) -> Option<Vec<Job>> {
        let mut waiting = self.waiting.lock();
        self.arrival.wait_while(&mut waiting, |waiting| waiting.jobs.is_empty() && !waiting.is_closed);
        let oldest = waiting.jobs.pop_front()?;
        let (k, effort) = (oldest.search.k, oldest.search.effort);
        let (mut room, mut jobs) = (batch::max_queries(&state.options, k).saturating_sub(oldest.count), vec![oldest]);
        for job in std::mem::take(&mut waiting.jobs) {
            if (job.search.k, job.search.effort) == (k, effort) && job.count <= room {
                room -= job.count;
                jobs.push(job);
            } else {
                waiting.jobs.push_back(job);
            }
        }
        waiting.bytes -= jobs.iter().map(|job| job.bytes).sum::<usize>();
        Some(jobs)
    }
}

/// Runs one search by itself. It may take several batches, which all see one state of the index.
fn search_alone(state: &State, job: &Job) -> Result<Vec<Vec<Hit>>> {
    let (segments, mut all) = (state.segments(), Vec::with_capacity(job.count));
    for queries @ Range { start, .. } in runs(job.count, batch::max_queries(&state.options, job.search.k)) {
        if job.promise.is_abandoned() {
            return Err(Error::Cancelled);
        }
        let (hits, faults) = batch::run(&state.options, &state.engines, &segments, &[(&job.search, queries)])?;
        check_queries(state, &faults, start)?;
        all.extend(hits);
    }
    Ok(all)
}

fn check_queries(state: &State, faults: &[u32], first: usize) -> Result<()> {
    let Some((query, why)) = vectors::first_fault(&state.options, faults) else { return Ok(()) };
    Err(Error::InvalidInput(format!("query {} {why}", first + query)))
}
