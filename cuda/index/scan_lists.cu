// The scan of an inverted file (IVF-Flat) for a large batch, by mma.sync. A pair is a query and one piece of a list
// that it probes, and `maxima` gets the pair's best q.r + term in each group of 32 rows: [pairs, groups].
//
// `slots` lists the pairs by piece, in tiles of 16 * `strips` that are padded with ~0. A block takes a tile, and holds
// its queries in shared memory, so the piece is read once for them all. A warp takes a group at a time, straight from
// memory. A thread loads eight neighbouring elements of a row, which permutes k, and the queries are permuted alike.
// Bound by memory, or with many queries to a piece by the tensor cores.
//
//@ args queries: &[T], vectors: &[T], terms: &[f32], ranges: &[u32], slots: &[u32], maxima: &mut [f32]
//@ args len: u32, probes: u32, groups: u32, strips: u32
//@ variant T = f16 bf16
//@ threads 256
//@ shared 49152
//@ tiers 75 80
//@ tiers 80 if T = bf16

#include "../include/mma.cuh"
#include "../include/quads.cuh"

constexpr int MAX_STRIPS = 4, WARPS = THREADS / 32;
// A step is 32 elements of k, or four packets of a row. A warp loads this many steps before it multiplies.
constexpr int STEPS_IN_FLIGHT = 2;

// The queries as mma.sync's A fragments: [steps][strips][2 instructions][32 lanes].
extern __shared__ uint4 fragments[];

__device__ inline uint4 load_packet(const T* row, uint32_t packet, uint32_t len) {
  return 8 * packet < len ? __ldg(reinterpret_cast<const uint4*>(row) + packet) : uint4{};
}

__device__ void stage_queries(const Args& args, const uint32_t* pairs, uint32_t strips, uint32_t steps) {
  const uint32_t lane = threadIdx.x % 32;
  for (uint32_t i = threadIdx.x / 32; i < steps * strips; i += WARPS) {
    const auto load = [&](uint32_t slot) {
      const uint32_t pair = pairs[slot] == ~0u ? pairs[0] : pairs[slot];
      return load_packet(args.queries + uint64_t(pair / args.probes) * args.len, i / strips * 4 + lane % 4, args.len);
    };
    const uint4 upper = load(i % strips * 16 + lane / 4), lower = load(i % strips * 16 + lane / 4 + 8);
    fragments[64 * i + lane] = {upper.x, lower.x, upper.y, lower.y};
    fragments[64 * i + 32 + lane] = {upper.z, lower.z, upper.w, lower.w};
  }
  __syncthreads();
}

// Scores 32 rows from `first` on. Rows from `end` on score -infinity, as removed rows do through their terms.
__device__ __forceinline__ void multiply(const Args& args, uint32_t first, uint32_t end, uint32_t strips,
                                         uint32_t steps, float (&sums)[MAX_STRIPS][4][4]) {
  const uint32_t lane = threadIdx.x % 32;
  const T* rows[4];
#pragma unroll
  for (int j = 0; j < 4; j++) {
    rows[j] = args.vectors + uint64_t(min(first + 8 * j + lane / 4, end - 1)) * args.len;
#pragma unroll
    for (int e = 0; e < 2; e++) {
      const uint32_t row = first + 8 * j + lane % 4 * 2 + e;
      const float term = row < end ? args.terms[row] : -INFINITY;
      for (int strip = 0; strip < MAX_STRIPS; strip++) sums[strip][j][e] = sums[strip][j][2 + e] = term;
    }
  }
#pragma unroll 1
  for (uint32_t step = 0; step < steps; step += STEPS_IN_FLIGHT) {
    uint4 b[STEPS_IN_FLIGHT][4];
#pragma unroll
    for (int i = 0; i < 4 * STEPS_IN_FLIGHT; i++) {
      const int later = i % STEPS_IN_FLIGHT, j = i / STEPS_IN_FLIGHT;
      b[later][j] = load_packet(rows[j], 4 * (step + later) + lane % 4, args.len);
    }
#pragma unroll
    for (int strip = 0; strip < MAX_STRIPS && strip < strips; strip++) {
#pragma unroll
      for (int i = 0; i < 2 * STEPS_IN_FLIGHT; i++) {
        const uint4 a = fragments[64 * ((step + i / 2) * strips + strip) + 32 * (i % 2) + lane];
#pragma unroll
        for (int j = 0; j < 4; j++) {
          const uint4& own = b[i / 2][j];
          mma<T>(sums[strip][j], {a.x, a.y, a.z, a.w}, i % 2 ? own.z : own.x, i % 2 ? own.w : own.y);
        }
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) KERNEL(const Args args) {
  const uint32_t* pairs = args.slots + uint64_t(blockIdx.x) * 16 * args.strips;
  if (pairs[0] == ~0u) return;
  const uint32_t start = args.ranges[2 * pairs[0]], end = args.ranges[2 * pairs[0] + 1], lane = threadIdx.x % 32;
  const uint32_t strips = __popc(__ballot_sync(~0u, lane < args.strips && pairs[16 * lane] != ~0u));
  const uint32_t steps = (args.len + 32 * STEPS_IN_FLIGHT - 1) / (32 * STEPS_IN_FLIGHT) * STEPS_IN_FLIGHT;
  stage_queries(args, pairs, strips, steps);

  // The four threads that share two queries of each strip end with one strip each.
  uint32_t own_pairs[2];
  for (int lower = 0; lower < 2; lower++) {
    own_pairs[lower] = lane % 4 < strips ? pairs[lane % 4 * 16 + lane / 4 + 8 * lower] : ~0u;
  }
  for (uint32_t group = threadIdx.x / 32; group < args.groups; group += WARPS) {
    float best[2] = {-INFINITY, -INFINITY};
    if (start + 32 * group < end) {
      float sums[MAX_STRIPS][4][4];
      multiply(args, start + 32 * group, end, strips, steps, sums);
#pragma unroll
      for (int lower = 0; lower < 2; lower++) {
        float four[MAX_STRIPS];
#pragma unroll
        for (int i = 0; i < 8 * MAX_STRIPS; i++) {
          four[i / 8] = fmaxf(i % 8 ? four[i / 8] : -INFINITY, sums[i / 8][i / 2 % 4][2 * lower + i % 2]);
        }
        best[lower] = share_out_maxima(four);
      }
    }
    for (int lower = 0; lower < 2; lower++) {
      if (own_pairs[lower] != ~0u) args.maxima[uint64_t(own_pairs[lower]) * args.groups + group] = best[lower];
    }
  }
}
