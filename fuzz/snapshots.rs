//! The parser of an index's snapshots. It needs no device.

#![no_main]

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| warpline::index::fuzz(bytes));
