// L2 normalisation of each row: y = x / max(|x|, 1e-12). A block takes a row. Bound by memory, or for a few rows by
// latency.
//
// The twin of cuda/nn/unit_rows.cu, which has the details.

#include "../lib/lanes.wgsl"

alias Partial = f32;

fn combine(a: f32, b: f32, stage: u32) -> f32 { return a + b; }

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let row = block_index(at);
    if row >= args.rows { return; }
    var total = 0.0;
    for (var i = at.thread; i < args.len; i += THREADS) {
        total += x_load(row * args.len + i) * x_load(row * args.len + i);
    }
    let divisor = max(sqrt(across_lanes(total, at.thread, THREADS, 0u)), 1e-12);
    for (var i = at.thread; i < args.len; i += THREADS) {
        y_store(row * args.len + i, x_load(row * args.len + i) / divisor);
    }
}
