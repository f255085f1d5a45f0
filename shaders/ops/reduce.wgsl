// One pass of a reduction (sum, mean, minimum or maximum). `lanes` threads share one chunk of one output. Bound by
// memory.
//
// The twin of cuda/ops/reduce.cu, which has the details. Here they meet in a tree in shared memory, so the result is
// the same for any subgroup size.

#include "../lib/numbers.wgsl"

const MEAN = 1u;
const MIN = 2u;
const MAX = 3u;

// Totals are kept in O, which differs from I in a shader only for a widening sum of integers.
var<workgroup> partials: array<O, THREADS>;

fn load(at: u32) -> O {
    var value = O(input_load(at));
#if I in u32
#if O in i64
    // naga extends the sign in this conversion.
    value &= 0xffffffffli;
#endif
#endif
    return value;
}

fn combine(a: O, b: O) -> O {
#if I in c32 c64
#else
    if args.op == MIN { return O(minimum(I(a), I(b))); }
    if args.op == MAX { return O(maximum(I(a), I(b))); }
#endif
    return a + b;
}

fn mean(total: O) -> O {
#if I in f64 c64
    return total / (f64(args.count_high) * 4294967296.0 + f64(args.count_low));
#elif I in f16 bf16 f32 c32
    return total / (f32(args.count_high) * 4294967296.0 + f32(args.count_low));
#else
    return total; // The host refuses this.
#endif
}

fn fold_four(at: u32, step: u32) -> O {
    let a = load(at);
    let b = load(at + step);
    let c = load(at + 2u * step);
    let d = load(at + 3u * step);
    return combine(combine(a, b), combine(c, d));
}

fn fold_chunk(start: u32, count: u32, lane: u32) -> O {
    let stride = args.input_strides_2;
    let step = args.lanes * stride;
    var total = O();
    // The first element stands in for an identity, since counting it twice changes no minimum or maximum.
    if args.op >= MIN { total = load(start); }
    var i = lane;
    for (; i + 7u * args.lanes < count; i += 8u * args.lanes) {
        let at = start + i * stride;
        total = combine(total, combine(fold_four(at, step), fold_four(at + 4u * step, step)));
    }
    for (; i < count; i += args.lanes) {
        total = combine(total, load(start + i * stride));
    }
    return total;
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let adjacent = args.adjacent != 0u;
    let slots = THREADS / args.lanes;
    let lane = select(at.thread / slots, at.thread % args.lanes, adjacent);
    let slot = select(at.thread % slots, at.thread / args.lanes, adjacent);
    let fastest = select((args.outputs + slots - 1u) / slots, args.chunks, adjacent);
    let major = block_index(at) / fastest;
    let minor = block_index(at) % fastest;
    let chunk = select(major, minor, adjacent);
    let index = select(minor, major, adjacent) * slots + slot;
    let outer = index / args.inner;
    let inner = index % args.inner;
    let live = index < args.outputs && chunk < args.chunks;

    var total = O();
    if live {
        let first = chunk * args.chunk;
        let start = outer * args.input_strides_0 + inner * args.input_strides_1 + first * args.input_strides_2;
        total = fold_chunk(start, min(args.chunk, args.len - first), lane);
    }

    let spacing = select(slots, 1u, adjacent);
    partials[at.thread] = total;
    for (var distance = args.lanes / 2u; distance > 0u; distance /= 2u) {
        workgroupBarrier();
        if lane < distance {
            total = combine(total, partials[at.thread + distance * spacing]);
            partials[at.thread] = total;
        }
    }

    if live && lane == 0u {
        if args.op == MEAN { total = mean(total); }
        output_store(outer * args.output_strides_0 + inner * args.output_strides_1 + chunk, total);
    }
}
