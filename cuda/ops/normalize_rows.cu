// The softmax of each row; with NORM = 1 its layer norm; with NORM = 2 its RMS norm, which has no bias.
//
// Each finds a centre (the maximum, the mean or zero), then a sum about it, then writes the row. `lanes`
// threads share a row, and each holds ITEMS of it in registers, so it is read once. A longer row is
// taken in rounds, and read again from the cache. Bound by memory.
//
// Far from zero, the rounding error of an f32 mean can exceed the row's whole spread. So for f32 the second sum
// measures that error too, as in the corrected two-pass algorithm. Halves need no correction, since they are far
// coarser than their f32 mean.
//
//@ args x: &[[T; WIDTH]], weight: &[[T; WIDTH]], bias: &[[T; WIDTH]], y: &mut [[O; WIDTH]]
//@ args rows: usize, stride: usize, len: u32, lanes: u32, epsilon: f32
//@ variant T/O/WIDTH/NORM = f16/f16/8|1/0|1|2 bf16/bf16/8|1/0|1|2 f32/f32/4|1/0|1|2 f32/f16|bf16/4/1|2
//@ threads 256

#include "../include/lanes.cuh"
#include "../include/numbers.cuh"

constexpr int ITEMS = WIDTH > 1 ? 32 : 8;
constexpr int PACKETS = ITEMS / WIDTH;
constexpr bool CORRECTS = NORM == 1 && sizeof(T) == 4;

extern "C" __global__ void __launch_bounds__(THREADS, 4) KERNEL(const Args args) {
  __shared__ float partials[2 + CORRECTS][THREADS / 32];
  const uint64_t row = (uint64_t(blockIdx.x) * THREADS + threadIdx.x) >> (__ffs(args.lanes) - 1);
  const uint32_t len = row < args.rows ? args.len : 0, own = (threadIdx.x & (args.lanes - 1)) * WIDTH;
  const uint32_t step = args.lanes * WIDTH, round = step * PACKETS;
  const T* x = args.x + row * args.stride;

  Packet<T, WIDTH> held[PACKETS];
  const auto for_each_packet = [&](bool load, auto body) {
#pragma unroll 1
    for (uint32_t first = own; first < len; first += round) {
      if (load || len > round) {
#pragma unroll
        for (int i = 0; i < PACKETS; i++)
          if (first + i * step < len) held[i] = load_packet<WIDTH>(x + first + i * step);
      }
#pragma unroll
      for (int i = 0; i < PACKETS; i++) if (first + i * step < len) body(held[i].items, first + i * step);
    }
  };
  const auto sum = [](float a, float b) { return a + b; };
  // fmaxf drops a NaN, but the sum of the exponentials brings it back.
  const auto join = [](float a, float b) { return NORM ? a + b : fmaxf(a, b); };

  float centre = NORM ? 0 : -INFINITY;
  if constexpr (NORM != 2) {
    for_each_packet(true, [&](const T* items, uint32_t) {
#pragma unroll
      for (int j = 0; j < WIDTH; j++) centre = join(centre, float(items[j]));
    });
    centre = across_lanes(centre, args.lanes, partials[0], join);
  }
  if (NORM == 1) centre /= args.len;
  const auto centred = [&](T item) { return NORM ? float(item) - centre : __expf(float(item) - centre); };

  float total = 0, drift = 0;
  for_each_packet(NORM == 2, [&](const T* items, uint32_t) {
    float part = 0;
#pragma unroll
    for (int j = 0; j < WIDTH; j++) part += NORM ? centred(items[j]) * centred(items[j]) : centred(items[j]);
    total += part;
#pragma unroll
    for (int j = 0; j < WIDTH; j++) if (CORRECTS) drift += centred(items[j]);
  });
  total = across_lanes(total, args.lanes, partials[1], sum);
  float variance = total / args.len;
  if constexpr (CORRECTS) {
    drift = across_lanes(drift, args.lanes, partials[1 + CORRECTS], sum) / args.len;
    variance = fmaxf(fmaf(-drift, drift, variance), 0);
  }
  const float scale = NORM ? rsqrtf(variance + args.epsilon) : 1 / total;

  for_each_packet(false, [&](const T* items, uint32_t at) {
    Packet<O, WIDTH> result;
    Packet<T, WIDTH> weight, bias;
    if (NORM) weight = load_packet<WIDTH>(args.weight + at);
    if (NORM == 1) bias = load_packet<WIDTH>(args.bias + at);
#pragma unroll
    for (int j = 0; j < WIDTH; j++) {
      const float scaled = (centred(items[j]) - drift) * scale;
      const float shift = NORM == 1 ? float(bias.items[j]) : 0;
      result.items[j] = O(NORM ? fmaf(scaled, float(weight.items[j]), shift) : scaled);
    }
    store_packet(args.y + row * args.len + at, result);
  });
}
