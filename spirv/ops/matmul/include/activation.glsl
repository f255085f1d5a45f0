// The activations of the products' epilogues. The twin of cuda/ops/matmul/include/activation.cuh.

const uint IDENTITY = 0, RELU = 1, SIGMOID = 2, TANH = 3, GELU = 4, GELU_TANH = 5, SILU = 6, QUICK_GELU = 7;

vec4 logistic(vec4 x) { return 1 / (1 + exp(-x)); }

vec4 quick_gelu(vec4 x) {
  const vec4 t = min(x * x, 49);
  return x / (1 + exp(min(-2 * x * (0.797445687 + t * (3.70817423e-2 + t * -3.65402587e-4)), 80)));
}

vec4 swish(vec4 x, uint activation) {
  const vec3 terms = activation == GELU ? vec3(1.59565628, 7.29375629e-2, 1)
                   : activation == GELU_TANH ? vec3(1.59576912, 7.13548163e-2, 0) : vec3(1, 0, 0);
  const vec4 t = min(x * x, 30), high_terms = -2.49710815e-4 + t * (-6.11645114e-5 + t * 2.2383102e-6);
  return x * logistic(x * (terms.x + t * (terms.y + t * terms.z * high_terms)));
}

// ReLU, the sigmoid or tanh.
vec4 saturating(vec4 x, uint activation) {
  const float gain = activation == TANH ? 2 : 1;
  return activation == RELU ? mix(x, vec4(0), lessThan(x, vec4(0))) : gain * logistic(gain * x) + (1 - gain);
}
