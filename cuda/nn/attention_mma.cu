// FlashAttention-2 within each sequence of a packed batch (varlen), by mma.sync: y = softmax(scale Q K^T + bias) V.
//
// A block takes one head of STRIPS neighbouring tiles of queries, and each warp STRIPS strips of 16. Keys and values
// pass through shared memory KEYS at a time, and an online softmax keeps up with them, so scores never leave the
// registers. Keys that the mask hides from the whole block are never read. Bound by memory for short sequences. For
// long ones it is bound by shared memory, which a second strip relieves.
//
//@ args qkv: &[T], tiles: &[u32], bias: &[f32], y: &mut [T]
//@ args count: u32, heads: u32, kv_heads: u32, before: i32, after: i32, scale: f32, has_bias: u32
//@ variant T = f16 bf16
//@ variant SIZE/KEYS/STRIPS = 32|64/64/1|2 128/32/1|2 256/32/1
//@ threads 128
//@ shared 128 * STRIPS * SIZE + 1024 * STRIPS + 8 * KEYS * SIZE + 64 * KEYS
//@ tiers 75 80 90a
//@ tiers 80 if STRIPS = 2
//@ tiers 80 90a if T = bf16
//@ tiers 80 90a if SIZE = 256

#include "../include/chunk_copy.cuh"
#include "../include/mma.cuh"
#include "../include/overlap.cuh"
#include "include/softmax.cuh"

// One chunk of padding a row clears the bank conflicts.
constexpr int CHUNKS = SIZE / 8, PITCH = CHUNKS + 1;
constexpr int BLOCKS_AT_ONCE = STRIPS > 1    ? (SIZE == 32 ? 3 : 2)
                               : SIZE == 32  ? 6
                               : SIZE == 64  ? 4
                               : SIZE == 128 ? 3
                                             : 1;

struct Shared {
  uint4 queries[STRIPS * QUERIES][PITCH], keys[2][KEYS][PITCH], values[2][KEYS][PITCH];
};
static_assert(sizeof(Shared) == SHARED_BYTES);

// Rows past `count` are zeros, so nothing of the next sequence is ever multiplied.
template <int ROWS>
__device__ void copy_rows(uint4 (&to)[ROWS][PITCH], const T* from, uint32_t stride, int count) {
#pragma unroll
  for (int i = 0; i < ROWS * CHUNKS / THREADS; i++) {
    const int row = i * (THREADS / CHUNKS) + threadIdx.x / CHUNKS, chunk = threadIdx.x % CHUNKS;
    ChunkCopy<> copy;
    copy.begin(shared_address(&to[row][chunk]), from + (row < count ? row * stride : 0) + 8 * chunk, row < count);
    copy.end(shared_address(&to[row][chunk]));
  }
}

using Rows = const uint4 (*)[PITCH];

__device__ __forceinline__ void find_scores(float (&scores)[STRIPS][KEYS / 2], Rows queries, Rows keys) {
  const int lane = threadIdx.x % 32;
  uint32_t a[STRIPS][4], b[4];
#pragma unroll
  for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
#pragma unroll
    for (int i = 0; i < STRIPS; i++) load_matrices<false>(a[i], &queries[16 * i + lane % 16][chunk + lane / 16]);
#pragma unroll
    for (int j = 0; j < KEYS / 8; j += 2) {
      load_matrices<false>(b, &keys[8 * j + lane / 16 * 8 + lane % 8][chunk + lane / 8 % 2]);
#pragma unroll
      for (int i = 0; i < STRIPS; i++) {
        mma<T>(scores[i] + 4 * j, a[i], b[0], b[1]), mma<T>(scores[i] + 4 * j + 4, a[i], b[2], b[3]);
      }
    }
  }
}

__device__ __forceinline__ void add_values(float (&sums)[STRIPS][SIZE / 2], const uint32_t (&weights)[STRIPS][KEYS / 4],
                                           Rows values) {
  const int lane = threadIdx.x % 32;
  uint32_t b[4];
#pragma unroll
  for (int step = 0; step < KEYS / 16; step++) {
#pragma unroll
    for (int chunk = 0; chunk < CHUNKS; chunk += 2) {
      load_matrices<true>(b, &values[16 * step + lane % 16][chunk + lane / 16]);
#pragma unroll
      for (int i = 0; i < STRIPS; i++) {
        const uint32_t *own = weights[i] + 4 * step, a[4] = {own[0], own[1], own[2], own[3]};
        mma<T>(sums[i] + 4 * chunk, a, b[0], b[1]), mma<T>(sums[i] + 4 * chunk + 4, a, b[2], b[3]);
      }
    }
  }
}

