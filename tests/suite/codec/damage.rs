//! Seeded mutations, and faults made by hand. `WARPLINE_MUTATIONS` sets how many of each format.

use std::io::Cursor;

use fastrand::Rng;
use warpline::Error;
use warpline::codec::{Archive, Codec, Format, TILE_BYTES};

use super::chunks::scatter;
use super::data::{self, KINDS};
use super::{CODECS, FORMATS, decode, encode, inner, reference};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    mutated_chunks_stay_in_bounds,
    mutated_files_fail_or_are_whole,
    every_cut_is_noticed,
    faults_are_named,
    endless_blocks_are_refused
];

fn mutations() -> usize {
    std::env::var("WARPLINE_MUTATIONS").map_or(200, |count| count.parse().unwrap())
}

fn mutate(rng: &mut Rng, sound: &[u8]) -> Vec<u8> {
    let mut bytes = sound.to_vec();
    // Headers and tables lie at the ends.
    let near = rng.usize(..bytes.len().min(160));
    let at = [near, bytes.len() - 1 - near, rng.usize(..bytes.len())][rng.usize(..3)];
    let end = bytes.len().min(at + (1 << rng.usize(..8)));
    match rng.usize(..8) {
        0 => bytes.truncate(at),
        1 => drop(bytes.drain(at..end)),
        2 => bytes.insert(at, rng.u8(..)),
        3 => bytes[at..end].fill([0, 255][rng.usize(..2)]),
        4 => rng.fill(&mut bytes[at..end]),
        _ => bytes[at] ^= 1 << rng.usize(..8),
    }
    bytes
}

#[track_caller]
fn assert_is_refusal(error: &Error) {
    assert!(matches!(error, Error::Corrupt(_) | Error::Unsupported(_) | Error::InvalidInput(_)), "{error}");
}

fn mutated_chunks_stay_in_bounds(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(93));
    for codec in CODECS {
        let mut sound = |i: usize| {
            let plain = KINDS[i % KINDS.len()](rng, if i == 0 { TILE_BYTES } else { 40 + 9 * i * i });
            (reference::compress(codec, &plain, i % 13), plain.len())
        };
        let (sound, mut refused) = (Vec::from_iter((0..28).map(&mut sound)), 0);
        for (stored, len) in sound.iter().cycle().take(mutations()) {
            let mutated = mutate(rng, stored);
            match scatter(stream, rng, codec, &[(mutated.clone(), *len)]) {
                // The library is stricter only about how near the end a match may lie.
                Ok(got) if codec == Codec::Lz4 => {
                    assert!(reference::decompress(codec, &mutated, len + 64).is_none_or(|theirs| theirs == got[0]))
                }
                Ok(_) => {}
                Err(error) => {
                    assert_is_refusal(&error);
                    refused += 1;
                }
            }
        }
        assert!(refused > mutations() / 4);
    }
    Ok(())
}

fn mutated_files_fail_or_are_whole(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(94));
    let plains =
        [data::text(rng, 3000), data::mixed(rng, 2000), [data::run(rng, TILE_BYTES), data::noise(rng, 99)].concat()];
    for format in FORMATS {
        let mut files =
            plains.iter().map(|plain| encode(stream.engine(), format, plain)).collect::<Result<Vec<_>, _>>()?;
        if format == Format::Lz4 {
            // Linked blocks, for the host's decoder.
            files[2] = reference::write_frame(&mut lz4::EncoderBuilder::new(), &plains[2]);
        }
        for (file, plain) in files.iter().zip(&plains).cycle().take(mutations()) {
            let mutated = mutate(rng, file);
            let mut results = vec![decode(stream.engine(), &mutated)];
            if format == Format::Archive {
                let whole =
                    Archive::open(Cursor::new(&mutated)).and_then(|mut all| all.read(stream, 0..all.plain_bytes()));
                results.push(whole.and_then(|whole| Ok(stream.download(&whole).wait()?)));
            }
            for result in results {
                match inner(result) {
                    Ok(got) => assert!(got == *plain || format == Format::TileStream, "{format:?} gave wrong data"),
                    Err(error) => assert_is_refusal(&error),
                }
            }
        }
    }
    Ok(())
}

fn every_cut_is_noticed(target: &Target) -> Outcome {
    let engine = target.open()?;
    for format in FORMATS {
        let file = encode(engine, format, &vec![9; TILE_BYTES + 500])?;
        (0..file.len()).for_each(|len| assert_fails!(inner(decode(engine, &file[..len])), Corrupt));
        assert_fails!(inner(decode(engine, &[&file[..], b"more"].concat())), Corrupt, "follows");
    }
    Ok(())
}

fn faults_are_named(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(95));
    let plain = data::text(rng, 3 * TILE_BYTES);
    let mut one = |codec, stored: &[u8], len| scatter(stream, rng, codec, &[(stored.to_vec(), len)]);
    for codec in CODECS {
        let stored = reference::compress(codec, &plain[..5000], 6);
        assert_fails!(one(codec, &stored, 4999), Corrupt, "chunk 0 holds more");
        assert_fails!(one(codec, &stored, 5001), Corrupt, "5000 bytes, not the 5001");
        assert_fails!(one(codec, &stored[..stored.len() / 2], 5000), Corrupt, "chunk 0");
        assert_fails!(one(codec, &[], 5), Corrupt, "cut short");
    }
    assert_fails!(one(Codec::Lz4, b"\x10a\x02\x00\x00", 5), Corrupt, "lies outside");
    assert_fails!(one(Codec::Lz4, b"\x10a\x00\x00\x00", 5), Corrupt, "lies outside");
    assert_fails!(one(Codec::Lz4, &vec![255; 16 << 20], 8 << 20), Corrupt);
    assert_fails!(one(Codec::GDeflate, &[7; 256], 5), Corrupt, "unknown type");
    assert_fails!(one(Codec::GDeflate, &[0xfd; 256], 5), Corrupt, "Huffman");

    let mut file = reference::write_tile_stream(&plain, 1);
    let third = 20 + u32::from_le_bytes(file.as_chunks().0[4]) as usize;
    file[third] = 7;
    assert_fails!(inner(decode(stream.engine(), &file)), Corrupt, "tile 2 has a block");
    assert_fails!(inner(decode(stream.engine(), &file[..third - 1])), Corrupt, "tile 1 is cut short");
    Ok(())
}

fn endless_blocks_are_refused(target: &Target) -> Outcome {
    // An empty block with the fixed codes is ten bits, all on the first lane.
    let empty_blocks = |count: usize| {
        let mut lane = vec![0_u8; count * 10 / 8 + 12];
        (0..count).map(|block| 10 * block + 1).chain([10 * count - 10]).for_each(|bit| lane[bit / 8] |= 1 << (bit % 8));
        [([&lane[..4], &[0; 124], &lane[4..]].concat(), 0)]
    };
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(96));
    scatter(stream, rng, Codec::GDeflate, &empty_blocks(64))?;
    assert_fails!(scatter(stream, rng, Codec::GDeflate, &empty_blocks(50_000)), Unsupported, "chunk 0", "blocks");
    Ok(())
}
