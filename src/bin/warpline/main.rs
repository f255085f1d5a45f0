//! The command line: for trying the engine, checking a host, and scripting.

mod array;
mod check;
mod codec;
mod embed;
mod info;
mod lines;
mod npy;
mod op;
mod operations;
mod output;
mod peaks;
mod random_model;
mod wav;
mod write_behind;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};
use warpline::{BackendPreference, Engine};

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
    /// Turn each line of a file into a vector
    Embed(embed::Arguments),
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
            notes.iter().for_each(|note| eprintln!("warning: {}", one_line(note)));
            closing_line.iter().for_each(|line| eprintln!("{line}"));
        }
        Err(error) => {
            eprintln!("error: {}", one_line(&format!("{error:#}")));
            return ExitCode::FAILURE;
        }
    }
    ExitCode::SUCCESS
}

fn run(cli: Cli, notes: &mut Vec<String>) -> Result<Option<String>> {
    quiet_mesa();
    output::clean_up_on_interrupt()?;
    let mut builder = Engine::builder();
    if let Some(backend) = cli.backend {
        builder = builder.backend(backend);
    }
    if let Some(device) = cli.device {
        builder = builder.device(device);
    }
    let engine = builder.build()?;
    if engine.info().software {
        notes.push(format!("{} is a software adapter, far slower than a GPU", engine.info().device));
    }
    if let Some(trace) = &cli.profile {
        output::check_writable(trace)?;
        engine.start_profile()?;
    }

    let mut closing_line = None;
    match cli.command {
        Command::Info { json } => info::run(&engine, json),
        Command::Check => check::run(&engine),
        Command::Op(arguments) => op::run(&engine, &arguments, notes),
        Command::Peaks(arguments) => peaks::run(&engine, &arguments, notes),
        Command::Compress(arguments) => codec::compress(&engine, &arguments).map(|line| closing_line = Some(line)),
        Command::Decompress(arguments) => {
            codec::decompress(&engine, &arguments, notes).map(|line| closing_line = Some(line))
        }
        Command::Embed(arguments) => embed::run(&engine, &arguments).map(|line| closing_line = Some(line)),
    }?;

    if let Some(trace) = &cli.profile {
        let profile = engine.finish_profile().wait()?;
        output::write(trace, |file| profile.write_trace(file))?;
        eprint!("{profile}");
    }
    Ok(closing_line)
}

/// Mesa's device-selection layer looks for a display, and prints an error on a host with none.
fn quiet_mesa() {
    if std::env::var_os("XDG_RUNTIME_DIR").is_none() && std::env::var_os("MESA_VK_DEVICE_SELECT").is_none() {
        // SAFETY: no other thread has started.
        unsafe { std::env::set_var("NODEVICE_SELECT", "1") };
    }
}

/// File names and drivers' messages can hold line breaks and terminal controls.
fn one_line(text: &str) -> String {
    text.split(char::is_control).map(str::trim).filter(|part| !part.is_empty()).collect::<Vec<_>>().join(" ")
}
