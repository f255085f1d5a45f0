//! A temporary file that will take an output's place, and leave it the owner and mode that `cp` would.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Seek};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

pub const TEMPORARY_PREFIX: &str = ".warpline-";
/// As many symbolic links as Linux follows.
const MAX_LINKS: usize = 40;

pub struct Staged {
    pub file: NamedTempFile,
    pub target: PathBuf,
    /// Whether the contents are copied into the target, because a rename is not allowed or would change its owner.
    pub is_copied: bool,
}

impl Staged {
    /// `None` for a pipe or a device, which is written directly.
    pub fn new(path: &Path) -> io::Result<Option<Self>> {
        let existing = match fs::metadata(path) {
            Ok(existing) if existing.is_dir() => return Err(ErrorKind::IsADirectory.into()),
            Ok(existing) if !existing.is_file() => return Ok(None),
            Ok(existing) => Some(existing),
            Err(error) if error.kind() == ErrorKind::NotFound => None,
            Err(error) => return Err(error),
        };
        let target = resolve(path)?;
        let Some(existing) = existing else {
            return Ok(Some(Self { file: beside(&target, 0o666)?, target, is_copied: false }));
        };
        // A rename asks only the folder for permission, so the file is asked here.
        File::options().write(true).open(&target)?;
        let (file, is_copied) = match beside(&target, 0o600) {
            Ok(file) => {
                let is_copied = take_owner_and_mode(file.as_file(), &existing).is_err();
                (file, is_copied)
            }
            Err(error) if error.kind() == ErrorKind::PermissionDenied => (NamedTempFile::new()?, true),
            Err(error) => return Err(error),
        };
        Ok(Some(Self { file, target, is_copied }))
    }

    pub fn commit(mut self) -> io::Result<()> {
        if !self.is_copied {
            return Ok(self.file.persist(self.target).map(drop)?);
        }
        let mut target = File::options().write(true).truncate(true).open(self.target)?;
        // Only the owner can clear setuid. For anyone else, the system does so at the first write.
        let _ = take_owner_and_mode(&target, &target.metadata()?);
        self.file.rewind()?;
        io::copy(self.file.as_file_mut(), &mut target).map(drop)
    }
}

/// The file that a write to `path` would reach, whether or not it exists. A link thus stays a link.
pub fn resolve(path: &Path) -> io::Result<PathBuf> {
    let mut path = std::path::absolute(path)?;
    for _ in 0..MAX_LINKS {
        let Ok(next) = fs::read_link(&path) else { break };
        path.pop();
        path.push(next);
    }
    let names_folder = path.to_string_lossy().ends_with(std::path::is_separator);
    match path.parent().zip(path.file_name()) {
        Some((folder, name)) if !names_folder => Ok(fs::canonicalize(folder)?.join(name)),
        _ => Err(ErrorKind::IsADirectory.into()),
    }
}

/// A new file in the target's folder. The umask narrows its `mode`.
fn beside(target: &Path, #[cfg_attr(not(unix), expect(unused_variables))] mode: u32) -> io::Result<NamedTempFile> {
    let mut options = File::options();
    #[cfg(unix)]
    std::os::unix::fs::OpenOptionsExt::mode(&mut options, mode);
    // tempfile's own way to open it would put the temporary name in the system's error, which would only confuse.
    let create = |path: &Path| options.read(true).write(true).create_new(true).open(path);
    tempfile::Builder::new().prefix(TEMPORARY_PREFIX).make_in(target.parent().unwrap_or(target), create)
}

/// Leaves out setuid and setgid, which were granted to other contents.
#[cfg(unix)]
fn take_owner_and_mode(file: &File, old: &Metadata) -> io::Result<()> {
    use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};

    let new = file.metadata()?;
    if (new.uid(), new.gid()) != (old.uid(), old.gid()) {
        fchown(file, Some(old.uid()), Some(old.gid()))?;
    }
    file.set_permissions(PermissionsExt::from_mode(old.mode() & 0o777))
}

/// A file takes its folder's access list.
#[cfg(not(unix))]
fn take_owner_and_mode(_: &File, _: &Metadata) -> io::Result<()> {
    Ok(())
}
