// Moves values among a quad: the four lanes that share a row of a tensor core's sums.
#pragma once

// Of two lanes that lie `distance` apart, the first swaps its `upper` for the second's `lower`.
template <class Word>
__device__ void exchange(Word& lower, Word& upper, int distance) {
  const bool is_upper = threadIdx.x & distance;
  const Word received = __shfl_xor_sync(~0u, is_upper ? lower : upper, distance);
  lower = is_upper ? received : lower, upper = is_upper ? upper : received;
}

// A 4 x 4 transpose: lane i gets each lane's word i. It turns an accumulator's pairs of halves, which lie eight columns
// apart, into eight neighbouring columns for one 16-byte store.
__device__ inline uint4 transpose_quad(uint4 words) {
  exchange(words.x, words.y, 1), exchange(words.z, words.w, 1);
  exchange(words.x, words.z, 2), exchange(words.y, words.w, 2);
  return words;
}

template <class Combine>
__device__ float across_quad(float value, Combine combine) {
  value = combine(value, __shfl_xor_sync(~0u, value, 1));
  return combine(value, __shfl_xor_sync(~0u, value, 2));
}

// A reduce-scatter: lane i gets the maximum of four[i] over the quad. It overwrites `four`.
__device__ inline float share_out_maxima(float* four) {
  for (int i = 0; i < 2; i++) exchange(four[i], four[i + 2], 2), four[i] = fmaxf(four[i], four[i + 2]);
  exchange(four[0], four[1], 1);
  return fmaxf(four[0], four[1]);
}
