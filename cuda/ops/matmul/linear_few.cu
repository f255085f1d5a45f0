// A linear layer for a few tokens, y = epilogue(x weight^T), by mma.sync. include/linear.cuh has the epilogues. k and n
// are multiples of 8, and `columns` holds pairs of a column's bias and the residual's scale.
//
// A block takes only WIDTH columns, so that the weights spread over the device, and its warps share out k. It fetches
// its weights to registers while the previous kernel still runs (programmatic dependent launch), and keeps them for
// `strips` strips of 16 rows. Bound by latency.
//
// Every KIND but CLOSE also writes the `moments` of x's rows, for the CLOSE that later adds those rows as its residual.
//
//@ args x: &[[T; 8]], weight: &[[T; 8]], columns: &[T], residual: &[T], moments: &mut [f32], y: &mut [T]
//@ args m: u32, n: u32, k: u32, is_raw: u32, epsilon: f32, is_rms: u32, activation: u32, strips: u32
//@ variant T = f16 bf16
//@ variant KIND/WIDTH = 0/16|32 1|3/32 2/16
//@ threads 256
//@ tiers 75 80 90a
//@ tiers 80 90a if T = bf16

#include "../../include/mma.cuh"
#include "../../include/quads.cuh"
#include "include/linear.cuh"

constexpr int WARPS = THREADS / 32, ROWS = 16, FRAGMENTS = WIDTH / 8, PITCH = WIDTH == 32 ? 40 : 24;
// A thread finishes two results that lie half a tile apart: with a GATE, a gate and its value.
constexpr int HALF = WIDTH / 2;
// A chunk is 32 elements of k. A lane loads 16 bytes of it straight into its fragments: that permutes k, but in the
// same way for both operands. A warp holds this many chunks of each operand in registers.
constexpr int HELD = KIND == CLOSE ? 12 : 4;

__device__ inline uint32_t column_at(uint32_t tile, uint32_t i) {
  return KIND == GATE ? tile * HALF / 32 * 64 + tile * HALF % 32 + i / HALF * 32 + i % HALF : tile * WIDTH + i;
}

// Two chunks interleave, so that the first asks L2 for whole cache lines.
__device__ inline uint32_t first_k(uint32_t chunk) {
  return (chunk / 2 * WARPS + threadIdx.x / 32) * 64 + chunk % 2 * 8;
}

__device__ inline uint4 load_chunk(const Args& args, const T* matrix, uint32_t row, uint32_t rows, uint32_t chunk) {
  const uint32_t k = first_k(chunk) + threadIdx.x % 4 * 16;
  return k < args.k ? *reinterpret_cast<const uint4*>(matrix + min(row, rows - 1) * args.k + k) : uint4{};
}

// A warp's share of a strip's sums, and of its rows' moments.
struct Share {
  float sums[FRAGMENTS][4] = {};
  float2 moments[2] = {};

  __device__ __forceinline__ void multiply(const uint4 (&x)[2], const uint4 (&weights)[FRAGMENTS]) {
#pragma unroll
    for (int j = 0; j < FRAGMENTS; j++) {
      mma<T, float, uint32_t>(sums[j], {x[0].x, x[1].x, x[0].y, x[1].y}, weights[j].x, weights[j].y);
      mma<T, float, uint32_t>(sums[j], {x[0].z, x[1].z, x[0].w, x[1].w}, weights[j].z, weights[j].w);
    }
    const uint32_t words[8] = {x[0].x, x[0].y, x[0].z, x[0].w, x[1].x, x[1].y, x[1].z, x[1].w};
#pragma unroll
    for (int j = 0; j < 8; j++) {
      const float2 pair = unpack_halves<T>(words[j]);
      float2& own = moments[j / 4];
      own = {own.x + (pair.x + pair.y), fmaf(pair.x, pair.x, fmaf(pair.y, pair.y, own.y))};
    }
  }
};

struct Staged {
  alignas(8) float sums[WARPS][ROWS][PITCH];
  float2 moments[WARPS][ROWS];

