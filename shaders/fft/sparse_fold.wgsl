// The sparse FFT's hashing step, which permutes, windows and folds a signal. A thread makes one point. Bound by
// scattered reads.
//
// The twin of cuda/fft/sparse_fold.cu, which has the details.

#include "lib/hashing.wgsl"

const FOLDS = 4u;

fn single(x: T) -> vec2<f32> {
#if T in f32 f64
    return vec2(f32(x), 0.0);
#else
    return vec2<f32>(x);
#endif
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let i = thread_index(at);
    if i >= args.count { return; }
    let row = i / args.bins / SHIFTS;
    let hashing = row % HASHINGS;
    let centre = scaled(1u, hashing, TIMES + i / args.bins % SHIFTS).y;
    let start = centre + args.len - scaled(FOLDS / 2u * args.bins, hashing, STRIDE).y;

    var sum = vec2(0.0);
    for (var fold = 0u; fold < FOLDS; fold++) {
        let step = fold * args.bins + i % args.bins;
        let distance = f32(bitcast<i32>(step - FOLDS / 2u * args.bins)) / f32(args.bins);
        let weight = exp(-4.934802201 * distance * distance) * (1.253314137 / f32(args.bins));
        sum += single(x_load(row / HASHINGS * args.stride + (start + scaled(step, hashing, STRIDE).y) % args.len))
            * weight;
    }
    folded_store(i, sum);
}
