// The last step of a reduce-then-scan: inclusive prefix sums within the chunks of each line of [outer, inner, len].
// Each chunk starts from its carry, the sum of the chunks before it. The order of the additions is fixed.
//
// With `lanes`, a line is contiguous, and that many threads share a chunk. They move it through shared memory, each
// sums ITEMS neighbours, and a Hillis-Steele scan joins their totals. With `lanes` zero, a thread walks a whole chunk,
// and neighbouring threads take neighbouring lines. Bound by memory.
//
//@ args input: &[T], carries: &[A], output: &mut [T], lanes: u32, starts_line: u32
//@ args lines: usize, inner: usize, len: usize, chunk: usize, chunks: usize, strides: [usize; 3], carry_strides: [usize; 2]
//@ variant T/A/ITEMS = u8/u8/16 i32/i32/16 u32/u32/16 i64/i64/8 f16/f32/16 bf16/f32/16 f32/f32/16 f64/f64/8 c32/c32/8 c64/c64/4
//@ threads 256

#include "../include/numbers.cuh"

using Acc = Wide<T>;

// The sum before a chunk. The carries begin one chunk early, unless this launch starts the line.
__device__ Acc carry(const Args& args, uint64_t outer, uint64_t inner, uint64_t chunk) {
  if (chunk < args.starts_line) return {};
  return args.carries[outer * args.carry_strides[0] + inner * args.carry_strides[1] + chunk - args.starts_line];
}

__device__ void walk(const Args& args) {
  const uint64_t i = uint64_t(blockIdx.x) * THREADS + threadIdx.x, line = i % args.lines, chunk = i / args.lines;
  if (chunk >= args.chunks) return;
  const uint64_t outer = line / args.inner, inner = line % args.inner, step = args.strides[2];
  uint64_t at = outer * args.strides[0] + inner * args.strides[1] + chunk * args.chunk * step;
  const Acc before = carry(args, outer, inner, chunk);
  Acc sum{};
#pragma unroll 8
  for (uint32_t left = min(args.chunk, args.len - chunk * args.chunk); left > 0; left--, at += step) {
    sum = add(sum, Acc(load_packet<1>(args.input + at).items[0]));
    args.output[at] = T(add(before, sum));
  }
}

__device__ void share(const Args& args) {
  // Each thread's run is padded by one, which clears the bank conflicts.
  __shared__ Acc tile[THREADS * (ITEMS + 1)], totals[2][THREADS];
  const uint32_t lanes = args.lanes, lane = threadIdx.x & (lanes - 1), chunks = args.chunks,
                 chunk = blockIdx.x % chunks;
  const uint64_t line = uint64_t(blockIdx.x / chunks) * (THREADS / lanes) + threadIdx.x / lanes;
  const uint32_t count = line < args.lines ? min(args.chunk, args.len - chunk * args.chunk) : 0;
  const uint64_t start = line * args.strides[0] + chunk * args.chunk;
  Acc* own = tile + (threadIdx.x - lane) * (ITEMS + 1);

  Acc items[ITEMS];
#pragma unroll
  for (int i = 0; i < ITEMS; i++)
    items[i] = lane + i * lanes < count ? Acc(args.input[start + lane + i * lanes]) : Acc{};
#pragma unroll
  for (uint32_t i = 0, at = lane; i < ITEMS; i++, at += lanes) own[at + at / ITEMS] = items[i];
  __syncthreads();
  Acc sum{};
#pragma unroll
  for (int i = 0; i < ITEMS; i++) items[i] = sum = add(sum, own[lane * (ITEMS + 1) + i]);

  int turn = 0;
  totals[turn][threadIdx.x] = sum;
  __syncthreads();
  for (uint32_t distance = 1; distance < lanes; distance *= 2) {
    if (lane >= distance) sum = add(totals[turn][threadIdx.x - distance], sum);
    totals[turn ^= 1][threadIdx.x] = sum;
    __syncthreads();
  }
  const Acc before = lane > 0 ? totals[turn][threadIdx.x - 1] : Acc{};
#pragma unroll
  for (int i = 0; i < ITEMS; i++) own[lane * (ITEMS + 1) + i] = add(before, items[i]);
  const Acc earlier = count > 0 ? carry(args, line, 0, chunk) : Acc{};
  __syncthreads();
#pragma unroll
  for (uint32_t i = 0, at = lane; i < ITEMS; i++, at += lanes) {
    if (at < count) args.output[start + at] = T(add(earlier, own[at + at / ITEMS]));
  }
}

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  if (args.lanes) share(args);
  else walk(args);
}
