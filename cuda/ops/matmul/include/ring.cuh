// The multistage software pipeline of the kernels that have no TMA: a ring of STAGES slices of k in shared memory, each
// SLICE bytes deep, filled by cp.async or on Turing through registers. A block's tile is ROWS x COLUMNS, and each warp
// takes 64 columns of STRIPS strips of 16 rows.
//
// A is [batch, m, k] and B is [batch, n, k]. With AT or BT, that operand is stored [batch, k, m] or [batch, k, n].
// Stored rows are whole chunks of GRAIN bytes, and start on one.
#pragma once

#include "../../../include/chunk_copy.cuh"
#include "schedule.cuh"

constexpr int WARPS_ACROSS = COLUMNS / 64, STRIPS = ROWS / 16 / (THREADS / 32 / WARPS_ACROSS);
constexpr int DEPTH = SLICE / sizeof(T), STAGE_BYTES = (ROWS + COLUMNS) * SLICE;
static_assert(STAGES * STAGE_BYTES == SHARED_BYTES);

__device__ inline int warp_row() { return threadIdx.x / 32 / WARPS_ACROSS * STRIPS * 16; }
__device__ inline int warp_column() { return threadIdx.x / 32 % WARPS_ACROSS * 64; }

// Copies one operand's slices into the ring. A line of shared memory holds a stored row's share of a slice. With RUN,
// the lines of each 32 rows are permuted, so that a thread which reads every eighth line ends up with RUN neighbouring
// results.
template <int TILE, bool TRANSPOSED, int RUN = 0>
struct Operand {
  static constexpr int LINE_BYTES = TRANSPOSED ? TILE * sizeof(T) : SLICE, ACROSS = LINE_BYTES / GRAIN;
  static constexpr int COPIES = TILE * SLICE / GRAIN / THREADS, LINE_STEP = THREADS / ACROSS;
  const char* next;
  uint32_t stride;
  int rows_left, k_left;
  ChunkCopy<GRAIN> copies[COPIES];

  // The swizzle puts the same chunk of eight neighbouring lines in different banks.
  __device__ static constexpr int swizzle(int line) { return 16 * (LINE_BYTES >= 128 ? line % 8 : line / 2 % 4); }
  __device__ static uint32_t place(uint32_t line, uint32_t byte) { return line * LINE_BYTES + (byte ^ swizzle(line)); }

  __device__ static constexpr int row_in(int line) {
    constexpr int TOGETHER = RUN == 8 ? 2 : 1;
    if (TRANSPOSED || RUN == 0) return line;
    return line / 32 * 32 + line % 8 / TOGETHER * RUN + line / 8 % 4 * TOGETHER + line % TOGETHER;
  }

  __device__ void start(const T* matrix, uint64_t pitch, uint32_t first_row, uint32_t rows, uint32_t first_k,
                        int depth) {
    const uint32_t row = row_in(threadIdx.x / ACROSS), along = threadIdx.x % ACROSS * (GRAIN / sizeof(T));
    const uint32_t own_row = first_row + (TRANSPOSED ? along : row), own_k = TRANSPOSED ? row : along;
    matrix += TRANSPOSED ? (first_k + own_k) * pitch + own_row : own_row * pitch + first_k + own_k;
    next = reinterpret_cast<const char*>(matrix), stride = pitch * sizeof(T);
    rows_left = rows - own_row, k_left = depth - own_k;
  }

  __device__ static uint32_t target(uint32_t slice, int copy) {
    const uint32_t first = place(threadIdx.x / ACROSS, threadIdx.x % ACROSS * GRAIN);
    return slice + (first ^ swizzle(copy * LINE_STEP)) + copy * THREADS * GRAIN;
  }

  // Begins one of PARTS shares of the next slice.
  template <int PARTS>
  __device__ void begin(uint32_t slice, int part) {
    const int lines_left = TRANSPOSED ? (rows_left > 0 ? k_left : 0) : (k_left > 0 ? rows_left : 0);
#pragma unroll
    for (int i = part; i < COPIES; i += PARTS) {
      const int line = row_in(i * LINE_STEP);
      // The compiler would spend several instructions on from += stride * line.
      const char* from = next;
      if (line > 0) asm volatile("mad.wide.u32 %0, %1, %2, %0;" : "+l"(from) : "r"(stride), "r"(line));
      copies[i].begin(target(slice, i), from, line < lines_left);
    }
  }

  __device__ void end(uint32_t slice) {
#pragma unroll
    for (int i = 0; i < COPIES; i++) copies[i].end(target(slice, i));
    next += TRANSPOSED ? uint64_t(stride) * DEPTH : SLICE;
    k_left -= DEPTH;
  }
};

extern __shared__ __align__(128) uint8_t memory[];

// The stage that was last read is filled again in PARTS shares, which the kernel spreads among its products.
template <class A, class B, int PARTS>
struct Ring {
  A a;
  B b;
  uint32_t base, current, vacant;

  __device__ Ring() {
    // The shuffle keeps the compiler from working the address out again in each turn of the main loop.
    base = __shfl_sync(~0u, shared_address(memory), 0);
  }
  __device__ uint32_t slice_of_a() const { return current; }
  __device__ uint32_t slice_of_b() const { return current + ROWS * SLICE; }
  // nvcc 12.2 never finishes with a pointer that is converted from `vacant` itself.
  __device__ uint8_t* vacant_stage() const { return memory + (vacant - base); }

  __device__ void fill(int part) {
    a.template begin<PARTS>(vacant, part);
    b.template begin<PARTS>(vacant + ROWS * SLICE, part);
  }

  __device__ void commit() { a.end(vacant), b.end(vacant + ROWS * SLICE), commit_copies(); }

  // The pipeline's prologue: it starts the copies of a tile's first STAGES - 1 slices.
  __device__ void start(const Args& args, Tile tile) {
    const uint64_t batch = tile.batch(args);
    a.start(args.a + batch * args.a_strides[0], args.a_strides[1], tile.row, args.m, tile.first_k(args),
            tile.depth(args));
    b.start(args.b + batch * args.b_strides[0], args.b_strides[1], tile.column, args.n, tile.first_k(args),
            tile.depth(args));
    current = vacant = base;
#pragma unroll 1
    for (int stage = 0; stage < STAGES - 1; stage++, vacant += STAGE_BYTES) {
#pragma unroll
      for (int part = 0; part < PARTS; part++) fill(part);
      commit();
    }
  }

  __device__ void await_slice() { wait_for_copies<STAGES - 2>(), __syncthreads(); }

  // Moves to the next slice. Call it once `fill` has begun every share, and the current slice has been read.
  __device__ void advance() {
    commit(), await_slice();
    vacant = current;
    current = current == base + (STAGES - 1) * STAGE_BYTES ? base : current + STAGE_BYTES;
  }

  // Waits for every copy before the ring is reused, since zeros for the slices past k may still be on their way.
  __device__ void drain() { commit_copies(), wait_for_copies<0>(), __syncthreads(); }
};
