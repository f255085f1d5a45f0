// C = A B^T in f32 on the FMA units (SGEMM), or in f64 on the tensor cores (DGEMM). With MAXIMA it stores a search's
// group maxima instead, laid out as in include/strip.cuh.
//
// A block takes a tile of ROWS x COLUMNS through the pipeline of include/ring.cuh, and a warp 64 columns of it. Bound
// by arithmetic.
//
//@ args a: &[T], b: &[T], c: &mut [T]
//@ args included
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f32/0|1/0|1/0/16/128/128/64/3 f32/0|1/0|1/0/16/64/64/64/4
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f32/0/0|1/0/16/32|64/128/64/4
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f32/0/0/1/16/32|64/128/64/4 f32/0/0/1/16/128/128/64/3
//@ variant T/AT/BT/MAXIMA/GRAIN/ROWS/COLUMNS/SLICE/STAGES = f64/0|1/0|1/0/16/64/64|128/128/3 f64/0/0|1/0/8/64/64/128/3
//@ threads 128
//@ shared STAGES * ROWS * SLICE + STAGES * COLUMNS * SLICE
//@ tiers 80
//@ tiers 75 80 if MAXIMA = 1
//@ tiers 80 90a if T = f64

#include "../../include/mma.cuh"
#include "include/measure.cuh"
#include "include/ring.cuh"

constexpr bool MEASURES = MAXIMA && ROWS == 32;
using A = Operand<ROWS, AT>;
using B = Operand<COLUMNS, BT, sizeof(T) == 4 ? 4 : 0>;

template <class Value>
__device__ Value load_shared(uint32_t address) { return *static_cast<const Value*>(__cvta_shared_to_generic(address)); }

template <class Element>
struct Sums;

// A thread has four rows of each strip, and two runs of four columns. A step is four of k.
template <>
struct Sums<float> {
  static constexpr int STEPS = SLICE / 16;
  float sums[STRIPS][4][8] = {}, squares[8] = {};

  // Neighbouring lanes share one operand or the other, which halves the cost of a wide load.
  __device__ static uint32_t down() { return threadIdx.x % 2 + threadIdx.x / 16 % 2 * 2; }
  __device__ static uint32_t across() { return threadIdx.x / 2 % 8; }
  __device__ static uint32_t row(int strip, int i) { return 16 * strip + (AT ? 4 * down() + i : 4 * i + down()); }

  // Four rows by four of k. `line` is the first row's, and the others lie APART after it.
  template <class From, bool TRANSPOSED, int APART>
  __device__ static void load(float (*to)[4], uint32_t slice, uint32_t line, uint32_t first_row, uint32_t step) {
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const uint32_t place =
          TRANSPOSED ? From::place(4 * step + i, 4 * first_row) : From::place(line + APART * i, 16 * step);
      const auto four = load_shared<Packet<float, 4>>(slice + place);
#pragma unroll
      for (int j = 0; j < 4; j++) (TRANSPOSED ? to[j][i] : to[i][j]) = four.items[j];
    }
  }

  __device__ void multiply(uint32_t slice_of_a, uint32_t slice_of_b, uint32_t step) {
    float a[4][4], b[8][4];
#pragma unroll
    for (int half = 0; half < 2; half++) {
      const uint32_t first = warp_column() + 32 * half;
      load<B, BT, 8>(b + 4 * half, slice_of_b, first + across(), first + 4 * across(), step);
    }
#pragma unroll
    for (int strip = 0; strip < STRIPS; strip++) {
      load<A, AT, 4>(a, slice_of_a, warp_row() + row(strip, 0), warp_row() + row(strip, 0), step);
#pragma unroll
      for (int turn = 0; turn < 4 * 4 * 8; turn++) {
        const int k = turn / 32, i = turn / 8 % 4, j = i % 2 ? 7 - turn % 8 : turn % 8;
        sums[strip][i][j] = fmaf(a[i][k], b[j][k], sums[strip][i][j]);
        if (MEASURES && i == 0) squares[j] = fmaf(b[j][k], b[j][k], squares[j]);
      }
    }
  }

  __device__ void store(const Args& args, float* c, Tile at) {
    const uint32_t first_column = at.column + 4 * across();
    Terms columns[8];
#pragma unroll
    for (int j = 0; j < 8; j++) {
      const uint32_t column = first_column + j / 4 * 32 + j % 4;
      columns[j] = FetchedColumn(args, column).terms(args, column, NAN);
      if (MEASURES) measure(columns[j], args.metric, squares[j]);
    }
#pragma unroll
    for (int i = 0; i < 4 * STRIPS; i++) {
      const uint32_t own_row = at.row + row(i / 4, i % 4);
      float* line = c + own_row * args.c_strides[1];
      float best[2] = {-INFINITY, -INFINITY};
#pragma unroll
      for (int half = 0; half < 2; half++) {
        // A vector store straight from the sums would force them into the same register banks as B's elements.
        float run[4];
#pragma unroll
        for (int j = 0; j < 4; j++) run[j] = scaled(sums[i / 4][i % 4][4 * half + j], {}, columns[4 * half + j]);
        const uint32_t column = first_column + 32 * half;
        const bool is_inside = own_row < args.m && column < args.n;
        if (MAXIMA) {
#pragma unroll
          for (int j = 0; j < 4; j++) best[half] = fmaxf(best[half], run[j]);
          best[half] = fmaxf(best[half], __shfl_xor_sync(~0u, best[half], 2));
          if (is_inside && args.group == 8 && across() % 2 == 0) line[column / 8] = best[half];
        } else if (is_inside) {
          *reinterpret_cast<float4*>(line + column) = {run[0], run[1], run[2], run[3]};
        }
      }
      if (!MAXIMA || args.group == 8) continue;
      float both = fmaxf(best[0], best[1]);
      for (int distance = 4; distance < 16; distance *= 2) both = fmaxf(both, __shfl_xor_sync(~0u, both, distance));
      if (own_row < args.m && across() == 0) line[at.column / 64] = both;
    }
  }
};

