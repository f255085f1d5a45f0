//! Compression as a `Write` stream.

use std::io::{self, BufWriter, Write};
use std::{fmt, mem};

use super::container::{Format, Framer};
use super::pipeline::Pipeline;
use super::progress::{Counted, Failure, Progress};
use super::{Compressed, TILE_BYTES, compress, stream_tiles};
use crate::Engine;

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
    output: BufWriter<Counted<W>>,
    accepted: u64,
    filling: Batch,
    in_flight: Pipeline<Box<dyn Framer + Send + Sync>, Batch>,
    failure: Failure,
}

/// A written batch is filled again, because new memory's page faults cost more than copying to it.
#[derive(Default)]
struct Batch {
    plain: Vec<u8>,
    /// Its compressed tiles, as the device made them.
    coded: Vec<u8>,
    /// Its part of the output.
    framed: Vec<u8>,
}

impl<W: Write> Encoder<W> {
    /// An encoder that writes `format` to `output`.
    pub fn new(engine: &Engine, format: Format, output: W) -> io::Result<Self> {
        let mut output = BufWriter::with_capacity(WRITE_BYTES, Counted(output, Progress::default()));
        let framer = format.begin(&mut output)?;
        Ok(Self {
            engine: engine.clone(),
            format,
            output,
            accepted: 0,
            filling: Batch::default(),
            in_flight: Pipeline::new(engine, framer),
            failure: Failure::default(),
        })
    }

    /// A handle that watches or cancels this encoder.
    pub fn progress(&self) -> Progress {
        self.output.get_ref().1.clone()
    }

    /// Writes the rest, ends the format, and hands the flushed output back.
    pub fn finish(mut self) -> io::Result<W> {
        self.guarded(|encoder| encoder.drain(encoder.filling.plain.len()))?;
        self.in_flight.finish()?.end(&mut self.output)?;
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
        let full = stream_tiles(self.engine.capabilities()) * TILE_BYTES;
        let taken = bytes.len().min(full - self.filling.plain.len());
        self.filling.plain.extend_from_slice(&bytes[..taken]);
        self.accepted += taken as u64;
        if self.filling.plain.len() == full {
            self.submit(full)?;
        }
        Ok(taken)
    }

    /// Sends the first `len` waiting bytes to the device.
    fn submit(&mut self, len: usize) -> io::Result<()> {
        // With a stream of its own, a batch's download does not wait behind later batches.
        let (stream, mut batch) = (self.engine.stream()?, mem::take(&mut self.filling));
        let rest = batch.plain.split_off(len);
        let compressed = compress(&stream, self.format.codec(), &stream.upload(&batch.plain, [len])?);
        let fetch = move || {
            let Compressed { bytes, chunks } = compressed.wait()?;
            batch.coded = stream.download_over(&bytes, mem::take(&mut batch.coded)).wait()?;
            Ok((batch, chunks))
        };
        self.in_flight.push(fetch, |framer, (mut batch, chunks)| {
            for chunk in chunks {
                framer.tile(&mut batch.framed, &batch.plain[chunk.plain], &batch.coded[chunk.stored])?;
            }
            Ok(batch)
        })?;
        if self.in_flight.is_full() {
            self.filling = self.write_oldest()?.unwrap_or_default();
        }
        self.filling.plain.extend(rest);
        Ok(())
    }

    /// Gives the batch back, emptied.
    fn write_oldest(&mut self) -> io::Result<Option<Batch>> {
        let Some(mut batch) = self.in_flight.pop()? else { return Ok(None) };
        self.output.write_all(&batch.framed)?;
        self.output.get_ref().1.add_plain(batch.plain.len(), false);
        batch.plain.clear();
        batch.framed.clear();
        Ok(Some(batch))
    }

    fn drain(&mut self, len: usize) -> io::Result<()> {
        if len > 0 {
            self.submit(len)?;
        }
        while self.write_oldest()?.is_some() {}
        Ok(())
    }
}

impl<W: Write> Write for Encoder<W> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.guarded(|encoder| encoder.accept(bytes))
    }

    /// Writes all the whole tiles so far. A tile stream's header comes first, so it must wait for the end.
    fn flush(&mut self) -> io::Result<()> {
        self.guarded(|encoder| {
            encoder.drain(encoder.filling.plain.len() / TILE_BYTES * TILE_BYTES)?;
            encoder.output.flush()
        })
    }
}

impl<W: Write> fmt::Debug for Encoder<W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Encoder").field("format", &self.format).finish_non_exhaustive()
    }
}
