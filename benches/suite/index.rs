//! The vector index, by the host's clock: from queries on the device to ids on the host.

use std::cell::OnceCell;
use std::path::Path;
use std::time::{Duration, Instant};

use warpline::index::{Filter, Hit, Index, Kind, Metric, Options, Search};
use warpline::{DType, Result, Stream, Tensor, f16};

use crate::harness::{Amount, Suite, assert_close, random, record, row};
use crate::windows::{self, WIDTH};

const K: usize = 10;
const LABELS: usize = 256;
const EFFORTS: [f32; 6] = [0.125, 0.25, 0.5, 1.0, 2.0, 4.0];

pub fn run(suite: &mut Suite) -> Result<()> {
    random_rows(suite)?;
    let Some(folder) = windows::folder().filter(|_| !suite.is_brief) else { return Ok(()) };
    let [most, held_out] = [10_000_000, 10_000].map(|full: usize| (full >> suite.shrink).max(LABELS));
    let all = OnceCell::new();
    let vectors =
        |stream: &Stream| all.get_or_init(|| windows::vectors(stream, &folder, held_out + most).expect("MiniLM"));
    for (size, rows) in [("10m", most), ("1m", most / 10)] {
        let corpus = OnceCell::new();
        let corpus =
            |stream: &Stream| corpus.get_or_init(|| Corpus::new(stream, vectors(stream), held_out, rows).expect(size));
        for (kind, batch, batch_name) in
            [(Kind::Quantized, LABELS, "256 queries"), (Kind::Clustered, held_out, "10,000 queries")]
        {
            let (name, index) = (format!("index {size} {kind:?}").to_lowercase(), OnceCell::new());
            let index = |stream: &Stream| {
                index.get_or_init(|| corpus(stream).appraise(stream, &name, kind, &folder).expect(&name))
            };
            for (count, batch_name) in [(1, "1 query"), (batch, batch_name)] {
                let amount = if count == 1 { Amount::Latency } else { Amount::Items(count, "queries/s") };
                suite.timed(&format!("{name}, {batch_name}, exactly"), amount, |on| {
                    Ok(corpus(on).timer(&corpus(on).exact, count))
                })?;
                suite.timed(&format!("{name}, {batch_name}"), amount, |on| Ok(corpus(on).timer(index(on), count)))?;
            }
        }
    }
    Ok(())
}

fn random_rows(suite: &mut Suite) -> Result<()> {
    let rows = (1 << 20 >> suite.shrink).max(K * LABELS);
    let cases = [
        ("index by label, unfiltered", Metric::Dot, false),
        ("index by label", Metric::Dot, true),
        ("index by cosine, by dot product", Metric::Dot, false),
        ("index by cosine", Metric::Cosine, false),
    ];
    for (name, metric, is_filtered) in cases {
        suite.timed(name, Amount::Latency, |stream| {
            let (queries, data) = (random::<f16>(stream, &[LABELS, WIDTH])?, random::<f16>(stream, &[rows, WIDTH])?);
            let mut labels = Vec::from_iter((0..rows).map(|row| (row % LABELS) as u32));
            fastrand::shuffle(&mut labels);
            let index = Index::new(stream.engine(), Options::new(WIDTH).metric(metric).dtype(DType::F16))?;
            index.add_labeled(&Vec::from_iter(0..rows as u64), &labels, &data)?;
            let filters =
                (0..LABELS as u32).map(|label| if is_filtered { Filter::new().label(label) } else { Filter::new() });
            let search = Search::new(&queries, K).filters(filters);

            let (query, all) = (row(stream, &queries, LABELS - 1)?, stream.download(&data).wait()?);
            let norm = |values: &mut dyn Iterator<Item = f64>| {
                if metric == Metric::Dot { 1.0 } else { values.map(|x| x * x).sum::<f64>().sqrt() }
            };
            let allowed =
                all.chunks(WIDTH).zip(labels).filter(|(_, label)| !is_filtered || *label as usize == LABELS - 1);
            let mut scores = Vec::from_iter(allowed.map(|(row, _)| {
                row.iter().zip(&query).map(|(a, b)| a.to_f64() * b).sum::<f64>()
                    / norm(&mut row.iter().map(|x| x.to_f64()))
            }));
            scores.sort_unstable_by(|a, b| b.total_cmp(a));
            let got =
                Vec::from_iter(index.search(search.clone()).wait()?[LABELS - 1].iter().map(|hit| f64::from(hit.score)));
            assert_close(&got, scores[..K].iter().map(|score| score / norm(&mut query.iter().copied())), 1e-3);
            Ok(move |_: &Stream, count| time(&index, std::iter::repeat_n(search.clone(), count as usize)))
        })?;
    }
    Ok(())
}

