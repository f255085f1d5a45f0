// Builds length-limited Huffman codes in shared memory. The whole warp calls each function.
#pragma once

#include "deflate.cuh"
#include "warp.cuh"

// Sets lengths of at most `longest` bits. At least two of the weights are not zero.
__device__ void choose_lengths(const uint32_t* weights, uint32_t* lengths, uint32_t symbols, uint32_t longest) {
  // An inner node's entry is its weight, then its parent, then its depth.
  __shared__ uint32_t sorted[FIRST_DISTANCE], leaf_parents[FIRST_DISTANCE], nodes[FIRST_DISTANCE];
  __syncwarp();
  uint32_t leaves = 0;
  for (uint32_t first = 0; first < symbols; first += 32) {
    const uint32_t symbol = first + threadIdx.x, weight = symbol < symbols ? weights[symbol] : 0;
    if (symbol < symbols) lengths[symbol] = 0;
    leaves += __popc(lanes_where(weight));
    if (!weight) continue;
    uint32_t rank = 0;
    for (uint32_t other = 0; other < symbols; other++) rank += weights[other] - 1 < weight - (other >= symbol);
    sorted[rank] = symbol;
  }
  __syncwarp();

  // One lane builds the tree from two queues, of leaves and of nodes. If it is too deep, raising the least weight
  // flattens it, and leaves the symbols in sorted order.
  for (uint32_t least = 1, deepest = ALL; threadIdx.x == 0 && deepest > longest; least *= 2) {
    uint32_t leaf = 0, node = 0;
    const auto lightest = [&](uint32_t parent) {
      const uint32_t of_leaf = leaf < leaves ? max(weights[sorted[leaf]], least) : ALL,
                     of_node = node < parent ? nodes[node] : ALL;
      if (of_leaf <= of_node) leaf_parents[leaf++] = parent;
      else nodes[node++] = parent;
      return min(of_leaf, of_node);
    };
    for (uint32_t parent = 0; parent < leaves - 1; parent++) {
      const uint32_t weight = lightest(parent);
      nodes[parent] = weight + lightest(parent);
    }
    nodes[leaves - 2] = 0;
    for (uint32_t i = leaves - 2; i--;) nodes[i] = nodes[nodes[i]] + 1;
    deepest = nodes[0] + 1;
  }
  __syncwarp();
  for (uint32_t leaf = threadIdx.x; leaf < leaves; leaf += 32) lengths[sorted[leaf]] = nodes[leaf_parents[leaf]] + 1;
  __syncwarp();
}

// Sets the canonical codewords, first bit lowest. Each lane hands out those of one length.
__device__ void assign_codewords(const uint32_t* lengths, uint32_t* codewords, uint32_t symbols) {
  const uint32_t length = threadIdx.x, share = length && length < 16 ? 1u << (32 - length) : 0;
  __syncwarp();
  uint32_t space = 0;
  for (uint32_t i = 0; i < symbols; i++) space += lengths[i] == length ? share : 0;
  uint32_t next = running_sum(space) - space;
  for (uint32_t i = 0; i < symbols; i++) {
    if (lengths[i] == length) codewords[i] = __brev(next), next += share;
  }
  __syncwarp();
}
