// The epilogues of epilogue.cuh, for the kernels that are compiled for one KIND of a transformer's linear layers.
#pragma once

#include "../../../include/overlap.cuh"
#include "epilogue.cuh"

// PROJECT only scales and adds a bias, as for QKV. EXPAND adds a GELU (up_proj), and CLOSE a residual (o_proj and
// down_proj). GATE is a gated unit (SwiGLU, GeGLU) whose activation is a `Swish`.
enum Kind { PROJECT, EXPAND, CLOSE, GATE };

// For GATE, the caller still has to activate the gate and multiply it by its value.
__device__ inline float finish(float sum, Terms row, float bias, float residual, float residual_scale) {
  if (KIND == CLOSE) return closed(sum, row, {residual_scale, bias}, residual);
  const float value = fmaf(sum, row.scale, bias);
  return KIND == EXPAND ? quick_gelu(value) : value;
}
