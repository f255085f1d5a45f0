//! A source file with the files that it includes.

use std::fs;
use std::path::{Path, PathBuf};

use super::{Result, at, watch};

/// A kernel's file, then each file that it reaches through `#include "..."`, once.
pub struct Source {
    pub files: Vec<(PathBuf, String)>,
}

impl Source {
    pub fn read(path: &Path) -> Result<Self> {
        let mut source = Self { files: Vec::new() };
        source.add(path, &mut Vec::new())?;
        Ok(source)
    }

    pub fn path(&self) -> &Path {
        &self.files[0].0
    }

    pub fn text(&self) -> &str {
        &self.files[0].1
    }

    fn add(&mut self, path: &Path, seen: &mut Vec<PathBuf>) -> Result<()> {
        let identity = path.canonicalize().map_err(at(path))?;
        if seen.contains(&identity) {
            return Ok(());
        }
        seen.push(identity);
        watch(path);
        // A checkout with Windows line ends must still match the PTX cache.
        let text = fs::read_to_string(path).map_err(at(path))?.trim_start_matches('\u{feff}').replace("\r\n", "\n");
        let includes: Vec<PathBuf> = text.lines().filter_map(included).map(|name| path.with_file_name(name)).collect();
        self.files.push((path.to_owned(), text));
        // CUDA code may name the toolkit's own headers in quotes too; nvcc finds those.
        let is_wgsl = path.extension().is_some_and(|extension| extension == "wgsl");
        includes.iter().filter(|include| is_wgsl || include.exists()).try_for_each(|include| self.add(include, seen))
    }
}

/// The file that `line` includes, if it is an `#include "..."`.
pub fn included(line: &str) -> Option<&str> {
    line.trim_start().strip_prefix("#include")?.trim_start().strip_prefix('"')?.split('"').next()
}
