// Attention with an online softmax, without tensor cores. A block takes one head of 64 queries, and a thread up to 64
// elements of one query. Bound by reading keys and values from shared memory.
//
// The twin of cuda/nn/attention_plain.cu, which has the details. Here a thread's share of a row is held as 4 x 4
// matrices, and the steps over them are unrolled by hand. That keeps them in registers, and spends only about one
// iteration of a software adapter's loop budget on each key.

const QUERIES = 64u;
const TEAM = THREADS / QUERIES;
// Wide heads stage fewer keys at a time, to fit 16 KiB.
const KEYS = 16u / TEAM;
const QUADS = SIZE / 4u;
const REACH = 128;
const LOWEST = -3.4028234e38;
alias Part = mat4x4<f32>;

var<workgroup> keys: array<vec4<f32>, KEYS * QUADS>;
var<workgroup> values: array<vec4<f32>, KEYS * QUADS>;
#if SIZE in 128 256
var<workgroup> partial_scores: array<vec4<f32>, THREADS>;

fn across_team(scores: vec4<f32>, thread: u32) -> vec4<f32> {
    workgroupBarrier();
    partial_scores[thread] = scores;
    workgroupBarrier();
    let first = thread % QUERIES;
    var total = partial_scores[first] + partial_scores[first + QUERIES];
#if SIZE in 256
    total += partial_scores[first + 2u * QUERIES] + partial_scores[first + 3u * QUERIES];
#endif
    return total;
}
#endif

fn load_quad(at: u32) -> vec4<f32> {
    let items = qkv_load_packet(at);
    return vec4(items[0], items[1], items[2], items[3]);
}

fn load_part(at: u32) -> Part {
    return Part(load_quad(at), load_quad(at + 4u), load_quad(at + 8u), load_quad(at + 12u));
}

fn store_quad(at: u32, quad: vec4<f32>) { y_store_packet(at, array(quad.x, quad.y, quad.z, quad.w)); }

fn store_part(at: u32, part: Part) {
    store_quad(at, part[0]);
    store_quad(at + 4u, part[1]);
    store_quad(at + 8u, part[2]);
    store_quad(at + 12u, part[3]);
}

// One quad of four keys, or of four values.
fn four_keys(at: u32) -> Part { return Part(keys[at], keys[at + QUADS], keys[at + 2u * QUADS], keys[at + 3u * QUADS]); }
fn four_values(at: u32) -> Part {
    return Part(values[at], values[at + QUADS], values[at + 2u * QUADS], values[at + 3u * QUADS]);
}

fn scored(query: Part, at: u32) -> vec4<f32> {
    return query[0] * four_keys(at) + query[1] * four_keys(at + 1u) + query[2] * four_keys(at + 2u)
        + query[3] * four_keys(at + 3u);
}

fn weighed(weights: vec4<f32>, at: u32) -> Part {
    return Part(four_values(at) * weights, four_values(at + 1u) * weights, four_values(at + 2u) * weights,
        four_values(at + 3u) * weights);
}

fn distance_bias(head: u32, distances: vec4<i32>) -> vec4<f32> {
    let at = head * u32(2 * REACH + 1) + vec4<u32>(clamp(distances, vec4(-REACH), vec4(REACH)) + REACH);
    return vec4(bias_load(at.x), bias_load(at.y), bias_load(at.z), bias_load(at.w));
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let tile = block_index(at) / args.heads;
    let head = block_index(at) % args.heads;
    if tile >= args.count { return; }
    let start = tiles_load(3u * tile);
    let len = tiles_load(3u * tile + 1u);
    let first_query = tiles_load(3u * tile + 2u);
    let own = first_query + at.thread % QUERIES;
    if len == 0u { return; }
    let stride = (args.heads + 2u * args.kv_heads) * SIZE;
    let first_key = start * stride + (args.heads + head / (args.heads / args.kv_heads)) * SIZE;
    let begin = u32(max(i32(first_query) - args.before, 0));
    let end = min(first_query + QUERIES + u32(args.after), len);
    let own_column = at.thread / QUERIES * 64u;

    let own_row = (start + min(own, len - 1u)) * stride + head * SIZE + own_column;
    let query0 = load_part(own_row);
    let query1 = load_part(own_row + 16u);
    var sums0 = Part();
    var sums1 = Part();
#if SIZE in 64 128 256
    let query2 = load_part(own_row + 32u);
    let query3 = load_part(own_row + 48u);
    var sums2 = Part();
    var sums3 = Part();
#endif
    var highest = LOWEST;
    var total = 0.0;
    for (var first = begin; first < end; first += KEYS) {
        workgroupBarrier();
        for (var i = at.thread; i < KEYS * QUADS; i += THREADS) {
            let source = first_key + min(first + i / QUADS, len - 1u) * stride + i % QUADS * 4u;
            keys[i] = load_quad(source);
            values[i] = load_quad(source + args.kv_heads * SIZE);
        }
        workgroupBarrier();
        for (var key = first; key < min(first + KEYS, end); key += 4u) {
            let row = (key - first) * QUADS + own_column / 4u;
            var scores = scored(query0, row) + scored(query1, row + 4u);
#if SIZE in 64 128 256
            scores += scored(query2, row + 8u) + scored(query3, row + 12u);
#endif
#if SIZE in 128 256
            scores = across_team(scores, at.thread);
#endif
            let four = key + vec4(0u, 1u, 2u, 3u);
            let distances = vec4<i32>(four) - i32(own);
            scores *= args.scale;
            if args.has_bias != 0u { scores += distance_bias(head, distances); }
            // A masked key has weight 1 until the query meets a visible key, whose `fade` of 0 then erases it.
            let is_seen = (four < vec4(len)) & (distances >= vec4(-args.before)) & (distances <= vec4(args.after));
            scores = select(vec4(LOWEST), scores, is_seen);
            let top = max(highest, max(max(scores.x, scores.y), max(scores.z, scores.w)));
            let fade = exp2(highest - top);
            let weights = exp2(scores - top);
            highest = top;
            total = total * fade + dot(weights, vec4(1.0));
            sums0 = sums0 * fade + weighed(weights, row);
            sums1 = sums1 * fade + weighed(weights, row + 4u);
#if SIZE in 64 128 256
            sums2 = sums2 * fade + weighed(weights, row + 8u);
            sums3 = sums3 * fade + weighed(weights, row + 12u);
#endif
        }
    }

    if own >= len { return; }
    let place = ((start + own) * args.heads + head) * SIZE + own_column;
    store_part(place, sums0 * (1.0 / total));
    store_part(place + 16u, sums1 * (1.0 / total));
#if SIZE in 64 128 256
    store_part(place + 32u, sums2 * (1.0 / total));
    store_part(place + 48u, sums3 * (1.0 / total));
#endif
}
