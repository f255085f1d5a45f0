// An encoder's linear layer for a batch of about one wave of tiles on Hopper, C = epilogue(A B^T), in halves. It has
// the deferred norms of include/epilogue.cuh, with a GELU or a gate. Each 64 columns write one plane of moments.
//
// Such a product is bound by latency and by L2, so a block takes one tile, and its warpgroups do nothing but multiply
// and store. One producer thread fills a ring by TMA, and starts on the weights, B, while the previous kernel still
// runs. Two more warps stage the epilogue's terms and residual in shared memory during the main loop. A block takes all
// of the shared memory, because blocks that start early would otherwise crowd onto the idle multiprocessors.
//
// With WAYS = 2, the two blocks of a cluster each take half of a tile's k (split-K). One finishes the upper rows of
// each strip and one the lower, and each writes its other sums to its neighbour's shared memory.
//
//@ args a: &Tiles<T>, b: &Tiles<T>, added: &Tiles<any>, c: &mut [any]
//@ args included
//@ variant T = f16 bf16
//@ variant ROWS/COLUMNS/WAYS = 64/64|128/1|2 64/192/1 128/128|192/1
//@ threads 96 + 2 * COLUMNS
//@ threads 352 if ROWS = 128
//@ shared 232448
//@ tiers 90a

#include "../../include/hopper.cuh"
#include "../../include/overlap.cuh"
#include "../../include/wgmma.cuh"
#include "include/strip.cuh"

// A tile of 64 rows has a warpgroup for each slab of columns, and a taller one has one for each slab of rows.
constexpr int DOWN = ROWS / SLAB, ACROSS = COLUMNS / SLAB, CONSUMERS = DOWN > 1 ? DOWN : ACROSS;
constexpr int OWN_SLABS = DOWN * ACROSS / CONSUMERS;
// The consumers' threads come first, then the producer's warp, then the stagers.
constexpr int CONSUMER_THREADS = 128 * CONSUMERS, PRODUCER_WARP = CONSUMER_THREADS / 32, STAGERS = 64;
static_assert(THREADS == CONSUMER_THREADS + 32 + STAGERS && (WAYS == 1 || (WAYS == 2 && OWN_SLABS == 1)));

using Slab = uint32_t[SLAB][32];
struct EpilogueInputs {
  Slab residual[DOWN][ACROSS];
  // The neighbour's sums, 16 for each thread.
  float4 inbox[WAYS > 1 ? 4 : 1][WAYS > 1 ? CONSUMER_THREADS : 1];
  alignas(8) float biases[COLUMNS];
  alignas(8) float scales[COLUMNS];
  Terms rows[ROWS];
  uint64_t is_staged, has_arrived;
};
constexpr int STAGE_BYTES = (DOWN + ACROSS) * SLAB_BYTES;
constexpr int STAGES = (SHARED_BYTES - sizeof(EpilogueInputs)) / (STAGE_BYTES + 16);

struct Shared {
  Slab operands[STAGES][DOWN + ACROSS];
  EpilogueInputs inputs;
  uint64_t full[STAGES], empty[STAGES];
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// A block's tile, and its steps of k.
struct Share {
  Tile tile;
  uint32_t rank = blockIdx.x % WAYS, first_step, steps;

  __device__ explicit Share(const Args& args) : tile(tile_at<ROWS, COLUMNS>(args, blockIdx.x / WAYS)) {
    const uint32_t all_steps = (args.k + SLAB - 1) / SLAB;
    first_step = all_steps * rank / WAYS, steps = all_steps * (rank + 1) / WAYS - first_step;
  }

