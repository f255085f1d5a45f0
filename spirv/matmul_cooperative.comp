#version 460
// C = activation(A B^T + bias) + residual in f16, on Vulkan's cooperative matrices: [batch, m, k] by
// [batch, n, k]. With AT or BT, that operand is stored [batch, k, m] or [batch, k, n]. With `wide`, C
// is f32. Every stored row starts on 16 bytes, and C's are written in whole chunks of eight.
//
// Four subgroups of 32 each compute a quarter of a square tile. The next slice of k is fetched to
// registers while the current one is multiplied from shared memory. Bound by shared memory.
//
//@ args a: &[f16], b: &[f16], bias: &[f16], residual: &[f16], c: &mut [any], batches: u32, m: u32, n: u32, k: u32
//@ args wide: u32, has_bias: u32, activation: u32, has_residual: u32
//@ args a_strides: [usize; 2], b_strides: [usize; 2], c_strides: [usize; 2]
//@ variant AT = 0 1
//@ variant BT = 0 1
//@ variant TILE = 128 64
//@ threads 128

#extension GL_EXT_control_flow_attributes : require
#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require
#extension GL_KHR_cooperative_matrix : require
#extension GL_KHR_memory_scope_semantics : require
#extension GL_KHR_shader_subgroup_basic : require

layout(local_size_x = THREADS) in;
layout(binding = 0) readonly buffer A { uvec4 a[]; };
layout(binding = 1) readonly buffer B { uvec4 b[]; };
layout(binding = 2) readonly buffer Bias { uvec4 bias[]; };
layout(binding = 3) readonly buffer Residual { uvec4 residual[]; };
layout(binding = 4) writeonly buffer C { uvec4 c[]; };
layout(push_constant) uniform Args {
  uint a_offset, b_offset, bias_offset, residual_offset, c_offset, batches, m, n, k, wide, has_bias, activation, has_residual;
  uint a_batch, a_stride, b_batch, b_stride, c_batch, c_stride;
} args;

const uint DEPTH = 32, QUARTER = TILE / 2, FRAGMENTS = QUARTER / 16, COPIES = TILE * DEPTH / 8 / THREADS, BAND = 16;
const uint RELU = 1, SIGMOID = 2, TANH = 3, GELU = 4;
// In chunks of eight halves. One chunk of padding a line clears the bank conflicts.
const uint SLICE = TILE * (DEPTH / 8 + 1);
shared uvec4 slices[4 * SLICE];

uint across(bool transposed) { return (transposed ? TILE : DEPTH) / 8; }

// The stored line of one of this thread's chunks, and its first element along that line.
uvec2 own_chunk(bool transposed, uint copy) {
  const uint chunk = gl_LocalInvocationIndex + copy * THREADS;
  return uvec2(chunk / across(transposed), chunk % across(transposed) * 8);
}

// Past an edge it is a chunk at the edge, so that no branch holds the loads apart.
uint source(bool transposed, uint copy, uint start, uint stride, uint first_row, uint rows, uint first_k) {
  const uvec2 at = min(uvec2(first_row, first_k) + (transposed ? own_chunk(true, copy).yx : own_chunk(false, copy)), uvec2(rows, args.k) - 1);
  return (start + (transposed ? at.y * stride + at.x : at.x * stride + at.y)) / 8;
}

// Only what lies past k must be zero; rows past an edge reach only results that are not stored.
void keep(bool transposed, uint copy, uint slice, uint first_k, uvec4 chunk) {
  const uvec2 own = own_chunk(transposed, copy);
  if (first_k + DEPTH > args.k) {
    const int left = int(args.k - first_k - (transposed ? own.x : own.y));
    const ivec4 halves = transposed ? ivec4(left > 0 ? 2 : 0) : left - ivec4(0, 2, 4, 6);
    chunk &= mix(mix(uvec4(0), uvec4(0xffff), equal(halves, ivec4(1))), uvec4(~0u), greaterThan(halves, ivec4(1)));
  }
  slices[slice * SLICE + own.x * (across(transposed) + 1) + own.y / 8] = chunk;
}

uint fragment(bool transposed, uint slice, uint row, uint k) {
  return slice * SLICE + (transposed ? k * (across(true) + 1) + row / 8 : row * (across(false) + 1) + k / 8);
}

vec4 unpack(uvec2 words) { return vec4(unpackHalf2x16(words.x), unpackHalf2x16(words.y)); }
uvec2 pack(vec4 values) { return uvec2(packFloat2x16(f16vec2(values.xy)), packFloat2x16(f16vec2(values.zw))); }
vec4 logistic(vec4 x) { return 1 / (1 + exp(-x)); }

// As cuda/include/activation.cuh has them.
vec4 activate(vec4 x) {
  if (args.activation == RELU) return mix(x, vec4(0), lessThan(x, vec4(0)));
  if (args.activation == SIGMOID) return logistic(x);
  if (args.activation == TANH) return 2 * logistic(2 * x) - 1;
  if (args.activation != GELU) return x;
  const vec4 t = min(x * x, 30);
  return x * logistic(x * (1.59565628 + t * (7.29375629e-2 + t * (-2.49710815e-4 + t * (-6.11645114e-5 + t * 2.2383102e-6)))));
}

