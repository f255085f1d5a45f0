//! Compression, against the reference GDeflate and LZ4 libraries.

mod archive;
mod chunks;
mod cli;
mod damage;
mod data;
mod reference;
mod streams;

use std::io::{self, Read, Write};

use warpline::Engine;
use warpline::codec::{Codec, Decoder, Encoder, Format};

use crate::support::Case;

const CODECS: [Codec; 2] = [Codec::GDeflate, Codec::Lz4];
const FORMATS: [Format; 3] = [Format::Archive, Format::TileStream, Format::Lz4];

/// Those that hold for each tier, because the decoders' code differs between tiers.
pub fn kernel_cases() -> Vec<Case> {
    [chunks::cases(), damage::cases()].concat()
}

pub fn cases() -> Vec<Case> {
    [streams::cases(), archive::cases(), cli::cases()].concat()
}

fn encode(engine: &Engine, format: Format, plain: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = Encoder::new(engine, format, Vec::new())?;
    encoder.write_all(plain)?;
    encoder.finish()
}

fn decode(engine: &Engine, stored: &[u8]) -> io::Result<Vec<u8>> {
    let mut plain = Vec::new();
    Decoder::new(engine, stored, u64::MAX)?.read_to_end(&mut plain).map(|_| plain)
}

/// The engine's error inside a stream's.
fn inner<T>(result: io::Result<T>) -> warpline::Result<T> {
    result.map_err(|error| error.downcast().expect("an error of the engine's"))
}

/// The tiles in a stream's batch.
fn batch_tiles(engine: &Engine) -> usize {
    engine.info().capabilities.multiprocessors.clamp(16, 128)
}
