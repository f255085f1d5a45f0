// What the sparse FFT's kernels share; src/fft/sparse/sublinear.rs describes the method.
//
// A slot is one bin of one hashing of one signal. The residual holds SHIFTS measurements of each, as
// pairs of integers, so that atomic updates give the same bits in any order.

constexpr uint32_t HASHINGS = 4, SHIFTS = 8;
// Where a hashing's factors lie in its row of the table that src/fft/sparse/hashing.rs makes.
constexpr uint32_t STRIDE = 0, INVERSE = 1, BINS = 2, TIMES = 3, DELAYS = TIMES + SHIFTS, FACTORS = DELAYS + SHIFTS;

struct Slot {
  uint32_t signal, hashing, bin;
};

__device__ inline Slot slot_at(const Args& args, uint32_t i) {
  return {i / args.bins / HASHINGS, i / args.bins % HASHINGS, i % args.bins};
}

__device__ inline uint32_t index_of(const Args& args, Slot slot) {
  return (slot.signal * HASHINGS + slot.hashing) * args.bins + slot.bin;
}

__device__ inline uint32_t measurement(const Args& args, Slot slot, uint32_t shift) {
  return 2 * (((slot.signal * HASHINGS + slot.hashing) * SHIFTS + shift) * args.bins + slot.bin);
}

// (x * factor / len, x * factor % len), by Shoup's multiplication, which needs no division.
__device__ inline uint2 scaled(const Args& args, uint32_t x, uint32_t hashing, uint32_t factor) {
  const uint32_t* pair = args.factors + 2 * (hashing * FACTORS + factor);
  const uint32_t quotient = __umulhi(x, __ldg(pair + 1)), rest = x * __ldg(pair) - quotient * args.len;
  return rest < args.len ? uint2{quotient, rest} : uint2{quotient + 1, rest - args.len};
}

// rest / len, wrapped into [-1/2, 1/2).
__device__ inline float centred(const Args& args, uint32_t rest) {
  return float(int32_t(2 * rest < args.len ? rest : rest - args.len)) / float(args.len);
}

// exp(2 pi i * x * factor / len)
__device__ inline float2 phase(const Args& args, uint32_t x, uint32_t hashing, uint32_t factor) {
  float2 result;
  sincospif(2 * centred(args, scaled(args, x, hashing, factor).y), &result.y, &result.x);
  return result;
}

// The bin nearest to a frequency, and in `beyond` how far the frequency lies past it.
__device__ inline Slot nearest(const Args& args, uint32_t signal, uint32_t hashing, uint32_t frequency, float& beyond) {
  const uint2 place = scaled(args, scaled(args, frequency, hashing, STRIDE).y, hashing, BINS);
  beyond = centred(args, place.y);
  return {signal, hashing, (place.x + (2 * place.y >= args.len)) % args.bins};
}

// The window's response, this many bins from a tone.
__device__ inline float response(float distance) { return expf(-2 * distance * distance); }

__device__ inline float2 times(float2 a, float2 b) { return {a.x * b.x - a.y * b.y, a.x * b.y + a.y * b.x}; }
__device__ inline float2 conj(float2 a) { return {a.x, -a.y}; }
__device__ inline float2 plus(float2 a, float2 b, float weight = 1) { return {a.x + b.x * weight, a.y + b.y * weight}; }
__device__ inline float power(float2 a) { return a.x * a.x + a.y * a.y; }
