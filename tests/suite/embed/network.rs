//! The encoder's arithmetic, on random weights with poisoned scratch.

use fastrand::Rng;
use serde_json::json;
use warpline::embed::{Embedder, Input, Options};
use warpline::{Backend, DType, Engine, Tier, f16, ops, tuning};

use super::tiny::Reference;
use super::{CLOSE, SMALL, Saved, Shape, modules, relative_error, sequences};
use crate::support::{Outcome, Target, assert_fails, cases, skip_unless, tuning_file};

cases![
    each_type_and_head_size_matches_the_host,
    halves_match_without_cooperative_matrices,
    a_text_has_one_vector_in_any_batch,
    published_widths_match_the_host,
    gated_families_match_in_batches_of_any_size,
    each_candidate_defers_norms,
    off_centre_rows_lose_nothing,
    outlier_channels_lose_nothing,
    long_texts_match_the_host,
    each_pooling_matches_the_host,
    overflow_is_an_error_for_its_own_caller,
];

/// The error allowed in each type.
const TYPES: [(DType, f64); 3] = [(DType::F16, CLOSE), (DType::BF16, 8.0 * CLOSE), (DType::F32, 2e-5)];

fn each_type_and_head_size_matches_the_host(target: &Target) -> Outcome {
    let rng = &mut Rng::with_seed(121);
    let shapes = [
        SMALL,
        Shape { hidden: 128, is_mpnet: true, ..SMALL },
        // Heads that are padded, and a width that is no multiple of a chunk.
        Shape { hidden: 72, heads: 3, intermediate: 50, is_mpnet: true, ..SMALL },
        Shape { hidden: 40, heads: 1, ..SMALL },
    ];
    for shape in shapes {
        let (saved, mut texts) = (Saved::new(shape)?, sequences(rng, [2, 15, 16, 17, 33, 63, 64, 65, 129, 200]));
        texts.push(vec![7]);
        let wanted: Vec<_> = texts.iter().map(|ids| saved.model.embed(ids)).collect();
        for (dtype, tolerance) in TYPES {
            let embedder = saved.load(target, Options::new().dtype(dtype).batch_tokens(1024))?;
            let vectors = embedder.embed(Input::tokens(texts.clone())).wait()?;
            assert_eq!(vectors.values.len(), texts.len() * shape.hidden);
            for (i, (got, wanted)) in vectors.values.chunks(shape.hidden).zip(&wanted).enumerate() {
                let error = relative_error(got, wanted);
                assert!(error < tolerance, "text {i} is off by {error} in {dtype}, with {shape:?}");
            }
            assert_eq!(vectors.tokens, texts.iter().map(Vec::len).sum::<usize>());
        }
    }
    Ok(())
}

/// With too little shared memory for them, a GPU that has cooperative matrices runs the shaders of one that has none.
fn halves_match_without_cooperative_matrices(target: &Target) -> Outcome {
    skip_unless(target.open()?.info().backend == Backend::Wgpu, "it is about shaders")?;
    let (engine, rng) = (target.builder().max_shared_memory(16 << 10).build()?, &mut Rng::with_seed(142));
    for heads in [2, 1] {
        let (saved, texts) = (Saved::new(Shape { heads, ..SMALL })?, sequences(rng, [2, 17, 70]));
        // A software adapter runs these shaders in every other test too.
        for &(dtype, tolerance) in &TYPES[..if engine.info().software { 1 } else { 2 }] {
            let embedder = Embedder::load(&engine, saved.path(), Options::new().dtype(dtype).batch_tokens(128))?;
            saved.assert_embeds(&embedder.embed(Input::tokens(texts.clone())).wait()?.values, &texts, tolerance);
        }
    }
    Ok(())
}

/// Alone, in graphs of each size, and in batches with no graph.
fn a_text_has_one_vector_in_any_batch(target: &Target) -> Outcome {
    let (saved, rng) = (Saved::new(SMALL)?, &mut Rng::with_seed(122));
    let embedder = saved.load(target, Options::new())?;
    let large: &[_] = if target.open()?.info().software { &[(30, 60)] } else { &[(90, 80), (700, 12)] };
    for &(count, longest) in [(1, 3), (1, 16), (2, 8), (8, 2), (1, 32), (3, 40), (9, 60), (40, 4)].iter().chain(large) {
        let lens: Vec<_> = (0..count).map(|i| if i == 0 { longest } else { rng.usize(2..=longest) }).collect();
        let texts = sequences(rng, lens);
        saved.assert_embeds(&embedder.embed(Input::tokens(texts.clone())).wait()?.values, &texts, CLOSE);
    }
    let longest = sequences(rng, [embedder.max_tokens()]);
    saved.assert_embeds(&embedder.embed(Input::tokens(longest.clone())).wait()?.values, &longest, CLOSE);
    Ok(())
}

