//! `Encoder` and `Decoder`.

use std::io::{self, Read, Write};

use fastrand::Rng;
use lz4::liblz4::BlockChecksum;
use lz4::{BlockMode, BlockSize, ContentChecksum, EncoderBuilder};
use warpline::BufferLocation;
use warpline::codec::{Codec, Decoder, Encoder, Format, TILE_BYTES};

use super::{FORMATS, batch_tiles, data, decode, encode, inner, reference};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![
    every_format_round_trips_and_others_read_it,
    long_streams_keep_their_order,
    others_tile_streams_are_read,
    every_kind_of_lz4_frame_is_read,
    noise_is_stored_raw,
    limits_are_kept,
    a_cancelled_or_failed_stream_stays_failed,
    a_late_fault_follows_only_sound_data,
    a_dropped_stream_holds_no_memory,
];

fn every_format_round_trips_and_others_read_it(target: &Target) -> Outcome {
    let (engine, rng) = (target.open()?, &mut Rng::with_seed(85));
    for (format, len) in FORMATS.into_iter().flat_map(|format| [0, 1, TILE_BYTES, 150_001].map(|len| (format, len))) {
        let plain = data::mixed(rng, len);
        let stored = encode(engine, format, &plain)?;
        assert_eq!(Decoder::new(engine, &stored[..], u64::MAX)?.format(), format);
        assert!(decode(engine, &stored)? == plain, "{format:?}, {len}");
        assert!(format != Format::TileStream || reference::read_tile_stream(&stored) == plain);
        assert!(format != Format::Lz4 || reference::read_frame(&stored) == plain);
    }
    Ok(())
}

/// Gives a few bytes at a time, and is often interrupted.
struct Trickle<'a>(&'a [u8], Rng);

impl Read for Trickle<'_> {
    fn read(&mut self, bytes: &mut [u8]) -> io::Result<usize> {
        match self.1.usize(..300).min(bytes.len()) {
            0..30 if self.1.bool() => Err(io::ErrorKind::Interrupted.into()),
            len => (&mut self.0).take(len as u64 + 1).read(bytes),
        }
    }
}

fn long_streams_keep_their_order(target: &Target) -> Outcome {
    let (engine, rng) = (target.open()?, &mut Rng::with_seed(86));
    // Over four batches. Each tile is quick to code, and unlike the rest.
    let tiles = 4 * batch_tiles(engine) + 3;
    let tile = |i| if i % 5 == 0 { data::noise(rng, TILE_BYTES - 9) } else { data::run(rng, TILE_BYTES) };
    let plain = (0..tiles).map(tile).collect::<Vec<_>>().concat();
    for format in [Format::Archive, Format::Lz4] {
        let mut encoder = Encoder::new(engine, format, Vec::new())?;
        let (written, (first, rest)) = (encoder.progress(), plain.split_at(2 * TILE_BYTES + 77));
        encoder.write_all(first).and_then(|()| encoder.flush())?;
        assert_eq!(written.plain_bytes(), 2 * TILE_BYTES as u64);
        rest.chunks(999_983).try_for_each(|part| encoder.write_all(part))?;
        let stored = encoder.finish()?;

        let (mut decoder, mut back) =
            (Decoder::new(engine, Trickle(&stored, rng.fork()), plain.len() as u64)?, Vec::new());
        decoder.read_to_end(&mut back)?;
        assert!(back == plain, "{format:?}");
        for progress in [written, decoder.progress()] {
            assert_eq!([progress.plain_bytes(), progress.stored_bytes()], [plain.len() as u64, stored.len() as u64]);
        }
    }
    Ok(())
}

fn others_tile_streams_are_read(target: &Target) -> Outcome {
    let (engine, rng) = (target.open()?, &mut Rng::with_seed(87));
    for (len, level) in [(0, 1), (100, 0), (2 * TILE_BYTES, 12), (200_000, 6)] {
        let plain = data::mixed(rng, len);
        assert!(decode(engine, &reference::write_tile_stream(&plain, level))? == plain, "{len}");
    }
    Ok(())
}

