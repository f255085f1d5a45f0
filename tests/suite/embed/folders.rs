//! Model folders as they really come, and as they come broken.

use std::collections::BTreeMap;
use std::fs;

use fastrand::Rng;
use safetensors::tensor::{Dtype, TensorView};
use serde_json::json;
use warpline::embed::{Embedder, Input, Options, Reranker, SparseEmbedder};

use super::random_model::POSITIONS;
use super::{CLOSE, SMALL, Saved, modules, sequences, texts_of};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    other_layouts_give_the_same_vectors,
    what_is_not_supported_is_named,
    damage_is_named,
    other_formats_are_named,
    a_template_must_fit_the_model,
    a_classifier_scores_its_first_token
];

/// Shards of `f32` with a prefix and old names, in a subfolder, another family's keys, and JSON from a Windows editor.
fn other_layouts_give_the_same_vectors(target: &Target) -> Outcome {
    let saved = Saved::new(SMALL)?;
    let (inner, mut index) = (saved.path().join("0_Transformer"), BTreeMap::new());
    fs::create_dir(&inner)?;
    for (i, (name, (shape, values))) in saved.model.tensors.iter().enumerate() {
        let name = format!("bert.{}", name.replace("Norm.weight", "Norm.gamma").replace("Norm.bias", "Norm.beta"));
        let (values, file) = (Vec::from_iter(values.iter().map(|x| x.to_f32())), format!("part-{i}.safetensors"));
        let view = TensorView::new(Dtype::F32, shape.clone(), bytemuck::cast_slice(&values))?;
        fs::write(inner.join(&file), safetensors::serialize([(&name, view)], None)?)?;
        index.insert(name, file);
    }
    fs::write(inner.join("model.safetensors.index.json"), json!({"weight_map": index}).to_string())?;
    saved.edit("config.json", json!({"activation": "swish", "hidden_dim": 1}))?;
    saved.edit("config.json", json!({"auto_map": {"AutoModel": "own.BertModel"}, "per_layer_config": {}}))?;
    for name in ["config.json", "tokenizer.json"] {
        fs::write(inner.join(name), format!("\u{feff}{}\r\n", fs::read_to_string(saved.path().join(name))?))?;
    }
    ["config.json", "tokenizer.json", "model.safetensors"]
        .iter()
        .try_for_each(|name| fs::remove_file(saved.path().join(name)))?;
    saved.edit("modules.json", modules(&[("Transformer", "0_Transformer"), ("Pooling", "pool")]))?;
    saved.edit("pool/config.json", json!({"pooling_mode": "mean"}))?;
    saved.edit("0_Transformer/tokenizer_config.json", json!({"model_max_length": 1e30, "strip_accents": null}))?;

    let (embedder, texts) = (saved.load(target, Options::new())?, sequences(&mut Rng::with_seed(132), [4, 30]));
    saved.assert_embeds(&embedder.embed(texts_of(&texts)).wait()?.values, &texts, CLOSE);
    assert_eq!(embedder.max_tokens(), POSITIONS);
    let too_short = Options::new().max_tokens(2);
    assert_fails!(Embedder::load(target.open()?, saved.path(), too_short), InvalidInput, "no room");
    Ok(())
}

