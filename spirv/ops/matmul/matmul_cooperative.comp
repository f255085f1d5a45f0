#version 460
// C = A B^T (GEMM) in halves on Vulkan's cooperative matrices, with the epilogues of cuda/ops/matmul/matmul_mma.cu; or
// with a `group`, a search's group maxima. Every stored row starts on 16 bytes.
//
// A block takes a tile of ROWS x COLUMNS, and each subgroup of 32 takes 64 columns of it. The next SLICE bytes of k are
// fetched to registers while the current ones are multiplied from shared memory. A matrix's layout in registers is
// opaque, so sums leave through shared memory too, 16 rows at a time. Bound by the fetches, which take a quarter of the
// time.
//
//@ args a: &[T], b: &[T], c: &mut [any], bias: &[any], residual: &[any], row_terms: &[f32], column_scales: &[f32]
//@ args summary: &mut [f32], tiles: u32, m: u32, n: u32, k: u32, parts: u32, part_k: u32
//@ args a_strides: [usize; 2], b_strides: [usize; 2], c_strides: [usize; 2]
//@ args format: u32, has_bias: u32, has_residual: u32, has_row_scales: u32, has_column_scales: u32, activation: u32
//@ args norm: u32, planes: u32, plane_rows: u32, epsilon: f32, is_rms: u32, has_gate: u32, group: u32
//@ variant T = f16 bf16
//@ variant AT/BT = 0|1/0|1
//@ variant ROWS/COLUMNS/SLICE = 128/128|256/64 64/64/128
//@ threads 128
//@ threads 256 if COLUMNS = 256
//@ shared ROWS * SLICE + COLUMNS * SLICE + 16 * ROWS + 16 * COLUMNS
// The widest tile's sums need more room than its slice.
//@ shared 34816 if COLUMNS = 256

#include "../../include/matrices.glsl"

layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer A { uvec4 a[]; };
layout(binding = 1) readonly buffer B { uvec4 b[]; };
layout(binding = 2) writeonly buffer C { uvec4 c[]; };
layout(binding = 3) readonly buffer Bias { uint bias[]; };
layout(binding = 4) readonly buffer Residual { uvec4 residual[]; };
layout(binding = 5) readonly buffer RowTerms { float row_terms[]; };
layout(binding = 6) readonly buffer ColumnScales { float column_scales[]; };
layout(binding = 7) writeonly buffer Summary { float summary[]; };
layout(push_constant) uniform Args {
  uint a_offset, b_offset, c_offset, bias_offset, residual_offset, row_terms_offset, column_scales_offset;
  uint summary_offset, tiles, m, n, k, parts, part_k, a_batch, a_stride, b_batch, b_stride, c_batch, c_stride;
  uint format, has_bias, has_residual, has_row_scales, has_column_scales, activation, norm, planes, plane_rows;
  float epsilon;
  uint is_rms, has_gate, group;
} args;

#include "include/epilogue.glsl"

const uint DEPTH = SLICE / 2, BAND = 2048 / ROWS, WARPS_ACROSS = COLUMNS / 64;
const uint STRIPS = ROWS / 16 / (THREADS / 32 / WARPS_ACROSS), STAGED_PITCH = 64 / 4 + 1;

// How an operand's slice lies in shared memory, in chunks of eight halves.
struct Slice {
  bool transposed;
  // One chunk of padding a line clears the bank conflicts.
  uint across, pitch, start;
};
const uint A_ACROSS = (AT == 1 ? ROWS : DEPTH) / 8, B_ACROSS = (BT == 1 ? COLUMNS : DEPTH) / 8;
const uint A_COPIES = ROWS * DEPTH / 8 / THREADS, B_COPIES = COLUMNS * DEPTH / 8 / THREADS;
const Slice OF_A = Slice(AT == 1, A_ACROSS, A_ACROSS + 1, 0);
const Slice OF_B = Slice(BT == 1, B_ACROSS, B_ACROSS + 1, ROWS * (DEPTH / 8 + 1));
const int A_ORDER = AT == 1 ? BY_COLUMNS : BY_ROWS, B_ORDER = BT == 1 ? BY_ROWS : BY_COLUMNS;
shared uvec4 slices[SHARED_BYTES / 16];

// The stored line of one of this thread's chunks, and its first element along that line.
uvec2 own_chunk(Slice slice, uint copy) {
  const uint thread = gl_LocalInvocationIndex;
  uint line = thread / slice.across;
  // Eight lanes store at once, and two short lines lie in different banks only if they are four apart.
  if (slice.across == 4) line = line / 8 * 8 + line % 2 * 4 + line / 2 % 4;
  return uvec2(line + copy * (THREADS / slice.across), thread % slice.across * 8);
}

