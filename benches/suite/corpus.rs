//! `warpline embed` from Parquet to Parquet, by the host's clock, from the program's start to its end.

use std::fs::File;
use std::path::Path;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use arrow_array::{ArrayRef, Int64Array, RecordBatch, StringArray};
use parquet::arrow::ArrowWriter;
use parquet::basic::Compression;
use parquet::file::properties::WriterProperties;
use warpline::Result;
use warpline::embed::{DEFAULT_MODEL, Download, Embedder, Input, Options};

use crate::embed::{paragraph_texts, time};
use crate::harness::{Amount, Suite, record};
use crate::serve::process::wait_with_peak;
use crate::serve::{bert_base, binary};

/// Leaves the model and the table in the corpus's folder, for the wheel.
pub fn run(suite: &mut Suite) -> Result<()> {
    let info = suite.stream.engine().info().clone();
    let (Some(texts), Some(binary), Some(folder)) = (paragraph_texts(), binary(), crate::windows::folder()) else {
        eprintln!("skipped the tables: they need WARPLINE_CORPUS and the command line");
        return Ok(());
    };
    if suite.is_brief || info.capabilities.tier.is_none() {
        return Ok(());
    }
    let rows = 1_000_000 >> suite.shrink;
    let (model, amount) = (folder.join("bert-base"), Amount::Items(rows, "texts/s"));
    let save_model = || -> Result<()> {
        if !model.exists() {
            let saved = bert_base(&Download::new(DEFAULT_MODEL).fetch()?, false, &folder);
            std::fs::rename(saved.keep(), &model).expect("WARPLINE_CORPUS");
        }
        Ok(())
    };
    suite.once("corpus parquet", amount, |stream| {
        save_model()?;
        let [(_, tenth), (elapsed, whole)] = [rows / 10, rows].map(|rows| {
            let (input, output) = (folder.join("paragraphs.parquet"), folder.join("vectors.parquet"));
            write_table(&input, &texts, rows).expect("WARPLINE_CORPUS");
            let (mut command, start) = (Command::new(&binary), Instant::now());
            command.args(["embed", "--device=0", "--model"]).args([&model, &input]).arg("-o").arg(&output);
            let (status, peak) = wait_with_peak(&mut command.spawn().expect("the command line"));
            let elapsed = start.elapsed();
            assert!(status.success() && output.metadata().is_ok_and(|about| about.len() > 3072 * rows as u64));
            std::fs::remove_file(output).expect("WARPLINE_CORPUS");
            (elapsed, peak as f64 / f64::from(1 << 20))
        });
        eprintln!("the peak was {tenth:.0} MiB for a tenth of the rows, and {whole:.0} MiB for all");
        record(stream, "corpus parquet, memory", "times a tenth's", Some(whole), tenth, 0.0);
        Ok(elapsed)
    })?;
    suite.once("corpus parquet, in process", amount, |stream| {
        save_model()?;
        let (embedder, input) = (Embedder::load(stream.engine(), &model, Options::new())?, Input::texts(&texts));
        // A quarter of the texts is enough for the clock to settle.
        let calls = (rows / 4).div_ceil(texts.len());
        let elapsed: Duration = time(&embedder, &input, 1, 2).and_then(|_| time(&embedder, &input, calls as u64, 2))?;
        Ok(elapsed.mul_f64(rows as f64 / (calls * texts.len()) as f64))
    })
}

/// The texts repeat, so no dictionary is used, which would hide them.
fn write_table(path: &Path, texts: &[String], rows: usize) -> anyhow::Result<()> {
    let ids: ArrayRef = Arc::new(Int64Array::from_iter_values(0..rows as i64));
    let column = Arc::new(StringArray::from_iter_values((0..rows).map(|row| &texts[row % texts.len()])));
    let batch = RecordBatch::try_from_iter([("id", ids), ("text", column)])?;
    let properties = WriterProperties::builder().set_compression(Compression::SNAPPY).set_dictionary_enabled(false);
    let mut writer = ArrowWriter::try_new(File::create(path)?, batch.schema(), Some(properties.build()))?;
    writer.write(&batch)?;
    Ok(writer.close().map(drop)?)
}
