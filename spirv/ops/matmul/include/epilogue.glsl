// The epilogues of matmul_cooperative.comp, and the twin of cuda/ops/matmul/include/epilogue.cuh and strip.cuh. A lane
// finishes runs of eight columns, and eight neighbouring lanes share a row's 64.

#include "activation.glsl"

const uint NO_NORM = 0, READS = 1, CLOSES = 2;
const float NEGATIVE_ZERO = uintBitsToFloat(0x80000000), NEGATIVE_INFINITY = uintBitsToFloat(0xff800000);

#define Run mat2x4

Run unpack_run(uvec4 chunk, uint format) {
  return Run(unpack_halves(chunk.x, format), unpack_halves(chunk.y, format),
             unpack_halves(chunk.z, format), unpack_halves(chunk.w, format));
}

float load_bias(uint index) {
  const uint at = args.bias_offset + index, word = bias[args.format == F32 ? at : at / 2];
  return args.format == F32 ? uintBitsToFloat(word) : unpack_halves(word >> at % 2 * 16, args.format).x;
}

Run scales, shifts;

void find_column_terms(uint first) {
#define EACH_COLUMN(terms, value) \
    EACH(8) { const uint column = min(first + i, args.n - 1); terms[i / 4][i % 4] = value; }
  scales = Run(vec4(1), vec4(1)), shifts = Run(vec4(NEGATIVE_ZERO), vec4(NEGATIVE_ZERO));
  [[dont_flatten]] if (args.norm != NO_NORM) {
    EACH(8) {
      const vec2 pair = unpack_halves(bias[args.bias_offset / 2 + min(first + i, args.n - 1)], FORMAT);
      shifts[i / 4][i % 4] = pair.x, scales[i / 4][i % 4] = args.norm == CLOSES ? pair.y : 1;
    }
    return;
  }
  [[dont_flatten]] if (args.has_column_scales != 0) {
    EACH_COLUMN(scales, column_scales[args.column_scales_offset + column])
  }
  [[dont_flatten]] if (args.has_bias != 0) EACH_COLUMN(shifts, load_bias(column))
}

// A row's scale and shift.
vec2 find_row_terms(uint wanted) {
  const uint row = min(wanted, args.m - 1);
  if (args.has_row_scales != 0) return vec2(row_terms[args.row_terms_offset + row], 0);
  if (args.planes == 0) return vec2(1, 0);
  vec2 total = vec2(0);
  for (uint first = 0; first < args.planes; first += 6) EACH(6) {
    const uint at = args.row_terms_offset + 2 * (min(first + i, args.planes - 1) * args.plane_rows + row);
    const vec2 moments = vec2(row_terms[at], row_terms[at + 1]);
    total += mix(vec2(0), moments, bvec2(first + i < args.planes));
  }
  const vec2 means = vec2(args.is_rms != 0 ? 0 : total.x, total.y) / (args.norm == CLOSES ? args.n : args.k);
  return vec2(1, -means.x) * inversesqrt(max(means.y - means.x * means.x, 0) + args.epsilon);
}

uint place_in_c(uint matrix, uint row, uint column) {
  return matrix * args.c_batch + min(row, args.m - 1) * args.c_stride + min(column, args.n - 1);
}

// Loads the first 16 bytes of a run of the residual. Call it early, or its latency is most of a short product's time.
uvec4 fetch_residual(uint place) {
  const uint at = (args.residual_offset + place) / 8;
  return residual[args.format == F32 ? 2 * at : at];
}

// A lane has four runs, whose rows lie four apart. Each branch holds all four, so that their latencies overlap.
#define EACH_RUN(body) EACH(4) { const uint row = first_row + 4 * i; body; }

