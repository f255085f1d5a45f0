//! How far a stream has come, and whether it may go on.

use std::io::{self, Read, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use crate::Error;

/// Watches or cancels an [`Encoder`](super::Encoder) or a [`Decoder`](super::Decoder), from any thread.
#[derive(Clone, Debug, Default)]
pub struct Progress(Arc<Counts>);

#[derive(Debug, Default)]
struct Counts {
    plain: AtomicU64,
    stored: AtomicU64,
    on_host: AtomicU64,
    is_cancelled: AtomicBool,
}

impl Progress {
    /// The original bytes that have been compressed or decompressed.
    pub fn plain_bytes(&self) -> u64 {
        self.0.plain.load(Relaxed)
    }

    /// The compressed bytes that have been written or read.
    pub fn stored_bytes(&self) -> u64 {
        self.0.stored.load(Relaxed)
    }

    /// Those of the plain bytes that the host decoded, because they were in linked LZ4 blocks.
    pub fn host_decoded_bytes(&self) -> u64 {
        self.0.on_host.load(Relaxed)
    }

    /// Makes the stream's next call fail with [`Error::Cancelled`].
    pub fn cancel(&self) {
        self.0.is_cancelled.store(true, Relaxed);
    }

    pub(super) fn check(&self) -> io::Result<()> {
        if self.0.is_cancelled.load(Relaxed) { Err(Error::Cancelled.into()) } else { Ok(()) }
    }

    pub(super) fn add_plain(&self, bytes: usize, is_host_decoded: bool) {
        self.0.plain.fetch_add(bytes as u64, Relaxed);
        self.0.on_host.fetch_add(if is_host_decoded { bytes as u64 } else { 0 }, Relaxed);
    }
}

/// The compressed side of a stream.
pub struct Counted<T>(pub T, pub Progress);

impl<T> Counted<T> {
    fn count(&mut self, transfer: impl FnOnce(&mut T) -> io::Result<usize>) -> io::Result<usize> {
        self.1.check()?;
        transfer(&mut self.0).inspect(|&bytes| _ = self.1.0.stored.fetch_add(bytes as u64, Relaxed))
    }
}

impl<R: Read> Read for Counted<R> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        self.count(|reader| reader.read(bytes))
    }
}

impl<W: Write> Write for Counted<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.count(|writer| writer.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

/// A stream's first failure. It repeats, so that a stream with a gap never ends as if it were whole.
#[derive(Default)]
pub struct Failure(Option<io::Error>);

impl Failure {
    pub fn check(&self) -> io::Result<()> {
        self.0.as_ref().map_or(Ok(()), |error| Err(copy(error)))
    }

    pub fn note<T>(&mut self, result: io::Result<T>) -> io::Result<T> {
        result.inspect_err(|error| self.0 = Some(copy(error)))
    }
}

fn copy(error: &io::Error) -> io::Error {
    match error.get_ref().and_then(|inner| inner.downcast_ref::<Error>()) {
        Some(ours) => ours.clone().into(),
        // A caller would retry that kind for ever.
        None if error.kind() == io::ErrorKind::Interrupted => io::Error::other(error.to_string()),
        None => io::Error::new(error.kind(), error.to_string()),
    }
}
