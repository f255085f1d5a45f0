// A stable bitonic sort of short rows, or of chosen groups of long ones. A block takes `slots` rows. Bound by shared
// memory.
//
// The twin of cuda/ops/sort/sort_rows.cu, which has the details. This one drops no candidates, because the entries can
// fill 32 KiB and leave no room for a counter.

#include "lib/keys.wgsl"

// A position, then the words of its key from the lowest up.
#if WIDTH in 8
alias Entry = vec3<u32>;
fn entry(position: u32, key: vec2<u32>) -> Entry { return vec3(position, key); }
fn precedes(a: Entry, b: Entry) -> bool {
    return select(a.z < b.z, select(a.y < b.y, a.x < b.x, a.y == b.y), a.z == b.z);
}
#else
alias Entry = vec2<u32>;
fn entry(position: u32, key: vec2<u32>) -> Entry { return vec2(position, key.x); }
fn precedes(a: Entry, b: Entry) -> bool { return select(a.y < b.y, a.x < b.x, a.y == b.y); }
#endif

#if SMALL_SHARED_MEMORY
// `capacity` in src/ops/sort/select.rs is halved to match.
var<workgroup> entries: array<Entry, CAPACITY / 2u>;
#else
var<workgroup> entries: array<Entry, CAPACITY>;
#endif

fn candidate(row: u32, i: u32) -> Entry {
    if row >= args.rows || i >= args.candidates { return Entry(0xffffffffu); }
    var position = i;
    if args.group > 1u {
        position = groups_load(row * (args.candidates / args.group) + i / args.group) * args.group + i % args.group;
    }
    if position >= args.len { return Entry(0xffffffffu); }
    return entry(position, key_of(load_element(args.source_offset + row * args.stride + position)));
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let first_row = block_index(at) * args.slots;
    let total = args.slots * args.padded;
    for (var i = at.thread; i < total; i += THREADS) {
        entries[i] = candidate(first_row + i / args.padded, i % args.padded);
    }

    for (var size = 2u; size <= args.padded; size *= 2u) {
        for (var distance = size / 2u; distance > 0u; distance /= 2u) {
            workgroupBarrier();
            let partner = select(distance, size - 1u, distance == size / 2u);
            for (var pair = at.thread; pair < total / 2u; pair += THREADS) {
                let low = 2u * pair - (pair & (distance - 1u));
                let a = entries[low];
                let b = entries[low ^ partner];
                if precedes(b, a) {
                    entries[low] = b;
                    entries[low ^ partner] = a;
                }
            }
        }
    }
    workgroupBarrier();

    for (var i = at.thread; i < args.slots * args.keep; i += THREADS) {
        let row = first_row + i / args.keep;
        if row >= args.rows { return; }
        let position = entries[i / args.keep * args.padded + i % args.keep].x;
        let to = first_row * args.keep + i;
        store_element(args.destination_offset + to, load_element(args.source_offset + row * args.stride + position));
        positions_store(to, position);
    }
}
