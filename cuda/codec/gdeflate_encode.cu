// Writes a tile's matches as GDeflate, at the start of its slot in `output`: as one block with dynamic or fixed Huffman
// codes, or as stored blocks, whichever is smallest.
//
// A warp takes a tile. It counts the symbols and builds the codes, and then each lane writes the bit stream that the
// same lane of a decoder will read. Bound by the latency of its shuffles and loads.
//
//@ args input: &[u8], lists: &[u32], output: &mut [u32], sizes: &mut [u32], total: u32
//@ threads 32

#include "include/huffman.cuh"
#include "include/matches.cuh"

using Input = Tile<const uint32_t>;
// The symbols that a header gives lengths for.
constexpr uint32_t SENT = LONG_LENGTH + 1 + 32;

// A lane's stream. It reserves each word of the tile at the moment when the decoder will fetch it.
struct Bits {
  uint32_t* words;
  uint32_t next_word = 32, filling = threadIdx.x, reserved = 0, held = 0, buffer = 0;

  // Appends 0 to 31 bits. A part-filled word always has another reserved behind it.
  __device__ void put(uint32_t bits, uint32_t count) {
    const bool fills = held + count >= 32, reserves = count && (!held || held + count > 32);
    buffer |= bits << held;
    if (fills) words[filling] = buffer, filling = reserved, buffer = bits >> (32 - held);
    held = (held + count) % 32;
    const uint32_t reserving = lanes_where(reserves);
    if (reserves) reserved = next_word + __popc(earlier(reserving));
    next_word += __popc(reserving);
  }

  __device__ void header(uint32_t bits, uint32_t count) {
    put(threadIdx.x == 0 ? bits : 0, threadIdx.x == 0 ? count : 0);
  }

  __device__ void finish() {
    words[filling] = buffer;
    if (held) words[reserved] = 0;
  }
};

// A symbol and the bits after it.
struct Item {
  uint32_t symbol = SYMBOLS, extra = 0, extra_bits = 0;

  __device__ bool exists() const { return symbol < SYMBOLS; }
};

template <class Scale>
__device__ Item scaled(uint32_t first_symbol, uint32_t value) {
  const uint32_t code = Scale::code_of(value);
  return {first_symbol + code, value - Scale::base(code), Scale::extra_bits(code)};
}

// Calls `round` with each lane's next item, or none, in the decoder's order.
template <class Round>
__device__ void for_each_round(const Input& tile, Round round) {
  const uint32_t tokens = tile.tokens();
  uint32_t distance = 0;
  for (uint32_t next_token = 0, next_match = 0;;) {
    const uint32_t free = lanes_where(!distance), token = next_token + __popc(earlier(free));
    if (next_token > tokens && free == ALL) return;
    const Match listed = tile.get(next_match + threadIdx.x);
    const uint32_t owner = owner_of(token, listed.token + 1), ahead = from_lane(listed.token, owner) - token;
    const uint32_t start = from_lane(listed.start, owner),
                   match = from_lane(listed.length | listed.distance << 16, owner);

    Item item;
    if (distance) {
      item = scaled<Distances>(FIRST_DISTANCE, distance - 1), distance = 0;
    } else if (token < tokens && !ahead) {
      const uint32_t length = (match & 0xffff) - 3;
      item = length < 256 ? scaled<Lengths>(FIRST_LENGTH, length) : Item{LONG_LENGTH, length, 16};
      distance = match >> 16;
    } else if (token <= tokens) {
      item.symbol = token < tokens ? tile.bytes[start - ahead] : END_OF_BLOCK;
    }
    round(item);
    next_token += __popc(free), next_match += __popc(lanes_where(distance));
  }
}

// The last 32 entries are for the code-length code, in which a dynamic block's header is written.
__shared__ uint32_t weights[SYMBOLS + 32], lengths[SYMBOLS + 32], codewords[SYMBOLS + 32];

__device__ uint32_t sent_length(uint32_t i) {
  return lengths[i <= LONG_LENGTH ? i : i + FIRST_DISTANCE - LONG_LENGTH - 1];
}
__device__ uint32_t sum(uint32_t value) { return from_lane(running_sum(value), 31); }

