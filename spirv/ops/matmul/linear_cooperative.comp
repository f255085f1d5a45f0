#version 460
// A linear layer for a few tokens, y = epilogue(x weight^T), on Vulkan's cooperative matrices.
// cuda/ops/matmul/linear_few.cu describes the arguments.
//
// A block takes 16 rows of 16 columns. Its 16 subgroups share out k, a cache line of each row at a time,
// and then each finishes one row. Operands pass through shared memory, because a matrix loads from a
// buffer in small pieces. Bound by latency.
//
//@ args x: &[T], weight: &[T], columns: &[T], residual: &[T], moments: &mut [f32], y: &mut [T]
//@ args m: u32, n: u32, k: u32, is_raw: u32, epsilon: f32, is_rms: u32, activation: u32
//@ variant T = f16 bf16
//@ variant KIND = 0 1 2 3
//@ threads 512
//@ shared 38912

#include "../../include/matrices.glsl"
#include "include/activation.glsl"

layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer X { uvec4 x[]; };
layout(binding = 1) readonly buffer Weight { uvec4 weight[]; };
layout(binding = 2) readonly buffer Columns { uvec2 columns[]; };
layout(binding = 3) readonly buffer Residual { uint residual[]; };
layout(binding = 4) buffer Moments { vec2 moments[]; };
layout(binding = 5) writeonly buffer Y { uint y[]; };
layout(push_constant) uniform Args {
  uint x_offset, weight_offset, columns_offset, residual_offset, moments_offset, y_offset, m, n, k, is_raw;
  float epsilon;
  uint is_rms, activation;
} args;

// A line and a pitch count chunks of 16 bytes, with one of padding against bank conflicts.
const uint EXPAND = 1, CLOSE = 2, GATE = 3, SIDE = 16, PAIRS = SIDE / 2, LINE = 8, PITCH = LINE + 1;

// A subgroup's part holds in turn its x, its weights and its sums.
shared uvec4 staged[SIDE * SIDE * PITCH];
shared vec2 row_moments[SIDE * SIDE];

#define STEPS(apply) apply(0) apply(1) apply(2) apply(3)

vec2 moments_of(uvec4 chunk) {
  vec2 total = vec2(0);
  EACH(4) {
    const vec2 pair = unpack_halves(chunk[i], FORMAT);
    total += vec2(pair.x + pair.y, dot(pair, pair));
  }
  return total;
}

// A gated tile is eight gates and their values.
uint column_at(uint tile, uint i) {
  return KIND == GATE ? tile / 4 * 64 + tile % 4 * 8 + i / 8 * 32 + i % 8 : tile * SIDE + i;
}

void main() {
  const uint block = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x, tiles = (args.n + SIDE - 1) / SIDE;
  const uint first_row = block / tiles * SIDE, tile = block % tiles, lane = gl_SubgroupInvocationID;
  if (first_row >= args.m) return;
  const uint row = min(first_row + gl_SubgroupID, args.m - 1);
  const uint column = min(column_at(tile, lane % PAIRS * 2), args.n - 2);
  const uvec2 own = columns[args.columns_offset / 4 + column / 2];
  const uint added = KIND == CLOSE ? residual[(args.residual_offset + row * args.n + column) / 2] : 0;
  vec2 total = KIND == CLOSE ? moments[args.moments_offset / 2 + row] : vec2(0);

  const uint chunks = args.k / 8, part = gl_SubgroupID * SIDE * PITCH;
  Sums sums = Sums(0);
  vec2 seen[4] = vec2[](vec2(0), vec2(0), vec2(0), vec2(0));
  for (uint first = gl_SubgroupID * LINE; first < chunks; first += SIDE * LINE) {
    // Past k it loads the last chunk and counts none of it, so that no branch keeps the loads from overlapping.
    const uint at = min(first + lane % LINE, chunks - 1), counted = first + lane % LINE < chunks ? ~0u : 0;
    uvec4 from_x[4], from_weight[4];
    EACH(4) from_weight[i] =
        weight[args.weight_offset / 8 + min(column_at(tile, 4 * i + lane / LINE), args.n - 1) * chunks + at];
    EACH(4) from_x[i] = x[args.x_offset / 8 + min(first_row + 4 * i + lane / LINE, args.m - 1) * chunks + at] & counted;
#define STAGE(held) \
    subgroupBarrier(); \
    EACH(4) staged[part + (4 * i + lane / LINE) * PITCH + lane % LINE] = held[i]; \
    subgroupBarrier();
#define LOAD(s) Left left##s; coopMatLoad(left##s, staged, part + 2 * s, PITCH, BY_ROWS);
#define MULTIPLY(s) \
    Right right##s; coopMatLoad(right##s, staged, part + 2 * s, PITCH, BY_COLUMNS); \
    sums = coopMatMulAdd(left##s, right##s, sums);
    STAGE(from_x)
    STEPS(LOAD)
    if (KIND != CLOSE) EACH(4) seen[i] += moments_of(from_x[i]);
    STAGE(from_weight)
    STEPS(MULTIPLY)
  }
  subgroupBarrier();
  coopMatStore(sums, staged, part, PITCH, BY_ROWS);
  if (KIND != CLOSE) EACH(4) {
    [[unroll]] for (uint distance = 1; distance < LINE; distance *= 2) seen[i] += subgroupShuffleXor(seen[i], distance);
    if (lane % LINE == 0) row_moments[(4 * i + lane / LINE) * SIDE + gl_SubgroupID] = seen[i];
  }
  barrier();

  // Four lanes share each pair of columns.
  vec2 pair = vec2(0);
  EACH(4) {
    const uint other = 4 * i + lane / PAIRS;
    const vec4 four = uintBitsToFloat(staged[(other * SIDE + gl_SubgroupID) * PITCH + lane % PAIRS / 2]);
    pair += lane % 2 == 0 ? four.xy : four.zw;
    if (KIND != CLOSE) total += row_moments[gl_SubgroupID * SIDE + other];
  }
  EACH(2) {
    pair += subgroupShuffleXor(pair, PAIRS << i);
    if (KIND != CLOSE) total += subgroupShuffleXor(total, PAIRS << i);
  }
  if (lane >= PAIRS || first_row + gl_SubgroupID != row || column_at(tile, 2 * lane) != column) return;
  if (KIND != CLOSE && column == 0) moments[args.moments_offset / 2 + row] = total;
  const vec2 means = total / (KIND == CLOSE ? args.n : args.k);
  const float mean = args.is_raw != 0 && args.is_rms == 0 ? means.x : 0;
  const float scale = args.is_raw != 0 ? inversesqrt(max(means.y - mean * mean, 0) + args.epsilon) : 1;
  const vec4 both = vec4(unpack_halves(own.x, FORMAT), unpack_halves(own.y, FORMAT));
  pair = both.xz + (KIND == CLOSE ? pair + (unpack_halves(added, FORMAT) - mean) * scale * both.yw : pair * scale);
  if (KIND == EXPAND) pair = quick_gelu(pair.xyxy).xy;
  if (KIND == GATE) pair = swish(pair.xyxy, args.activation).xy * subgroupShuffleXor(pair, 4);
  const uint place = KIND == GATE ? row * (args.n / 2) + 8 * tile + 2 * lane : row * args.n + column;
  if (KIND != GATE || lane < 4) y[(args.y_offset + place) / 2] = pack_halves(pair, FORMAT);
}
