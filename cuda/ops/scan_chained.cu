// Prefix sums of rows of 32-bit integers in one pass, by decoupled look-back (Merrill and Garland,
// 2016). Floats cannot use it, because the order of the additions depends on timing.
//
// A block takes the next tile by ticket, so every earlier tile has started. It publishes its own
// total, adds up its predecessors' until it meets a complete prefix, and publishes that. `states`
// starts as zeros: the ticket counter, then a word for each tile. Rows start on 16 bytes. Bound by
// memory.
//
//@ args input: &[any], output: &mut [any], states: &mut [any], len: usize, tiles: u32
//@ threads 256

constexpr int WARPS = THREADS / 32;
// With three blocks to a multiprocessor, this keeps the most bytes in flight.
constexpr int PACKETS = 12;
constexpr uint32_t TILE = THREADS * PACKETS * 4;
// The high word of a tile's state; the low word is the sum.
enum Known : uint32_t { NOTHING, OWN_TOTAL, PREFIX };

__device__ uint32_t warp_prefix(uint32_t value) {
#pragma unroll
  for (int distance = 1; distance < 32; distance *= 2) {
    const uint32_t earlier = __shfl_up_sync(~0u, value, distance);
    if (threadIdx.x % 32 >= distance) value += earlier;
  }
  return value;
}

// The sum of the `earlier` tiles before `state`, read by a whole warp, 32 at a time.
__device__ uint32_t look_back(const volatile uint64_t* state, int64_t earlier) {
  const int lane = threadIdx.x % 32;
  uint32_t sum = 0;
  for (int64_t back = 1 + lane;; back += 32) {
    uint64_t seen;
    uint32_t tries = 0;
    do {
      // A wait of many seconds is a bug, and traps rather than hangs.
      if (++tries == 1u << 26) __trap();
      seen = back <= earlier ? state[-back] : uint64_t(PREFIX) << 32;
    } while (__any_sync(~0u, seen >> 32 == NOTHING));
    const uint32_t complete = __ballot_sync(~0u, seen >> 32 == PREFIX);
    if (!(complete & ((1u << lane) - 1))) sum += uint32_t(seen);
    if (complete) return __shfl_sync(~0u, warp_prefix(sum), 31);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS, 3) KERNEL(const Args args) {
  __shared__ uint32_t ticket, warp_sums[WARPS];
  if (threadIdx.x == 0) ticket = atomicAdd(static_cast<uint32_t*>(args.states), 1);
  __syncthreads();
  const uint32_t tile = ticket % args.tiles, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  const uint64_t start = ticket / args.tiles * args.len + uint64_t(tile) * TILE;
  const uint32_t count = min(args.len - uint64_t(tile) * TILE, uint64_t(TILE)),
                 first = (warp * PACKETS * 32 + lane) * 4;
  const uint32_t* input = static_cast<const uint32_t*>(args.input) + start + first;
  uint32_t* output = static_cast<uint32_t*>(args.output) + start + first;

  uint4 held[PACKETS];
  if (count == TILE) {
#pragma unroll
    for (int i = 0; i < PACKETS; i++) held[i] = __ldg(reinterpret_cast<const uint4*>(input) + 32 * i);
  } else {
    const auto one = [&](uint32_t at) { return first + at < count ? input[at] : 0; };
#pragma unroll
    for (int i = 0; i < PACKETS; i++) held[i] = {one(128 * i), one(128 * i + 1), one(128 * i + 2), one(128 * i + 3)};
  }

  uint32_t running = 0;
#pragma unroll
  for (uint4& packet : held) {
    const uint32_t own = packet.x + packet.y + packet.z + packet.w, through = warp_prefix(own);
    packet.x += running + through - own, packet.y += packet.x, packet.z += packet.y, packet.w += packet.z;
    running += __shfl_sync(~0u, through, 31);
  }
  if (lane == 0) warp_sums[warp] = running;
  __syncthreads();

  if (warp == 0) {
    volatile uint64_t* state = static_cast<uint64_t*>(args.states) + 1 + ticket;
    const uint32_t own = lane < WARPS ? warp_sums[lane] : 0, through = warp_prefix(own);
    if (lane == 31) *state = uint64_t(OWN_TOTAL) << 32 | through;
    const uint32_t before = look_back(state, tile);
    if (lane == 31) *state = uint64_t(PREFIX) << 32 | (before + through);
    if (lane < WARPS) warp_sums[lane] = before + through - own;
  }
  __syncthreads();

  const uint32_t before = warp_sums[warp];
#pragma unroll
  for (int i = 0; i < PACKETS; i++) {
    const uint4 sums = {held[i].x + before, held[i].y + before, held[i].z + before, held[i].w + before};
    const int left = int(count) - int(first + 128 * i);
    if (left >= 4) reinterpret_cast<uint4*>(output)[32 * i] = sums;
    if (left < 4 && left > 0) output[128 * i] = sums.x;
    if (left < 4 && left > 1) output[128 * i + 1] = sums.y;
    if (left == 3) output[128 * i + 2] = sums.z;
  }
}