fn every_kind_of_lz4_frame_is_read(target: &Target) -> Outcome {
    let (engine, rng) = (target.open()?, &mut Rng::with_seed(88));
    let skippable = [&0x184d_2a57_u32.to_le_bytes()[..], &3_u32.to_le_bytes(), b"abc"].concat();
    let (mut file, mut whole) = (skippable.clone(), Vec::new());
    for options in 0..8 {
        let (plain, is_linked) = (data::mixed(rng, 300_000), options >= 4);
        let mut builder = EncoderBuilder::new();
        builder.block_size(
            [BlockSize::Max64KB, BlockSize::Max256KB, BlockSize::Max1MB, BlockSize::Max4MB][options % 4].clone(),
        );
        builder.block_mode(if is_linked { BlockMode::Linked } else { BlockMode::Independent }).level(rng.u32(..10));
        builder.checksum(if options % 3 == 0 { ContentChecksum::NoChecksum } else { ContentChecksum::ChecksumEnabled });
        builder.block_checksum(if rng.bool() {
            BlockChecksum::BlockChecksumEnabled
        } else {
            BlockChecksum::NoBlockChecksum
        });
        let frame = reference::write_frame(builder.content_size(300_000 * (options as u64 % 2)), &plain);

        let (mut decoder, mut back) = (Decoder::new(engine, &frame[..], u64::MAX)?, Vec::new());
        decoder.read_to_end(&mut back)?;
        assert!(back == plain, "{options}");
        assert_eq!(decoder.progress().host_decoded_bytes() > 0, is_linked);
        if options % 4 == 0 {
            let block = reference::compress(Codec::Lz4, &plain[..999], 0);
            let legacy = [0x184c_2102, block.len() as u32].map(u32::to_le_bytes).concat();
            file.extend([&frame[..], &skippable, &legacy, &block].concat());
            whole.extend([&plain[..], &plain[..999]].concat());
        }
    }
    assert!(decode(engine, &file)? == whole);

    // A writer that flushes makes short blocks in the middle of a frame.
    let mut flushing = EncoderBuilder::new().block_mode(BlockMode::Independent).auto_flush(true).build(Vec::new())?;
    whole[..50_000].chunks(700).try_for_each(|part| flushing.write_all(part))?;
    assert!(decode(engine, &flushing.finish().0)? == whole[..50_000]);
    Ok(())
}

fn noise_is_stored_raw(target: &Target) -> Outcome {
    let plain = data::noise(&mut Rng::with_seed(89), 2 * TILE_BYTES);
    for (format, overhead) in FORMATS.into_iter().zip([48 + 2 * 20, 8 + 2 * (4 + 136), 15 + 2 * 4]) {
        assert!(encode(target.open()?, format, &plain)?.len() <= plain.len() + overhead, "{format:?}");
    }
    Ok(())
}

fn limits_are_kept(target: &Target) -> Outcome {
    let (engine, plain) = (target.open()?, vec![0; 100_000]);
    let read = |stored: &[u8], limit| {
        inner(Decoder::new(engine, stored, limit).and_then(|mut all| io::copy(&mut all, &mut io::sink())))
    };
    for format in FORMATS {
        let stored = encode(engine, format, &plain)?;
        assert_eq!(read(&stored, 100_000)?, 100_000);
        assert_fails!(read(&stored, 99_999), InvalidInput, "limit of 99999");
    }
    // Headers alone, which claim 4 GiB and a petabyte.
    assert_fails!(read(&[4, 0xfb, 0xff, 0xff, 1, 0, 0, 0], 1 << 30), InvalidInput, "limit");
    let huge = EncoderBuilder::new().content_size(1 << 50).build(Vec::new())?.writer().clone();
    assert_fails!(read(&huge, 1 << 30), InvalidInput, "limit");
    assert_fails!(read(&huge, u64::MAX), Corrupt, "block 0 is cut short");
    assert_fails!(Format::TileStream.check_fits(4 << 30), InvalidInput, "4 GiB");
    Ok(Format::Archive.check_fits(u64::MAX)?)
}

