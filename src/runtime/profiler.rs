//! Collects device timestamps while a profile runs.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;

use super::profile::{Entry, Profile, SpanKind, Work};
use super::timeline::Mark;
use crate::backend::Timestamp;
use crate::error::{Error, Result, require};

/// Bounds the memory of a profile that is never finished.
const MAX_RECORDS: usize = 100_000;

#[derive(Default)]
pub struct Profiler {
    /// All that an operation reads when no profile runs.
    running: AtomicBool,
    session: Mutex<Option<Arc<Session>>>,
}

pub struct Session {
    origin: Timestamp,
    log: Mutex<Log>,
}

#[derive(Default)]
struct Log {
    records: Vec<Record>,
    /// The latest record's end on each timeline.
    marks: Vec<Mark>,
    truncated: bool,
}

pub struct Record {
    pub name: String,
    pub kind: SpanKind,
    pub work: Work,
    pub stream: (u64, Option<Arc<str>>),
    pub start: Timestamp,
    pub end: Timestamp,
}

impl Profiler {
    /// Times are counted from `origin`, which is written once `mark` has passed.
    pub fn start(&self, origin: Timestamp, mark: Mark) -> Result<()> {
        let mut session = self.session.lock();
        require!(session.is_none(), "a profile is already running");
        *session = Some(Arc::new(Session { origin, log: Mutex::new(Log { marks: vec![mark], ..Log::default() }) }));
        self.running.store(true, Ordering::Relaxed);
        Ok(())
    }

    /// Ends the profile. The closure reads its timestamps, and may be called once all the marks have passed.
    pub fn finish(&self) -> Result<(Vec<Mark>, impl FnOnce() -> Result<Profile> + use<>)> {
        let mut running = self.session.lock();
        self.running.store(false, Ordering::Relaxed);
        let session = running.take().ok_or_else(|| Error::InvalidInput("no profile is running".into()))?;
        drop(running);
        let Log { records, marks, truncated } = std::mem::take(&mut *session.log.lock());
        let read = move || {
            let entries = records.into_iter().map(|Record { name, kind, work, stream, start, end }| {
                Ok(Entry {
                    name,
                    kind,
                    work,
                    stream,
                    start: start.since(&session.origin)?,
                    duration: end.since(&start)?,
                })
            });
            Ok(Profile { entries: entries.collect::<Result<_>>()?, truncated })
        };
        Ok((marks, read))
    }

    /// The profile that is running, if it has room.
    pub fn session(&self) -> Option<Arc<Session>> {
        if !self.running.load(Ordering::Relaxed) {
            return None;
        }
        self.session.lock().clone().filter(|session| {
            let mut log = session.log.lock();
            log.truncated |= log.records.len() >= MAX_RECORDS;
            !log.truncated
        })
    }
}

impl Session {
    pub fn add(&self, record: Record, end: Mark) {
        let mut log = self.log.lock();
        log.records.push(record);
        match log.marks.iter_mut().find(|mark| mark.is_on(&end.timeline)) {
            Some(mark) => mark.number = mark.number.max(end.number),
            None => log.marks.push(end),
        }
    }
}
