//! `warpline embed`.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{self, Seek};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use npyz::WriterBuilder;
use warpline::embed::{DEFAULT_MODEL, Download, Embedder, Input, Options, Vectors};
use warpline::{DType, Engine, Pending};

use crate::{lines, output};

/// A call is about a batch of short texts, and this many keep the device and the tokenisers busy.
const LINES_PER_MULTIPROCESSOR: usize = 16;
const CALL_BYTES: usize = 2 << 20;
const CALLS_IN_FLIGHT: usize = 4;

#[derive(Args)]
pub struct Arguments {
    /// A text on each line, or {"text": ...} on each line of a .jsonl file; - for standard input
    texts: PathBuf,
    /// The .npy file to write, with a float32 row for each line
    #[arg(short, long, value_name = "OUT.npy")]
    output: PathBuf,
    /// A model's folder, or its id on the Hugging Face hub
    #[arg(long, value_name = "ID_OR_FOLDER", default_value = DEFAULT_MODEL)]
    model: PathBuf,
    /// The branch, tag or commit of a model on the hub
    #[arg(long, default_value = "main")]
    revision: String,
    /// The type in which the model runs
    #[arg(long, value_enum, default_value_t = Precision::F16)]
    dtype: Precision,
    /// Put this before each text, in place of the model's default prompt
    #[arg(long, value_name = "TEXT")]
    prompt: Option<String>,
    /// Put one of the model's own prompts before each text
    #[arg(long, value_name = "NAME", conflicts_with = "prompt")]
    prompt_name: Option<String>,
    /// Refuse a text that is longer than the model reads, in place of cutting it
    #[arg(long)]
    no_truncate: bool,
}

#[derive(Clone, Copy, ValueEnum)]
enum Precision {
    F16,
    Bf16,
    F32,
}

/// Gives the closing line.
pub fn run(engine: &Engine, arguments: &Arguments) -> Result<String> {
    output::check_writable(&arguments.output)?;
    let cannot_read = || format!("cannot read {}", arguments.texts.display());
    let (mut file, is_json) = (arguments.open().with_context(cannot_read)?, arguments.is_json());
    // The header needs the count, and a malformed line is then found before any work is done.
    let count =
        lines::texts(&file, is_json).try_fold(0, |count, text| text.map(|_| count + 1)).with_context(cannot_read)?;
    file.rewind()?;
    let embedder = arguments.load(engine)?;
    embedder.embed(arguments.input(&[])).wait()?;

    let call_lines = LINES_PER_MULTIPROCESSOR * engine.info().capabilities.multiprocessors;
    let (start, mut texts, mut tokens) = (Instant::now(), lines::texts(&file, is_json), 0);
    let bar = bar("{wide_bar} {pos}/{len} lines, {eta} left", Some(count))?;
    let mut fill = |file: &mut dyn io::Write| -> Result<()> {
        let shape = [count, embedder.dimension() as u64];
        let mut rows = npyz::WriteOptions::<f32>::new().default_dtype().shape(&shape).writer(file).begin_nd()?;
        let mut calls: VecDeque<(Vec<String>, Pending<Vectors>)> = VecDeque::new();
        loop {
            let part = next_part(&mut texts, call_lines).with_context(cannot_read)?;
            if !part.is_empty() {
                let vectors = embedder.embed(arguments.input(&part));
                calls.push_back((part, vectors));
                if calls.len() < CALLS_IN_FLIGHT {
                    continue;
                }
            }
            let Some((part, vectors)) = calls.pop_front() else { break };
            let vectors = vectors.wait().map_err(|error| arguments.blame(&embedder, &part, bar.position(), error))?;
            rows.extend(vectors.values)?;
            tokens += vectors.tokens;
            bar.inc(part.len() as u64);
        }
        ensure!(bar.position() == count, "{} changed while it was read", arguments.texts.display());
        Ok(rows.finish()?)
    };
    output::replace(&arguments.output, |file| fill(file).map_err(|error| io::Error::other(format!("{error:#}"))))
        .with_context(|| format!("cannot embed {} to {}", arguments.texts.display(), arguments.output.display()))?;
    let rate = count as f64 / start.elapsed().as_secs_f64();
    Ok(format!("{count} texts, {tokens} tokens, {} values each: {rate:.0} texts/s", embedder.dimension()))
}

fn next_part(texts: &mut impl Iterator<Item = Result<String>>, most: usize) -> Result<Vec<String>> {
    let (mut part, mut bytes) = (Vec::new(), 0);
    while part.len() < most
        && bytes < CALL_BYTES
        && let Some(text) = texts.next().transpose()?
    {
        bytes += text.len();
        part.push(text);
    }
    Ok(part)
}

fn bar(template: &str, len: Option<u64>) -> Result<ProgressBar> {
    let bar = len.map_or_else(ProgressBar::no_length, ProgressBar::new);
    Ok(bar.with_style(ProgressStyle::with_template(template)?).with_finish(ProgressFinish::AndClear))
}

impl Arguments {
    /// A file that can be read twice: a pipe is first copied to a temporary one.
    fn open(&self) -> Result<File> {
        let mut pipe: Box<dyn io::Read> = match self.texts.as_os_str() == "-" {
            true => Box::new(io::stdin()),
            false if self.texts.is_file() => {
                ensure!(
                    fs::canonicalize(&self.texts).ok() != fs::canonicalize(&self.output).ok(),
                    "it is also the output"
                );
                return Ok(File::open(&self.texts)?);
            }
            false => Box::new(File::open(&self.texts)?),
        };
        let mut copy = tempfile::tempfile()?;
        io::copy(&mut pipe, &mut copy)?;
        copy.rewind()?;
        Ok(copy)
    }

    fn is_json(&self) -> bool {
        self.texts
            .extension()
            .is_some_and(|ending| ["jsonl", "ndjson"].iter().any(|known| ending.eq_ignore_ascii_case(known)))
    }

    fn load(&self, engine: &Engine) -> Result<Embedder> {
        let dtype = match self.dtype {
            Precision::F16 => DType::F16,
            Precision::Bf16 => DType::BF16,
            Precision::F32 => DType::F32,
        };
        let is_path = self.model.exists()
            || self.model.is_absolute()
            || self.model.starts_with(".")
            || self.model.starts_with("..");
        let folder = if is_path { self.model.clone() } else { download(&self.model, &self.revision)? };
        Ok(Embedder::load(engine, folder, Options::new().dtype(dtype))?)
    }

    fn input(&self, texts: &[String]) -> Input {
        let input = Input::texts(texts).truncate(!self.no_truncate);
        self.prompt_name.iter().fold(self.prompt.iter().fold(input, Input::prompt), Input::prompt_name)
    }

    /// The error of the first line that fails alone, with its number.
    fn blame(&self, embedder: &Embedder, part: &[String], lines_before: u64, error: warpline::Error) -> anyhow::Error {
        let alone = |(text, number)| embedder.embed(self.input(text)).wait().err().map(|error| (error, number));
        match part.chunks(1).zip(lines_before + 1..).find_map(alone) {
            Some((error, number)) => anyhow::anyhow!(error.to_string().replace("input 0", &format!("line {number}"))),
            None => error.into(),
        }
    }
}

fn download(id: &Path, revision: &str) -> Result<PathBuf> {
    let bar = bar("{msg} {wide_bar} {bytes}/{total_bytes}", None)?;
    let download = Download::new(id.to_string_lossy()).revision(revision).progress(|name, done, size| {
        bar.set_message(name.to_owned());
        bar.set_length(size.unwrap_or(done));
        bar.set_position(done);
    });
    Ok(download.fetch()?)
}
