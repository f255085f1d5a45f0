// Writes a tile's matches as an LZ4 block. A block of 32 threads takes a tile, and writes a byte to a thread. Bound by
// latency.
//
// The twin of cuda/codec/lz4_encode.cu, which has the details.

#include "lib/append.wgsl"
#include "lib/matches.wgsl"

fn length_bytes(len: u32) -> u32 { return (len + 240u) / 255u; }
fn length_byte(len: u32, i: u32) -> u32 { return min(len - 15u - 255u * i, 255u); }

// `record` is a sequence's first place in the block, its literals' start and count, and its match.
fn byte_of(record: vec4<u32>, place: u32) -> u32 {
    let i = place - record.x;
    let literals = record.z;
    let len = record.w & 0xffffu;
    let head = 1u + length_bytes(literals);
    let tail = head + literals;
    if i == 0u { return (min(literals, 15u) << 4u) | min(len, 15u); }
    if i < head { return length_byte(literals, i - 1u); }
    if i < tail { return input_load(tile.bytes + record.y + i - head); }
    if i < tail + 2u { return (record.w >> (16u + 8u * (i - tail))) & 255u; }
    return length_byte(len, i - tail - 2u);
}

@compute @workgroup_size(THREADS)
fn main(at: Position, warp: Warp) {
    if !open_tile(at, warp) { return; }
    start_output(tile.index * SLOT_BYTES);
    var written = 0u;
    for (var first = 0u; first <= match_count(); first += 32u) {
        let index = first + lane;
        let own = get_match(index);
        let before = get_match(index - 1u);
        let source = select(before.start + before.len, 0u, index == 0u);
        let literals = own.start - source;
        let len = max(own.len, MIN_MATCH) - MIN_MATCH;
        let size = select(
            0u,
            1u + length_bytes(literals) + literals + select(0u, 2u + length_bytes(len), own.len != 0u),
            index <= match_count());
        let sum = written + sums(size);
        publish(sum.x, vec4(sum.x - size, source, literals, len | (own.distance << 16u)));
        for (; written < sum.y; written = min(written + 32u, sum.y)) {
            let place = min(written + lane, sum.y - 1u);
            append(byte_of(records[owner_of(place)], place), min(sum.y - written, 32u));
        }
    }
    flush(appended);
    if lane == 0u { sizes_store(tile.index, written); }
}
