// A linear layer for a large batch on Hopper, C = epilogue(A B^T), in halves or bytes. include/linear.cuh has the
// epilogues. The result has the format HALF, and a GATE writes `gated` in place of C.
//
// The kernel is persistent and warp-specialised, with a ping-pong schedule. A layer's k is short, so a tile's epilogue
// takes nearly as long as its main loop. Two consumer warpgroups therefore take whole tiles of 128 x 192 in turn, and
// one runs its epilogue while the other has the tensor cores. In a third warpgroup, one warp keeps the ring of operands
// full by TMA, and three load the residual and store the results, a slab at a time. The two blocks of a cluster take
// tiles one above the other, and multicast the weights. Bound by the tensor cores, or with a short k by L2.
//
// RESIDENT relieves L2 for a k of at most 384: a block keeps to one column of tiles, and holds its weights in shared
// memory throughout. A cluster's tiles then lie side by side, and multicast A; the grid is whole rows of tiles.
//
// Each column of tiles writes one plane of moments, whose rows are padded to whole tiles.
//
//@ args a: &Tiles<T>, b: &Tiles<T>, added: &Tiles<any>, c: &mut Tiles<any>, gated: &mut [any]
//@ args included
//@ variant T/HALF/KIND/RESIDENT = f16/0/0|1|2/0|1 f16/0/3/0 bf16/1/0|1|2/0|1 bf16/1/3/0 i8|e4m3/0|1/0|2|3/0
//@ threads 384
//@ shared 231952
//@ tiers 90a

#include "../../include/hopper.cuh"
#include "../../include/quads.cuh"
#include "../../include/wgmma.cuh"
#include "include/linear.cuh"
#include "include/schedule.cuh"

using Half = std::conditional_t<HALF == F16, __half, __nv_bfloat16>;
constexpr bool HAS_BYTES = sizeof(T) == 1;
constexpr int DEPTH = 128 / sizeof(T);

constexpr int CLUSTER = 2, DOWN = 2, ACROSS = 3, SLABS = DOWN * ACROSS, ROWS = DOWN * SLAB, COLUMNS = ACROSS * SLAB;
// The residual enters and the results leave through slots in shared memory, which hold one row of a tile's slabs.
constexpr int SLOTS = ACROSS;
constexpr int STAGES = RESIDENT ? 3 : 5, STAGE_BYTES = (RESIDENT ? DOWN : DOWN + ACROSS) * SLAB_BYTES,
              OPERAND_BYTES = 25 * SLAB_BYTES;
// Named barriers: a warpgroup's own, and its turn at the tensor cores.
constexpr int OWN = 1, TURN = 3;

// The scales and biases of a tile's columns, in pairs of neighbours.
struct ColumnTerms {
  float2 scales[COLUMNS / 2];
  uint32_t biases[COLUMNS / 2];
};

// The operands, the slots, each warpgroup's terms and the barriers.
static_assert(OPERAND_BYTES + SLOTS * SLAB_BYTES + 2 * sizeof(ColumnTerms) + 16 * (STAGES + 2 * SLABS) <= SHARED_BYTES);

struct Shared {
  uint32_t base;
  __device__ uint32_t operand(int stage, int slab) const { return base + stage * STAGE_BYTES + slab * SLAB_BYTES; }
  __device__ uint32_t weights(int stage, int step) const {
    return RESIDENT ? operand(STAGES, step * ACROSS) : operand(stage, DOWN);
  }
  __device__ uint32_t slot(int slab) const { return base + OPERAND_BYTES + slab % SLOTS * SLAB_BYTES; }
  __device__ ColumnTerms& columns(int consumer) const {
    return static_cast<ColumnTerms*>(__cvta_shared_to_generic(slot(0) + SLOTS * SLAB_BYTES))[consumer];
  }
  __device__ uint32_t full(int stage) const {
    return slot(0) + SLOTS * SLAB_BYTES + 2 * sizeof(ColumnTerms) + 8 * stage;
  }
  __device__ uint32_t empty(int stage) const { return full(STAGES + stage); }
  // A slot is `offered` to a consumer once it is free, and for CLOSE holds the residual; it is `written` once it holds
  // results. Each consumer has barriers of its own, so that neither can mistake the other's phase.
  __device__ uint32_t offered(int consumer, int slab) const { return empty(STAGES + consumer * SLABS + slab); }
  __device__ uint32_t written(int consumer, int slab) const { return offered(2 + consumer, slab); }
};

