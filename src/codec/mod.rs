//! GDeflate and LZ4, compressed and decompressed on the device.
//!
//! ```
//! # use warpline::{Engine, codec::{self, Codec}};
//! # let stream = Engine::builder().build()?.stream()?;
//! let x = stream.upload(&[1.5_f32; 1000], [1000])?;
//! let packed = codec::compress(&stream, Codec::GDeflate, &x).wait()?;
//! let mut y = stream.empty::<f32>([1000])?;
//! codec::decompress(&stream, Codec::GDeflate, &packed.bytes, &packed.chunks, &mut y).wait()?;
//! assert_eq!(stream.download(&y).wait()?, [1.5; 1000]);
//! # Ok::<(), warpline::Error>(())
//! ```

mod archive;
mod compress;
mod container;
mod decoder;
mod decompress;
mod encoder;
mod pipeline;
mod progress;
mod table;
mod verify;

use std::ops::Range;

pub use archive::Archive;
pub use compress::{Compressed, compress, estimate};
pub use container::Format;
#[cfg(fuzzing)]
pub use container::parse_without_decoding;
pub use decoder::Decoder;
pub use decompress::decompress;
pub use encoder::Encoder;
pub use progress::Progress;

use crate::Capabilities;

/// The bytes that are compressed together, independently of all others.
pub const TILE_BYTES: usize = 1 << 16;
/// A stream's batches that are on the device at once.
const BATCHES_IN_FLIGHT: usize = 3;

/// How a chunk is compressed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Codec {
    /// A chunk is a raw GDeflate tile, of up to 64 KiB.
    GDeflate,
    /// A chunk is an independent LZ4 block, of up to 8 MiB.
    Lz4,
}

impl Codec {
    fn max_plain_bytes(self) -> usize {
        match self {
            Self::GDeflate => TILE_BYTES,
            Self::Lz4 => 8 << 20,
        }
    }

    /// Far more than any encoder makes of the largest chunk.
    fn max_stored_bytes(self) -> usize {
        2 * self.max_plain_bytes()
    }
}

/// Where a chunk lies in each form, in bytes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// In the compressed data.
    pub stored: Range<usize>,
    /// In the original.
    pub plain: Range<usize>,
}

/// The most plain bytes that a batch aims for. A small device gets less, so that it still answers soon.
fn batch_bytes(device: &Capabilities) -> usize {
    (4 * device.multiprocessors).clamp(16, 512) * TILE_BYTES
}

/// The tiles in a stream's batch. The host bounds a stream's speed, and a larger batch would only delay the first
/// write.
fn stream_tiles(device: &Capabilities) -> usize {
    device.multiprocessors.clamp(16, 128)
}
