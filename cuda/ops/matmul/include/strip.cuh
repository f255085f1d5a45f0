// The epilogues of a strip: a warp's 16 x 64 sums, in the tensor cores' accumulator layout.
//
// A thread has 16 columns of two rows that lie eight apart. Its sum 4j + 2 * lower + e is of its own column 2j + e, in
// the upper or the lower row. Its columns come in runs of RUN neighbours, and the four threads that share a row take
// runs in turn.
#pragma once

#include "../../../include/quads.cuh"
#include "epilogue.cuh"
#include "schedule.cuh"

using Strip = float[32];

template <int RUN>
__device__ uint32_t strip_column(int i) { return (i / RUN * 4 + threadIdx.x % 4) * RUN + i % RUN; }
__device__ inline uint32_t strip_row(int lower) { return threadIdx.x % 32 / 4 + 8 * lower; }
__device__ constexpr int sum_at(int lower, int i) { return i / 2 * 4 + 2 * lower + i % 2; }

#define FOR_EACH_SUM(lower, i, step) \
  _Pragma("unroll") for (int lower = 0; lower < 2; lower++) _Pragma("unroll") for (int i = 0; i < 16; i += step)

__device__ inline bool has_terms(const Args& args) { return args.has_bias || args.has_column_scales; }

// Each lane fetches the terms of two of the 64 columns, ahead of their use.
struct FetchedColumns {
  FetchedColumn own[2];

  FetchedColumns() = default;
  __device__ FetchedColumns(const Args& args, uint32_t first) {
    for (int e = 0; e < 2; e++) own[e] = {args, first + threadIdx.x % 32 * 2 + e};
  }

  __device__ Terms of(const Args& args, uint32_t first, int e, float padding = 0) const {
    return own[e].terms(args, first + threadIdx.x % 32 * 2 + e, padding);
  }

  template <int RUN>
  __device__ void spread(const Args& args, uint32_t first, Terms (&columns)[16], float padding = 0) const {
    const Terms terms[2] = {of(args, first, 0, padding), of(args, first, 1, padding)};
    const auto share = [&](float Terms::*term) {
#pragma unroll
      for (int i = 0; i < 16; i++) columns[i].*term = __shfl_sync(~0u, terms[i % 2].*term, strip_column<RUN>(i) / 2);
    };
    if (args.has_column_scales || args.norm == CLOSES) share(&Terms::scale);
    if (args.has_bias || first + 64 > args.n) share(&Terms::shift);
  }
};

// Copies out strip `wanted`, times its rows' scales. A rolled loop over strips keeps the code short, and so the JIT
// quick, but registers cannot be indexed, so this branches to the strip.
template <int INDEX = 0, class Sum, int COUNT>
__device__ __forceinline__ void take_strip(const Sum (&sums)[COUNT], int wanted, float upper, float lower,
                                           Strip& strip) {
  if constexpr (32 * INDEX + 32 < COUNT) {
    if (wanted != INDEX) return take_strip<INDEX + 1>(sums, wanted, upper, lower, strip);
  }
  // The comment in the PTX makes each branch differ. Equal ones would be merged, and index the sums in local memory.
#pragma unroll
  for (int i = 0; i < 32; i++) {
    asm volatile("mul.f32 %0, %1, %2; // %3"
                 : "=f"(strip[i]) : "f"(float(sums[32 * INDEX + i])), "f"(i & 2 ? lower : upper), "n"(INDEX));
  }
}

// Exchanges sums within a quad, to turn runs of two columns into runs of eight.
__device__ inline void lengthen_runs(float* sums) {
#pragma unroll
  for (int distance = 1; distance < 4; distance *= 2) {
#pragma unroll
    for (int i = 0; i < 32; i++) if (!(i & 4 * distance)) exchange(sums[i], sums[i + 4 * distance], distance);
  }
}

