// Activations for sums that are about to be rounded to halves. Each is within 1e-5.
#pragma once

enum Activation : uint32_t { IDENTITY, RELU, SIGMOID, TANH, GELU };

__device__ inline float logistic(float x) { return __fdividef(1, 1 + __expf(-x)); }

// The polynomial is a fit to the logit of the normal distribution function, over x.
__device__ inline float fitted_gelu(float x) {
  const float t = fminf(x * x, 30);
  return x * logistic(x * (1.59565628f + t * (7.29375629e-2f + t * (-2.49710815e-4f + t * (-6.11645114e-5f + t * 2.2383102e-6f)))));
}

template <int COUNT>
__device__ __forceinline__ void activate(float* sums, uint32_t activation) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) sums[i] = function(sums[i]);
  };
  // tanh(x) is 2 sigmoid(2x) - 1.
  const float gain = activation == TANH ? 2 : 1;
  if (activation == GELU) apply([](float x) { return fitted_gelu(x); });
  else if (activation == RELU) apply([](float x) { return x < 0 ? 0 : x; });
  else if (activation != IDENTITY) apply([=](float x) { return gain * logistic(gain * x) + (1 - gain); });
}
