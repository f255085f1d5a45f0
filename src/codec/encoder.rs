//! Compression as a `Write` stream.

use std::collections::VecDeque;
use std::fmt;
use std::io::{self, BufWriter, Write};

use super::container::{Format, Framer};
use super::progress::{Counted, Failure, Progress};
use super::{BATCHES_IN_FLIGHT, Chunk, Compressed, TILE_BYTES, batch_bytes, compress};
use crate::{Engine, Pending};

const WRITE_BYTES: usize = 1 << 20;

/// Compresses what is written to it. The device works on earlier batches while the caller gives the next.
///
/// Its calls block. The output is whole only after [`finish`](Self::finish).
///
/// ```
/// # use warpline::*;
/// # let engine = Engine::builder().build()?;
/// use std::io::{self, Write};
///
/// let mut encoder = codec::Encoder::new(&engine, codec::Format::Archive, Vec::new())?;
/// encoder.write_all(b"to and fro, to and fro")?;
/// let stored = encoder.finish()?;
/// assert_eq!(io::read_to_string(codec::Decoder::new(&engine, &stored[..], 1 << 20)?)?, "to and fro, to and fro");
/// # Ok::<(), std::io::Error>(())
/// ```
pub struct Encoder<W: Write> {
    engine: Engine,
    format: Format,
    framer: Box<dyn Framer + Send + Sync>,
    output: BufWriter<Counted<W>>,
    accepted: u64,
    filling: Vec<u8>,
    /// The last batch that was written, for its memory.
    written: Vec<u8>,
    in_flight: VecDeque<Batch>,
    failure: Failure,
}

struct Batch {
    plain: Vec<u8>,
    stored: Pending<(Vec<u8>, Vec<Chunk>)>,
}

impl<W: Write> Encoder<W> {
    /// An encoder that writes `format` to `output`.
    pub fn new(engine: &Engine, format: Format, output: W) -> io::Result<Self> {
        let mut output = BufWriter::with_capacity(WRITE_BYTES, Counted(output, Progress::default()));
        Ok(Self {
            engine: engine.clone(),
            format,
            framer: format.begin(&mut output)?,
            output,
            accepted: 0,
            filling: Vec::new(),
            written: Vec::new(),
            in_flight: VecDeque::new(),
            failure: Failure::default(),
        })
    }

    /// A handle that watches or cancels this encoder.
    pub fn progress(&self) -> Progress {
        self.output.get_ref().1.clone()
    }

    /// Writes the rest, ends the format, and hands the flushed output back.
    pub fn finish(mut self) -> io::Result<W> {
        self.guarded(|encoder| encoder.drain(encoder.filling.len()))?;
        self.framer.end(&mut self.output)?;
        self.output.flush()?;
        Ok(self.output.into_inner()?.0)
    }

    fn guarded<T>(&mut self, step: impl FnOnce(&mut Self) -> io::Result<T>) -> io::Result<T> {
        self.failure.check()?;
        let result = self.output.get_ref().1.check().and_then(|()| step(self));
        self.failure.note(result)
    }

    fn accept(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.format.check_fits(self.accepted + bytes.len() as u64)?;
        let full = batch_bytes(self.engine.capabilities());
        let taken = bytes.len().min(full - self.filling.len());
        self.filling.extend_from_slice(&bytes[..taken]);
        self.accepted += taken as u64;
        if self.filling.len() == full {
            self.submit(full)?;
        }
        Ok(taken)
    }

    /// Sends the first `len` waiting bytes to the device.
    fn submit(&mut self, len: usize) -> io::Result<()> {
        // With a stream of its own, a batch's download does not wait behind later batches.
        let (stream, used) = (self.engine.stream()?, std::mem::take(&mut self.written));
        let compressed = compress(&stream, self.format.codec(), &stream.upload(&self.filling[..len], [len])?);
        let stored = compressed.and_then(move |Compressed { bytes, chunks }| {
            Ok(stream.download_over(&bytes, used).then(|bytes| Ok((bytes, chunks))))
        });
        let mut next = if self.in_flight.len() + 1 < BATCHES_IN_FLIGHT { Vec::new() } else { self.write_oldest()? };
        next.clear();
        next.extend_from_slice(&self.filling[len..]);
        self.in_flight.push_back(Batch { plain: std::mem::replace(&mut self.filling, next), stored });
        Ok(())
    }

    /// Gives the batch's buffer back.
    fn write_oldest(&mut self) -> io::Result<Vec<u8>> {
        let Some(Batch { plain, stored }) = self.in_flight.pop_front() else { return Ok(Vec::new()) };
        let (stored, chunks) = stored.wait()?;
        for chunk in chunks {
            let plain = &plain[chunk.plain];
            self.framer.tile(&mut self.output, plain, &stored[chunk.stored])?;
            self.output.get_ref().1.add_plain(plain.len(), false);
        }
        self.written = stored;
        Ok(plain)
    }

    fn drain(&mut self, len: usize) -> io::Result<()> {
        if len > 0 {
            self.submit(len)?;
        }
        (0..self.in_flight.len()).try_for_each(|_| self.write_oldest().map(drop))
    }
}

impl<W: Write> Write for Encoder<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.guarded(|encoder| encoder.accept(bytes))
    }

    /// Writes all the whole tiles so far. A tile stream's header comes first, so it must wait for the end.
    fn flush(&mut self) -> io::Result<()> {
        self.guarded(|encoder| {
            encoder.drain(encoder.filling.len() / TILE_BYTES * TILE_BYTES)?;
            encoder.output.flush()
        })
    }
}

impl<W: Write> fmt::Debug for Encoder<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").field("format", &self.format).finish_non_exhaustive()
    }
}
