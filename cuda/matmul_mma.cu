// C = activation(A B^T + bias) + residual in halves, on the tensor cores of Turing and later:
// [batch, m, k] by [batch, n, k]. With AT or BT, that operand is stored [batch, k, m] or [batch, k, n].
// Stored rows start on 16 bytes. With `wide`, C is f32.
//
// Four warps each compute a quarter of a square tile, from a ring of swizzled slices of k in shared
// memory. Results pass through shared memory too, so C needs no alignment. Bound by the tensor cores
// and by shared memory.
//
//@ args a: &[T], b: &[T], bias: &[T], residual: &[T], c: &mut [any], m: u32, n: u32, k: u32
//@ args wide: u32, has_bias: u32, activation: u32, has_residual: u32
//@ args a_strides: [usize; 2], b_strides: [usize; 2], c_strides: [usize; 2]
//@ variant T = f16 bf16
//@ variant AT = 0 1
//@ variant BT = 0 1
//@ variant TILE = 128 64
//@ threads 128
//@ tiers 75 80

#include <type_traits>

#include "include/activation.cuh"
#include "include/mma.cuh"

struct __half;
constexpr bool BFLOAT = !std::is_same_v<T, __half>;
constexpr int DEPTH = 32;
// Three stages are the 48 KiB that need no opting in. Turing's third is in its registers.
#if __CUDA_ARCH__ >= 800
constexpr int STAGES = 3;
#else
constexpr int STAGES = 2;
#endif
constexpr int SLICE_CHUNKS = TILE * DEPTH / 8;
constexpr int QUARTER = TILE / 2, FRAGMENTS = QUARTER / 16;
// Tiles are taken in bands of this many rows, so that those in progress share operands in L2.
constexpr uint32_t BAND = 16;

// One operand's way from global memory to the tensor cores, in chunks of eight elements.
template <bool TRANSPOSED>
struct Operand {
  static constexpr int ACROSS = (TRANSPOSED ? TILE : DEPTH) / 8, COPIES = SLICE_CHUNKS / THREADS, LINE_STEP = THREADS / ACROSS;
  const T* next;
  uint64_t stride;
  int rows_left, k_left;
  ChunkCopy copies[COPIES];

  // The swizzle puts the same chunk of eight neighbouring lines in different banks.
  __device__ static int place(int line, int chunk) { return line * ACROSS + (chunk ^ (TRANSPOSED ? line % 8 : line / 2 % 4)); }
  __device__ static int own_place(int copy) { return place(threadIdx.x / ACROSS, threadIdx.x % ACROSS) + copy * THREADS; }

  __device__ Operand(const T* matrix, uint64_t stride, uint32_t first_row, uint32_t rows, uint32_t k) : stride(stride) {
    const int line = threadIdx.x / ACROSS, along = threadIdx.x % ACROSS * 8;
    next = matrix + (TRANSPOSED ? line * stride + first_row + along : (first_row + line) * stride + along);
    rows_left = rows - first_row - (TRANSPOSED ? along : line);
    k_left = k - (TRANSPOSED ? line : along);
  }

  __device__ void begin(uint4* slice) {
    const int lines_left = TRANSPOSED ? k_left : rows_left, bytes = 2 * min(max(TRANSPOSED ? rows_left : k_left, 0), 8);
#pragma unroll
    for (int i = 0; i < COPIES; i++) copies[i].begin(slice + own_place(i), next + i * LINE_STEP * stride, i * LINE_STEP < lines_left ? bytes : 0);
    next += TRANSPOSED ? DEPTH * stride : DEPTH;
    k_left -= DEPTH;
  }

  __device__ void end(uint4* slice) const {
#pragma unroll
    for (int i = 0; i < COPIES; i++) copies[i].end(slice + own_place(i));
  }

  // 16 rows by 16 of k, as four matrices that go down and then along k.
  __device__ static void load(uint32_t (&to)[4], const uint4* slice, int row, int k) {
    const int line = threadIdx.x % 8, down = threadIdx.x / 8 % 2, along = threadIdx.x / 16 % 2;
    load_matrices<TRANSPOSED>(to, slice + (TRANSPOSED ? place(k + 8 * along + line, row / 8 + down) : place(row + 8 * down + line, k / 8 + along)));
  }
};

constexpr int PITCH = QUARTER + 8;

