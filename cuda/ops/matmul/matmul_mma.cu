// C = A B^T (GEMM) in halves or i8, by mma.sync on the tensor cores of Turing and later. include/ring.cuh has the
// layouts, and include/strip.cuh the epilogues: results, or with MAXIMA a search's group maxima.
//
// A block takes a tile of ROWS x COLUMNS, and a warp 64 columns of it. Each warp loads a step's fragments by ldmatrix
// during the step before. B's rows are permuted on their way in, so that results leave in 16-byte stores with no pass
// through shared memory. A block may take several tiles, and then starts the next one's loads before this one's
// epilogue. Bound by the tensor cores, or with a small tile by L2.
//
//@ args a: &[T], b: &[T], c: &mut [any]
//@ args included
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f16|bf16/0|1/0|1/0/16/128/256/64/4
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f16|bf16/0|1/0|1/0/16/128/128/128/2
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f16|bf16/0|1/0|1/0/16/64/64/128/3
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f16|bf16/0/0/0/16/128/128|256/128/3
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f16|bf16/0/0/0/16/64/128/128/3 f16|bf16/0/0/0/8/64/64/128/3
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f16|bf16/0/0/1/8|16/128/128/128/2
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f16|bf16/0/0/1/8|16/32|64/128/128/3
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = i8/0/0/0/16/128/128|256/128/2 i8/0/0/0/16/64/64/128/3
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = i8/0/0/1/16/128/128/128/2 i8/0/0/1/16/32/128/128/3
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f16/0|1/0|1/0/16/128/256/64/2 f16/0|1/0|1/0/16/64/64/128/2
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f16/0/0/1/8|16/32|128/128/64/2 i8/0/0/1/16/32|128/128/64/2
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = i8/0/0/0/16/128/256/64/2 i8/0/0/0/16/64/64/128/2
//@ threads 128
//@ threads 256 if COLUMNS = 256
//@ shared STAGES * ROWS * SLICE + STAGES * COLUMNS * SLICE
//@ tiers 80
//@ tiers 75 if SLICE = 64, STAGES = 2
//@ tiers 75 if ROWS = 64, STAGES = 2

#include "../../include/mma.cuh"
#include "include/measure.cuh"
#include "include/ring.cuh"
#include "include/strip.cuh"

// A step is 32 bytes of k. With only two stages, a slice's copies all start in the first half of the steps, so that
// they arrive in time.
constexpr int STEPS = SLICE / 32, PARTS = STAGES == 2 ? STEPS / 2 : STEPS;
constexpr bool MEASURES = MAXIMA && ROWS <= 64 && sizeof(T) == 2;
using Sum = std::conditional_t<sizeof(T) == 1, int32_t, float>;
using A = Operand<ROWS, AT>;
using B = Operand<COLUMNS, BT, 8>;

// COUNT squares of 16 rows by one step, each as four matrices in the order in which an instruction wants their
// registers: A's go down first, and B's along k.
template <class From, bool TRANSPOSED, bool IS_A, int COUNT>
__device__ void load_fragments(uint32_t (&to)[COUNT][4], uint32_t slice, int first_row, int step) {
  const uint32_t line = threadIdx.x % 8, down = threadIdx.x / (IS_A ? 8 : 16) % 2;
  const uint32_t along = threadIdx.x / (IS_A ? 16 : 8) % 2;
  const uint32_t own = TRANSPOSED ? From::place(8 * along + line, 2 * first_row + 16 * down)
                                  : From::place(first_row + 8 * down + line, 16 * along);
#pragma unroll
  for (int i = 0; i < COUNT; i++) {
    load_matrices<TRANSPOSED>(
        to[i], slice + (own ^ 32 * (TRANSPOSED ? i : step)) + 16 * From::LINE_BYTES * (TRANSPOSED ? step : i));
  }
}

