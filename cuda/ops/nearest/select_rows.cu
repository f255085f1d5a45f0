// Top-k by radix select. It keeps the largest k of each section of each row, with their ids, in their original order;
// or with `sorts`, largest first. Ties go by position. No score may be NaN, and k is at most THREADS. Without
// `has_ids`, ids are positions.
//
// A block holds its section in registers, and closes in on the kth largest key by histograms. A warp has a contiguous
// run of the section, so ballots give each survivor its place. Bound by latency.
//
//@ args scores: &[f32], ids: &[u32], kept_scores: &mut [f32], kept_ids: &mut [u32], len: u32, k: u32, sections: u32
//@ args has_ids: u32, sorts: u32, stride: usize, kept_stride: usize
//@ threads 1024
//@ tiers 50 90a

#include "../../include/overlap.cuh"

constexpr uint32_t ITEMS = 16, SECTION = ITEMS * THREADS, WARPS = THREADS / 32, DIGITS = 256;

// Keys order as the scores do, with both zeros alike. The key 0 is below all of them, and pads.
__device__ inline uint32_t key_of(float score) {
  const uint32_t bits = score == 0 ? 0 : __float_as_uint(score);
  return bits >> 31 ? ~bits : bits | 1u << 31;
}

__device__ inline float score_of(uint32_t key) { return __uint_as_float(key >> 31 ? key & ~(1u << 31) : ~key); }

__device__ inline uint32_t sum_of_earlier_lanes(uint32_t own) {
  uint32_t sum = own;
  for (uint32_t distance = 1; distance < 32; distance *= 2) {
    const uint32_t other = __shfl_up_sync(~0u, sum, distance);
    if (threadIdx.x % 32 >= distance) sum += other;
  }
  return sum - own;
}

// The keys to keep are those above `high`, and the first `ties` of those from `low` to `high`.
struct Cut {
  uint32_t low, high, ties;
};

// The first bounds on the kth largest key. Positions are dealt into at least k groups, so at least k keys reach the
// least of the groups' maxima. Few keys exceed that, and they spread over a histogram's bins. A histogram of all the
// keys would contend for a few counters.
__device__ Cut bound_cut(const uint32_t (&keys)[ITEMS], uint32_t items, uint32_t first, uint32_t len, uint32_t k) {
  __shared__ uint32_t maxima[THREADS], lowest, highest;
  const uint32_t groups = max(32u, 1u << 32 - __clz(k - 1));
  maxima[threadIdx.x] = 0;
  if (threadIdx.x == 0) lowest = ~0u, highest = 0;
  __syncthreads();
  uint32_t high = 0;
#pragma unroll
  for (int i = 0; i < ITEMS && i < items; i++) {
    high = max(high, keys[i]);
    if (groups > 32) atomicMax(maxima + (first + 32 * i & groups - 1), keys[i]);
  }
  if (groups == 32) atomicMax(maxima + first % 32, high);
  __syncthreads();
  if (threadIdx.x < groups) {
    high = maxima[threadIdx.x];
    uint32_t low = threadIdx.x < len ? high : ~0u;
    for (uint32_t distance = 1; distance < 32; distance *= 2) {
      low = min(low, __shfl_xor_sync(~0u, low, distance)), high = max(high, __shfl_xor_sync(~0u, high, distance));
    }
    if (threadIdx.x % 32 == 0) atomicMin(&lowest, low), atomicMax(&highest, high);
  }
  __syncthreads();
  return {lowest, highest, k};
}

// Each pass narrows the cut to one of DIGITS equal parts. The keys at the first `low` may be most of the row, such as
// its dead entries, so they are not counted.
__device__ Cut narrow_cut(const uint32_t (&keys)[ITEMS], uint32_t items, Cut cut) {
  __shared__ uint32_t counts[4][DIGITS];
  // The digit that holds the kth key, how many of its keys to keep, and how many it has.
  __shared__ uint3 found;
  if (cut.low == cut.high) return cut;
  (&counts[0][0])[threadIdx.x] = 0;
  __syncthreads();
  const uint32_t bound = cut.low++;
#pragma unroll 1
  for (uint32_t pass = 0; pass < 4; pass++) {
    const uint32_t range = cut.high - cut.low, shift = max(24 - __clz(range), 0);
#pragma unroll
    for (int i = 0; i < ITEMS && i < items; i++) {
      if (keys[i] - cut.low <= range) atomicAdd(&counts[pass][DIGITS - 1 - (keys[i] - cut.low >> shift)], 1);
    }
    __syncthreads();
    if (threadIdx.x < 32) {
      uint32_t own[DIGITS / 32], total = 0;
      for (int i = 0; i < DIGITS / 32; i++) total += own[i] = counts[pass][threadIdx.x * (DIGITS / 32) + i];
      uint32_t above = sum_of_earlier_lanes(total);
      for (int i = 0; i < DIGITS / 32; above += own[i++]) {
        const uint32_t digit = DIGITS - 1 - (threadIdx.x * (DIGITS / 32) + i);
        if (above < cut.ties && cut.ties <= above + own[i]) found = {digit, cut.ties - above, own[i]};
      }
      if (threadIdx.x == 31 && above < cut.ties) found = {DIGITS, cut.ties - above, 0};
    }
    __syncthreads();
    if (found.x == DIGITS) return {bound, bound, found.y};
    const uint32_t low = cut.low + (found.x << shift);
    cut = {low, low + min(cut.high - low, (1u << shift) - 1), found.y};
    if (found.y == found.z || shift == 0) break;
  }
  return cut;
}