// Where a chunk lies in its operand. The index is clamped, so that no branch keeps the loads from overlapping.
uint source(Slice slice, uint copy, uint start, uint stride, uint first_row, uint rows, uint first_k) {
  const uvec2 own = own_chunk(slice, copy);
  const uvec2 at = min(uvec2(first_row, first_k) + (slice.transposed ? own.yx : own), uvec2(rows, args.k) - 1);
  return start / 8 + (slice.transposed ? at.y * (stride / 8) + at.x / 8 : at.x * (stride / 8) + at.y / 8);
}

// Only what lies past k must be zero; rows past an edge reach only results that are not stored.
uvec4 within_k(Slice slice, uint copy, uint first_k, uvec4 chunk) {
  const int left = int(args.k - first_k - own_chunk(slice, copy)[slice.transposed ? 0 : 1]);
  const ivec4 halves = slice.transposed ? ivec4(left > 0 ? 2 : 0) : left - ivec4(0, 2, 4, 6);
  return chunk & mix(mix(uvec4(0), uvec4(0xffff), equal(halves, ivec4(1))), uvec4(~0u), greaterThan(halves, ivec4(1)));
}

void keep(Slice slice, uint copy, uvec4 chunk) {
  const uvec2 own = own_chunk(slice, copy);
  slices[slice.start + own.x * slice.pitch + own.y / 8] = chunk;
}

uint fragment(Slice slice, uint row, uint k) {
  return slice.start + (slice.transposed ? k * slice.pitch + row / 8 : row * slice.pitch + k / 8);
}

void main() {
  const uint block = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x, lane = gl_SubgroupInvocationID;
  if (block >= args.tiles) return;
  const uint m_tiles = (args.m + ROWS - 1) / ROWS, n_tiles = (args.n + COLUMNS - 1) / COLUMNS;
  const uint matrix = block / (m_tiles * n_tiles), in_matrix = block % (m_tiles * n_tiles), batch = matrix / args.parts;
  const uint band = in_matrix / n_tiles / BAND * BAND, in_band = in_matrix - band * n_tiles;
  const uint height = min(BAND, m_tiles - band);
  const uint first_row = (band + in_band % height) * ROWS, first_column = in_band / height * COLUMNS;
  const uint row = gl_SubgroupID / WARPS_ACROSS * STRIPS * 16, column = gl_SubgroupID % WARPS_ACROSS * 64;
  const uint start_k = matrix % args.parts * args.part_k, end_k = min(start_k + args.part_k, args.k);
  const uint a_start = args.a_offset + batch * args.a_batch, b_start = args.b_offset + batch * args.b_batch;

  // Matrices are named one by one: as an array, they run several times slower on NVIDIA's driver.
#define FOUR(apply, i) apply(i, 0) apply(i, 1) apply(i, 2) apply(i, 3)
#define DECLARE(i, j) Sums sums##i##j = Sums(0);
  FOUR(DECLARE, 0) FOUR(DECLARE, 1) FOUR(DECLARE, 2) FOUR(DECLARE, 3)
  Left left, held0, held1, held2, held3;
  Right right0, right1, right2, right3, last0, last1, last2, last3;
  uvec4 from_a[A_COPIES], from_b[B_COPIES];
#define FETCH(first_k) { \
    EACH(A_COPIES) from_a[i] = a[source(OF_A, i, a_start, args.a_stride, first_row, args.m, first_k)]; \
    EACH(B_COPIES) from_b[i] = b[source(OF_B, i, b_start, args.b_stride, first_column, args.n, first_k)]; }
#define MASK(first_k) [[dont_flatten]] if (first_k + DEPTH > args.k) { \
    EACH(A_COPIES) from_a[i] = within_k(OF_A, i, first_k, from_a[i]); \
    EACH(B_COPIES) from_b[i] = within_k(OF_B, i, first_k, from_b[i]); }
#define KEEP EACH(A_COPIES) keep(OF_A, i, from_a[i]); EACH(B_COPIES) keep(OF_B, i, from_b[i]);
#define LOAD_LEFT(to, i, k) \
    if (i < STRIPS) coopMatLoad(to, slices, fragment(OF_A, row + 16 * i, k), OF_A.pitch, A_ORDER);
#define LOAD_RIGHT(to, j, k) coopMatLoad(to##j, slices, fragment(OF_B, column + 16 * j, k), OF_B.pitch, B_ORDER);
#define LOAD_RIGHTS(to, k) { LOAD_RIGHT(to, 0, k) LOAD_RIGHT(to, 1, k) LOAD_RIGHT(to, 2, k) LOAD_RIGHT(to, 3, k) }
#define ADD(i, j, left, rights) sums##i##j = coopMatMulAdd(left, rights##j, sums##i##j);
#define MULTIPLY(i, left, rights) \
    if (i < STRIPS) { ADD(i, 0, left, rights) ADD(i, 1, left, rights) ADD(i, 2, left, rights) ADD(i, 3, left, rights) }
