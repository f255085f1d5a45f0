// An all-reduce over `lanes` neighbouring threads, a power of two: by shuffles in a warp, then through shared memory.
#pragma once

#include <type_traits>

// Every thread of the warp calls it, or of the block if `lanes` exceeds 32. `partials` then needs a place for each
// warp, and serves only one call.
template <class Word, class Combine>
__device__ Word across_lanes(Word value, uint32_t lanes, std::remove_cv_t<Word>* partials, Combine combine) {
  for (uint32_t distance = 1; distance < min(lanes, 32u); distance *= 2)
    value = combine(value, __shfl_xor_sync(~0u, value, distance));
  if (lanes <= 32) return value;
  if (threadIdx.x % 32 == 0) partials[threadIdx.x / 32] = value;
  __syncthreads();
  const Word* own = partials + (threadIdx.x & ~(lanes - 1)) / 32;
  value = own[0];
  for (uint32_t warp = 1; warp < lanes / 32; warp++) value = combine(value, own[warp]);
  return value;
}
