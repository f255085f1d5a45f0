// FlashAttention-3 within each sequence of a packed batch (varlen), on Hopper: y = softmax(scale Q K^T) V.
//
// The kernel is persistent and warp-specialised. A block's tasks are each one head of CONSUMERS neighbouring tiles of
// queries, a tile to a warpgroup. One producer thread loads their queries, keys and values by TMA. A warpgroup issues
// Q K^T for step j together with P V for step j - 1, and computes step j's online softmax while P V runs. Three
// warpgroups also take turns to issue (ping-pong), so that one's softmax hides behind another's products. Bound by the
// tensor cores for wide heads, and by the exponentials for narrow ones.
//
//@ args qkv: &Tiles<T>, tiles: &[u32], y: &mut [T]
//@ args count: u32, heads: u32, kv_heads: u32, before: i32, after: i32, scale: f32
//@ variant T = f16 bf16
//@ variant SIZE/CONSUMERS = 32|64/2|3 128|256/2
//@ threads 384
//@ threads 512 if CONSUMERS = 3
//@ shared 229888
//@ tiers 90a

#include "../include/hopper.cuh"
#include "../include/overlap.cuh"
#include "../include/wgmma_registers.cuh"
#include "include/softmax.cuh"

constexpr int KEYS = SIZE == 256 ? 64 : 128;
// A TMA box is 64 columns wide, so a head of 32 is loaded with the next 32 columns, which are never multiplied.
constexpr int ACROSS = (SIZE + SLAB - 1) / SLAB, DOWN = KEYS / SLAB;
constexpr int TASKS = SIZE == 256 ? 1 : 2, STAGES = SIZE <= 64 ? 8 : 5;
// Two consumers drift out of step by themselves, so only three need the ping-pong barriers.
constexpr bool TURNS = CONSUMERS > 2;
// Named barriers: a warpgroup's own, and its turn at the tensor cores.
constexpr int OWN = 1, TURN = OWN + CONSUMERS;

using Slab = uint4[SLAB][8];

// A task of length zero tells the consumers to stop.
struct Task {
  Span text;
  uint32_t head;
};

// RELEASERS is how many lanes of each consumer warp release a stage. One serves where only the tensor cores read it.
// Every lane reads a task, so each must release it.
template <int COUNT, int RELEASERS>
struct Barriers {
  uint64_t filled[COUNT], emptied[COUNT];

  __device__ uint32_t full(int stage) const { return shared_address(filled + stage); }
  __device__ uint32_t empty(int stage) const { return shared_address(emptied + stage); }
  __device__ void init(int stage) const {
    barrier_init(full(stage), 1), barrier_init(empty(stage), 4 * CONSUMERS * RELEASERS);
  }
  __device__ void await(Ring<COUNT> at) const { barrier_wait(full(at.stage), at.parity); }
  __device__ void await_vacancy(Ring<COUNT> at) const { barrier_wait(empty(at.stage), at.parity ^ 1); }
  __device__ void release(int stage) const {
    if (RELEASERS == 32 || elect_one()) barrier_arrive(empty(stage));
  }
};

// Stages hold keys and values in the order of their use: the first keys, then each step's keys and the step before's
// values. Keys lie as [ACROSS][DOWN] and values as [DOWN][ACROSS], since a product's columns must be evenly spaced.
struct Shared {
  Slab queries[TASKS][CONSUMERS][ACROSS], stages[STAGES][ACROSS * DOWN];
  Task tasks[TASKS];
  Barriers<TASKS, 32> of_tasks;
  Barriers<STAGES, 1> of_stages;
};
static_assert(sizeof(Shared) <= SHARED_BYTES);

// The swizzle repeats every 1024 bytes of address.
extern __shared__ __align__(1024) Shared shared[];

// Calls body(task) for each of this block's tasks. Any CONSUMERS neighbouring tiles of the table hold at least one that
// starts a task, so dealing out those groups, forwards and backwards in turn, shares the work evenly.
template <class Body>
__device__ void for_each_task(const Args& args, Body body) {
  const uint32_t total = (args.count + CONSUMERS - 1) / CONSUMERS * args.heads;
  for (uint32_t dealt = 0, is_back = 0; dealt < total; dealt += gridDim.x, is_back ^= 1) {
    const uint32_t index = dealt + (is_back ? gridDim.x - 1 - blockIdx.x : blockIdx.x);
    if (index >= total) return;
    // Tasks run backwards, to start on what the previous product left in L2, and on a causal mask's longest rows.
    const uint32_t place = total - 1 - index, first = place / args.heads * CONSUMERS;
#pragma unroll 1
    for (uint32_t tile = first; tile < min(first + CONSUMERS, args.count); tile++) {
      const Span text = load_span(args.tiles, tile);
      if (leads(text, CONSUMERS)) body(Task{text, place % args.heads});
    }
  }
}