__device__ inline uint64_t place_in_c(const Args& args, Tile at, uint32_t row) {
  return at.matrix * args.c_strides[0] + row * args.c_strides[1];
}

// Asks for 64 columns of a row of the residual, long before they are added.
__device__ inline void prefetch_residual(const Args& args, Tile at, uint32_t row, uint32_t column) {
  if (!args.has_residual || row >= args.m || column >= args.n) return;
  const uint64_t byte = (place_in_c(args, at, row) + column) * (args.format == F32 ? 4 : 2);
  asm volatile("prefetch.global.L2 [%0];" ::"l"(static_cast<const char*>(args.residual) + byte));
}

// Calls add(lower, i, value) for each of the thread's elements of the residual. `at` is the strip's corner.
template <int RUN, class Element, class Add>
__device__ __forceinline__ void read_residual(const Args& args, Tile at, Add add) {
  constexpr bool IS_WIDE = std::is_same_v<Element, float>;
  using Run = Packet<uint32_t, IS_WIDE ? RUN : RUN / 2>;
  // Indices are clamped and not tested, so that no branch keeps the loads from being in flight together.
  FOR_EACH_SUM(lower, first, RUN) {
    const auto* row =
        static_cast<const Run*>(args.residual) + place_in_c(args, at, min(at.row + strip_row(lower), args.m - 1)) / RUN;
    const Run run = row[min(at.column + strip_column<RUN>(first), args.n - 1) / RUN];
#pragma unroll
    for (int i = 0; i < RUN; i += 2) {
      float2 pair;
      if constexpr (IS_WIDE) pair = {__uint_as_float(run.items[i]), __uint_as_float(run.items[i + 1])};
      else pair = unpack_halves<Element>(run.items[i / 2]);
      add(lower, first + i, pair.x), add(lower, first + i + 1, pair.y);
    }
  }
}

// What `take_strip` must multiply a row by.
__device__ inline float sum_scale(const Args& args, Terms row) { return args.norm == CLOSES ? 1 : row.scale; }

// Applies the epilogue to what `take_strip` gave. A gate leaves its results in the first 16 sums.
template <int RUN, bool CAN_GATE, class Columns>
__device__ __forceinline__ void finish(const Args& args, Tile at, Strip& sums, const Terms (&rows)[2],
                                       Columns& columns) {
  if (sizeof(T) != 2 || args.norm != CLOSES) {
    FOR_EACH_SUM(lower, i, 1) sums[sum_at(lower, i)] = scaled(sums[sum_at(lower, i)], {}, columns[i]);
    activate<CAN_GATE ? 16 : 32>(sums, args.activation);
    if (CAN_GATE && args.has_gate) {
#pragma unroll
      for (int i = 0; i < 16; i++) sums[i] *= sums[16 + i];
      return;
    }
    if (CAN_GATE) activate<16>(sums + 16, args.activation);
    if (!args.has_residual) return;
    return with_format(args.format, [&](auto* type) {
      const auto add = [&](int lower, int i, float residual) { sums[sum_at(lower, i)] += residual; };
      read_residual<RUN, std::remove_pointer_t<decltype(type)>>(args, at, add);
    });
  }
  float moments[2][2] = {};
  read_residual<RUN, std::conditional_t<sizeof(T) == 2, T, float>>(args, at, [&](int lower, int i, float residual) {
    float& sum = sums[sum_at(lower, i)];
    sum = closed(sum, rows[lower], columns[i], residual);
    moments[lower][0] += sum, moments[lower][1] = fmaf(sum, sum, moments[lower][1]);
  });
  // A quad has four totals, two moments of two rows, and each of its threads ends with one.
  for (int i = 0; i < 2; i++) exchange(moments[0][i], moments[1][i], 2), moments[0][i] += moments[1][i];
  exchange(moments[0][0], moments[0][1], 1);
  const uint32_t row = at.row + strip_row(threadIdx.x / 2 % 2), plane = at.column / 64;
  if (row < args.m) args.summary[2 * (plane * args.plane_rows + row) + threadIdx.x % 2] = moments[0][0] + moments[0][1];
}

