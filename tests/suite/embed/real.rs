//! Published models, against what `scripts/embedding_reference.py` got from sentence-transformers.
//!
//! These download about 4.5 GB, so they run only if `WARPLINE_REQUIRE` names `models`.

#[path = "../../../examples/vision_transformer/model.rs"]
mod vit;

use std::path::PathBuf;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use fastrand::Rng;
use serde_json::Value;
use warpline::embed::{Classifier, DEFAULT_MODEL, Embedder, Input, Options, Reranker};
use warpline::{DType, f16};

use super::{downloaded, relative_error};
use crate::support::{Outcome, Target, cases, skip_unless};

cases![
    minilm,
    distilbert,
    roberta,
    xlm_roberta,
    mpnet,
    modernbert,
    llama,
    vision_transformer,
    pairs_are_reranked,
    sentiments_are_classified,
    ids_are_the_librarys,
    cached_words_give_the_librarys_ids,
    eight_bits_keep_the_neighbours,
];

static REFERENCE: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("reference.json")).unwrap());
/// A cosine of 0.9999, and the right length too.
const TOLERANCE: f64 = 0.014;
/// Loading records a graph for each size of batch up to this, and the texts need no more.
const BATCH_TOKENS: usize = 512;

fn read<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn folder_of(id: &str) -> Outcome<PathBuf> {
    let is_wanted = std::env::var("WARPLINE_REQUIRE").is_ok_and(|list| list.contains("models"));
    skip_unless(is_wanted, "it downloads a model; run it with WARPLINE_REQUIRE=models scripts/test ::real::")?;
    downloaded(id)
}

/// Checks the ids of every text, and the vectors of the first `count`.
fn published(target: &Target, name: &str, dtype: DType, count: usize, tolerance: f64) -> Outcome {
    let folder = folder_of(REFERENCE[name]["model"].as_str().unwrap())?;
    let embedder = Embedder::load(target.open()?, folder, Options::new().dtype(dtype).batch_tokens(BATCH_TOKENS))?;
    let (texts, vectors): (Vec<String>, Vec<String>) = (read(&REFERENCE["texts"]), read(&REFERENCE[name]["vectors"]));
    let ids: Vec<Vec<u32>> = read(&REFERENCE[name]["ids"]);
    assert!(ids.len() == texts.len() && (1..=vectors.len()).contains(&count));
    for (text, ids) in texts.iter().zip(ids) {
        assert_eq!(embedder.tokenize(text)?, ids, "{name}: {text:?}");
    }
    let (values, mut worst) = (embedder.embed(Input::texts(&texts[..count])).wait()?.values, 0.0_f64);
    assert_eq!(values.len(), count * embedder.dimension());
    for (i, (got, wanted)) in values.chunks(embedder.dimension()).zip(vectors).enumerate() {
        let wanted: Vec<f64> =
            BASE64_STANDARD.decode(wanted)?.as_chunks().0.iter().map(|x| f16::from_le_bytes(*x).into()).collect();
        let error = relative_error(got, &wanted);
        assert!(error < tolerance, "{name}: text {i} is off by {error}");
        worst = worst.max(error);
    }
    println!("{name}: 1 - cosine is at most {:.1e}", worst * worst / 2.0);
    Ok(())
}

fn minilm(target: &Target) -> Outcome {
    let types = [(DType::F16, 8, TOLERANCE), (DType::BF16, 3, 0.03), (DType::F32, 3, 0.002)];
    types.into_iter().try_for_each(|(dtype, count, tolerance)| published(target, "minilm", dtype, count, tolerance))
}

fn distilbert(target: &Target) -> Outcome {
    published(target, "distilbert", DType::F16, 3, TOLERANCE)
}

fn roberta(target: &Target) -> Outcome {
    published(target, "roberta", DType::F16, 3, TOLERANCE)
}

/// Its table of words is past a software adapter's binding.
fn xlm_roberta(target: &Target) -> Outcome {
    published(target, "xlm-roberta", DType::F16, 3, TOLERANCE)
}

