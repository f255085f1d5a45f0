// The LZ77 match search of one tile, by a hash table. A block of 32 threads takes a tile. Bound by the latency of its
// loads.
//
// The twin of cuda/codec/find_matches.cu, which has the details. It gives the same result.

#include "lib/matches.wgsl"
#include "lib/words.wgsl"

const TABLE = 3840u;
const LAST_LITERALS = 5u;
const LAST_MATCH = 12u;

var<workgroup> latest: array<atomic<u32>, TABLE>;

fn equal_bytes(at: u32, distance: u32) -> u32 {
    return countTrailingZeros(input_word(tile.bytes + at) ^ input_word(tile.bytes + at - distance)) / 8u;
}

fn extend(start: u32, distance: u32, limit: u32) -> u32 {
    for (var end = start; end < limit; end += 128u) {
        let at = end + 4u * lane;
        let equal = equal_bytes(at, distance);
        let differing = lanes_where(equal < 4u);
        if differing != 0u { return min(from_lane(at + equal, firstTrailingBit(differing)), limit); }
    }
    return limit;
}

@compute @workgroup_size(THREADS)
fn main(at: Position, warp: Warp) {
    if !open_tile(at, warp) { return; }
    for (var i = lane; i < TABLE; i += 32u) { atomicStore(&latest[i], 0u); }
    let limit = tile.len - LAST_LITERALS;

    var matches = 0u;
    var saved = 0u;
    for (var window = 0u; window + LAST_MATCH <= tile.len;) {
        let place = window + lane;
        let entry = (((input_word(tile.bytes + place) * 0x9e3779b1u) >> 16u) * TABLE) >> 16u;
        workgroupBarrier();
        let seen = atomicLoad(&latest[entry]);
        let distance = place + 1u - seen;
        workgroupBarrier();
        atomicMax(&latest[entry], place + 1u);

        var len = 0u;
        if seen != 0u && place + LAST_MATCH <= tile.len {
            len = equal_bytes(place, distance);
            if len == 4u { len += equal_bytes(place + 4u, distance); }
            if len == 8u { len += equal_bytes(place + 8u, distance); }
            if len == 12u { len += equal_bytes(place + 12u, distance); }
            len = min(len, limit - place);
        }
        let next_len = from_lane(len, min(lane + 1u, 31u));
        var starts = lanes_where(len >= MIN_MATCH && next_len <= len);
        var end = 0u;
        while starts != 0u {
            let first = firstTrailingBit(starts);
            let start = window + first;
            let picked = from_lane(len | (distance << 8u), first);
            end = start + picked % 256u;
            if end - start == 16u { end = extend(end, picked >> 8u, limit); }
            if lane == first {
                lists_store(tile.list + 2u * matches + 2u, start | ((end - start) << 16u));
                lists_store(tile.list + 2u * matches + 3u, distance | ((start - saved) << 16u));
            }
            matches += 1u;
            saved += end - start - 1u;
            starts = select(0u, starts & (ALL << ((end - window) % 32u)), end - window < 32u);
        }
        window = max(window + 32u, end);
    }
    if lane < 2u { lists_store(tile.list + lane, select(tile.len - saved, matches, lane == 0u)); }
}