/// Kernels are chosen by type, width and batch, so this runs both half types from one text, which defers its
/// norms, through the general product, to batches that fill a GPU. The batches repeat a few known texts.
fn assert_each_product_matches(target: &Target, saved: &Saved, rng: &mut Rng) -> Outcome {
    let known = sequences(rng, [13, 9, 21]);
    let wanted: Vec<_> = known.iter().map(|ids| saved.model.embed(ids)).collect();
    let (hidden, is_software) = (wanted[0].len(), target.open()?.info().software);
    for &(dtype, tolerance) in &TYPES[..2] {
        let counts: &[usize] = match (is_software, hidden, dtype) {
            (false, ..) => &[1, 3, 40, 333, 1500],
            (true, ..=128, _) => &[1, 45],
            (true, _, DType::F16) => &[1, 3],
            (true, ..) => continue,
        };
        let embedder = saved.load(target, Options::new().dtype(dtype))?;
        for &count in counts {
            let picks: Vec<usize> = (0..count).map(|i| if i == 0 { 0 } else { rng.usize(..3) }).collect();
            let values = embedder.embed(Input::tokens(picks.iter().map(|&i| known[i].clone()))).wait()?.values;
            assert_eq!(values.len(), count * hidden);
            for (i, (got, pick)) in values.chunks(hidden).zip(picks).enumerate() {
                let error = relative_error(got, &wanted[pick]);
                assert!(error < tolerance, "text {i} of {count}, at width {hidden} in {dtype}, is off by {error}");
            }
        }
    }
    Ok(())
}

fn published_widths_match_the_host(target: &Target) -> Outcome {
    let rng = &mut Rng::with_seed(123);
    for (hidden, intermediate) in [(384, 1536), (768, 3072), (1024, 256)] {
        let saved = Saved::new(Shape { hidden, heads: (hidden / 64).max(12), intermediate, ..SMALL })?;
        assert_each_product_matches(target, &saved, rng)?;
    }
    Ok(())
}

/// From one text to more than a graph holds. With little shared memory, a GPU's shaders have no cooperative matrices.
fn gated_families_match_in_batches_of_any_size(target: &Target) -> Outcome {
    let (reference, engine) = (Reference::read()?, target.open()?);
    let (types, counts) = if engine.info().software { (1, &[1, 600][..]) } else { (2, &[1, 600, 6000][..]) };
    let has_matrices = engine.info().capabilities.cooperative_matrices;
    let plain = has_matrices.then(|| target.open_with(|builder| builder.max_shared_memory(16 << 10))).transpose()?;
    for name in ["modernbert", "qwen3", "nomic_bert", "gte", "llama", "qwen2"] {
        for (engine, counts) in [(engine, counts)].into_iter().chain(plain.iter().map(|it| (it, &counts[..1]))) {
            assert_family_matches(engine, &reference, name, &TYPES[..types], counts)?;
        }
    }
    Ok(())
}

fn assert_family_matches(
    engine: &Engine,
    reference: &Reference,
    name: &str,
    types: &[(DType, f64)],
    counts: &[usize],
) -> Outcome {
    let (folder, wanted) = reference.embedder_case(name)?;
    for &(dtype, tolerance) in types {
        let embedder = Embedder::load(engine, &folder, Options::new().dtype(dtype))?;
        for &count in counts {
            let texts = Vec::from_iter(reference.texts[..3].iter().cycle().take(count));
            let (values, width) = (embedder.embed(Input::texts(texts)).wait()?.values, embedder.dimension());
            assert_eq!(values.len(), count * width);
            for (got, wanted) in values.chunks(width).zip(wanted.chunks(width).take(3).cycle()) {
                let error = relative_error(got, wanted);
                assert!(error < tolerance, "{name}: one of {count} texts is off by {error} in {dtype}");
            }
        }
    }
    Ok(())
}

