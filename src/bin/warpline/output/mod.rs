//! Output files. A command's files appear together when it has succeeded, and not at all if it fails.

mod interrupt;
mod staged;

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;

use anyhow::{Context, Result};
use interrupt::UNFINISHED;
pub use interrupt::{abandon, clean_up_on_interrupt, on_interrupt};
use staged::Staged;
pub use staged::{TEMPORARY_PREFIX, resolve};

use crate::files::is_standard;

/// Fails now, before the work, if [`Outputs::write`] would fail for want of a place or of permission.
pub fn check_writable(path: &Path) -> io::Result<()> {
    let _uninterrupted = UNFINISHED.lock();
    Staged::new(path).map(drop)
}

/// What a command has written. Dropping it discards the files.
#[derive(Default)]
pub struct Outputs(Vec<Staged>);

impl Outputs {
    /// Standard output, a pipe or a device gets the contents at once. A file waits for [`Self::commit`].
    pub fn write<T>(
        &mut self,
        path: &Path,
        contents: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<T>,
    ) -> io::Result<T> {
        let fill = |sink: &mut (dyn Write + Send)| {
            let mut writer = BufWriter::new(sink);
            contents(&mut writer).and_then(|value| writer.flush().map(|()| value))
        };
        if is_standard(path) {
            return fill(&mut io::stdout());
        }
        let mut unfinished = UNFINISHED.lock();
        let staged = Staged::new(path)?;
        unfinished.extend(staged.iter().map(|staged| staged.file.path().to_owned()));
        drop(unfinished);
        let Some(mut staged) = staged else { return fill(&mut File::create(path)?) };
        let value = fill(staged.file.as_file_mut())?;
        self.0.push(staged);
        Ok(value)
    }

    /// As [`Self::commit`], and a file that has its name is whole even after a power cut.
    pub fn commit_durably(self) -> Result<()> {
        for staged in &self.0 {
            staged.file.as_file().sync_data().with_context(|| format!("cannot write {}", staged.target.display()))?;
        }
        self.commit()
    }

    pub fn commit(mut self) -> Result<()> {
        let _uninterrupted = UNFINISHED.lock();
        // A copy can run out of space and a rename cannot, so the copies go first.
        self.0.sort_by_key(|staged| !staged.is_copied);
        self.0.into_iter().try_for_each(|staged| {
            let context = format!("cannot write {}", staged.target.display());
            staged.commit().context(context)
        })
    }
}
