// activation(A B^T + bias) + residual in halves for at most 16 rows of A, with k last in both operands
// and a multiple of 8. With `wide`, C is f32.
//
// A block takes only four columns, so that a small B still fills the device, and 16 lanes share out
// each row's k. Bound by the latency of reading B.
//
//@ args a: &[[T; 8]], b: &[[T; 8]], bias: &[T], residual: &[T], c: &mut [any], batches: u32, m: u32, n: u32, k: u32
//@ args wide: u32, has_bias: u32, activation: u32, has_residual: u32
//@ args a_strides: [usize; 2], b_strides: [usize; 2], c_strides: [usize; 2]
//@ variant T = f16 bf16
//@ threads 256

#include "lib/lanes.wgsl"

const LANES = 16u;
const RELU = 1u;
const SIGMOID = 2u;
const TANH = 3u;
const GELU = 4u;
alias Partial = vec4<f32>;

fn combine(x: Partial, y: Partial, stage: u32) -> Partial { return x + y; }

fn times_b(x: array<f32, 8>, at: u32) -> f32 {
    let y = b_load_packet(at);
    return x[0] * y[0] + x[1] * y[1] + x[2] * y[2] + x[3] * y[3] + x[4] * y[4] + x[5] * y[5] + x[6] * y[6] + x[7] * y[7];
}

fn logistic(x: f32) -> f32 { return 1.0 / (1.0 + exp(min(-x, 88.0))); }

// As cuda/include/activation.cuh has them.
fn activate(x: f32) -> f32 {
    if is_nan(x) { return x; }
    let t = min(x * x, 30.0);
    switch args.activation {
        case RELU: { return max(x, 0.0); }
        case SIGMOID: { return logistic(x); }
        case TANH: { return 2.0 * logistic(2.0 * x) - 1.0; }
        case GELU: { return x * logistic(x * (1.59565628 + t * (7.29375629e-2 + t * (-2.49710815e-4 + t * (-6.11645114e-5 + t * 2.2383102e-6))))); }
        default: { return x; }
    }
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let tiles = (args.n + 3u) / 4u;
    let batch = block_index(at) / tiles;
    if batch >= args.batches { return; }
    let first_column = block_index(at) % tiles * 4u;
    let row = at.thread / LANES;
    let lane = at.thread % LANES;
    let left = batch * args.a_strides_0 + row * args.a_strides_1;
    let right = batch * args.b_strides_0 + min(first_column + vec4(0u, 1u, 2u, 3u), vec4(args.n - 1u)) * args.b_strides_1;

    var sums = Partial();
    for (var k = 8u * lane; k < select(0u, args.k, row < args.m); k += 8u * LANES) {
        let x = a_load_packet(left + k);
        sums += vec4(times_b(x, right.x + k), times_b(x, right.y + k), times_b(x, right.z + k), times_b(x, right.w + k));
    }
    sums = across_lanes(sums, at.thread, LANES, 0u);

    let column = first_column + lane;
    if row >= args.m || lane >= 4u || column >= args.n { return; }
    var value = sums[lane];
    if args.has_bias != 0u { value += bias_load(column); }
    value = activate(value);
    if args.has_residual != 0u { value += residual_load((batch * args.m + row) * args.n + column); }
    let place = args.c_offset + batch * args.c_strides_0 + row * args.c_strides_1 + column;
    if args.wide != 0u {
        atomicStore(&c[place], bitcast<u32>(value));
    } else {
#if T in f16
        c_store_bits(place, 2u, f16_to_bits(value));
#else
        c_store_bits(place, 2u, bf16_to_bits(value));
#endif
    }
}
