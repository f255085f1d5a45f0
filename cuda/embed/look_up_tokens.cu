// BERT's embedding layer: y = LayerNorm(words[id] + positions[position] + types[type]).
//
// A warp takes a token, and reads its three rows again from the cache for each pass. Bound by writing the result.
//
// `tokens` holds all the ids, then the positions, then the types. `words` may be only the table's rows from
// `first_word` on; a token outside them is skipped.
//
//@ args tokens: &[u32], words: &[[T; WIDTH]], positions: &[[T; WIDTH]], types: &[[T; WIDTH]]
//@ args weight: &[[T; WIDTH]], bias: &[[T; WIDTH]], y: &mut [[T; WIDTH]]
//@ args count: u32, hidden: u32, first_word: u32, word_count: u32, epsilon: f32
//@ variant T/WIDTH = f16/8 bf16/8 f32/4
//@ threads 128

#include "../include/lanes.cuh"
#include "../include/numbers.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  const uint64_t token = (uint64_t(blockIdx.x) * THREADS + threadIdx.x) / 32;
  if (token >= args.count) return;
  const uint32_t word = args.tokens[token] - args.first_word;
  const uint32_t position = args.tokens[args.count + token], type = args.tokens[2 * uint64_t(args.count) + token];
  if (word >= args.word_count) return;

  const auto for_each_packet = [&](auto body) {
    for (uint32_t at = threadIdx.x % 32 * WIDTH; at < args.hidden; at += 32 * WIDTH) {
      const auto from = [&](const T* table, uint64_t row) {
        return load_packet<WIDTH>(table + row * args.hidden + at);
      };
      const auto a = from(args.words, word), b = from(args.types, type), c = from(args.positions, position);
      float items[WIDTH];
#pragma unroll
      for (int j = 0; j < WIDTH; j++) items[j] = float(a.items[j]) + float(b.items[j]) + float(c.items[j]);
      body(items, at);
    }
  };
  const auto mean = [&](auto term) {
    float total = 0;
    for_each_packet([&](const float* items, uint32_t) {
#pragma unroll
      for (int j = 0; j < WIDTH; j++) total += term(items[j]);
    });
    return across_lanes(total, 32, nullptr, [](float a, float b) { return a + b; }) / args.hidden;
  };
  const float centre = mean([](float x) { return x; });
  const float scale = rsqrtf(mean([=](float x) { return (x - centre) * (x - centre); }) + args.epsilon);
  for_each_packet([&](const float* items, uint32_t at) {
    Packet<T, WIDTH> result, weight = load_packet<WIDTH>(args.weight + at), bias = load_packet<WIDTH>(args.bias + at);
#pragma unroll
    for (int j = 0; j < WIDTH; j++)
      result.items[j] = T(fmaf((items[j] - centre) * scale, float(weight.items[j]), float(bias.items[j])));
    store_packet(args.y + token * args.hidden + at, result);
  });
}
