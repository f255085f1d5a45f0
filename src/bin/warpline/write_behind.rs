//! Writes on a thread of its own. A file takes as long to write as a stream takes to do all the rest.

use std::io::{self, Write};
use std::sync::mpsc::{self, Receiver, SyncSender};

const PART_BYTES: usize = 1 << 20;
/// Enough to last while a stream makes its next batch.
const PARTS: usize = 32;

/// Gives `produce` a writer that runs ahead of `output`, and returns once `output` has it all, flushed.
pub fn write_behind<T>(
    mut output: impl Write + Send,
    produce: impl FnOnce(&mut dyn Write) -> io::Result<T>,
) -> io::Result<T> {
    let ((full, waiting), (written, spare)) = (mpsc::sync_channel::<Vec<u8>>(PARTS), mpsc::channel());
    std::thread::scope(|scope| {
        let writer = std::thread::Builder::new().spawn_scoped(scope, move || {
            for part in waiting {
                output.write_all(&part)?;
                let _ = written.send(part);
            }
            output.flush()
        })?;
        let produced = produce(&mut Queue { full, spare });
        // If both failed, the writer knows the cause.
        writer.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)).and(produced)
    })
}

struct Queue {
    full: SyncSender<Vec<u8>>,
    spare: Receiver<Vec<u8>>,
}

impl Write for Queue {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let (mut part, len) = (self.spare.try_recv().unwrap_or_default(), bytes.len().min(PART_BYTES));
        bytes[..len].clone_into(&mut part);
        self.full.send(part).map(|()| len).map_err(|_| io::ErrorKind::BrokenPipe.into())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
