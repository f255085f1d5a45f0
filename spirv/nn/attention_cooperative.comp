#version 460
// FlashAttention-2 on Vulkan's cooperative matrices, with the arguments and result of cuda/nn/attention_mma.cu.
//
// A block takes one head of 64 queries, and each of its four subgroups 16 of them. A matrix's layout in registers is
// opaque, so scores go through shared memory, where two lanes run each row's online softmax. Bound by that traffic.
//
//@ args qkv: &[T], tiles: &[u32], bias: &[f32], y: &mut [T]
//@ args count: u32, heads: u32, kv_heads: u32, before: i32, after: i32, scale: f32, has_bias: u32
//@ variant T = f16 bf16
//@ variant SIZE = 32 64 128
//@ threads 128

#include "../include/matrices.glsl"

layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer Qkv { uvec4 qkv[]; };
layout(binding = 1) readonly buffer Tiles { uint tiles[]; };
layout(binding = 2) readonly buffer Bias { float bias[]; };
layout(binding = 3) writeonly buffer Y { uvec4 y[]; };
layout(push_constant) uniform Args {
  uint qkv_offset, tiles_offset, bias_offset, y_offset, count, heads, kv_heads;
  int before, after;
  float scale;
  uint has_bias;
} args;

const uint QUERIES = 64, KEYS = 32, CHUNKS = SIZE / 8, COPIES = KEYS * CHUNKS / THREADS;
// In chunks of 16 bytes, with one of padding against bank conflicts.
const uint PITCH = CHUNKS + 1, STAGED_PITCH = KEYS / 4 + 1;
const int REACH = 128;
const float LOWEST = -3.4028234e38;

shared uvec4 keys[KEYS * PITCH], values[KEYS * PITCH];
// A row holds in turn a query, its scores, its weights and their fade, and its results.
shared uvec4 staged[QUERIES * STAGED_PITCH];

// Matrices are named one by one: as an array, they run several times slower on NVIDIA's driver.
#if SIZE == 32
#define PARTS(apply) apply(0) apply(1)
#elif SIZE == 64
#define PARTS(apply) apply(0) apply(1) apply(2) apply(3)
#else
#define PARTS(apply) apply(0) apply(1) apply(2) apply(3) apply(4) apply(5) apply(6) apply(7)
#endif

vec4 distance_bias(uint head, ivec4 distances) {
  const uvec4 at = args.bias_offset + head * (2 * REACH + 1) + clamp(distances, -REACH, REACH) + REACH;
  return vec4(bias[at.x], bias[at.y], bias[at.z], bias[at.w]);
}

void main() {
  const uint block = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x, head = block % args.heads;
  if (block / args.heads >= args.count) return;
  const uint span = args.tiles_offset + block / args.heads * 3, start = tiles[span], len = tiles[span + 1],
             first_query = tiles[span + 2];
  if (len == 0) return;
  const uint width = args.heads * CHUNKS, stride = width + 2 * args.kv_heads * CHUNKS;
  const uint corner = args.qkv_offset / 8 + start * stride;
  const uint key_column = width + head / (args.heads / args.kv_heads) * CHUNKS;
  const uint value_column = key_column + args.kv_heads * CHUNKS;
  const uint begin = max(int(first_query) - args.before, 0), end = min(first_query + QUERIES + args.after, len);
  const uint rows = gl_SubgroupID * 16 * STAGED_PITCH, row = gl_SubgroupID * 16 + gl_SubgroupInvocationID % 16;
  const uint side = gl_SubgroupInvocationID / 16, own = row * STAGED_PITCH, query = first_query + row;

  // A token past the sequence's end reads the last row instead, and is masked.
#define LINE(i) (i * (THREADS / CHUNKS) + gl_LocalInvocationIndex / CHUNKS)
#define SOURCE(token) (corner + min(token, len - 1) * stride + gl_LocalInvocationIndex % CHUNKS)
#define FETCH(first) EACH(COPIES) { \
    next_keys[i] = qkv[SOURCE(first + LINE(i)) + key_column]; \
    next_values[i] = qkv[SOURCE(first + LINE(i)) + value_column]; \
  }
  uvec4 next_keys[COPIES], next_values[COPIES];
  FETCH(begin)
  // A staged row holds eight chunks, so a wide head's queries pass through it in two halves.
  const uint chunk = gl_LocalInvocationIndex % CHUNKS;