fn mpnet(target: &Target) -> Outcome {
    published(target, "mpnet", DType::F16, 3, TOLERANCE)
}

fn modernbert(target: &Target) -> Outcome {
    published(target, "modernbert", DType::F16, 3, TOLERANCE)
}

/// SmolLM2 has Llama's architecture, and a few activations in the tens of thousands.
fn llama(target: &Target) -> Outcome {
    let types = [(DType::F32, 0.002), (DType::F16, TOLERANCE), (DType::BF16, 0.05)];
    types.into_iter().try_for_each(|(dtype, tolerance)| published(target, "llama", dtype, 1, tolerance))
}

/// The example's model, on an image that follows a formula.
fn vision_transformer(target: &Target) -> Outcome {
    let (case, stream) = (&REFERENCE["vit"], &target.stream()?);
    let weights = warpline::nn::Weights::open(folder_of(case["model"].as_str().unwrap())?)?;
    let config = vit::Config { layers: 12, heads: 12, patch: 16, epsilon: 1e-12 };
    let model = vit::VisionTransformer::load(stream, &weights, &config, DType::F16)?;
    let pixel = |i: usize| ((i % 224 * (3 + i / 224 / 224) + i / 224 % 224 * 2) % 97) as f32 / 48.0 - 1.0;
    let pixels = stream.upload(&Vec::from_iter((0..3 * 224 * 224).map(pixel)), [1, 3, 224, 224])?;
    let (logits, wanted) =
        (stream.download(&model.classify(stream, &pixels)?).wait()?, read::<Vec<f64>>(&case["logits"]));
    let error = relative_error(&logits, &wanted);
    println!("vit: the logits are off by {error:.1e}");
    assert!(logits.len() == 1000 && error < TOLERANCE);
    Ok(())
}

fn sentiments_are_classified(target: &Target) -> Outcome {
    let case = &REFERENCE["classifier"];
    let options = Options::new().batch_tokens(BATCH_TOKENS);
    let classifier = Classifier::load(target.open()?, folder_of(case["model"].as_str().unwrap())?, options)?;
    let logits = classifier.predict(Input::texts(read::<Vec<String>>(&case["texts"]))).wait()?.logits;
    assert_eq!(classifier.labels(), ["NEGATIVE", "POSITIVE"]);
    assert!(logits.len() == 4 && relative_error(&logits, &read::<Vec<f64>>(&case["logits"])) < TOLERANCE);
    Ok(())
}

fn pairs_are_reranked(target: &Target) -> Outcome {
    let case = &REFERENCE["reranker"];
    let reranker = Reranker::load(target.open()?, folder_of(case["model"].as_str().unwrap())?, Options::new())?;
    let (pairs, mut scores): (Vec<(String, String)>, _) = (read(&case["pairs"]), Vec::new());
    for group in pairs.chunk_by(|a, b| a.0 == b.0) {
        scores.extend(reranker.score(&group[0].0, Input::texts(group.iter().map(|pair| &pair.1))).wait()?.values);
    }
    let wanted: Vec<f32> = read(&case["scores"]);
    assert!(
        !scores.is_empty()
            && scores.len() == wanted.len()
            && scores.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 0.03),
        "{scores:?}"
    );
    Ok(())
}

/// Our shortcut for ASCII, and our reading only the start of a long text, change no id.
fn ids_are_the_librarys(target: &Target) -> Outcome {
    let (folder, rng) = (folder_of(DEFAULT_MODEL)?, &mut Rng::with_seed(125));
    let embedder = Embedder::load(target.open()?, &folder, Options::new())?;
    let mut library = tokenizers::Tokenizer::from_file(folder.join("tokenizer.json")).unwrap();
    let limit = tokenizers::TruncationParams { max_length: embedder.max_tokens(), ..Default::default() };
    library.with_padding(None).with_truncation(Some(limit)).unwrap();
    let (long, gap) = ("q".repeat(99), " ".repeat(900));
    let parts = [
        " ",
        " ",
        " ",
        "\t",
        "\r\n",
        "\x0c",
        "\0",
        "The",
        "unbelievab",
        "ly",
        "[SEP]",
        "[sep]",
        "[",
        "##",
        "É",
        "\u{301}",
        "中",
        "\u{a0}",
        "🙂",
        "3.14",
        &long,
        &gap,
    ];
    for _ in 0..1500 {
        let count = if rng.u8(..10) == 0 { 3000 } else { rng.usize(..30) };
        let mut part =
            |_| if rng.bool() { rng.choice(parts).unwrap().to_owned() } else { rng.char('\0'..='\x7f').into() };
        let text: String = (0..count).map(&mut part).collect();
        assert_eq!(embedder.tokenize(&text)?, library.encode(&*text, true).unwrap().get_ids(), "{text:?}");
    }
    Ok(())
}

