//! Changes, filters and refusals, against the host's model.

use fastrand::Rng;
use warpline::index::{Filter, Index, Kind, Metric, Options, Search};
use warpline::{DType, bf16, f16, ops};

use super::model::{Data, METRICS, Model, Wanted, kernels_of, scattered_ids, unfiltered};
use crate::support::{Outcome, Target, assert_fails, cases, is_sanitized, skip_unless};

cases![
    random_changes_match_the_model,
    equal_scores_go_by_id,
    a_shared_wide_filter_is_one_product,
    tensors_of_any_type_and_layout_serve,
    bad_input_is_named_and_changes_nothing,
    the_room_of_removed_vectors_is_freed,
    an_index_crosses_a_binding,
];

fn random_changes_match_the_model(target: &Target) -> Outcome {
    use {DType::*, Data::*, Kind::*, Metric::*};
    let (engine, folder) = (target.open()?, tempfile::tempdir()?);
    let settings = [
        (Exact, Dot, F32, Uniform, 3),
        (Exact, L2, F32, OffCentre, 20),
        (Exact, L2, F16, Duplicated, 20),
        (Exact, Cosine, BF16, Outliers, 70),
        (Clustered, L2, F32, Duplicated, 20),
        (Clustered, Cosine, F16, Clumped, 20),
        (Quantized, L2, F32, OffCentre, 20),
    ];
    for (seed, (kind, metric, dtype, data, dimensions)) in (210..).zip(settings) {
        let mut index = Index::new(engine, Options::new(dimensions).kind(kind).metric(metric).dtype(dtype))?;
        let (rng, mut model, pool) =
            (&mut Rng::with_seed(seed), Model::new(metric, dtype, dimensions), scattered_ids(0..12_000));
        let pick = |rng: &mut Rng, most: usize| {
            let count = rng.usize(..=most);
            rng.choose_multiple(pool.iter().copied(), count)
        };
        for step in 0..if is_sanitized() { 4 } else { 14 } {
            let most = [1, 40, 3000, 9000][rng.usize(..4)];
            match if step == 1 { 0 } else { rng.usize(..8) } {
                0..4 => {
                    let ids = if step == 1 { pool[..5000].to_vec() } else { pick(rng, most) };
                    let labels =
                        Vec::from_iter(ids.iter().map(|_| [0, 0, 0, 7, 7, rng.u32(..40), u32::MAX][rng.usize(..7)]));
                    model.add(&index, &ids, &labels, &data.draw(rng, ids.len(), dimensions))?;
                }
                4 | 5 => model.remove(&index, &pick(rng, most))?,
                6 => index.retrain()?,
                _ => {
                    index = index
                        .save(folder.path().join("index"))
                        .and_then(|()| Index::load(engine, folder.path().join("index")))?
                }
            }
            let mut wanted = |_| Wanted {
                label: rng.bool().then(|| [0, 7, rng.u32(..50), u32::MAX][rng.usize(..4)]),
                ids: rng
                    .bool()
                    .then(|| rng.usize(..4))
                    .map(|size| pick(rng, [2, 30, 900, 12_000][size]).into_iter().collect()),
            };
            let wanted = Vec::from_iter((0..5).map(&mut wanted));
            let (count, k) = ([1, 7][rng.usize(..2)], [1, 10, 10, 150][rng.usize(..4)]);
            let (queries, errors) =
                (data.draw(rng, count, dimensions), if kind == Quantized { [0.03; 2] } else { model.rounding() });
            let recall = model.recall(&index, &queries, &wanted, k, errors)?;
            assert!(recall == 1.0 || (kind == Clustered && recall > 0.7), "seed {seed}, step {step}: {recall}");
            assert!(pick(rng, 9).iter().all(|id| index.contains(*id) == model.rows.contains_key(id)));
        }
    }
    Ok(())
}

fn equal_scores_go_by_id(target: &Target) -> Outcome {
    let engines = [target.open()?.clone(), target.open_with(|builder| builder)?];
    for (metric, count) in [(Metric::Dot, 1), (Metric::L2, 2)] {
        let index = Index::new_on(&engines[..count], Options::new(20).metric(metric).dtype(DType::F16))?;
        let mut ids = scattered_ids(0..9100);
        for part in ids.chunks(9000) {
            index.add(part, vec![1.0; part.len() * 20])?;
        }
        ids.sort_unstable();
        for (queries, filter) in [(1, Filter::new()), (3, Filter::new()), (3, Filter::new().label(0))] {
            for hits in index.search(Search::new(vec![2.0; 20 * queries], 70).filter(filter)).wait()? {
                assert_eq!(Vec::from_iter(hits.iter().map(|hit| hit.id)), ids[..70]);
            }
        }
    }
    Ok(())
}