__device__ void produce(const Args& args) {
  Ring<TASKS> slot;
  Ring<STAGES> ring;
  for_each_task(args, [&](Task task) {
    const Span text = task.text;
    const Columns columns = columns_of(args, task.head);
    // Slabs that lie wholly past the sequence's end are left out.
    const auto load = [&](Slab* to, int most, int down_step, int across_step, int column, int first, uint32_t full) {
      const int count = min(int(text.len - first + SLAB - 1) / SLAB, most);
      barrier_expect(full, count * ACROSS * SLAB_BYTES);
#pragma unroll 1
      for (int down = 0; down < count; down++) {
#pragma unroll
        for (int across = 0; across < ACROSS; across++) {
          const uint32_t slab = shared_address(to + down * down_step + across * across_step);
          tile_load(slab, args.qkv, column + across * SLAB, text.start + first + down * SLAB, 0, full);
        }
      }
    };
    const auto load_stage = [&](bool are_keys, int first) {
      shared->of_stages.await_vacancy(ring);
      load(shared->stages[ring.stage], DOWN, are_keys ? 1 : ACROSS, are_keys ? DOWN : 1,
           are_keys ? columns.key : columns.value, first, shared->of_stages.full(ring.stage));
      ring.advance();
    };
    shared->of_tasks.await_vacancy(slot);
    shared->tasks[slot.stage] = task;
    load(shared->queries[slot.stage][0], CONSUMERS, ACROSS, 1, columns.query, text.from,
         shared->of_tasks.full(slot.stage));
    slot.advance();
    const KeyRange seen = keys_of(args, text, CONSUMERS * QUERIES);
#pragma unroll 1
    for (int first = seen.begin; first < seen.end + KEYS; first += KEYS) {
      if (first < seen.end) load_stage(true, first);
      if (first > seen.begin) load_stage(false, first - KEYS);
    }
  });
  shared->of_tasks.await_vacancy(slot);
  shared->tasks[slot.stage] = {};
  barrier_arrive(shared->of_tasks.full(slot.stage));
}

template <bool TRANSPOSED>
__device__ uint64_t describe(const Slab* slabs) {
  return describe_operand<TRANSPOSED>(shared_address(slabs), 0);
}

struct Consumer {
  int warp, index;
  Ring<STAGES> ring;

  __device__ void await_turn() const {
    if (TURNS) warpgroups_sync(TURN + index);
  }
  __device__ void pass_turn() const {
    if (TURNS) warpgroups_arrive(TURN + (index + 1 == CONSUMERS ? 0 : index + 1));
  }

  // Gives the next stage, once it is full.
  __device__ int take_stage() {
    const int stage = ring.stage;
    shared->of_stages.await(ring), ring.advance();
    return stage;
  }

