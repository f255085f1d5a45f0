// The last step of a radix sort's pass: moves each tile's keys, and their values, to their places by
// one 8-bit digit. `ends` holds the prefix sums of radix_count.cu's counts. With PAIRS but no values,
// a key's value is its position.
//
// Each warp takes a run of the tile, 32 keys at a time, and ranks a key among its equals by ballots.
// The tile is then put in order in shared memory, so that neighbours are written together. Bound by
// memory and by integer instructions, about equally.
//
//@ args source: &[any], values: &[u32], ends: &[u32], destination: &mut [any], sorted_values: &mut [u32]
//@ args rows: usize, len: u32, tiles: u32, shift: u32, has_values: u32, order: [usize; 4]
//@ variant WIDTH/FLOAT/ITEMS = 1/0/16 2/1/16 4/0/16 4/1/16 4/0/24 4/0/32 4/1/32 8/0/8 8/1/8
//@ variant PAIRS = 0 1
//@ threads 256

#include "include/keys.cuh"

constexpr int WARPS = THREADS / 32, DIGITS = THREADS;
constexpr uint32_t TILE = THREADS * ITEMS;

// The planner's `shared_bytes`.
struct Shared {
  Key keys[TILE];
  uint32_t values[PAIRS ? TILE : 2];
  uint32_t counts[WARPS][DIGITS];
  // What to add to a place in the sorted tile, for its place in the row.
  uint32_t offsets[DIGITS];
  uint32_t warp_sums[WARPS];
};

// The lanes that have the same digit.
__device__ uint32_t peers_of(uint32_t digit) {
  uint32_t peers = ~0u;
#pragma unroll
  for (int bit = 0; bit < 8; bit++) {
    uint32_t same;
    asm volatile("{ .reg .pred set; and.b32 %0, %1, %2; setp.ne.u32 set, %0, 0; vote.sync.ballot.b32 %0, set, -1; @!set not.b32 %0, %0; }"
                 : "=r"(same) : "r"(digit), "r"(1 << bit));
    peers &= same;
  }
  return peers;
}

// Turns each warp's counts into the place of its first key of each digit. A thread takes one digit.
__device__ void place_digits(Shared& shared, uint32_t start_in_row) {
  uint32_t total = 0;
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) total += shared.counts[warp][threadIdx.x];
  uint32_t through = total;
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const uint32_t earlier = __shfl_up_sync(~0u, through, distance);
    if (threadIdx.x % 32 >= distance) through += earlier;
  }
  if (threadIdx.x % 32 == 31) shared.warp_sums[threadIdx.x / 32] = through;
  __syncthreads();
  uint32_t place = through - total;
#pragma unroll
  for (int warp = 0; warp < WARPS - 1; warp++) place += warp < threadIdx.x / 32 ? shared.warp_sums[warp] : 0;
  shared.offsets[threadIdx.x] = start_in_row - place;
#pragma unroll
  for (int warp = 0; warp < WARPS; warp++) {
    const uint32_t count = shared.counts[warp][threadIdx.x];
    shared.counts[warp][threadIdx.x] = place;
    place += count;
  }
}

// A WHOLE tile is held in registers. A row's last is read twice instead, which keeps its code short.
template <bool WHOLE>
__device__ void scatter(const Args& args, Shared& shared, uint64_t row, uint32_t tile, uint32_t count) {
  constexpr int UNROLL = WHOLE ? ITEMS : 4;
  const uint32_t warp = threadIdx.x / 32, lane = threadIdx.x % 32, first = warp * 32 * ITEMS + lane;
  const uint64_t start = row * args.len + tile * TILE + first;
  const auto is_present = [&](int i) { return WHOLE || first + 32 * i < count; };
  const auto load_key = [&](int i) -> Key { return is_present(i) ? __ldg(static_cast<const Stored*>(args.source) + start + 32 * i) : 0; };
  const auto load_value = [&](int i) { return args.has_values && is_present(i) ? __ldg(args.values + start + 32 * i) : tile * TILE + first + 32 * i; };
  const auto digit_of = [&](Key bits, uint32_t shift) { return uint32_t(key_of(bits, args.order, FLOAT) >> shift) & 255; };

  Key keys[ITEMS];
  uint32_t values[ITEMS];
#pragma unroll
  for (int i = 0; WHOLE && i < ITEMS; i++) keys[i] = load_key(i);
  const uint32_t* end = args.ends + (row * DIGITS + threadIdx.x) * args.tiles + tile;
  const uint32_t start_in_row = threadIdx.x + tile > 0 ? end[-1] : 0;
#pragma unroll
  for (int i = 0; WHOLE && PAIRS && i < ITEMS; i++) values[i] = load_value(i);

  uint32_t* counts = shared.counts[warp];
#pragma unroll
  for (int i = 0; i < DIGITS / 32; i++) counts[32 * i + lane] = 0;
  __syncwarp();
  // The missing keys of a partial tile take the last digit, and so the last places.
#pragma unroll UNROLL
  for (int i = 0; i < ITEMS; i++) atomicAdd(&counts[is_present(i) ? digit_of(WHOLE ? keys[i] : load_key(i), args.shift) : 255], 1);
  __syncthreads();
  place_digits(shared, start_in_row);
  __syncthreads();

  // Through a shuffle, or the compiler would keep every digit from above, and run out of registers.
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
    if (PAIRS) shared.values[place] = WHOLE ? values[i] : load_value(i);
  }
  __syncthreads();

  Stored* destination = static_cast<Stored*>(args.destination) + row * args.len;
  uint32_t* sorted_values = args.sorted_values + row * args.len;
#pragma unroll 8
  for (uint32_t i = 0, place = threadIdx.x; i < ITEMS && (WHOLE || place < count); i++, place += THREADS) {
    const Key bits = shared.keys[place];
    const uint32_t to = shared.offsets[digit_of(bits, args.shift)] + place;
    destination[to] = bits;
    if (PAIRS) sorted_values[to] = shared.values[place];
  }
}

// As many blocks as the held tile leaves registers for.
constexpr int HELD = ITEMS * (sizeof(Key) / 4 + PAIRS + FLOAT);

extern "C" __global__ void __launch_bounds__(THREADS, HELD <= 24 ? 4 : HELD <= 48 ? 3 : 2) KERNEL(const Args args) {
  extern __shared__ Shared shared[];
  const uint32_t row = blockIdx.x / args.tiles, tile = blockIdx.x % args.tiles, count = min(TILE, args.len - tile * TILE);
  if (count == TILE) scatter<true>(args, *shared, row, tile, count);
  else scatter<false>(args, *shared, row, tile, count);
}