/// An embedder plans on a thread of its own, so a tuning file does the forcing. No width is a whole number of tiles.
fn each_candidate_defers_norms(target: &Target) -> Outcome {
    let (engine, rng) = (target.open()?, &mut Rng::with_seed(170));
    let (stream, device) = (&engine.stream()?, &engine.info().capabilities);
    skip_unless(device.cooperative_matrices || device.tier >= Some(Tier::Sm75), "it needs tensor cores")?;
    let saved = Saved::new(Shape { hidden: 200, heads: 5, intermediate: 328, ..SMALL })?;
    let (texts, x) = (sequences(rng, [150, 9, 141]), stream.zeros::<f16>([128, 128])?);
    let serves = |name: &&str| match name.split(' ').next() {
        Some("ping-pong") => *name == "ping-pong" && device.tier == Some(Tier::Sm90a),
        Some("wave") => !name.ends_with("split") && device.tier == Some(Tier::Sm90a),
        Some("tiled") => false,
        _ => tuning::force(name, || ops::matmul(stream, &x, &x.t())).1,
    };
    for name in tuning::candidates().into_iter().filter(serves) {
        let classes = ["small", "medium-short"].into_iter();
        let rows = classes
            .flat_map(|class| ["f16", "bf16"].map(|dtype| (format!("encoder {dtype} {class}"), json!({name: 1}))));
        let file = tuning_file(engine, rows.collect())?;
        let forced = target.open_with(|builder| builder.tuning(file.path()))?;
        for &(dtype, tolerance) in &TYPES[..2] {
            let embedder = Embedder::load(&forced, saved.path(), Options::new().dtype(dtype).batch_tokens(512))?;
            saved.assert_embeds(&embedder.embed(Input::tokens(texts.clone())).wait()?.values, &texts, tolerance);
        }
        if name.starts_with("wave") {
            assert_family_matches(&forced, &Reference::read()?, "qwen3", &TYPES[..1], &[600])?;
        }
    }
    // A watchdog cuts each product into launches of some rows.
    let watched = target.open_with(|builder| builder.max_launch_flops(1 << 27))?;
    let many = Vec::from_iter(texts.iter().cycle().take(3 * 60).cloned());
    let values = Embedder::load(&watched, saved.path(), Options::new())?.embed(Input::tokens(many)).wait()?.values;
    [0, 31, 59].into_iter().for_each(|round| saved.assert_embeds(&values[round * 600..][..600], &texts, CLOSE));
    Ok(())
}

/// On a GPU, wide enough that a large batch defers its norms.
fn awkward_shape(target: &Target) -> Outcome<Shape> {
    let (hidden, heads) = if target.open()?.info().software { (96, 3) } else { (384, 12) };
    Ok(Shape { hidden, heads, intermediate: 2 * hidden, ..SMALL })
}

/// Each norm's input has a mean of hundreds of deviations, from the biases, or from the weights and so by token.
fn off_centre_rows_lose_nothing(target: &Target) -> Outcome {
    for (ending, shift) in [("output.dense.bias", 500.0), ("output.dense.weight", 4.0)] {
        let mut saved = Saved::new(awkward_shape(target)?)?;
        saved.change(ending, |_, value| value + shift)?;
        assert_each_product_matches(target, &saved, &mut Rng::with_seed(136))?;
    }
    Ok(())
}

/// As in trained models, a few channels are tens of times the rest. Some norms scale them down, and some pass them on.
fn outlier_channels_lose_nothing(target: &Target) -> Outcome {
    let shape = awkward_shape(target)?;
    let mut saved = Saved::new(shape)?;
    let is_outlier = |i: usize| [5, 70].contains(&(i % shape.hidden));
    let restoring = 60.0 * (2.0 / shape.hidden as f32).sqrt();
    saved.change("output.dense.bias", |i, value| if is_outlier(i) { 60.0 } else { value })?;
    saved.change("output.LayerNorm.weight", |i, value| if is_outlier(i) { 0.1 } else { value * restoring })?;
    saved.change("attention.output.LayerNorm.weight", |i, value| if is_outlier(i) { 3.0 } else { value })?;
    saved.change("intermediate.dense.weight", |i, value| if is_outlier(i) { value / 8.0 } else { value })?;
    assert_each_product_matches(target, &saved, &mut Rng::with_seed(137))
}

const POOLINGS: [&str; 6] = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"];

/// Has the model join every pooling, and scale that to length one.
fn pool_in_every_way(saved: &Saved) -> Outcome {
    saved.edit("modules.json", modules(&[("Transformer", ""), ("Pooling", "1"), ("Normalize", "2")]))?;
    saved.edit("1/config.json", json!({"pooling_mode": POOLINGS}))
}

/// Checks each part by itself, so that a large one hides no other.
fn assert_pools(got: &[f32], rows: &[Vec<f64>], tolerance: f64) {
    let (len, hidden) = (rows.len() as f64, rows[0].len());
    let pooled = |mode, column: usize| {
        let values = rows.iter().map(|row| row[column]);
        match mode {
            "cls" => rows[0][column],
            "max" => values.fold(f64::MIN, f64::max),
            "mean" => values.sum::<f64>() / len,
            "mean_sqrt_len_tokens" => values.sum::<f64>() / len.sqrt(),
            "weightedmean" => values.zip(1..).map(|(x, at)| x * f64::from(at)).sum::<f64>() / (len * (len + 1.0) / 2.0),
            _ => rows[rows.len() - 1][column],
        }
    };
    let parts = POOLINGS.map(|mode| Vec::from_iter((0..hidden).map(|column| pooled(mode, column))));
    let length = parts.iter().flatten().map(|x| x * x).sum::<f64>().sqrt();
    assert_eq!(got.len(), POOLINGS.len() * hidden);
    for ((got, wanted), mode) in got.chunks(hidden).zip(parts).zip(POOLINGS) {
        let error = relative_error(got, &Vec::from_iter(wanted.iter().map(|x| x / length)));
        assert!(error < tolerance, "{mode} of {len} tokens is off by {error}");
    }
}

