//! Small folders of each family and setting, against what `scripts/tiny_model_reference.py` got from
//! sentence-transformers. That script says how a case describes its folder.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine as _};
use safetensors::tensor::{Dtype, TensorView};
use serde::Deserialize;
use serde_json::{Map, Value, json};
use tempfile::TempDir;
use warpline::DType;
use warpline::embed::{Classifier, Embedder, Input, Options, Reranker, SparseEmbedder};

use super::{CLOSE, relative_error};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    each_folder_embeds_as_in_sentence_transformers,
    each_folder_reranks_as_in_sentence_transformers,
    each_folder_classifies_as_in_transformers,
    each_folder_gives_sparse_vectors_as_in_sentence_transformers,
    max_active_dims_keeps_the_largest_weights,
    older_configurations_mean_the_same,
    any_value_of_a_setting_runs_or_is_an_error,
    a_yes_no_reranker_follows_its_own_modules,
    a_raw_reranker_gives_logits,
    a_model_that_overflows_f16_gets_a_wider_type,
    prompts_are_chosen
];

type Named<T> = std::collections::BTreeMap<String, T>;

#[derive(Deserialize)]
pub struct Reference {
    pub texts: Vec<String>,
    pub pairs: Vec<(String, String)>,
    families: Named<Map<String, Value>>,
    embedders: Named<Folder>,
    pub rerankers: Named<Folder>,
    pub classifiers: Named<Folder>,
    pub sparse: Named<Folder>,
}

#[derive(Clone, Deserialize)]
pub struct Folder {
    family: String,
    changes: Map<String, Value>,
    #[serde(default)]
    ids: Vec<Vec<u32>>,
    #[serde(alias = "scores")]
    vectors: String,
    #[serde(flatten)]
    tokens: Option<Tokens>,
}

/// Only a family's plain folder has these.
#[derive(Clone, Deserialize)]
struct Tokens {
    /// Of the first text.
    token_vectors: String,
    whole_ids: Vec<Vec<u32>>,
    /// Of the third text, in characters.
    offsets: Vec<[usize; 2]>,
    decoded: Vec<String>,
}

/// Tight enough to tell GELU from its approximation.
const EXACT: f64 = 1e-5;

fn options(dtype: DType) -> Options {
    Options::new().dtype(dtype).batch_tokens(256)
}

fn weights(shapes: &Value) -> Outcome<Vec<u8>> {
    let shapes = Named::<Option<Vec<usize>>>::deserialize(shapes)?.into_iter();
    let tensors = shapes.filter_map(|(name, shape)| Some((name, shape?))).map(|(name, shape)| {
        let start: i64 = name.bytes().map(i64::from).sum();
        let centre = f32::from(name.to_lowercase().ends_with("norm.weight"));
        let value = |i: i64| ((i * i * 31 + i * 17) % 509 - 254) as f32 / 512.0 + centre;
        let values: Vec<f32> = (start..).take(shape.iter().product()).map(value).collect();
        (name, shape, values)
    });
    let (tensors, mut views) = (Vec::from_iter(tensors), Vec::new());
    for (name, shape, values) in &tensors {
        views.push((name, TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(values))?));
    }
    Ok(safetensors::serialize(views, None)?)
}

impl Reference {
    pub fn read() -> Outcome<Self> {
        Ok(serde_json::from_str(include_str!("tiny.json"))?)
    }

    /// An embedder's folder, and the vectors that are wanted of it.
    pub fn embedder_case(&self, name: &str) -> Outcome<(TempDir, Vec<f64>)> {
        self.case(&self.embedders[name])
    }

    pub fn embedder(&self, name: &str) -> Outcome<TempDir> {
        self.lay_out(&self.embedders[name])
    }

    /// Its folder, and the results that are wanted of it.
    pub fn case(&self, case: &Folder) -> Outcome<(TempDir, Vec<f64>)> {
        Ok((self.lay_out(case)?, case.wanted()?))
    }

    fn lay_out(&self, Folder { family, changes, .. }: &Folder) -> Outcome<TempDir> {
        let (mut files, folder) = (self.families[family].clone(), tempfile::tempdir()?);
        for (name, change) in changes.clone() {
            match (files.get_mut(&name), change) {
                (Some(Value::Object(file)), Value::Object(change)) => file.extend(change),
                (_, whole) => drop(files.insert(name, whole)),
            }
        }
        for (name, contents) in files {
            let path = folder.path().join(&name);
            fs::create_dir_all(path.parent().unwrap())?;
            match contents {
                Value::Null => {}
                Value::String(text) => fs::write(path, text)?,
                shapes if name.ends_with(".safetensors") => fs::write(path, weights(&shapes)?)?,
                json => fs::write(path, json.to_string())?,
            }
        }
        Ok(folder)
    }
}

