// Scores queries against rows of data, larger being nearer: q.r, the cosine, or -|q - r|^2. `scores` is [queries,
// columns]. A row that is removed, is missing or scores NaN gets -infinity.
//
// Without `group`, column j is row j. With it, the columns are the rows of the groups that `groups` lists for the
// query, and each one's id goes to `ids`. A group of another segment is skipped.
//
// With `terms`, the result is instead what turns q.r into a ranking by the metric: the factor 1 / |r| for the cosine,
// and otherwise the addend -|r|^2 / 2. NaN then takes the place of -infinity.
//
// `lanes` threads, at most 32, share a score. Bound by memory.
//
//@ args queries: &[[T; WIDTH]], data: &[[T; WIDTH]], live: &[u8], groups: &[u32], scores: &mut [f32], ids: &mut [u32]
//@ args metric: u32, terms: u32, has_live: u32, group: u32, first_group: u32, first_id: u32, lanes: u32
//@ args total: u32, columns: u32, rows: u32, len: u32, query_stride: usize, data_stride: usize
//@ variant T/WIDTH = f16/8 f16/1 bf16/8 bf16/1 f32/4 f32/1
//@ threads 256
//@ tiers 50 90a

#include "../../include/lanes.cuh"
#include "include/pairs.cuh"

enum Metric : uint32_t { DOT, COSINE, L2 };

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  admit_next_kernel(), wait_for_earlier_kernels();
  const uint32_t i = (uint64_t(blockIdx.x) * THREADS + threadIdx.x) >> (__ffs(args.lanes) - 1),
                 lane = threadIdx.x & (args.lanes - 1);
  const uint32_t query = i / args.columns;
  uint32_t row = i - query * args.columns;
  bool is_ours = i < args.total;
  if (is_ours && args.group) {
    const uint32_t group = args.groups[i / args.group] - args.first_group;
    is_ours = group < (args.rows + args.group - 1) / args.group;
    row = group * args.group + i % args.group;
  }
  const bool is_live = is_ours && row < args.rows && (!args.has_live || args.live[row]);

  const auto run = [&](auto body) {
    for_each_pair(args.queries + query * args.query_stride, args.data + row * args.data_stride, lane * WIDTH,
                  args.lanes * WIDTH, is_live ? args.len : 0, body);
  };
  const auto total = [&](float part) {
    return across_lanes(part, min(args.lanes, 32u), nullptr, [](float a, float b) { return a + b; });
  };
  const auto inverse_root = [](float square) { return square == 0 ? 0 : rsqrtf(square); };
  float score = 0, of_query = 0, of_row = 0;
  if (args.terms) {
    run([&](float, float r) { of_row += r * r; });
    of_row = total(of_row);
    score = args.metric == COSINE ? inverse_root(of_row) : -of_row / 2;
  } else if (args.metric == COSINE) {
    run([&](float q, float r) { score += q * r, of_query += q * q, of_row += r * r; });
    score = total(score) * inverse_root(total(of_query)) * inverse_root(total(of_row));
  } else if (args.metric == L2) {
    run([&](float q, float r) { score -= (q - r) * (q - r); });
    score = total(score);
  } else {
    run([&](float q, float r) { score += q * r; });
    score = total(score);
  }

  if (!is_ours || lane > 0) return;
  const bool counts = is_live && !isnan(score);
  args.scores[i] = counts ? score : args.terms ? NAN : -INFINITY;
  if (args.group) args.ids[i] = counts ? args.first_id + row : ~0u;
}
