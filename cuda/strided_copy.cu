// Copies `count` elements of WIDTH bytes between two strided views of one shape, whose axes are
// listed innermost first. Each thread moves ITEMS elements, a block's width apart. Bound by memory
// when the innermost strides are 1.
//
//@ args source: &[any], destination: &mut [any], count: usize, rank: usize
//@ args shape: [usize; 6], source_strides: [usize; 6], destination_strides: [usize; 6]
//@ variant WIDTH = 1 2 4 8 16
//@ threads 256

#include "include/numbers.cuh"

constexpr int ITEMS = 8;
constexpr int MAX_RANK = 6;
using Element = Packet<std::conditional_t<WIDTH == 1, uint8_t, std::conditional_t<WIDTH == 2, uint16_t, uint32_t>>, (WIDTH + 3) / 4>;

template <class Index>
__device__ void copy(const Args& args) {
  const Index first = Index(blockIdx.x) * (THREADS * ITEMS) + threadIdx.x;
  Element values[ITEMS];
  uint64_t targets[ITEMS];
#pragma unroll
  for (int j = 0; j < ITEMS; j++) {
    Index rest = first + j * THREADS;
    if (rest >= args.count) break;
    uint64_t from = 0, to = 0;
#pragma unroll
    for (int axis = 0; axis < MAX_RANK; axis++) {
      const bool last = axis + 1 == args.rank;
      const Index outer = last ? 0 : rest / Index(args.shape[axis]);
      const Index at = rest - outer * Index(args.shape[axis]);
      from += at * args.source_strides[axis];
      to += at * args.destination_strides[axis];
      if (last) break;
      rest = outer;
    }
    values[j] = static_cast<const Element*>(args.source)[from];
    targets[j] = to;
  }
#pragma unroll
  for (int j = 0; j < ITEMS; j++) {
    if (first + j * THREADS < args.count) static_cast<Element*>(args.destination)[targets[j]] = values[j];
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  // Dividing in 64 bits takes several times as long.
  if (args.count < (1u << 31)) copy<uint32_t>(args);
  else copy<uint64_t>(args);
}