fn floats(packed: &str) -> Outcome<Vec<f64>> {
    Ok(BASE64_STANDARD.decode(packed)?.as_chunks().0.iter().map(|x| f32::from_le_bytes(*x).into()).collect())
}

impl Folder {
    fn wanted(&self) -> Outcome<Vec<f64>> {
        floats(&self.vectors)
    }

    /// With further changes, which each replace any that it had to that file.
    fn with(&self, changes: Value) -> Self {
        let mut changed = self.clone();
        changed.changes.extend(changes.as_object().cloned().unwrap());
        changed
    }
}

impl Tokens {
    fn check(&self, embedder: &Embedder, texts: &[String], name: &str) -> Outcome {
        let (got, wanted) = (embedder.embed_tokens(Input::texts(&texts[..1])).wait()?, floats(&self.token_vectors)?);
        assert!(got.values[0].len() == wanted.len() && relative_error(&got.values[0], &wanted) < EXACT, "{name}");
        let tokenizer = embedder.tokenizer();
        for (text, ids) in texts.iter().zip(&self.whole_ids) {
            assert_eq!(Vec::from_iter(tokenizer.encode(text)?.iter().map(|token| token.id)), *ids, "{name}");
        }
        for (ids, text) in self.whole_ids.iter().zip(&self.decoded) {
            assert_eq!(tokenizer.decode(ids, true)?, *text, "{name}");
        }
        let characters = |bytes: usize| texts[2][..bytes].chars().count();
        let places = tokenizer.encode(&texts[2])?.into_iter().map(|token| token.bytes.unwrap_or_default());
        // RoBERTa's class moves a token's start past its space.
        let ends = Vec::from_iter(places.map(|bytes| [bytes.start, bytes.end].map(characters)));
        let is_same =
            |(ours, theirs): (&[usize; 2], &[usize; 2])| ours == theirs || (name == "roberta" && ours[1] == theirs[1]);
        assert!(ends.len() == self.offsets.len() && ends.iter().zip(&self.offsets).all(is_same), "{name}: {ends:?}");
        Ok(())
    }
}

fn each_folder_embeds_as_in_sentence_transformers(target: &Target) -> Outcome {
    let reference = Reference::read()?;
    for (name, case) in &reference.embedders {
        let (folder, wanted) = (reference.lay_out(case)?, case.wanted()?);
        let changes_layers = case.changes.is_empty() || case.changes.contains_key("config.json");
        for (dtype, tolerance) in [(DType::F32, EXACT)].into_iter().chain(changes_layers.then_some((DType::F16, CLOSE)))
        {
            let embedder = Embedder::load(target.open()?, &folder, options(dtype))?;
            let ids = reference.texts.iter().map(|text| embedder.tokenize(text)).collect::<Result<Vec<_>, _>>()?;
            assert_eq!(ids, case.ids, "{name}");
            let (vectors, width) = (embedder.embed(Input::texts(&reference.texts)).wait()?, embedder.dimension());
            assert_eq!([vectors.values.len(), wanted.len()], [ids.len() * width; 2], "{name}");
            for (i, (got, wanted)) in vectors.values.chunks(width).zip(wanted.chunks(width)).enumerate() {
                // A text with no token pools to zeros.
                let are_zeros = wanted.iter().all(|&x| x == 0.0) && got.iter().all(|&x| x == 0.0);
                let error = relative_error(got, wanted);
                assert!(are_zeros || error < tolerance, "{name}: text {i} is off by {error} in {dtype}");
            }
            if let Some(tokens) = case.tokens.as_ref().filter(|_| dtype == DType::F32) {
                tokens.check(&embedder, &reference.texts, name)?;
            }
            if !case.changes.contains_key("config_sentence_transformers.json") {
                assert_eq!(vectors.tokens, ids.concat().len(), "{name}");
            }
        }
    }
    Ok(())
}

