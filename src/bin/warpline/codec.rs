//! `warpline compress` and `warpline decompress`.

use std::io::{self, BufRead, Read, Write};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use clap::{Args, ValueEnum};
use warpline::Engine;
use warpline::codec::{Decoder, Encoder, Format, Progress};

use crate::files::{self, Files, Output};
use crate::input;
use crate::output::Outputs;
use crate::read_ahead::copy_reading_ahead;
use crate::write_behind::write_behind;

#[derive(Args)]
pub struct Compress {
    #[command(flatten)]
    paths: Paths,
    /// The format to write [default: the one that OUT's suffix names, else archive]
    #[arg(long, value_enum)]
    format: Option<FormatName>,
}

#[derive(Args)]
pub struct Decompress {
    #[command(flatten)]
    paths: Paths,
    /// Refuse data that holds more than this many bytes
    #[arg(long, value_name = "BYTES")]
    limit: Option<u64>,
}

#[derive(Args)]
struct Paths {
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

impl FormatName {
    fn suffix(self) -> &'static str {
        match self {
            Self::Archive => "wla",
            Self::Gdeflate => "gdeflate",
            Self::Lz4 => "lz4",
        }
    }
}

impl Compress {
    pub fn files(&self) -> Files {
        self.paths.files(Some(self.format().suffix()))
    }

    fn format(&self) -> FormatName {
        let suffix = files::suffix(&self.paths.output);
        let named = FormatName::value_variants().iter().copied().find(|format| format.suffix() == suffix);
        self.format.or(named).unwrap_or(FormatName::Archive)
    }
}

impl Decompress {
    pub fn files(&self) -> Files {
        self.paths.files(None)
    }
}

/// Gives the closing line.
pub fn compress(engine: &Engine, arguments: &Compress, outputs: &mut Outputs) -> Result<String> {
    let format = match arguments.format() {
        FormatName::Archive => Format::Archive,
        FormatName::Gdeflate => Format::TileStream,
        FormatName::Lz4 => Format::Lz4,
    };
    let (_, summary) = arguments.paths.convert("compress", outputs, |input, len, output| {
        format.check_fits(len.unwrap_or(0))?;
        let mut encoder = Encoder::new(engine, format, output)?;
        let progress = encoder.progress();
        copy_reading_ahead(input, &mut encoder)?;
        encoder.finish().map(|_| progress)
    })?;
    Ok(summary)
}

/// Gives the closing line.
pub fn decompress(
    engine: &Engine,
    Decompress { paths, limit }: &Decompress,
    outputs: &mut Outputs,
    notes: &mut Vec<String>,
) -> Result<String> {
    let (progress, summary) = paths.convert("decompress", outputs, |input, _, output| {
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

impl Paths {
    fn files(&self, format: Option<&'static str>) -> Files {
        Files { inputs: vec![self.input.clone()], outputs: vec![Output::new("-o", &self.output, format)] }
    }

    /// `convert` gets the input, its length if that is known, and the output.
    fn convert(
        &self,
        verb: &str,
        outputs: &mut Outputs,
        convert: impl FnOnce(Box<dyn Read + Send>, Option<u64>, &mut dyn Write) -> io::Result<Progress>,
    ) -> Result<(Progress, String)> {
        let (input, len) = input::open(&self.input).with_context(|| format!("cannot read {}", self.input.display()))?;
        let template = if len.is_some() { "{wide_bar} {percent}% {bytes_per_sec}" } else { "{bytes} {bytes_per_sec}" };
        let (bar, start) = (crate::progress::bar(template, len)?, Instant::now());
        let produce = |output: &mut dyn Write| convert(Box::new(bar.wrap_read(input)), len, output);
        let progress = outputs.write(&self.output, |file| write_behind(file, produce));
        // The reading thread may still hold the bar.
        bar.finish_and_clear();
        let progress =
            progress.with_context(|| format!("cannot {verb} {} to {}", self.input.display(), self.output.display()))?;

        let (plain, stored) = (progress.plain_bytes(), progress.stored_bytes());
        let (ratio, rate) = (plain as f64 / stored as f64, plain as f64 / start.elapsed().as_secs_f64() / 1e6);
        Ok((progress, format!("{plain} bytes, {stored} compressed: ratio {ratio:.2}, {rate:.1} MB/s")))
    }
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
