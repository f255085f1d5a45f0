// Makes a batched Euclidean search exact. Its group maxima are of s = q.r - |r|^2 / 2, which cancels far from the
// origin. This replaces each by a value that ranks rightly: +infinity if its group is among the query's best k
// whatever the rounding, -infinity if it cannot be, and else the group's best -|q - r|^2, summed from differences.
//
// `leaders` has each query's best k + 1 maxima, and `query_terms` its -|q|^2 / 2. A block takes `per_block` groups of
// one query, and `lanes` of its threads share a row. For data near the origin, few groups are in doubt, and the bound
// is one pass over the maxima. Far from the origin, every query reads all the data, so neighbouring blocks take the
// same rows, to share them in the cache.
//
//@ args queries: &[[T; WIDTH]], data: &[[T; WIDTH]], live: &[u8], leaders: &[f32], query_terms: &[f32]
//@ args maxima: &mut [f32], count: u32, k: u32, per_block: u32, has_live: u32, lanes: u32, rows: u32, len: u32
//@ args group: u32, dot_error: f32, norm_error: f32, stride: usize, query_stride: usize, data_stride: usize
//@ variant T/WIDTH = f16/8 f16/1 bf16/8 bf16/1 f32/4 f32/1
//@ threads 256
//@ tiers 50 90a

#include "../../include/lanes.cuh"
#include "include/pairs.cuh"

constexpr uint32_t MAX_PER_BLOCK = 1024;
// Past this |q|^2, a score may have overflowed where the distance does not.
constexpr float MAX_SQUARE = 1e30f;
// This much is added to every margin, to cover products that underflow.
constexpr float MIN_MARGIN = 1e-30f;

// How far apart two scores of at least `score` must be for their order to be sure. A score is off by at most
// dot_error |q| |r| + norm_error |r|^2 / 2, where |r| <= |q| + d. The distance d is itself known only from the score:
// d^2 <= |q|^2 - 2 score + 6 dot_error (|q|^2 + d^2 / 2).
__device__ float margin(const Args& args, float square, float score) {
  const float distance = sqrtf((fmaxf(square - 2 * score, 0) + 6 * args.dot_error * square) / (1 - 3 * args.dot_error));
  const float query_norm = sqrtf(square), row_norm = query_norm + distance;
  return (2 * args.dot_error * query_norm + args.norm_error * row_norm) * row_norm + MIN_MARGIN;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  admit_next_kernel(), wait_for_earlier_kernels();
  // The groups in doubt, and the bits of their least squared distances, which order as the floats do.
  __shared__ uint32_t suspects[MAX_PER_BLOCK], least[MAX_PER_BLOCK], suspect_count;
  const uint32_t query = blockIdx.x % args.count, first = blockIdx.x / args.count * args.per_block;
  const uint32_t end = min(first + args.per_block, (args.rows + args.group - 1) / args.group);
  float* maxima = args.maxima + query * args.stride;

  constexpr int PER_THREAD = MAX_PER_BLOCK / THREADS;
  float scores[PER_THREAD];
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    const uint32_t group = first + i * THREADS + threadIdx.x;
    if (group < end) scores[i] = maxima[group];
  }
  const float* leaders = args.leaders + uint64_t(query) * (args.k + 1);
  const float last_in = leaders[args.k - 1], first_out = leaders[args.k], square = -2 * args.query_terms[query];
  const float doubt = margin(args, square, first_out);
  const bool is_bounded = square < MAX_SQUARE;
  if (threadIdx.x == 0) suspect_count = 0;
  __syncthreads();
#pragma unroll
  for (int i = 0; i < PER_THREAD; i++) {
    const uint32_t group = first + i * THREADS + threadIdx.x;
    if (group >= end) break;
    if (is_bounded && (scores[i] == -INFINITY || scores[i] < last_in - doubt)) {
      maxima[group] = -INFINITY;
    } else if (is_bounded && scores[i] > first_out + doubt) {
      maxima[group] = INFINITY;
    } else {
      const uint32_t place = atomicAdd(&suspect_count, 1);
      suspects[place] = group;
      least[place] = __float_as_uint(INFINITY);
    }
  }
  __syncthreads();

  const uint32_t members = suspect_count * args.group, lane = threadIdx.x & (args.lanes - 1);
  for (uint32_t start = 0; start < members; start += THREADS / args.lanes) {
    const uint32_t member = start + threadIdx.x / args.lanes, place = member >> (__ffs(args.group) - 1);
    const uint32_t row = member < members ? (suspects[place] - place) * args.group + member : args.rows;
    const bool is_live = row < args.rows && (!args.has_live || args.live[row]);
    float sum = 0;
    for_each_pair(args.queries + query * args.query_stride, args.data + row * args.data_stride, lane * WIDTH,
                  args.lanes * WIDTH, is_live ? args.len : 0, [&](float q, float r) { sum += (q - r) * (q - r); });
    sum = across_lanes(sum, min(args.lanes, 32u), nullptr, [](float a, float b) { return a + b; });
    // The bits of a NaN are above those of infinity, so it is passed over.
    if (is_live && lane == 0) atomicMin(least + place, __float_as_uint(sum));
  }
  __syncthreads();
  for (uint32_t place = threadIdx.x; place < suspect_count; place += THREADS) {
    maxima[suspects[place]] = -__uint_as_float(least[place]);
  }
}