fn each_folder_reranks_as_in_sentence_transformers(target: &Target) -> Outcome {
    let reference = Reference::read()?;
    for (name, case) in &reference.rerankers {
        let reranker = Reranker::load(target.open()?, reference.lay_out(case)?, options(DType::F32))?;
        let mut scores = Vec::new();
        for (query, passage) in &reference.pairs {
            scores.extend(reranker.score(query, Input::texts([passage])).wait()?.values);
        }
        let wanted = case.wanted()?;
        assert!(relative_error(&scores, &wanted) < EXACT, "{name}: {scores:?} are not {wanted:?}");

        let (query, passage) = reference.pairs.last().unwrap();
        assert!(reranker.score(query, Input::texts([passage])).wait()?.inputs[0].was_cut, "{name}");
        assert_fails!(reranker.score(query, Input::texts([passage]).truncate(false)).wait(), InvalidInput, "0 tokens");
        assert_fails!(reranker.score(query, Input::tokens([[1, 2]])).wait(), InvalidInput, "token ids");
    }
    Ok(())
}

fn a_raw_reranker_gives_logits(target: &Target) -> Outcome {
    let reference = Reference::read()?;
    let ((folder, wanted), (query, passage)) =
        (reference.case(&reference.rerankers["token types"])?, &reference.pairs[0]);
    let reranker = Reranker::load(target.open()?, &folder, options(DType::F32).raw(true))?;
    let logit = f64::from(reranker.score(query, Input::texts([passage])).wait()?.values[0]);
    assert!((1.0 / (1.0 + (-logit).exp()) - wanted[0]).abs() < EXACT, "{logit}");
    let pooled = Options::new().pooling(warpline::nn::Pooling::Mean);
    assert_fails!(Reranker::load(target.open()?, &folder, pooled), InvalidInput, "pooling");
    Ok(())
}

fn each_folder_classifies_as_in_transformers(target: &Target) -> Outcome {
    let reference = Reference::read()?;
    for (name, case) in &reference.classifiers {
        let classifier = Classifier::load(target.open()?, reference.lay_out(case)?, options(DType::F32))?;
        let texts = classifier.predict(Input::texts(&reference.texts)).wait()?;
        let pairs = classifier.predict(Input::pairs(reference.pairs.clone())).wait()?;
        let (logits, wanted, labels) = ([texts.logits, pairs.logits].concat(), case.wanted()?, classifier.labels());
        assert!(logits.len() == wanted.len() && relative_error(&logits, &wanted) < EXACT, "{name}: {logits:?}");

        let total = |row: &[f64]| row.iter().map(|logit| logit.exp()).sum::<f64>();
        let share = |row: &[f64], logit: f64| {
            logit.exp() / if name.contains("not exclusive") { 1.0 + logit.exp() } else { total(row) }
        };
        let wanted =
            Vec::from_iter(wanted.chunks(labels.len()).flat_map(|row| row.iter().map(|&logit| share(row, logit))));
        assert!(relative_error(&[texts.probabilities, pairs.probabilities].concat(), &wanted) < EXACT, "{name}");
        let named: &[&str] = if name == "three labels" { &["no", "maybe", "yes"] } else { &["LABEL_0", "LABEL_1"] };
        assert_eq!(labels, named);
    }
    Ok(())
}

fn each_folder_gives_sparse_vectors_as_in_sentence_transformers(target: &Target) -> Outcome {
    let reference = Reference::read()?;
    for (name, case) in &reference.sparse {
        let splade = SparseEmbedder::load(target.open()?, reference.lay_out(case)?, options(DType::F32))?;
        let (vectors, wanted) = (splade.embed(Input::texts(&reference.texts[..3])).wait()?.values, case.wanted()?);
        assert_eq!(vectors.len() * splade.dimension(), wanted.len(), "{name}");
        for (vector, wanted) in vectors.iter().zip(wanted.chunks(splade.dimension())) {
            let mut dense = vec![0.0; wanted.len()];
            vector.indices.iter().zip(&vector.values).for_each(|(&id, &weight)| dense[id as usize] = weight);
            assert!(vector.indices.is_sorted() && vector.values.iter().all(|&weight| weight > 0.0), "{name}");
            assert!(relative_error(&dense, wanted) < EXACT, "{name}");
        }
    }
    Ok(())
}

