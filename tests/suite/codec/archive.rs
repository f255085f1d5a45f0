//! The archive's layout, and reading parts of it.

use std::io::Cursor;

use fastrand::Rng;
use warpline::codec::{Archive, Codec, Format, TILE_BYTES};

use super::{data, decode, encode, inner, reference};
use crate::support::{Outcome, Target, assert_fails, cases};

cases![the_stored_sample_opens, the_layout_is_as_specified, any_range_is_read, a_damaged_tile_spoils_no_other];

/// Written by the first version of the format, and never to be written again.
const SAMPLE: &[u8] = include_bytes!("sample-v1.wla");

fn the_stored_sample_opens(target: &Target) -> Outcome {
    // Two tiles of a pattern, then a short one that does not compress.
    let pattern = (0..2 * TILE_BYTES).map(|i| (i / 1000 + i % 7) as u8);
    let plain: Vec<u8> = pattern.chain((0..200_u32).map(|i| (i * 113) as u8)).collect();
    assert!(decode(target.open()?, SAMPLE)? == plain);
    let (stream, mut archive) = (&target.stream()?, Archive::open(Cursor::new(SAMPLE))?);
    assert!(stream.download(&archive.read(stream, 0..archive.plain_bytes())?).wait()? == plain);

    let future = [&SAMPLE[..8], &[2], &SAMPLE[9..]].concat();
    assert_fails!(inner(decode(target.open()?, &future)), Unsupported, "version 2");
    assert_fails!(inner(Archive::open(Cursor::new(future))), Unsupported, "version 2");
    Ok(())
}

/// Follows `docs/archive.md`, with none of our code.
fn the_layout_is_as_specified(target: &Target) -> Outcome {
    let rng = &mut Rng::with_seed(91);
    let plain = [data::text(rng, TILE_BYTES), data::noise(rng, TILE_BYTES), data::text(rng, 5000)].concat();
    let file = encode(target.open()?, Format::Archive, &plain)?;
    let number = |at: usize, len: usize| file[at..at + len].iter().rfold(0, |sum, &byte| sum << 8 | usize::from(byte));
    let (footer, crc) = (file.len() - 24, |bytes: &[u8]| crc32fast::hash(bytes) as usize);
    assert!(file.starts_with(b"\x89WLA\r\n\x1a\n\x01\0\0\0") && file.ends_with(b"WLA\x89"));
    assert_eq!([number(footer, 8), number(footer + 16, 4)], [plain.len(), crc(&file[footer..footer + 16])]);
    let (index, mut at) = (number(footer + 8, 8), 12);
    for (tile, wanted) in plain.chunks(TILE_BYTES).enumerate() {
        assert_eq!([number(index + 8 * tile, 8), number(at + 4, 4)], [at, wanted.len()]);
        let stored = &file[at + 12..][..number(at, 4)];
        assert_eq!(number(at + 8, 4), crc(&[&(tile as u64).to_le_bytes(), &file[at + 4..at + 8], stored].concat()));
        assert!(if tile == 1 {
            stored == wanted
        } else {
            reference::decompress(Codec::GDeflate, stored, wanted.len()).unwrap() == wanted
        });
        at += 12 + stored.len();
    }
    assert!(file[at..index] == [0; 12] && index + 24 == footer);
    Ok(())
}

fn any_range_is_read(target: &Target) -> Outcome {
    let (stream, rng) = (&target.stream()?, &mut Rng::with_seed(92));
    let tile = |i| if i % 3 == 0 { data::noise(rng, TILE_BYTES) } else { data::run(rng, TILE_BYTES) };
    let plain = &(0..20).map(tile).collect::<Vec<_>>().concat()[..19 * TILE_BYTES + 1001];
    let (len, file) = (plain.len(), encode(stream.engine(), Format::Archive, plain)?);
    let mut archive = Archive::open(Cursor::new(file))?;
    let random = (0..6).map(|_| rng.usize(..len)).map(|start| start..len.min(start + start % 150_000));
    for range in [1..len, 0..0, len..len, TILE_BYTES..2 * TILE_BYTES, len - 1..len].into_iter().chain(random) {
        let part = archive.read(stream, range.start as u64..range.end as u64)?;
        assert!(stream.download(&part).wait()? == plain[range.clone()], "{range:?}");
    }
    let mut words = stream.empty::<u32>([100, 200])?;
    archive.read_into(stream, 60_001, &mut words)?;
    assert!(bytemuck::cast_slice::<_, u8>(&stream.download(&words).wait()?) == &plain[60_001..140_001]);
    assert_fails!(inner(archive.read_into(stream, len as u64 - 9, &mut words)), InvalidInput, "not within");
    assert_fails!(inner(archive.read(stream, 0..u64::MAX)), InvalidInput, "not within");
    assert_eq!(Archive::open(Cursor::new(encode(stream.engine(), Format::Archive, &[])?))?.plain_bytes(), 0);
    Ok(())
}

fn a_damaged_tile_spoils_no_other(target: &Target) -> Outcome {
    let (stream, mut file) = (&target.stream()?, SAMPLE.to_vec());
    file[100] ^= 4;
    let mut archive = Archive::open(Cursor::new(&file))?;
    assert_fails!(inner(archive.read(stream, 5..6)), Corrupt, "tile 0 fails its checksum");
    assert_eq!(stream.download(&archive.read(stream, 70_000..70_002)?).wait()?, [70, 71]);
    assert_fails!(inner(Archive::open(Cursor::new(&file[..file.len() - 1]))), Corrupt, "cut short");
    assert_fails!(inner(Archive::open(Cursor::new(b"PK\x03\x04"))), InvalidInput, "not a Warpline archive");
    Ok(())
}
