//! The host's parsers of the archive, the tile stream and LZ4 frames. It needs no device.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| drop(warpline::codec::parse_without_decoding(bytes)));
