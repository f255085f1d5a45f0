// Sorts short rows, or chosen groups of long ones, and writes the first `keep` of each with their
// positions. Ties go by position, which makes the sort stable.
//
// A block holds `slots` rows, each padded to a power of two, and runs a bitonic network on them in
// shared memory. With `group` above 1, a row's candidates are the runs of that many elements which
// `groups` names. Bound by shared memory.
//
//@ args source: &[any], groups: &[u32], destination: &mut [any], positions: &mut [u32], rows: usize, stride: usize
//@ args len: u32, candidates: u32, group: u32, padded: u32, slots: u32, keep: u32, order: [usize; 4]
//@ variant WIDTH/CAPACITY = 1/4096 2/4096 4/4096 8/2048
//@ threads 256

#include "include/keys.cuh"

struct alignas(2 * sizeof(Key)) Entry {
  uint32_t position;
  Key key;
  __device__ bool operator<(const Entry& other) const { return key < other.key || (key == other.key && position < other.position); }
};

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  __shared__ Entry entries[CAPACITY];
  const Stored* source = static_cast<const Stored*>(args.source);
  const uint64_t first_row = uint64_t(blockIdx.x) * args.slots;
  const uint32_t total = args.slots * args.padded, row_bits = __ffs(args.padded) - 1, group_bits = __ffs(args.group) - 1;

#pragma unroll 4
  for (uint32_t i = threadIdx.x; i < total; i += THREADS) {
    const uint64_t row = first_row + (i >> row_bits);
    uint32_t position = i & (args.padded - 1);
    const bool is_candidate = row < args.rows && position < args.candidates;
    if (is_candidate && args.group > 1) {
      position = args.groups[(row * args.candidates + position) >> group_bits] * args.group + (position & (args.group - 1));
    }
    entries[i] = is_candidate && position < args.len ? Entry{position, key_of(source[row * args.stride + position], args.order, args.order[0])}
                                                     : Entry{~0u, ~Key(0)};
  }

  // Each merge starts by mirroring its two halves, so that every exchange runs the same way.
  for (uint32_t size = 2; size <= args.padded; size *= 2) {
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
