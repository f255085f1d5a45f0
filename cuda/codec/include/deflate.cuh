// The alphabets of Deflate64, which GDeflate uses.
#pragma once

constexpr uint32_t END_OF_BLOCK = 256, FIRST_LENGTH = 257, LONG_LENGTH = 285;
// Literals and lengths, then distances, in one array.
constexpr uint32_t FIRST_DISTANCE = 288, SYMBOLS = 320, LENGTH_SYMBOLS = 19;
enum BlockType : uint32_t { STORED, FIXED, DYNAMIC };

__device__ inline uint32_t fixed_length(uint32_t symbol) {
  return symbol < 144 ? 8 : symbol < 256 ? 9 : symbol < 280 ? 7 : symbol < FIRST_DISTANCE ? 8 : 5;
}

// The order of a header's 3-bit lengths: 16, 17, 18, 0, 8, 7, 9, 6 and so on outward.
__device__ inline uint32_t length_symbol_at(uint32_t place) {
  return place < 3 ? 16 + place : place == 3 ? 0 : place % 2 ? 9 - (place - 1) / 2 : 6 + place / 2;
}

// Lengths and distances both count in groups of 2^GROUP codes, each group with one more extra bit.
template <uint32_t GROUP>
struct Scale {
  __device__ static uint32_t extra_bits(uint32_t code) { return max(code >> GROUP, 1u) - 1; }
  __device__ static uint32_t base(uint32_t code) { return (code - (extra_bits(code) << GROUP)) << extra_bits(code); }
  __device__ static uint32_t code_of(uint32_t value) {
    const uint32_t extra = 31 - __clz(value >> GROUP | 1);
    return (extra << GROUP) + (value >> extra);
  }
};
using Lengths = Scale<2>;    // From 3.
using Distances = Scale<1>;  // From 1.
