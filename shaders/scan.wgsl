// The twin of cuda/scan.cu.

var<workgroup> tile: array<A, THREADS * (ITEMS + 1u)>;
var<workgroup> totals: array<A, 2u * THREADS>;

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
    let own = (at.thread - lane) * (ITEMS + 1u);

    // Past the end it reads the last element, which reaches only sums that are not stored.
    var items: array<A, ITEMS>;
    for (var i = 0u; i < ITEMS; i++) { items[i] = input_load(start + min(lane + i * lanes, len - 1u)); }
    for (var i = 0u; i < ITEMS; i++) {
        let place = lane + i * lanes;
        tile[own + place + place / ITEMS] = items[i];
    }
    workgroupBarrier();
    var sum = A();
    for (var i = 0u; i < ITEMS; i++) {
        sum += tile[own + lane * (ITEMS + 1u) + i];
        items[i] = sum;
    }

    var turn = 0u;
    totals[at.thread] = sum;
    workgroupBarrier();
    for (var distance = 1u; distance < lanes; distance *= 2u) {
        if lane >= distance { sum += totals[turn + at.thread - distance]; }
        turn ^= THREADS;
        totals[turn + at.thread] = sum;
        workgroupBarrier();
    }
    var before = A();
    if lane > 0u { before = totals[turn + at.thread - 1u]; }
    for (var i = 0u; i < ITEMS; i++) { tile[own + lane * (ITEMS + 1u) + i] = before + items[i]; }
    workgroupBarrier();
    if line >= args.lines { return; }
    let earlier = carry(line, 0u, chunk);
    for (var i = 0u; i < ITEMS; i++) {
        let place = lane + i * lanes;
        if place < len { output_store(start + place, earlier + tile[own + place + place / ITEMS]); }
    }
}
