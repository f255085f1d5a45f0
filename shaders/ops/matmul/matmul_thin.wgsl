// C = A B^T for a few rows of A (GEMV), with optional split-K. A team of `lanes` threads shares out k for ROWS x 4
// results. Bound by reading B.
//
// The twin of cuda/ops/matmul/matmul_thin.cu, which has the details. Here the rows' partial sums pass through shared
// memory in turn, since it may be small. The planner counts this kernel's loop iterations, for devices with a loop
// budget.

alias Four = vec4<I>;

var<workgroup> partials: array<Four, THREADS>;

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    if block_index(at) >= args.blocks { return; }
    let teams = THREADS / args.lanes;
    let lane = select(at.thread / teams, at.thread % args.lanes, args.along_k != 0u);
    let team = select(at.thread % teams, at.thread / args.lanes, args.along_k != 0u);
    let m_tiles = (args.m + ROWS - 1u) / ROWS;
    let n_tiles = (args.n + 4u * teams - 1u) / (4u * teams);
    let first_row = block_index(at) % m_tiles * ROWS;
    let first_column = block_index(at) / m_tiles % n_tiles * 4u * teams;
    let matrix = block_index(at) / m_tiles / n_tiles;
    let first_k = matrix % args.parts * args.part_k;

    let steps = vec4(0u, 1u, 2u, 3u);
    let rows = matrix / args.parts * args.a_strides_0 + min(first_row + steps, vec4(args.m - 1u)) * args.a_strides_1;
    let columns = min(first_column + steps * teams + team, vec4(args.n - 1u)) * args.b_strides_1;
    var sums: array<Four, ROWS>;
    for (var k = first_k + lane; k < min(first_k + args.part_k, args.k); k += args.lanes) {
        let in_a = rows + k * args.a_strides_2;
        let in_b = matrix / args.parts * args.b_strides_0 + columns + k * args.b_strides_2;
        let from_b = Four(b_load(in_b.x), b_load(in_b.y), b_load(in_b.z), b_load(in_b.w));
        sums[0] += a_load(in_a.x) * from_b;
#if ROWS in 4
        sums[1] += a_load(in_a.y) * from_b;
        sums[2] += a_load(in_a.z) * from_b;
        sums[3] += a_load(in_a.w) * from_b;
#endif
    }

    for (var i = 0u; i < ROWS; i++) {
        workgroupBarrier();
        partials[lane * teams + team] = sums[i];
        workgroupBarrier();
        if at.thread >= teams || first_row + i >= args.m { continue; }
        var total = Four();
        for (var other = at.thread; other < THREADS; other += teams) { total += partials[other]; }
        let line = matrix * args.c_strides_0 + (first_row + i) * args.c_strides_1;
        for (var j = 0u; j < 4u; j++) {
            let column = first_column + j * teams + at.thread;
            if column < args.n { c_store(line + column * args.c_strides_2, total[j]); }
        }
    }
}
