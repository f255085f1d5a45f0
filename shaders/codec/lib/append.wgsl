// Appends to `output` a byte to a lane. The bytes wait in shared memory until each lane has a word to store.

#include "store.wgsl"
#include "warp.wgsl"

var<workgroup> recent: array<u32, 256>;
// These count from the start of the binding.
var<private> appended: u32;
var<private> flushed: u32;

fn start_output(at: u32) {
    appended = args.output_offset + at;
    flushed = appended;
}

// The first `count` lanes each give a byte.
fn append(byte: u32, count: u32) {
    if lane < count { recent[(appended + lane) % 256u] = byte; }
    appended += count;
    workgroupBarrier();
    if appended - (flushed & ~3u) >= 128u { flush((flushed & ~3u) + 128u); }
}

fn flush(end: u32) {
    let place = (flushed & ~3u) + 4u * lane;
    let i = place % 256u;
    let bytes = (vec4(recent[i], recent[i + 1u], recent[i + 2u], recent[i + 3u]) & vec4(255u)) << vec4(0u, 8u, 16u, 24u);
    store_within(place, bytes.x | bytes.y | bytes.z | bytes.w, flushed, end);
    flushed = end;
    storageBarrier();
}

fn byte_behind(distance: u32) -> u32 {
    let place = appended - distance;
    if place >= flushed { return recent[place % 256u]; }
    return output_load_bits(place, 4u);
}
