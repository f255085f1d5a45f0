// Enough of Metal's library to compile the translated maths functions for the host, and a program
// that prints each function's name, its arguments and its result on a sweep of arguments.

#include <cmath>
#include <cstdio>
#include <cstring>

#define constant const
#define thread

template <class To, class From>
To as_type(From from) {
  To to;
  std::memcpy(&to, &from, sizeof to);
  return to;
}

namespace metal {
using uint = unsigned;
using std::abs, std::floor, std::rint;
struct float2 {
  float x, y;
  float2(float x, float y) : x(x), y(y) {}
};
float min(float a, float b) { return a < b ? a : b; }
float clamp(float x, float low, float high) { return x < low ? low : min(x, high); }
template <class T, class U>
T select(T otherwise, U value, bool condition) { return condition ? value : otherwise; }
}  // namespace metal

#include "math.metal"

int main(int count, char**) {
  unsigned zero = unsigned(count) >> 31;
  for (int i = 1; i < 4000; i++) {
    // Volatile, so that the sweep's own arithmetic is not merged with the functions'.
    volatile float wide = (i - 2000) * 0.0403f, narrow = (i - 2000) * 0.00403f, base = i * i * 0.37f, power = (i % 97 - 48) * 0.103f;
    std::printf("exp %.9g 0 %.9g\n", wide, math_exp(wide, zero));
    std::printf("ln %.9g 0 %.9g\n", base, math_ln(base, zero));
    std::printf("tanh %.9g 0 %.9g\n", narrow, math_tanh(narrow, zero));
    std::printf("erfc %.9g 0 %.9g\n", narrow, math_erfc(narrow, zero));
    std::printf("sin %.9g 0 %.9g\n", wide, math_sin(wide));
    std::printf("pow %.9g %.9g %.9g\n", base, power, math_pow(base, power, zero));
  }
}