/// One call of these texts, in each type.
fn assert_each_type_pools(target: &Target, saved: &Saved, texts: &[Vec<u32>]) -> Outcome {
    pool_in_every_way(saved)?;
    let wanted: Vec<_> = texts.iter().map(|ids| saved.model.encode(ids)).collect();
    for (dtype, tolerance) in TYPES {
        let embedder = saved.load(target, Options::new().dtype(dtype))?;
        let values = embedder.embed(Input::tokens(texts.to_vec()).truncate(false)).wait()?.values;
        assert_eq!(values.len(), texts.len() * embedder.dimension());
        values.chunks(embedder.dimension()).zip(&wanted).for_each(|(got, rows)| assert_pools(got, rows, tolerance));
    }
    Ok(())
}

fn each_pooling_matches_the_host(target: &Target) -> Outcome {
    let saved = Saved::new(Shape { hidden: 136, heads: 4, layers: 1, ..SMALL })?;
    assert_each_type_pools(target, &saved, &sequences(&mut Rng::with_seed(138), [2, 17, 40]))
}

/// A GPU gets the 8,192 tokens of the longest published models of these families.
fn long_texts_match_the_host(target: &Target) -> Outcome {
    let (rng, is_software) = (&mut Rng::with_seed(139), target.open()?.info().software);
    for (hidden, is_mpnet, longest) in [(32, false, if is_software { 1100 } else { 8192 }), (64, true, 700)] {
        let mut saved = Saved::new(Shape { hidden, heads: 1, layers: 1, is_mpnet, ..SMALL })?;
        let positions = longest + 2 * usize::from(is_mpnet);
        let table = (0..positions * hidden).map(|_| f16::from_f32(2.0 * rng.f32() - 1.0)).collect();
        saved.model.tensors.insert("embeddings.position_embeddings.weight".into(), (vec![positions, hidden], table));
        // Sharper attention rests on a few keys, so that a wrong one shows.
        saved.change("query.weight", |_, value| 3.0 * value)?;
        assert_each_type_pools(target, &saved, &sequences(rng, [7, longest, 3]))?;
    }
    Ok(())
}

fn overflow_is_an_error_for_its_own_caller(target: &Target) -> Outcome {
    let (mut saved, rng) = (Saved::new(SMALL)?, &mut Rng::with_seed(124));
    // Word 0 is all in a column that no other has much of, and one weight blows that up.
    let mut set = |name: &str, places: &mut dyn Iterator<Item = usize>, value: f32| {
        places.for_each(|i| saved.model.tensors.get_mut(name).unwrap().1[i] = f16::from_f32(value));
    };
    set("embeddings.word_embeddings.weight", &mut (0..SMALL.words).map(|word| word * SMALL.hidden), 0.0);
    set("embeddings.word_embeddings.weight", &mut (0..1), 1000.0);
    set("embeddings.LayerNorm.weight", &mut (0..1), 10.0);
    set("encoder.layer.0.intermediate.dense.weight", &mut (0..1), 12_000.0);
    saved.model.save(saved.path())?;
    let (harmless, harmful) = (vec![vec![3]], vec![vec![3], vec![0, 0]]);

    let embedder = saved.load(target, Options::new())?;
    let calls = [&harmful, &harmless, &harmful].map(|texts| embedder.embed(Input::tokens(texts.clone())));
    let [first, second, third] = calls.map(|call| call.wait());
    assert_fails!(first, Unsupported, "overflowed on input 1", "bf16");
    assert_fails!(third, Unsupported, "overflowed on input 1");
    saved.assert_embeds(&second?.values, &harmless, 4.0 * CLOSE);
    assert_fails!(embedder.embed_tensor::<f16>(Input::tokens(harmful.clone())).wait(), Unsupported, "input 1");

    let texts = [harmful, sequences(rng, [9])].concat();
    let wide = saved.load(target, Options::new().dtype(DType::F32))?;
    saved.assert_embeds(&wide.embed(Input::tokens(texts.clone())).wait()?.values, &texts, 1e-3);
    Ok(())
}
