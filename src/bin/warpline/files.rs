//! The files that a command names, checked against each other before any work is done.

use std::fs::{self, File};
use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use same_file::Handle;

use crate::output;

/// The suffixes that promise a format. Any other, such as `.out` or `.bin`, promises nothing.
const FORMAT_SUFFIXES: &str = "7z arrow br bz2 csv feather gdeflate gz h5 hdf5 json jsonl lz4 mat ndjson npy npz \
                               parquet pkl pt safetensors tar tgz tsv txt wav wla xlsx xz zip zst";

pub fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// In lower case, and empty if there is none.
pub fn suffix(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

pub struct Files {
    pub inputs: Vec<PathBuf>,
    pub outputs: Vec<Output>,
}

pub struct Output {
    /// How a message names it.
    name: String,
    path: PathBuf,
    /// The usual suffix of what is written, if that is known.
    format: Option<&'static str>,
    may_be_input: bool,
}

impl Output {
    pub fn new(flag: &str, path: &Path, format: Option<&'static str>) -> Self {
        Self { name: format!("{flag} {}", path.display()), path: path.into(), format, may_be_input: false }
    }

    /// What a command prints.
    pub fn printed() -> Self {
        Self { name: "standard output".into(), path: "-".into(), format: None, may_be_input: false }
    }

    /// For a command that can update a file in place.
    pub fn may_be_input(self) -> Self {
        Self { may_be_input: true, ..self }
    }

    fn check(&self, notes: &mut Vec<String>) -> Result<Option<Identity>> {
        if is_standard(&self.path) {
            let is_binary = self.format.is_some_and(|format| format != "json");
            ensure!(!is_binary || !io::stdout().is_terminal(), "binary data is not written to a terminal");
            return Ok(Some(Identity::of_stream(Handle::stdout()).unwrap_or(Identity::StandardOutput)));
        }
        let promised = suffix(&self.path);
        if let Some(format) = self.format.filter(|&format| format != promised)
            && FORMAT_SUFFIXES.split(' ').any(|known| known == promised)
        {
            notes.push(format!("{} is in the .{format} format, not .{promised} as its name says", self.path.display()));
        }
        output::check_writable(&self.path)?;
        Ok(Identity::of_output(&self.path)?)
    }
}

impl Files {
    /// Refuses an output that cannot be written, or that would destroy an input or another output.
    pub fn check(&self, notes: &mut Vec<String>) -> Result<()> {
        let mut earlier: Vec<(&Output, Identity)> = Vec::new();
        for output in &self.outputs {
            let checked = output.check(notes).with_context(|| format!("cannot write {}", output.path.display()))?;
            let Some(identity) = checked else { continue };
            // An identity holds its file open, and there can be more inputs than a process may keep open.
            for path in &self.inputs {
                let is_safe = output.may_be_input || Identity::of_input(path).is_none_or(|input| input != identity);
                ensure!(is_safe, "the input {} is also the output ({})", path.display(), output.name);
            }
            for (other, taken) in &earlier {
                ensure!(*taken != identity, "{} and {} are the same file", other.name, output.name);
            }
            earlier.push((output, identity));
        }
        Ok(())
    }
}

/// Equal for two names of one file, through hard and symbolic links. A pipe or a device holds nothing to destroy,
/// and has none.
#[derive(PartialEq)]
enum Identity {
    Existing(Handle),
    New(PathBuf),
    StandardOutput,
}

impl Identity {
    /// A shell may have redirected the stream to a file.
    fn of_stream(stream: io::Result<Handle>) -> Option<Self> {
        stream.ok().filter(|stream| stream.as_file().metadata().is_ok_and(|about| about.is_file())).map(Self::Existing)
    }

    /// An input that cannot be opened is reported when it is read.
    fn of_input(path: &Path) -> Option<Self> {
        if is_standard(path) {
            return Self::of_stream(Handle::stdin());
        }
        path.is_file().then(|| Handle::from_path(path).ok())?.map(Self::Existing)
    }

    fn of_output(path: &Path) -> io::Result<Option<Self>> {
        Ok(match fs::metadata(path) {
            Ok(about) if !about.is_file() => None,
            Ok(_) => Some(Self::Existing(Handle::from_file(File::options().write(true).open(path)?)?)),
            Err(_) => {
                let mut target = output::resolve(path)?;
                // Their usual file systems ignore case.
                if cfg!(any(windows, target_os = "macos")) {
                    target.as_mut_os_string().make_ascii_lowercase();
                }
                Some(Self::New(target))
            }
        })
    }
}
