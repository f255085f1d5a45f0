//! `warpline compress` and `warpline decompress`.

use std::fs::{self, File};
use std::io::{self, BufRead, BufReader, IsTerminal, Read, Write};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use warpline::Engine;
use warpline::codec::{Decoder, Encoder, Format, Progress};

use crate::output;
use crate::write_behind::write_behind;

const READ_BYTES: usize = 1 << 20;

#[derive(Args)]
pub struct Compress {
    #[command(flatten)]
    files: Files,
    /// The format to write
    #[arg(long, value_enum, default_value_t = FormatName::Archive)]
    format: FormatName,
}

#[derive(Args)]
pub struct Decompress {
    #[command(flatten)]
    files: Files,
    /// Refuse data that holds more than this many bytes
    #[arg(long, value_name = "BYTES")]
    limit: Option<u64>,
}

#[derive(Args)]
struct Files {
    /// The file to read, or - for standard input
    #[arg(value_name = "IN")]
    input: PathBuf,
    /// The file to write, or - for standard output
    #[arg(short, long, value_name = "OUT")]
    output: PathBuf,
}

#[derive(Clone, Copy, ValueEnum)]
enum FormatName {
    /// GDeflate tiles with checksums and an index
    Archive,
    /// DirectStorage's tile stream, under 4 GiB
    Gdeflate,
    /// An LZ4 frame
    Lz4,
}

/// Gives the closing line.
pub fn compress(engine: &Engine, Compress { files, format }: &Compress) -> Result<String> {
    let format = match format {
        FormatName::Archive => Format::Archive,
        FormatName::Gdeflate => Format::TileStream,
        FormatName::Lz4 => Format::Lz4,
    };
    ensure!(!is_standard(&files.output) || !io::stdout().is_terminal(), "compressed data is not written to a terminal");
    let (_, summary) = files.convert("compress", |input, len, output| {
        format.check_fits(len.unwrap_or(0))?;
        let mut encoder = Encoder::new(engine, format, output)?;
        let progress = encoder.progress();
        pour(BufReader::with_capacity(READ_BYTES, input), &mut encoder)?;
        encoder.finish().map(|_| progress)
    })?;
    Ok(summary)
}

/// Gives the closing line.
pub fn decompress(
    engine: &Engine,
    Decompress { files, limit }: &Decompress,
    notes: &mut Vec<String>,
) -> Result<String> {
    let (progress, summary) = files.convert("decompress", |input, _, output| {
        let decoder = Decoder::new(engine, input, limit.unwrap_or(u64::MAX))?;
        let progress = decoder.progress();
        pour(decoder, output).map(|()| progress)
    })?;
    if progress.host_decoded_bytes() > 0 {
        notes
            .push(format!("{} bytes were in linked LZ4 blocks, which the host decoded", progress.host_decoded_bytes()));
    }
    Ok(summary)
}

impl Files {
    /// `convert` gets the input, its length if that is known, and the output.
    fn convert(
        &self,
        verb: &str,
        convert: impl FnOnce(&mut dyn Read, Option<u64>, &mut dyn Write) -> io::Result<Progress>,
    ) -> Result<(Progress, String)> {
        let (input, len) = self.open().with_context(|| format!("cannot read {}", self.input.display()))?;
        let bar = match len {
            Some(len) => {
                ProgressBar::new(len).with_style(ProgressStyle::with_template("{wide_bar} {percent}% {bytes_per_sec}")?)
            }
            None => ProgressBar::no_length().with_style(ProgressStyle::with_template("{bytes} {bytes_per_sec}")?),
        };
        let (mut input, start) = (bar.with_finish(ProgressFinish::AndClear).wrap_read(input), Instant::now());
        let produce = |output: &mut dyn Write| convert(&mut input, len, output);
        let progress = if is_standard(&self.output) {
            write_behind(io::stdout(), produce)
        } else {
            output::check_writable(&self.output)?;
            output::replace(&self.output, |file| write_behind(file, produce))
        };
        let progress =
            progress.with_context(|| format!("cannot {verb} {} to {}", self.input.display(), self.output.display()))?;

        let (plain, stored) = (progress.plain_bytes(), progress.stored_bytes());
        let (ratio, rate) = (plain as f64 / stored as f64, plain as f64 / start.elapsed().as_secs_f64() / 1e6);
        Ok((progress, format!("{plain} bytes, {stored} compressed: ratio {ratio:.2}, {rate:.1} MB/s")))
    }

    fn open(&self) -> Result<(Box<dyn Read>, Option<u64>)> {
        if is_standard(&self.input) {
            return Ok((Box::new(io::stdin()), None));
        }
        let file = File::open(&self.input)?;
        let about = file.metadata()?;
        ensure!(!about.is_dir(), "it is a folder");
        let paths = fs::canonicalize(&self.input).ok().zip(fs::canonicalize(&self.output).ok());
        ensure!(!about.is_file() || paths.is_none_or(|(input, output)| input != output), "it is also the output");
        Ok((Box::new(file), about.is_file().then_some(about.len())))
    }
}

fn is_standard(path: &Path) -> bool {
    path.as_os_str() == "-"
}

/// `io::copy` would pass it all through a small buffer of its own.
fn pour(mut input: impl BufRead, output: &mut dyn Write) -> io::Result<()> {
    loop {
        let bytes = input.fill_buf()?;
        if bytes.is_empty() {
            return Ok(());
        }
        output.write_all(bytes)?;
        let len = bytes.len();
        input.consume(len);
    }
}
