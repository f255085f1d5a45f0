//! An index among threads and engines, and short of memory.

use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

use fastrand::Rng;
use warpline::index::{Filter, Index, Kind, Metric, Options, Search};
use warpline::{BufferLocation, DType, Error};

use super::model::{Data, Model, scattered_ids, unfiltered};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    each_search_sees_one_whole_state,
    searches_are_merged_and_fail_alone,
    a_full_queue_refuses,
    several_engines_find_the_same,
    out_of_memory_leaves_the_index_as_it_was,
];

/// Each change gives its own number to 60 vectors, which lie in different segments.
fn each_search_sees_one_whole_state(target: &Target) -> Outcome {
    let (index, is_done) = (Index::new(target.open()?, Options::new(2))?, AtomicBool::new(false));
    let ids = scattered_ids(0..6000);
    index.add(&ids, [1.0, 0.0].repeat(6000))?;
    thread::scope(|scope| {
        let readers = [Filter::new(), Filter::new().label(0)].map(|filter| {
            let (index, is_done) = (&index, &is_done);
            scope.spawn(move || {
                let mut latest = 0.0;
                while !is_done.load(Ordering::Relaxed) {
                    let found =
                        index.search(Search::new(&[1.0, 0.0, 1.0, 0.0], 60).filter(filter.clone())).wait()?.concat();
                    assert!(
                        found.len() == 120
                            && found.iter().all(|hit| hit.score == found[0].score && hit.score >= latest)
                    );
                    latest = found[0].score;
                }
                Ok::<_, Error>(())
            })
        });
        let changes = (2..40).try_for_each(|turn| {
            index.add(&ids[20 * turn..][..60], [turn as f32, 0.0].repeat(60))?;
            index.remove(&ids[6000 - 100 * turn..][..100])?;
            index.search(Search::new(&[1.0, 0.0], 1)).wait().map(|hits| assert_eq!(hits[0][0].score, turn as f32))
        });
        is_done.store(true, Ordering::Relaxed);
        Ok(readers.into_iter().try_for_each(|reader| reader.join().unwrap()).and(changes)?)
    })
}

fn searches_are_merged_and_fail_alone(target: &Target) -> Outcome {
    let engine = target.open_with(|builder| builder)?;
    let (index, stream) = (Index::new(&engine, Options::new(1).metric(Metric::L2))?, engine.stream()?);
    let labels = Vec::from_iter((0..900).map(|id| id % 3));
    index.add_labeled(&Vec::from_iter(0..900), &labels, Vec::from_iter((0..900).map(|id| id as f32)))?;
    let searches = (0..400_u32).map(|number| {
        let query = [if number % 50 == 7 { f32::NAN } else { number as f32 }];
        let search =
            if number % 40 == 0 { Search::new(&stream.upload(&query, [1])?, 1) } else { Search::new(&query, 1) };
        Ok(search.filter(if number % 2 == 0 { Filter::new() } else { Filter::new().label((number + 1) % 3) }))
    });
    let searches = searches.collect::<Result<Vec<_>, Error>>()?;
    let is_profiled = engine.start_profile().is_ok();
    let pending = Vec::from_iter(searches.into_iter().map(|search| index.search(search)));
    drop((index.search(Search::new(&[1.0], 1)), index));
    for (number, found) in (0..).zip(pending) {
        match number % 50 {
            7 => assert_fails!(found.wait(), InvalidInput, "query 0"),
            _ => assert_eq!(found.wait()?[0][0].id, number + number % 2),
        }
    }
    if is_profiled {
        let rows = engine.finish_profile().wait()?.rows();
        let batches: u64 = rows.iter().filter(|row| row.name.starts_with("prepare_vectors")).map(|row| row.calls).sum();
        assert!((1..100).contains(&batches), "{batches}");
    }
    Ok(())
}

