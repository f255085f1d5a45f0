// BERT's embedding layer: y = LayerNorm(words[id] + positions[position] + types[type]). 32 threads take a token. Bound
// by memory.
//
// The twin of cuda/embed/look_up_tokens.cu, which has the details.

#include "../lib/lanes.wgsl"

const LANES = 32u;
alias Partial = f32;

fn combine(a: f32, b: f32, stage: u32) -> f32 { return a + b; }

// `rows` holds where the token's word, type and position start.
fn summed(rows: vec3<u32>, at: u32) -> array<f32, WIDTH> {
    var items = words_load_packet(rows.x + at);
    let b = types_load_packet(rows.y + at);
    let c = positions_load_packet(rows.z + at);
    for (var j = 0u; j < WIDTH; j++) { items[j] = items[j] + b[j] + c[j]; }
    return items;
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let token = min(thread_index(at) / LANES, args.count - 1u);
    let word = tokens_load(token) - args.first_word;
    let rows = vec3(word, tokens_load(2u * args.count + token), tokens_load(args.count + token)) * args.hidden;
    let len = select(0u, args.hidden, thread_index(at) / LANES < args.count && word < args.word_count);
    let own = at.thread % LANES * WIDTH;

    var total = 0.0;
    for (var i = own; i < len; i += LANES * WIDTH) {
        let items = summed(rows, i);
        for (var j = 0u; j < WIDTH; j++) { total += items[j]; }
    }
    let centre = across_lanes(total, at.thread, LANES, 0u) / f32(args.hidden);
    total = 0.0;
    for (var i = own; i < len; i += LANES * WIDTH) {
        let items = summed(rows, i);
        for (var j = 0u; j < WIDTH; j++) { total += (items[j] - centre) * (items[j] - centre); }
    }
    let scale = inverseSqrt(across_lanes(total, at.thread, LANES, 1u) / f32(args.hidden) + args.epsilon);
    for (var i = own; i < len; i += LANES * WIDTH) {
        var items = summed(rows, i);
        let weights = weight_load_packet(i);
        let biases = bias_load_packet(i);
        for (var j = 0u; j < WIDTH; j++) { items[j] = (items[j] - centre) * scale * weights[j] + biases[j]; }
        y_store_packet(token * args.hidden + i, items);
    }
}