__device__ __forceinline__ void attend(const Args& args, Shared* shared, Span text, uint32_t head) {
  const Columns columns = columns_of(args, head);
  const uint32_t stride = columns.stride;
  const int first_row = threadIdx.x / 32 * 16 * STRIPS, len = text.len, first_query = text.from + first_row;
  const T* own = args.qkv + uint64_t(text.start) * stride;
  const KeyRange seen = keys_of(args, text, STRIPS * QUERIES);
  const auto fetch = [&](int first, int stage) {
    if (first < seen.end) {
      const T* from = own + columns.key + uint64_t(first) * stride;
      copy_rows(shared->keys[stage], from, stride, len - first);
      copy_rows(shared->values[stage], from + args.kv_heads * SIZE, stride, len - first);
    }
    commit_copies();
  };
  copy_rows(shared->queries, own + uint64_t(text.from) * stride + columns.query, stride, len - text.from);
  fetch(seen.begin, 0);

  float sums[STRIPS][SIZE / 2] = {};
  OnlineSoftmax softmax[STRIPS];
  for (int first = seen.begin, stage = 0; first < seen.end; first += KEYS, stage ^= 1) {
    wait_for_copies<0>();
    __syncthreads();
    fetch(first + KEYS, stage ^ 1);
    const int last_query = first_query + 16 * STRIPS - 1;
    if (first_query >= len || first > last_query + args.after || first + KEYS <= first_query - args.before) continue;

    float scores[STRIPS][KEYS / 2] = {};
    uint32_t weights[STRIPS][KEYS / 4];
    find_scores(scores, shared->queries + first_row, shared->keys[stage]);
#pragma unroll
    for (int i = 0; i < STRIPS; i++) {
      if (STRIPS == 1 && args.has_bias) {
        const int query = first_query + threadIdx.x % 32 / 4, key = first + threadIdx.x % 4 * 2;
        const float unscale = 1 / args.scale;
#pragma unroll
        for (int j = 0; j < KEYS / 2; j++) {
          scores[i][j] += unscale * distance_bias(args, head, query + j / 2 % 2 * 8, key + j / 4 * 8 + j % 2);
        }
      }
      mask(args, scores[i], first_query + 16 * i, first, len);
    }
#pragma unroll
    for (int i = 0; i < STRIPS; i++) softmax[i].weigh(scores[i], args.scale), pack_weights(weights[i], scores[i]);
#pragma unroll
    for (int i = 0; i < STRIPS; i++) softmax[i].rescale(sums[i]);
    add_values(sums, weights, shared->values[stage]);
  }
#pragma unroll
  for (int i = 0; i < STRIPS && first_query < len; i++) {
    softmax[i].store(args, sums[i], text, head, first_query + 16 * i);
  }
}

// A task is one head of one tile. With STRIPS = 1 the grid may have fewer blocks than tasks, which suits tiny
// sequences, and a CUDA graph's table of tiles, which is padded with empty ones.
extern "C" __global__ void __launch_bounds__(THREADS, BLOCKS_AT_ONCE) KERNEL(const Args args) {
  extern __shared__ Shared shared[];
  admit_next_kernel();
  // A large grid goes backwards, so that it starts on what the product before it left in L2, and on a causal mask's
  // longest rows. In a small one the busy blocks go first, and so spread over the device.
  uint32_t task = gridDim.x > 1024 ? gridDim.x - 1 - blockIdx.x : blockIdx.x;
  // No kernel writes the tiles, so they are read before the wait. An idle block exits without waiting, but task 0
  // always waits, so that this kernel cannot end before the previous one.
  Span text = load_span(args.tiles, task / args.heads);
  if (task > 0 && !leads(text, STRIPS)) return;
  wait_for_earlier_kernels();
  while (text.len > 0) {
    if (leads(text, STRIPS)) attend(args, shared, text, task % args.heads);
    if (STRIPS > 1 || (task += gridDim.x) >= args.count * args.heads) return;
    text = load_span(args.tiles, task / args.heads);
    __syncthreads();
  }
}