  __device__ __forceinline__ void begin_scores(float (&scores)[KEYS / 2], int slot, int stage) const {
    const uint64_t queries = describe<false>(shared->queries[slot][index]),
                   keys = describe<false>(shared->stages[stage]);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < SIZE / 16; i++) {
      // A descriptor counts in 16 bytes.
      const int slabs = i / 4 * SLAB_BYTES / 16, step = i % 4 * 2;
      wgmma<T, false, false>(scores, queries + slabs + step, keys + DOWN * slabs + step, i > 0);
    }
    wgmma_commit();
  }

  __device__ __forceinline__ void begin_sums(float (&sums)[SIZE / 2], const uint32_t* weights, int stage) const {
    const uint64_t values = describe<true>(shared->stages[stage]);
    wgmma_begin();
#pragma unroll
    for (int i = 0; i < KEYS / 16; i++) {
      wgmma_from_registers<T>(sums, weights + 4 * i, values + (i / 4 * ACROSS * SLAB + i % 4 * 16) * 8);
    }
    wgmma_commit();
  }

  // Zeroes the values from row `from` on. They lie past the sequence and may be NaN, and 0 * NaN is NaN.
  __device__ void clear_values(int stage, int from) const {
    const int line = threadIdx.x % 128 / 8;
#pragma unroll
    for (int i = 0; i < KEYS / 16 * ACROSS; i++) {
      const int first = i / ACROSS * 16;
      Slab& slab = shared->stages[stage][first / SLAB * ACROSS + i % ACROSS];
      if (first + line >= from) slab[first % SLAB + line][threadIdx.x % 8] = {};
    }
    fence_for_async_units();
    warpgroup_sync(OWN + index);
  }

  // A warpgroup with no queries in this task must still release each stage and pass each turn.
  __device__ void stand_by(KeyRange seen) {
    for (int first = seen.begin; first < seen.end + KEYS; first += KEYS) {
      if (first < seen.end) shared->of_stages.release(take_stage()), await_turn(), pass_turn();
      if (first > seen.begin) shared->of_stages.release(take_stage());
    }
  }

  __device__ __forceinline__ void attend(const Args& args, Task task, KeyRange seen, int slot) {
    const int len = task.text.len, first_query = task.text.from + warp * 16;
    float scores[KEYS / 2], sums[SIZE / 2] = {};
    uint32_t weights[KEYS / 4];
    OnlineSoftmax softmax;
    int first = seen.begin;
    const auto weigh = [&](int keys) {
      pin_registers(scores);
      shared->of_stages.release(keys);
      mask(args, scores, first_query, first, len);
      softmax.weigh(scores, args.scale);
    };

    const int first_keys = take_stage();
    await_turn(), begin_scores(scores, slot, first_keys), pass_turn();
    wgmma_wait<0>();
    weigh(first_keys);
    pack_weights(weights, scores);
    int next = take_stage();
#pragma unroll 1
    while (first + KEYS < seen.end) {
      first += KEYS;
      const int keys = next, values = take_stage();
      pin_registers(sums), pin_registers(weights);
      await_turn(), begin_scores(scores, slot, keys), begin_sums(sums, weights, values), pass_turn();
      wgmma_wait<1>();
      weigh(keys);
      // The loop in `take_stage` also keeps ptxas from moving the wait below ahead of the softmax.
      pin_registers(scores), next = take_stage();
      wgmma_wait<0>();
      pin_registers(sums), pin_registers(weights), pin_registers(scores);
      shared->of_stages.release(values);
      pack_weights(weights, scores);
      softmax.rescale(sums);
    }
    shared->of_tasks.release(slot);
    if (len - first < KEYS) clear_values(next, len - first);
    pin_registers(sums), pin_registers(weights);
    begin_sums(sums, weights, next);
    wgmma_wait<0>();
    pin_registers(sums);
    shared->of_stages.release(next);
    softmax.store(args, sums, task.text, task.head, first_query);
  }

  __device__ __forceinline__ void run(const Args& args) {
    if (index == CONSUMERS - 1) pass_turn();
    for (Ring<TASKS> slot;; slot.advance()) {
      shared->of_tasks.await(slot);
      // Shuffles tell the compiler that the task is the same across a warp.
      const uint32_t own = reinterpret_cast<const uint32_t*>(shared->tasks + slot.stage)[threadIdx.x % 4];
      const auto word = [&](int i) { return __shfl_sync(~0u, own, i); };
      const Task task{{word(0), word(1), word(2)}, word(3)};
      if (task.text.len == 0) break;
      const KeyRange seen = keys_of(args, task.text, CONSUMERS * QUERIES);
      if (task.text.from + index * QUERIES < task.text.len) attend(args, task, seen, slot.stage);
      else shared->of_tasks.release(slot.stage), stand_by(seen);
    }
    if (index == 0) await_turn();
  }
};

extern "C" __global__ void __launch_bounds__(THREADS, 1) KERNEL(const __grid_constant__ Args args) {
  admit_next_kernel();
  if (threadIdx.x == 0) prefetch_descriptor(args.qkv);
  if (threadIdx.x < TASKS) shared->of_tasks.init(threadIdx.x);
  if (threadIdx.x < STAGES) shared->of_stages.init(threadIdx.x);
  fence_for_async_units();
  __syncthreads();
  wait_for_earlier_kernels();

  // The shuffle tells the compiler that the role is the same across a warp.
  const int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
  if (warp < 4 * CONSUMERS) {
    asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(CONSUMERS == 2 ? 232 : 160));
    Consumer{warp, warp / 4}.run(args);
  } else {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(CONSUMERS == 2 ? 40 : 32));
    if (warp == 4 * CONSUMERS && elect_one()) produce(args);
  }
}