  __device__ __forceinline__ void keep(const Share& share) {
    const uint32_t warp = threadIdx.x / 32;
    stage_sums(&sums[warp][0][0], PITCH, share.sums);
    const auto total = [](float value) { return across_quad(value, [](float a, float b) { return a + b; }); };
#pragma unroll
    for (int lower = 0; lower < 2 && KIND != CLOSE; lower++) {
      const float2 joined{total(share.moments[lower].x), total(share.moments[lower].y)};
      if (threadIdx.x % 4 == 0) moments[warp][8 * lower + threadIdx.x % 32 / 4] = joined;
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, KIND == CLOSE ? 1 : 2) KERNEL(const Args args) {
  // Double buffering lets one barrier for each strip suffice.
  __shared__ Staged stages[2];
  admit_next_kernel();
  const uint32_t tiles = (args.n + WIDTH - 1) / WIDTH, tile = blockIdx.x % tiles, line = threadIdx.x % 32 / 4;
  uint32_t first_row = blockIdx.x / tiles * args.strips * ROWS;
  const uint32_t end_row = min(first_row + args.strips * ROWS, args.m);
  uint4 weights[HELD][FRAGMENTS];
  const auto load_weights = [&](uint32_t first) {
#pragma unroll
    for (int i = 0; i < HELD * FRAGMENTS; i++) {
      const uint32_t column = column_at(tile, i % FRAGMENTS * 8 + line);
      weights[i / FRAGMENTS][i % FRAGMENTS] = load_chunk(args, args.weight, column, args.n, first + i / FRAGMENTS);
    }
  };
  load_weights(0);
  const uint32_t own_row = threadIdx.x / HALF % ROWS, own_column = threadIdx.x % HALF;
  const auto column = [&](int side) { return column_at(tile, own_column + side * HALF); };
  uint32_t terms[2];
  for (int side = 0; side < 2; side++) {
    terms[side] = reinterpret_cast<const uint32_t*>(args.columns)[min(column(side), args.n - 1)];
  }
  wait_for_earlier_kernels();

#pragma unroll 1
  for (uint32_t stage = 0; first_row < end_row; first_row += ROWS, stage ^= 1) {
    const uint32_t row = min(first_row + own_row, args.m - 1);
    T residuals[2] = {};
    for (int side = 0; side < 2 && KIND == CLOSE; side++) {
      residuals[side] = args.residual[row * args.n + min(column(side), args.n - 1)];
    }
    float2 total = KIND == CLOSE && args.is_raw ? reinterpret_cast<const float2*>(args.moments)[row] : float2{};
    Share share;
#pragma unroll 1
    for (uint32_t first = 0; first * WARPS * 32 < args.k; first += HELD) {
      if (args.k > HELD * WARPS * 32) load_weights(first);
      uint4 x[HELD][2];
#pragma unroll
      for (int i = 0; i < 2 * HELD; i++) {
        x[i / 2][i % 2] = load_chunk(args, args.x, first_row + i % 2 * 8 + line, args.m, first + i / 2);
      }
#pragma unroll
      for (int i = 0; i < HELD; i++) {
        if (first_k(first + i) >= args.k) break;
        share.multiply(x[i], weights[i]);
      }
    }
    Staged& staged = stages[stage];
    staged.keep(share);
    __syncthreads();
    if (first_row + threadIdx.x / HALF != row || threadIdx.x >= ROWS * HALF) continue;

    float results[2] = {};
#pragma unroll
    for (int warp = 0; warp < WARPS; warp++) {
      for (int side = 0; side < 2; side++) results[side] += staged.sums[warp][own_row][own_column + side * HALF];
      if (KIND != CLOSE) total = add(total, staged.moments[warp][own_row]);
    }
    if (KIND != CLOSE && column(0) == 0) reinterpret_cast<float2*>(args.moments)[row] = total;
    const Terms standard =
        args.is_raw ? standardiser(total, KIND == CLOSE ? args.n : args.k, args.epsilon, args.is_rms) : Terms{};
    for (int side = 0; side < 2; side++) {
      const float2 own = unpack_halves<T>(terms[side]);
      results[side] = finish(results[side], standard, own.x, float(residuals[side]), own.y);
      if (KIND != GATE && column(side) < args.n) args.y[row * args.n + column(side)] = T(results[side]);
    }
    if (KIND == GATE) {
      args.y[row * (args.n / 2) + tile * HALF + own_column] = T(Swish(args.activation)(results[0]) * results[1]);
    }
  }
}