// Stores runs of eight straight from registers.
__device__ __forceinline__ void store_runs(const Args& args, void* c, Tile at, const float* results) {
  const uint32_t n = args.n >> args.has_gate, first_column = at.column >> args.has_gate;
  with_format(args.format, [&](auto* type) {
    using Element = std::remove_pointer_t<decltype(type)>;
    FOR_EACH_SUM(lower, first, 8) {
      const uint32_t row = at.row + strip_row(lower), column = first_column + strip_column<8>(first);
      const uint64_t place = place_in_c(args, at, row) + column;
      const auto own = [&](int i) { return results[sum_at(lower, first + i)]; };
      if (row >= args.m || column >= n || (first > 0 && args.has_gate)) continue;
      if constexpr (std::is_same_v<Element, float>) {
        static_cast<float4*>(c)[place / 4] = {own(0), own(1), own(2), own(3)};
        static_cast<float4*>(c)[place / 4 + 1] = {own(4), own(5), own(6), own(7)};
      } else {
        const auto pair = [&](int i) { return pack_halves<Element>(own(i), own(i + 1)); };
        static_cast<uint4*>(c)[place / 8] = {pair(0), pair(2), pair(4), pair(6)};
      }
    }
  });
}

// The search's epilogue. There is no C: `summary` has its strides, and gets each row's best score in each `group` of 8
// or 64 columns. A NaN is passed over. It takes one strip or four, side by side.
//
// This is for the upper or the lower row, from the best score of each of the thread's runs.
template <int RUN, int STRIPS_ACROSS>
__device__ __forceinline__ void store_best(const Args& args, Tile at, int lower, float* best) {
  constexpr int RUNS = 16 / RUN;
  const uint32_t own = threadIdx.x % 4;
  const uint32_t row = at.row + strip_row(lower);
  const auto store = [&](uint32_t column, uint32_t group, float value) {
    if (row < args.m && column < args.n) {
      args.summary[row * args.c_strides[1] + column / group] = fmaxf(value, -INFINITY);
    }
  };
  if (args.group == 8) {
    // A store's branch would keep the next shuffles from starting, so they all come first.
#pragma unroll
    for (int half = 0; half < 2 * STRIPS_ACROSS && RUN == 2; half++) best[half] = share_out_maxima(best + 4 * half);
#pragma unroll
    for (int half = 0; half < 2 * STRIPS_ACROSS; half++) store(at.column + 32 * half + 8 * own, 8, best[half]);
    return;
  }
  float whole[4];
#pragma unroll
  for (int i = 0; i < STRIPS_ACROSS * RUNS; i++) {
    whole[i / RUNS] = i % RUNS ? fmaxf(whole[i / RUNS], best[i]) : best[i];
  }
  if (STRIPS_ACROSS == 4) {
    store(at.column + 64 * own, 64, share_out_maxima(whole));
  } else {
    for (int distance = 1; distance < 4; distance *= 2) {
      whole[0] = fmaxf(whole[0], __shfl_xor_sync(~0u, whole[0], distance));
    }
    if (own == 0) store(at.column, 64, whole[0]);
  }
}

// The same for both rows, from all their scores.
template <int RUN, int STRIPS_ACROSS, class Score>
__device__ __forceinline__ void store_maxima(const Args& args, Tile at, const Score* scores) {
#pragma unroll
  for (int lower = 0; lower < 2; lower++) {
    float best[STRIPS_ACROSS * 16 / RUN];
#pragma unroll
    for (int i = 0; i < 16 * STRIPS_ACROSS; i++) {
      const float score = scores[sum_at(lower, i)];
      best[i / RUN] = i % RUN ? fmaxf(best[i / RUN], score) : score;
    }
    store_best<RUN, STRIPS_ACROSS>(args, at, lower, best);
  }
}
