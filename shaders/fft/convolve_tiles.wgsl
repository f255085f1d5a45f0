// Direct convolution (a FIR filter), where every tap meets a sample. A block makes TILE points, and a thread ITEMS
// neighbours. Bound by memory for a few taps, and by arithmetic for many.
//
// The twin of cuda/fft/convolve_tiles.cu, which has the details.

#include "../lib/numbers.wgsl"

const ITEMS = 7u;
const TILE = THREADS * ITEMS;
const STAGED_TAPS = 9u * ITEMS;

var<workgroup> samples: array<I, TILE + STAGED_TAPS>;
var<workgroup> weights: array<I, STAGED_TAPS>;

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let tiles = (args.points + TILE - 1u) / TILE;
    let row = block_index(at) / tiles;
    if row >= args.rows { return; }
    let first = block_index(at) % tiles * TILE;
    let outer = row / args.inner;
    let within = row % args.inner;
    let x_start = outer * args.x_strides_0 + within * args.x_strides_1;
    let h_start = outer * args.h_strides_0 + within * args.h_strides_1;
    let y_start = outer * args.y_strides_0 + within * args.y_strides_1;
    let last_sample = args.points + args.taps - 2u;
    let own = at.thread * ITEMS;

    var sums = array<I, ITEMS>();
    for (var done = 0u; done < args.taps; done += STAGED_TAPS) {
        let count = min(STAGED_TAPS, args.taps - done);
        for (var i = 0u; i < ITEMS; i++) {
            let place = i * THREADS + at.thread;
            samples[place] = x_load(x_start + min(first + done + place, last_sample));
        }
        if at.thread < STAGED_TAPS {
            samples[TILE + at.thread] = x_load(x_start + min(first + done + TILE + at.thread, last_sample));
            weights[at.thread] = h_load(h_start + args.taps - 1u - min(done + at.thread, args.taps - 1u));
        }
        workgroupBarrier();

        var window: array<I, 2u * ITEMS>;
        for (var i = 0u; i < ITEMS; i++) { window[i] = samples[own + i]; }
        for (var step = 0u; step < count; step += ITEMS) {
            for (var i = 0u; i < ITEMS; i++) { window[ITEMS + i] = samples[own + step + ITEMS + i]; }
            for (var u = 0u; u < ITEMS; u++) {
                if step + u < count {
                    let weight = weights[step + u];
                    for (var i = 0u; i < ITEMS; i++) { sums[i] = multiply_add(weight, window[i + u], sums[i]); }
                }
            }
            for (var i = 0u; i < ITEMS; i++) { window[i] = window[ITEMS + i]; }
        }
        workgroupBarrier();
    }

    for (var i = 0u; i < ITEMS; i++) { samples[own + i] = sums[i]; }
    workgroupBarrier();
    for (var i = 0u; i < ITEMS; i++) {
        let place = i * THREADS + at.thread;
        if first + place < args.points {
            var sum = samples[place];
            if args.adds != 0u { sum += y_load(y_start + first + place); }
            y_store(y_start + first + place, sum);
        }
    }
}
