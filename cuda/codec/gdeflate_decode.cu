// Decodes GDeflate tiles. `chunks` and `results` are as in lz4_decode.cu.
//
// A warp takes a tile, with a lane for each of the format's 32 bit streams. A lane that reads a match's length reads
// its distance in the next round, so the output runs one round behind. Bound by integer instructions.
//
//@ args input: &[u8], output: &mut [u8], chunks: &[u32], results: &mut [u32], count: u32, max_blocks: u32
//@ threads 32
//@ tiers 50 80

#include "include/deflate.cuh"
#include "include/expand.cuh"
#include "include/words.cuh"

// A lane's stream. Whenever lanes hold under 32 bits, they take the tile's next words in turn.
struct Bits {
  Words words;
  uint32_t word_count, next_word = 0, held = 0;
  // Counts the zero bits that stand in for words past the end. Fetching them is no fault, but consuming them is.
  uint32_t missing = 0;
  uint64_t buffer = 0;

  __device__ uint32_t peek() const { return buffer; }

  __device__ uint32_t take(uint32_t count) {
    const uint32_t bits = peek() & ((1u << count) - 1);
    buffer >>= count, held -= count;
    return bits;
  }

  __device__ void refill() {
    const uint32_t hungry = lanes_where(held < 32), word = next_word + __popc(earlier(hungry));
    if (held < 32) {
      if (word < word_count) buffer |= uint64_t(words(4 * word)) << held;
      else missing += 32;
      held += 32;
    }
    next_word += __popc(hungry);
  }

  // A field of a block's header, which the first lane holds.
  __device__ uint32_t header(uint32_t count) {
    const uint32_t field = from_lane(take(threadIdx.x == 0 ? count : 0), 0);
    refill();
    return field;
  }
};

// A canonical Huffman code. count[n] codewords have up to n bits, and left-aligned in 15 bits they are all below
// limit[n].
struct Code {
  uint32_t limit[16], count[16];
  uint16_t symbols[FIRST_DISTANCE];

  // Fails if the lengths claim more codewords than there are.
  __device__ bool build(const uint8_t* lengths, uint32_t symbol_count) {
    const uint32_t lane = threadIdx.x;
    __syncwarp();
    if (lane < 16) count[lane] = 0;
    __syncwarp();
    for (uint32_t i = lane; i < symbol_count; i += 32) {
      if (lengths[i]) atomicAdd(&count[lengths[i]], 1u);
    }
    __syncwarp();
    const uint32_t own = lane < 16 ? count[lane] : 0, end = running_sum(own),
                   space = running_sum(own << (15 - lane % 16));
    if (lane < 16) count[lane] = end, limit[lane] = space;
    for (uint32_t i = 0, place = end - own; place < end; i++) {
      if (lengths[i] == lane) symbols[place++] = i;
    }
    __syncwarp();
    return from_lane(space, 15) <= 1 << 15;
  }

  // The symbol that starts `bits`, and its length: 16 if there is none.
  __device__ uint32_t find(uint32_t bits, uint32_t& length) const {
    const uint32_t codeword = __brev(bits) >> 17;
    uint32_t shorter = 0;
#pragma unroll
    for (uint32_t step = 8; step; step /= 2) {
      if (limit[shorter + step] <= codeword) shorter += step;
    }
    length = shorter + 1;
    return length == 16 ? 0 : symbols[count[shorter] + ((codeword - limit[shorter]) >> (15 - length))];
  }
};

__shared__ Code codes[2];
__shared__ uint8_t lengths[SYMBOLS];

__device__ Fault copy_stored(Chunk& chunk, Bits& bits) {
  const uint32_t len = bits.header(16);
  if (len > chunk.room - chunk.produced) return TOO_LONG;
  for (uint32_t done = 0; done < len; done += 32) {
    if (done + threadIdx.x < len) chunk.output[chunk.produced + done + threadIdx.x] = bits.take(8);
    bits.refill();
  }
  chunk.produced += len;
  __syncwarp();
  return NONE;
}

