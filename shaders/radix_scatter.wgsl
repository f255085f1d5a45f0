// The twin of cuda/radix_scatter.cu. A team of 32 threads stands for a warp, and finds a key's equals
// by setting bits in shared memory, so nothing depends on subgroups. Only each key's place in the tile
// is put in order there; the key and its value are then read again, from the cache.

#include "lib/keys.wgsl"

const TEAMS = THREADS / 32u;
const DIGITS = THREADS;
const TILE = THREADS * ITEMS;

var<workgroup> counts: array<atomic<u32>, TEAMS * DIGITS>;
var<workgroup> peers: array<atomic<u32>, TEAMS * DIGITS>;
// Two to a word.
var<workgroup> origins: array<atomic<u32>, TILE / 2u>;
var<workgroup> offsets: array<u32, DIGITS>;
var<workgroup> sixteens: array<u32, DIGITS / 16u>;

// Turns each team's counts into the place of its first key of each digit. A thread takes one digit.
fn place_digits(digit: u32, start_in_row: u32) {
    var total = 0u;
    for (var team = 0u; team < TEAMS; team++) { total += atomicLoad(&counts[team * DIGITS + digit]); }
    offsets[digit] = total;
    workgroupBarrier();
    var place = 0u;
    for (var other = digit & ~15u; other < digit; other++) { place += offsets[other]; }
    if digit % 16u == 15u { sixteens[digit / 16u] = place + total; }
    workgroupBarrier();
    for (var other = 0u; other < digit / 16u; other++) { place += sixteens[other]; }
    offsets[digit] = start_in_row - place;
    for (var team = 0u; team < TEAMS; team++) { place += atomicExchange(&counts[team * DIGITS + digit], place); }
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let row = block_index(at) / args.tiles;
    if row >= args.rows { return; }
    let tile = block_index(at) % args.tiles;
    let count = min(TILE, args.len - tile * TILE);
    let start = row * args.len + tile * TILE;
    let lane = at.thread % 32u;
    let first = at.thread / 32u * 32u * ITEMS + lane;

    // Each key's digit, as an index into its team's tables.
    var slots: array<u32, ITEMS>;
    for (var i = 0u; i < ITEMS; i++) {
        let digit = digit_of(load_element(args.source_offset + start + min(first + 32u * i, count - 1u)), args.shift);
        slots[i] = at.thread / 32u * DIGITS + select(255u, digit, first + 32u * i < count);
    }
    var start_in_row = 0u;
    if at.thread + tile > 0u { start_in_row = ends_load((row * DIGITS + at.thread) * args.tiles + tile - 1u); }
    for (var team = 0u; team < TEAMS; team++) {
        atomicStore(&counts[team * DIGITS + at.thread], 0u);
        atomicStore(&peers[team * DIGITS + at.thread], 0u);
    }
    for (var i = 0u; i < ITEMS / 2u; i++) { atomicStore(&origins[i * THREADS + at.thread], 0u); }
    workgroupBarrier();
    for (var i = 0u; i < ITEMS; i++) { atomicAdd(&counts[slots[i]], 1u); }
    workgroupBarrier();
    place_digits(at.thread, start_in_row);

    for (var i = 0u; i < ITEMS; i++) {
        let slot = slots[i];
        atomicOr(&peers[slot], 1u << lane);
        workgroupBarrier();
        let equals = atomicLoad(&peers[slot]);
        let place = atomicLoad(&counts[slot]) + countOneBits(equals & ((1u << lane) - 1u));
        atomicOr(&origins[place % (TILE / 2u)], (first + 32u * i) << (place / (TILE / 2u) * 16u));
        workgroupBarrier();
        if (equals >> lane) == 1u {
            atomicStore(&counts[slot], place + 1u);
            atomicStore(&peers[slot], 0u);
        }
        workgroupBarrier();
    }

    for (var place = at.thread; place < count; place += THREADS) {
        let origin = (atomicLoad(&origins[place % (TILE / 2u)]) >> (place / (TILE / 2u) * 16u)) & 0xffffu;
        let bits = load_element(args.source_offset + start + origin);
        let to = row * args.len + offsets[digit_of(bits, args.shift)] + place;
        store_element(args.destination_offset + to, bits);
#if PAYLOAD in 1
        sorted_values_store(to, tile * TILE + origin);
#elif PAYLOAD in 2
        sorted_values_store(to, values_load(start + origin));
#endif
    }
}
