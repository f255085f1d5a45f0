// The sparse FFT's location step. It proposes a frequency for each free slot that seems to hold one tone, and gives
// each slot's mean energy.
//
// A thread takes a slot. Each longer delay turns the tone's phase further, and so narrows its place.
// Owners and candidates hold a frequency plus one, or zero for none. Bound by latency.
//
//@ args residual: &[i32], factors: &[u32], owners: &[u32], candidates: &mut [u32], energies: &mut [f32]
//@ args count: u32, len: u32, bins: u32
//@ threads 256

#include "include/hashing.cuh"

// The share of a slot's energy that its tone must explain.
constexpr float COHERENCE = 0.65f;

__device__ inline uint32_t propose(const Args& args, Slot slot, const float2 (&seen)[SHIFTS], float energy) {
  uint32_t place = uint64_t(slot.bin) * args.len / args.bins;
#pragma unroll
  for (uint32_t shift = 1; shift < SHIFTS; shift++) {
    const float2 turn =
        times(times(seen[shift], conj(seen[0])), conj(phase(args, place, slot.hashing, DELAYS + shift)));
    const float delay = scaled(args, 1, slot.hashing, DELAYS + shift).y;
    place = (place + args.len + __float2int_rn(atan2f(turn.y, turn.x) * 0.159154943f * args.len / delay)) % args.len;
  }
  float2 sum = {};
#pragma unroll
  for (uint32_t shift = 0; shift < SHIFTS; shift++) {
    sum = plus(sum, times(seen[shift], conj(phase(args, place, slot.hashing, DELAYS + shift))));
  }
  if (power(sum) <= COHERENCE * SHIFTS * energy) return 0;

  const uint32_t frequency = scaled(args, place, slot.hashing, INVERSE).y;
  for (uint32_t hashing = 0; hashing < HASHINGS; hashing++) {
    float beyond;
    const Slot home = nearest(args, slot.signal, hashing, frequency, beyond);
    if (hashing == slot.hashing ? home.bin != slot.bin : args.owners[index_of(args, home)] == frequency + 1) return 0;
  }
  return frequency + 1;
}

extern "C" __global__ void KERNEL(const Args args) {
  const uint32_t i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= args.count) return;
  const Slot slot = slot_at(args, i);
  float2 seen[SHIFTS];
  float energy = 0;
#pragma unroll
  for (uint32_t shift = 0; shift < SHIFTS; shift++) {
    const int32_t* parts = args.residual + measurement(args, slot, shift);
    seen[shift] = {float(parts[0]), float(parts[1])};
    energy += power(seen[shift]);
  }
  args.energies[i] = energy / SHIFTS;
  args.candidates[i] = args.owners[i] == 0 && energy > 0 ? propose(args, slot, seen, energy) : 0;
}
