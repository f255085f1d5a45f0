// What the LZ4 and GDeflate decoders share: the table of chunks, the faults, and turning LZ77 sequences into bytes.
#pragma once

#include "warp.cuh"

// src/codec/decompress.rs has the message for each.
enum Fault : uint32_t { NONE, TRUNCATED, TOO_LONG, BAD_DISTANCE, BAD_CODE, BAD_BLOCK, TOO_MANY_BLOCKS };

// Literals, then a match. Either may be empty.
struct Sequence {
  uint32_t literals, source, length, distance;
};

// A step makes 32 bytes, and this many steps are made together. A lane keeps its bytes of them in one word.
constexpr uint32_t STEPS = 4;
// The value LINK + i stands for byte i of those steps, which is not yet in memory.
constexpr uint32_t LINK = 256;
// It exceeds any chunk's size, so subtracting it makes an offset negative.
constexpr uint32_t BIAS = 1 << 30;

// Resolves a link to the byte that it stands for. `made` has the lane's bytes of the steps before `step`.
__device__ inline uint32_t follow_links(uint32_t byte, uint32_t step, uint32_t made) {
  if (!lanes_where(byte >= LINK)) return byte;
  if (step > 0) {
    const uint32_t others = from_lane(made, byte);
    if (byte - LINK < 32 * step) byte = __byte_perm(others, 0, 0x4440 - LINK / 32 + byte / 32);
    if (!lanes_where(byte >= LINK)) return byte;
  }
  // Within a step, pointer jumping halves the chain in each turn.
  do {
    const uint32_t linked = from_lane(byte, byte);
    if (byte >= LINK) byte = linked;
  } while (lanes_where(byte >= LINK));
  return byte;
}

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

  // Appends each lane's sequence. A lane makes one byte at a time, so short and long sequences cost the same per byte.
  // With LITERALS_IN_INPUT, literals start at `source` in the input. Without it, a sequence is either a match or one
  // literal, whose value is `source`.
  template <bool LITERALS_IN_INPUT>
  __device__ Fault expand(const Sequence& own) {
    const uint32_t end = produced + running_sum(own.literals + own.length), stop = from_lane(end, 31);
    const uint32_t match = end - own.length, start = match - own.literals;
    if (stop > room) return TOO_LONG;
    if (lanes_where(own.length && own.distance - 1 >= match)) return BAD_DISTANCE;

    // The distance of each match, or a negative number for a run of literals. Lanes past the last may read one further.
    __shared__ int32_t runs[65];
    const bool has_both = LITERALS_IN_INPUT && own.literals && own.length;
    const uint32_t before =
        __popc(earlier(lanes_where(end != start))) + (LITERALS_IN_INPUT ? __popc(earlier(lanes_where(has_both))) : 0);
    if (end != start)
      runs[before] = !own.literals ? own.distance : LITERALS_IN_INPUT ? start - own.source - BIAS : ~own.source;
    if (has_both) runs[before + 1] = own.distance;
    __syncwarp();

    // A source is seldom in a cache, so the loads of several steps go out before the first is needed.
    const int32_t* passed = runs;
    for (uint32_t first = produced; first < stop; first += 32 * STEPS) {
      uint8_t* to = output + first + threadIdx.x;
      const uint8_t* literals = input + first + threadIdx.x - BIAS;
      uint32_t bytes[STEPS], made = 0;
#pragma unroll
      for (uint32_t i = 0, step = first; i < STEPS && step < stop; i++, step += 32) {
        // An empty run starts where the next one does, so it adds no bit.
        const uint32_t starts =
            union_of(bit_or_zero(start - step) | (LITERALS_IN_INPUT ? bit_or_zero(match - step) : 0));
        const int32_t run = passed[__popc(starts & ALL >> (31 - threadIdx.x)) - 1], place = 32 * i + threadIdx.x;
        const bool is_wanted = step + threadIdx.x < stop,
                   is_loaded = LITERALS_IN_INPUT ? uint32_t(run) > place : run > place;
        bytes[i] = !is_wanted ? 0 : !LITERALS_IN_INPUT && run < 0 ? ~run : LINK + place - run;
        if (is_wanted && is_loaded) bytes[i] = ((LITERALS_IN_INPUT && run < 0 ? literals : to) - run)[32 * i];
        passed += __popc(starts);
      }
#pragma unroll
      for (uint32_t i = 0, step = first; i < STEPS && step < stop; i++, step += 32) {
        const uint32_t byte = follow_links(bytes[i], i, made);
        if (step + threadIdx.x < stop) to[32 * i] = byte;
        made |= byte << 8 * i;
      }
      __syncwarp();
    }
    produced = stop;
    return NONE;
  }
};
