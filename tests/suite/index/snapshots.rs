//! Snapshots: stored ones, damaged ones, and saves that fail.

use std::fs;

use fastrand::Rng;
use safetensors::SafeTensors;
use warpline::index::{Filter, Index, Kind, Metric, Options, Search};
use warpline::{DType, Error};

use super::model::{Data, Model, Wanted, scattered_ids, unfiltered};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    each_kind_comes_back_the_same,
    snapshots_of_version_1_open,
    a_cut_or_altered_file_is_refused,
    mutated_files_with_a_sound_checksum_do_no_harm,
    a_failed_save_leaves_the_old_file,
];

/// The stored samples were given 4,200 of these, and later three more. All but the clustered one kept only each 30th.
fn sample_vector(id: u64) -> [f32; 3] {
    [id % 17, id % 29, id % 43].map(|x| x as f32 - 9.5)
}

const SAMPLES: [(&[u8], Kind, Metric, DType); 3] = [
    (include_bytes!("exact-v1.safetensors"), Kind::Exact, Metric::Dot, DType::BF16),
    (include_bytes!("quantized-v1.safetensors"), Kind::Quantized, Metric::L2, DType::F32),
    (include_bytes!("clustered-v1.safetensors"), Kind::Clustered, Metric::Cosine, DType::F16),
];

fn load(target: &Target, bytes: &[u8]) -> Outcome<warpline::Result<Index>> {
    let file = tempfile::NamedTempFile::new()?;
    fs::write(&file, bytes)?;
    Ok(Index::load(target.open()?, &file))
}

fn with_checksum(mut bytes: Vec<u8>) -> Vec<u8> {
    bytes.truncate(bytes.len().saturating_sub(4));
    bytes.extend(crc32fast::hash(&bytes).to_le_bytes());
    bytes
}

fn each_kind_comes_back_the_same(target: &Target) -> Outcome {
    let (rng, ids, note) = (&mut Rng::with_seed(222), scattered_ids(0..6050), "modèle \"7\"\n\u{0}");
    for kind in [Kind::Exact, Kind::Quantized, Kind::Clustered] {
        let (index, mut bytes) =
            (Index::new(target.open()?, Options::new(20).kind(kind).metric(Metric::L2).note(note))?, Vec::new());
        index.write_to(&mut bytes)?;
        assert!(load(target, &bytes)??.is_empty());
        for part in ids.chunks(6000) {
            let labels = Vec::from_iter(part.iter().map(|id| (id % 5) as u32));
            index.add_labeled(part, &labels, Data::Clumped.draw(rng, part.len(), 20))?;
        }
        index.remove(&ids[5700..6010])?;
        bytes.clear();
        index.write_to(&mut bytes)?;
        assert_eq!(SafeTensors::deserialize(&bytes)?.tensor("1.vectors")?.shape(), [5700, 32]);

        let loaded = load(target, &bytes)??;
        assert_eq!((loaded.len(), loaded.dimensions(), loaded.note()), (5740, 20, note));
        assert_eq!((loaded.kind(), loaded.metric()), (kind, Metric::L2));
        let search = Search::new(Data::Clumped.draw(rng, 3, 20), 8).filters([
            Filter::new(),
            Filter::new().label(2),
            Filter::new(),
        ]);
        let ids = |index: &Index| {
            index.search(search.clone()).wait().map(|hits| Vec::from_iter(hits.concat().iter().map(|hit| hit.id)))
        };
        assert_eq!(ids(&loaded)?, ids(&index)?);
    }
    Ok(())
}

fn snapshots_of_version_1_open(target: &Target) -> Outcome {
    for (bytes, kind, metric, dtype) in SAMPLES {
        let (index, mut model) = (load(target, bytes)??, Model::new(metric, dtype, 3));
        assert_eq!((index.kind(), index.metric(), index.dimensions(), index.note()), (kind, metric, 3, "a sample"));
        for id in (0..4200).step_by(if kind == Kind::Clustered { 1 } else { 30 }).chain([1 << 40, 1 << 63, u64::MAX]) {
            model.insert(&[id], &[(id % 7) as u32], &sample_vector(id));
        }
        let errors = if kind == Kind::Quantized { [0.1; 2] } else { model.rounding() };
        let queries = [[30.0, -20.0, 11.0], sample_vector(u64::MAX).map(|x| x + 2.0)].concat();
        assert_eq!(model.recall(&index, &queries, &unfiltered(), 5000, errors)?, 1.0);
        assert_eq!(model.recall(&index, &queries, &[Wanted { label: Some(1), ids: None }], 9, errors)?, 1.0);
        assert!(model.recall(&index, &queries, &unfiltered(), 9, errors)? > 0.8);
    }
    Ok(())
}

