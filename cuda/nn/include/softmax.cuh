// The online softmax of a strip: a warp's 16 queries, with scores and sums in the tensor cores' accumulator layout. A
// lane's value 4j + 2 * lower + e is at row lane / 4 + 8 * lower and column 8j + 2 * (lane % 4) + e.
#pragma once

#include "../../include/halves.cuh"
#include "../../include/quads.cuh"
#include "attention.cuh"

// A row's reference stands in for its running maximum. It rises only once a score passes it by this much, so weights
// stay within 2^SLACK, and the sums seldom need rescaling.
constexpr float SLACK = 6;

__device__ inline float power_of_two(float x) {
  asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
  return x;
}

// Sets the scores of the keys that a query does not see to -infinity.
template <int COUNT>
__device__ __forceinline__ void mask(const Args& args, float (&scores)[COUNT], int first_query, int first_key,
                                     int len) {
  const int query = first_query + threadIdx.x % 32 / 4, key = first_key + threadIdx.x % 4 * 2;
  if (first_key + 2 * COUNT - 1 > min(first_query + args.after, len - 1)) {
    const int last[2] = {min(query + args.after, len - 1) - key, min(query + 8 + args.after, len - 1) - key};
#pragma unroll
    for (int i = 0; i < COUNT; i++) scores[i] = i / 4 * 8 + i % 2 <= last[i / 2 % 2] ? scores[i] : -INFINITY;
  }
  if (first_key < first_query + 15 - args.before) {
    const int first = query - args.before - key;
#pragma unroll
    for (int i = 0; i < COUNT; i++) scores[i] = i / 4 * 8 + i % 2 - i / 2 % 2 * 8 >= first ? scores[i] : -INFINITY;
  }
}

struct OnlineSoftmax {
  float references[2] = {LOWEST, LOWEST}, totals[2] = {}, fades[2];

  // Turns each score into its weight, 2^(scale * score - reference). Call `rescale` before adding these weights' values
  // to the sums.
  template <int COUNT>
  __device__ __forceinline__ void weigh(float (&scores)[COUNT], float scale) {
    // Four independent maxima, and four sums, hide the arithmetic's latency.
    float tops[4], parts[4];
#pragma unroll
    for (int i = 0; i < COUNT; i++) tops[i % 4] = i < 4 ? scores[i] : fmaxf(tops[i % 4], scores[i]);
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      const float own = fmaxf(tops[2 * lower], tops[2 * lower + 1]), earlier = references[lower];
      const float top = scale * across_quad(own, [](float a, float b) { return fmaxf(a, b); });
      references[lower] = top > earlier + SLACK ? top : earlier;
      fades[lower] = power_of_two(earlier - references[lower]);
    }
#pragma unroll
    for (int i = 0; i < COUNT; i++) {
      scores[i] = power_of_two(fmaf(scores[i], scale, -references[i / 2 % 2]));
      parts[i % 4] = i < 4 ? scores[i] : parts[i % 4] + scores[i];
    }
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      totals[lower] = fmaf(totals[lower], fades[lower], parts[2 * lower] + parts[2 * lower + 1]);
    }
  }

  __device__ __forceinline__ void rescale(float (&sums)[SIZE / 2]) const {
    if (__all_sync(~0u, fades[0] == 1 && fades[1] == 1)) return;
#pragma unroll
    for (int i = 0; i < SIZE / 2; i++) sums[i] *= fades[i / 2 % 2];
  }

  // Writes the results of the queries that lie within the sequence.
  __device__ __forceinline__ void store(const Args& args, const float (&sums)[SIZE / 2], Span text, uint32_t head,
                                        uint32_t first_query) const {
#pragma unroll
    for (int lower = 0; lower < 2; lower++) {
      const float share = __fdividef(1, across_quad(totals[lower], [](float a, float b) { return a + b; }));
      const uint32_t query = first_query + 8 * lower + threadIdx.x % 32 / 4;
      auto* row = reinterpret_cast<uint4*>(args.y + (uint64_t(text.start + query) * args.heads + head) * SIZE);
      const auto pair = [&](int j) {
        return pack_halves<T>(sums[4 * j + 2 * lower] * share, sums[4 * j + 2 * lower + 1] * share);
      };
#pragma unroll
      for (int j = 0; j < SIZE / 8; j += 4) {
        const uint4 run = transpose_quad({pair(j), pair(j + 1), pair(j + 2), pair(j + 3)});
        if (query < text.len) row[j + threadIdx.x % 4] = run;
      }
    }
  }
};

// Rounds the weights to halves. Each four words are then the A fragment of P V for 16 keys.
template <int COUNT>
__device__ __forceinline__ void pack_weights(uint32_t (&to)[COUNT / 2], const float (&weights)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT / 2; i++) to[i] = pack_halves<T>(weights[2 * i], weights[2 * i + 1]);
}
