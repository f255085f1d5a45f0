//! One embedder between many callers.

use std::time::{Duration, Instant};

use fastrand::Rng;
use warpline::embed::{Embedder, Input, Options};
use warpline::{Engine, Error, f16, ops};

use super::{CLOSE, SMALL, Saved, sequences, text_of, texts_of};
use crate::support::{Outcome, Target, assert_fails, cases, succeed};

cases![
    concurrent_calls_are_merged,
    a_tensor_is_ready_for_nearest,
    long_input_is_cut_or_refused,
    a_full_queue_refuses_and_recovers,
    a_large_call_holds_up_no_other_and_ends_with_its_caller,
    calls_outlive_the_embedder,
    a_process_exits_while_embedding,
];

/// How many batches the engine ran during `body`.
fn batches(engine: &Engine, body: impl FnOnce() -> Outcome) -> Outcome<usize> {
    engine.start_profile()?;
    body()?;
    let rows = engine.finish_profile().wait()?.rows();
    Ok(rows.iter().filter(|row| ["encoder", "graph"].contains(&&*row.name)).map(|row| row.calls as usize).sum())
}

fn concurrent_calls_are_merged(target: &Target) -> Outcome {
    let (saved, engine, rng) = (Saved::new(SMALL)?, target.builder().build()?, &mut Rng::with_seed(126));
    let embedder = Embedder::load(&engine, saved.path(), Options::new())?;
    let calls: Vec<_> = (0..400).map(|i| sequences(rng, vec![3 + i % 20; 1 + i % 97 / 96 * 30])).collect();
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(4).build()?;
    let count = batches(&engine, || {
        let spawn = |(i, texts): (usize, &Vec<Vec<u32>>)| {
            let (embedder, input) =
                (embedder.clone(), if i % 2 == 0 { texts_of(texts) } else { Input::tokens(texts.clone()) });
            runtime.spawn(async move { embedder.embed(input).await })
        };
        for (task, texts) in Vec::from_iter(calls.iter().enumerate().map(spawn)).into_iter().zip(&calls) {
            saved.assert_embeds(&runtime.block_on(task)??.values, texts, CLOSE);
        }
        Ok(())
    })?;
    assert!((1..calls.len() / 2).contains(&count), "{count} batches");
    Ok(())
}

fn a_tensor_is_ready_for_nearest(target: &Target) -> Outcome {
    let (saved, stream, rng) = (Saved::new(SMALL)?, target.stream()?, &mut Rng::with_seed(127));
    let (embedder, texts) = (saved.load(target, Options::new().batch_tokens(200))?, sequences(rng, [12; 300]));
    let data = embedder.embed_tensor::<f16>(texts_of(&texts)).wait()?;
    saved.assert_embeds(&Vec::from_iter(stream.download(&data).wait()?.into_iter().map(f32::from)), &texts, CLOSE);
    let query = embedder.embed_tensor::<f16>(texts_of(&texts[217..218])).wait()?;
    let near = ops::nearest(&stream, &query, &[&data], ops::Search::new(1).metric(ops::Metric::L2))?;
    assert_eq!(stream.download(&near.indices).wait()?, [217]);

    assert_eq!(embedder.embed_tensor::<f32>(texts_of(&[])).wait()?.shape(), [0, SMALL.hidden]);
    assert!(embedder.embed(texts_of(&[])).wait()?.values.is_empty());
    assert_fails!(embedder.embed_tensor::<u32>(texts_of(&texts)).wait(), InvalidInput, "u32");
    Ok(())
}

fn long_input_is_cut_or_refused(target: &Target) -> Outcome {
    // Every long text is past the batch budget too.
    let (saved, rng) = (Saved::new(SMALL)?, &mut Rng::with_seed(128));
    let embedder = saved.load(target, Options::new().batch_tokens(100))?;
    let (most, embed) = (embedder.max_tokens(), |input| embedder.embed(input).wait());
    let texts = sequences(rng, [5, most + 1, 2_000_000]);
    let cut: Vec<_> = texts.iter().map(|ids| [&ids[..ids.len().min(most) - 1], &[3]].concat()).collect();
    for input in [texts_of(&texts), Input::tokens(texts.clone())] {
        saved.assert_embeds(&embed(input.clone())?.values, &cut, CLOSE);
        assert_fails!(embed(input.truncate(false)), InvalidInput, "is longer than the model's 514 tokens");
    }
    assert_eq!(embed(texts_of(&cut).truncate(false))?.tokens, 5 + 2 * most);

    let start = Instant::now();
    for filler in [" ", "x", "\u{200b}"] {
        assert_fails!(embed(Input::texts(["7".into(), filler.repeat(8 << 20)])), InvalidInput, "input 1", "first MiB");
    }
    assert!(start.elapsed() < Duration::from_secs(20));
    saved.assert_embeds(&embed(Input::texts([" ".repeat(500_000) + &text_of(&texts[0])]))?.values, &texts[..1], CLOSE);
    assert_fails!(embed(Input::tokens([vec![1], vec![300]])), InvalidInput, "input 1 has token 300");
    assert_fails!(embed(Input::tokens([vec![]])), InvalidInput, "no token");
    assert_fails!(embed(Input::tokens([[4]]).prompt("x")), InvalidInput, "no prompt");
    Ok(())
}

