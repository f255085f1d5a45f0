//! Reads on a thread of its own, so that an encoder does not wait while the system copies its input.

use std::io::{self, Read, Write};
use std::sync::mpsc;

const PART_BYTES: usize = 1 << 20;
/// Enough to fill while an encoder uploads a batch and writes another.
const PARTS: usize = 16;

/// Writes all of `input` to `output`.
pub fn copy_reading_ahead(mut input: impl Read + Send + 'static, output: &mut dyn Write) -> io::Result<()> {
    let ((full, waiting), (written, spare)) = (mpsc::sync_channel(PARTS), mpsc::channel());
    // It is not joined, because a failed write must not wait for a silent pipe.
    std::thread::Builder::new().spawn(move || {
        loop {
            let mut part = spare.try_recv().unwrap_or_else(|_| vec![0; PART_BYTES]);
            let read = input.read(&mut part);
            if read.as_ref().is_err_and(|error| error.kind() == io::ErrorKind::Interrupted) {
                continue;
            }
            let is_last = !matches!(read, Ok(1..));
            if full.send((part, read)).is_err() || is_last {
                return;
            }
        }
    })?;
    loop {
        let (part, read) = waiting.recv().map_err(io::Error::other)?;
        let len @ 1.. = read? else { return Ok(()) };
        output.write_all(&part[..len])?;
        let _ = written.send(part);
    }
}
