// The accurate functions that generated kernels call. It is never launched: each such kernel takes the functions that
// it needs from this module's PTX.
//
//@ args x: &mut [f64]
//@ threads 1

#define UNARY(apply)                                                                                           \
  apply(exp, exp) apply(ln, log) apply(ln_1p, log1p) apply(log10, log10) apply(sin, sin) apply(cos, cos)       \
  apply(tanh, tanh) apply(erf, erf) apply(erfc, erfc)
#define BINARY(apply) apply(pow) apply(atan2) apply(fmod)
#define KEPT extern "C" __device__ __noinline__

#define DEFINE_UNARY(name, function)                            \
  KEPT float math_##name##_f32(float x) { return function(x); } \
  KEPT double math_##name##_f64(double x) { return function(x); }
#define DEFINE_BINARY(name)                                             \
  KEPT float math_##name##_f32(float x, float y) { return name(x, y); } \
  KEPT double math_##name##_f64(double x, double y) { return name(x, y); }
UNARY(DEFINE_UNARY)
BINARY(DEFINE_BINARY)

// Calling each function keeps it in the module.
#define CALL_UNARY(name, function) args.x[0] = math_##name##_f64(math_##name##_f32(args.x[0]));
#define CALL_BINARY(name) args.x[0] = math_##name##_f64(math_##name##_f32(args.x[0], args.x[1]), args.x[2]);
extern "C" __global__ void KERNEL(const Args args) {
  UNARY(CALL_UNARY)
  BINARY(CALL_BINARY)
}