fn max_active_dims_keeps_the_largest_weights(target: &Target) -> Outcome {
    let reference = Reference::read()?;
    let entries = |settings: Value| -> Outcome<Vec<(u32, f32)>> {
        let case = reference.sparse["bert"].with(json!({"config_sentence_transformers.json": settings}));
        let splade = SparseEmbedder::load(target.open()?, reference.lay_out(&case)?, options(DType::F32))?;
        let vector = splade.embed(Input::texts(&reference.texts[..1])).wait()?.values.remove(0);
        Ok(vector.indices.into_iter().zip(vector.values).collect())
    };
    let (whole, kept) = (entries(json!({}))?, entries(json!({"max_active_dims": 3}))?);
    let rank = |weight: f32| whole.iter().filter(|other| other.1 > weight).count();
    assert!(whole.len() > 3 && kept.len() == 3 && kept.is_sorted(), "{kept:?}");
    assert!(kept.iter().all(|entry| whole.contains(entry) && rank(entry.1) < 3), "{kept:?}");
    Ok(())
}

/// The same settings, as a model's remote code and different versions of transformers spell them.
fn older_configurations_mean_the_same(target: &Target) -> Outcome {
    let reference = Reference::read()?;
    let vectors = |family: &str, config: Value| -> Outcome<_> {
        let folder = reference.lay_out(&reference.embedders[family].with(json!({"config.json": config})))?;
        Ok(Embedder::load(target.open()?, folder, options(DType::F32))?
            .embed(Input::texts(&reference.texts))
            .wait()?
            .values)
    };
    let nomic = json!({
        "n_embd": 16, "hidden_size": null, "n_layer": 2, "num_hidden_layers": null,
        "n_head": 2, "num_attention_heads": null,
        "n_inner": 24, "intermediate_size": null, "layer_norm_epsilon": 1e-5, "layer_norm_eps": null,
        "activation_function": "swiglu", "rotary_emb_base": 1000, "rotary_emb_fraction": 1.0, "prenorm": false,
    });
    assert_eq!(vectors("nomic_bert", nomic)?, vectors("nomic_bert", json!({}))?);
    // Heads of 8 make the fixed NTK scaling by 16 a linear one by 2.
    let own =
        json!({"model_type": "new", "position_embedding_type": "rope", "rope_scaling": {"type": "ntk", "factor": 16}});
    assert_eq!(vectors("gte", own)?, vectors("gte", json!({"rope_scaling": {"type": "linear", "factor": 2}}))?);
    let beside_empty = json!({"rope_scaling": {}, "rope_parameters": {"rope_type": "linear", "factor": 2}});
    assert_eq!(
        vectors("llama", beside_empty)?,
        vectors("llama", json!({"rope_scaling": {"type": "linear", "factor": 2}}))?
    );
    // transformers 5 saves Gemma's rotary settings by layer type.
    let by_type = json!({"rope_parameters": {
        "full_attention": {"rope_type": "default", "rope_theta": 500},
        "sliding_attention": {"rope_type": "default", "rope_theta": 50},
    }});
    let flat = json!({"rope_theta": 500, "rope_local_base_freq": 50});
    assert_eq!(vectors("gemma3_text", by_type)?, vectors("gemma3_text", flat)?);
    let implied = json!({"global_rope_theta": 50, "local_rope_theta": null, "sliding_window": 2});
    let stated = json!({"global_rope_theta": 50, "local_rope_theta": 50, "local_attention": 4});
    assert_eq!(vectors("modernbert", implied)?, vectors("modernbert", stated)?);
    Ok(())
}

fn any_value_of_a_setting_runs_or_is_an_error(target: &Target) -> Outcome {
    let (reference, engine, mut rng) = (Reference::read()?, target.open()?, fastrand::Rng::with_seed(201));
    let keys = "head_dim rope_theta rope_scaling sliding_window local_attention layer_types pad_token_id type_vocab_size \
        max_position_embeddings num_key_value_heads num_attention_heads rms_norm_eps query_pre_attn_scalar is_causal";
    let scaled =
        |kind, factor| json!({"rope_type": kind, "factor": factor, "low_freq_factor": 1, "high_freq_factor": 1});
    let values =
        json!([0, 1, 3, -1, 0.5, 1e300, 16_000_000, "x", null, true, [], {}, scaled("yarn", 0), scaled("llama3", 2)]);
    let (keys, mut outcomes) = (Vec::from_iter(keys.split_whitespace()), [0; 2]);
    for family in reference.families.keys().cycle().take(200) {
        let change = json!({"config.json": {keys[rng.usize(..keys.len())]: values[rng.usize(..14)]}});
        let folder = reference.lay_out(&reference.embedders[family].with(change.clone()))?;
        let loaded = Embedder::load(engine, folder, Options::new().dtype(DType::F32).batch_tokens(16));
        let result = loaded.and_then(|embedder| embedder.embed(Input::texts(["the cat"])).wait());
        assert!(result.iter().all(|vectors| vectors.values.len() == 16), "{family}: {change}");
        outcomes[usize::from(result.is_ok())] += 1;
    }
    assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
    Ok(())
}

