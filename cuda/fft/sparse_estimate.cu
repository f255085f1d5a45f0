// The sparse FFT's estimation step. It admits the candidates that the other hashings confirm, and finds the step by
// which each tone's amplitude must change to explain the residual.
//
// A thread takes a slot. Each hashing's estimate is weighted by how well the tone alone fits its bin
// there, so a collision or noise counts for little. Bound by latency.
//
//@ args residual: &[i32], factors: &[u32], candidates: &[u32], owners: &mut [u32], amplitudes: &mut [c32]
//@ args steps: &mut [c32], count: u32, len: u32, bins: u32
//@ threads 256

#include "include/hashing.cuh"

// The least squared ratio of a new tone's amplitude to its standard error, in the other hashings.
constexpr float SIGNIFICANCE = 16;

extern "C" __global__ void KERNEL(const Args args) {
  const uint32_t i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= args.count) return;
  const Slot slot = slot_at(args, i);
  const uint32_t owner = args.owners[i], tone = owner | args.candidates[i];
  if (tone == 0) return;

  float2 own = {}, others = {};
  float own_weight = 0, others_weight = 0;
  bool is_first = true;
#pragma unroll
  for (uint32_t hashing = 0; hashing < HASHINGS; hashing++) {
    float beyond, energy = 0;
    const Slot home = nearest(args, slot.signal, hashing, tone - 1, beyond);
    is_first &= hashing >= slot.hashing || args.candidates[index_of(args, home)] != tone;
    float2 mean = {};
#pragma unroll
    for (uint32_t shift = 0; shift < SHIFTS; shift++) {
      const int32_t* parts = args.residual + measurement(args, home, shift);
      const float2 seen = {float(parts[0]), float(parts[1])};
      mean = plus(mean, times(seen, conj(phase(args, tone - 1, hashing, TIMES + shift))), 1.0f / SHIFTS);
      energy += power(seen);
    }
    // The misfit has a floor, because the subtraction cancels and the residual is rounded to integers.
    const float misfit = fmaxf(energy - SHIFTS * power(mean), 1e-6f * energy + SHIFTS) / (SHIFTS - 1);
    const float gain = response(beyond), weight = SHIFTS * gain * gain / misfit;
    if (hashing == slot.hashing) {
      own = plus({}, mean, 1 / gain), own_weight = weight;
    } else {
      others = plus(others, mean, weight / gain), others_weight += weight;
    }
  }
  const float2 confirmed = plus({}, others, 1 / others_weight);
  const bool agrees = 4 * power(plus(confirmed, own, -1)) < power(own);
  if (owner == 0 && !(is_first && agrees && power(confirmed) * others_weight > SIGNIFICANCE)) return;

  const float2 step = plus({}, plus(others, own, own_weight), 1 / (others_weight + own_weight));
  args.owners[i] = tone;
  args.steps[i] = step;
  args.amplitudes[i] = owner == 0 ? step : plus(args.amplitudes[i], step);
}
