// A sequence in a packed batch, and a place in it: a tile's first query, or the first token to pool.
#pragma once

struct Span {
  uint32_t start, len, from;
};

__device__ inline Span load_span(const uint32_t* spans, uint32_t i) {
  return {spans[3 * i], spans[3 * i + 1], spans[3 * i + 2]};
}
