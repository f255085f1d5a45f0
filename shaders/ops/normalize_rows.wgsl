// The softmax, layer norm or RMS norm of each row. `lanes` threads share a row, and hold it in registers. Bound by
// memory.
//
// The twin of cuda/ops/normalize_rows.cu, which has the details. On a device with a loop budget, the planner limits a
// row's length.

#include "../lib/lanes.wgsl"

const PACKETS = min(32u / WIDTH, 8u);
#if T in f32
const CORRECTS = NORM == 1u;
#else
const CORRECTS = false;
#endif
alias Partial = f32;
alias Round = array<array<f32, WIDTH>, PACKETS>;

fn combine(a: f32, b: f32, stage: u32) -> f32 { return select(a + b, max(a, b), NORM == 0u && stage == 0u); }

fn centred(item: f32, centre: f32) -> f32 {
#if NORM in 1 2
    return item - centre;
#else
    return exp2((item - centre) * 1.442695041);
#endif
}

// Past the row's end it reads the last packet, so that no branch keeps the loads from overlapping.
fn load_round(start: u32, first: u32) -> Round {
    var held: Round;
    for (var i = 0u; i < PACKETS; i++) {
        held[i] = x_load_packet(start + min(first + i * args.lanes * WIDTH, args.len - WIDTH));
    }
    return held;
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let row = block_index(at) * (THREADS / args.lanes) + at.thread / args.lanes;
    let len = select(0u, args.len, row < args.rows);
    let own = at.thread % args.lanes * WIDTH;
    let step = args.lanes * WIDTH;
    let start = row * args.stride;

    var held: Round;
    var centre = select(-3.4028234e38, 0.0, NORM != 0u);
#if NORM in 0 1
    for (var first = own; first < len; first += step * PACKETS) {
        held = load_round(start, first);
        for (var i = 0u; i < PACKETS; i++) {
            var part = held[i][0];
            for (var j = 1u; j < WIDTH; j++) { part = combine(part, held[i][j], 0u); }
            if first + i * step < len { centre = combine(centre, part, 0u); }
        }
    }
    centre = across_lanes(centre, at.thread, args.lanes, 0u);
    if NORM == 1u { centre /= f32(args.len); }
#endif

    var total = 0.0;
    var drift = 0.0;
    for (var first = own; first < len; first += step * PACKETS) {
        if NORM == 2u || len > step * PACKETS { held = load_round(start, first); }
        for (var i = 0u; i < PACKETS; i++) {
            var part = 0.0;
            var part_drift = 0.0;
            for (var j = 0u; j < WIDTH; j++) {
                let item = centred(held[i][j], centre);
                part += select(item, item * item, NORM != 0u);
                if CORRECTS { part_drift += item; }
            }
            if first + i * step < len {
                total += part;
                if CORRECTS { drift += part_drift; }
            }
        }
    }
    total = across_lanes(total, at.thread, args.lanes, 1u);
    var variance = total / f32(args.len);
    if CORRECTS {
        drift = across_lanes(drift, at.thread, args.lanes, 2u) / f32(args.len);
        variance = max(variance - drift * drift, 0.0);
    }
    let scale = select(1.0 / total, inverseSqrt(variance + args.epsilon), NORM != 0u);

    for (var first = own; first < len; first += step * PACKETS) {
        if len > step * PACKETS { held = load_round(start, first); }
        write_round(held, row * args.len, first, vec2(centre, drift), scale);
    }
}

// `centre` is the row's centre, and then that value's rounding error.
fn write_packet(items: array<f32, WIDTH>, start: u32, at: u32, centre: vec2<f32>, scale: f32) {
    if at >= args.len { return; }
    var result: array<f32, WIDTH>;
    for (var j = 0u; j < WIDTH; j++) {
        result[j] = centred(items[j], centre.x);
        if CORRECTS { result[j] -= centre.y; }
        result[j] *= scale;
    }
#if NORM in 1
    let weights = weight_load_packet(at);
    let biases = bias_load_packet(at);
    for (var j = 0u; j < WIDTH; j++) { result[j] = result[j] * weights[j] + biases[j]; }
#elif NORM in 2
    let weights = weight_load_packet(at);
    for (var j = 0u; j < WIDTH; j++) { result[j] *= weights[j]; }
#endif
    y_store_packet(start + at, result);
}

// Unrolled by hand: a loop that the compiler left rolled would move the row out of registers.
fn write_round(held: Round, start: u32, first: u32, centre: vec2<f32>, scale: f32) {
    let step = args.lanes * WIDTH;
#if WIDTH in 1
    for (var i = 0u; i < PACKETS; i++) { write_packet(held[i], start, first + i * step, centre, scale); }
#else
    write_packet(held[0], start, first, centre, scale);
    write_packet(held[1], start, first + step, centre, scale);
    write_packet(held[2], start, first + 2u * step, centre, scale);
    write_packet(held[3], start, first + 3u * step, centre, scale);
#endif
#if WIDTH in 4
    write_packet(held[4], start, first + 4u * step, centre, scale);
    write_packet(held[5], start, first + 5u * step, centre, scale);
    write_packet(held[6], start, first + 6u * step, centre, scale);
    write_packet(held[7], start, first + 7u * step, centre, scale);
#endif
}