fn a_shared_wide_filter_is_one_product(target: &Target) -> Outcome {
    let (engine, rng, ids) = (target.open_with(|builder| builder)?, &mut Rng::with_seed(211), scattered_ids(0..9000));
    for (kind, metric) in [(Kind::Exact, Metric::L2), (Kind::Quantized, Metric::Dot)] {
        let (index, mut model) =
            (Index::new(&engine, Options::new(128).kind(kind).metric(metric))?, Model::new(metric, DType::F32, 128));
        let labels = Vec::from_iter(ids.iter().map(|_| u32::from(rng.usize(..10) > 0)));
        model.add(&index, &ids, &labels, &Data::Clumped.draw(rng, ids.len(), 128))?;
        model.remove(&index, &ids[..900])?;
        let (queries, wanted) = (Data::Clumped.draw(rng, 140, 128), Wanted { label: Some(1), ids: None });
        let kernels = kernels_of(&engine, || {
            let found = index.search(Search::new(&queries, 3).filter(wanted.filter())).wait()?;
            for (query, hits) in queries.chunks(128).zip(found).step_by(20) {
                assert_eq!(
                    model.judge(query, &wanted, 3, &hits, [if kind == Kind::Exact { 4e-6 } else { 3e-3 }; 2]),
                    3
                );
            }
            Ok(())
        })?;
        assert!(kernels.as_ref().is_none_or(|names| names.contains("matmul")), "{kernels:?}");
    }
    Ok(())
}

fn tensors_of_any_type_and_layout_serve(target: &Target) -> Outcome {
    let (stream, foreign) = (&target.stream()?, &target.open_with(|builder| builder)?.stream()?);
    let values = Data::Duplicated.draw(&mut Rng::with_seed(212), 50, 5);
    let (x, index) =
        (stream.upload(&values, [50, 5])?, Index::new(stream.engine(), Options::new(5).metric(Metric::L2))?);
    let forms = [
        ops::map(stream, &x, |x| x.cast::<f16>())?.into_untyped(),
        ops::map(stream, &x, |x| x.cast::<bf16>())?.into_untyped(),
        ops::transpose(stream, &x)?.t().into_untyped(),
        foreign.upload(&values, [50, 5])?.into_untyped(),
    ];
    let (mut model, ids) = (Model::new(Metric::L2, DType::F32, 5), scattered_ids(0..50));
    model.insert(&ids[1..], &[0; 49], &values[5..]);
    for form in forms {
        index.add(&ids[1..], &form.slice(0, 1..)?)?;
        model.assert_exact(&index, &values, &unfiltered(), 6)?;
        assert_eq!(index.search(Search::new(&form, 6)).wait()?, index.search(Search::new(&values, 6)).wait()?);
    }
    let lone = x.slice(0, 3..4)?.reshape([5])?;
    assert_eq!(index.search(Search::new(&lone, 1)).wait()?[0][0].score, 0.0);
    Ok(())
}

