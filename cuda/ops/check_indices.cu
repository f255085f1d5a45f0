// Checks the indices of a gather or a scatter, and settles a scatter's duplicates.
//
// With `report`, claims[0] becomes 1 if any index is at or past `bound`, and claims[1] the largest such index. With
// `claim`, claims[2 + index] becomes the last place in the list that holds that index. The claims start as zeros, and
// no result depends on the order of the atomics.
//
// A thread takes an index. Bound by memory, or with `claim` by the atomics.
//
//@ args indices: &[u32], claims: &mut [any], count: usize, bound: usize, claim: u32, report: u32
//@ threads 256

extern "C" __global__ void __launch_bounds__(THREADS) KERNEL(const Args args) {
  const uint64_t i = uint64_t(blockIdx.x) * THREADS + threadIdx.x;
  if (i >= args.count) return;
  const uint32_t index = args.indices[i];
  uint32_t* claims = static_cast<uint32_t*>(args.claims);
  if (index >= args.bound && args.report) atomicMax(claims, 1u), atomicMax(claims + 1, index);
  if (index < args.bound && args.claim) atomicMax(claims + 2 + index, uint32_t(i));
}
