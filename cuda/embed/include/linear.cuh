// What the products with a deferred layer norm share.
//
// Between the halves of a layer, rows are kept as they are before their norm, which is never a pass of
// its own. A product that reads such rows has the norm's scales and shifts folded into its weights and
// bias, and its weights centred, so it only divides each row of results by that row's deviation. A
// product that adds them as its residual normalises them as it goes.
//
// `columns` holds two values for each column: its bias, and the residual's scale.
#pragma once

#include "../../include/numbers.cuh"
#include "../../include/overlap.cuh"

enum Kind { PROJECT, EXPAND, CLOSE };

// A normalised element is x * scale + shift.
struct Standardiser {
  float scale = 1, shift = 0;
};

// From a row's sum and its sum of squares.
__device__ inline Standardiser standardiser(float2 moments, uint32_t len, float epsilon) {
  const float share = __fdividef(1, len), mean = moments.x * share;
  const float scale = rsqrtf(fmaxf(fmaf(-mean, mean, moments.y * share), 0) + epsilon);
  return {scale, -mean * scale};
}

// The fit is within 3e-5, and the hardware's tanh is about as exact as a half.
__device__ inline float quick_gelu(float x) {
  const float t = fminf(x * x, 49), half = 0.5f * x;
  float curve = x * (0.797445687f + t * (3.70817423e-2f + t * -3.65402587e-4f));
  asm("tanh.approx.f32 %0, %0;" : "+f"(curve));
  return fmaf(half, curve, half);
}

__device__ inline float finish(float sum, Standardiser row, float bias, float residual, float residual_scale) {
  if (KIND == CLOSE) return fmaf(fmaf(residual, row.scale, row.shift), residual_scale, sum + bias);
  const float value = fmaf(sum, row.scale, bias);
  return KIND == EXPAND ? quick_gelu(value) : value;
}
