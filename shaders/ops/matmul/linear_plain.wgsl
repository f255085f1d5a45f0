// A linear layer for a few tokens, y = epilogue(x weight^T), without tensor cores. cuda/ops/matmul/linear_few.cu
// describes the arguments.
//
// A block takes 16 rows of four columns, and 16 threads share out each row's k. Bound by latency.
//
//@ args x: &[[T; 8]], weight: &[[T; 8]], columns: &[T], residual: &[T], moments: &mut [f32], y: &mut [[T; 2]]
//@ args m: u32, n: u32, k: u32, is_raw: u32, epsilon: f32, is_rms: u32, activation: u32
//@ variant T = f16 bf16
//@ variant KIND = 0 1 2 3
//@ threads 256

const EXPAND = 1u;
const CLOSE = 2u;
const GATE = 3u;
const GELU = 4u;
const GELU_TANH = 5u;
const LANES = 16u;
const ROWS = THREADS / LANES;
const STEP = 8u * LANES;

struct Partial {
    sums: vec4<f32>,
    moments: vec2<f32>,
}

var<workgroup> lane_sums: array<vec4<f32>, THREADS>;
var<workgroup> lane_moments: array<vec2<f32>, THREADS>;

fn halves_of(items: array<f32, 8>) -> mat2x4<f32> {
    return mat2x4(items[0], items[1], items[2], items[3], items[4], items[5], items[6], items[7]);
}

fn inner(a: mat2x4<f32>, b: mat2x4<f32>) -> f32 { return dot(a[0], b[0]) + dot(a[1], b[1]); }

// Past k it reads the last packet and counts none of it, so that no branch keeps the loads from overlapping.
fn with_packet(so_far: Partial, left: u32, right: vec4<u32>, k: u32) -> Partial {
    let at = min(k, args.k - 8u);
    let a = halves_of(x_load_packet(left + at)) * f32(k < args.k);
    let sums = vec4(
        inner(a, halves_of(weight_load_packet(right.x + at))),
        inner(a, halves_of(weight_load_packet(right.y + at))),
        inner(a, halves_of(weight_load_packet(right.z + at))),
        inner(a, halves_of(weight_load_packet(right.w + at))),
    );
    return Partial(so_far.sums + sums, so_far.moments + vec2(dot(a[0] + a[1], vec4(1.0)), inner(a, a)));
}

// The fit of cuda/ops/matmul/include/activation.cuh, with its tanh as a logistic function.
fn quick_gelu(x: vec2<f32>) -> vec2<f32> {
    let t = min(x * x, vec2(49.0));
    return x / (1.0 + exp(min(-2.0 * x * (0.797445687 + t * (3.70817423e-2 + t * -3.65402587e-4)), vec2(80.0))));
}

fn swish(x: vec2<f32>) -> vec2<f32> {
    let t = min(x * x, vec2(30.0));
    let gelu = 1.59565628 + t * (7.29375629e-2 + t * (-2.49710815e-4 + t * (-6.11645114e-5 + t * 2.2383102e-6)));
    let other = select(vec2(1.0), 1.59576912 + t * 7.13548163e-2, args.activation == GELU_TANH);
    return x / (1.0 + exp(min(-x * select(other, gelu, args.activation == GELU), vec2(80.0))));
}

fn biases(column: u32) -> vec2<f32> { return vec2(columns_load(2u * column), columns_load(2u * column + 2u)); }

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let tiles = args.n / 4u;
    let wanted_row = block_index(at) / tiles * ROWS + at.thread / LANES;
    let row = min(wanted_row, args.m - 1u);
    let tile = block_index(at) % tiles;
    // A gated tile is two gates and their values.
    let first_column = select(4u * tile, tile / 16u * 64u + tile % 16u * 2u, KIND == GATE);
    let apart = select(2u, 32u, KIND == GATE);
    let lane = at.thread % LANES;
    let right = (first_column + vec4(0u, 1u, apart, apart + 1u)) * args.k;

    // The first two lanes each finish two columns.
    let column = first_column + lane % 2u * apart;
    let bias = biases(column);
#if KIND in 2
    let scales = vec2(columns_load(2u * column + 1u), columns_load(2u * column + 3u));
    let added = vec2(residual_load(row * args.n + column), residual_load(row * args.n + column + 1u));
    var total = vec2(moments_load(2u * row), moments_load(2u * row + 1u));
#else
    var total = vec2(0.0);
#endif

    var own = Partial();
    for (var k = 8u * lane; k < args.k; k += 3u * STEP) {
        own = with_packet(own, row * args.k, right, k);
        own = with_packet(own, row * args.k, right, k + STEP);
        own = with_packet(own, row * args.k, right, k + 2u * STEP);
    }
    lane_sums[at.thread] = own.sums;
    if KIND != CLOSE { lane_moments[at.thread] = own.moments; }
    workgroupBarrier();
    if wanted_row != row || lane >= 2u { return; }

    var sums = vec4(0.0);
    for (var other = 0u; other < LANES; other++) {
        sums += lane_sums[at.thread - lane + other];
        if KIND != CLOSE { total += lane_moments[at.thread - lane + other]; }
    }
    if KIND != CLOSE && first_column == 0u { moments_store(2u * row + lane, total[lane]); }
    let means = total / f32(select(args.k, args.n, KIND == CLOSE));
    let mean = select(0.0, means.x, args.is_raw != 0u && args.is_rms == 0u);
    let scale = select(1.0, inverseSqrt(max(means.y - mean * mean, 0.0) + args.epsilon), args.is_raw != 0u);
    var pair = select(sums.xy, sums.zw, lane == 1u);
#if KIND in 2
    pair += bias + (added - mean) * scale * scales;
#else
    pair = pair * scale + bias;
#endif
    if KIND == EXPAND { pair = quick_gelu(pair); }
#if KIND in 3
    pair = swish(pair) * (sums.zw * scale + biases(first_column + apart));
    if lane == 0u { y_store_packet(row * (args.n / 2u) + 2u * tile, array(pair.x, pair.y)); }
#else
    y_store_packet(row * args.n + column, array(pair.x, pair.y));
#endif
}
