//! Messages on standard error. A command's result does not depend on whether anyone reads them.

use std::fmt::Display;
use std::io::{self, Write};
use std::path::Path;

use anyhow::{Context, Result};

/// `eprintln!` would panic on a closed pipe or a full disk.
pub fn line(text: impl Display) {
    let _ = writeln!(io::stderr(), "{text}");
}

pub fn warning(text: &str) {
    line(format_args!("warning: {}", one_line(text)));
}

pub fn error(error: &anyhow::Error) {
    line(format_args!("error: {}", one_line(&format!("{error:#}"))));
}

/// File names and drivers' messages can hold line breaks and terminal controls.
fn one_line(text: &str) -> String {
    text.split(char::is_control).map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}

/// Puts a file's name before the notes and the error of a step.
pub fn about<T>(
    path: &Path,
    notes: &mut Vec<String>,
    step: impl FnOnce(&mut dyn FnMut(String)) -> Result<T>,
) -> Result<T> {
    step(&mut |note| notes.push(format!("{}: {note}", path.display()))).with_context(|| path.display().to_string())
}
