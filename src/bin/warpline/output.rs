//! Output files, which appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use parking_lot::Mutex;
use tempfile::NamedTempFile;

/// What a shell reports for Ctrl-C.
const INTERRUPTED: i32 = 130;

/// The temporary file that is being written.
static UNFINISHED: Mutex<Option<PathBuf>> = Mutex::new(None);

pub fn clean_up_on_interrupt() -> Result<()> {
    // A signal that is ignored, as under nohup, stays so.
    #[cfg(unix)]
    // SAFETY: no handler of ours is replaced or run.
    let ignore = |signal| unsafe { libc::signal(signal, libc::SIG_IGN) } == libc::SIG_IGN;
    #[cfg(unix)]
    let ignored: Vec<_> = [libc::SIGINT, libc::SIGHUP].into_iter().filter(|&signal| ignore(signal)).collect();
    ctrlc::set_handler(|| {
        let unfinished = UNFINISHED.lock();
        unfinished.iter().for_each(|path| _ = fs::remove_file(path));
        // SAFETY: it has no condition. A driver's exit handlers would race with the work in flight.
        unsafe { libc::_exit(INTERRUPTED) }
    })?;
    #[cfg(unix)]
    ignored.into_iter().for_each(|signal| _ = ignore(signal));
    Ok(())
}

/// Fails now, before the work, if [`write`] would fail for want of a place.
pub fn check_writable(path: &Path) -> Result<()> {
    let _uninterrupted = UNFINISHED.lock();
    stage(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    replace(path, |file| contents(file)).with_context(|| format!("cannot write {}", path.display()))
}

/// As [`write`], where `contents` can fail for reasons that are not the file's.
pub fn replace<T>(path: &Path, contents: impl FnOnce(&mut (dyn Write + Send)) -> io::Result<T>) -> io::Result<T> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        contents(&mut writer).and_then(|value| writer.flush().map(|()| value))
    };
    let mut unfinished = UNFINISHED.lock();
    let place = stage(path)?;
    *unfinished = place.as_ref().map(|(staged, _)| staged.path().to_owned());
    drop(unfinished);
    match place {
        Some((staged, target)) => fill(staged.as_file()).and_then(|value| Ok(staged.persist(target).map(|_| value)?)),
        None => fill(&File::create(path)?),
    }
}

/// A temporary file, and the path that it will replace. `None` for a pipe or a device.
fn stage(path: &Path) -> io::Result<Option<(NamedTempFile, PathBuf)>> {
    let mut builder = tempfile::Builder::new();
    #[cfg(unix)]
    builder.permissions(std::os::unix::fs::PermissionsExt::from_mode(0o666));
    let target = match fs::metadata(path) {
        Ok(existing) if existing.is_dir() => return Err(io::ErrorKind::IsADirectory.into()),
        Ok(existing) if !existing.is_file() => return Ok(None),
        // A link stays a link, and a private file stays private.
        Ok(existing) => {
            builder.permissions(existing.permissions());
            fs::canonicalize(path)?
        }
        Err(_) => std::path::absolute(path)?,
    };
    // The temporary name in tempfile's own message would only confuse.
    let staged = builder.tempfile_in(target.parent().unwrap_or(&target)).map_err(|error| error.kind())?;
    Ok(Some((staged, target)))
}