fn a_cancelled_or_failed_stream_stays_failed(target: &Target) -> Outcome {
    let (engine, plain) = (target.open()?, data::noise(&mut Rng::with_seed(90), TILE_BYTES));
    let mut encoder = Encoder::new(engine, Format::Archive, Vec::new())?;
    encoder.write_all(&plain)?;
    encoder.progress().cancel();
    assert_fails!(inner(encoder.write(b"more")), Cancelled);
    assert_fails!(inner(encoder.finish()), Cancelled);

    let mut stored = encode(engine, Format::Lz4, &plain)?;
    let mut decoder = Decoder::new(engine, &stored[..], u64::MAX)?;
    decoder.read_exact(&mut [0; 10])?;
    decoder.progress().cancel();
    assert_fails!(inner(decoder.read(&mut [0; 10])), Cancelled);

    stored[100] ^= 1;
    let mut decoder = Decoder::new(engine, &stored[..], u64::MAX)?;
    (0..2).for_each(|_| assert_fails!(inner(decoder.read(&mut [0; 10])), Corrupt, "frame 0 fails its checksum"));

    let mut small = [0; 1000];
    let mut full = Encoder::new(engine, Format::Lz4, &mut small[..])?;
    assert!(full.write_all(&plain).and_then(|()| full.flush()).is_err());
    assert_eq!(full.finish().unwrap_err().kind(), io::ErrorKind::WriteZero);
    Ok(())
}

fn a_late_fault_follows_only_sound_data(target: &Target) -> Outcome {
    let (engine, rng) = (target.open()?, &mut Rng::with_seed(91));
    let batch = batch_tiles(engine) * TILE_BYTES;
    // Noise is stored raw, so the only fault is the first frame's checksum, with sound batches on both sides of it.
    let plain = data::noise(rng, 2 * batch + 5);
    let mut frame = EncoderBuilder::new().block_mode(BlockMode::Independent).build(Vec::new())?;
    frame.write_all(&plain)?;
    let sound = frame.finish().0;
    let mut stored = sound.repeat(2);
    stored[sound.len() - 1] ^= 1;
    // A decoder's batches double from an eighth of the full size. It gives out each that ends before the fault.
    let (mut given, mut next) = (0, batch_tiles(engine) / 8 * TILE_BYTES);
    while given + next <= 2 * batch {
        (given, next) = (given + next, batch.min(2 * next));
    }

    let (mut decoder, mut back) = (Decoder::new(engine, &stored[..], u64::MAX)?, Vec::new());
    assert_fails!(inner(decoder.read_to_end(&mut back)), Corrupt, "frame 0 fails its checksum");
    assert_fails!(inner(decoder.read(&mut [0; 10])), Corrupt, "frame 0 fails its checksum");
    assert!(back == plain[..given]);

    // Reading ahead meets a cut before the first batch is given out.
    let (mut decoder, mut back) = (Decoder::new(engine, &sound[..sound.len() - 10], u64::MAX)?, Vec::new());
    assert_fails!(inner(decoder.read_to_end(&mut back)), Corrupt);
    assert!(back == plain[..given]);
    Ok(())
}

fn a_dropped_stream_holds_no_memory(target: &Target) -> Outcome {
    let engine = &target.open_with(|options| options)?;
    let in_use = || [BufferLocation::Device, BufferLocation::Host].map(|pool| engine.memory(pool).in_use);
    let plain = vec![7; 2 * batch_tiles(engine) * TILE_BYTES];
    let mut encoder = Encoder::new(engine, Format::Lz4, Vec::new())?;
    encoder.write_all(&plain)?;
    drop(encoder);
    assert_eq!(in_use(), [0, 0]);

    let stored = encode(engine, Format::Lz4, &plain)?;
    Decoder::new(engine, &stored[..], u64::MAX)?.read_exact(&mut [0; 10])?;
    assert_eq!(in_use(), [0, 0]);
    Ok(())
}
