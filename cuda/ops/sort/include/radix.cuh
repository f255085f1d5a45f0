// The stable scatter of one tile, in a pass of a least-significant-digit (LSD) radix sort.
//
// Each warp takes a run of the tile, 32 keys at a time, and ranks a key among its equals by ballots.
// The tile is put in order in shared memory, and each digit's run is then written out. Bound by the
// partial cache lines at the ends of those runs, so a larger tile is faster.
#pragma once

#include "keys.cuh"

constexpr bool PAIRS = PAYLOAD > 0, HAS_VALUES = PAYLOAD == 2;
constexpr int WARPS = THREADS / 32, DIGITS = 256;
constexpr uint32_t TILE = THREADS * ITEMS;

// Keep `shared_bytes` in src/ops/sort/radix.rs in step with this layout.
struct Shared {
  Key keys[TILE];
  uint32_t values[PAIRS ? TILE : 2];
  uint32_t counts[WARPS][DIGITS];
  // What to add to a place in the sorted tile, for its place in the row.
  uint32_t offsets[DIGITS];
  // Where each digit's run starts in the sorted tile, and where the last one ends.
  uint32_t starts[DIGITS + 1];
  uint32_t warp_sums[WARPS];
};

// The lanes whose digit agrees with this one's in one bit.
__device__ uint32_t agreeing(uint32_t digit, int bit) {
  uint32_t lanes;
  asm volatile(
"{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0; vote.sync.ballot.b32 %0, set, -1; @!set not.b32 %0, %0; }"
      : "=r"(lanes) : "r"(digit), "r"(1 << bit));
  return lanes;
}

// The lanes that have the same digit, as match.any would give. lop3 ANDs three masks at once, which the compiler would
// not do by itself.
__device__ uint32_t peers_of(uint32_t digit) {
  uint32_t peers = ~0u;
#pragma unroll
  for (int bit = 0; bit < 8; bit += 2)
    asm("lop3.b32 %0, %0, %1, %2, 0x80;" : "+r"(peers) : "r"(agreeing(digit, bit)), "r"(agreeing(digit, bit + 1)));
  return peers;
}

// Turns each warp's counts into the place of its first key of each digit. A thread takes one digit, if
// there is one for it. True if some run is more than a warp's share of the tile.
__device__ bool place_digits(Shared& shared, uint32_t start_in_row) {
  const uint32_t digit = threadIdx.x;
  uint32_t total = 0;
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) total += digit < DIGITS ? shared.counts[warp][digit] : 0;
  uint32_t through = total;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const uint32_t earlier = __shfl_up_sync(~0u, through, distance);
    if (digit % 32 >= distance) through += earlier;
  }
  if (digit % 32 == 31) shared.warp_sums[digit / 32] = through;
  const bool is_skewed = __syncthreads_or(total > TILE / WARPS);
  if (digit >= DIGITS) return is_skewed;

  uint32_t place = through - total;
#pragma unroll
  for (int warp = 0; warp < DIGITS / 32 - 1; warp++) place += warp < digit / 32 ? shared.warp_sums[warp] : 0;
  shared.starts[digit] = place;
  if (digit == 0) shared.starts[DIGITS] = TILE;
  shared.offsets[digit] = start_in_row - place;
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) {
    const uint32_t count = shared.counts[warp][digit];
    shared.counts[warp][digit] = place;
    place += count;
  }
  return is_skewed;
}