void store_chunk(uint staged, uint batch, uint row, uint column) {
  if (row >= args.m || column >= args.n) return;
  vec4 low = uintBitsToFloat(slices[staged]), high = uintBitsToFloat(slices[staged + 1]);
  if (args.has_bias != 0) {
    const uvec4 chunk = bias[(args.bias_offset + column) / 8];
    low += unpack(chunk.xy), high += unpack(chunk.zw);
  }
  low = activate(low), high = activate(high);
  if (args.has_residual != 0) {
    const uvec4 chunk = residual[(args.residual_offset + (batch * args.m + row) * args.n + column) / 8];
    low += unpack(chunk.xy), high += unpack(chunk.zw);
  }
  const uint at = args.c_offset + batch * args.c_batch + row * args.c_stride + column;
  if (args.wide == 0) c[at / 8] = uvec4(pack(low), pack(high));
  else c[at / 4] = floatBitsToUint(low), c[at / 4 + 1] = floatBitsToUint(high);
}

void main() {
  const uint block = gl_WorkGroupID.y * gl_NumWorkGroups.x + gl_WorkGroupID.x;
  const uint m_tiles = (args.m + TILE - 1) / TILE, n_tiles = (args.n + TILE - 1) / TILE;
  const uint batch = block / (m_tiles * n_tiles), in_batch = block % (m_tiles * n_tiles);
  if (batch >= args.batches) return;
  const uint band = in_batch / n_tiles / BAND * BAND, in_band = in_batch - band * n_tiles, height = min(BAND, m_tiles - band);
  const uint first_row = (band + in_band % height) * TILE, first_column = in_band / height * TILE;
  const uint row = gl_SubgroupID / 2 * QUARTER, column = gl_SubgroupID % 2 * QUARTER;

  coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator> sums[FRAGMENTS * FRAGMENTS];
  [[unroll]] for (uint i = 0; i < FRAGMENTS * FRAGMENTS; i++) sums[i] = coopmat<float, gl_ScopeSubgroup, 16, 16, gl_MatrixUseAccumulator>(0);
  uvec4 from_a[COPIES], from_b[COPIES];
#define FETCH(first_k) [[unroll]] for (uint i = 0; i < COPIES; i++) { \
    from_a[i] = a[source(AT == 1, i, args.a_offset + batch * args.a_batch, args.a_stride, first_row, args.m, first_k)]; \
    from_b[i] = b[source(BT == 1, i, args.b_offset + batch * args.b_batch, args.b_stride, first_column, args.n, first_k)]; }
  FETCH(0)
  for (uint first_k = 0, slice = 0; first_k < args.k; first_k += DEPTH, slice ^= 2) {
    [[unroll]] for (uint i = 0; i < COPIES; i++) keep(AT == 1, i, slice, first_k, from_a[i]), keep(BT == 1, i, slice + 1, first_k, from_b[i]);
    barrier();
    FETCH(first_k + DEPTH)
    [[unroll]] for (uint k = 0; k < DEPTH; k += 16) {
      coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseA> left;
      coopmat<float16_t, gl_ScopeSubgroup, 16, 16, gl_MatrixUseB> right[FRAGMENTS];
      [[unroll]] for (uint j = 0; j < FRAGMENTS; j++) {
        coopMatLoad(right[j], slices, fragment(BT == 1, slice + 1, column + 16 * j, k), across(BT == 1) + 1,
                    BT == 1 ? gl_CooperativeMatrixLayoutRowMajor : gl_CooperativeMatrixLayoutColumnMajor);
      }
      [[unroll]] for (uint i = 0; i < FRAGMENTS; i++) {
        coopMatLoad(left, slices, fragment(AT == 1, slice, row + 16 * i, k), across(AT == 1) + 1,
                    AT == 1 ? gl_CooperativeMatrixLayoutColumnMajor : gl_CooperativeMatrixLayoutRowMajor);
        [[unroll]] for (uint j = 0; j < FRAGMENTS; j++) sums[i * FRAGMENTS + j] = coopMatMulAdd(left, right[j], sums[i * FRAGMENTS + j]);
      }
    }
  }

  // A subgroup's results leave 16 rows at a time, through shared memory.
  const uint pitch = QUARTER / 4 + 1, staged = gl_SubgroupID * 16 * pitch;
  [[unroll]] for (uint i = 0; i < FRAGMENTS; i++) {
    barrier();
    [[unroll]] for (uint j = 0; j < FRAGMENTS; j++) coopMatStore(sums[i * FRAGMENTS + j], slices, staged + 4 * j, pitch, gl_CooperativeMatrixLayoutRowMajor);
    barrier();
    [[dont_unroll]] for (uint chunk = gl_SubgroupInvocationID; chunk < 2 * QUARTER; chunk += 32) {
      const uint down = chunk / (QUARTER / 8), along = chunk % (QUARTER / 8);
      store_chunk(staged + down * pitch + 2 * along, batch, first_row + row + 16 * i + down, first_column + column + 8 * along);
    }
  }
}
