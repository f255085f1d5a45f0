// Chooses the tile of C that a block takes. With split-K, C has a matrix for each of the `parts` of each batch.
//
//@ args tiles: u32, m_tiles: u32, n_tiles: u32, m: u32, n: u32, k: u32, parts: u32, part_k: u32
//@ args a_strides: [usize; 2], b_strides: [usize; 2], c_strides: [usize; 2]
#pragma once

struct Tile {
  uint32_t matrix, row, column;

  __device__ uint32_t batch(const Args& args) const { return args.parts > 1 ? matrix / args.parts : matrix; }
  __device__ uint32_t first_k(const Args& args) const { return (matrix - batch(args) * args.parts) * args.part_k; }
  __device__ uint32_t depth(const Args& args) const { return min(args.part_k, args.k - first_k(args)); }
};

// Tiles go column by column through bands of 2,048 rows (a grouped, or swizzled, order), so that those in progress
// share operands in L2.
template <int HEIGHT, int WIDTH>
__device__ Tile tile_at(const Args& args, uint32_t index) {
  constexpr uint32_t BAND = 2048 / HEIGHT;
  const uint32_t per_matrix = args.m_tiles * args.n_tiles, per_band = min(BAND, args.m_tiles) * args.n_tiles;
  uint32_t matrix = 0, first = 0;
  // The first band skips these divisions, whose latency would show in a small product's time.
  if (index >= per_band) {
    matrix = index / per_matrix, index -= matrix * per_matrix;
    first = index / per_band * BAND, index -= first * args.n_tiles;
  }
  const uint32_t height = min(BAND, args.m_tiles - first), column = index / height;
  return {matrix, (first + index - column * height) * HEIGHT, column * WIDTH};
}