__device__ uint32_t tile_count(const Args& args) { return (CLUSTER * args.tiles - blockIdx.x - 1) / gridDim.x + 1; }
__device__ uint32_t step_count(const Args& args) { return (args.k + DEPTH - 1) / DEPTH; }

// EXPAND and GATE walk the rows backwards, so that each kernel starts on what the previous one left in L2.
__device__ Tile own_tile(const Args& args, uint32_t i) {
  constexpr int STACKED = RESIDENT ? 1 : CLUSTER;
  const uint32_t index = (blockIdx.x + i * gridDim.x) / STACKED, stack = index / args.n_tiles;
  const uint32_t place = KIND == EXPAND || KIND == GATE ? args.m_tiles * CLUSTER / STACKED - 1 - stack : stack;
  return {0, (place * STACKED + blockIdx.x % STACKED) * ROWS, (index - stack * args.n_tiles) * COLUMNS};
}

__device__ void produce(const Args& args, Shared shared) {
  Ring<STAGES> ring;
  const int rank = blockIdx.x % CLUSTER;
  for (uint32_t i = 0, count = tile_count(args); i < count; i++) {
    const Tile tile = own_tile(args, i);
    const bool loads_weights = !RESIDENT || i == 0;
    for (int step = 0; step < step_count(args); step++, ring.advance()) {
      const uint32_t full = shared.full(ring.stage), weights = shared.weights(ring.stage, step);
      barrier_wait(shared.empty(ring.stage), ring.parity ^ 1);
      barrier_expect(full, (loads_weights ? DOWN + ACROSS : DOWN) * SLAB_BYTES);
      if (RESIDENT) {
        tile_load<CLUSTER>(shared.operand(ring.stage, rank), args.a, step * DEPTH, tile.row + rank * SLAB, 0, full);
        for (int slab = 0; slab < ACROSS && loads_weights; slab++) {
          tile_load(weights + slab * SLAB_BYTES, args.b, step * DEPTH, tile.column + slab * SLAB, 0, full);
        }
        // The ring is too short to hide a miss in L2.
        if (tile.column < CLUSTER * COLUMNS && i + 1 < count) {
          tile_prefetch(args.a, step * DEPTH, own_tile(args, i + 1).row + rank * SLAB, 0);
        }
      } else {
#pragma unroll
        for (int slab = 0; slab < DOWN; slab++) {
          tile_load(shared.operand(ring.stage, slab), args.a, step * DEPTH, tile.row + slab * SLAB, 0, full);
        }
        for (int slab = (rank + step) % CLUSTER; slab < ACROSS; slab += CLUSTER) {
          tile_load<CLUSTER>(weights + slab * SLAB_BYTES, args.b, step * DEPTH, tile.column + slab * SLAB, 0, full);
        }
      }
    }
  }
}

// Loads the residual and stores the results by TMA, for one column of slabs of each tile.
__device__ void carry(const Args& args, Shared shared, int across) {
  for (uint32_t i = 0, count = tile_count(args); i < count; i++) {
    const Tile tile = own_tile(args, i);
    const int column = tile.column + across * SLAB;
    if (KIND == CLOSE) tile_prefetch(args.added, column, tile.row + SLAB, 0);
    for (int down = 0; down < DOWN; down++) {
      const uint32_t slab = down * ACROSS + across, offered = shared.offered(i % 2, slab);
      barrier_expect(offered, KIND == CLOSE ? SLAB_BYTES : 0);
      if (KIND == CLOSE) tile_load(shared.slot(across), args.added, column, tile.row + down * SLAB, 0, offered);
      barrier_wait(shared.written(i % 2, slab), i / 2 % 2);
      tile_store(args.c, column, tile.row + down * SLAB, 0, shared.slot(across));
      wait_for_store_reads<0>();
    }
  }
}

