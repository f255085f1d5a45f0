// Arithmetic that is the same for every element type: integers wrap, and halves compute in float.
#pragma once

#include <type_traits>

// The type in which to compute with T.
template <class T>
using Wide = std::conditional_t<sizeof(T) == 1, uint32_t, std::conditional_t<sizeof(T) == 2, float, T>>;

template <class T>
constexpr bool is_complex = std::is_same_v<T, float2> || std::is_same_v<T, double2>;

template <class T>
__device__ T add(T a, T b) {
  if constexpr (is_complex<T>) return {a.x + b.x, a.y + b.y};
  else if constexpr (std::is_integral_v<T>) return std::make_unsigned_t<T>(a) + std::make_unsigned_t<T>(b);
  else return a + b;
}

// a * b + c
template <class T>
__device__ T multiply_add(T a, T b, T c) {
  if constexpr (is_complex<T>) return {fma(a.x, b.x, fma(-a.y, b.y, c.x)), fma(a.x, b.y, fma(a.y, b.x, c.y))};
  else if constexpr (std::is_integral_v<T>) return add<T>(std::make_unsigned_t<T>(a) * std::make_unsigned_t<T>(b), c);
  else return fma(a, b, c);
}

// As in NumPy, and unlike fmin and fmax, a NaN wins.
template <class T>
__device__ T minimum(T a, T b) {
  if constexpr (std::is_integral_v<T>) return a < b ? a : b;
  else return isnan(a) || isnan(b) ? a + b : fmin(a, b);
}

template <class T>
__device__ T maximum(T a, T b) {
  if constexpr (std::is_integral_v<T>) return a > b ? a : b;
  else return isnan(a) || isnan(b) ? a + b : fmax(a, b);
}

// Neighbouring elements, moved by one access.
template <class T, int COUNT = 16 / sizeof(T)>
struct alignas(COUNT * sizeof(T) < 16 ? COUNT * sizeof(T) : 16) Packet {
  static constexpr int count = COUNT;
  T items[COUNT];
};

// The compiler would otherwise move a packet of narrow elements piece by piece.
template <int COUNT, class T>
__device__ Packet<T, COUNT> load_packet(const T* from) {
  Packet<T, COUNT> packet;
  if constexpr (sizeof(packet) == 16) *reinterpret_cast<uint4*>(&packet) = __ldg(reinterpret_cast<const uint4*>(from));
  else packet = *reinterpret_cast<const Packet<T, COUNT>*>(from);
  return packet;
}

template <class T, int COUNT>
__device__ void store_packet(T* to, const Packet<T, COUNT>& packet) {
  if constexpr (sizeof(packet) == 16) *reinterpret_cast<uint4*>(to) = *reinterpret_cast<const uint4*>(&packet);
  else *reinterpret_cast<Packet<T, COUNT>*>(to) = packet;
}
