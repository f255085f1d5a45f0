// Pools each text's token vectors into one of f32: by the first token (CLS), the last, the maximum, the sum or one of
// three means. A text with no token to pool gets zeros.
//
// A block takes 16 packets of a text's columns, and 16 teams share out its tokens. Bound by memory.
//
//@ args x: &[[I; WIDTH]], texts: &[u32], y: &mut [f32], count: u32, hidden: u32, stride: u32, mode: u32
//@ variant I/WIDTH = f16/8|1 bf16/8|1 f32/4|1
//@ threads 256

#include "../include/numbers.cuh"
#include "include/span.cuh"

enum Mode : uint32_t { FIRST, MAX, MEAN, ROOT_MEAN, WEIGHTED_MEAN, LAST, SUM };
constexpr int ACROSS = 16, TEAMS = THREADS / ACROSS, COLUMNS = ACROSS * WIDTH;

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  __shared__ float partials[TEAMS][COLUMNS];
  const uint32_t slices = (args.hidden + COLUMNS - 1) / COLUMNS, row = blockIdx.x / slices,
                 first_column = blockIdx.x % slices * COLUMNS;
  const Span text = load_span(args.texts, row);
  const uint32_t from = args.mode == LAST && text.from < text.len ? text.len - 1 : text.from;
  const uint32_t end = args.mode == FIRST ? min(from + 1, text.len) : text.len;
  const uint32_t team = threadIdx.x / ACROSS, own = threadIdx.x % ACROSS * WIDTH;
  const auto join = [&](float a, float b) { return args.mode == MAX ? maximum(a, b) : a + b; };

  float held[WIDTH];
#pragma unroll
  for (int j = 0; j < WIDTH; j++) held[j] = args.mode == MAX ? -INFINITY : 0;
#pragma unroll 4
  for (uint32_t token = from + team; token < end; token += TEAMS) {
    const auto packet = load_packet<WIDTH>(args.x + uint64_t(text.start + token) * args.hidden +
                                           min(first_column + own, args.hidden - WIDTH));
#pragma unroll
    for (int j = 0; j < WIDTH; j++)
      held[j] = join(held[j], float(packet.items[j]) * (args.mode == WEIGHTED_MEAN ? token + 1 : 1));
  }
#pragma unroll
  for (int j = 0; j < WIDTH; j++) partials[team][own + j] = held[j];
  __syncthreads();

  if (threadIdx.x >= COLUMNS || first_column + threadIdx.x >= args.hidden) return;
  float total = partials[0][threadIdx.x];
  for (int other = 1; other < TEAMS; other++) total = join(total, partials[other][threadIdx.x]);
  const float tokens = end - from;
  const float divisor = args.mode == MAX || args.mode == SUM ? 1
                        : args.mode == ROOT_MEAN             ? sqrtf(tokens)
                        : args.mode == WEIGHTED_MEAN         ? tokens * (from + end + 1) / 2
                                                             : tokens;
  args.y[uint64_t(row) * args.stride + first_column + threadIdx.x] = from < end ? total / divisor : 0;
}
