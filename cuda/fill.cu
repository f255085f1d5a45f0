// Sets every 32-bit word of a view that starts on, and is a multiple of, 16 bytes. Each thread
// writes four words. Bound by memory.
//
//@ args destination: &mut [any], words: usize, width: usize, value: u32
//@ threads 256

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  const uint64_t i = uint64_t(blockIdx.x) * THREADS + threadIdx.x;
  if (i * 4 < args.words) static_cast<uint4*>(args.destination)[i] = {args.value, args.value, args.value, args.value};
}
