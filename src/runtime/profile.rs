//! A finished profile, as a table and as a trace.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;
use std::{fmt, io};

use serde_json::json;

/// What a stretch of a profile measures. The three nest, so their times overlap.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[non_exhaustive]
pub enum SpanKind {
    /// A [`Span`](crate::Span).
    User,
    /// An operation or a transfer.
    Operation,
    /// One launch.
    Kernel,
}

impl fmt::Display for SpanKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

/// Each input read once and each output written once, and the arithmetic where that is the limit.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub bytes: u64,
    pub flops: u64,
}

impl Work {
    pub fn bytes(bytes: usize) -> Self {
        Self { bytes: bytes as u64, flops: 0 }
    }
}

#[derive(Debug)]
pub(super) struct Entry {
    pub name: String,
    pub kind: SpanKind,
    pub work: Work,
    pub stream: (u64, Option<Arc<str>>),
    pub start: Duration,
    pub duration: Duration,
}

/// Device times, from [`Engine::finish_profile`](crate::Engine::finish_profile). Displays as a table.
#[derive(Debug)]
pub struct Profile {
    pub(super) entries: Vec<Entry>,
    pub(super) truncated: bool,
}

/// The totals for one name in a [`Profile`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct ProfileRow {
    /// The span's, operation's or kernel's name.
    pub name: String,
    /// Which of those it is.
    pub kind: SpanKind,
    /// How often it ran.
    pub calls: u64,
    /// Its time on the device.
    pub time: Duration,
    /// The bytes that it had to move, where known.
    pub bytes: u64,
    /// The arithmetic that it had to do, where known.
    pub flops: u64,
}

impl Profile {
    /// The totals by kind, and within a kind longest first.
    pub fn rows(&self) -> Vec<ProfileRow> {
        let mut rows = BTreeMap::new();
        for Entry { name, kind, work, duration, .. } in &self.entries {
            let empty =
                || ProfileRow { name: name.clone(), kind: *kind, calls: 0, time: Duration::ZERO, bytes: 0, flops: 0 };
            let row = rows.entry((kind, name)).or_insert_with(empty);
            row.calls += 1;
            row.time += *duration;
            (row.bytes, row.flops) = (row.bytes.saturating_add(work.bytes), row.flops.saturating_add(work.flops));
        }
        let mut rows: Vec<ProfileRow> = rows.into_values().collect();
        rows.sort_by_key(|row| (row.kind, std::cmp::Reverse(row.time)));
        rows
    }

    /// Writes Chrome's JSON trace format, which Perfetto opens, with a track for each stream.
    pub fn write_trace(&self, writer: impl io::Write) -> io::Result<()> {
        let streams: BTreeMap<_, _> = self.entries.iter().map(|entry| (entry.stream.0, &entry.stream.1)).collect();
        let tracks = streams.into_iter().map(|(id, name)| {
            let name = name.as_deref().map_or_else(|| format!("stream {id}"), str::to_owned);
            json!({"ph": "M", "name": "thread_name", "pid": 1, "tid": id, "args": {"name": name}})
        });
        let micros = |time: Duration| time.as_nanos() as f64 / 1e3;
        // Entries are in the order that they ended; reversed, a span precedes those within it.
        let slices = self.entries.iter().rev().map(|Entry { name, kind, work, stream, start, duration }| {
            json!({
                "ph": "X", "name": name, "cat": kind.to_string(), "pid": 1, "tid": stream.0,
                "ts": micros(*start), "dur": micros(*duration), "args": {"bytes": work.bytes, "flops": work.flops},
            })
        });
        Ok(serde_json::to_writer(writer, &json!({"traceEvents": tracks.chain(slices).collect::<Vec<_>>()}))?)
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{:<9} {:>7} {:>12} {:>16}  name", "kind", "calls", "ms", "rate")?;
        for ProfileRow { name, kind, calls, time, bytes, flops } in self.rows() {
            let seconds = time.as_secs_f64();
            let rate = match (flops, bytes) {
                _ if time.is_zero() => String::new(),
                (1.., _) => format!("{:.3} TFLOP/s", flops as f64 / seconds / 1e12),
                (_, 1..) => format!("{:.1} GB/s", bytes as f64 / seconds / 1e9),
                _ => String::new(),
            };
            // A user's name must not break the table's lines, or command the terminal.
            let name: String = name
                .chars()
                .map(|c| if c.is_control() { c.escape_default().collect() } else { String::from(c) })
                .collect();
            writeln!(f, "{kind:<9} {calls:>7} {:>12.3} {rate:>16}  {name}", seconds * 1e3)?;
        }
        if self.truncated { writeln!(f, "The profile filled up; later work is missing.") } else { Ok(()) }
    }
}