// Four lanes share four rows, and each fetches the moments of one.
__device__ uint32_t fetched_row(Tile tile) {
  return tile.row + threadIdx.x % 4 / 2 * SLAB + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 2 * 8 +
         threadIdx.x % 32 / 4;
}

// The epilogue's inputs. They are loaded before the main loop and first used after it, since a load's latency is a
// third of a short main loop.
struct Fetched {
  static constexpr int PLANES = 4;
  FetchedColumn columns[2];
  float2 moments[PLANES];

  __device__ static float2 load(const Args& args, Tile tile, uint32_t plane) {
    if (HAS_BYTES) return {plane == 0 ? args.row_terms[min(fetched_row(tile), args.m - 1)] : 0};
    const auto* moments = reinterpret_cast<const float2*>(args.row_terms);
    return plane < args.planes ? moments[plane * args.plane_rows + fetched_row(tile)] : float2{};
  }

  __device__ Fetched(const Args& args, Tile tile) {
    for (int e = 0; e < 2; e++) columns[e] = {args, tile.column + threadIdx.x % 128 * 2 + e};
#pragma unroll
    for (int plane = 0; plane < PLANES; plane++) moments[plane] = load(args, tile, plane);
  }

  __device__ void stage_columns(const Args& args, Tile tile, ColumnTerms& staged) const {
    const uint32_t pair = threadIdx.x % 128, first = tile.column + 2 * pair;
    const Terms left = columns[0].terms(args, first), right = columns[1].terms(args, first + 1);
    if (pair < COLUMNS / 2 && (HAS_BYTES || KIND == CLOSE)) staged.scales[pair] = {left.scale, right.scale};
    if (pair < COLUMNS / 2) staged.biases[pair] = pack_halves<Half>(left.shift, right.shift);
  }

  __device__ Terms row(const Args& args, Tile tile) const {
    if (HAS_BYTES) return {moments[0].x};
    float2 total{};
#pragma unroll
    for (int plane = 0; plane < PLANES; plane++) total = add(total, moments[plane]);
#pragma unroll 1
    for (uint32_t first = PLANES; first < args.planes; first += PLANES) {
      float2 later[PLANES];
#pragma unroll
      for (int i = 0; i < PLANES; i++) later[i] = load(args, tile, first + i);
#pragma unroll
      for (int i = 0; i < PLANES; i++) total = add(total, later[i]);
    }
    return args.planes > 0 ? standardiser(total, KIND == CLOSE ? args.n : args.k, args.epsilon, args.is_rms) : Terms{};
  }
};

using Sums = std::conditional_t<std::is_same_v<T, int8_t>, int32_t, float>[COLUMNS / 2];

// A thread holds pairs of columns, eight apart, of two rows. This finishes the `j`th pair of the row that `lower`
// names.
struct Finisher {
  const ColumnTerms& columns;
  const Sums& sums;
  Terms rows[2];

  __device__ __forceinline__ float2 operator()(int j, int lower, float2 residual = {}) const {
    const int pair = 4 * j + threadIdx.x % 4;
    const float2 scales = columns.scales[pair], biases = unpack_halves<Half>(columns.biases[pair]);
    const auto one = [&](float sum, float scale, float bias, float added) {
      if (!HAS_BYTES) return finish(sum, rows[lower], bias, added, scale);
      const float value = scaled(sum, rows[lower], {scale, bias});
      return KIND == CLOSE ? value + added : value;
    };
    const auto* own = sums + 4 * j + 2 * lower;
    return {one(own[0], scales.x, biases.x, residual.x), one(own[1], scales.y, biases.y, residual.y)};
  }
};