#define STEP(k, i) LOAD_LEFT(left, i, k) MULTIPLY(i, left, right)
#define HOLD(k, i) LOAD_LEFT(held##i, i, k)
  FETCH(start_k)
  MASK(start_k)
  KEEP
  barrier();
  FETCH(start_k + DEPTH)
  LOAD_RIGHTS(right, 0)
  // A slice's last step is multiplied from registers, so that the tensor cores work while the next slice is stored.
  for (uint next_k = start_k + DEPTH; next_k < end_k + DEPTH; next_k += DEPTH) {
    [[unroll]] for (uint k = 0; k < DEPTH - 16; k += 16) {
      if (k > 0) LOAD_RIGHTS(right, k)
      FOUR(STEP, k)
    }
    LOAD_RIGHTS(last, DEPTH - 16)
    FOUR(HOLD, DEPTH - 16)
    MULTIPLY(0, held0, last)
    MASK(next_k)
    barrier();
    KEEP
    // The branch also keeps the driver from putting these loads off until they are needed.
    [[dont_flatten]] if (next_k + DEPTH < end_k) FETCH(next_k + DEPTH)
    MULTIPLY(1, held1, last)
    barrier();
    LOAD_RIGHTS(right, 0)
    MULTIPLY(2, held2, last)
    MULTIPLY(3, held3, last)
  }

  const uint staged = gl_SubgroupID * 16 * STAGED_PITCH, own_column = first_column + column + lane % 8 * 8;
  [[dont_flatten]] if (args.group == 64 && args.has_bias + args.has_column_scales == 0 &&
                       first_column + COLUMNS <= args.n) {
    // With no bias or scales, a strip's four matrices are reduced to their elementwise maximum in registers.
#define FOLD(i, j) best[at] = larger(best[at], sums##i##j[at]);
#define STAGE_BEST(unused, i) if (i < STRIPS) { \
      Sums best = Sums(NEGATIVE_INFINITY); \
      [[unroll]] for (uint at = 0; at < best.length(); at++) { FOLD(i, 0) FOLD(i, 1) FOLD(i, 2) FOLD(i, 3) } \
      coopMatStore(best, slices, staged + 4 * i, STAGED_PITCH, BY_ROWS); }
    barrier();
    FOUR(STAGE_BEST, 0)
    subgroupBarrier();
    for (uint own = lane; own < 16 * STRIPS && first_row + row + own < args.m; own += 32) {
      vec4 best = vec4(NEGATIVE_INFINITY);
      EACH(4) best = max(best, uintBitsToFloat(slices[staged + own % 16 * STAGED_PITCH + own / 16 * 4 + i]));
      const uint place = (first_row + row + own) * args.c_stride + (first_column + column) / 64;
      summary[args.summary_offset + place] = max(max(best.x, best.y), max(best.z, best.w));
    }
    return;
  }
  const bool has_steps = args.has_bias + args.has_column_scales + args.has_residual + args.activation != 0;
  find_column_terms(own_column);
  const vec2 upper_terms = find_row_terms(first_row + row + lane);
  const vec2 lower_terms = STRIPS > 2 ? find_row_terms(first_row + row + 32 + lane) : upper_terms;
  barrier();
  if (first_column + column >= args.n) return;
  [[dont_unroll]] for (uint strip = 0; strip < STRIPS; strip++) {
    const uint own_row = first_row + row + 16 * strip + lane / 8;
    uvec4 fetched[4] = uvec4[](uvec4(0), uvec4(0), uvec4(0), uvec4(0));
    [[dont_flatten]] if (args.has_residual != 0) {
      EACH(4) fetched[i] = fetch_residual(place_in_c(matrix, own_row + 4 * i, own_column));
    }
#define STAGE_SUMS(i, j) coopMatStore(sums##i##j, slices, staged + 4 * j, STAGED_PITCH, BY_ROWS);
#define STAGE_STRIP(i) [[dont_flatten]] if (i < STRIPS && strip == i) { FOUR(STAGE_SUMS, i) }
    subgroupBarrier();
    STAGE_STRIP(0) STAGE_STRIP(1) STAGE_STRIP(2) STAGE_STRIP(3)
    subgroupBarrier();
    Run runs[4];
    EACH(4) {
      const uint from = staged + (4 * i + lane / 8) * STAGED_PITCH + lane % 8 * 2;
      runs[i] = Run(uintBitsToFloat(slices[from]), uintBitsToFloat(slices[from + 1]));
    }
    [[dont_flatten]] if (args.group != 0) {
      EACH(4) store_maxima(own_row + 4 * i, own_column, runs[i]);
      continue;
    }
    [[dont_flatten]] if (has_steps) {
      vec2 terms[4];
      EACH(4) terms[i] = subgroupShuffle(strip < 2 ? upper_terms : lower_terms, strip % 2 * 16 + 4 * i + lane / 8);
      [[dont_flatten]] if (args.norm == CLOSES) close_runs(own_row, own_column, runs, terms, fetched);
      else finish_runs(matrix, own_row, own_column, runs, terms, fetched);
    }
    store_runs(matrix, own_row, own_column, runs);
  }
}