// With MEASURES it also multiplies B by itself, which has the squared norms on its diagonal.
__device__ __forceinline__ void multiply(Ring<A, B, PARTS>& ring, int depth, Sum (&sums)[STRIPS * 32],
                                         Sum (&squares)[32]) {
  uint32_t a[2][STRIPS][4], b[2][4][4];
  const auto load = [&](int step) {
    load_fragments<B, BT, false>(b[step % 2], ring.slice_of_b(), warp_column(), step);
    load_fragments<A, AT, true>(a[step % 2], ring.slice_of_a(), warp_row(), step);
    if (step < PARTS) ring.fill(step);
  };
  ring.await_slice();
  load(0);
#pragma unroll 1
  for (; depth > 0; depth -= DEPTH) {
#pragma unroll
    for (int step = 0; step < STEPS; step++) {
      if (step == STEPS - 1) ring.advance();
      load((step + 1) % STEPS);
#pragma unroll
      for (int j = 0; j < 8; j++) {
        const uint32_t (&right)[4] = b[step % 2][j / 2];
#pragma unroll
        for (int turn = 0; turn < STRIPS; turn++) {
          // Going down and up in turn, neighbouring products share an operand.
          const int i = j % 2 ? STRIPS - 1 - turn : turn;
          mma<T>(sums + 32 * i + 4 * j, a[step % 2][i], right[j % 2 * 2], right[j % 2 * 2 + 1]);
        }
        if (MEASURES) {
          mma<T>(squares + 4 * j, {right[0], right[2], right[1], right[3]}, right[j % 2 * 2], right[j % 2 * 2 + 1]);
        }
      }
    }
  }
  ring.drain();
}

// The terms of a warp's rows and columns. The epilogue is short of registers, so they wait in the ring's vacant stage.
struct alignas(16) StagedTerms {
  Terms rows[64], columns[64];

  __device__ Terms operator[](int i) const { return columns[strip_column<8>(i)]; }
};

__device__ inline bool has_steps(const Args& args) {
  return has_terms(args) || args.has_residual || args.activation != IDENTITY;
}

// Sums that only need rounding skip the loop over strips, which would take a sixth of a short product's time. That
// shortcut needs spare registers. There are none with BT, or on Turing, whose copies pass through registers.
constexpr bool CAN_STORE_SUMS = __CUDA_ARCH__ >= 800 && !MAXIMA && !BT && sizeof(T) == 2;

template <class Half>
__device__ __forceinline__ void store_sums(const Args& args, Tile at, const float* sums) {
  const uint32_t row = at.row + strip_row(0), column = at.column + strip_column<8>(0);
  uint4* to = static_cast<uint4*>(args.c) + (place_in_c(args, at, row) + column) / 8;
#pragma unroll
  for (int i = 0; i < 2 * STRIPS; i++, to += args.c_strides[1]) {
#pragma unroll
    for (int first = 0; first < 16; first += 8) {
      const float* own = sums + i / 2 * 32 + sum_at(i % 2, first);
      const auto pair = [&](int j) { return pack_halves<Half>(own[4 * j], own[4 * j + 1]); };
      const uint4 run = {pair(0), pair(1), pair(2), pair(3)};
      if (row + 8 * i < args.m && column + 4 * first < args.n) to[first / 2] = run;
    }
  }
}

__device__ __forceinline__ void store_results(const Args& args, Tile at, const Sum (&sums)[STRIPS * 32],
                                              const StagedTerms& terms) {
#pragma unroll 1
  for (int down = 0; down < STRIPS && at.row < args.m; down++, at.row += 16) {
    const Terms rows[2] = {terms.rows[16 * down + strip_row(0)], terms.rows[16 * down + strip_row(1)]};
    Strip strip;
    take_strip(sums, down, sum_scale(args, rows[0]), sum_scale(args, rows[1]), strip);
    if (BT) lengthen_runs(strip);
    if (has_steps(args)) finish<8, true>(args, at, strip, rows, terms);
    store_runs(args, args.c, at, strip);
  }
}