// A tile's gated results are no whole number of slabs, so they leave from the registers.
__device__ __forceinline__ void gate_rows(const Args& args, Tile at, const Finisher& finished) {
  const Swish activation(args.activation);
#pragma unroll
  for (int i = 0; i < 2 * ACROSS; i++) {
    const int across = i / 2, lower = i % 2;
    const auto pair = [&](int j) {
      const float2 gates = finished(8 * across + j, lower), values = finished(8 * across + 4 + j, lower);
      return pack_halves<Half>(activation(gates.x) * values.x, activation(gates.y) * values.y);
    };
    const uint4 run = transpose_quad({pair(0), pair(1), pair(2), pair(3)});
    const uint32_t row = at.row + threadIdx.x % 128 / 32 * 16 + 8 * lower + threadIdx.x % 32 / 4;
    const uint32_t column = at.column + across * SLAB;
    if (row < args.m && column < args.n) {
      static_cast<uint4*>(args.gated)[(row * args.c_strides[1] + column / 2) / 8 + threadIdx.x % 4] = run;
    }
  }
}

// Runs the epilogue on 64 rows. For CLOSE it returns the moments of the thread's row, which is `fetched_row` in the
// threads that store them.
__device__ __forceinline__ float2 finish_rows(Shared shared, int consumer, uint32_t parity, int down,
                                              const Finisher& finished) {
  const int lane = threadIdx.x % 32, line = threadIdx.x % 128 / 32 * 16 + lane % 16;
  const uint32_t first_place = shared.slot(0) + line * 128 + (lane / 16 ^ line % 8) * 16;
  // Each row's sum and sum of squares.
  float moments[4] = {};
#pragma unroll
  for (int across = 0; across < ACROSS; across++) {
    const int slab = down * ACROSS + across;
    const auto place = [&](int i) { return (first_place ^ 32 * i) + slab % SLOTS * SLAB_BYTES; };
    uint32_t words[SLAB / 16][4] = {};
    if (KIND == CLOSE) barrier_wait(shared.offered(consumer, slab), parity);
#pragma unroll
    for (int i = 0; i < SLAB / 16; i++) {
      if (KIND == CLOSE) load_matrices<false>(words[i], place(i));
#pragma unroll
      for (int j = 0; j < 4; j++) {
        const auto [a, b] = finished(8 * across + 2 * i + j / 2, j % 2, unpack_halves<Half>(words[i][j]));
        moments[j % 2 * 2] += a + b, moments[j % 2 * 2 + 1] = fmaf(a, a, fmaf(b, b, moments[j % 2 * 2 + 1]));
        words[i][j] = pack_halves<Half>(a, b);
      }
    }
    if (KIND != CLOSE) barrier_wait(shared.offered(consumer, slab), parity);
#pragma unroll
    for (int i = 0; i < SLAB / 16; i++) store_matrices(place(i), words[i][0], words[i][1], words[i][2], words[i][3]);
    fence_for_async_units();
    __syncwarp();
    if (lane == 0) barrier_arrive(shared.written(consumer, slab));
  }
  if (KIND != CLOSE) return {};
  const auto from_lane = [](float2 value, int distance) {
    return float2{__shfl_xor_sync(~0u, value.x, distance), __shfl_xor_sync(~0u, value.y, distance)};
  };
  const float2 upper{moments[0], moments[1]}, lower{moments[2], moments[3]};
  const float2 own = add(lane % 2 ? lower : upper, from_lane(lane % 2 ? upper : lower, 1));
  return add(own, from_lane(own, 2));
}