#define DECLARE(p) \
  if (p % 4 == 0) { \
    if (p > 0) barrier(); \
    if (chunk / 8 == p / 4) { \
      EACH(2 * COPIES) staged[LINE(i) * STAGED_PITCH + chunk % 8] = \
          qkv[SOURCE(first_query + LINE(i)) + head * CHUNKS]; \
    } \
    barrier(); \
  } \
  Left query##p; \
  coopMatLoad(query##p, staged, rows + p % 4 * 2, STAGED_PITCH, BY_ROWS); \
  Sums sums##p = Sums(0);
  PARTS(DECLARE)

  float highest = LOWEST, total = 0;
  for (uint first = begin; first < end; first += KEYS) {
    barrier();
    EACH(COPIES) {
      const uint at = LINE(i) * PITCH + gl_LocalInvocationIndex % CHUNKS;
      keys[at] = next_keys[i], values[at] = next_values[i];
    }
    barrier();
    [[dont_flatten]] if (first + KEYS < end) {
      FETCH(first + KEYS)
    }

    Right right;
    Sums near = Sums(0), far = Sums(0);
#define SCORE(p) \
    coopMatLoad(right, keys, 2 * p, PITCH, BY_COLUMNS); near = coopMatMulAdd(query##p, right, near); \
    coopMatLoad(right, keys, 16 * PITCH + 2 * p, PITCH, BY_COLUMNS); far = coopMatMulAdd(query##p, right, far);
    PARTS(SCORE)
    coopMatStore(near, staged, rows, STAGED_PITCH, BY_ROWS);
    coopMatStore(far, staged, rows + 4, STAGED_PITCH, BY_ROWS);
    subgroupBarrier();

    vec4 scores[4], tops = vec4(highest);
    EACH(4) {
      const ivec4 key = int(first + 16 * side + 4 * i) + ivec4(0, 1, 2, 3);
      scores[i] = uintBitsToFloat(staged[own + 4 * side + i]) * args.scale;
      [[dont_flatten]] if (args.has_bias != 0) scores[i] += distance_bias(head, key - int(query));
      // A masked key has weight 1 until the query meets a visible key, whose `fade` of 0 then erases it.
      const ivec4 nearest_seen = min(max(key, int(query) - args.before), min(int(query) + args.after, int(len) - 1));
      scores[i] = mix(vec4(LOWEST), scores[i], equal(key, nearest_seen));
      tops = max(tops, scores[i]);
    }
    float top = max(max(tops.x, tops.y), max(tops.z, tops.w));
    top = max(top, subgroupShuffleXor(top, 16));
    const float fade = exp2(highest - top);
    EACH(4) scores[i] = exp2(scores[i] - top);
    highest = top, total = total * fade + dot(scores[0] + scores[1] + scores[2] + scores[3], vec4(1));
    subgroupBarrier();
    EACH(2) staged[own + 2 * side + i] = pack_chunk(scores[2 * i], scores[2 * i + 1], FORMAT),
            staged[own + 4 + 2 * side + i] = uvec4(floatBitsToUint(fade));
    subgroupBarrier();

    Left near_weights, far_weights;
    Sums fades;
    coopMatLoad(near_weights, staged, rows, STAGED_PITCH, BY_ROWS);
    coopMatLoad(far_weights, staged, rows + 2, STAGED_PITCH, BY_ROWS);
    coopMatLoad(fades, staged, rows + 4, STAGED_PITCH, BY_ROWS);
#define WEIGH(p) \
    coopMatLoad(right, values, 2 * p, PITCH, BY_ROWS); \
    sums##p = coopMatMulAdd(near_weights, right, sums##p * fades); \
    coopMatLoad(right, values, 16 * PITCH + 2 * p, PITCH, BY_ROWS); \
    sums##p = coopMatMulAdd(far_weights, right, sums##p);
    PARTS(WEIGH)
  }

  const float share = 1 / (total + subgroupShuffleXor(total, 16));
  const uint place = args.y_offset / 8 + (start + query) * width + head * CHUNKS + side;
#define STORE(p) \
  subgroupBarrier(); \
  coopMatStore(sums##p, staged, rows, STAGED_PITCH, BY_ROWS); \
  subgroupBarrier(); \
  if (query < len) y[place + 2 * p] = pack_chunk(uintBitsToFloat(staged[own + 2 * side]) * share, \
                                                 uintBitsToFloat(staged[own + 2 * side + 1]) * share, FORMAT);
  PARTS(STORE)
}
