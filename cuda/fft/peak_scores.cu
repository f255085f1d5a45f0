// Scores a spectrum for the choice of its peaks: each magnitude, or -1 where it cannot be a peak.
//
// A peak is a local maximum among its `neighbours`, which wrap round, and ties go to the earlier. `neighbours` is
// 3^rank, or 1 for no such test. A real signal's coefficients come in conjugate pairs. Only the earlier of a pair can
// be a peak, or need be stored, and its score is multiplied by `pair_weight`.
//
// A thread takes a coefficient. Bound by memory.
//
//@ args magnitudes: &[T], scores: &mut [T], pair_weight: f32, shape: [usize; 6]
//@ args rank: u32, count: u32, stored: u32, is_real: u32, neighbours: u32
//@ variant T = f32 f64
//@ threads 256

// The indices of a neighbour and of its mirror. Each digit of `code` in base 3 moves by 0, 1 or -1.
__device__ inline uint2 neighbour(const Args& args, uint32_t index, uint32_t code) {
  uint2 found = {};
  uint32_t stride = 1;
#pragma unroll
  for (uint32_t axis = 0; axis < 6; axis++) {
    if (axis >= args.rank) break;
    const uint32_t len = args.shape[axis], moved = (index % len + (code % 3 == 2 ? len - 1 : code % 3)) % len;
    found.x += moved * stride;
    found.y += (moved == 0 ? 0 : len - moved) * stride;
    index /= len, code /= 3, stride *= len;
  }
  return args.is_real ? found : uint2{found.x, found.x};
}

extern "C" __global__ void KERNEL(const Args args) {
  const uint32_t i = blockIdx.x * THREADS + threadIdx.x;
  if (i >= args.count) return;
  const uint32_t index = i % args.stored, mirror = neighbour(args, index, 0).y;
  const T own = args.magnitudes[i];
  bool is_peak = index <= mirror;
  for (uint32_t code = 1; code < args.neighbours && is_peak; code++) {
    const uint2 pair = neighbour(args, index, code);
    const uint32_t other = min(pair.x, pair.y);
    const T rival = args.magnitudes[i - index + other];
    is_peak = other < index ? rival < own : rival <= own;
  }
  args.scores[i] = !is_peak ? -1 : index == mirror ? own : own * args.pair_weight;
}
