// What the attention kernels share. A row of `qkv` is a token's queries, then its keys and values.
// Scores are in base 2: `scale` and `bias` hold the factor.
#pragma once

#include "span.cuh"

constexpr int QUERIES = 64;
// A head's bias is a function of the distance from query to key, and is level beyond this.
constexpr int REACH = 128;

__device__ inline float distance_bias(const Args& args, uint32_t head, int query, int key) {
  return __ldg(args.bias + head * (2 * REACH + 1) + REACH + min(max(key - query, -REACH), REACH));
}