fn a_cut_or_altered_file_is_refused(target: &Target) -> Outcome {
    let (bytes, rng) = (SAMPLES[1].0, &mut Rng::with_seed(223));
    for len in [0, 7, 8, 100, bytes.len() - 4, bytes.len() - 1] {
        assert_fails!(load(target, &bytes[..len])?, Corrupt, "cut off");
    }
    assert_fails!(load(target, &[bytes, b"\n"].concat())?, Corrupt);
    for _ in 0..300 {
        let mut altered = bytes.to_vec();
        altered[rng.usize(..bytes.len())] ^= 1 << rng.u8(..8);
        assert!(matches!(load(target, &altered)?, Err(Error::Corrupt(_) | Error::Unsupported(_))));
    }
    let replaced = |old: &[u8], new: &[u8]| {
        let at = bytes.windows(old.len()).position(|window| window == old).unwrap();
        load(target, &with_checksum([&bytes[..at], new, &bytes[at + new.len()..]].concat()))
    };
    assert_fails!(replaced(br#"index":"1""#, br#"index":"2""#)?, Unsupported, r#"version "2""#);
    assert_fails!(replaced(b"warpline_index", b"something_else")?, Corrupt, "not a snapshot");
    assert_fails!(replaced(&(1_u64 << 63).to_le_bytes(), &u64::MAX.to_le_bytes())?, Corrupt, "twice");
    assert_fails!(replaced(br#"segments":""#, br#"segments":"0"#)?, Corrupt, "none of its 0 segments");
    let (mut clustered, (header, metadata)) = (SAMPLES[2].0.to_vec(), SafeTensors::read_metadata(SAMPLES[2].0)?);
    let probes = metadata.tensors().into_iter().find(|(name, _)| name.ends_with("probes")).unwrap().1.data_offsets;
    clustered[8 + header..][probes.0..probes.1].fill(0);
    assert_fails!(load(target, &with_checksum(clustered))?, Corrupt, "probes is 0");
    assert_fails!(Index::load(target.open()?, std::env::temp_dir()), Io, "folder");
    assert_fails!(Index::load(target.open()?, "no such index"), Io, "no such index");
    Ok(())
}

/// Whatever opens is searched, changed and saved, with the suite's guards around each kernel.
fn mutated_files_with_a_sound_checksum_do_no_harm(target: &Target) -> Outcome {
    let (rng, mut outcomes) = (&mut Rng::with_seed(224), [0, 0]);
    for (bytes, ..) in SAMPLES.into_iter().cycle().take(150) {
        let (mut bytes, (header, metadata)) = (bytes.to_vec(), SafeTensors::read_metadata(bytes)?);
        let mut parts = Vec::from_iter(
            metadata.tensors().values().map(|info| 8 + header + info.data_offsets.0..8 + header + info.data_offsets.1),
        );
        parts.sort_by_key(|part| part.start);
        let digits = Vec::from_iter((8..8 + header).filter(|&at| bytes[at].is_ascii_digit()));
        if rng.usize(..3) == 0 {
            bytes[digits[rng.usize(..digits.len())]] = rng.u8(b'0'..=b'9');
        }
        for _ in 0..rng.usize(1..4) {
            let part = parts[rng.usize(..parts.len())].clone();
            let start = rng.usize(part.clone());
            bytes[start..part.end.min(start + [1, 4, 4000][rng.usize(..3)])]
                .fill([0, 0x7f, 0xff, rng.u8(..)][rng.usize(..4)]);
        }
        match load(target, &with_checksum(bytes))? {
            Ok(index) => {
                let queries = Data::Uniform.draw(rng, 2, index.dimensions());
                let found =
                    index.search(Search::new(&queries, 4).filters([Filter::new(), Filter::new().label(3)])).wait()?;
                assert!(found.concat().iter().all(|hit| index.contains(hit.id) && !hit.score.is_nan()));
                index.add(&[0, 30], &queries)?;
                index.write_to(std::io::sink())?;
                outcomes[0] += 1;
            }
            Err(Error::Corrupt(_) | Error::Unsupported(_)) => outcomes[1] += 1,
            Err(error) => return Err(error.into()),
        }
    }
    assert!(outcomes.iter().all(|&count| count > 20), "{outcomes:?}");
    Ok(())
}

fn a_failed_save_leaves_the_old_file(target: &Target) -> Outcome {
    let (engine, folder) =
        (target.builder().memory_cap(warpline::BufferLocation::Device, 8 << 20).build()?, tempfile::tempdir()?);
    let (index, path) = (Index::new(&engine, Options::new(256))?, folder.path().join("index"));
    index.add(&[1], &[1.0; 256])?;
    index.save(&path)?;
    index.add(&scattered_ids(0..1000), vec![2.0; 256_000])?;
    assert_fails!(index.save(folder.path().join("missing/index")), Io, "missing");
    assert_fails!(index.save(folder.path()), Io);
    assert_fails!(index.write_to(&mut [0; 5000][..]), Io);
    // With no room for its scratch, a save fails after it has written the header.
    let stream = engine.stream()?;
    let _all_memory = Vec::from_iter(std::iter::from_fn(|| stream.empty::<u8>([1 << 19]).ok()));
    assert_fails!(index.save(&path), OutOfMemory);
    assert_eq!((Index::load(target.open()?, &path)?.len(), fs::read_dir(folder.path())?.count()), (1, 1));
    Ok(())
}