// A step is eight of k. A thread takes two neighbours of them, which permutes k alike in both operands.
template <>
struct Sums<double> {
  static constexpr int STEPS = SLICE / 64;
  double sums[STRIPS][8][4] = {};

  // mma.sync wants A's two values in registers that are not adjacent, so they are loaded one by one.
  template <class From, bool TRANSPOSED, bool TOGETHER>
  __device__ static double2 load(uint32_t slice, uint32_t first_row, uint32_t step) {
    const uint32_t row = first_row + threadIdx.x % 32 / 4, k = 8 * step + threadIdx.x % 4 * 2;
    if (TOGETHER && !TRANSPOSED) return load_shared<double2>(slice + From::place(row, 8 * k));
    const auto one = [&](uint32_t k) {
      return *static_cast<volatile double*>(
          __cvta_shared_to_generic(slice + (TRANSPOSED ? From::place(k, 8 * row) : From::place(row, 8 * k))));
    };
    return {one(k), one(k + 1)};
  }

  __device__ void multiply(uint32_t slice_of_a, uint32_t slice_of_b, uint32_t step) {
    double2 a[2 * STRIPS];
#pragma unroll
    for (int i = 0; i < 2 * STRIPS; i++) a[i] = load<A, AT, false>(slice_of_a, warp_row() + 8 * i, step);
#pragma unroll
    for (int j = 0; j < 8; j++) {
      const double2 b = load<B, BT, true>(slice_of_b, warp_column() + 8 * j, step);
#pragma unroll
      for (int i = 0; i < STRIPS; i++) {
        mma<double>(sums[i][j], {a[2 * i].x, a[2 * i + 1].x, a[2 * i].y, a[2 * i + 1].y}, b.x, b.y);
      }
    }
  }

  __device__ void store(const Args& args, double* c, Tile at) {
#pragma unroll
    for (int i = 0; i < 2 * STRIPS; i++) {
#pragma unroll
      for (int j = 0; j < 8; j++) {
        const uint32_t row = at.row + 8 * i + threadIdx.x % 32 / 4, column = at.column + 8 * j + threadIdx.x % 4 * 2;
        const double* pair = sums[i / 2][j] + i % 2 * 2;
        if (row < args.m && column < args.n) {
          *reinterpret_cast<double2*>(c + row * args.c_strides[1] + column) = {pair[0], pair[1]};
        }
      }
    }
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, STRIPS * sizeof(T) > 8 ? 2 : 3)
KERNEL(const __grid_constant__ Args args) {
  const Tile tile = tile_at<ROWS, COLUMNS>(args, blockIdx.x);
  const Tile at{tile.matrix, tile.row + warp_row(), tile.column + warp_column()};
  const bool has_work = at.row < args.m && at.column < args.n;
  Ring<A, B, 1> ring;
  ring.start(args, tile);
  ring.await_slice();
  Sums<T> sums;
#pragma unroll 1
  for (int depth = tile.depth(args); depth > 0; depth -= DEPTH, ring.advance()) {
    ring.fill(0);
#pragma unroll(STRIPS > 2 ? 1 : 4)
    for (int step = 0; step < Sums<T>::STEPS && has_work; step++) {
      sums.multiply(ring.slice_of_a(), ring.slice_of_b(), step);
    }
  }
  wait_for_copies<0>();
  if (has_work) {
    sums.store(args, MAXIMA ? reinterpret_cast<T*>(args.summary) : args.c + at.matrix * args.c_strides[0], at);
  }
}
