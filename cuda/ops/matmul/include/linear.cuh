// The epilogues of epilogue.cuh, for the kernels that are compiled for one KIND of a layer's products.
#pragma once

#include "../../../include/overlap.cuh"
#include "epilogue.cuh"

// EXPAND has a GELU, CLOSE a residual, and GATE a gate whose activation is a `Swish`.
enum Kind { PROJECT, EXPAND, CLOSE, GATE };

// A gate's result still needs its partner.
__device__ inline float finish(float sum, Terms row, float bias, float residual, float residual_scale) {
  if (KIND == CLOSE) return closed(sum, row, {residual_scale, bias}, residual);
  const float value = fmaf(sum, row.scale, bias);
  return KIND == EXPAND ? quick_gelu(value) : value;
}
