// Turns the bits of an element of WIDTH bytes into an unsigned key with the wanted order.
#pragma once

#include <type_traits>

using Stored = std::conditional_t<WIDTH == 1, uint8_t,
               std::conditional_t<WIDTH == 2, uint16_t,
               std::conditional_t<WIDTH == 4, uint32_t, uint64_t>>>;
using Key = std::conditional_t<WIDTH == 8, uint64_t, uint32_t>;

// `order` is a float's infinity (0 for an integer), the bits to flip in the leading word and in the
// other, and a NaN's key. Each is one word, the leading one where a key has two.
__device__ inline Key key_of(Key bits, const uint64_t (&order)[4], bool is_float) {
  const auto spread = [](uint32_t leading, uint32_t other) {
    return Key(WIDTH == 8 ? uint64_t(leading) << 32 | other : leading);
  };
  const Key sign = Key(1) << (8 * WIDTH - 1), magnitude = bits & (sign - 1), flip = spread(order[1], order[2]);
  if (!is_float) return bits ^ flip;
  // The two zeros get one key, as NumPy holds them equal.
  return magnitude > spread(order[0], 0) ? spread(order[3], order[3])
                                         : (bits & sign ? sign - magnitude : sign + magnitude) ^ flip;
}