// Only bytes have scales for their rows.
__device__ __forceinline__ void keep_maxima(const Args& args, Tile at, const Sum* sums, const Sum* squares,
                                            const FetchedColumns& fetched, const Terms* rows) {
  float scores[32 * STRIPS];
#pragma unroll
  for (int eighth = 0; eighth < 2 * STRIPS; eighth++) {
    const float scale = sizeof(T) == 1 ? __shfl_sync(~0u, rows[eighth / 4].scale, strip_row(eighth % 4)) : 1;
#pragma unroll
    for (int i = 0; i < 16; i++) {
      const int place = eighth / 2 * 32 + sum_at(eighth % 2, i);
      scores[place] = sums[place] * scale;
    }
  }
  if (MEASURES || has_terms(args) || at.column + 64 > args.n) {
    Terms columns[16];
    fetched.spread<8>(args, at.column, columns, NAN);
#pragma unroll
    for (int i = 0; i < 16 && MEASURES; i++) {
      measure(columns[i], args.metric,
              __shfl_sync(~0u, squares[sum_at(i / 2 % 2, i)], threadIdx.x % 4 * 9 + i % 2 * 4));
    }
#pragma unroll
    for (int i = 0; i < 32 * STRIPS; i++) scores[i] = scaled(scores[i], {}, columns[i % 32 / 4 * 2 + i % 2]);
  }
#pragma unroll
  for (int down = 0; down < STRIPS; down++, at.row += 16) store_maxima<8, 1>(args, at, scores + 32 * down);
}

extern "C" __global__ void __launch_bounds__(THREADS, THREADS > 128 ? 1 : STRIPS > 1 ? 2 : 3)
KERNEL(const __grid_constant__ Args args) {
  const uint32_t lane = threadIdx.x % 32;
  const bool is_plain = CAN_STORE_SUMS && !has_steps(args) && args.format != F32;
  Ring<A, B, PARTS> ring;
  Tile tile = tile_at<ROWS, COLUMNS>(args, blockIdx.x);
  ring.start(args, tile);
  for (uint32_t index = blockIdx.x; index < args.tiles;) {
    const Tile at{tile.matrix, tile.row + warp_row(), tile.column + warp_column()};
    const FetchedColumns columns = is_plain ? FetchedColumns() : FetchedColumns(args, at.column);
    Terms rows[(STRIPS + 1) / 2];
    if (!MAXIMA && !is_plain) {
      for (int i = 0; i < (STRIPS + 1) / 2; i++) prefetch_residual(args, at, at.row + 32 * i + lane, at.column);
      find_row_terms<(STRIPS + 1) / 2>(args, at.row + lane, rows);
    }
    for (int i = 0; i < (STRIPS + 1) / 2 && MAXIMA && sizeof(T) == 1; i++) {
      rows[i].scale = args.row_terms[min(at.row + 32 * i + lane, args.m - 1)];
    }

    Sum sums[STRIPS * 32] = {}, squares[32] = {};
    multiply(ring, tile.depth(args), sums, squares);
    if ((index += gridDim.x) < args.tiles) ring.start(args, tile = tile_at<ROWS, COLUMNS>(args, index));
    if (at.column >= args.n) continue;

    if constexpr (MAXIMA) {
      keep_maxima(args, at, sums, squares, columns, rows);
    } else if (is_plain) {
      if constexpr (sizeof(T) == 2) store_sums<T>(args, at, reinterpret_cast<float*>(sums));
    } else {
      // Nothing fills the vacant stage before the next barrier.
      StagedTerms& terms = reinterpret_cast<StagedTerms*>(ring.vacant_stage())[threadIdx.x / 32];
      for (int i = 0; i < (STRIPS + 1) / 2; i++) terms.rows[32 * i + lane] = rows[i];
      for (int e = 0; e < 2; e++) terms.columns[2 * lane + e] = columns.of(args, at.column, e);
      __syncwarp();
      store_results(args, at, sums, terms);
    }
  }
}
