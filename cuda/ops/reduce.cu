// One pass of a reduction (sum, mean, minimum or maximum): [outer, inner, len] to [outer, inner, chunks].
//
// `lanes` threads share one chunk of one output, and the block takes THREADS / lanes outputs. Lanes
// are `adjacent` when the reduced axis is the densest, so that a warp always reads neighbours. They
// meet by shuffle and then in shared memory, in a fixed order. Bound by memory.
//
//@ args input: &[I], output: &mut [O], op: u32, adjacent: u32, lanes: u32, count_high: u32, count_low: u32
//@ args outputs: usize, inner: usize, len: usize, chunk: usize, chunks: usize
//@ args input_strides: [usize; 3], output_strides: [usize; 2]
//@ variant I/O = u8/u8 i32/i32 u32/u32 i64/i64 f32/f32 f64/f64 c32/c32 c64/c64 f16/f16 f16/f32 f32/f16 bf16/bf16 bf16/f32 f32/bf16 u8/u32 u8/i64 i32/i64 u32/i64
//@ threads 256

#include "../include/numbers.cuh"

enum Op : uint32_t { SUM, MEAN, MIN, MAX };
// A widening sum of integers has 64 bits from its first addition.
using Acc = std::conditional_t<std::is_same_v<O, int64_t>, O, Wide<I>>;
// Loads that a thread has in flight.
constexpr int UNROLL = 4;

template <Op op, class T>
__device__ T combine(T a, T b) {
  if constexpr (op == SUM) return add(a, b);
  else if constexpr (op == MIN) return minimum(a, b);
  else return maximum(a, b);
}

template <Op op, class Item>
__device__ Acc collapse(const Item& item) {
  Acc value = Acc(item.items[0]);
#pragma unroll
  for (int i = 1; i < Item::count; i++) value = combine<op>(value, Acc(item.items[i]));
  return value;
}

// Folds items i, i + lanes, ... of `count` into `total`, for as long as `rounds` of UNROLL are left, and moves `i` on.
// `load` gives an item as a Packet.
template <Op op, int rounds, class Load>
__device__ Acc fold_rounds(Acc total, uint32_t count, uint32_t& i, uint32_t lanes, Load load) {
#pragma unroll 1
  for (; i + (rounds * UNROLL - 1) * lanes < count; i += rounds * UNROLL * lanes) {
    decltype(load(0)) items[rounds * UNROLL];
#pragma unroll
    for (int j = 0; j < rounds * UNROLL; j++) items[j] = load(i + j * lanes);
#pragma unroll
    for (int first = 0; first < rounds * UNROLL; first += UNROLL) {
      Acc value = collapse<op>(items[first]);
#pragma unroll
      for (int j = 1; j < UNROLL; j++) value = combine<op>(value, collapse<op>(items[first + j]));
      total = combine<op>(total, value);
    }
  }
  return total;
}

template <Op op, class Load>
__device__ Acc fold(Acc total, uint32_t count, uint32_t i, uint32_t lanes, Load load) {
  // Four small elements in flight for each thread are too few to keep the memory busy. Unrolling further for
  // 32-bit elements would spill registers, which slows the contiguous path too.
  if constexpr (sizeof(load(0)) < 4) total = fold_rounds<op, 4>(total, count, i, lanes, load);
  total = fold_rounds<op, 1>(total, count, i, lanes, load);
#pragma unroll 1
  for (; i < count; i += lanes) total = combine<op>(total, collapse<op>(load(i)));
  return total;
}

template <Op op>
__device__ Acc fold_chunk(const I* chunk, uint32_t count, uint64_t stride, uint32_t lane, uint32_t lanes) {
  // The first element stands in for an identity, since counting it twice changes no minimum or maximum.
  const Acc start = op == SUM ? Acc{} : Acc(chunk[0]);
  if (stride != 1)
    return fold<op>(start, count, lane, lanes, [=](uint32_t i) { return Packet<I, 1>{chunk[i * stride]}; });

  // Whole aligned packets, then the few elements before and after them.
  constexpr uint32_t width = Packet<I>::count;
  const uint32_t head = min(count, uint32_t(-reinterpret_cast<uintptr_t>(chunk) % 16 / sizeof(I)));
  const uint32_t packets = (count - head) / width;
  Acc total =
      fold<op>(start, packets, lane, lanes, [=](uint32_t i) { return load_packet<width>(chunk + head + i * width); });
#pragma unroll 1
  for (uint32_t i = lane; i < count - packets * width; i += lanes) {
    total = combine<op>(total, Acc(chunk[i < head ? i : i + packets * width]));
  }
  return total;
}

template <class T>
__device__ T shuffle_down(T value, int distance) {
  if constexpr (is_complex<T>) return {shuffle_down(value.x, distance), shuffle_down(value.y, distance)};
  else return __shfl_down_sync(~0u, value, distance);
}

template <class T>
__device__ T divide(T total, uint64_t count) {
  if constexpr (is_complex<T>) return {divide(total.x, count), divide(total.y, count)};
  else if constexpr (std::is_integral_v<T>) return total;  // The host refuses this.
  else return total / T(count);
}

template <Op op>
__device__ void reduce(const Args& args, Acc* shared) {
  const uint32_t lanes = args.lanes, lane_bits = __ffs(lanes) - 1, slots = THREADS >> lane_bits;
  const uint32_t lane = args.adjacent ? threadIdx.x & (lanes - 1) : threadIdx.x / slots;
  const uint32_t slot = args.adjacent ? threadIdx.x >> lane_bits : threadIdx.x & (slots - 1);
  // Neighbouring blocks read neighbouring memory.
  const uint32_t chunks = args.chunks, fastest = args.adjacent ? chunks : gridDim.x / chunks;
  const uint32_t major = blockIdx.x / fastest, minor = blockIdx.x % fastest;
  const uint64_t chunk = args.adjacent ? minor : major;
  const uint64_t index = uint64_t(args.adjacent ? major : minor) * slots + slot;
  const uint64_t outer = index < args.inner ? 0 : index / args.inner, inner = index - outer * args.inner;

  Acc total{};
  if (index < args.outputs) {
    const uint64_t first = chunk * args.chunk;
    const I* start =
        args.input + outer * args.input_strides[0] + inner * args.input_strides[1] + first * args.input_strides[2];
    total = fold_chunk<op>(start, min(args.chunk, args.len - first), args.input_strides[2], lane, lanes);
  }

  // Lanes that share a warp meet in it; one thread then gathers each output's warps.
  const uint32_t spacing = args.adjacent ? 1 : slots, reach = spacing * lanes;
  for (uint32_t distance = spacing; distance < min(reach, 32u); distance *= 2)
    total = combine<op>(total, shuffle_down(total, distance));
  if (reach > 32) {
    shared[threadIdx.x] = total;
    __syncthreads();
    const uint32_t step = max(spacing, 32u);
    for (uint32_t other = step; lane == 0 && other < reach; other += step)
      total = combine<op>(total, shared[threadIdx.x + other]);
  }

  if (lane == 0 && index < args.outputs) {
    if (args.op == MEAN) total = divide(total, uint64_t(args.count_high) << 32 | args.count_low);
    args.output[outer * args.output_strides[0] + inner * args.output_strides[1] + chunk] = O(total);
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  __shared__ Acc shared[THREADS];
  // Complex numbers have no order.
  if (is_complex<I> || args.op <= MEAN) reduce<SUM>(args, shared);
  else if (args.op == MIN) reduce<is_complex<I> ? SUM : MIN>(args, shared);
  else reduce<is_complex<I> ? SUM : MAX>(args, shared);
}