// Sets `lengths` to the tile's dynamic codes, and picks the type of block that is smallest.
__device__ BlockType plan(const Input& tile) {
  const uint32_t lane = threadIdx.x;
  // A Huffman tree needs two leaves, so each alphabet starts with some symbols counted.
  for (uint32_t i = lane; i < SYMBOLS + 32; i += 32) weights[i] = i == 0 || (i >= FIRST_DISTANCE && lane < 2);
  __syncwarp();
  uint32_t extra = 0, dynamic = 0, fixed = 0;
  for_each_round(tile, [&](const Item& item) {
    if (item.exists()) atomicAdd(&weights[item.symbol], 1u);
    extra += item.extra_bits;
  });
  choose_lengths(weights, lengths, FIRST_DISTANCE, 15);
  choose_lengths(weights + FIRST_DISTANCE, lengths + FIRST_DISTANCE, 32, 15);
  for (uint32_t i = lane; i < SENT; i += 32) atomicAdd(&weights[SYMBOLS + sent_length(i)], 1u);
  choose_lengths(weights + SYMBOLS, lengths + SYMBOLS, 32, 7);

  for (uint32_t i = lane; i < SYMBOLS + 32; i += 32) {
    dynamic += weights[i] * lengths[i];
    fixed += i < SYMBOLS ? weights[i] * fixed_length(i) : 0;
  }
  dynamic = sum(dynamic + extra) + 14 + 3 * LENGTH_SYMBOLS, fixed = sum(fixed + extra);
  return min(dynamic, fixed) >= 8 * tile.len + 16 ? STORED : dynamic < fixed ? DYNAMIC : FIXED;
}

__device__ void write_stored(const Input& tile, Bits& bits) {
  // A block's length has 16 bits, one too few for a whole tile.
  for (uint32_t start = 0; start < tile.len; start += TILE_BYTES / 2) {
    const uint32_t end = min(start + TILE_BYTES / 2, tile.len);
    bits.header((end == tile.len) | STORED << 1 | (end - start) << 3, 19);
    for (uint32_t first = start; first < end; first += 32) {
      const bool has_byte = first + threadIdx.x < end;
      bits.put(has_byte ? tile.bytes[first + threadIdx.x] : 0, has_byte ? 8 : 0);
    }
  }
}

__device__ void write_item(Bits& bits, const Item& item, bool exists) {
  const uint32_t length = exists ? lengths[item.symbol] : 0;
  bits.put(exists ? codewords[item.symbol] | item.extra << length : 0, length + item.extra_bits);
}

__device__ void write_coded(const Input& tile, Bits& bits, BlockType type) {
  const uint32_t lane = threadIdx.x;
  bits.header(1 | type << 1, 3);
  if (type == DYNAMIC) {
    bits.header((LONG_LENGTH + 1 - FIRST_LENGTH) | 31 << 5 | (LENGTH_SYMBOLS - 4) << 10, 14);
    bits.put(lane < LENGTH_SYMBOLS ? lengths[SYMBOLS + length_symbol_at(lane)] : 0, lane < LENGTH_SYMBOLS ? 3 : 0);
    assign_codewords(lengths + SYMBOLS, codewords + SYMBOLS, LENGTH_SYMBOLS);
    for (uint32_t i = lane; i < SYMBOLS; i += 32) write_item(bits, {SYMBOLS + sent_length(min(i, SENT - 1))}, i < SENT);
  } else {
    for (uint32_t i = lane; i < SYMBOLS; i += 32) lengths[i] = fixed_length(i);
  }
  assign_codewords(lengths, codewords, FIRST_DISTANCE);
  assign_codewords(lengths + FIRST_DISTANCE, codewords + FIRST_DISTANCE, 32);
  for_each_round(tile, [&](const Item& item) { write_item(bits, item, item.exists()); });
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  const Input tile(args.input, args.total, args.lists);
  Bits bits{args.output + blockIdx.x * (SLOT_BYTES / 4)};
  const BlockType type = plan(tile);
  if (type == STORED) write_stored(tile, bits);
  else write_coded(tile, bits, type);
  bits.finish();
  if (threadIdx.x == 0) args.sizes[blockIdx.x] = 4 * bits.next_word;
}
