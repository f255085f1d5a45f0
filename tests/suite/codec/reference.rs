//! Other people's codecs, and the formats written out plainly.

use std::io::{Read, Write};

use gdeflate::CompressionLevel::*;
use gdeflate::{CompressionLevel, CompressionResult, Compressor, Decompressor, Tile};
use lz4::block::CompressionMode;
use warpline::codec::{Codec, TILE_BYTES};

const LEVELS: [CompressionLevel; 13] =
    [None, Level1, Level2, Level3, Level4, Level5, Level6, Level7, Level8, Level9, Level10, Level11, Level12];

/// One chunk, at a level from 0 to 12.
pub fn compress(codec: Codec, plain: &[u8], level: usize) -> Vec<u8> {
    if codec == Codec::GDeflate {
        return Compressor::new(LEVELS[level]).unwrap().compress(plain, TILE_BYTES).unwrap().bytes;
    }
    let mode = if level < 2 { CompressionMode::DEFAULT } else { CompressionMode::HIGHCOMPRESSION(level as i32) };
    lz4::block::compress(plain, Some(mode), false).unwrap()
}

/// The GDeflate library trusts its input, so only sound tiles may come here.
pub fn decompress(codec: Codec, stored: &[u8], len: usize) -> Option<Vec<u8>> {
    if codec == Codec::Lz4 {
        return lz4::block::decompress(stored, Some(len as i32)).ok();
    }
    let tiles = [Tile { compressed_size: stored.len() as u32, uncompressed_size: len as u32 }];
    Decompressor::new().unwrap().decompress(CompressionResult::new(stored, &tiles, TILE_BYTES as u32)).ok()
}

pub fn write_tile_stream(plain: &[u8], level: usize) -> Vec<u8> {
    let tiles: Vec<_> = plain.chunks(TILE_BYTES).map(|tile| compress(Codec::GDeflate, tile, level)).collect();
    let mut words = vec![0xfb04 + (tiles.len() << 16), 1 + 4 * (plain.len() % TILE_BYTES)];
    words.extend(tiles.last().map(Vec::len));
    words.extend((1..tiles.len()).map(|tile| tiles[..tile].concat().len()));
    words.into_iter().flat_map(|word| (word as u32).to_le_bytes()).chain(tiles.concat()).collect()
}

pub fn read_tile_stream(stored: &[u8]) -> Vec<u8> {
    let word = |i: usize| u32::from_le_bytes(stored.as_chunks().0[i]) as usize;
    assert_eq!((word(0) & 0xffff, word(1) & 3), (0xfb04, 1));
    let (count, last_len) = (word(0) >> 16, word(1) >> 2);
    let (data, start) = (&stored[8 + 4 * count..], |tile| if tile == 0 { 0 } else { word(2 + tile) });
    let tile = |tile| match tile + 1 == count {
        true => decompress(
            Codec::GDeflate,
            &data[start(tile)..][..word(2)],
            if last_len == 0 { TILE_BYTES } else { last_len },
        ),
        false => decompress(Codec::GDeflate, &data[start(tile)..start(tile + 1)], TILE_BYTES),
    };
    (0..count).flat_map(|i| tile(i).unwrap()).collect()
}

pub fn write_frame(builder: &mut lz4::EncoderBuilder, plain: &[u8]) -> Vec<u8> {
    let mut encoder = builder.build(Vec::new()).unwrap();
    encoder.write_all(plain).unwrap();
    let (stored, finished) = encoder.finish();
    finished.map(|()| stored).unwrap()
}

pub fn read_frame(stored: &[u8]) -> Vec<u8> {
    let (mut decoder, mut plain) = (lz4::Decoder::new(stored).unwrap(), Vec::new());
    decoder.read_to_end(&mut plain).unwrap();
    decoder.finish().1.map(|()| plain).unwrap()
}
