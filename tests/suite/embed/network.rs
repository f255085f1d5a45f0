//! The encoder's arithmetic, on random weights with poisoned scratch.

use fastrand::Rng;
use warpline::embed::{Input, Options};
use warpline::{DType, f16};

use super::{CLOSE, SMALL, Saved, Shape, sequences};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    each_type_and_head_size_matches_the_host,
    a_text_has_one_vector_in_any_batch,
    published_widths_match_the_host,
    overflow_is_an_error_for_its_own_caller,
];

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
        for (dtype, tolerance) in [(DType::F16, CLOSE), (DType::BF16, 8.0 * CLOSE), (DType::F32, 2e-5)] {
            let embedder = saved.load(target, Options::new().dtype(dtype).batch_tokens(1024))?;
            let vectors = embedder.embed(Input::tokens(texts.clone())).wait()?;
            saved.assert_embeds(&vectors.values, &texts, tolerance);
            assert_eq!(vectors.tokens, texts.iter().map(Vec::len).sum::<usize>());
        }
    }
    Ok(())
}

/// Alone, in graphs of each size, and in batches with no graph.
fn a_text_has_one_vector_in_any_batch(target: &Target) -> Outcome {
    let (saved, rng) = (Saved::new(SMALL)?, &mut Rng::with_seed(122));
    let embedder = saved.load(target, Options::new())?;
    for (count, longest) in [(1, 3), (1, 16), (2, 8), (8, 2), (1, 32), (3, 40), (9, 60), (40, 4), (90, 80), (700, 12)] {
        let lens: Vec<_> = (0..count).map(|i| if i == 0 { longest } else { rng.usize(2..=longest) }).collect();
        let texts = sequences(rng, lens);
        saved.assert_embeds(&embedder.embed(Input::tokens(texts.clone())).wait()?.values, &texts, CLOSE);
    }
    let longest = sequences(rng, [embedder.max_tokens()]);
    saved.assert_embeds(&embedder.embed(Input::tokens(longest.clone())).wait()?.values, &longest, CLOSE);
    Ok(())
}

/// Kernels are chosen by width and by batch, so a GPU also gets batches that fill it, of which a
/// few texts are checked.
fn published_widths_match_the_host(target: &Target) -> Outcome {
    let rng = &mut Rng::with_seed(123);
    let counts: &[usize] = if target.open()?.info().software { &[1, 3] } else { &[1, 3, 40, 333, 1500] };
    for (hidden, intermediate) in [(384, 1536), (768, 3072), (1024, 256)] {
        let saved = Saved::new(Shape { hidden, heads: (hidden / 64).max(12), intermediate, ..SMALL })?;
        let embedder = saved.load(target, Options::new())?;
        let known = sequences(rng, [13, 9, 21]);
        let wanted: Vec<_> = known.iter().map(|ids| saved.model.embed(ids)).collect();
        for &count in counts {
            let picks: Vec<usize> = (0..count).map(|i| if i == 0 { 0 } else { rng.usize(..3) }).collect();
            let values = embedder.embed(Input::tokens(picks.iter().map(|&i| known[i].clone()))).wait()?.values;
            for (i, (got, pick)) in values.chunks(hidden).zip(picks).enumerate() {
                let error = super::relative_error(got, &wanted[pick]);
                assert!(error < CLOSE, "text {i} of {count}, at width {hidden}, is off by {error}");
            }
        }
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
