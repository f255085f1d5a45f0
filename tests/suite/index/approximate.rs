//! The recall of the quantized and clustered kinds, against the host's exact search.

use fastrand::Rng;
use warpline::index::{Index, Kind, Metric, Options, Search};
use warpline::{DType, Engine, Tier};

use super::model::{Data, Model, Wanted, kernels_of, scattered_ids, unfiltered};
use crate::support::{Outcome, Target, cases, is_sanitized, skip_unless, tuning_file};

cases![
    codes_keep_their_recall_on_awkward_data,
    short_queries_keep_their_recall,
    retraining_does_not_round_settled_codes_again,
    each_product_of_codes_finds_the_same,
    lists_keep_their_recall_on_awkward_data,
    short_and_emptied_lists_still_give_k_hits,
    copies_do_not_lower_the_probes,
    a_large_batch_far_from_the_origin_keeps_its_recall,
    a_large_batch_shares_its_lists,
    effort_trades_recall_and_the_index_measures_it,
    drifted_data_is_found_after_retraining,
];

/// A twentieth of its rows have been removed.
fn filled(
    engine: &Engine,
    options: (Kind, Metric, DType),
    data: Data,
    [rows, dimensions]: [usize; 2],
    rng: &mut Rng,
) -> Outcome<(Index, Model)> {
    let (kind, metric, dtype) = options;
    let index = Index::new(engine, Options::new(dimensions).kind(kind).metric(metric).dtype(dtype))?;
    let (mut model, ids) = (Model::new(metric, dtype, dimensions), scattered_ids(0..rows as u64));
    let labels = Vec::from_iter((0..rows).map(|_| rng.u32(..100)));
    model.add(&index, &ids, &labels, &data.draw(rng, rows, dimensions))?;
    model.remove(&index, &ids[..rows / 20]).map(|()| (index, model))
}

fn codes_keep_their_recall_on_awkward_data(target: &Target) -> Outcome {
    use {Data::*, Metric::*};
    let rng = &mut Rng::with_seed(214);
    for (metric, data) in [(Cosine, Uniform), (Dot, Uniform), (L2, OffCentre), (L2, Outliers), (Dot, Duplicated)] {
        let (index, model) = filled(target.open()?, (Kind::Quantized, metric, DType::F32), data, [9000, 100], rng)?;
        assert!(index.device_bytes() < 9000 * (112 + 22));
        for count in [1, 40] {
            let recall = model.recall(&index, &data.draw(rng, count, 100), &unfiltered(), 10, [0.02, 0.0])?;
            assert!(recall >= if count == 1 { 0.8 } else { 0.96 }, "{metric:?} of {data:?}: {recall}");
        }
    }
    Ok(())
}

fn short_queries_keep_their_recall(target: &Target) -> Outcome {
    let (rng, options) = (&mut Rng::with_seed(226), (Kind::Quantized, Metric::Dot, DType::F32));
    let (index, _) = filled(target.open()?, options, Data::OffCentre, [9000, 40], rng)?;
    for scale in [0.0, 1e-20, 1.0, 1e6] {
        let queries = Vec::from_iter(Data::Uniform.draw(rng, 13, 40).iter().map(|x| x * scale));
        let recall = index.recall(Search::new(queries, 10)).wait()?;
        assert!(recall > 0.98, "queries of size {scale}: {recall}");
    }
    Ok(())
}

fn retraining_does_not_round_settled_codes_again(target: &Target) -> Outcome {
    let (rng, options) = (&mut Rng::with_seed(227), (Kind::Quantized, Metric::L2, DType::F32));
    let (index, _) = filled(target.open()?, options, Data::Clumped, [5000, 24], rng)?;
    let search = Search::new(Data::Clumped.draw(rng, 2, 24), 10);
    let before = index.search(search.clone()).wait()?.concat();
    (0..3).try_for_each(|_| index.retrain())?;
    for (old, new) in before.iter().zip(index.search(search).wait()?.concat()) {
        assert!(old.id == new.id && (old.score - new.score).abs() < 1e-5 * old.score, "{old:?} became {new:?}");
    }
    Ok(())
}

