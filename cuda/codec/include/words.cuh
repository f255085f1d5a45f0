// Reads a run of bytes four at a time, at any alignment.
#pragma once

struct Words {
  const uint32_t* aligned;
  uint32_t skew, last;

  // An empty run must not be read.
  __device__ Words(const uint8_t* bytes, uint32_t len)
      : skew(reinterpret_cast<uintptr_t>(bytes) % 4), last((skew + len - 1) / 4) {
    aligned = reinterpret_cast<const uint32_t*>(bytes - skew);
  }

  // Bytes past the end are arbitrary, but no load leaves the aligned words that hold the run.
  template <int N>
  __device__ void read(uint32_t at, uint32_t (&words)[N]) const {
    at += skew;
    uint32_t low = __ldg(aligned + min(at / 4, last));
#pragma unroll
    for (int i = 0; i < N; i++) {
      const uint32_t high = __ldg(aligned + min(at / 4 + i + 1, last));
      words[i] = __funnelshift_r(low, high, at % 4 * 8);
      low = high;
    }
  }

  __device__ uint32_t operator()(uint32_t at) const {
    uint32_t word[1];
    read(at, word);
    return word[0];
  }
};