// Finishes and stores a warp's 16 rows, a lane to each column.
__device__ __noinline__ void store_rows(const Args& args, const float* staged, uint64_t batch, uint32_t row, uint32_t column) {
#pragma unroll 1
  for (uint32_t along = threadIdx.x % 32; along < QUARTER && column + along < args.n; along += 32) {
    float sums[16];
    const float bias = args.has_bias ? float(args.bias[column + along]) : -0.0f;
#pragma unroll
    for (int i = 0; i < 16; i++) sums[i] = staged[i * PITCH + along] + bias;
    activate<16>(sums, args.activation);
    if (args.has_residual) {
#pragma unroll
      for (int i = 0; i < 16; i++) sums[i] += float(args.residual[(batch * args.m + min(row + i, args.m - 1)) * args.n + column + along]);
    }
    const uint64_t at = batch * args.c_strides[0] + row * args.c_strides[1] + column + along;
#pragma unroll
    for (int i = 0; i < 16; i++) {
      if (row + i >= args.m) break;
      if (args.wide) static_cast<float*>(args.c)[at + i * args.c_strides[1]] = sums[i];
      else static_cast<T*>(args.c)[at + i * args.c_strides[1]] = T(sums[i]);
    }
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 2) KERNEL(const __grid_constant__ Args args) {
  __shared__ uint4 ring[STAGES][2][SLICE_CHUNKS];
  const uint32_t m_tiles = (args.m + TILE - 1) / TILE, n_tiles = (args.n + TILE - 1) / TILE;
  const uint32_t batch = blockIdx.x / (m_tiles * n_tiles), in_batch = blockIdx.x % (m_tiles * n_tiles);
  const uint32_t band = in_batch / n_tiles / BAND * BAND, in_band = in_batch - band * n_tiles, height = min(BAND, m_tiles - band);
  const uint32_t first_row = (band + in_band % height) * TILE, first_column = in_band / height * TILE;
  const int warp = threadIdx.x / 32, row = warp / 2 * QUARTER, column = warp % 2 * QUARTER;

  Operand<AT> a(args.a + batch * args.a_strides[0], args.a_strides[1], first_row, args.m, args.k);
  Operand<BT> b(args.b + batch * args.b_strides[0], args.b_strides[1], first_column, args.n, args.k);
  const auto begin = [&](int stage) { a.begin(ring[stage][0]), b.begin(ring[stage][1]), ChunkCopy::commit(); };
  const auto end = [&](int stage) { a.end(ring[stage][0]), b.end(ring[stage][1]); };
#pragma unroll
  for (int stage = 0; stage < STAGES - 1; stage++) begin(stage), end(stage);

  float sums[FRAGMENTS][2 * FRAGMENTS][4] = {};
  int stage = 0, vacant = STAGES - 1;
#pragma unroll 1
  for (uint32_t done = 0; done < args.k; done += DEPTH) {
    ChunkCopy::wait<STAGES - 2>();
    __syncthreads();
#pragma unroll
    for (int k = 0; k < DEPTH; k += 16) {
      uint32_t from_a[FRAGMENTS][4], from_b[FRAGMENTS][4];
#pragma unroll
      for (int i = 0; i < FRAGMENTS; i++) a.load(from_a[i], ring[stage][0], row + 16 * i, k), b.load(from_b[i], ring[stage][1], column + 16 * i, k);
      // After the first fragments, so that the tensor cores start as soon as they can.
      if (k == 0) begin(vacant);
#pragma unroll
      for (int i = 0; i < FRAGMENTS; i++) {
#pragma unroll
        for (int j = 0; j < 2 * FRAGMENTS; j++) mma<BFLOAT>(sums[i][j], from_a[i], from_b[j / 2][j % 2], from_b[j / 2][j % 2 + 2]);
      }
    }
    end(vacant);
    vacant = stage, stage = stage + 1 == STAGES ? 0 : stage + 1;
  }
  ChunkCopy::wait<0>();
  __syncthreads();

  float* staged = reinterpret_cast<float*>(ring) + warp * 16 * PITCH;
  float* own = staged + threadIdx.x % 32 / 4 * PITCH + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < FRAGMENTS; i++) {
    if (first_row + row + 16 * i >= args.m) break;
#pragma unroll
    for (int j = 0; j < 2 * FRAGMENTS; j++) {
      *reinterpret_cast<float2*>(own + 8 * j) = {sums[i][j][0], sums[i][j][1]};
      *reinterpret_cast<float2*>(own + 8 * j + 8 * PITCH) = {sums[i][j][2], sums[i][j][3]};
    }
    __syncwarp();
    store_rows(args, staged, batch, first_row + row + 16 * i, first_column + column);
    __syncwarp();
  }
}