fn a_full_queue_refuses_and_recovers(target: &Target) -> Outcome {
    let (saved, rng) = (Saved::new(SMALL)?, &mut Rng::with_seed(129));
    let embedder = saved.load(target, Options::new().queue_bytes(40_000).batch_tokens(16))?;
    assert_fails!(embedder.embed(texts_of(&sequences(rng, [9; 100]))).wait(), InvalidInput, "may take 20000");
    let texts = sequences(rng, [30; 20]);
    for _ in 0..2 {
        let calls: Vec<_> = (0..200).map(|_| embedder.embed(texts_of(&texts))).collect();
        let (answers, refusals): (Vec<_>, Vec<_>) = calls.into_iter().map(|call| call.wait()).partition(Result::is_ok);
        assert!(answers.len() >= 4 && !refusals.is_empty(), "{} answers", answers.len());
        assert!(refusals.iter().all(|refusal| matches!(refusal, Err(Error::Overloaded(_)))));
        answers.iter().flatten().take(5).for_each(|vectors| saved.assert_embeds(&vectors.values, &texts, CLOSE));
    }
    Ok(())
}

fn a_large_call_holds_up_no_other_and_ends_with_its_caller(target: &Target) -> Outcome {
    let (saved, engine, rng) = (Saved::new(SMALL)?, target.builder().build()?, &mut Rng::with_seed(130));
    let embedder = Embedder::load(&engine, saved.path(), Options::new().batch_tokens(64))?;
    let (large, small) = (texts_of(&sequences(rng, [60; 40_000])), sequences(rng, [9; 100]));
    let runtime = tokio::runtime::Builder::new_current_thread().build()?;
    let count = batches(&engine, || {
        let [awaited, waited] = [(); 2].map(|()| embedder.embed(large.clone()));
        saved.assert_embeds(&embedder.embed(texts_of(&small)).wait()?.values, &small, CLOSE);
        assert_fails!(runtime.block_on(awaited.timeout(Duration::from_millis(5))), Timeout);
        assert_fails!(waited.timeout(Duration::from_millis(5)).wait(), Timeout);
        // This waits for all that is still wanted.
        drop(embedder);
        Ok(())
    })?;
    assert!(count < 20_000, "{count} of 80,000 batches ran");
    Ok(())
}

fn calls_outlive_the_embedder(target: &Target) -> Outcome {
    let (saved, rng) = (Saved::new(SMALL)?, &mut Rng::with_seed(131));
    let (embedder, calls) = (saved.load(target, Options::new())?, [sequences(rng, [5]), sequences(rng, [40; 90])]);
    let answers = calls.each_ref().map(|texts| embedder.embed(texts_of(texts)));
    drop(embedder);
    answers.into_iter().zip(&calls).try_for_each(|(answer, texts)| {
        saved.assert_embeds(&answer.wait()?.values, texts, CLOSE);
        Ok(())
    })
}

pub fn exit_while_embedding() {
    let (engine, folder) = (Engine::builder().build().unwrap(), std::env::var("MODEL").unwrap());
    let embedder = Embedder::load(&engine, folder, Options::new().batch_tokens(64)).unwrap();
    let _busy = embedder.embed(texts_of(&sequences(&mut Rng::new(), [60; 20_000])));
    embedder.embed(Input::texts(["5"])).wait().unwrap();
    std::process::exit(0);
}

fn a_process_exits_while_embedding(target: &Target) -> Outcome {
    let saved = Saved::new(SMALL)?;
    (0..3).try_for_each(|_| succeed(target.child("exit while embedding").env("MODEL", saved.path())).map(drop))
}