void close_runs(uint first_row, uint column, inout Run runs[4], vec2 terms[4], uvec4 fetched[4]) {
  vec2 moments[4];
  EACH(4) {
    const Run added = unpack_run(fetched[i], FORMAT) * terms[i].x + terms[i].y;
    const Run run = runs[i] += matrixCompMult(added, scales) + shifts;
    moments[i] = vec2(dot(run[0] + run[1], vec4(1)), dot(run[0], run[0]) + dot(run[1], run[1]));
    if (column >= args.n) moments[i] = vec2(0);
  }
  // A reduce-scatter: a row's eight lanes have eight totals, two moments of four rows, and each lane ends with one.
  const bvec3 is_upper = notEqual(gl_SubgroupInvocationID & uvec3(1, 2, 4), uvec3(0));
  const vec4 low = vec4(moments[0], moments[1]), high = vec4(moments[2], moments[3]);
  const vec4 four = (is_upper.z ? high : low) + subgroupShuffleXor(is_upper.z ? low : high, 4);
  const vec2 two = (is_upper.y ? four.zw : four.xy) + subgroupShuffleXor(is_upper.y ? four.xy : four.zw, 2);
  const float total = (is_upper.x ? two.y : two.x) + subgroupShuffleXor(is_upper.x ? two.x : two.y, 1);
  const uint row = first_row + gl_SubgroupInvocationID % 8 / 2 * 4;
  if (row < args.m) summary[args.summary_offset + 2 * (column / 64 * args.plane_rows + row) + uint(is_upper.x)] = total;
}

void finish_runs(uint matrix, uint first_row, uint column, inout Run runs[4], vec2 terms[4], uvec4 fetched[4]) {
  EACH(4) runs[i] = matrixCompMult(runs[i] * terms[i].x, scales) + shifts;
  // With a gate, four lanes hold a row's gates, and the next four their values.
  const uint activation = args.has_gate == 0 || column % 64 < 32 ? args.activation : IDENTITY;
#define ACTIVATE(value) EACH(8) { const vec4 x = runs[i / 2][i % 2]; runs[i / 2][i % 2] = value; }
  [[dont_flatten]] if (activation == QUICK_GELU) ACTIVATE(quick_gelu(x))
  else [[dont_flatten]] if (activation >= GELU) ACTIVATE(swish(x, activation))
  else [[dont_flatten]] if (activation != IDENTITY) ACTIVATE(saturating(x, activation))
  [[dont_flatten]] if (args.has_gate != 0) EACH(8) runs[i / 2][i % 2] *= subgroupShuffleXor(runs[i / 2][i % 2], 4);
  [[dont_flatten]] if (args.has_residual == 0) return;
  [[dont_flatten]] if (args.format != F32) {
    EACH(4) runs[i] += unpack_run(fetched[i], args.format);
  } else {
    EACH_RUN(const uint at = (args.residual_offset + place_in_c(matrix, row, column)) / 8;
             runs[i] += Run(uintBitsToFloat(fetched[i]), uintBitsToFloat(residual[2 * at + 1])))
  }
}

void store_runs(uint matrix, uint first_row, uint column, Run runs[4]) {
  if (column >= args.n || (args.has_gate != 0 && column % 64 >= 32)) return;
  const uint start = args.c_offset + matrix * args.c_batch + column - args.has_gate * (column / 64 * 32);
#define STORE(body) EACH_RUN(const uint at = (start + row * args.c_stride) / 8; if (row < args.m) body)
  [[dont_flatten]] if (args.format == F16) STORE(c[at] = pack_chunk(runs[i][0], runs[i][1], F16))
  else if (args.format == BF16) STORE(c[at] = pack_chunk(runs[i][0], runs[i][1], BF16))
  else STORE((c[2 * at] = floatBitsToUint(runs[i][0]), c[2 * at + 1] = floatBitsToUint(runs[i][1])))
}

// It passes over a score that is NaN, which GLSL's max need not.
float larger(float best, float score) { return score > best ? score : best; }

void store_maxima(uint row, uint column, Run run) {
  float best = NEGATIVE_INFINITY;
  EACH(2) run[i] = run[i] * scales[i] + shifts[i];
  EACH(8) best = column + i < args.n ? larger(best, run[i / 4][i % 4]) : best;
  if (args.group == 64) EACH(3) best = max(best, subgroupShuffleXor(best, 1 << i));
  if (row < args.m && column < args.n && (column & args.group - 1) == 0) {
    summary[args.summary_offset + row * args.c_stride + (column >> findLSB(args.group))] = best;
  }
}
