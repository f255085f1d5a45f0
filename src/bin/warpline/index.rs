//! `warpline index build` and `warpline index search`.

use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use clap::ValueEnum;
use warpline::index::{self, Filter, Index, Options, Search};
use warpline::{DType, Engine};

use crate::array::Array;
use crate::files::{Files, Output};
use crate::output::Outputs;
use crate::report::about;
use crate::{input, npy};

/// The most queries, and the most of their elements and results, in one search.
const MAX_QUERIES: usize = 1 << 14;
const MAX_NUMBERS: usize = 1 << 23;
/// Fills the row of a query that finds too few, as in FAISS.
const NO_ID: i64 = -1;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make an index from a matrix of vectors
    Build(Build),
    /// Find each query's nearest vectors
    Search(Find),
}

#[derive(clap::Args)]
pub struct Build {
    /// A vector in each row
    #[arg(value_name = "VECTORS.npy")]
    vectors: PathBuf,
    /// The snapshot to write
    #[arg(short, long, value_name = "INDEX")]
    output: PathBuf,
    /// How vectors are ranked
    #[arg(long, default_value = "dot")]
    metric: Metric,
    /// How they are kept and searched
    #[arg(long, default_value = "exact")]
    kind: Kind,
    /// What they are rounded to [default: f16 for a clustered index by cosine, else f32]
    #[arg(long)]
    dtype: Option<Float>,
    /// An id for each row [default: the rows' numbers]
    #[arg(long, value_name = "IDS.npy")]
    ids: Option<PathBuf>,
    /// A label for each row, below 2^32 [default: 0]
    #[arg(long, value_name = "L.npy")]
    labels: Option<PathBuf>,
    /// Your own text for the snapshot to carry, such as the model's name
    #[arg(long, value_name = "TEXT", default_value = "", hide_default_value = true)]
    note: String,
}

#[derive(clap::Args)]
pub struct Find {
    /// A snapshot
    index: PathBuf,
    /// A query in each row, or just one
    #[arg(value_name = "QUERIES.npy")]
    queries: PathBuf,
    /// How many to find for each query
    #[arg(short, value_parser = clap::value_parser!(u32).range(1..))]
    k: u32,
    /// Where the ids go, best first, with -1 where there are too few
    #[arg(short, long, value_name = "IDS.npy")]
    output: PathBuf,
    /// Where their scores go
    #[arg(long, value_name = "S.npy")]
    scores: Option<PathBuf>,
    /// A label for each query, which then sees only the rows of that label
    #[arg(long, value_name = "L.npy")]
    labels: Option<PathBuf>,
    /// More finds more of the true neighbours, and takes longer; `inf` scores every row
    #[arg(long, value_name = "X", default_value_t = 1.0)]
    effort: f32,
}

#[derive(Clone, Copy, ValueEnum)]
enum Metric {
    Dot,
    Cosine,
    L2,
}

#[derive(Clone, Copy, ValueEnum)]
enum Kind {
    Exact,
    Quantized,
    Clustered,
}

#[derive(Clone, Copy, ValueEnum)]
enum Float {
    F16,
    Bf16,
    F32,
}

impl Command {
    pub fn files(&self) -> Files {
        match self {
            Self::Build(Build { vectors, output, ids, labels, .. }) => Files {
                inputs: [vectors].into_iter().chain(ids).chain(labels).cloned().collect(),
                outputs: vec![Output::new("-o", output, Some("safetensors"))],
            },
            Self::Search(Find { index, queries, output, scores, labels, .. }) => {
                let scores = scores.iter().map(|path| Output::new("--scores", path, Some("npy")));
                Files {
                    inputs: [index, queries].into_iter().chain(labels).cloned().collect(),
                    outputs: [Output::new("-o", output, Some("npy"))].into_iter().chain(scores).collect(),
                }
            }
        }
    }
}

pub fn run(engine: &Engine, command: &Command, outputs: &mut Outputs, notes: &mut Vec<String>) -> Result<String> {
    match command {
        Command::Build(arguments) => build(engine, arguments, outputs, notes),
        Command::Search(arguments) => search(engine, arguments, outputs, notes),
    }
}