fn bad_input_is_named_and_changes_nothing(target: &Target) -> Outcome {
    let (engine, stream) = (target.open()?, target.stream()?);
    assert_fails!(Index::new(engine, Options::new(0)), InvalidInput, "1 to 8192");
    assert_fails!(Index::new(engine, Options::new(2).dtype(DType::I8)), Unsupported, "i8");
    assert_fails!(Index::new(engine, Options::new(2).note("x".repeat(1 << 17))), InvalidInput, "note");
    assert_fails!(Index::new_on(&[], Options::new(2)), InvalidInput, "one engine");
    for metric in METRICS {
        let index = Index::new(engine, Options::new(2).metric(metric).dtype(DType::F16))?;
        let search = |search| index.search(search).wait();
        assert_eq!(search(Search::new(&[1.0, 0.0], 5))?, [[]]);
        index.add(&[u64::MAX], &[3.0, 4.0])?;
        index.add(&[], &[])?;
        let before = search(Search::new(&[1.0, 0.0], 5))?;

        let own = if metric == Metric::Cosine { (0.0, "zeros") } else { (7e4, "past 6.5504e4") };
        for (bad, why) in [(f32::NAN, "NaN"), (f32::NEG_INFINITY, "infinity"), own] {
            assert_fails!(index.add(&[u64::MAX, 8], &[1.0, 1.0, 0.0, bad]), InvalidInput, "row 1, with id 8", why);
            assert_fails!(search(Search::new(&[1.0, 1.0, 0.0, bad], 1)), InvalidInput, "query 1", why);
        }
        assert_fails!(index.add(&[5, 6, 5], &[1.0; 6]), InvalidInput, "id 5");
        assert_fails!(index.add(&[5], &[1.0; 4]), InvalidInput, "1 ids", "2 vectors");
        assert_fails!(index.add(&[5], &[1.0; 3]), InvalidInput, "whole vectors");
        assert_fails!(index.add_labeled(&[5], &[], &[1.0; 2]), InvalidInput, "0 labels");
        assert_fails!(index.add(&[5], &stream.zeros::<f32>([1, 3])?), InvalidInput, "[1, 3]");
        assert_fails!(index.add(&[5], &stream.zeros::<i32>([1, 2])?), Unsupported, "i32");
        assert_fails!(search(Search::new(&[1.0; 2], usize::MAX)), InvalidInput, "16384");
        assert_fails!(search(Search::new(&[1.0; 2], 1).effort(f32::NAN)), InvalidInput, "effort");
        assert_fails!(search(Search::new(&[1.0; 2], 1).filters([])), InvalidInput, "0 filters");
        assert_fails!(
            search(Search::new(&stream.zeros::<f32>([2])?.broadcast([1 << 30, 2])?, 1)),
            InvalidInput,
            "split it"
        );
        assert_eq!((search(Search::new(&[1.0; 2], 0))?, search(Search::new(&[], 3))?), (vec![vec![]], vec![]));
        assert_eq!((index.remove(&[9, 9])?, index.len(), search(Search::new(&[1.0, 0.0], 5))?), (0, 1, before));
    }
    // Their squares are outside the range of `f32`.
    let index = Index::new(engine, Options::new(2).metric(Metric::Cosine))?;
    index.add(&[1, 2], &[3e-30, 4e-30, 3e38, 0.0])?;
    let hits = index.search(Search::new(&[1e25, 0.0], 2)).wait()?.concat();
    assert!((hits[0].score - 1.0).abs() < 1e-6 && (hits[1].score - 0.6).abs() < 1e-6, "{hits:?}");
    Ok(())
}

fn the_room_of_removed_vectors_is_freed(target: &Target) -> Outcome {
    let (index, rng, ids) =
        (Index::new(target.open()?, Options::new(16))?, &mut Rng::with_seed(213), scattered_ids(0..8000));
    index.add(&ids, Data::Uniform.draw(rng, 8000, 16))?;
    let each = index.device_bytes() / 8000;
    for part in ids.chunks(500) {
        index.add(part, Data::Uniform.draw(rng, 500, 16))?;
        assert!(index.len() == 8000 && index.device_bytes() < 11_000 * each);
    }
    for part in ids.chunks(1000) {
        index.remove(part)?;
        assert!(index.device_bytes() <= index.len() * each * 7 / 5);
    }
    Ok(())
}

fn an_index_crosses_a_binding(target: &Target) -> Outcome {
    let (stream, folder) = (target.stream()?, tempfile::tempdir()?);
    let limit = stream.engine().info().capabilities.max_binding_bytes;
    skip_unless(limit <= 2 << 30, "this device's bindings are over 2 GiB")?;
    let (index, batch) = (Index::new(stream.engine(), Options::new(4096).metric(Metric::L2))?, limit / (4096 * 4) / 3);
    let ids = Vec::from_iter(0..4 * batch as u64);
    for part in ids.chunks(batch) {
        let column = stream.upload(&Vec::from_iter(part.iter().map(|&id| id as f32)), [batch, 1])?;
        index.add(part, &column.broadcast([batch, 4096])?)?;
    }
    assert!(index.device_bytes() > limit);
    index.save(folder.path().join("index"))?;
    for index in [Index::load(stream.engine(), folder.path().join("index"))?, index] {
        for id in [1, 3 * batch as u64, 4 * batch as u64 - 2] {
            let hits = index.search(Search::new(&[id as f32; 4096], 3)).wait()?.concat();
            assert_eq!(
                Vec::from_iter(hits.iter().map(|hit| (hit.id, hit.score))),
                [(id, 0.0), (id - 1, 64.0), (id + 1, 64.0)]
            );
        }
    }
    Ok(())
}
