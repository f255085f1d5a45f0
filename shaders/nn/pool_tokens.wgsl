// Pools each text's token vectors into one. A block takes 16 packets of a text's columns, and 16 teams share out its
// tokens. Bound by memory.
//
// The twin of cuda/nn/pool_tokens.cu, which has the details.

#include "../lib/numbers.wgsl"

const FIRST = 0u;
const MAX = 1u;
const ROOT_MEAN = 3u;
const WEIGHTED_MEAN = 4u;
const LAST = 5u;
const SUM = 6u;
const ACROSS = 16u;
const TEAMS = THREADS / ACROSS;
const COLUMNS = ACROSS * WIDTH;

var<workgroup> partials: array<f32, TEAMS * COLUMNS>;

fn join(a: f32, b: f32) -> f32 { return select(a + b, maximum(a, b), args.mode == MAX); }

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let slices = (args.hidden + COLUMNS - 1u) / COLUMNS;
    let row = block_index(at) / slices;
    if row >= args.count { return; }
    let first_column = block_index(at) % slices * COLUMNS;
    let start = texts_load(3u * row);
    let len = texts_load(3u * row + 1u);
    let skipped = texts_load(3u * row + 2u);
    let first = select(skipped, len - 1u, args.mode == LAST && skipped < len);
    let end = select(len, min(first + 1u, len), args.mode == FIRST);
    let team = at.thread / ACROSS;
    let own = at.thread % ACROSS * WIDTH;

    var held: array<f32, WIDTH>;
    for (var j = 0u; j < WIDTH; j++) { held[j] = select(0.0, -3.4028234e38, args.mode == MAX); }
    for (var token = first + team; token < end; token += TEAMS) {
        let items = x_load_packet((start + token) * args.hidden + min(first_column + own, args.hidden - WIDTH));
        for (var j = 0u; j < WIDTH; j++) {
            held[j] = join(held[j], items[j] * select(1.0, f32(token + 1u), args.mode == WEIGHTED_MEAN));
        }
    }
    for (var j = 0u; j < WIDTH; j++) { partials[team * COLUMNS + own + j] = held[j]; }
    workgroupBarrier();

    if at.thread >= COLUMNS || first_column + at.thread >= args.hidden { return; }
    var total = partials[at.thread];
    for (var other = 1u; other < TEAMS; other++) { total = join(total, partials[other * COLUMNS + at.thread]); }
    var divisor = f32(end - first);
    if args.mode == MAX || args.mode == SUM { divisor = 1.0; }
    if args.mode == ROOT_MEAN { divisor = sqrt(divisor); }
    if args.mode == WEIGHTED_MEAN { divisor *= f32(first + end + 1u) / 2.0; }
    y_store(row * args.stride + first_column + at.thread, select(0.0, total / divisor, first < end));
}
