// Symmetric per-row (absmax) quantisation to i8 or e4m3: scale = max |x| / LARGEST, and quantized = round(x / scale).
// `lanes` threads share a row, and hold it in registers. A longer row is taken in rounds, and read again from the
// cache. Bound by memory.
//
// A row with a NaN or an infinity gets zeros, and a NaN for its scale. A row of zeros gets the least scale. With
// `norm`, the row first goes through a layer norm (1) or an RMS norm (2).
//
//@ args x: &[[T; WIDTH]], quantized: &mut [[Q; WIDTH]], scales: &mut [f32], rows: u32, len: u32, lanes: u32
//@ args stride: usize, weight: &[[T; WIDTH]], bias: &[[T; WIDTH]], norm: u32, epsilon: f32
//@ variant T/WIDTH = f16/1|8 bf16/1|8 f32/1|4
//@ variant Q = i8 e4m3
//@ threads 256
//@ tiers 50 90a if Q = e4m3

#include "../../include/lanes.cuh"
#include "include/bytes.cuh"

// The least normal float, since some devices flush what is smaller.
constexpr float LEAST_SCALE = 0x1p-126f;

constexpr int PACKETS = 4;

enum Norm : uint32_t { NO_NORM, LAYER, RMS };

// max(top, |value|), on the floats' bits. Those order as the magnitudes do, with NaN above infinity.
__device__ inline uint32_t larger_magnitude(uint32_t top, float value) {
#if __CUDA_ARCH__ >= 800
  asm("max.NaN.f32 %0, %0, %1;" : "+r"(top) : "f"(fabsf(value)));
  return top;
#else
  return max(top, __float_as_uint(value) & 0x7fffffff);
#endif
}

extern "C" __global__ void __launch_bounds__(THREADS, 4) KERNEL(const Args args) {
  __shared__ float sums[2][THREADS / 32];
  __shared__ uint32_t tops[THREADS / 32];
  const uint32_t row = blockIdx.x * (THREADS / args.lanes) + threadIdx.x / args.lanes;
  const uint32_t first = threadIdx.x % args.lanes * WIDTH, len = row < args.rows ? args.len : 0;
  const T* line = args.x + row * args.stride;
  float centre = 0, gain = 1;
  const uint32_t step = args.lanes * WIDTH;
  Packet<T, WIDTH> held[PACKETS];
  const auto load = [&](uint32_t from) {
#pragma unroll
    for (int i = 0; i < PACKETS; i++) if (from + i * step < len) held[i] = load_packet<WIDTH>(line + from + i * step);
  };
  load(first);
  const auto for_each_packet = [&](uint32_t norm, auto body) {
    const auto take = [&](const Packet<T, WIDTH>& packet, uint32_t at) {
      Packet<T, WIDTH> weight, bias;
      if (norm != NO_NORM) weight = load_packet<WIDTH>(args.weight + at);
      if (norm == LAYER) bias = load_packet<WIDTH>(args.bias + at);
      float values[WIDTH];
      for (int i = 0; i < WIDTH; i++) {
        values[i] = float(packet.items[i]);
        if (norm == RMS) values[i] *= gain * float(weight.items[i]);
        if (norm == LAYER) values[i] = fmaf((values[i] - centre) * gain, float(weight.items[i]), float(bias.items[i]));
      }
      body(values, at);
    };
#pragma unroll 1
    for (uint32_t from = first; from < len; from += PACKETS * step) {
      if (len > PACKETS * step) load(from);
#pragma unroll
      for (int i = 0; i < PACKETS; i++) if (from + i * step < len) take(held[i], from + i * step);
    }
  };
  const auto mean = [&](float* partials, auto term) {
    float total = 0;
    for_each_packet(NO_NORM, [&](const float (&values)[WIDTH], uint32_t) {
      for (const float value : values) total += term(value);
    });
    return across_lanes(total, args.lanes, partials, [](float a, float b) { return a + b; }) / args.len;
  };
  if (args.norm == LAYER) centre = mean(sums[0], [](float x) { return x; });
  if (args.norm != NO_NORM) {
    gain = rsqrtf(mean(sums[1], [&](float x) { return (x - centre) * (x - centre); }) + args.epsilon);
  }

  const auto quantize = [&](uint32_t norm) {
    uint32_t top = 0;
    for_each_packet(norm, [&](const float (&values)[WIDTH], uint32_t) {
      for (const float value : values) top = larger_magnitude(top, value);
    });
    top = across_lanes(top, args.lanes, tops, [](uint32_t a, uint32_t b) { return max(a, b); });
    const bool is_finite = top < 0x7f800000;
    const float scale = fmaxf(__uint_as_float(top) * (1 / LARGEST), LEAST_SCALE), inverse = 1 / scale;
    if (first == 0 && row < args.rows) args.scales[row] = is_finite ? scale : NAN;
    for_each_packet(norm, [&](const float (&values)[WIDTH], uint32_t at) {
      uint8_t* to = reinterpret_cast<uint8_t*>(args.quantized) + uint64_t(row) * len + at;
      if constexpr (WIDTH == 1) {
        *to = is_finite ? encode(values[0] * inverse) : 0;
      } else {
        Packet<uint32_t, (WIDTH + 3) / 4> words;
        for (int i = 0; i < WIDTH; i += 4) {
          const auto own = [&](int j) { return values[i + j] * inverse; };
          words.items[i / 4] = is_finite ? encode(own(0), own(1), own(2), own(3)) : 0;
        }
        store_packet(reinterpret_cast<uint32_t*>(to), words);
      }
    });
  };
  // A constant argument gives each kind of norm its own loops, with no branch between their loads.
  if (args.norm == NO_NORM) quantize(NO_NORM);
  else if (args.norm == LAYER) quantize(LAYER);
  else quantize(RMS);
}
