//! `warpline embed`: a vector for each line or row of the inputs, as `.npy` or Parquet.

mod arguments;
mod chunks;
mod doubts;
mod inputs;
mod pipeline;
mod provenance;
mod shards;
mod write;

use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result, ensure};
pub use arguments::Arguments;
use arguments::Destination;
use chunks::Chunker;
use pipeline::Pipeline;
use provenance::Provenance;
use shards::Shards;
use warpline::Engine;
use warpline::embed::Embedder;

use crate::output::Outputs;
use crate::table::{Request, Table};
use crate::{model_folder, report};

/// One output, and the tables whose rows it gets.
struct Job {
    tables: Vec<Table>,
    output: PathBuf,
    /// Only a shard has one.
    source: Option<provenance::Source>,
}

/// Gives the closing line.
pub fn run(engines: &[Engine], arguments: &Arguments, outputs: &mut Outputs) -> Result<String> {
    let destination = arguments.destination();
    let is_kept = destination != Destination::Npy;
    ensure!(is_kept || arguments.chunk_tokens.is_none(), "chunks would not be the input's rows; write OUT.parquet");
    let mut doubts = Vec::new();
    let inputs = inputs::find(arguments, &mut doubts)?;
    inputs::check_unmixed(&inputs)?;
    let shards = (destination == Destination::Shards).then(|| Shards::open(arguments, &inputs)).transpose()?;
    let request =
        Request { format: arguments.input_format, column: arguments.column.as_deref(), is_kept, json_schema: None };
    // Finished shards count too, so that a job that is resumed writes the same columns.
    let json_schema = request.share_schema(&inputs)?;
    let request = Request { json_schema: json_schema.as_ref(), ..request };
    let mut jobs = match &shards {
        Some(shards) => shards.unfinished(arguments, request, &mut doubts)?,
        None => {
            let tables = inputs.iter().map(|path| Table::open(path, request)).collect::<Result<_>>()?;
            vec![Job { tables, output: arguments.output.clone(), source: None }]
        }
    };
    jobs.iter().try_for_each(|job| if is_kept { write::check_columns(job, arguments) } else { Ok(()) })?;

    let folder = model_folder::find(&arguments.model, &arguments.revision)?;
    let embedder = Embedder::load_on(engines, &folder, arguments.options())?;
    let provenance = is_kept.then(|| Provenance::of(arguments, &folder, &embedder)).transpose()?;
    shards.iter().zip(&provenance).try_for_each(|(shards, provenance)| shards.check_alike(provenance))?;
    for table in jobs.iter_mut().flat_map(|job| &mut job.tables) {
        doubts.extend(table.doubts.drain(..).map(|doubt| format!("{}: {doubt}", table.path.display())));
    }
    doubts.extend(jobs.iter().filter(|_| is_kept).find_map(|job| write::lost_index(job, arguments)));
    doubts.extend(doubts::about_model(arguments, &folder, &embedder)?);
    let chunker = Chunker::new(arguments, &embedder)?;
    // These come before the work, which can take hours, and not with the other notes after it.
    doubts.iter().for_each(|doubt| report::warning(doubt));

    let (start, pipeline) = (Instant::now(), Pipeline::new(engines, arguments, &embedder, chunker));
    let tally = pipeline.run(&jobs, |job, parts| {
        let mut own = Outputs::default();
        let written = if shards.is_some() { &mut own } else { &mut *outputs }.write(&job.output, |file| {
            let filled = match &provenance {
                Some(provenance) => write::parquet(file, job, arguments, provenance, parts),
                None => write::npy(file, job, embedder.dimension(), parts),
            };
            filled.map_err(|error| std::io::Error::other(format!("{error:#}")))
        });
        let input = if let [table] = &job.tables[..] { &table.path } else { &arguments.texts };
        written.with_context(|| format!("cannot embed {} to {}", input.display(), job.output.display()))?;
        own.commit_durably()
    })?;

    let (texts, tokens, width) = (tally.texts, tally.tokens, embedder.dimension());
    let rate = texts as f64 / start.elapsed().as_secs_f64();
    let skipped =
        shards.map(|_| format!("; {} of {} shards were already done", inputs.len() - jobs.len(), inputs.len()));
    Ok(format!("{texts} texts, {tokens} tokens, {width} values each: {rate:.0} texts/s{}", skipped.unwrap_or_default()))
}