fn build(engine: &Engine, arguments: &Build, outputs: &mut Outputs, notes: &mut Vec<String>) -> Result<String> {
    let Build { vectors: path, output, metric, kind, dtype, ids, labels, note } = arguments;
    let vectors = read_vectors(path, notes)?;
    let &[count, dimensions] = &vectors.shape[..] else {
        anyhow::bail!("{}: it has shape {:?}, and an index is built from a matrix", path.display(), vectors.shape);
    };
    let metric = [index::Metric::Dot, index::Metric::Cosine, index::Metric::L2][*metric as usize];
    let kind = [index::Kind::Exact, index::Kind::Quantized, index::Kind::Clustered][*kind as usize];
    let dtype = dtype.map(|dtype| [DType::F16, DType::BF16, DType::F32][dtype as usize]);
    let options = Options::new(dimensions).metric(metric).kind(kind).note(note);
    let index = Index::new(engine, dtype.into_iter().fold(options, Options::dtype))?;
    // Only now is `count` known to fit in memory: a file of no columns can state any number of rows.
    let ids = ids.as_ref().map_or_else(|| Ok((0..count as u64).collect()), |path| read_numbers(path, count, "ids"))?;
    let labels = labels.as_ref().map_or_else(|| Ok(vec![0; count]), |path| read_numbers(path, count, "labels"))?;
    index.add_labeled(&ids, &labels, vectors.values::<f32>())?;
    let written = outputs.write(output, |file| Ok(index.write_to(file)?));
    written.with_context(|| format!("cannot write {}", output.display()))?;
    Ok(format!("indexed {count} vectors of {dimensions} dimensions"))
}

fn search(engine: &Engine, arguments: &Find, outputs: &mut Outputs, notes: &mut Vec<String>) -> Result<String> {
    let (index, path, k) = (Index::load(engine, &arguments.index)?, &arguments.queries, arguments.k as usize);
    let (queries, dimensions) = (read_vectors(path, notes)?, index.dimensions());
    let fits = queries.shape.len() <= 2 && queries.shape.last() == Some(&dimensions);
    ensure!(fits, "{}: it has shape {:?}, and the index has {dimensions} dimensions", path.display(), queries.shape);
    let (values, count) = (queries.values::<f32>(), queries.values::<f32>().len() / dimensions);
    let labels: Option<Vec<u32>> =
        arguments.labels.as_ref().map(|path| read_numbers(path, count, "labels")).transpose()?;

    let worst = if index.metric() == index::Metric::L2 { f32::INFINITY } else { f32::NEG_INFINITY };
    let (mut ids, mut scores, mut short) = (Vec::new(), Vec::new(), 0);
    let step = (MAX_NUMBERS / (dimensions + k)).clamp(1, MAX_QUERIES);
    for (first, batch) in (0..).step_by(step).zip(values.chunks(step * dimensions)) {
        let mut search = Search::new(batch, k).effort(arguments.effort);
        if let Some(labels) = &labels {
            search = search.filters(labels[first..].iter().take(step).map(|&label| Filter::new().label(label)));
        }
        let found = index.search(search).wait();
        let found =
            if first == 0 { found? } else { found.with_context(|| format!("among the queries from row {first}"))? };
        for hits in found {
            short += usize::from(hits.len() < k);
            for hit in (0..k).map(|rank| hits.get(rank)) {
                ids.push(hit.map_or(Ok(NO_ID), |hit| {
                    hit.id.try_into().with_context(|| format!("the id {} does not fit int64", hit.id))
                })?);
                scores.push(hit.map_or(worst, |hit| hit.score));
            }
        }
    }
    if short > 0 {
        notes
            .push(format!("{short} of the {count} queries found fewer than {k} vectors, and {NO_ID} fills their rows"));
    }

    let shape = [&queries.shape[..queries.shape.len() - 1], &[k]].concat();
    let arrays = [Array::new(ids, shape.clone(), false), Array::new(scores, shape, false)];
    for (path, array) in [&arguments.output].into_iter().chain(&arguments.scores).zip(&arrays) {
        let written = outputs.write(path, |file| npy::write(file, array));
        written.with_context(|| format!("cannot write {}", path.display()))?;
    }
    Ok(format!("searched {} vectors for {count} queries", index.len()))
}

/// As `f32`, in row-major order.
fn read_vectors(path: &Path, notes: &mut Vec<String>) -> Result<Array> {
    about(path, notes, |note| {
        let array = npy::read(input::open(path)?.0, &mut drop)?;
        ensure!(!array.dtype.is_complex(), "it holds complex numbers, and an index takes real ones");
        Ok(array.narrow(DType::F32, note)?.into_row_major())
    })
}

/// A whole number for each of `count` rows, as a row or as a column.
fn read_numbers<T: TryFrom<i64>>(path: &Path, count: usize, name: &str) -> Result<Vec<T>> {
    about(path, &mut Vec::new(), |note| {
        let array = npy::read(input::open(path)?.0, note)?;
        ensure!(array.dtype.is_integer() || count == 0, "{name} are integers, not {}", array.dtype);
        let fits = array.shape.iter().product::<usize>() == count && (count <= 1 || array.shape.contains(&count));
        ensure!(fits, "it has shape {:?}, and {count} {name} are needed", array.shape);
        let most = (u64::MAX >> (64 - 8 * size_of::<T>())).min(i64::MAX as u64);
        let convert = |&value: &i64| {
            T::try_from(value).ok().with_context(|| format!("{name} lie from 0 to {most}, and it has {value}"))
        };
        array.convert(DType::I64)?.values::<i64>().iter().map(convert).collect()
    })
}
