// The scatter step of an LSD radix sort's pass. A block takes one tile. Bound by its scattered writes.
//
// The twin of cuda/ops/sort/radix_scatter.cu, which has the details. Here a team of 32 threads stands for a warp, and
// finds a key's equals by setting bits in shared memory, so nothing depends on subgroups. Only each key's place in the
// tile is put in order there; the key and its value are then read again, from the cache.

#include "lib/keys.wgsl"

const TEAMS = THREADS / 32u;
const DIGITS = THREADS;
const TILE = THREADS * ITEMS;

var<workgroup> counts: array<atomic<u32>, TEAMS * DIGITS>;
var<workgroup> peers: array<atomic<u32>, TEAMS * DIGITS>;

#if SMALL_SHARED_MEMORY
// `counts` and `peers` fill 16 KiB, so the other tables borrow them. `peers` holds the digits' totals before the
// ranking, and the origins after it, when the offsets take the place of `counts`.
fn total_at(at: u32) -> u32 { return atomicLoad(&peers[at]); }
fn set_total(at: u32, total: u32) { atomicStore(&peers[at], total); }
fn offset_of(digit: u32) -> u32 { return atomicLoad(&counts[digit]); }
fn origins_at(word: u32) -> u32 { return atomicLoad(&peers[word]); }
fn add_origins(word: u32, bits: u32) { atomicOr(&peers[word], bits); }
#else
// For each place in the sorted tile, where its key lay in the unsorted one. A word holds two.
var<workgroup> origins: array<atomic<u32>, TILE / 2u>;
// Each digit's total and then its offset, followed by the totals of each sixteen.
var<workgroup> offsets: array<u32, DIGITS + DIGITS / 16u>;
fn total_at(at: u32) -> u32 { return offsets[at]; }
fn set_total(at: u32, total: u32) { offsets[at] = total; }
fn offset_of(digit: u32) -> u32 { return offsets[digit]; }
fn origins_at(word: u32) -> u32 { return atomicLoad(&origins[word]); }
fn add_origins(word: u32, bits: u32) { atomicOr(&origins[word], bits); }
#endif

fn set_origin(place: u32, origin: u32) { add_origins(place % (TILE / 2u), origin << (place / (TILE / 2u) * 16u)); }
fn origin_of(place: u32) -> u32 { return (origins_at(place % (TILE / 2u)) >> (place / (TILE / 2u) * 16u)) & 0xffffu; }

// Turns each team's counts into the place of its first key of each digit, and gives the first of those
// places. A thread takes one digit.
fn place_digits(digit: u32) -> u32 {
    var total = 0u;
    for (var team = 0u; team < TEAMS; team++) { total += atomicLoad(&counts[team * DIGITS + digit]); }
    set_total(digit, total);
    workgroupBarrier();
    var place = 0u;
    for (var other = digit & ~15u; other < digit; other++) { place += total_at(other); }
    if digit % 16u == 15u { set_total(DIGITS + digit / 16u, place + total); }
    workgroupBarrier();
    for (var other = 0u; other < digit / 16u; other++) { place += total_at(DIGITS + other); }
    let first = place;
    for (var team = 0u; team < TEAMS; team++) { place += atomicExchange(&counts[team * DIGITS + digit], place); }
    return first;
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
#if SMALL_SHARED_MEMORY
#else
    for (var i = 0u; i < ITEMS / 2u; i++) { atomicStore(&origins[i * THREADS + at.thread], 0u); }
#endif
    workgroupBarrier();
    for (var i = 0u; i < ITEMS; i++) { atomicAdd(&counts[slots[i]], 1u); }
    workgroupBarrier();
    let offset = start_in_row - place_digits(at.thread);
#if SMALL_SHARED_MEMORY
    workgroupBarrier();
    set_total(at.thread, 0u);
    set_total(DIGITS + at.thread, 0u);
    workgroupBarrier();
#else
    offsets[at.thread] = offset;
#endif

    for (var i = 0u; i < ITEMS; i++) {
        let slot = slots[i];
        atomicOr(&peers[slot], 1u << lane);
        workgroupBarrier();
        let equals = atomicLoad(&peers[slot]);
        let place = atomicLoad(&counts[slot]) + countOneBits(equals & ((1u << lane) - 1u));
#if SMALL_SHARED_MEMORY
        slots[i] = place;
#else
        set_origin(place, first + 32u * i);
#endif
        workgroupBarrier();
        if (equals >> lane) == 1u {
            atomicStore(&counts[slot], place + 1u);
            atomicStore(&peers[slot], 0u);
        }
        workgroupBarrier();
    }
#if SMALL_SHARED_MEMORY
    // Each round has left `peers` clear.
    for (var i = 0u; i < ITEMS; i++) { set_origin(slots[i], first + 32u * i); }
    atomicStore(&counts[at.thread], offset);
    workgroupBarrier();
#endif

    for (var place = at.thread; place < count; place += THREADS) {
        let origin = origin_of(place);
        let bits = load_element(args.source_offset + start + origin);
        let to = row * args.len + offset_of(digit_of(bits, args.shift)) + place;
        store_element(args.destination_offset + to, bits);
#if PAYLOAD in 1
        sorted_values_store(to, tile * TILE + origin);
#elif PAYLOAD in 2
        sorted_values_store(to, values_load(start + origin));
#endif
    }
}