fn a_full_queue_refuses(target: &Target) -> Outcome {
    let index = Index::new(target.open()?, Options::new(1))?;
    index.add(&[1], &[1.0])?;
    // Each could have 100 MiB of results.
    let pending = Vec::from_iter((0..40).map(|_| index.search(Search::new(&[1.0; 400], 1 << 14))));
    let results = Vec::from_iter(pending.into_iter().map(|found| found.wait()));
    assert!(results[0].is_ok() && results.iter().any(Result::is_err));
    assert!(results.iter().all(|result| matches!(result, Ok(_) | Err(Error::Overloaded(_)))));
    assert_eq!(index.search(Search::new(&[1.0], 1)).wait()?[0].len(), 1);
    Ok(())
}

fn several_engines_find_the_same(target: &Target) -> Outcome {
    let engines = [(); 3].map(|()| target.open_with(|builder| builder)).into_iter().collect::<Outcome<Vec<_>>>()?;
    let (rng, folder, ids) = (&mut Rng::with_seed(220), tempfile::tempdir()?, scattered_ids(0..13_000));
    let values = [Data::Uniform.draw(rng, 9000, 20), Data::Duplicated.draw(rng, 4000, 20)].concat();
    let (on_device, queries) = (engines[1].stream()?.upload(&values, [13_000, 20])?, &values[8990 * 20..9010 * 20]);
    let options = Options::new(20).metric(Metric::L2);
    let (alone, split) = (Index::new(&engines[0], options.clone())?, Index::new_on(&engines, options.clone())?);
    for index in [&alone, &split] {
        index.add(&ids, &on_device)?;
        index.remove(&ids[8000..8995])?;
    }
    assert!(engines[2].memory(BufferLocation::Device).in_use > split.device_bytes() / 4);
    alone.save(folder.path().join("index"))?;
    let wanted = alone.search(Search::new(queries, 30)).wait()?;
    for index in [split, Index::load_on(&engines, folder.path().join("index"))?] {
        assert_eq!(index.search(Search::new(queries, 30)).wait()?, wanted);
    }

    // A snapshot's lists are cut among the engines, and new codes take their centre from another engine.
    for kind in [Kind::Clustered, Kind::Quantized] {
        let (index, mut model) =
            (Index::new(&engines[0], options.clone().kind(kind))?, Model::new(Metric::L2, DType::F32, 20));
        model.add(&index, &ids[..8500], &[0; 8500], &Data::Clumped.draw(rng, 8500, 20))?;
        index.save(folder.path().join("index"))?;
        let index = Index::load_on(&engines, folder.path().join("index"))?;
        model.add(&index, &ids[8500..], &[0; 4500], &Data::Clumped.draw(rng, 4500, 20))?;
        assert!(model.recall(&index, &Data::Clumped.draw(rng, 8, 20), &unfiltered(), 10, [0.02, 0.0])? > 0.9);
    }
    Ok(())
}

fn out_of_memory_leaves_the_index_as_it_was(target: &Target) -> Outcome {
    let engine = target.builder().memory_cap(BufferLocation::Device, 24 << 20).build()?;
    let (index, rng) = (Index::new(&engine, Options::new(256))?, &mut Rng::with_seed(221));
    let (mut model, mut refusal) = (Model::new(Metric::Dot, DType::F32, 256), None);
    for turn in 0..20 {
        // Each replaces some vectors, which must stay if it fails.
        let (ids, vectors) = (scattered_ids(1800 * turn..1800 * turn + 2000), Data::Uniform.draw(rng, 2000, 256));
        match index.add(&ids, &vectors) {
            Ok(()) => model.insert(&ids, &[0; 2000], &vectors),
            Err(error) => refusal = Some(error),
        }
    }
    assert_fails!(refusal.map_or(Ok(()), Err), OutOfMemory);
    assert_fails!(index.retrain(), OutOfMemory);
    assert!(index.device_bytes() > 12 << 20);
    model.remove(&index, &scattered_ids(0..3))?;
    model.assert_exact(&index, &Data::Uniform.draw(rng, 2, 256), &unfiltered(), 5)
}
