// A tile to compress, and the matches that find_matches.cu lists for it.
#pragma once

#include "warp.cuh"

// These must equal the constants in src/codec.
constexpr uint32_t TILE_BYTES = 65536, SLOT_BYTES = 66048, LIST_WORDS = 32768;
constexpr uint32_t MIN_MATCH = 4;

// `token` counts the literals and matches before it.
struct Match {
  uint32_t start, length, distance, token;
};

// A list is two words of counts, then two for each match. No match starts in a tile's last bytes, which leaves room for
// the counts.
template <class Word>
struct Tile {
  const uint8_t* bytes;
  uint32_t len;
  Word* list;

  __device__ Tile(const uint8_t* input, uint32_t total, Word* lists)
      : bytes(input + blockIdx.x * TILE_BYTES), len(min(total - blockIdx.x * TILE_BYTES, TILE_BYTES)),
        list(lists + blockIdx.x * LIST_WORDS) {}

  __device__ Word& matches() const { return list[0]; }
  __device__ Word& tokens() const { return list[1]; }

  __device__ void put(uint32_t index, const Match& match) const {
    reinterpret_cast<uint2*>(list)[index + 1] = {match.start | match.length << 16, match.distance | match.token << 16};
  }

  // An index past the last match gives an empty one at the tile's end.
  __device__ Match get(uint32_t index) const {
    if (index >= matches()) return {len, 0, 0, tokens()};
    const uint2 words = reinterpret_cast<const uint2*>(list)[index + 1];
    return {words.x & 0xffff, words.x >> 16, words.y & 0xffff, words.y >> 16};
  }
};
