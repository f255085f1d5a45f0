// The epilogue that the tensor-core main loops share:
//
//   C = activation(sum * row scale * column scale + bias) + residual
//
// C, the bias and the residual have one `format`. The residual has C's strides, and the rows of both are whole runs of
// columns, as strip.cuh defines them.
//
// With a gate (SwiGLU, GeGLU), each 64 columns give 32 of C: activation(first 32) * last 32.
//
// An encoder defers its layer norms, by folding them into its products. Its rows stay raw, as they are before the norm,
// beside their moments: sums and sums of squares, in `planes` that each cover some columns. `norm` is then one of:
//
//   READS   A holds raw rows. The norm's scales and shifts are folded into the centred weights and the bias, so
//           only a row scale of 1 / deviation remains.
//   CLOSES  The product ends a sublayer (o_proj or down_proj), and the residual holds raw rows. It writes
//           C = sum + bias + scale * (residual - mean) / deviation, and C's moments to `summary`.
//
// For both, `bias` holds pairs of a column's bias and the residual's scale. With no planes, rows are not normalised. An
// RMS norm has no mean to remove.
//
//@ args bias: &[any], residual: &[any], row_terms: &[f32], column_scales: &[f32], summary: &mut [f32]
//@ args format: u32, has_bias: u32, has_residual: u32, has_row_scales: u32, has_column_scales: u32, activation: u32
//@ args norm: u32, planes: u32, plane_rows: u32, epsilon: f32, is_rms: u32, has_gate: u32, group: u32
#pragma once

#include "../../../include/halves.cuh"
#include "../../../include/numbers.cuh"
#include "activation.cuh"

enum Format : uint32_t { F16, BF16, F32 };
enum Norm : uint32_t { NO_NORM, READS, CLOSES };

// A row's or a column's x * scale + shift. Adding -0 changes nothing, not even a sign.
struct Terms {
  float scale = 1, shift = -0.0f;

  __device__ Terms from_lane(int lane) const { return {__shfl_sync(~0u, scale, lane), __shfl_sync(~0u, shift, lane)}; }
};

// The terms of (x - mean) / sqrt(variance + epsilon), from a row's sum and its sum of squares.
__device__ inline Terms standardiser(float2 moments, uint32_t len, float epsilon, bool is_rms) {
  const float share = __fdividef(1, len), mean = is_rms ? 0 : moments.x * share;
  const float scale = rsqrtf(fmaxf(fmaf(-mean, mean, moments.y * share), 0) + epsilon);
  return {scale, -mean * scale};
}

__device__ inline float scaled(float sum, Terms row, Terms column) {
  return fmaf(sum * row.scale, column.scale, column.shift);
}

__device__ inline float closed(float sum, Terms row, Terms column, float residual) {
  return fmaf(fmaf(residual, row.scale, row.shift), column.scale, sum + column.shift);
}

// Calls `body` with a null pointer to the format's type.
template <class Body>
__device__ __forceinline__ void with_format(uint32_t format, Body body) {
  if (format == F16) body(static_cast<__half*>(nullptr));
  else if (format == BF16) body(static_cast<__nv_bfloat16*>(nullptr));
  else body(static_cast<float*>(nullptr));
}

// Loading and converting are separate, because a thread stalls only where it first uses a loaded value.
__device__ inline uint32_t load_bits(const void* from, uint64_t at, uint32_t format) {
  return format == F32 ? static_cast<const uint32_t*>(from)[at] : static_cast<const uint16_t*>(from)[at];
}

__device__ inline float from_bits(uint32_t bits, uint32_t format) {
  return format == F16 ? unpack_halves<__half>(bits).x : __uint_as_float(format == BF16 ? bits << 16 : bits);
}

// The terms of COUNT rows that lie 32 apart, with the loads of PLANES planes in flight together. `Product` is a
// parameter because linear_few.cu's `Args` lacks these fields.
template <int COUNT, int PLANES = 6, class Product>
__device__ void find_row_terms(const Product& args, uint32_t first_row, Terms* terms) {
  const auto row = [&](int i) { return min(first_row + 32 * i, args.m - 1); };
  for (int i = 0; i < COUNT; i++) terms[i] = {args.has_row_scales ? args.row_terms[row(i)] : 1};
  if (args.planes == 0) return;
  const auto* moments = reinterpret_cast<const float2*>(args.row_terms);
  float2 totals[COUNT] = {};
#pragma unroll 1
  for (uint32_t first = 0; first < args.planes; first += PLANES) {
    float2 held[PLANES * COUNT];
#pragma unroll
    for (int i = 0; i < PLANES * COUNT; i++) {
      held[i] = moments[min(first + i % PLANES, args.planes - 1) * args.plane_rows + row(i / PLANES)];
    }
#pragma unroll
    for (int i = 0; i < PLANES * COUNT; i++) {
      if (first + i % PLANES < args.planes) totals[i / PLANES] = add(totals[i / PLANES], held[i]);
    }
  }
  for (int i = 0; i < COUNT; i++) {
    terms[i] = standardiser(totals[i], args.norm == CLOSES ? args.n : args.k, args.epsilon, args.is_rms);
  }
}

// A column's scale and bias as raw bits, so that they can be loaded long before `terms` converts them.
struct FetchedColumn {
  uint32_t scale = 0x3f800000, bias = 0;

  FetchedColumn() = default;

  template <class Product>
  __device__ FetchedColumn(const Product& args, uint32_t column) {
    column = min(column, args.n - 1);
    if (args.has_column_scales) scale = __float_as_uint(args.column_scales[column]);
    if (args.norm == CLOSES) scale = load_bits(args.bias, 2 * column + 1, args.format);
    if (args.has_bias) bias = load_bits(args.bias, args.norm == NO_NORM ? column : 2 * column, args.format);
  }

  // A column past n gets `padding` as its bias, and no scale.
  template <class Product>
  __device__ Terms terms(const Product& args, uint32_t column, float padding = 0) const {
    if (column >= args.n) return {0, padding};
    return {from_bits(scale, args.norm == CLOSES ? args.format : F32),
            args.has_bias ? from_bits(bias, args.format) : -0.0f};
  }
};
