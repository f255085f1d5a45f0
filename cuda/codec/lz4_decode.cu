// Decodes LZ4 blocks.
//
// A warp takes an LZ4 block. Each lane parses speculatively, as if a token lay at its own byte. Pointer jumping from
// the first lane then picks the true tokens, so a round takes every sequence that starts in 32 bytes. Bound by integer
// instructions.
//
// `chunks` has four words for each block: the input's start and length, and the output's. `results` has four too: the
// fault, and the bytes made. Only the WGSL twin heeds `first_byte` and `end_byte`.
//
//@ args input: &[u8], output: &mut [u8], chunks: &[u32], results: &mut [u32], count: u32, first_byte: u32, end_byte: u32
//@ threads 32
//@ tiers 50 80

#include "include/expand.cuh"

struct Parser {
  const Chunk& chunk;
  uint32_t at;
  // Set if a length runs on past one extra byte. Only the first lane follows such a length, so the sequence waits to
  // start a round, and a false token cannot cause a long loop.
  bool is_put_off = false;

  __device__ uint32_t byte() { return at++ < chunk.input_len ? __ldg(chunk.input + at - 1) : 0; }

  __device__ uint32_t length(uint32_t length) {
    if (length < 15) return length;
    uint32_t more;
    do length += more = byte();
    while (more == 255 && threadIdx.x == 0 && length <= chunk.room);
    is_put_off |= more == 255 && threadIdx.x != 0;
    return length;
  }
};

__device__ Fault decode(Chunk& chunk) {
  for (uint32_t round = 0;;) {
    Parser parser{chunk, round + threadIdx.x};
    const uint32_t token = parser.byte();
    Sequence own{parser.length(token >> 4), parser.at};
    parser.at += own.literals;
    const bool is_last = parser.at == chunk.input_len && !parser.is_put_off;
    if (!is_last) {
      own.distance = parser.byte();
      own.distance |= parser.byte() << 8;
      own.length = 4 + parser.length(token & 15);
    }
    const uint32_t next = parser.is_put_off ? round + threadIdx.x : parser.at;

    // A sequence takes three bytes or more, so four doublings reach the end of the chain.
    uint32_t jump = next - round < 32 && !is_last && next <= chunk.input_len ? next - round : threadIdx.x;
    uint32_t chain = 1u << threadIdx.x | 1u << jump;
#pragma unroll
    for (int turn = 0; turn < 4; turn++) {
      chain |= from_lane(chain, jump);
      jump = from_lane(jump, jump);
    }
    chain = from_lane(chain, 0);
    round = from_lane(next, last_of(chain));
    if (round > chunk.input_len) return TRUNCATED;

    if (!(chain >> threadIdx.x & 1) || parser.is_put_off) own = {};
    if (const Fault fault = chunk.expand<true>(own)) return fault;
    if (lanes_where(is_last) & chain) return NONE;
  }
}

// This bound gives a thread the 64 registers that let 32 blocks be resident. A bound of 32 blocks would say the same,
// but is out of range on the GPUs that hold only 16 or 24.
extern "C" __global__ void __launch_bounds__(2 * THREADS, 16) KERNEL(const Args args) {
  Chunk chunk(args);
  chunk.report(args, decode(chunk));
}