/// The first pass only chooses groups, so each must end with what scoring every row finds.
fn each_product_of_codes_finds_the_same(target: &Target) -> Outcome {
    let tier = target.open()?.info().capabilities.tier;
    let names: &[&str] = match tier {
        Some(Tier::Sm90a) => &["wgmma 128x256", "wgmma 256x256"],
        Some(Tier::Sm80) => &["mma 128x128 2x128", "mma 32x128 3x128"],
        Some(Tier::Sm75) => &["mma 128x128 2x64", "mma 32x128 2x64"],
        _ => &["tiled 64"],
    };
    for name in names {
        let classes =
            ["32", "many"].map(|class| (format!("search i8 {class}-queries"), serde_json::json!({*name: 1e9})));
        let file = tuning_file(target.open()?, classes.into_iter().collect())?;
        let (engine, rng) = (target.open_with(|builder| builder.tuning(file.path()))?, &mut Rng::with_seed(215));
        // Groups of 8 rows, and of 64.
        for (metric, rows, dimensions) in [(Metric::Dot, 5003, 150), (Metric::L2, 13_001, 16)] {
            let (index, _) =
                filled(&engine, (Kind::Quantized, metric, DType::F32), Data::Uniform, [rows, dimensions], rng)?;
            for count in [5, 141] {
                // Queries of very different lengths have different scales.
                let mut queries = Data::Uniform.draw(rng, count, dimensions);
                queries.chunks_mut(dimensions).step_by(3).flatten().for_each(|x| *x *= 9.0);
                let kernels = kernels_of(&engine, || {
                    let recall = index.recall(Search::new(&queries, 10)).wait()?;
                    assert!(recall > 0.995, "{name}, {metric:?}, {count} queries: {recall}");
                    Ok(())
                })?;
                assert!(kernels.as_ref().is_none_or(|names| names.contains("matmul")), "{kernels:?}");
            }
        }
    }
    Ok(())
}

fn lists_keep_their_recall_on_awkward_data(target: &Target) -> Outcome {
    use {DType::*, Data::*, Metric::*};
    let (engine, rng) = (target.open_with(|builder| builder)?, &mut Rng::with_seed(216));
    let settings = [
        (Cosine, F16, Clumped),
        (Dot, F32, Clumped),
        (L2, F32, OffCentre),
        (L2, BF16, Outliers),
        (L2, F32, Duplicated),
    ];
    for (metric, dtype, data) in settings {
        let (index, model) = filled(&engine, (Kind::Clustered, metric, dtype), data, [6000, 24], rng)?;
        let (mut recall, searches) = (0.0, if is_sanitized() { 4 } else { 30 });
        let kernels = kernels_of(&engine, || {
            for _ in 0..searches {
                recall += model.recall(&index, &data.draw(rng, 2, 24), &unfiltered(), 10, model.rounding())?
                    / f64::from(searches);
            }
            Ok(())
        })?;
        assert!(recall >= 0.93 || is_sanitized(), "{metric:?} of {data:?}: {recall}");
        let is_probed = kernels.as_ref().is_none_or(|names| names.contains("scan_rows"));
        assert!(is_probed || data == Duplicated, "{data:?}: {kernels:?}");
        // Most of a label's rows lie in lists that its query would never probe.
        let labels = Vec::from_iter((0..9).map(|label| Wanted { label: Some(label), ids: None }));
        model.assert_exact(&index, &data.draw(rng, 9, 24), &labels, 10)?;
    }
    Ok(())
}

fn short_and_emptied_lists_still_give_k_hits(target: &Target) -> Outcome {
    let (rng, options) = (&mut Rng::with_seed(225), (Kind::Clustered, Metric::L2, DType::F32));
    let (index, mut model) = filled(target.open()?, options, Data::Clumped, [6000, 24], rng)?;
    let clump = Data::Clumped.draw(rng, 1, 24);
    // This empties most lists around the query, and leaves a row here and there. The segment is not yet rewritten.
    let nearest = index.search(Search::new(&clump, 1150).effort(f32::INFINITY)).wait()?.concat();
    let removed = nearest.chunks(100).flat_map(|run| &run[1..]).map(|hit| hit.id);
    model.remove(&index, &Vec::from_iter(removed))?;
    let wanted = [Wanted { label: Some(1000), ids: None }, Wanted::default()];
    model.assert_exact(&index, &clump.repeat(2), &wanted, 10)
}

fn copies_do_not_lower_the_probes(target: &Target) -> Outcome {
    let (rng, mut model) = (&mut Rng::with_seed(228), Model::new(Metric::L2, DType::F32, 12));
    let index = Index::new(target.open()?, Options::new(12).kind(Kind::Clustered).metric(Metric::L2))?;
    model.add(&index, &scattered_ids(0..6000), &[0; 6000], &Data::Uniform.draw(rng, 500, 12).repeat(12))?;
    let mut recall = 0.0;
    for query in Data::Uniform.draw(rng, 30, 12).chunks(12) {
        recall += model.recall(&index, query, &unfiltered(), 10, model.rounding())? / 30.0;
    }
    assert!(recall > 0.93, "{recall}");
    Ok(())
}

