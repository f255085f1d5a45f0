// What the attention kernels share.
//
// A row of `qkv` is a token's query heads, then its key heads, then its value heads. Each of the `kv_heads` serves a
// group of query heads (grouped-query attention). Query q sees key k if q - before <= k <= q + after, which covers
// full, causal and sliding-window masks. The softmax uses exp2, so `scale` and `bias` include a factor of log2(e).
#pragma once

#include "span.cuh"

constexpr int QUERIES = 64;
// A head's relative position bias is a table over key - query, which is clamped to this distance.
constexpr int REACH = 128;
// The running maximum starts here and not at -infinity, which would give NaN if a query's first keys were all masked.
constexpr float LOWEST = -3.4028234e38f;

// Where a head's parts lie in a row of `qkv`, and the row's length.
struct Columns {
  uint32_t query, key, value, stride;
};

__device__ inline Columns columns_of(const Args& args, uint32_t head) {
  const uint32_t key = (args.heads + head / (args.heads / args.kv_heads)) * SIZE;
  return {head * SIZE, key, key + args.kv_heads * SIZE, (args.heads + 2 * args.kv_heads) * SIZE};
}

// The keys that are seen by any of `queries` consecutive queries, from a tile's first on.
struct KeyRange {
  int begin, end;
};

__device__ inline KeyRange keys_of(const Args& args, Span tile, int queries) {
  return {max(int(tile.from) - args.before, 0), min(int(tile.from) + queries + args.after, int(tile.len))};
}

__device__ inline bool sees(const Args& args, int query, int key, int len) {
  return key < len && key >= query - args.before && key <= query + args.after;
}

// The arguments' type is a parameter, since not every kernel has a bias.
template <class Biased>
__device__ float distance_bias(const Biased& args, uint32_t head, int query, int key) {
  return __ldg(args.bias + head * (2 * REACH + 1) + REACH + min(max(key - query, -REACH), REACH));
}

// Whether a tile is the first of those that a block takes `together`.
__device__ inline bool leads(Span tile, int together) { return tile.len > 0 && tile.from / QUERIES % together == 0; }