fn time(index: &Index, mut searches: impl Iterator<Item = Search>) -> Result<Duration> {
    let start = Instant::now();
    searches.try_for_each(|search| index.search(search).wait().map(drop)).map(|()| start.elapsed())
}

struct Corpus {
    /// Each fits a binding.
    parts: Vec<Tensor<f16>>,
    queries: Tensor<f16>,
    exact: Index,
    /// For each query, its nearest ten and any that tie with the last of them.
    neighbours: Vec<Vec<u64>>,
}

impl Corpus {
    fn new(stream: &Stream, vectors: &[f16], held_out: usize, rows: usize) -> Result<Self> {
        let (queries, data) = vectors[..(held_out + rows) * WIDTH].split_at(held_out * WIDTH);
        let most = stream.engine().info().capabilities.max_binding_bytes / (2 * WIDTH);
        let upload = |values: &[f16]| stream.upload(values, [values.len() / WIDTH, WIDTH]);
        let parts = data.chunks(rows.div_ceil(rows.div_ceil(most)) * WIDTH).map(upload).collect::<Result<Vec<_>>>()?;
        let (queries, exact) = (upload(queries)?, build(stream, &parts, Kind::Exact)?);
        let tied =
            |hits: &Vec<Hit>| hits.iter().filter(|hit| hit.score >= hits[K - 1].score).map(|hit| hit.id).collect();
        let neighbours = exact.search(Search::new(&queries, 2 * K)).wait()?.iter().map(tied).collect();
        Ok(Self { parts, queries, exact, neighbours })
    }

    /// Each search takes the next `count` queries, so that none finds its lists in the cache.
    fn timer<'a>(&'a self, index: &'a Index, count: usize) -> impl FnMut(&Stream, u64) -> Result<Duration> + use<'a> {
        let batches = self.queries.shape()[0] / count;
        let batch = move |number: usize| self.queries.slice(0, number * count..(number + 1) * count).expect("a batch");
        let mut searches = (0..batches).cycle().map(move |number| Search::new(&batch(number), K));
        move |_, count| time(index, searches.by_ref().take(count as usize))
    }

    /// Builds an index, and records its size, its build's time, and its recall and rate at each effort.
    fn appraise(&self, stream: &Stream, name: &str, kind: Kind, folder: &Path) -> Result<Index> {
        // The first build compiles the kernels.
        build(stream, &[self.parts[0].slice(0, ..self.parts[0].shape()[0].min(1 << 16))?], kind)?;
        let start = Instant::now();
        let index = build(stream, &self.parts, kind)?;
        record(stream, &format!("{name}, build"), "µs", None, start.elapsed().as_secs_f64(), 0.0);
        let share = index.device_bytes() as f64 / self.exact.device_bytes() as f64;
        record(stream, &format!("{name}, size"), "times smaller", Some(1.0), share, 0.0);

        for effort in EFFORTS {
            let search = Search::new(&self.queries, K).effort(effort);
            let found = index.search(search.clone()).wait()?;
            let good = found
                .iter()
                .zip(&self.neighbours)
                .flat_map(|(hits, ids)| hits.iter().filter(|hit| ids.contains(&hit.id)));
            let recall = good.count() as f64 / (K * found.len()) as f64;
            let mut times = (0..3).map(|_| time(&index, [search.clone()].into_iter())).collect::<Result<Vec<_>>>()?;
            times.sort();
            let [least, median, most] = [0, 1, 2].map(|rank| times[rank].as_secs_f64());
            record(
                stream,
                &format!("{name}, effort {effort}"),
                "queries/s",
                Some(found.len() as f64),
                median,
                (most - least) / median,
            );
            record(stream, &format!("{name}, recall at effort {effort}"), "recall", Some(1.0), 1.0 / recall, 0.0);
            if (kind, effort) == (Kind::Clustered, 1.0) {
                let task = serde_json::json!({"rows": index.len(), "recall": recall, "neighbours": self.neighbours});
                std::fs::write(folder.join(format!("{name}.json")), task.to_string()).expect("WARPLINE_CORPUS");
            }
        }
        Ok(index)
    }
}

fn build(stream: &Stream, parts: &[Tensor<f16>], kind: Kind) -> Result<Index> {
    let index = Index::new(stream.engine(), Options::new(WIDTH).metric(Metric::Cosine).kind(kind).dtype(DType::F16))?;
    for part in parts {
        index.add(&Vec::from_iter((index.len() as u64..).take(part.shape()[0])), part)?;
    }
    Ok(index)
}
