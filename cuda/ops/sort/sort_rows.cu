// Sorts short rows, or chosen groups of long ones, and writes the first `keep` of each with their
// positions. Ties go by position, which makes the sort stable.
//
// A block holds `slots` rows, each padded to a power of two, and runs a bitonic sort on them in shared memory. Bound by
// shared memory.
//
// For top-k, `group` is above 1. A row's candidates are then the runs of `group` elements that `groups` names, and
// `leaders` holds the best element of each run, in sorted order. A block with one row drops the candidates that sort
// after the last leader, which is usually most of them.
//
//@ args source: &[any], groups: &[u32], leaders: &[any], destination: &mut [any], positions: &mut [u32], rows: usize, stride: usize
//@ args len: u32, candidates: u32, group: u32, padded: u32, slots: u32, keep: u32, order: [usize; 4]
//@ variant WIDTH/CAPACITY = 1/4096 2/4096 4/4096 8/2048
//@ threads 256

#include "include/keys.cuh"

struct alignas(2 * sizeof(Key)) Entry {
  uint32_t position;
  Key key;
  __device__ bool operator<(const Entry& other) const {
    return key < other.key || (key == other.key && position < other.position);
  }
};

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  __shared__ Entry entries[CAPACITY];
  __shared__ uint32_t kept;
  const Stored* source = static_cast<const Stored*>(args.source);
  const uint64_t first_row = uint64_t(blockIdx.x) * args.slots;
  const uint32_t row_bits = __ffs(args.padded) - 1, group_bits = __ffs(args.group) - 1;
  const auto key_at = [&](const Stored* elements, uint64_t i) {
    return key_of(__ldg(elements + i), args.order, args.order[0]);
  };
  const Entry padding{~0u, ~Key(0)};
  const bool drops = args.group > 1 && args.slots == 1;
  const Key cutoff = drops ? key_at(static_cast<const Stored*>(args.leaders), (first_row + 1) * args.keep - 1) : 0;
  if (threadIdx.x == 0) kept = 0;
  __syncthreads();

  uint32_t padded = args.padded;
#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < args.slots * padded; i += THREADS) {
    const uint64_t row = first_row + (i >> row_bits);
    uint32_t position = i & (padded - 1);
    const bool is_candidate = row < args.rows && position < args.candidates;
    if (is_candidate && args.group > 1) {
      position = __ldg(args.groups + ((row * args.candidates + position) >> group_bits)) * args.group +
          (position & (args.group - 1));
    }
    const Entry entry =
        is_candidate && position < args.len ? Entry{position, key_at(source, row * args.stride + position)} : padding;
    // The order in which they are kept does not matter, since no two are equal.
    if (!drops) entries[i] = entry;
    else if (entry.key <= cutoff) entries[atomicAdd(&kept, 1)] = entry;
  }
  if (drops) {
    __syncthreads();
    padded = 1u << (32 - __clz(kept - 1));
    for (uint32_t i = kept + threadIdx.x; i < padded; i += THREADS) entries[i] = padding;
  }
  const uint32_t total = args.slots * padded;

  // Each merge starts by mirroring its two halves, so that every exchange runs the same way.
  for (uint32_t size = 2; size <= padded; size *= 2) {
    for (uint32_t distance = size / 2; distance > 0; distance /= 2) {
      __syncthreads();
      const uint32_t partner = distance == size / 2 ? size - 1 : distance;
      for (uint32_t pair = threadIdx.x; pair < total / 2; pair += THREADS) {
        const uint32_t low = 2 * pair - (pair & (distance - 1));
        const Entry a = entries[low], b = entries[low ^ partner];
        if (b < a) entries[low] = b, entries[low ^ partner] = a;
      }
    }
  }
  __syncthreads();

  for (uint32_t i = threadIdx.x; i < args.slots * args.keep; i += THREADS) {
    const uint64_t row = first_row + i / args.keep, to = first_row * args.keep + i;
    if (row >= args.rows) return;
    const uint32_t position = entries[i / args.keep * args.padded + i % args.keep].position;
    static_cast<Stored*>(args.destination)[to] = source[row * args.stride + position];
    args.positions[to] = position;
  }
}
