//! Output files, which appear whole or not at all.

use std::fs::{self, File};
use std::io::{self, BufWriter, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use tempfile::NamedTempFile;

/// Fails now, before the work, if [`write`] would fail for want of a place.
pub fn check_writable(path: &Path) -> Result<()> {
    stage(path).map(drop).with_context(|| format!("cannot write {}", path.display()))
}

pub fn write(path: &Path, contents: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> Result<()> {
    let fill = |file: &File| {
        let mut writer = BufWriter::new(file);
        contents(&mut writer).and_then(|()| writer.flush())
    };
    let attempt = || match stage(path)? {
        Some((staged, target)) => fill(staged.as_file()).and_then(|()| Ok(staged.persist(target).map(drop)?)),
        None => fill(&File::create(path)?),
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))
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