// Reads a dynamic block's code lengths into `lengths`, which must hold zeros.
__device__ Fault read_lengths(Bits& bits) {
  __shared__ uint8_t header_lengths[LENGTH_SYMBOLS];
  const uint32_t lane = threadIdx.x, counts = bits.header(14);
  const uint32_t first_part = FIRST_LENGTH + counts % 32, total = first_part + 1 + counts / 32 % 32;
  if (lane < LENGTH_SYMBOLS) header_lengths[length_symbol_at(lane)] = bits.take(lane < 4 + (counts >> 10) ? 3 : 0);
  bits.refill();
  if (!codes[0].build(header_lengths, LENGTH_SYMBOLS)) return BAD_CODE;

  for (uint32_t done = 0, previous = 0; done < total;) {
    uint32_t used;
    const uint32_t symbol = codes[0].find(bits.peek(), used), extra = symbol < 16 ? 0 : symbol == 18 ? 7 : symbol - 14;
    const uint32_t repeats = (symbol < 16 ? 1 : symbol == 18 ? 11 : 3) + (bits.peek() >> used & ((1 << extra) - 1));
    const uint32_t end = done + running_sum(repeats), start = end - repeats;
    if (lanes_where(start < total && (used == 16 || (symbol == 16 && start == 0)))) return BAD_CODE;
    bits.take(start < total ? used + extra : 0);
    bits.refill();

    // Symbol 16 repeats the last length that was given.
    const uint32_t givers = lanes_where(symbol != 16) & (ALL >> (31 - lane));
    const uint32_t given = from_lane(symbol < 16 ? symbol : 0, last_of(givers | 1)), length = givers ? given : previous;
    for (uint32_t i = start; length && i < min(end, total); i++)
      lengths[i < first_part ? i : i - first_part + FIRST_DISTANCE] = length;
    done = from_lane(end, 31), previous = from_lane(length, 31);
  }
  return NONE;
}

__device__ Fault read_symbols(Chunk& chunk, Bits& bits) {
  Sequence waiting{};
  for (bool has_ended = false;;) {
    const bool wants_distance = waiting.length;
    uint32_t used;
    const uint32_t symbol = codes[wants_distance].find(bits.peek(), used);
    // After the end of the block, lanes only finish the matches that they began.
    const uint32_t enders = lanes_where(!wants_distance && symbol == END_OF_BLOCK);
    const bool reads = wants_distance || !(has_ended || earlier(enders));
    if (lanes_where(reads && used == 16)) return BAD_CODE;

    Sequence own{};
    if (reads) {
      bits.take(used);
      const uint32_t code = symbol - FIRST_LENGTH;
      if (wants_distance) waiting.distance = 1 + Distances::base(symbol) + bits.take(Distances::extra_bits(symbol));
      else if (symbol < END_OF_BLOCK) own.literals = 1, own.source = symbol;
      else if (symbol >= LONG_LENGTH) own.length = 3 + bits.take(16);
      else if (symbol != END_OF_BLOCK) own.length = 3 + Lengths::base(code) + bits.take(Lengths::extra_bits(code));
    }
    bits.refill();
    if (const Fault fault = chunk.expand<false>(waiting)) return fault;
    if (has_ended) return NONE;
    waiting = own, has_ended = enders;
  }
}

__device__ Fault read_block(Chunk& chunk, Bits& bits, uint32_t type) {
  if (type == STORED) return copy_stored(chunk, bits);
  if (type > DYNAMIC) return BAD_BLOCK;
  for (uint32_t i = threadIdx.x; i < SYMBOLS; i += 32) lengths[i] = type == FIXED ? fixed_length(i) : 0;
  if (const Fault fault = type == DYNAMIC ? read_lengths(bits) : NONE) return fault;
  if (!codes[0].build(lengths, FIRST_DISTANCE) || !codes[1].build(lengths + FIRST_DISTANCE, 32)) return BAD_CODE;
  return read_symbols(chunk, bits);
}

__device__ Fault decode(Chunk& chunk, uint32_t max_blocks) {
  Bits bits{Words(chunk.input, chunk.input_len), chunk.input_len / 4};
  bits.refill();
  for (uint32_t block = 0; block < max_blocks; block++) {
    const uint32_t header = bits.header(3);
    const Fault fault = read_block(chunk, bits, header >> 1);
    if (lanes_where(bits.held < bits.missing)) return TRUNCATED;
    if (fault || header & 1) return fault;
  }
  return TOO_MANY_BLOCKS;
}

// This bound gives a thread the 64 registers that let 32 blocks be resident. A bound of 32 blocks would say the same,
// but is out of range on the GPUs that hold only 16 or 24.
extern "C" __global__ void __launch_bounds__(2 * THREADS, 16) KERNEL(const Args args) {
  Chunk chunk(args);
  chunk.report(args, decode(chunk, args.max_blocks));
}
