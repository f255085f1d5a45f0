// C = A B^T, or C += A B^T, without tensor cores (a SIMT GEMM). A team of ACROSS x ACROSS threads takes a tile, and a
// thread SIDE x SIDE of it. Bound by arithmetic.
//
// The twin of cuda/ops/matmul/matmul_tiled.cu, which has the details. The planner counts this kernel's loop iterations,
// for devices with a loop budget: keep `iterations_per_k` in src/ops/matmul/tiled.rs in step with it.

#include "../../lib/numbers.wgsl"

const TILE = ACROSS * SIDE;
const TEAM = ACROSS * ACROSS;
const TEAMS = THREADS / TEAM;
const DEPTH = 8u;
const LOADS = TILE * DEPTH / TEAM;
#if SMALL_SHARED_MEMORY
#if I in c64
// There is no room for the padding that spreads a slice over the banks.
const PITCH = TILE;
#else
const PITCH = TILE + 4u;
#endif
#else
const PITCH = TILE + 4u;
#endif

var<workgroup> a_slice: array<I, TEAMS * DEPTH * PITCH>;
var<workgroup> b_slice: array<I, TEAMS * DEPTH * PITCH>;

// The row and depth of a thread's load `j`. Threads run along the axis that is denser in memory.
fn load_place(thread: u32, j: u32, along_k: bool) -> vec2<u32> {
    let i = j * TEAM + thread % TEAM;
    return select(vec2(i % TILE, i / TILE), vec2(i / DEPTH, i % DEPTH), along_k);
}

// A thread's rows, and its columns, come in fours that lie 64 apart.
fn spread(i: u32) -> u32 { return i / 4u * 64u + i % 4u; }

fn store_pair(at: u32, first: O, second: O, has_second: bool) {
#if O in f16 bf16
    // A whole word needs no merging with its neighbour.
    if has_second && (args.c_offset + at) % 2u == 0u {
#if O in f16
        atomicStore(&c[(args.c_offset + at) / 2u], f16_to_bits(first) | (f16_to_bits(second) << 16u));
#else
        atomicStore(&c[(args.c_offset + at) / 2u], bf16_to_bits(first) | (bf16_to_bits(second) << 16u));
#endif
        return;
    }
#endif
    store_one(at, first);
    if has_second { store_one(at + 1u, second); }
}

fn store_one(at: u32, value: O) {
    if args.accumulate != 0u { c_store(at, c_load(at) + value); } else { c_store(at, value); }
}

// `corner` is the batch, row and column of the thread's first result.
fn store_row(corner: vec3<u32>, i: u32, sums: array<I, SIDE>) {
    let row = corner.y + spread(i);
    for (var j = 0u; j < SIDE; j += 2u) {
        let column = corner.z + spread(j);
        if row < args.m && column < args.n {
            store_pair(corner.x * args.c_strides_0 + row * args.c_strides_1 + column, sums[j], sums[j + 1u],
                column + 1u < args.n);
        }
    }
}

@compute @workgroup_size(THREADS)
fn main(at: Position) {
    let m_tiles = (args.m + TILE - 1u) / TILE;
    let n_tiles = (args.n + TILE - 1u) / TILE;
    if block_index(at) * TEAMS / n_tiles / m_tiles >= args.batches { return; }
    let team = select(0u, at.thread / TEAM, TEAMS > 1u);
    let tile = block_index(at) * TEAMS + team;
    // A team with no tile still keeps to the barriers.
    let batch = min(tile / n_tiles / m_tiles, args.batches - 1u);
    let first_row = tile / n_tiles % m_tiles * TILE;
    let first_column = tile % n_tiles * TILE;
    let row = at.thread % TEAM / ACROSS * 4u;
    let column = at.thread % ACROSS * 4u;
    let own = team * DEPTH * PITCH;

    var sums: array<array<I, SIDE>, SIDE>;
    for (var first_k = 0u; first_k < args.k; first_k += DEPTH) {
        for (var j = 0u; j < LOADS; j++) {
            let in_a = load_place(at.thread, j, args.a_strides_2 <= args.a_strides_1);
            let in_b = load_place(at.thread, j, args.b_strides_2 <= args.b_strides_1);
            var from_a = I();
            var from_b = I();
            if first_row + in_a.x < args.m && first_k + in_a.y < args.k {
                from_a = a_load(batch * args.a_strides_0 + (first_row + in_a.x) * args.a_strides_1
                    + (first_k + in_a.y) * args.a_strides_2);
            }
            if first_column + in_b.x < args.n && first_k + in_b.y < args.k {
                from_b = b_load(batch * args.b_strides_0 + (first_column + in_b.x) * args.b_strides_1
                    + (first_k + in_b.y) * args.b_strides_2);
            }
            a_slice[own + in_a.y * PITCH + in_a.x] = from_a;
            b_slice[own + in_b.y * PITCH + in_b.x] = from_b;
        }
        workgroupBarrier();
        for (var depth = 0u; depth < DEPTH; depth++) {
            var from_b: array<I, SIDE>;
            for (var j = 0u; j < SIDE; j++) { from_b[j] = b_slice[own + depth * PITCH + column + spread(j)]; }
            for (var i = 0u; i < SIDE; i++) {
                let from_a = a_slice[own + depth * PITCH + row + spread(i)];
                for (var j = 0u; j < SIDE; j++) { sums[i][j] = multiply_add(from_a, from_b[j], sums[i][j]); }
            }
        }
        workgroupBarrier();
    }

    if batch != tile / n_tiles / m_tiles { return; }
    // Unrolled by hand: a loop that the compiler left rolled would move the sums out of registers.
    let corner = vec3(batch, first_row + row, first_column + column);
    store_row(corner, 0u, sums[0]);
    store_row(corner, 1u, sums[1]);
    store_row(corner, 2u, sums[2]);
    store_row(corner, 3u, sums[3]);
#if SIDE in 8
    store_row(corner, 4u, sums[4]);
    store_row(corner, 5u, sums[5]);
    store_row(corner, 6u, sums[6]);
    store_row(corner, 7u, sums[7]);
#endif
}