fn what_is_not_supported_is_named(target: &Target) -> Outcome {
    let changes = [
        ("config.json", json!({"model_type": "t5"}), "t5"),
        ("config.json", json!({"hidden_act": "mish"}), "mish"),
        ("config.json", json!({"position_embedding_type": "alibi"}), "alibi"),
        ("config.json", json!({"is_decoder": true}), "is_decoder"),
        ("config.json", json!({"hidden_size": 1024}), "size 512"),
        ("config.json", json!({"quantization_config": {"quant_method": "awq"}}), "awq"),
        ("config.json", json!({"model_type": "llama", "rope_scaling": {"rope_type": "longrope"}}), "longrope"),
        ("config.json", json!({"model_type": "qwen2", "rope_parameters": {"full_attention": {}}}), "full_attention"),
        ("config.json", json!({"model_type": "llama", "partial_rotary_factor": 0.5}), "partial_rotary_factor"),
        ("config.json", json!({"model_type": "qwen3", "layer_types": ["linear", "linear"]}), "linear"),
        ("config.json", json!({"model_type": "gemma3_text", "attn_logit_softcapping": 50}), "softcapping"),
        ("config.json", json!({"model_type": "nomic_bert", "moe_every_n_layers": 2}), "moe_every_n_layers"),
        ("config.json", json!({"model_type": "nomic_bert", "norm_mlp": true}), "norm_mlp"),
        ("config.json", json!({"model_type": "nomic_bert", "rotary_head_dim": true}), "rotary_head_dim"),
        ("config.json", json!({"per_layer_config": {"1": {"hidden_act": "relu"}}}), "per_layer_config"),
        ("config.json", json!({"model_type": "qwen2", "auto_map": {"AutoModel": "own.Qwen2Model"}}), "own.Qwen2Model"),
        ("adapter_config.json", json!({"peft_type": "LORA"}), "PEFT adapter"),
        ("tokenizer_config.json", json!({"truncation_side": "middle"}), "middle"),
        ("sentence_bert_config.json", json!({"tokenizer_args": {"model_max_length": 9}}), "tokenizer_args"),
        ("sentence_roberta_config.json", json!({"modality_config": {"message": {}}}), "message"),
        ("modules.json", modules(&[("StaticEmbedding", "")]), "StaticEmbedding"),
        ("modules.json", modules(&[("Transformer", ""), ("Pooling", "1"), ("LSTM", "2")]), "LSTM"),
        ("modules.json", json!([{"type": "custom.Transformer", "path": ""}]), "custom.Transformer"),
        ("1/config.json", json!({"pooling_mode": "attention"}), "attention"),
        ("2/config.json", json!({"activation_function": "torch.nn.Mish"}), "Mish"),
        ("2/config.json", json!({"use_residual": true}), "use_residual"),
    ];
    for (file, change, word) in changes {
        let saved = Saved::new(SMALL)?;
        saved.edit("modules.json", modules(&[("Transformer", ""), ("Pooling", "1"), ("Dense", "2")]))?;
        ["1/config.json", "2/config.json"].iter().try_for_each(|name| saved.edit(name, json!({})))?;
        saved.edit(file, change)?;
        assert_fails!(Embedder::load(target.open()?, saved.path(), Options::new()), Unsupported, word, file);
    }
    let (saved, engine) = (Saved::new(SMALL)?, target.open()?);
    assert_fails!(Reranker::load(engine, saved.path(), Options::new()), Unsupported, "no sequence classifier");
    assert_fails!(SparseEmbedder::load(engine, saved.path(), Options::new()), Unsupported, "no masked language model");
    assert_fails!(Embedder::load_on(&[], saved.path(), Options::new()), InvalidInput, "needs an engine");
    assert_fails!(Embedder::load(engine, saved.path(), Options::new().dtype(warpline::DType::I32)), Unsupported, "i32");
    Ok(())
}

fn damage_is_named(target: &Target) -> Outcome {
    let load = |saved: &Saved| Embedder::load(target.open().ok().unwrap(), saved.path(), Options::new());
    for name in ["config.json", "tokenizer.json", "model.safetensors"] {
        let saved = Saved::new(SMALL)?;
        let (path, pointer) = (saved.path().join(name), b"version https://git-lfs.github.com/spec/v1\n");
        let whole = fs::read(&path)?;
        for (contents, word) in
            [(&whole[..whole.len() - 9], name), (&[], name), (&[0xff; 64], name), (pointer, "git lfs pull")]
        {
            fs::write(&path, contents)?;
            assert_fails!(load(&saved), Corrupt, word);
        }
        fs::remove_file(&path)?;
        assert_fails!(load(&saved), Io, name);
    }
    let changes = [
        ("config.json", json!({"num_hidden_layers": 1_000_000}), "no tensor encoder.layer.2"),
        ("config.json", json!({"vocab_size": 16_000_000}), "has shape [300, 64]"),
        ("config.json", json!({"num_attention_heads": 0}), "zero"),
        ("config.json", json!({"hidden_size": u64::MAX}), "out of range"),
        ("sentence_bert_config.json", json!({"max_seq_length": 2}), "no room"),
        ("config_sentence_transformers.json", json!({"default_prompt_name": "absent"}), "absent"),
        ("modules.json", modules(&[("Transformer", "../elsewhere")]), "outside"),
    ];
    for (file, change, word) in changes {
        let saved = Saved::new(SMALL)?;
        saved.edit(file, change)?;
        assert_fails!(load(&saved), Corrupt, word);
    }
    assert_fails!(Embedder::load(target.open()?, "no such folder", Options::new()), InvalidInput, "no such folder");
    Ok(())
}

