//! Times stretches of a stream's work: timers, users' spans, the span around each operation, and whole profiles.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use super::engine::Engine;
use super::pending::{Pending, Step};
use super::profile::{Profile, SpanKind, Work};
use super::profiler::{Record, Session};
use super::stream::Stream;
use super::timeline::Mark;
use crate::backend::{Timestamp, nvtx};
use crate::error::{Error, Result};

/// Measures a stretch of a stream's work by the device's clock, from [`Stream::timer`].
#[must_use]
pub struct Timer {
    start: Timestamp,
    stream: Stream,
}

/// A named stretch of a stream's work, from [`Stream::span`] until it is dropped.
///
/// It is an NVTX range, a `tracing` span and an entry in the profile, and may be held across an
/// `.await`.
#[must_use = "the span ends when this is dropped"]
pub struct Span {
    timing: Option<Timing>,
    _range: Option<nvtx::ProcessRange>,
    _span: tracing::Span,
}

/// The span around one operation, on the calling thread.
pub(crate) struct Operation {
    pub(super) timing: Option<Timing>,
    _range: Option<nvtx::ThreadRange>,
    _span: tracing::span::EnteredSpan,
}

/// Adds a record to a running profile when dropped.
pub(super) struct Timing(Option<Box<Open>>);

struct Open {
    session: Arc<Session>,
    timer: Timer,
    name: String,
    kind: SpanKind,
    work: Work,
}

impl Engine {
    /// Starts timing every operation, kernel and span by the device's clock. Each then costs a few
    /// microseconds more. A profile keeps the first 100,000.
    ///
    /// ```
    /// # use warpline::*;
    /// # let engine = Engine::builder().build()?;
    /// # let stream = engine.stream()?;
    /// engine.start_profile()?;
    /// ops::sum(&stream, &ops::full(&stream, [1000], 1.0_f32)?, None)?;
    /// let profile = engine.finish_profile().wait()?;
    /// assert!(profile.rows().iter().any(|row| row.name == "sum"));
    /// println!("{profile}");
    /// # Ok::<(), Error>(())
    /// ```
    pub fn start_profile(&self) -> Result<()> {
        let (mark, origin) = self.stream()?.timestamp()?;
        self.0.profiler.start(origin, mark)
    }

    /// Ends the profile, and resolves when the work in it has run. Spans still open are left out.
    pub fn finish_profile(&self) -> Pending<Profile> {
        Pending::new(self, self.0.profiler.finish().and_then(|(marks, read)| Step::after_all(marks, read)))
    }
}

impl Stream {
    /// Starts timing what is enqueued from here on.
    pub fn timer(&self) -> Result<Timer> {
        Ok(Timer { start: self.timestamp()?.1, stream: self.clone() })
    }

    /// Starts a span of the user's own.
    pub fn span(&self, name: &str) -> Span {
        let timing = self.time(name, SpanKind::User, Work::default());
        Span { timing, _range: nvtx::ProcessRange::start(name), _span: tracing::info_span!("span", name) }
    }

    pub(crate) fn operation(&self, name: &'static str, work: Work) -> Operation {
        let (_range, _span) = (nvtx::ThreadRange::push(name), tracing::debug_span!("operation", name).entered());
        Operation { timing: self.time(name, SpanKind::Operation, work), _range, _span }
    }

    pub(super) fn time_kernel(&self, name: &str) -> Option<Timing> {
        self.time(name, SpanKind::Kernel, Work::default())
    }

    fn time(&self, name: &str, kind: SpanKind, work: Work) -> Option<Timing> {
        let session = self.engine().0.profiler.session()?;
        Some(Timing(Some(Box::new(Open { session, timer: self.timer().ok()?, name: name.to_owned(), kind, work }))))
    }

    pub(super) fn timestamp(&self) -> Result<(Mark, Timestamp)> {
        if !self.capabilities().timestamps {
            return Err(Error::Unsupported("this device has no timestamps".into()));
        }
        self.timeline()?.submit(|queue| queue.timestamp())
    }
}

impl Timer {
    /// The device's time from the start to here, including any that it sat idle.
    pub fn stop(self) -> Pending<Duration> {
        let Self { start, stream } = self;
        let step =
            stream.timestamp().and_then(|(mark, end)| Step::after(mark, move || end.since(&start).map(Step::Done)));
        Pending::new(stream.engine(), step)
    }
}

impl Span {
    /// Declares the bytes moved and the arithmetic done, from which the profile gives a rate.
    pub fn with_work(mut self, bytes: u64, flops: u64) -> Self {
        if let Some(Timing(Some(open))) = &mut self.timing {
            open.work = Work { bytes, flops };
        }
        self
    }
}

impl Drop for Timing {
    fn drop(&mut self) {
        let Some(Open { session, timer: Timer { start, stream }, name, kind, work }) = self.0.take().map(|open| *open)
        else {
            return;
        };
        if let Ok((mark, end)) = stream.timestamp() {
            session.add(Record { name, kind, work, stream: (stream.id, stream.name.clone()), start, end }, mark);
        }
    }
}

impl fmt::Debug for Timer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Timer").finish_non_exhaustive()
    }
}

impl fmt::Debug for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Span").finish_non_exhaustive()
    }
}
