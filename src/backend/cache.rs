//! The optional folder of compiled kernels. Whatever goes wrong here is only a miss.
//!
//! An entry is named by the SHA-256 of its key. It holds the SHA-256 of key and payload, then the
//! payload, so a damaged or renamed file never reaches a driver.

use std::io::Write;
use std::path::{Path, PathBuf};
use std::{fs, io};

use sha2::{Digest, Sha256};

/// Far above any real entry; it keeps a foreign file from being read whole.
const MAX_ENTRY_BYTES: u64 = 256 << 20;

pub struct CacheEntry {
    folder: PathBuf,
    key: Sha256,
}

impl CacheEntry {
    pub fn new(folder: &Path, key: &[&str]) -> Self {
        let key = key.iter().fold(Sha256::new(), |hash, part| hash.chain_update(part).chain_update([0]));
        Self { folder: folder.to_owned(), key }
    }

    fn path(&self) -> PathBuf {
        self.folder.join(format!("{:x}.bin", self.key.clone().finalize()))
    }

    pub fn read(&self) -> Option<Vec<u8>> {
        let path = self.path();
        fs::metadata(&path).ok().filter(|file| file.is_file() && file.len() <= MAX_ENTRY_BYTES)?;
        let contents = fs::read(path).ok()?;
        let (checksum, payload) = contents.split_at_checked(Sha256::output_size())?;
        (self.key.clone().chain_update(payload).finalize()[..] == *checksum).then(|| payload.to_vec())
    }

    pub fn write(&self, payload: &[u8]) {
        let attempt = || -> io::Result<()> {
            fs::create_dir_all(&self.folder)?;
            // Renamed into place, so another process sees a whole entry or none.
            let mut file = tempfile::NamedTempFile::new_in(&self.folder)?;
            file.write_all(&self.key.clone().chain_update(payload).finalize())?;
            file.write_all(payload)?;
            file.persist(self.path())?;
            Ok(())
        };
        if let Err(error) = attempt() {
            tracing::warn!(folder = %self.folder.display(), %error, "cannot write to the kernel cache");
        }
    }
}
