// For tests: finds a kernel that writes just outside its view. One block runs before that kernel, with `suspect` zero,
// and saves the guard bytes on either side of the view in a slot of `scratch`. It runs again afterwards, and if a byte
// has changed, sets scratch[0] to `suspect`. With `clear`, scratch[0] becomes zero. A thread takes one byte on each
// side. Bound by the launch.
//
//@ args before: &[u8], after: &[u8], scratch: &mut [u32]
//@ args before_len: u32, after_len: u32, slot: u32, suspect: u32, clear: u32
//@ threads 256

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  const uint32_t i = threadIdx.x, place = 1 + args.slot * THREADS + i;
  const uint32_t pair = (i < args.before_len ? args.before[i] : 0) << 8 | (i < args.after_len ? args.after[i] : 0);
  if (args.clear && i == 0) args.scratch[0] = 0;
  if (!args.suspect) args.scratch[place] = pair;
  else if (args.scratch[place] != pair) args.scratch[0] = args.suspect;
}
