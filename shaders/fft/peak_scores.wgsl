// Each magnitude of a spectrum, or -1 where it cannot be a peak. A thread takes a coefficient. Bound by memory.
//
// The twin of cuda/fft/peak_scores.cu, which has the details.

fn neighbour(index: u32, code: u32) -> vec2<u32> {
    var found = vec2(0u);
    var stride = 1u;
    var digits = code;
    var shape = args_shape();
    for (var axis = 0u; axis < args.rank; axis++) {
        let len = shape[axis];
        let moved = (index / stride % len + select(digits % 3u, len - 1u, digits % 3u == 2u)) % len;
        found += vec2(moved, select(len - moved, 0u, moved == 0u)) * stride;
        digits /= 3u;
        stride *= len;
    }
    return select(found.xx, found, args.is_real != 0u);
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let i = thread_index(at);
    if i >= args.count { return; }
    let index = i % args.stored;
    let mirror = neighbour(index, 0u).y;
    let own = magnitudes_load(i);
    var is_peak = index <= mirror;
    for (var code = 1u; code < args.neighbours && is_peak; code++) {
        let pair = neighbour(index, code);
        let other = min(pair.x, pair.y);
        let rival = magnitudes_load(i - index + other);
        is_peak = select(rival <= own, (rival < own), other < index);
    }
    scores_store(i, select(T(-1.0), select(own * T(args.pair_weight), own, index == mirror), is_peak));
}
