// Scores queries against rows of data: q.r, the cosine, or -|q - r|^2. `lanes` threads share a score. Bound by memory.
//
// The twin of cuda/ops/nearest/row_scores.cu, which has the details. On a device with a loop budget, the planner limits
// a row's length.

#include "../../lib/lanes.wgsl"

const COSINE = 1u;
const L2 = 2u;

// The score, and the squares of the query and the row.
alias Partial = vec3<f32>;
fn combine(a: Partial, b: Partial, stage: u32) -> Partial { return a + b; }

fn inverse_root(square: f32) -> f32 { return select(inverseSqrt(square), 0.0, bitcast<u32>(square) == 0u); }

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let i = block_index(at) * (THREADS / args.lanes) + at.thread / args.lanes;
    let query = i / args.columns;
    var row = i % args.columns;
    var is_ours = i < args.total;
    if is_ours && args.group > 0u {
        let group = groups_load(i / args.group) - args.first_group;
        is_ours = group < (args.rows + args.group - 1u) / args.group;
        row = group * args.group + i % args.group;
    }
    let is_live = is_ours && row < args.rows && (args.has_live == 0u || live_load(row) != 0u);

    var sums = Partial();
    for (var first = at.thread % args.lanes * WIDTH; is_live && first < args.len; first += args.lanes * WIDTH) {
        let q = queries_load_packet(query * args.query_stride + first);
        let r = data_load_packet(row * args.data_stride + first);
        for (var j = 0u; j < WIDTH; j++) {
            sums += vec3(select(q[j] * r[j], (r[j] - q[j]) * (q[j] - r[j]), args.metric == L2), q[j] * q[j],
                r[j] * r[j]);
        }
    }
    sums = across_lanes(sums, at.thread, args.lanes, 0u);
    if !is_ours || at.thread % args.lanes > 0u { return; }

    var score = sums.x;
    if args.terms != 0u {
        score = select(-0.5 * sums.z, inverse_root(sums.z), args.metric == COSINE);
    } else if args.metric == COSINE {
        score *= inverse_root(sums.y) * inverse_root(sums.z);
    }
    let counts = is_live && !is_nan(score);
    scores_store(i, bitcast<f32>(
        select(select(0xff800000u, 0x7fc00000u, args.terms != 0u), bitcast<u32>(score), counts)));
    if args.group > 0u { ids_store(i, select(0xffffffffu, args.first_id + row, counts)); }
}
