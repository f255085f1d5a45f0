// Walks a query and a row of T together, WIDTH elements at a load.
#pragma once

#include "../../../include/numbers.cuh"
#include "../../../include/overlap.cuh"

// Loads of the row that a thread has in flight.
constexpr int UNROLL = 4;

// With programmatic dependent launch, an earlier kernel may still be writing, so this avoids `load_packet`'s `__ldg`.
__device__ inline Packet<T, WIDTH> read_packet(const T* from) {
  using Bits = std::conditional_t<WIDTH == 1, T, uint4>;
  Packet<T, WIDTH> packet;
  *reinterpret_cast<Bits*>(&packet) = *reinterpret_cast<const Bits*>(from);
  return packet;
}

// Calls body(q, r) for the packets that start at first, first + step, and so on, below len.
template <class Body>
__device__ void for_each_pair(const T* query, const T* row, uint32_t first, uint32_t step, uint32_t len, Body body) {
  for (; first < len; first += UNROLL * step) {
    Packet<T, WIDTH> held[UNROLL];
#pragma unroll
    for (int i = 0; i < UNROLL; i++) if (first + i * step < len) held[i] = read_packet(row + first + i * step);
#pragma unroll
    for (int i = 0; i < UNROLL; i++) {
      if (first + i * step >= len) break;
      const Packet<T, WIDTH> other = read_packet(query + first + i * step);
#pragma unroll
      for (int j = 0; j < WIDTH; j++) body(float(other.items[j]), float(held[i].items[j]));
    }
  }
}