// A bitonic network over the first `len` threads' values, largest first.
__device__ uint64_t sort_descending(uint64_t own, uint32_t len, uint64_t* exchange) {
  for (uint32_t size = 2; size < 2 * len; size *= 2) {
    for (uint32_t distance = size / 2; distance > 0; distance /= 2) {
      uint64_t other = __shfl_xor_sync(~0u, own, distance % 32);
      if (distance >= 32) {
        __syncthreads();
        exchange[threadIdx.x] = own;
        __syncthreads();
        other = exchange[threadIdx.x ^ distance];
      }
      if ((other > own) == (!(threadIdx.x & distance) == !(threadIdx.x & size))) own = other;
    }
  }
  return own;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  admit_next_kernel(), wait_for_earlier_kernels();
  // A survivor is key << 32 | ~position, so a descending sort puts the earlier of equal keys first.
  __shared__ uint64_t kept[THREADS];
  // For each warp, its keys above the cut in the low half, and those on it in the high half.
  __shared__ uint32_t tallies[WARPS];
  const uint32_t row = blockIdx.x / args.sections, section = blockIdx.x % args.sections;
  const uint32_t start = section * SECTION, len = min(args.len - start, SECTION), k = min(args.k, len);
  const uint32_t items = (len + THREADS - 1) / THREADS, lane = threadIdx.x % 32, warp = threadIdx.x / 32;
  const uint32_t first = warp * items * 32 + lane;
  const float* scores = args.scores + row * args.stride + start;
  uint32_t keys[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; i++) keys[i] = i < items ? __float_as_uint(scores[min(first + 32 * i, len - 1)]) : 0;
#pragma unroll
  for (int i = 0; i < ITEMS; i++) keys[i] = i < items && first + 32 * i < len ? key_of(__uint_as_float(keys[i])) : 0;
  const Cut cut = narrow_cut(keys, items, bound_cut(keys, items, first, len, k));

  uint32_t tally = 0;
#pragma unroll
  for (int i = 0; i < ITEMS && i < items; i++) tally += keys[i] > cut.high ? 1 : keys[i] >= cut.low ? 1 << 16 : 0;
  for (uint32_t distance = 1; distance < 32; distance *= 2) tally += __shfl_xor_sync(~0u, tally, distance);
  if (lane == 0) tallies[warp] = tally;
  __syncthreads();
  const uint32_t earlier = __shfl_sync(~0u, sum_of_earlier_lanes(tallies[lane]), warp);
  uint32_t above = earlier & 0xffff, tied = earlier >> 16;
#pragma unroll
  for (int i = 0; i < ITEMS && i < items && tally > 0; i++) {
    const uint32_t are_above = __ballot_sync(~0u, keys[i] > cut.high), lower_lanes = (1u << lane) - 1;
    const uint32_t are_tied = __ballot_sync(~0u, keys[i] >= cut.low) & ~are_above;
    const uint32_t earlier_ties = tied + __popc(are_tied & lower_lanes);
    if (keys[i] > cut.high || (keys[i] >= cut.low && earlier_ties < cut.ties)) {
      const uint32_t place = above + __popc(are_above & lower_lanes) + min(earlier_ties, cut.ties);
      kept[place] = uint64_t(keys[i]) << 32 | ~(start + first + 32 * i);
    }
    above += __popc(are_above), tied += __popc(are_tied);
  }
  __syncthreads();

  uint64_t own = threadIdx.x < k ? kept[threadIdx.x] : 0;
  if (args.sorts) own = sort_descending(own, k, kept);
  if (threadIdx.x >= k) return;
  const uint32_t position = ~uint32_t(own);
  const uint64_t place = row * args.kept_stride + section * args.k + threadIdx.x;
  args.kept_scores[place] = score_of(own >> 32);
  args.kept_ids[place] = args.has_ids ? args.ids[row * args.stride + position] : position;
}
