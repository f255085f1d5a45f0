// Times a peer as benches/suite times ours, and prints a line of JSON.
#pragma once

#include <cuda_runtime.h>

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <vector>

constexpr int SAMPLES = 10;
constexpr double WARM_UP = 0.1, MEASUREMENT = 0.3;
const int SHRINK = getenv("WARPLINE_BENCH_SHRINK") ? atoi(getenv("WARPLINE_BENCH_SHRINK")) : 0;

#define CHECK(call) \
  if (const int code = (call)) fprintf(stderr, "%s failed with %d\n", #call, code), exit(1)

cudaStream_t stream;

// `time` gives the seconds that a number of iterations take.
template <class Time>
void measure(const char* workload, const char* peer, Time time, double amount = 1) {
  time(1);
  long done = 0;
  double spent = 0;
  for (long count = 1; spent < WARM_UP; done += count, count *= 2) spent += time(count);
  const long count = MEASUREMENT / SAMPLES / (spent / done) + 1;
  std::vector<double> samples(SAMPLES);
  for (double& sample : samples) sample = time(count) / count;
  std::sort(samples.begin(), samples.end());
  printf("{\"workload\": \"%s\", \"peer\": \"%s\", \"cost\": %g}\n", workload, peer, samples[SAMPLES / 2] / amount);
}

// By the device's clock, over `amount`. `step` enqueues on `stream`.
template <class Step>
void measure_on_device(const char* workload, const char* peer, Step step, double amount = 1) {
  cudaEvent_t start, end;
  CHECK(cudaEventCreate(&start) || cudaEventCreate(&end));
  const auto time = [&](long count) {
    float milliseconds;
    CHECK(step() || cudaEventRecord(start, stream));
    while (count--) CHECK(step());
    CHECK(cudaEventRecord(end, stream) || cudaEventSynchronize(end) || cudaEventElapsedTime(&milliseconds, start, end));
    return milliseconds / 1e3;
  };
  measure(workload, peer, time, amount);
}