fn a_large_batch_far_from_the_origin_keeps_its_recall(target: &Target) -> Outcome {
    let (rng, options) = (&mut Rng::with_seed(229), (Kind::Clustered, Metric::L2, DType::F16));
    let (index, _) = filled(target.open()?, options, Data::OffCentre, [6000, 64], rng)?;
    let recall = index.recall(Search::new(Data::OffCentre.draw(rng, 400, 64), 10)).wait()?;
    assert!(recall > 0.93, "{recall}");
    Ok(())
}

fn a_large_batch_shares_its_lists(target: &Target) -> Outcome {
    let (engine, rng) = (target.open_with(|builder| builder)?, &mut Rng::with_seed(217));
    let tier = engine.info().capabilities.tier;
    skip_unless(tier >= Some(Tier::Sm75), "only CUDA's tensor cores share a list among queries")?;
    // Blocks of four, three and one strips of queries, and rows that end within a step.
    let settings = [(Metric::Cosine, DType::F16, 40), (Metric::L2, DType::F16, 464), (Metric::Dot, DType::BF16, 1500)];
    for (metric, dtype, dimensions) in settings.into_iter().filter(|it| it.1 == DType::F16 || tier >= Some(Tier::Sm80))
    {
        let (index, model) = filled(&engine, (Kind::Clustered, metric, dtype), Data::Clumped, [6000, dimensions], rng)?;
        let (queries, mut together) =
            (Data::Clumped.draw(rng, if is_sanitized() { 600 } else { 3000 }, dimensions), Vec::new());
        let kernels =
            kernels_of(&engine, || Ok(index.search(Search::new(&queries, 3)).wait().map(|found| together = found)?))?;
        assert!(kernels.as_ref().is_none_or(|names| names.contains("scan_lists")), "{kernels:?}");
        let (mut same, mut good) = (0, 0);
        for (query, hits) in queries.chunks(dimensions).zip(&together).step_by(together.len() / 50) {
            same += usize::from(index.search(Search::new(query, 3)).wait()?[0] == *hits);
            good += model.judge(query, &Wanted::default(), 3, hits, model.rounding());
        }
        assert!(same >= 49 && good >= 138, "{metric:?}: {same} as when alone, and {good} true neighbours");
    }
    Ok(())
}

fn effort_trades_recall_and_the_index_measures_it(target: &Target) -> Outcome {
    let rng = &mut Rng::with_seed(218);
    let (index, model) =
        filled(target.open()?, (Kind::Clustered, Metric::L2, DType::F32), Data::Uniform, [9000, 6], rng)?;
    let (queries, mut recalls) = (Data::Uniform.draw(rng, 40, 6), Vec::new());
    for effort in [0.2, 1.0, f32::INFINITY] {
        let (mut good, mut measured) = (0, 0.0);
        for query in queries.chunks(6) {
            let search = Search::new(query, 10).effort(effort);
            good +=
                model.judge(query, &Wanted::default(), 10, &index.search(search.clone()).wait()?[0], model.rounding());
            measured += index.recall(search).wait()? / 40.0;
        }
        assert!((measured - good as f64 / 400.0).abs() < 0.006, "{measured} against {good} of 400");
        recalls.push(good);
    }
    assert!(recalls[0] < 360 && recalls[1] >= 372 && recalls[2] == 400, "{recalls:?}");
    Ok(())
}

fn drifted_data_is_found_after_retraining(target: &Target) -> Outcome {
    let rng = &mut Rng::with_seed(219);
    for kind in [Kind::Quantized, Kind::Clustered] {
        let (index, mut model) =
            filled(target.open()?, (kind, Metric::L2, DType::F32), Data::Uniform, [4500, 24], rng)?;
        let (old, new) = (Vec::from_iter(model.rows.keys().copied()), scattered_ids(9000..19_000));
        model.add(&index, &new[..5000], &[0; 5000], &Data::OffCentre.draw(rng, 5000, 24))?;
        model.remove(&index, &old)?;
        index.retrain()?;
        // Codes that were made far from their centre stay coarse until their vectors are given again.
        model.add(&index, &new, &[0; 10_000], &Data::OffCentre.draw(rng, 10_000, 24))?;
        let recall = model.recall(&index, &Data::OffCentre.draw(rng, 12, 24), &unfiltered(), 10, [0.02, 0.0])?;
        assert!(recall > 0.9, "{kind:?}: {recall}");
    }
    Ok(())
}
