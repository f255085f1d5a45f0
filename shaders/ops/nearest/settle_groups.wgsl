// Makes a batched Euclidean search exact, by rescoring the groups whose rank rounding leaves in doubt. A block takes
// `per_block` groups of one query. Bound by memory.
//
// The twin of cuda/ops/nearest/settle_groups.cu, which has the details. On a device with a loop budget, the planner
// limits `per_block`.

#include "../../lib/lanes.wgsl"

const MAX_PER_BLOCK = 1024u;
const MAX_SQUARE = 1e30;
const MIN_MARGIN = 1e-30;
const INFINITY_BITS = 0x7f800000u;
const SIGN_BIT = 0x80000000u;

alias Partial = f32;
fn combine(a: Partial, b: Partial, stage: u32) -> Partial { return a + b; }

var<workgroup> suspects: array<u32, MAX_PER_BLOCK>;
var<workgroup> least: array<atomic<u32>, MAX_PER_BLOCK>;
var<workgroup> places_taken: atomic<u32>;
var<workgroup> suspect_count: u32;

fn margin(square: f32, score: f32) -> f32 {
    let reach = sqrt((max(square - 2.0 * score, 0.0) + 6.0 * args.dot_error * square) / (1.0 - 3.0 * args.dot_error));
    let query_norm = sqrt(square);
    let row_norm = query_norm + reach;
    return (2.0 * args.dot_error * query_norm + args.norm_error * row_norm) * row_norm + MIN_MARGIN;
}

// By its bits, because compilers may assume that floats are finite.
fn is_finite(x: f32) -> bool { return (bitcast<u32>(x) & INFINITY_BITS) != INFINITY_BITS; }

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let query = block_index(at) % args.count;
    let first = block_index(at) / args.count * args.per_block;
    let end = min(first + args.per_block, (args.rows + args.group - 1u) / args.group);
    let last_in = leaders_load(query * (args.k + 1u) + args.k - 1u);
    let first_out = leaders_load(query * (args.k + 1u) + args.k);
    let square = -2.0 * query_terms_load(query);
    let doubt = margin(square, first_out);
    let is_bounded = is_finite(square) && square < MAX_SQUARE;
    let has_margin = is_bounded && is_finite(first_out) && is_finite(doubt);

    if at.thread == 0u { atomicStore(&places_taken, 0u); }
    workgroupBarrier();
    for (var group = first + at.thread; group < end; group += THREADS) {
        let score = maxima_load(query * args.stride + group);
        let is_out = (is_bounded && bitcast<u32>(score) == (INFINITY_BITS | SIGN_BIT))
            || (has_margin && score < last_in - doubt);
        if is_out || (has_margin && score > first_out + doubt) {
            maxima_store(query * args.stride + group, bitcast<f32>(INFINITY_BITS | select(0u, SIGN_BIT, is_out)));
        } else {
            let place = atomicAdd(&places_taken, 1u);
            suspects[place] = group;
            atomicStore(&least[place], INFINITY_BITS);
        }
    }
    workgroupBarrier();
    if at.thread == 0u { suspect_count = atomicLoad(&places_taken); }
    let members = workgroupUniformLoad(&suspect_count) * args.group;

    let lane = at.thread % args.lanes;
    for (var start = 0u; start < members; start += THREADS / args.lanes) {
        let member = start + at.thread / args.lanes;
        var row = args.rows;
        if member < members { row = suspects[member / args.group] * args.group + member % args.group; }
        let is_live = row < args.rows && (args.has_live == 0u || live_load(row) != 0u);
        var sum = 0.0;
        for (var i = lane * WIDTH; is_live && i < args.len; i += args.lanes * WIDTH) {
            let q = queries_load_packet(query * args.query_stride + i);
            let r = data_load_packet(row * args.data_stride + i);
            for (var j = 0u; j < WIDTH; j++) { sum += (q[j] - r[j]) * (q[j] - r[j]); }
        }
        sum = across_lanes(sum, at.thread, args.lanes, 0u);
        if is_live && lane == 0u { atomicMin(&least[member / args.group], bitcast<u32>(sum)); }
    }
    workgroupBarrier();
    for (var place = at.thread; place < members / args.group; place += THREADS) {
        maxima_store(query * args.stride + suspects[place], bitcast<f32>(atomicLoad(&least[place]) | SIGN_BIT));
    }
}