/// As sentence-transformers saves Qwen3-Reranker. Its answers are the other way round here.
fn a_yes_no_reranker_follows_its_own_modules(target: &Target) -> Outcome {
    let reference = Reference::read()?;
    let (case, (query, passage)) = (&reference.rerankers["yes or no"], &reference.pairs[0]);
    let id = |word: &str| &reference.families["qwen3"]["tokenizer.json"]["model"]["vocab"][word];
    let output = json!({"method": "forward", "method_output_name": "logits"});
    let saved = case.with(json!({
        "modules.json": super::modules(&[("Transformer", ""), ("LogitScore", "1")]),
        "1/config.json": {"true_token_id": id("no"), "false_token_id": id("yes")},
        "sentence_bert_config.json": {"modality_config": {"text": output, "message": output}},
        "chat_template.jinja": "Judge whether the Document meets the requirements",
    }));
    let load = |case: &Folder| {
        Ok::<_, crate::support::Stop>(Reranker::load(target.open()?, reference.lay_out(case)?, options(DType::F32)))
    };
    let reranker = load(&saved)??;
    let score = |input: Input| reranker.score(query, input).wait().map(|scores| f64::from(scores.values[0]));
    assert!((score(Input::texts([passage]))? + case.wanted()?[0] - 1.0).abs() < EXACT);
    assert_ne!(score(Input::texts([passage]).prompt("Find tea"))?, score(Input::texts([passage]))?);
    assert_fails!(load(&saved.with(json!({"chat_template.jinja": "{{ messages }}"})))?, Unsupported, "chat template");
    Ok(())
}

/// A decoder's gated values pass 65,504, and the next product scales them back.
fn a_model_that_overflows_f16_gets_a_wider_type(target: &Target) -> Outcome {
    let reference = Reference::read()?;
    let (folder, wanted) = reference.embedder_case("qwen3")?;
    let path = folder.path().join("model.safetensors");
    let (bytes, mut scaled) = (fs::read(&path)?, Vec::new());
    for (name, view) in safetensors::SafeTensors::deserialize(&bytes)?.tensors() {
        let power = if name.contains("up_proj") { 16 } else { -16 * i32::from(name.contains("down_proj")) };
        let values =
            view.data().as_chunks().0.iter().flat_map(|x| (f32::from_le_bytes(*x) * 2_f32.powi(power)).to_le_bytes());
        scaled.push((name, view.shape().to_vec(), Vec::from_iter(values)));
    }
    let views =
        scaled.iter().map(|(name, shape, bytes)| (name, TensorView::new(Dtype::F32, shape.clone(), bytes).unwrap()));
    fs::write(&path, safetensors::serialize(views, None)?)?;

    let engine = target.open()?;
    let embed = |options| Embedder::load(engine, &folder, options)?.embed(Input::texts(&reference.texts)).wait();
    assert!(relative_error(&embed(Options::new().batch_tokens(256))?.values, &wanted) < 8.0 * CLOSE);
    assert_fails!(embed(options(DType::F16)), Unsupported, "overflowed");
    Ok(())
}

fn prompts_are_chosen(target: &Target) -> Outcome {
    let reference = Reference::read()?;
    let folder = reference.lay_out(&reference.embedders["a prompt that is pooled"])?;
    let embedder = Embedder::load(target.open()?, &folder, options(DType::F32))?;
    let vector = |input| embedder.embed(input).wait().map(|vectors| vectors.values);
    let wanted = vector(Input::texts(["on the cat"]).prompt(""))?;
    assert_ne!(vector(Input::texts(["on the cat"]))?, wanted);
    assert_eq!(vector(Input::texts(["the cat"]).prompt_name("other"))?, wanted);
    assert_eq!(vector(Input::texts(["cat"]).prompt("on the "))?, wanted);
    assert_fails!(vector(Input::texts(["cat"]).prompt_name("passage")), InvalidInput, "passage", "other");
    Ok(())
}
