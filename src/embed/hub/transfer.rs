//! One file's download: resumed after each break, and checked before it enters the cache.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};

use sha1::Sha1;
use sha2::{Digest, Sha256};

use super::client::{Client, Metadata};
use super::retry::{Backoff, Failure};

pub struct Transfer<'a> {
    pub client: &'a Client,
    pub commit: &'a str,
    pub name: &'a str,
    /// Takes the bytes so far, and the size if that is known.
    pub progress: &'a mut dyn FnMut(u64, Option<u64>),
}

impl Transfer<'_> {
    /// Completes `file`, which may hold the start that an earlier download left.
    pub fn complete(&mut self, file: &mut File) -> Result<(), Failure> {
        let mut backoff = Backoff::default();
        let Metadata { mut size, hash } = loop {
            match self.client.metadata(self.commit, self.name) {
                Ok(metadata) => break metadata,
                Err(failure) => backoff.pause_after(failure)?,
            }
        };
        let Some(hash) = hash else {
            // With no hash, the bytes of an earlier attempt could not be checked.
            file.set_len(0).map_err(Failure::Disk)?;
            return self.receive_all(file, &mut size);
        };
        // The second try starts from nothing, and so mends a damaged leftover too.
        for _ in 0..2 {
            self.receive_all(file, &mut size)?;
            if has_hash(file, &hash).map_err(Failure::Disk)? {
                return Ok(());
            }
            file.set_len(0).map_err(Failure::Disk)?;
        }
        Err(Failure::Body(format!("it arrived twice without the hash {hash} that the hub gives for it")))
    }

    fn receive_all(&mut self, file: &mut File, size: &mut Option<u64>) -> Result<(), Failure> {
        let (mut backoff, mut furthest) = (Backoff::default(), 0);
        while let Err(failure) = self.receive_rest(file, size) {
            // A download that gets further each time may break any number of times.
            let reached = file.metadata().map_err(Failure::Disk)?.len();
            if reached > furthest {
                (backoff, furthest) = (Backoff::default(), reached);
            }
            backoff.pause_after(failure)?;
        }
        Ok(())
    }

    fn receive_rest(&mut self, file: &mut File, size: &mut Option<u64>) -> Result<(), Failure> {
        let held = file.metadata().map_err(Failure::Disk)?.len();
        let mut part = self.client.open(self.commit, self.name, held)?;
        *size = size.or(part.size);
        let mut done = part.start;
        file.set_len(done).and_then(|()| file.seek(SeekFrom::End(0))).map_err(Failure::Disk)?;

        let mut buffer = vec![0; 128 << 10];
        while let count @ 1.. = part.body.read(&mut buffer).map_err(ureq::Error::from)? {
            done += count as u64;
            if let Some(size) = size.filter(|&size| done > size) {
                file.set_len(0).map_err(Failure::Disk)?;
                return Err(Failure::Body(format!("the hub sent more than its {size} bytes")));
            }
            file.write_all(&buffer[..count]).map_err(Failure::Disk)?;
            (self.progress)(done, *size);
        }
        match *size {
            Some(size) if done != size => Err(Failure::Body(format!("the hub sent {done} of its {size} bytes"))),
            _ => Ok(()),
        }
    }
}

/// The hub gives a large file's plain hash, and Git's object id for a small one, which hashes a header first.
fn has_hash(file: &mut File, hash: &str) -> io::Result<bool> {
    let hex_digest = if hash.len() == 40 { hex_digest::<Sha1> } else { hex_digest::<Sha256> };
    let git_header = format!("blob {}\0", file.metadata()?.len());
    Ok(hex_digest("", file)? == hash || hex_digest(&git_header, file)? == hash)
}

fn hex_digest<D: Digest + Write>(header: &str, file: &mut File) -> io::Result<String> {
    let mut hasher = D::new_with_prefix(header);
    file.rewind()?;
    io::copy(file, &mut hasher)?;
    Ok(hasher.finalize().iter().map(|byte| format!("{byte:02x}")).collect())
}
