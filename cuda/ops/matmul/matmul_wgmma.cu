// C = A B^T (GEMM) in halves or bytes on Hopper, by TMA and wgmma. include/wgmma_ring.cuh has the main loop, in which a
// block takes tiles of ROWS x COLUMNS and a warpgroup 64 rows. EPILOGUE chooses what is stored: the plain sums, the
// results of include/strip.cuh, or a search's group maxima.
//
// Results leave through shared memory by TMA, which clips the edges. Bound by the tensor cores, and so by the chip's
// power limit; a search for up to 128 queries is bound by memory.
//
//@ args a: &Tiles<T>, b: &Tiles<T>, c: &mut Tiles<any>
//@ args included
//@ variant T/AT/BT/EPILOGUE/ROWS/COLUMNS/CLUSTER = f16|bf16/0|1/0|1/0/128/256/2 f16|bf16/0|1/0|1/0/128/64|128|192/1
//@ variant T/AT/BT/EPILOGUE/ROWS/COLUMNS/CLUSTER = f16|bf16/0/0|1/1/128/256/2 f16|bf16/0/0|1/1/128/64/1
//@ variant T/AT/BT/EPILOGUE/ROWS/COLUMNS/CLUSTER = f16|bf16/0|1/0|1/1/128/128/1 f16|bf16/0/0/0|1/64/64/1
//@ variant T/AT/BT/EPILOGUE/ROWS/COLUMNS/CLUSTER = f16|bf16|i8/0/0/2/128/256/1|2
//@ variant T/AT/BT/EPILOGUE/ROWS/COLUMNS/CLUSTER = i8|e4m3/0/0/1/128/64|128/1 e4m3/0/0/1/128/256/2
//@ threads 384
//@ threads 160 if ROWS = 64
//@ shared 1792 * ROWS + 128
//@ tiers 90a

enum Epilogue { SUMS, RESULTS, MAXIMA };
// A search streams its data, B, which would otherwise push the maxima out of L2.
constexpr bool B_PASSES_THROUGH = EPILOGUE == MAXIMA;

#include "include/strip.cuh"
#include "include/wgmma_ring.cuh"

// A warpgroup's results leave in boxes of 64 rows of 128 bytes, through two buffers.
struct Outbox {
  Shared shared;
  int consumer, turn = 0;

  template <class Write>
  __device__ __forceinline__ void send_box(const Args& args, Tile at, Write write) {
    const uint32_t buffer = shared.outgoing(consumer, turn);
    if (threadIdx.x % 128 == 0) wait_for_store_reads<1>();
    warpgroup_sync(1 + consumer);
    write([&](int line, int chunk) {
      return buffer + (threadIdx.x % 128 / 32 * 16 + line) * 128 + (chunk ^ line % 8) * 16;
    });
    fence_for_async_units();
    warpgroup_sync(1 + consumer);
    if (threadIdx.x % 128 == 0) tile_store(args.c, at.column, at.row, at.matrix, buffer);
    turn ^= 1;
  }

  template <class Element, class Sum>
  __device__ __forceinline__ void send(const Args& args, Tile at, const Sum* strip) {
    if constexpr (std::is_same_v<Element, float>) {
#pragma unroll
      for (int half = 0; half < 2; half++, at.column += 32, strip += 16) {
        send_box(args, at, [&](auto place) {
#pragma unroll
          for (int i = 0; i < 8; i++) {
            void* chunk = __cvta_shared_to_generic(place(strip_row(i % 2), i / 2 * 2 + threadIdx.x / 2 % 2));
            static_cast<float2*>(chunk)[threadIdx.x % 2] = make_float2(strip[2 * i], strip[2 * i + 1]);
          }
        });
      }
    } else {
      send_box(args, at, [&](auto place) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const auto pair = [&](int j) { return pack_halves<Element>(strip[8 * i + 2 * j], strip[8 * i + 2 * j + 1]); };
          store_matrices(place(threadIdx.x % 16, 2 * i + threadIdx.x / 16 % 2), pair(0), pair(1), pair(2), pair(3));
        }
      });
    }
  }
};

__device__ inline Tile warp_corner(Tile at) { return {at.matrix, at.row + threadIdx.x % 128 / 32 * 16, at.column}; }

__device__ void store_sums(const Args& args, Outbox& outbox) {
  using Half = std::conditional_t<sizeof(T) == 2, T, float>;
  multiply_tiles(args, outbox.shared, outbox.consumer, [](Tile) {}, [](Tile) {}, [&](Tile at, auto& sums) {
    const auto send_all = [&](auto* type) {
#pragma unroll
      for (int slab = 0; slab < B_SLABS; slab++, at.column += SLAB) {
        outbox.send<std::remove_pointer_t<decltype(type)>>(args, at, sums + 32 * slab);
      }
    };
    if (args.format == F32) send_all(static_cast<float*>(nullptr));
    else send_all(static_cast<Half*>(nullptr));
  });
}

