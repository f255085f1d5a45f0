// What both decoders share: the table of chunks, the faults, and turning sequences into bytes.
#pragma once

#include "warp.cuh"

// src/codec/decompress.rs words these.
enum Fault : uint32_t { NONE, TRUNCATED, TOO_LONG, BAD_DISTANCE, BAD_CODE, BAD_BLOCK, TOO_MANY_BLOCKS };

// Literals, then a match. Either may be empty.
struct Sequence {
  uint32_t literals, source, length, distance;
};

// The chunk that this block decodes.
struct Chunk {
  const uint8_t* input;
  uint8_t* output;
  uint32_t input_len, room, produced = 0;

  __device__ explicit Chunk(const Args& args) {
    const uint32_t* entry = args.chunks + 4 * blockIdx.x;
    input = args.input + entry[0], input_len = entry[1];
    output = args.output + entry[2], room = entry[3];
  }

  __device__ void report(const Args& args, Fault fault) const {
    if (threadIdx.x < 4) args.results[4 * blockIdx.x + threadIdx.x] = threadIdx.x == 0 ? fault : produced;
  }

  // Appends each lane's sequence, a byte to a lane at a time, so that short and long ones cost the
  // same for each byte. `literal(source + i)` is a sequence's literal i.
  template <class Literal>
  __device__ Fault expand(const Sequence& own, Literal literal) {
    const uint32_t end = produced + running_sum(own.literals + own.length), stop = from_lane(end, 31);
    const uint32_t match = end - own.length, shift = own.source - (match - own.literals);
    if (stop > room) return TOO_LONG;
    if (lanes_where(own.length && own.distance - 1 >= match)) return BAD_DISTANCE;

    constexpr uint32_t LINK = 256;
    for (uint32_t step = produced; step < stop; step += 32) {
      const uint32_t place = step + threadIdx.x, owner = owner_of(place, end);
      const bool is_literal = place < from_lane(match, owner);
      const uint32_t source = place + from_lane(shift, owner), copied = place - from_lane(own.distance, owner);
      uint32_t byte = 0;
      if (place < stop) byte = is_literal ? literal(source) : copied < step ? output[copied] : LINK + copied - step;
      // A byte that another lane is making now: each turn halves the chain of such links.
      while (lanes_where(byte >= LINK)) {
        const uint32_t linked = from_lane(byte, byte % 32);
        if (byte >= LINK) byte = linked;
      }
      if (place < stop) output[place] = byte;
      __syncwarp();
    }
    produced = stop;
    return NONE;
  }
};
