//! `warpline tune`: runs the autotuner, and writes its table.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use warpline::Engine;
use warpline::tuning::Tuner;

use crate::files::{Files, Output};
use crate::output::Outputs;

#[derive(clap::Args)]
pub struct Arguments {
    /// The tuning file to write
    #[arg(short, long, value_name = "FILE.json")]
    output: PathBuf,
    /// Stop after about this long. The commonest shapes come first
    #[arg(long, value_name = "N", default_value_t = 300, value_parser = clap::value_parser!(u64).range(1..))]
    seconds: u64,
}

impl Arguments {
    pub fn files(&self) -> Files {
        Files { inputs: Vec::new(), outputs: vec![Output::new("--output", &self.output, Some("json"))] }
    }
}

pub fn run(engine: &Engine, arguments: &Arguments, outputs: &mut Outputs, notes: &mut Vec<String>) -> Result<String> {
    let bar = crate::progress::bar("{wide_bar} {pos}/{len} {msg:32}", None)?;
    let tuner = Tuner::new().time_limit(Duration::from_secs(arguments.seconds)).progress(|class, done, total| {
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.set_message(class.to_owned());
    });
    let tuning = tuner.run(engine)?;
    notes.extend(
        tuning.rejected().iter().map(|what| format!("{what} gave a wrong result, and is left out; please report it")),
    );
    let written = outputs.write(&arguments.output, |file| write!(file, "{tuning}"));
    written.with_context(|| format!("cannot write {}", arguments.output.display()))?;
    Ok(format!(
        "tuned {} of {} classes of shape on {}",
        bar.position(),
        bar.length().unwrap_or(0),
        engine.info().device
    ))
}
