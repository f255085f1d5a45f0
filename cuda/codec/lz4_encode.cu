// Writes a tile's matches as an LZ4 block, at the start of its slot in `output`.
//
// A warp takes a tile. It places 32 sequences by a prefix sum of their sizes, and then writes them 32 bytes at a time,
// a byte to a lane. Bound by the latency of its shuffles and loads.
//
//@ args input: &[u8], lists: &[u32], output: &mut [u8], sizes: &mut [u32], total: u32
//@ threads 32

#include "include/matches.cuh"

// How many bytes a length takes beyond its half of the token, and byte `i` of them.
__device__ uint32_t length_bytes(uint32_t length) { return (length + 240) / 255; }
__device__ uint32_t length_byte(uint32_t length, uint32_t i) { return min(length - 15 - 255 * i, 255u); }

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  const Tile<const uint32_t> tile(args.input, args.total, args.lists);
  uint8_t* output = args.output + blockIdx.x * SLOT_BYTES;
  uint32_t written = 0;
  for (uint32_t first = 0; first <= tile.matches(); first += 32) {
    const uint32_t index = first + threadIdx.x;
    const Match own = tile.get(index), before = index ? tile.get(index - 1) : Match{};
    const uint32_t own_source = before.start + before.length, own_literals = own.start - own_source;
    const uint32_t own_length = max(own.length, MIN_MATCH) - MIN_MATCH;
    const uint32_t size = index > tile.matches()
        ? 0
        : 1 + length_bytes(own_literals) + own_literals + (own.length ? 2 + length_bytes(own_length) : 0);
    const uint32_t end = written + running_sum(size), stop = from_lane(end, 31);

    for (; written < stop; written = min(written + 32, stop)) {
      const uint32_t place = written + threadIdx.x, owner = owner_of(place, end),
                     i = place - from_lane(end - size, owner);
      const uint32_t source = from_lane(own_source, owner), literals = from_lane(own_literals, owner);
      const uint32_t length = from_lane(own_length, owner), distance = from_lane(own.distance, owner);
      const uint32_t head = 1 + length_bytes(literals), tail = head + literals;
      if (place < stop) {
        output[place] = i == 0         ? min(literals, 15u) << 4 | min(length, 15u)
                        : i < head     ? length_byte(literals, i - 1)
                        : i < tail     ? tile.bytes[source + i - head]
                        : i < tail + 2 ? distance >> 8 * (i - tail)
                                       : length_byte(length, i - tail - 2);
      }
    }
  }
  if (threadIdx.x == 0) args.sizes[blockIdx.x] = written;
}