// A WHOLE tile is held in registers. A row's last, partial tile is read twice instead, which keeps its code short.
template <bool WHOLE>
__device__ void scatter(const Args& args, Shared& shared, uint64_t row, uint32_t tile, uint32_t count) {
  constexpr int UNROLL = WHOLE ? ITEMS : 4;
  const uint32_t warp = threadIdx.x / 32, lane = threadIdx.x % 32, first = warp * 32 * ITEMS + lane;
  const uint64_t start = row * args.len + tile * TILE + first;
  const auto is_present = [&](int i) { return WHOLE || first + 32 * i < count; };
  const auto load_key = [&](int i) -> Key {
    return is_present(i) ? __ldg(static_cast<const Stored*>(args.source) + start + 32 * i) : 0;
  };
  // This avoids `__ldg`, which the compiler would move past the barriers, to where each value is needed.
  const auto load_value = [&](int i) {
    return HAS_VALUES && is_present(i) ? args.values[start + 32 * i] : tile * TILE + first + 32 * i;
  };
  const auto digit_of = [&](Key bits, uint32_t shift) {
    return uint32_t(key_of(bits, args.order, FLOAT) >> shift) & 255;
  };

  Key keys[ITEMS];
  uint32_t values[ITEMS];
#pragma unroll
  for (int i = 0; WHOLE && i < ITEMS; i++) keys[i] = load_key(i);
  const uint32_t* end = args.ends + (row * DIGITS + threadIdx.x) * args.tiles + tile;
  const uint32_t start_in_row = threadIdx.x < DIGITS && threadIdx.x + tile > 0 ? end[-1] : 0;
#pragma unroll
  for (int i = 0; WHOLE && HAS_VALUES && i < ITEMS; i++) values[i] = load_value(i);

  uint32_t* counts = shared.counts[warp];
#pragma unroll
  for (int i = 0; i < DIGITS / 32; i++) counts[32 * i + lane] = 0;
  __syncwarp();
  // The missing keys of a partial tile take the last digit, and so the last places.
#pragma unroll UNROLL
  for (int i = 0; i < ITEMS; i++)
    atomicAdd(&counts[is_present(i) ? digit_of(WHOLE ? keys[i] : load_key(i), args.shift) : 255], 1);
  __syncthreads();
  const bool is_skewed = place_digits(shared, start_in_row);
  __syncthreads();

  // The shuffle hides that the shift is unchanged. The compiler would otherwise keep every digit from above, and run
  // out of registers.
  const uint32_t shift = __shfl_sync(~0u, args.shift, lane ^ 1);
#pragma unroll UNROLL
  for (int i = 0; i < ITEMS; i++) {
    const Key bits = WHOLE ? keys[i] : load_key(i);
    const uint32_t digit = is_present(i) ? digit_of(bits, shift) : 255, peers = peers_of(digit);
    const uint32_t place = counts[digit] + __popc(peers & ((1u << lane) - 1));
    __syncwarp();
    if (peers >> lane == 1) counts[digit] = place + 1;
    __syncwarp();
    shared.keys[place] = bits;
    if (PAIRS) shared.values[place] = WHOLE && HAS_VALUES ? values[i] : load_value(i);
  }
  __syncthreads();

  Stored* destination = static_cast<Stored*>(args.destination) + row * args.len;
  uint32_t* sorted_values = args.sorted_values + row * args.len;
  // Without the empty asm, the compiler adds the row's start again for every key.
  asm("" : "+l"(destination), "+l"(sorted_values));
  __builtin_assume(__isGlobal(destination));
  __builtin_assume(__isGlobal(sorted_values));
  const auto write = [&](uint32_t place, uint32_t offset) {
    destination[offset + place] = shared.keys[place];
    if (PAIRS) sorted_values[offset + place] = shared.values[place];
  };
  if (WHOLE && ITEMS > 16 && !is_skewed) {
    // A warp takes each digit's run, aligned to the destination, so that no cache line is written in more parts than it
    // must be.
#pragma unroll 4
    for (uint32_t digit = warp; digit < DIGITS; digit += WARPS) {
      const uint32_t offset = shared.offsets[digit];
      const int start = shared.starts[digit], end = shared.starts[digit + 1];
      for (int place = start - int((offset + start) % 32) + lane; place < end; place += 32) {
        if (place >= start) write(place, offset);
      }
    }
    return;
  }
#pragma unroll 8
  for (uint32_t i = 0, place = threadIdx.x; i < ITEMS && (WHOLE || place < count); i++, place += THREADS) {
    write(place, shared.offsets[digit_of(shared.keys[place], args.shift)]);
  }
}

__device__ void scatter_tile(const Args& args) {
  extern __shared__ Shared shared[];
  const uint32_t row = blockIdx.x / args.tiles, tile = blockIdx.x % args.tiles,
                 count = min(TILE, args.len - tile * TILE);
  if (count == TILE) scatter<true>(args, *shared, row, tile, count);
  else scatter<false>(args, *shared, row, tile, count);
}
