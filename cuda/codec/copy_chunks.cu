// Copies chunks of bytes, at any alignment. `chunks` is as in lz4_decode.cu, and each chunk's input and output have the
// same length. A block takes a chunk, and its threads store aligned words. Bound by memory.
//
//@ args input: &[u8], output: &mut [u8], chunks: &[u32], count: u32
//@ threads 256

#include "include/words.cuh"

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  const uint32_t* entry = args.chunks + 4 * blockIdx.x;
  const uint8_t* input = args.input + entry[0];
  uint8_t* output = args.output + entry[2];
  const uint32_t len = entry[1], head = min(uint32_t(-reinterpret_cast<uintptr_t>(output) % 4), len),
                 tail = len - (len - head) % 4;
  const Words words(input, len);
#pragma unroll 4
  for (uint32_t at = head + 4 * threadIdx.x; at < tail; at += 4 * THREADS)
    *reinterpret_cast<uint32_t*>(output + at) = words(at);
  if (threadIdx.x < head) output[threadIdx.x] = input[threadIdx.x];
  if (tail + threadIdx.x < len) output[tail + threadIdx.x] = input[tail + threadIdx.x];
}