/// Each line of the licence that has several words.
fn licence_lines() -> Vec<&'static str> {
    include_str!("../../../LICENSE-APACHE").lines().map(str::trim).filter(|line| line.len() > 30).collect()
}

fn cached_words_give_the_librarys_ids(target: &Target) -> Outcome {
    let (folder, rng) = (folder_of(REFERENCE["modernbert"]["model"].as_str().unwrap())?, &mut Rng::with_seed(200));
    let embedder = Embedder::load(target.open()?, &folder, Options::new().batch_tokens(16))?;
    let mut library = tokenizers::Tokenizer::from_file(folder.join("tokenizer.json")).unwrap();
    library.with_padding(None).with_truncation(None).unwrap();
    let lines = licence_lines();
    for _ in 0..1000 {
        let text = [lines[rng.usize(..lines.len())], &super::retrieval::awkward_text(rng, 30)].concat().repeat(2);
        assert_eq!(embedder.tokenize(&text)?, library.encode(&*text, true).unwrap().get_ids(), "{text:?}");
    }
    Ok(())
}

/// Prints the figures of `docs/models.md`. `WARPLINE_EIGHT_BITS` names another model to measure, with no bound.
fn eight_bits_keep_the_neighbours(target: &Target) -> Outcome {
    let (other, lines) = (std::env::var("WARPLINE_EIGHT_BITS").ok(), &licence_lines()[..100]);
    let (folder, engine) = (folder_of(other.as_deref().unwrap_or(DEFAULT_MODEL))?, target.open()?);
    let directions = |options: Options| -> Outcome<Vec<Vec<f32>>> {
        let embedder = Embedder::load(engine, &folder, options.batch_tokens(BATCH_TOKENS))?;
        let values = embedder.embed(Input::texts(lines.to_vec())).wait()?.values;
        let unit = |row: &[f32]| Vec::from_iter(row.iter().map(|x| x / dot(row, row).sqrt()));
        Ok(values.chunks(embedder.dimension()).map(unit).collect())
    };
    let ten_nearest = |rows: &[Vec<f32>], query: usize| {
        let mut others = Vec::from_iter((0..rows.len()).filter(|&row| row != query));
        others.sort_by(|&a, &b| dot(&rows[query], &rows[b]).total_cmp(&dot(&rows[query], &rows[a])));
        others[..10].to_vec()
    };
    let exact = directions(Options::new().dtype(DType::F32))?;
    for bytes in [DType::I8, DType::E4M3] {
        let rounded = directions(Options::new().quantize(bytes))?;
        let cosines = Vec::from_iter(exact.iter().zip(&rounded).map(|(a, b)| dot(a, b)));
        let (mean, least) = (cosines.iter().sum::<f32>() / 100.0, cosines.iter().copied().fold(1.0, f32::min));
        let shared =
            |query| ten_nearest(&exact, query).iter().filter(|it| ten_nearest(&rounded, query).contains(it)).count();
        let agreement = (0..100).map(shared).sum::<usize>() as f32 / 1000.0;
        println!(
            "{bytes}: the mean cosine is {mean:.4}, the least {least:.4}, and the top-10 agreement {agreement:.3}"
        );
        assert!(other.is_some() || (least > 0.98 && agreement > 0.9));
    }
    Ok(())
}

fn dot(a: &[f32], b: &[f32]) -> f32 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}
