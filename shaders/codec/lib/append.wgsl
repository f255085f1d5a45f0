// Appends to `output` a byte to a lane. The bytes wait in shared memory until each lane has a word to store.

#include "store.wgsl"
#include "warp.wgsl"

// Four bytes to a word. Unused words are zero.
var<workgroup> recent: array<atomic<u32>, 64>;
// These count from the start of the binding.
var<private> appended: u32;
var<private> flushed: u32;

fn start_output(at: u32) {
    appended = args.output_offset + at;
    flushed = appended;
    atomicStore(&recent[lane], 0u);
    atomicStore(&recent[lane + 32u], 0u);
    workgroupBarrier();
}

// The first `count` lanes each give a byte.
fn append(byte: u32, count: u32) {
    let place = appended + lane;
    if lane < count { atomicOr(&recent[place / 4u % 64u], byte << (place % 4u * 8u)); }
    appended += count;
    workgroupBarrier();
    if appended - (flushed & ~3u) >= 128u { flush((flushed & ~3u) + 128u); }
}

fn flush(end: u32) {
    let place = (flushed & ~3u) + 4u * lane;
    store_within(place, atomicExchange(&recent[place / 4u % 64u], 0u), flushed, end);
    flushed = end;
    storageBarrier();
}

fn byte_behind(distance: u32) -> u32 {
    let place = appended - distance;
    if place >= flushed { return (atomicLoad(&recent[place / 4u % 64u]) >> (place % 4u * 8u)) & 255u; }
    return output_load_bits(place, 4u);
}
