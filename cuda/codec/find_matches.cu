// The LZ77 match search of one tile, for the LZ4 and GDeflate encoders.
//
// A warp takes a tile. It looks up 32 places at once, in a hash table of where each four bytes were last seen, and then
// picks matches from the left. Bound by the latency of its loads.
//
// The result does not depend on timing, and obeys LZ4's rules for the end of a block.
//
//@ args input: &[u8], lists: &mut [u32], total: u32
//@ threads 32

#include "include/matches.cuh"
#include "include/words.cuh"

// The WGSL twin must fit this table and its other arrays in the 16 KiB that every device has.
constexpr uint32_t TABLE = 3840;
// Each lane compares this many words by itself; the warp extends a match that fills them.
constexpr int WORDS = 4;
// LZ4 ends a block with at least 5 literals, and starts no match within 12 bytes of the end.
constexpr uint32_t LAST_LITERALS = 5, LAST_MATCH = 12;

__device__ uint32_t equal_bytes(uint32_t a, uint32_t b) { return __clz(__brev(a ^ b)) / 8; }

// Where a match that has reached `end` stops.
__device__ uint32_t extend(const Words& words, uint32_t end, uint32_t distance, uint32_t limit) {
  for (; end < limit; end += 128) {
    const uint32_t at = end + 4 * threadIdx.x, equal = equal_bytes(words(at), words(at - distance));
    if (const uint32_t differing = lanes_where(equal < 4))
      return min(from_lane(at + equal, first_of(differing)), limit);
  }
  return limit;
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  // An entry is a place plus one, so that zero means empty.
  __shared__ uint32_t latest[TABLE];
  const uint32_t lane = threadIdx.x;
  for (uint32_t i = lane; i < TABLE; i += 32) latest[i] = 0;
  const Tile<uint32_t> tile(args.input, args.total, args.lists);
  const Words words(tile.bytes, tile.len);
  const uint32_t limit = tile.len - LAST_LITERALS;

  // A token is a literal or a match. `saved` sums length - 1 over the matches, so a token's index is place - saved.
  uint32_t matches = 0, saved = 0;
  for (uint32_t window = 0; window + LAST_MATCH <= tile.len;) {
    const uint32_t place = window + lane;
    uint32_t here[WORDS], there[WORDS];
    words.read(place, here);
    uint32_t* entry = &latest[(here[0] * 0x9e3779b1u >> 16) * TABLE >> 16];
    __syncwarp();
    const uint32_t seen = *entry, distance = place + 1 - seen;
    __syncwarp();
    atomicMax(entry, place + 1);

    uint32_t length = 0;
    if (seen && place + LAST_MATCH <= tile.len) {
      words.read(seen - 1, there);
#pragma unroll
      for (int i = WORDS - 1; i >= 0; i--) length = here[i] == there[i] ? length + 4 : equal_bytes(here[i], there[i]);
      length = min(length, limit - place);
    }
    // Lazy matching: a place stays a literal if the next one has a longer match.
    const uint32_t next_length = from_lane(length, min(lane + 1, 31u));
    uint32_t starts = lanes_where(length >= MIN_MATCH && next_length <= length), end = 0;
    while (starts) {
      const uint32_t first = first_of(starts), start = window + first;
      end = start + from_lane(length, first);
      if (end - start == 4 * WORDS) end = extend(words, end, from_lane(distance, first), limit);
      if (lane == first) tile.put(matches, {start, end - start, distance, start - saved});
      matches += 1, saved += end - start - 1;
      starts = end - window < 32 ? starts & ALL << (end - window) : 0;
    }
    window = max(window + 32, end);
  }
  if (lane == 0) tile.matches() = matches, tile.tokens() = tile.len - saved;
}
