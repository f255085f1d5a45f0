// Symmetric per-row (absmax) quantisation to i8 or e4m3, after an optional norm. `lanes` threads share a row, and read
// it again for each pass. Bound by memory.
//
// The twin of cuda/ops/quantize/quantize_rows.cu, which has the details. On a device with a loop budget, the planner
// limits a row's length.

#include "../../lib/lanes.wgsl"

const LEAST_SCALE = 0x1p-126f;
#if Q in i8
const LARGEST = 127.0;
fn nearest(x: f32) -> Q { return i32(round(x)); }
#else
const LARGEST = 448.0;
fn nearest(x: f32) -> Q { return x; }
#endif

const NO_NORM = 0u;
const LAYER = 1u;
const TOP = 0u;
const SUM = 1u;

alias Partial = u32;
fn combine(a: Partial, b: Partial, stage: u32) -> Partial {
    return select(max(a, b), bitcast<u32>(bitcast<f32>(a) + bitcast<f32>(b)), stage == SUM);
}

// The mean of a row less `centre`, or of the squares of that.
fn mean(thread: u32, start: u32, len: u32, centre: f32, squares: bool) -> f32 {
    var total = 0.0;
    for (var i = thread % args.lanes * WIDTH; i < len; i += args.lanes * WIDTH) {
        let packet = x_load_packet(start + i);
        for (var j = 0u; j < WIDTH; j++) { total += (packet[j] - centre) * select(1.0, packet[j] - centre, squares); }
    }
    return bitcast<f32>(across_lanes(bitcast<u32>(total), thread, args.lanes, SUM)) / f32(args.len);
}

fn normalized(start: u32, i: u32, centre: f32, gain: f32) -> array<f32, WIDTH> {
    var packet = x_load_packet(start + i);
    if args.norm == NO_NORM { return packet; }
    let weights = weight_load_packet(i);
    let biases = bias_load_packet(i);
    for (var j = 0u; j < WIDTH; j++) {
        packet[j] = (packet[j] - centre) * gain * weights[j] + select(0.0, biases[j], args.norm == LAYER);
    }
    return packet;
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let row = block_index(at) * (THREADS / args.lanes) + at.thread / args.lanes;
    let first = at.thread % args.lanes * WIDTH;
    let len = select(0u, args.len, row < args.rows);

    let start = row * args.stride;
    var centre = 0.0;
    var gain = 1.0;
    if args.norm == LAYER { centre = mean(at.thread, start, len, 0.0, false); }
    if args.norm != NO_NORM { gain = inverseSqrt(mean(at.thread, start, len, centre, true) + args.epsilon); }

    var top = 0u;
    for (var i = first; i < len; i += args.lanes * WIDTH) {
        let packet = normalized(start, i, centre, gain);
        for (var j = 0u; j < WIDTH; j++) { top = max(top, bitcast<u32>(packet[j]) & 0x7fffffffu); }
    }
    top = across_lanes(top, at.thread, args.lanes, TOP);
    let is_finite = top < 0x7f800000u;
    let scale = max(bitcast<f32>(top) * (1.0 / LARGEST), LEAST_SCALE);
    if first == 0u && row < args.rows {
        scales_store(row, bitcast<f32>(select(0x7fc00000u, bitcast<u32>(scale), is_finite)));
    }

    let inverse = 1.0 / scale;
    for (var i = first; i < len; i += args.lanes * WIDTH) {
        let packet = normalized(start, i, centre, gain);
#if Q in i8
        var bytes: array<i32, WIDTH>;
#else
        var bytes: array<f32, WIDTH>;
#endif
        for (var j = 0u; j < WIDTH; j++) { bytes[j] = nearest(select(0.0, packet[j] * inverse, is_finite)); }
        quantized_store_packet(row * len + i, bytes);
    }
}