__device__ void consume(const Args& args, Shared shared, int consumer) {
  const int thread = threadIdx.x % 128;
  const uint32_t count = tile_count(args);
  const auto release = [&](int stage) {
    if (thread < CLUSTER) barrier_arrive_in(shared.empty(stage), thread);
  };
  if (consumer == 1) warpgroups_arrive(TURN);
  for (uint32_t i = consumer; i < count; i += 2) {
    const Tile tile = own_tile(args, i);
    const Fetched fetched(args, tile);
    Ring<STAGES> ring{int(i * step_count(args) % STAGES), i * step_count(args) / STAGES % 2};
    // Uninitialised sums would count as live all round the loop, and the epilogue could not reuse their registers.
    Sums sums[DOWN] = {};
    pin_registers(sums[0]), pin_registers(sums[1]);
    warpgroups_sync(TURN + consumer);

    int previous = 0;
    for (uint32_t step = 0; step < step_count(args); step++, ring.advance()) {
      barrier_wait(shared.full(ring.stage), ring.parity);
      wgmma_begin();
#pragma unroll
      for (int j = 0; j < SLAB / 16; j++) {
#pragma unroll
        for (int down = 0; down < DOWN; down++) {
          wgmma<T, false, false>(sums[down], describe_operand<false>(shared.operand(ring.stage, down), j),
                                 describe_operand<false>(shared.weights(ring.stage, step), j), step > 0 || j > 0);
        }
      }
      wgmma_commit();
      wgmma_wait<1>();
      if (step > 0) release(previous);
      previous = ring.stage;
    }
    if (i + 1 < count) warpgroups_arrive(TURN + (consumer ^ 1));
    fetched.stage_columns(args, tile, shared.columns(consumer));
    const Terms own_row = fetched.row(args, tile);
    warpgroup_sync(OWN + consumer);
    wgmma_wait<0>();
    release(previous);

#pragma unroll
    for (int down = 0; down < DOWN; down++) {
      pin_registers(sums[down]);
      const auto row = [&](int lower) { return own_row.from_lane(thread % 32 / 4 * 4 + 2 * down + lower); };
      const Finisher finished{shared.columns(consumer), sums[down], {row(0), row(1)}};
      if constexpr (KIND == GATE) {
        gate_rows(args, {0, tile.row + down * SLAB, tile.column}, finished);
      } else {
        const float2 moments = finish_rows(shared, consumer, i / 2 % 2, down, finished);
        if (KIND == CLOSE && !HAS_BYTES && args.norm == CLOSES && thread % 4 / 2 == down) {
          reinterpret_cast<float2*>(args.summary)[tile.column / COLUMNS * args.plane_rows + fetched_row(tile)] =
              moments;
        }
      }
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 1) __cluster_dims__(CLUSTER, 1, 1)
KERNEL(const __grid_constant__ Args args) {
  // The swizzle repeats every 1024 bytes of address.
  extern __shared__ __align__(1024) uint8_t memory[];
  const Shared shared{shared_address(memory)};
  admit_next_kernel();
  if (threadIdx.x == 0) prefetch_descriptor(args.a), prefetch_descriptor(args.b), prefetch_descriptor(args.c);
  if (threadIdx.x < STAGES) barrier_init(shared.full(threadIdx.x), 1), barrier_init(shared.empty(threadIdx.x), CLUSTER);
  if (threadIdx.x < 2 * SLABS) {
    barrier_init(shared.offered(0, threadIdx.x), 1), barrier_init(shared.written(0, threadIdx.x), 4);
  }
  fence_for_async_units();
  cluster_sync();
  wait_for_earlier_kernels();

  // The shuffle tells the compiler that the role is the same across a warp.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp < 8) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
    consume(args, shared, warp / 4);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
    if ((warp == 8 || KIND != GATE) && elect_one()) warp == 8 ? produce(args, shared) : carry(args, shared, warp - 9);
  }
  // A block's barriers must outlive its neighbour's arrivals at them.
  cluster_sync();
}
