// Times CUB and the bare driver, and probes the ceilings of memory and of f32 arithmetic.

#include <cuda.h>

#include <chrono>
#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_reduce.cuh>
#include <cub/device/device_scan.cuh>

#include "measure.cuh"

constexpr long BURST = 256;
const long LEN = 1 << 28 >> SHRINK;

template <class Step>
double host_seconds(long count, Step step) {
  const auto start = std::chrono::steady_clock::now();
  while (count--) step();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// `call` is a CUB algorithm, given its scratch and that scratch's size.
template <class Call>
void measure_cub(const char* workload, Call call) {
  void* scratch = nullptr;
  size_t bytes = 0;
  CHECK(call(scratch, bytes) || cudaMalloc(&scratch, bytes));
  measure_on_device(workload, "CUB", [&] { return call(scratch, bytes); });
  CHECK(cudaFree(scratch));
}

__global__ void touch(float* x) { x[threadIdx.x] = 1; }

__global__ void randomize(float* x, uint32_t* words) {
  const uint64_t i = uint64_t(blockIdx.x) * blockDim.x + threadIdx.x;
  uint64_t bits = (i + 1) * 0x9e3779b97f4a7c15;
  for (int round = 0; round < 2; round++) bits = (bits ^ bits >> 31) * 0xbf58476d1ce4e5b9;
  words[i] = bits >> 32;
  x[i] = int(bits >> 32) / 2147483648.0f;
}

// Its store never happens, but keeps the loads.
__global__ void read_all(const uint4* words, float* never) {
  uint32_t bits = 0;
  for (int i = 0; i < 4; i++) {
    const uint4 four = words[(blockIdx.x * 4 + i) * blockDim.x + threadIdx.x];
    bits |= four.x | four.y | four.z | four.w;
  }
  if (bits == 0) *never = 0;
}

constexpr int CHAINS = 16, LINKS = 4096;

__global__ void multiply_add(float factor, float* never) {
  float values[CHAINS], total = 0;
  for (int i = 0; i < CHAINS; i++) values[i] = threadIdx.x + i;
#pragma unroll 32
  for (int link = 0; link < LINKS; link++) {
    for (float& value : values) value = fmaf(value, factor, 1);
  }
  for (float value : values) total += value;
  if (total == 0) *never = 0;
}

// A ceiling's cost is the time of one GB or one TFLOP.
template <class Launch>
void measure_ceiling(const char* workload, double amount, Launch launch) {
  measure_on_device(workload, "a probe", [&] { return launch(), cudaGetLastError(); }, amount);
}

int main() {
  float *x, *y;
  uint32_t *keys, *sorted;
  CUfunction function;
  CHECK(cudaMalloc(&keys, 4 * LEN) || cudaMalloc(&sorted, 4 * LEN));
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking) || cudaMalloc(&x, 4 * LEN) || cudaMalloc(&y, 4 * LEN));
  CHECK(cudaGetFuncBySymbol(&function, (const void*)touch));
  void* parameters[] = {&y};
  const auto launch = [&] { CHECK(cuLaunchKernel(function, 1, 1, 1, 256, 1, 1, 0, stream, parameters, nullptr)); };
  const auto wait = [&] { CHECK(cuStreamSynchronize(stream)); };
  measure("enqueue", "cuLaunchKernel", [&](long count) {
    double seconds = 0;
    for (; count > 0; count -= BURST, wait()) seconds += host_seconds(std::min(count, BURST), launch);
    return seconds;
  });
  measure("launch and wait", "cuLaunchKernel and synchronize", [&](long count) { return host_seconds(count, [&] { launch(), wait(); }); });

  randomize<<<LEN / 256, 256, 0, stream>>>(x, keys);
  measure_ceiling("ceiling memory", 4 * LEN / 1e9, [&] { read_all<<<LEN / 16 / 256, 256, 0, stream>>>((const uint4*)keys, y); });
  measure_ceiling("ceiling f32", 2.0 * CHAINS * LINKS * (LEN / 64) / 1e12, [&] { multiply_add<<<LEN / 64 / 256, 256, 0, stream>>>(0.5f, y); });
  measure_cub("sum f32", [&](void* scratch, size_t& bytes) { return cub::DeviceReduce::Sum(scratch, bytes, x, y, int(LEN), stream); });
  measure_cub("prefix sum u32", [&](void* scratch, size_t& bytes) { return cub::DeviceScan::InclusiveSum(scratch, bytes, keys, sorted, int(LEN), stream); });
  measure_cub("sort u32 keys", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortKeys(scratch, bytes, keys, sorted, int(LEN), 0, 32, stream);
  });
  measure_cub("sort u32 pairs", [&](void* scratch, size_t& bytes) {
    return cub::DeviceRadixSort::SortPairs(scratch, bytes, keys, sorted, x, y, int(LEN), 0, 32, stream);
  });
}
