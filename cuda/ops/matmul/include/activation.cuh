// The activations of the tensor-core products' epilogues. Each but QUICK_GELU is within 1e-5.
#pragma once

enum Activation : uint32_t { IDENTITY, RELU, SIGMOID, TANH, GELU, GELU_TANH, SILU, QUICK_GELU };

__device__ inline float logistic(float x) { return __fdividef(1, 1 + __expf(-x)); }

// GELU, its approximation by tanh, and SiLU are each x times the logistic function of an odd polynomial. GELU's is a
// fit to the logit of the normal distribution function.
struct Swish {
  float slope, cubic, tail;

  __device__ explicit Swish(uint32_t activation)
      : slope(activation == GELU ? 1.59565628f : activation == GELU_TANH ? 1.59576912f : 1),
        cubic(activation == GELU ? 7.29375629e-2f : activation == GELU_TANH ? 7.13548163e-2f : 0),
        tail(activation == GELU) {}

  __device__ float operator()(float x) const {
    const float t = fminf(x * x, 30);
    const float high_terms = -2.49710815e-4f + t * (-6.11645114e-5f + t * 2.2383102e-6f);
    return x * logistic(x * (slope + t * (cubic + t * tail * high_terms)));
  }
};

// GELU as x / 2 * (1 + tanh(p(x))), for a fitted odd polynomial p; this is not CLIP's x * sigmoid(1.702 x). The fit is
// within 3e-5, and tanh.approx within 2^-11, about as exact as a half.
__device__ inline float quick_gelu(float x) {
  const float t = fminf(x * x, 49), half = 0.5f * x;
  float curve = x * (0.797445687f + t * (3.70817423e-2f + t * -3.65402587e-4f));
  asm("tanh.approx.f32 %0, %0;" : "+f"(curve));
  return fmaf(half, curve, half);
}

template <int COUNT>
__device__ __forceinline__ void activate(float* sums, uint32_t activation) {
  const auto apply = [&](auto function) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) sums[i] = function(sums[i]);
  };
  // tanh(x) is 2 sigmoid(2x) - 1.
  const float gain = activation == TANH ? 2 : 1;
  if (activation == IDENTITY) return;
  if (activation == QUICK_GELU) apply([](float x) { return quick_gelu(x); });
  else if (activation >= GELU) apply(Swish(activation));
  else if (activation == RELU) apply([](float x) { return x < 0 ? 0 : x; });
  else apply([=](float x) { return gain * logistic(gain * x) + (1 - gain); });
}