  __device__ int k_at(uint32_t step) const { return (first_step + step) * SLAB; }
};

__device__ void produce(const Args& args, Shared& shared, Share share) {
  const auto load = [&](const Tiles& tiles, int first_row, int first_slab, int slabs, int stage, uint32_t step) {
#pragma unroll
    for (int slab = 0; slab < slabs; slab++) {
      tile_load(shared_address(shared.operands[stage][first_slab + slab]), tiles, share.k_at(step),
                first_row + slab * SLAB, 0, shared_address(&shared.full[stage]));
    }
  };
  const auto load_weights = [&](int stage, uint32_t step) {
    barrier_expect(shared_address(&shared.full[stage]), STAGE_BYTES);
    load(args.b, share.tile.column, DOWN, ACROSS, stage, step);
  };
#pragma unroll 1
  for (uint32_t step = 0; step < min(share.steps, STAGES); step++) load_weights(step, step);
  wait_for_earlier_kernels();
  Ring<STAGES> ring;
#pragma unroll 1
  for (uint32_t step = 0; step < share.steps; step++, ring.advance()) {
    if (step >= STAGES) {
      barrier_wait(shared_address(&shared.empty[ring.stage]), ring.parity ^ 1);
      load_weights(ring.stage, step);
    }
    load(args.a, share.tile.row, 0, DOWN, ring.stage, step);
  }
}

__device__ void stage_inputs(const Args& args, EpilogueInputs& inputs, Share share) {
  const uint32_t thread = threadIdx.x - (THREADS - STAGERS), is_staged = shared_address(&inputs.is_staged);
  const Tile tile = share.tile;
  uint32_t columns[ACROSS];
  for (int slab = 0; slab < ACROSS; slab++) {
    const uint32_t column = tile.column + slab * SLAB + thread;
    columns[slab] = column < args.n ? static_cast<const uint32_t*>(args.bias)[column] : 0;
  }
  // The blocks of a column of tiles share the work of bringing the rest of its weights to L2.
  if (thread >= 32 && elect_one()) {
#pragma unroll 1
    for (uint32_t step = STAGES + tile.row / ROWS; step < share.steps; step += args.m_tiles) {
      for (int slab = 0; slab < ACROSS; slab++) tile_prefetch(args.b, share.k_at(step), tile.column + slab * SLAB, 0);
    }
  }
  wait_for_earlier_kernels();
  if (thread < 32 && elect_one()) {
    barrier_expect(is_staged, args.norm == CLOSES ? sizeof(inputs.residual) : 0);
    for (int slab = 0; slab < DOWN * ACROSS && args.norm == CLOSES; slab++) {
      tile_load(shared_address(inputs.residual[slab / ACROSS][slab % ACROSS]), args.added,
                tile.column + slab % ACROSS * SLAB, tile.row + slab / ACROSS * SLAB, 0, is_staged);
    }
  }
  const uint32_t first_row = thread / 32 * 32 * DOWN + thread % 32;
  Terms rows[DOWN];
  find_row_terms<DOWN, 16>(args, tile.row + first_row, rows);
  for (int i = 0; i < DOWN; i++) inputs.rows[first_row + 32 * i] = rows[i];
  for (int slab = 0; slab < ACROSS; slab++) {
    const float2 terms = unpack_halves<T>(columns[slab]);
    inputs.biases[slab * SLAB + thread] = terms.x, inputs.scales[slab * SLAB + thread] = terms.y;
  }
  barrier_arrive(is_staged);
}

__device__ __forceinline__ void multiply(Shared& shared, uint32_t steps, int down, int across,
                                         float (&sums)[32 * OWN_SLABS]) {
  Ring<STAGES> ring;
  int previous = 0;
#pragma unroll 1
  for (uint32_t step = 0; step < steps; step++, ring.advance()) {
    const uint32_t a = shared_address(shared.operands[ring.stage][down]);
    const uint32_t b = shared_address(shared.operands[ring.stage][DOWN + across]);
    barrier_wait(shared_address(&shared.full[ring.stage]), ring.parity);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < 4; i++) {
      wgmma<T, false, false>(sums, describe_operand<false>(a, i), describe_operand<false>(b, i), step > 0 || i > 0);
    }
    wgmma_commit();
    wgmma_wait<1>();
    if (step > 0 && threadIdx.x % 128 == 0) barrier_arrive(shared_address(&shared.empty[previous]));
    previous = ring.stage;
  }
  wgmma_wait<0>();
  pin_registers(sums);
}

// Leaves whole sums in the rows that this block finishes.
__device__ __forceinline__ void exchange_sums(EpilogueInputs& inputs, uint32_t rank, float* sums) {
  const uint32_t has_arrived = shared_address(&inputs.has_arrived);
#pragma unroll
  for (int j = 0; j < 4; j++) {
    const auto other = [&](int i) { return rank ? sums[sum_at(0, 4 * j + i)] : sums[sum_at(1, 4 * j + i)]; };
    const uint32_t place = shared_address(&inputs.inbox[j][threadIdx.x]);
    send_to(rank ^ 1, place, {other(0), other(1), other(2), other(3)}, has_arrived);
  }
  barrier_wait(has_arrived, 0);
  FOR_EACH_SUM(lower, i, 4) {
    const float4 sent = inputs.inbox[i / 4][threadIdx.x];
    const auto sum = [&](int e) -> float& { return sums[sum_at(lower, i + e)]; };
    sum(0) += sent.x, sum(1) += sent.y, sum(2) += sent.z, sum(3) += sent.w;
  }
}

// The term of a thread's column `i` in slab `across`. Pairs are loaded outright, because nvcc joins single loads
// differently from one run to the next, and the cached PTX could not be reproduced.
__device__ inline float column_term(const float* terms, int across, int i) {
  const float2 pair = reinterpret_cast<const float2*>(terms)[across * SLAB / 2 + i / 2 * 4 + threadIdx.x % 4];
  return i % 2 ? pair.y : pair.x;
}

// A lane's two rows of the tile.
struct Rows {
  uint32_t lines[2];
  Terms terms[2];
  bool are_stored[2];
};