fn other_formats_are_named(target: &Target) -> Outcome {
    let (saved, engine) = (Saved::new(SMALL)?, target.open()?);
    let load = || Embedder::load(engine, saved.path(), Options::new());
    fs::rename(saved.path().join("model.safetensors"), saved.path().join("pytorch_model.bin"))?;
    assert_fails!(load(), Io, "pytorch_model.bin", "SentenceTransformer(model).save(folder)");

    fs::remove_file(saved.path().join("tokenizer.json"))?;
    fs::write(saved.path().join("vocab.txt"), "[UNK]\nword\n")?;
    assert_fails!(load(), Corrupt, "vocab.txt", "special tokens");
    saved.edit("tokenizer_config.json", json!({"tokenizer_class": "BertJapaneseTokenizer"}))?;
    assert_fails!(load(), Unsupported, "BertJapaneseTokenizer");
    saved.edit("tokenizer_config.json", json!({"tokenizer_class": "XLMRobertaTokenizer"}))?;
    assert_fails!(load(), Io, "tokenizer.json", "save_pretrained");
    Ok(())
}

/// The kernels would read past the table of positions.
fn a_template_must_fit_the_model(target: &Target) -> Outcome {
    let saved = Saved::new(SMALL)?;
    saved.edit("tokenizer_config.json", json!({"tokenizer_class": "PreTrainedTokenizerFast"}))?;
    let load_with = |ids: Vec<u32>| -> Outcome<_> {
        let text = |id| json!({"Sequence": {"id": id, "type_id": 0}});
        let special = json!({"id": "many", "tokens": vec!["[CLS]"; ids.len()], "ids": ids});
        let template = json!({
            "type": "TemplateProcessing", "special_tokens": {"many": special}, "pair": [text("A"), text("B")],
            "single": [{"SpecialToken": {"id": "many", "type_id": 0}}, text("A")],
        });
        saved.edit("tokenizer.json", json!({"post_processor": template}))?;
        Ok(Embedder::load(target.open()?, saved.path(), Options::new().batch_tokens(16)))
    };
    for count in [POSITIONS, 5000] {
        assert_fails!(load_with(vec![2; count])?, Corrupt, "tokenizer.json", "no room");
    }
    assert_fails!(load_with(vec![300])??.embed(Input::texts(["7"])).wait(), InvalidInput, "token 300");
    let ids = [vec![2; POSITIONS - 1], vec![7]].concat();
    let embedder = load_with(ids[..POSITIONS - 1].to_vec())??;
    saved.assert_embeds(&embedder.embed(Input::texts(["7 8 9"])).wait()?.values, &[ids], CLOSE);
    Ok(())
}

/// With a first layer of zeros, the score is known whatever the encoder gives.
fn a_classifier_scores_its_first_token(target: &Target) -> Outcome {
    for (is_mpnet, first, second) in
        [(false, "pooler.dense", "classifier"), (true, "classifier.dense", "classifier.out_proj")]
    {
        let (mut saved, hidden) = (Saved::new(super::Shape { is_mpnet, ..SMALL })?, SMALL.hidden);
        let layers = [
            (first, "weight", vec![hidden, hidden], 0.0),
            (first, "bias", vec![hidden], 0.5),
            (second, "weight", vec![1, hidden], 0.03125),
            (second, "bias", vec![1], -0.25),
        ];
        for (name, part, shape, value) in layers {
            let values = vec![warpline::f16::from_f32(value); shape.iter().product()];
            saved.model.tensors.insert(format!("{name}.{part}"), (shape, values));
        }
        saved.model.save(saved.path())?;
        saved.edit("config.json", json!({"architectures": ["XForSequenceClassification"], "id2label": {"0": "a"}}))?;
        let scores = Reranker::load(target.open()?, saved.path(), Options::new())?
            .score("5", texts_of(&[vec![2, 9, 3]]))
            .wait()?
            .values;
        assert!((scores[0] - 1.0 / (1.0 + (0.25 - 2.0 * 0.5_f32.tanh()).exp())).abs() < 1e-5, "{scores:?}");
        saved.edit("config.json", json!({"id2label": {"0": "a", "1": "b"}}))?;
        assert_fails!(Reranker::load(target.open()?, saved.path(), Options::new()), Unsupported, "2 labels");
    }
    Ok(())
}
