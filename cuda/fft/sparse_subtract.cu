// The sparse FFT's peeling step. It subtracts the change in each tone's amplitude, `steps`, from the bins of the
// residual that the tone reaches.
//
// A thread takes a slot's tone in one hashing. Bound by latency.
//
//@ args owners: &[u32], steps: &[c32], factors: &[u32], residual: &mut [any], count: u32, len: u32, bins: u32
//@ threads 256

#include "include/hashing.cuh"

// Three bins away, the response is below 2e-8.
constexpr int REACH = 3;

extern "C" __global__ void KERNEL(const Args args) {
  const uint32_t thread = blockIdx.x * THREADS + threadIdx.x, i = thread / HASHINGS, hashing = thread % HASHINGS;
  if (i >= args.count || args.owners[i] == 0) return;
  const uint32_t frequency = args.owners[i] - 1;
  const float2 step = args.steps[i];
  float beyond;
  const Slot home = nearest(args, slot_at(args, i).signal, hashing, frequency, beyond);
#pragma unroll
  for (uint32_t shift = 0; shift < SHIFTS; shift++) {
    const float2 seen = times(step, phase(args, frequency, hashing, TIMES + shift));
#pragma unroll
    for (int away = -REACH; away <= REACH; away++) {
      const Slot slot = {home.signal, hashing, (home.bin + away) & (args.bins - 1)};
      int32_t* parts = static_cast<int32_t*>(args.residual) + measurement(args, slot, shift);
      const float gain = response(away - beyond);
      const int32_t re = __float2int_rn(seen.x * gain), im = __float2int_rn(seen.y * gain);
      if (re != 0) atomicSub(parts, re);
      if (im != 0) atomicSub(parts + 1, im);
    }
  }
}