// Adds the residual, and writes the moments of the results.
__device__ __forceinline__ void close_strip(const Args& args, const EpilogueInputs& inputs, Tile tile, const Rows& rows,
                                            int across, float* sums) {
  const uint32_t own = threadIdx.x % 4, plane = tile.column / SLAB + across;
#pragma unroll
  for (int lower = 0; lower < 2; lower++) {
    const uint32_t line = rows.lines[lower], *residual = inputs.residual[line / SLAB][across][line % SLAB];
    float2 moments{};
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const float2 pair = unpack_halves<T>(residual[(i / 2 ^ line % 8) * 4 + own]);
      const Terms column{column_term(inputs.scales, across, i), column_term(inputs.biases, across, i)};
      float& sum = sums[sum_at(lower, i)];
      sum = closed(sum, rows.terms[lower], column, i % 2 ? pair.y : pair.x);
      moments = {moments.x + sum, fmaf(sum, sum, moments.y)};
    }
    const auto total = [](float value) { return across_quad(value, [](float a, float b) { return a + b; }); };
    moments = {total(moments.x), total(moments.y)};
    if (own == 0 && rows.are_stored[lower] && plane * SLAB < args.n) {
      reinterpret_cast<float2*>(args.summary)[plane * args.plane_rows + tile.row + line] = moments;
    }
  }
}

// Applies the epilogue to the strip in slab `across` of the columns, and stores it in runs of eight.
__device__ __forceinline__ void finish_strip(const Args& args, const EpilogueInputs& inputs, Tile tile,
                                             const Rows& rows, int across, float* sums) {
  if (args.norm == CLOSES) {
    close_strip(args, inputs, tile, rows, across, sums);
  } else {
    FOR_EACH_SUM(lower, i, 1) {
      float& sum = sums[sum_at(lower, i)];
      sum = fmaf(sum, rows.terms[lower].scale, column_term(inputs.biases, across, i));
    }
    if (args.has_gate) {
      const Swish activation(args.activation);
#pragma unroll
      for (int i = 0; i < 16; i++) sums[i] = activation(sums[i]) * sums[16 + i];
    } else if (args.activation == QUICK_GELU) {
      activate<32>(sums, QUICK_GELU);
    }
  }
#pragma unroll
  for (int first = 0; first < 16 && !(first > 0 && args.has_gate); first += 8) {
    const uint32_t column = ((tile.column + across * SLAB) >> args.has_gate) + strip_column<8>(first);
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      const auto pair = [&](int i) {
        return pack_halves<T>(sums[sum_at(lower, first + i)], sums[sum_at(lower, first + i + 1)]);
      };
      const uint4 run = transpose_quad({pair(0), pair(2), pair(4), pair(6)});
      if (rows.are_stored[lower] && column < args.n >> args.has_gate) {
        static_cast<uint4*>(args.c)[((tile.row + rows.lines[lower]) * args.c_strides[1] + column) / 8] = run;
      }
    }
  }
}

__device__ void consume(const Args& args, Shared& shared, Share share, int warp) {
  const int down = DOWN > 1 ? warp / 4 : 0, first_across = DOWN > 1 ? 0 : warp / 4;
  EpilogueInputs& inputs = shared.inputs;
  float sums[32 * OWN_SLABS];
  wait_for_earlier_kernels();
  multiply(shared, share.steps, down, first_across, sums);
  if (WAYS > 1) exchange_sums(inputs, share.rank, sums);

  barrier_wait(shared_address(&inputs.is_staged), 0);
  Rows rows;
  for (int lower = 0; lower < 2; lower++) {
    const uint32_t line = rows.lines[lower] = down * SLAB + warp % 4 * 16 + strip_row(lower);
    rows.terms[lower] = inputs.rows[line];
    rows.are_stored[lower] = (WAYS == 1 || lower == share.rank) && share.tile.row + line < args.m;
  }
#pragma unroll
  for (int slab = 0; slab < OWN_SLABS; slab++) {
    finish_strip(args, inputs, share.tile, rows, first_across + slab, sums + 32 * slab);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(WAYS, 1, 1)
KERNEL(const __grid_constant__ Args args) {
  // The swizzle repeats every 1024 bytes of address.
  extern __shared__ __align__(1024) uint8_t memory[];
  Shared& shared = *reinterpret_cast<Shared*>(memory);
  admit_next_kernel();
  if (threadIdx.x == 0) {
    prefetch_descriptor(args.a), prefetch_descriptor(args.b), prefetch_descriptor(args.added);
    for (int stage = 0; stage < STAGES; stage++) {
      barrier_init(shared_address(&shared.full[stage]), 1);
      barrier_init(shared_address(&shared.empty[stage]), CONSUMERS);
    }
    barrier_init(shared_address(&shared.inputs.is_staged), STAGERS + 1);
    const uint32_t has_arrived = shared_address(&shared.inputs.has_arrived);
    if (WAYS > 1) barrier_init(has_arrived, 1), barrier_expect(has_arrived, sizeof(shared.inputs.inbox));
  }
  fence_for_async_units();
  if (WAYS > 1) cluster_sync();
  else __syncthreads();

  // The shuffle tells the compiler that the role is the same across a warp. A block waits for all that is sent to it,
  // so none ends while another still needs its shared memory.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  const Share share(args);
  if (warp < PRODUCER_WARP) consume(args, shared, share, warp);
  else if (warp > PRODUCER_WARP) stage_inputs(args, shared.inputs, share);
  else if (elect_one()) produce(args, shared, share);
}
