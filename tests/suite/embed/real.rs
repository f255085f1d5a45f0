//! Published models, against what `scripts/embedding_reference.py` got from sentence-transformers.

use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use fastrand::Rng;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::Value;
use warpline::embed::{DEFAULT_MODEL, Embedder, Input, Options, Reranker};
use warpline::{DType, f16};

use super::{downloaded, relative_error};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    minilm,
    distilbert,
    roberta,
    xlm_roberta,
    mpnet,
    a_models_own_settings_hold,
    pairs_are_reranked,
    ids_are_the_librarys
];

static REFERENCE: LazyLock<Value> = LazyLock::new(|| serde_json::from_str(include_str!("reference.json")).unwrap());
/// A cosine of 0.9999, and the right length too.
const TOLERANCE: f64 = 0.014;

fn read<T: serde::de::DeserializeOwned>(value: &Value) -> T {
    serde_json::from_value(value.clone()).unwrap()
}

fn assert_matches(embedder: &Embedder, name: &str, tolerance: f64) -> Outcome {
    let (texts, vectors): (Vec<String>, Vec<String>) = (read(&REFERENCE["texts"]), read(&REFERENCE[name]["vectors"]));
    for (text, ids) in texts.iter().zip(read::<Vec<Vec<u32>>>(&REFERENCE[name]["ids"])) {
        assert_eq!(embedder.tokenize(text)?, ids, "{name}: {text:?}");
    }
    let (values, mut worst) = (embedder.embed(Input::texts(&texts[..vectors.len()])).wait()?.values, 0.0_f64);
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

fn published(target: &Target, name: &str, dtype: DType, tolerance: f64) -> Outcome {
    let folder = downloaded(REFERENCE[name]["model"].as_str().unwrap())?;
    assert_matches(&Embedder::load(target.open()?, folder, Options::new().dtype(dtype))?, name, tolerance)
}

fn minilm(target: &Target) -> Outcome {
    let types = [(DType::F16, TOLERANCE), (DType::BF16, 0.03), (DType::F32, 0.002)];
    types.into_iter().try_for_each(|(dtype, tolerance)| published(target, "minilm", dtype, tolerance))
}

fn distilbert(target: &Target) -> Outcome {
    published(target, "distilbert", DType::F16, TOLERANCE)
}

fn roberta(target: &Target) -> Outcome {
    published(target, "roberta", DType::F16, TOLERANCE)
}

/// Its table of words is past a software adapter's binding.
fn xlm_roberta(target: &Target) -> Outcome {
    published(target, "xlm-roberta", DType::F16, TOLERANCE)
}

fn mpnet(target: &Target) -> Outcome {
    published(target, "mpnet", DType::F16, TOLERANCE)
}

fn copy_folder(from: &Path, to: &Path) -> std::io::Result<()> {
    fs::create_dir_all(to)?;
    fs::read_dir(from)?.try_for_each(|entry| {
        let (from, to) = entry.map(|entry| (entry.path(), to.join(entry.file_name())))?;
        if from.is_dir() { copy_folder(&from, &to) } else { fs::copy(from, to).map(drop) }
    })
}

fn a_models_own_settings_hold(target: &Target) -> Outcome {
    let source = downloaded(DEFAULT_MODEL)?;
    let dense: Vec<f32> = (0..100 * 384).map(|i| (i * 37 % 101 - 50) as f32 / 512.0).collect();
    let view = |shape: Vec<usize>| {
        TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(&dense[..shape.iter().product()]))
    };
    let dense =
        safetensors::serialize([("linear.weight", view(vec![100, 384])?), ("linear.bias", view(vec![100])?)], None)?;
    for (name, case) in REFERENCE.as_object().unwrap() {
        let Some(files) = case["files"].as_object().filter(|files| !files.is_empty()) else { continue };
        let folder = tempfile::tempdir()?;
        copy_folder(&source, folder.path())?;
        fs::create_dir(folder.path().join("2_Dense"))?;
        fs::write(folder.path().join("2_Dense/model.safetensors"), &dense)?;
        files.iter().try_for_each(|(file, contents)| fs::write(folder.path().join(file), contents.to_string()))?;
        let embedder = Embedder::load(target.open()?, &folder, Options::new())?;
        assert_matches(&embedder, name, TOLERANCE)?;

        if name == "a prompt that is pooled" {
            let vector = |input| embedder.embed(input).wait().map(|vectors| vectors.values);
            let wanted = vector(Input::texts(["x a cat"]).prompt(""))?;
            assert_eq!(vector(Input::texts(["a cat"]).prompt_name("other"))?, wanted);
            assert_eq!(vector(Input::texts(["cat"]).prompt("x a "))?, wanted);
            assert_fails!(vector(Input::texts(["cat"]).prompt_name("passage")), InvalidInput, "passage", "other");
        }
    }
    Ok(())
}

fn pairs_are_reranked(target: &Target) -> Outcome {
    let case = &REFERENCE["reranker"];
    let reranker = Reranker::load(target.open()?, downloaded(case["model"].as_str().unwrap())?, Options::new())?;
    let (pairs, mut scores): (Vec<(String, String)>, _) = (read(&case["pairs"]), Vec::new());
    for group in pairs.chunk_by(|a, b| a.0 == b.0) {
        scores.extend(reranker.score(&group[0].0, Input::texts(group.iter().map(|pair| &pair.1))).wait()?.values);
    }
    let wanted: Vec<f32> = read(&case["scores"]);
    assert!(
        scores.len() == wanted.len() && scores.iter().zip(&wanted).all(|(a, b)| (a - b).abs() < 0.03),
        "{scores:?}"
    );
    let (query, passage) = pairs.last().unwrap();
    assert_fails!(reranker.score(query, Input::texts([passage]).truncate(false)).wait(), InvalidInput, "512 tokens");
    assert_fails!(reranker.score(query, Input::tokens([[1, 2]])).wait(), InvalidInput, "token ids");
    Ok(())
}

/// Our shortcut for ASCII, and our reading only the start of a long text, change no id.
fn ids_are_the_librarys(target: &Target) -> Outcome {
    let (folder, rng) = (downloaded(DEFAULT_MODEL)?, &mut Rng::with_seed(125));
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