__device__ void store_results(const Args& args, Outbox& outbox) {
  FetchedColumns fetched;
  Terms own_row;
  const auto begin = [&](Tile at) {
    fetched = {args, at.column};
    // Two lanes share a row, and take its slabs in turn.
#pragma unroll
    for (int slab = 0; slab < B_SLABS; slab += 2) {
      const uint32_t own = slab + threadIdx.x / 16 % 2;
      if (own < B_SLABS) prefetch_residual(args, at, warp_corner(at).row + threadIdx.x % 16, at.column + own * SLAB);
    }
    find_row_terms<1>(args, warp_corner(at).row + threadIdx.x % 16, &own_row);
  };
  multiply_tiles(args, outbox.shared, outbox.consumer, begin, [](Tile) {}, [&](Tile at, auto& sums) {
    const Terms rows[2] = {own_row.from_lane(strip_row(0)), own_row.from_lane(strip_row(1))};
#pragma unroll 1
    for (int slab = 0; slab < B_SLABS && at.column < args.n; slab++, at.column += SLAB) {
      Terms columns[16];
      fetched.spread<2>(args, at.column, columns);
      if (slab + 1 < B_SLABS) fetched = {args, at.column + SLAB};
      Strip strip;
      take_strip(sums, slab, sum_scale(args, rows[0]), sum_scale(args, rows[1]), strip);
      finish<2, false>(args, warp_corner(at), strip, rows, columns);
      with_format(args.format,
                  [&](auto* type) { outbox.send<std::remove_pointer_t<decltype(type)>>(args, at, strip); });
    }
  });
}

// Each warp fetches the terms of one slab's columns, and they are shared through the outgoing buffers, which a search
// leaves free. Shuffles would take as long as a short product of bytes.
__device__ void keep_maxima(const Args& args, Shared shared, int consumer) {
  constexpr bool SCALES_ROWS = sizeof(T) == 1;
  const uint32_t own_slab = threadIdx.x % 128 / 32 * SLAB;
  FetchedColumns fetched;
  Terms own_row, rows[2];
  int turn = 0;
  const auto begin = [&](Tile at) {
    if (has_terms(args)) fetched = {args, at.column + own_slab};
    if (SCALES_ROWS) own_row.scale = args.row_terms[min(warp_corner(at).row + threadIdx.x % 16, args.m - 1)];
  };
  const auto is_plain = [&](Tile at) { return !SCALES_ROWS && !has_terms(args) && at.column + COLUMNS <= args.n; };
  const auto staged = [&] { return static_cast<float4*>(__cvta_shared_to_generic(shared.outgoing(consumer, turn))); };
  const auto stage_terms = [&](Tile at) {
    if (is_plain(at)) return;
    const Terms even = fetched.of(args, at.column + own_slab, 0, NAN);
    const Terms odd = fetched.of(args, at.column + own_slab, 1, NAN);
    turn ^= 1;
    staged()[threadIdx.x % 128] = {even.scale, even.shift, odd.scale, odd.shift};
    for (int lower = 0; lower < 2 && SCALES_ROWS; lower++) rows[lower] = own_row.from_lane(strip_row(lower));
    warpgroup_sync(1 + consumer);
  };
  multiply_tiles(args, shared, consumer, begin, stage_terms, [&](Tile at, auto& sums) {
    if (is_plain(at)) return store_maxima<2, B_SLABS>(args, warp_corner(at), sums);
    // Neighbouring scores are reduced as they are made, because all of them would not fit the registers.
    float best[2][COLUMNS / 8];
#pragma unroll
    for (int i = 0; i < COLUMNS / 2; i += 2) {
      const float4 pair = staged()[i / 4 * 4 + threadIdx.x % 4];
      const int lower = i / 2 % 2;
      best[lower][i / 4] = fmaxf(scaled(sums[i], rows[lower], Terms{pair.x, pair.y}),
                                 scaled(sums[i + 1], rows[lower], Terms{pair.z, pair.w}));
    }
#pragma unroll
    for (int lower = 0; lower < 2; lower++) store_best<2, B_SLABS>(args, warp_corner(at), lower, best[lower]);
  });
}

extern "C" __global__ void __launch_bounds__(THREADS, 128 / ROWS) __cluster_dims__(CLUSTER, 1, 1)
KERNEL(const __grid_constant__ Args args) {
  if (threadIdx.x == 0 && EPILOGUE != MAXIMA) prefetch_descriptor(args.c);
  run_block(args, [&](Shared shared, int consumer) {
    Outbox outbox{shared, consumer};
    if (EPILOGUE == SUMS) store_sums(args, outbox);
    if (EPILOGUE == RESULTS) store_results(args, outbox);
    if (EPILOGUE == MAXIMA) keep_maxima(args, shared, consumer);
    if (threadIdx.x % 128 == 0) wait_for_store_reads<0>();
  });
}
