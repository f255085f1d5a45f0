//! The command line: for trying the engine, checking a host, and scripting.

mod array;
mod check;
mod codec;
mod embed;
mod engines;
mod files;
mod index;
mod info;
mod input;
mod model_folder;
mod npy;
mod op;
mod operations;
mod output;
mod peaks;
mod progress;
mod random_model;
mod read_ahead;
mod report;
mod serve;
mod table;
mod tune;
mod wav;
mod write_behind;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result};
use clap::{Parser, Subcommand};
use warpline::{BackendPreference, Engine, EngineBuilder};

use crate::files::{Files, Output};
use crate::output::Outputs;

/// A GPU compute engine: CUDA first, wgpu everywhere else.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    /// The back end [default: $WARPLINE_BACKEND, else auto]
    #[arg(long, global = true, value_name = "auto|cuda|wgpu")]
    backend: Option<BackendPreference>,
    /// The GPU, by its number in `warpline info`
    #[arg(long, global = true, value_name = "N")]
    device: Option<usize>,
    /// Print device times, and write a trace that Perfetto opens
    #[arg(long, global = true, value_name = "TRACE.json")]
    profile: Option<PathBuf>,
}

#[derive(Subcommand)]
enum Command {
    /// Show the devices, and the limits of the one chosen
    Info {
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run each family of operations, compare with the host, and print the rates
    Check,
    /// Run one operation on .npy files
    Op(op::Arguments),
    /// Find the strongest frequencies in a .npy or .wav file
    Peaks(peaks::Arguments),
    /// Compress a file or a pipe
    Compress(codec::Compress),
    /// Decompress an archive, a GDeflate tile stream or LZ4 frames
    Decompress(codec::Decompress),
    /// Turn each line of a file, or each row of a table, into a vector
    Embed(embed::Arguments),
    /// Build a vector index, or search one
    #[command(subcommand)]
    Index(index::Command),
    /// Serve models over HTTP, with the routes and flags of text-embeddings-inference
    Serve(Box<serve::Arguments>),
    /// Time the kernels on this GPU, and write a file for $WARPLINE_TUNING
    Tune(tune::Arguments),
}

impl Cli {
    fn files(&self) -> Files {
        let mut files = match &self.command {
            Command::Info { .. } | Command::Check => Files { inputs: Vec::new(), outputs: vec![Output::printed()] },
            Command::Op(arguments) => arguments.files(),
            Command::Peaks(arguments) => arguments.files(),
            Command::Compress(arguments) => arguments.files(),
            Command::Decompress(arguments) => arguments.files(),
            Command::Embed(arguments) => arguments.files(),
            Command::Index(command) => command.files(),
            Command::Serve(_) => Files { inputs: Vec::new(), outputs: Vec::new() },
            Command::Tune(arguments) => arguments.files(),
        };
        files.outputs.extend(self.profile.iter().map(|trace| Output::new("--profile", trace, Some("json"))));
        files
    }

    fn engine(&self, device: Option<usize>) -> warpline::Result<Engine> {
        let builder = self.backend.into_iter().fold(Engine::builder(), EngineBuilder::backend);
        device.into_iter().fold(builder, EngineBuilder::device).build()
    }
}

fn main() -> ExitCode {
    let cli = Cli::parse();
    if let Command::Op(arguments) = &cli.command {
        arguments.check_usage().unwrap_or_else(|error| error.exit());
    }
    let mut notes = Vec::new();
    match run(cli, &mut notes) {
        // Notes wait for success, so that a failure is one line.
        Ok(closing_line) => {
            notes.iter().for_each(|note| report::warning(note));
            closing_line.iter().for_each(report::line);
        }
        Err(error) => {
            report::error(&error);
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn run(cli: Cli, notes: &mut Vec<String>) -> Result<Option<String>> {
    quiet_mesa();
    let _log = match &cli.command {
        // SAFETY: no other thread has started.
        Command::Serve(arguments) => Some(unsafe { serve::prepare(arguments) }?),
        _ => None,
    };
    output::clean_up_on_interrupt()?;
    cli.files().check(notes)?;
    let engines = match &cli.command {
        Command::Serve(arguments) => serve::engines(arguments, cli.device, |device| cli.engine(device))?,
        Command::Embed(_) => engines::named_or_all(Vec::from_iter(cli.device), |device| cli.engine(device))?,
        _ => vec![cli.engine(cli.device)?],
    };
    let engine = &engines[0];
    if engine.info().software {
        notes.push(format!("{} is a software adapter, far slower than a GPU", engine.info().device));
    }
    if engine.info().tuning.is_none() && std::env::var_os("WARPLINE_TUNING").is_some_and(|path| !path.is_empty()) {
        notes.push("WARPLINE_TUNING names a file for another device or version, which is not used".into());
    }
    if cli.profile.is_some() {
        engine.start_profile()?;
    }

    let mut outputs = Outputs::default();
    let closing_line = match &cli.command {
        Command::Info { json } => info::run(engine, *json).map(|()| None),
        Command::Check => check::run(engine).map(|()| None),
        Command::Op(arguments) => op::run(engine, arguments, &mut outputs, notes).map(|()| None),
        Command::Peaks(arguments) => peaks::run(engine, arguments, notes).map(|()| None),
        Command::Compress(arguments) => codec::compress(engine, arguments, &mut outputs).map(Some),
        Command::Decompress(arguments) => codec::decompress(engine, arguments, &mut outputs, notes).map(Some),
        Command::Embed(arguments) => embed::run(&engines, arguments, &mut outputs).map(Some),
        Command::Index(command) => index::run(engine, command, &mut outputs, notes).map(Some),
        Command::Serve(arguments) => serve::run(&engines, arguments, notes).map(|()| None),
        Command::Tune(arguments) => tune::run(engine, arguments, &mut outputs, notes).map(Some),
    }?;

    let mut times = None;
    if let Some(trace) = &cli.profile {
        let profile = times.insert(engine.finish_profile().wait()?);
        let written = outputs.write(trace, |file| profile.write_trace(file));
        written.with_context(|| format!("cannot write {}", trace.display()))?;
    }
    outputs.commit()?;
    times.iter().for_each(|times| report::line(times.to_string().trim_end()));
    Ok(closing_line)
}

/// Mesa's device-selection layer looks for a display, and prints an error on a host with none.
fn quiet_mesa() {
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() && std::env::var_os("MESA_VK_DEVICE_SELECT").is_none() {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}
