// Times nvCOMP's batched calls with their default options, on the files of corpus.py in the folder given.
// Only its kernels are timed: its chunks stay unpacked, and no status comes back to the host.

#include <nvcomp/gdeflate.h>
#include <nvcomp/lz4.h>

#include <fstream>
#include <numeric>
#include <string>

#include "measure.cuh"

constexpr size_t TILE = 1 << 16;
const size_t TOTAL = size_t(512 << 20) >> SHRINK, TILES = TOTAL / TILE;

std::vector<void*> allocations;

template <class T>
T* allocate(size_t count) {
  CHECK(cudaMalloc(&allocations.emplace_back(), count * sizeof(T)));
  return static_cast<T*>(allocations.back());
}

template <class T>
T* upload(const std::vector<T>& values) {
  T* copy = allocate<T>(values.size());
  CHECK(cudaMemcpy(copy, values.data(), values.size() * sizeof(T), cudaMemcpyDefault) || cudaDeviceSynchronize());
  return copy;
}

template <class T>
std::vector<T> download(const T* values, size_t count) {
  std::vector<T> copy(count);
  CHECK(cudaMemcpy(copy.data(), values, count * sizeof(T), cudaMemcpyDefault));
  return copy;
}

void** pointers(char* first, size_t stride) {
  std::vector<void*> each(TILES);
  for (size_t i = 0; i < TILES; i++) each[i] = first + i * stride;
  return upload(each);
}

#define CALLS(Name)                                                                                                  \
  nvcompBatched##Name##CompressDefaultOpts, nvcompBatched##Name##DecompressDefaultOpts,                              \
      nvcompBatched##Name##CompressGetMaxOutputChunkSize, nvcompBatched##Name##CompressGetTempSize,                  \
      nvcompBatched##Name##DecompressGetTempSize, nvcompBatched##Name##CompressAsync, nvcompBatched##Name##DecompressAsync

void measure_codec(const std::string& codec, const std::string& kind, const std::vector<char>& plain, auto packing, auto unpacking,
                   auto slot_size, auto packing_scratch, auto unpacking_scratch, auto compress, auto decompress) {
  size_t slot, for_packing, for_unpacking;
  CHECK(slot_size(TILE, packing, &slot) || packing_scratch(TILES, TILE, packing, &for_packing, TOTAL, stream));
  CHECK(unpacking_scratch(TILES, TILE, unpacking, &for_unpacking, TOTAL, stream));
  slot = (slot + 255) / 256 * 256;
  char *scratch = allocate<char>(std::max(for_packing, for_unpacking) + 1), *back = allocate<char>(TOTAL);
  void **inputs = pointers(upload(plain), TILE), **slots = pointers(allocate<char>(TILES * slot), slot), **outputs = pointers(back, TILE);
  size_t *lens = upload(std::vector(TILES, TILE)), *sizes = allocate<size_t>(TILES), *made = allocate<size_t>(TILES);
  auto* statuses = allocate<nvcompStatus_t>(TILES);

  measure_on_device((codec + " compress " + kind).c_str(), "nvCOMP", [&] {
    return compress(inputs, lens, TILE, TILES, scratch, for_packing, slots, sizes, packing, statuses, stream);
  });
  measure_on_device((codec + " decompress " + kind).c_str(), "nvCOMP", [&] {
    return decompress(slots, sizes, lens, made, TILES, scratch, for_unpacking, outputs, unpacking, statuses, stream);
  });
  CHECK(download(back, TOTAL) != plain);
  const auto stored = download(sizes, TILES);
  printf("{\"workload\": \"%s size %s\", \"peer\": \"nvCOMP\", \"cost\": %zu}\n", codec.c_str(), kind.c_str(), std::reduce(stored.begin(), stored.end()));
  for (; !allocations.empty(); allocations.pop_back()) CHECK(cudaFree(allocations.back()));
}

int main(int count, char** arguments) {
  CHECK(count != 2 || cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  std::vector<char> plain(TOTAL);
  for (const std::string kind : {"source", "binary", "noise"}) {
    CHECK(!std::ifstream(arguments[1] + ("/" + kind), std::ios::binary).read(plain.data(), TOTAL));
    measure_codec("gdeflate", kind, plain, CALLS(Gdeflate));
    measure_codec("lz4", kind, plain, CALLS(LZ4));
  }
}
