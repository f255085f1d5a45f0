// Inclusive prefix sums within chunks, each started from its carry. `lanes` threads share a chunk, or with `lanes` zero
// one thread walks it. Bound by memory.
//
// The twin of cuda/ops/scan.cu, which has the details.

// `cell` is where item `i` of a thread's run lies, clear of bank conflicts.
#if SMALL_SHARED_MEMORY
// Runs are rotated and not padded, and the totals borrow the tile while its items are in registers.
var<workgroup> tile: array<A, THREADS * ITEMS>;
fn cell(thread: u32, i: u32) -> u32 { return thread * ITEMS + (i + thread / 2u) % ITEMS; }
fn total(at: u32) -> A { return tile[at]; }
fn set_total(at: u32, sum: A) { tile[at] = sum; }
fn hand_over_tile() { workgroupBarrier(); }
#else
var<workgroup> tile: array<A, THREADS * (ITEMS + 1u)>;
var<workgroup> totals: array<A, 2u * THREADS>;
fn cell(thread: u32, i: u32) -> u32 { return thread * (ITEMS + 1u) + i; }
fn total(at: u32) -> A { return totals[at]; }
fn set_total(at: u32, sum: A) { totals[at] = sum; }
fn hand_over_tile() {}
#endif

// The cell of a place in the chunk that the threads from `first` on share.
fn cell_of(first: u32, place: u32) -> u32 {
#if SMALL_SHARED_MEMORY
    return cell(first + place / ITEMS, place % ITEMS);
#else
    return cell(first, place) + place / ITEMS;
#endif
}

fn carry(outer: u32, inner: u32, chunk: u32) -> A {
    if chunk < args.starts_line { return A(); }
    return carries_load(outer * args.carry_strides_0 + inner * args.carry_strides_1 + chunk - args.starts_line);
}

fn walk(i: u32) {
    let chunk = i / args.lines;
    if chunk >= args.chunks { return; }
    let outer = i % args.lines / args.inner;
    let inner = i % args.inner;
    let start = outer * args.strides_0 + inner * args.strides_1 + chunk * args.chunk * args.strides_2;
    let before = carry(outer, inner, chunk);
    var sum = A();
    for (var j = 0u; j < min(args.chunk, args.len - chunk * args.chunk); j++) {
        sum += input_load(start + j * args.strides_2);
        output_store(start + j * args.strides_2, before + sum);
    }
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let lanes = args.lanes;
    if lanes == 0u {
        walk(thread_index(at));
        return;
    }
    let lane = at.thread % lanes;
    let chunk = block_index(at) % args.chunks;
    let line = block_index(at) / args.chunks * (THREADS / lanes) + at.thread / lanes;
    let len = min(args.chunk, args.len - chunk * args.chunk);
    let start = min(line, args.lines - 1u) * args.strides_0 + chunk * args.chunk;
    let first = at.thread - lane;

    // Past the end it reads the last element, which reaches only sums that are not stored.
    var items: array<A, ITEMS>;
    for (var i = 0u; i < ITEMS; i++) { items[i] = input_load(start + min(lane + i * lanes, len - 1u)); }
    for (var i = 0u; i < ITEMS; i++) { tile[cell_of(first, lane + i * lanes)] = items[i]; }
    workgroupBarrier();
    var sum = A();
    for (var i = 0u; i < ITEMS; i++) {
        sum += tile[cell(at.thread, i)];
        items[i] = sum;
    }

    var turn = 0u;
    hand_over_tile();
    set_total(at.thread, sum);
    workgroupBarrier();
    for (var distance = 1u; distance < lanes; distance *= 2u) {
        if lane >= distance { sum += total(turn + at.thread - distance); }
        turn ^= THREADS;
        set_total(turn + at.thread, sum);
        workgroupBarrier();
    }
    var before = A();
    if lane > 0u { before = total(turn + at.thread - 1u); }
    hand_over_tile();
    for (var i = 0u; i < ITEMS; i++) { tile[cell(at.thread, i)] = before + items[i]; }
    workgroupBarrier();
    if line >= args.lines { return; }
    let earlier = carry(line, 0u, chunk);
    for (var i = 0u; i < ITEMS; i++) {
        let place = lane + i * lanes;
        if place < len { output_store(start + place, earlier + tile[cell_of(first, place)]); }
    }
}
