// The general Hopper kernel: dense convolution with any output. It also runs groups and strided data gradients, whose
// tiles differ only in where they read and write (slices.cuh).
//
// Warps     0, 1     Producers of each consumer's pixels (producers.cuh).
//           2        Producer of the filter.
//           3        Storer, on TMA's route to the output.
//           4 to 7   The converter, unless the feed is direct.
//           the rest One or two consumer warpgroups, which multiply and finish.
// Barriers  pipeline, converted   For each stage: full, converted if there is a converter, and empty.
//           ready, filled         For each of a consumer's output buffers, between it and the storer.
//           The named ones of tile.cuh and schedule.cuh, and with split-K the cluster's.
// Shared    the stages' pixels | the stages' filter, or all of it | FP32's low parts | HopperShared | each consumer's
//           buffers, or its subtile and tables
//
// Blocks are persistent, so the pipeline refills during an epilogue. A problem with too few tiles splits each reduction
// over the blocks of a cluster, which add their partials through shared memory in a fixed order.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/cluster.cuh"
#include "convoy/gpu/common/epilogue/thread_stores.cuh"
#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/dense/sm90/general/producers.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

using HopperEpilogue = SubtileEpilogue<2>;

/// One consumer's MMAs for a tile, k-block by k-block.
template <class T, int N, Feed F>
class HopperMainLoop {
 public:
  using Accumulators = Accumulator<T>[N / 2];

  CONVOY_DEVICE HopperMainLoop(const HopperWork& work, HopperShared& shared, int consumer)
      : work_(work), s_(work.s), shared_(shared), consumer_(consumer) {}

  /// Holds the second consumer back before its first tile, until the first has its lead.
  CONVOY_DEVICE void give_lead() const {
    if (F == Feed::direct && consumer_ == 1 && s_.lead > 0) meet_at(kLeadIsTaken, kConsumersThreads);
  }

  /// Multiplies a whole tile. It calls meanwhile() once, while MMAs are in flight.
  template <class Meanwhile>
  CONVOY_DEVICE void run(Accumulators& accumulators, TileKBlocks tile, Meanwhile meanwhile) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) accumulators[i] = 0;
    if constexpr (Traits<T>::kIsInteger || !has_second_level(N, F)) {
      multiply(accumulators, {tile.pieces, 0, tile.k_blocks});
      meanwhile();
      drain(accumulators);
    } else {
      SecondLevel<N / 2> second_level;
      AccumulationRuns runs(tile.k_blocks, kRunKBlocks);
      int first = 0;
#pragma unroll 1
      do {
        multiply(accumulators, {tile.pieces, first, runs.end()});
        if (first == 0) meanwhile();
        drain(accumulators);
        first = runs.end();
      } while (runs.flush(second_level, accumulators));
    }
  }

 private:
  /// The k-blocks that go into the accumulators in a row.
  struct Run {
    int pieces, first, end;
  };

  CONVOY_DEVICE void drain([[maybe_unused]] Accumulators& accumulators) {
    if constexpr (F != Feed::compensated) {
      wait_for_wgmma<0>();
      pin_registers(accumulators);
      shared_.pipeline.release(previous_);
    }
  }

  CONVOY_DEVICE void multiply(Accumulators& accumulators, Run run) {
    if constexpr (F == Feed::compensated) {
      multiply_compensated(accumulators, run);
    } else if constexpr (Traits<T>::kIsInteger) {
      s_.x_is_unsigned ? multiply_by<std::uint8_t>(accumulators, run) : multiply_by<T>(accumulators, run);
    } else if constexpr (Traits<T>::kIs16Bit) {
      if constexpr (N % kSubtilePixels == 0) {
        if (s_.form == InputForm::planes) {
          return s_.transposes_filter ? multiply_by<BothTransposed<T>>(accumulators, run)
                                      : multiply_by<Transposed<T>>(accumulators, run);
        }
      }
      s_.transposes_filter ? multiply_by<FirstTransposed<T>>(accumulators, run) : multiply_by<T>(accumulators, run);
    } else {
      multiply_by<T>(accumulators, run);
    }
  }

  CONVOY_DEVICE void wait_for_stage() const {
    (F == Feed::direct ? shared_.pipeline.full_barriers : shared_.converted)[state_.stage].wait(state_.parity);
  }

  template <class Operands>
  CONVOY_DEVICE void multiply_by(Accumulators& accumulators, Run run) {
    const bool has_patches = F == Feed::direct && is_wide(N) && s_.form == InputForm::patches;
    // A small MMA takes no longer than a dozen scalar instructions, so its descriptors are all but ready.
    const std::uint32_t base = matrix_address(shared_memory());
    MatrixDescriptor filter[kKBlockMmas];
    MatrixDescriptor pixels[kKBlockMmas];
#pragma unroll
    for (int i = 0; i < kKBlockMmas; ++i) {
      filter[i] = s_.filter[i].moved(base + consumer_ * s_.next_filter);
      pixels[i] = s_.pixels[i].moved(base + consumer_ * s_.next_pixels);
    }
    const int last_mmas = (run.pieces & (s_.k_block_pieces - 1)) * (kKBlockMmas >> s_.k_block_piece_bits);
    const int short_k_block = last_mmas != 0 ? (run.pieces >> s_.k_block_piece_bits) - work_.first_k_block : -1;
    pin_registers(accumulators);
    __builtin_assume(run.end > run.first);
#pragma unroll 1
    for (int k_block = run.first; k_block < run.end; ++k_block) {
      const std::uint32_t stage = state_.stage * (static_cast<std::uint32_t>(s_.pixel_stage_bytes) / 16);
      const std::uint32_t filter_stage = s_.filter_offset(k_block, state_.stage) / 16;
      if (F == Feed::direct && k_block == short_k_block) {
        // Pieces past the end are not loaded, and zeros take their place: a branch round an MMA would serialise them
        // all.
#pragma unroll
        for (int i = 1; i < kKBlockMmas; ++i) {
          if (i < last_mmas) continue;
          filter[i] = {matrix_address(&shared_.zeros) - filter_stage, 0};
          pixels[i] = {matrix_address(&shared_.zeros) - stage, 0};
        }
      }
      std::uint32_t starts[kKBlockMmas];
#pragma unroll
      for (int i = 0; i < kKBlockMmas; ++i) {
        starts[i] = stage + (has_patches ? s_.patch_offsets[k_block * kKBlockMmas + i] : 0);
      }
      wait_for_stage();
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < kKBlockMmas; ++i) {
        wgmma<Operands>(accumulators, filter[i].moved(filter_stage), pixels[i].moved(starts[i]));
      }
      commit_wgmma();
      if (F == Feed::direct && k_blocks_to_lead_ > 0) {
        if (--k_blocks_to_lead_ == 0) arrive_at(kLeadIsTaken, kConsumersThreads);
      }
      wait_for_wgmma<1>();  // This k-block stays in flight, and the one before it is done with its stage.
      if (k_block > run.first && !has_patches) shared_.pipeline.release(previous_);
      previous_ = state_.stage;
      if (!has_patches || k_block + 1 == run.end) state_.advance(s_.stages);
    }
  }

  /// As in compensated_mma.cuh. The filter is split in registers. While one warpgroup adds a k-block's short sums to
  /// its long ones, the other has the tensor cores.
  CONVOY_DEVICE void multiply_compensated(Accumulators& accumulators, Run run) {
    const auto member = static_cast<int>(threadIdx.x % kWarpgroupThreads);
    const int row = member / kWarpSize * 16 + member % 16;
    const MatrixDescriptor rows = s_.pixels[0].moved(matrix_address(shared_memory()) + consumer_ * s_.next_pixels);
    Accumulators short_sums = {};
#pragma unroll 1
    for (int k_block = run.first; k_block < run.end; ++k_block) {
      const char* const own_filter =
          shared_memory() + s_.filter_start + s_.filter_offset(k_block, state_.stage) + consumer_ * s_.next_filter * 16;
      const MatrixDescriptor highs = rows.moved(state_.stage * s_.pixel_stage_bytes / 16U);
      const MatrixDescriptor lows = rows.moved((s_.lows_start + low_buffer_ * s_.pixel_stage_bytes) / 16U);
      wait_for_stage();
      SplitWords<4> filter[kKBlockMmas];
#pragma unroll
      for (int i = 0; i < kKBlockMmas; ++i) {
        filter[i] = split_a(load_matrices(own_filter + swizzled_chunk(row, 2 * i + member / 16 % 2)));
      }
      pin_registers(short_sums);
      begin_wgmma();
      // The small products come first, where the truncation of their sums does no harm.
#pragma unroll
      for (int i = 0; i < kKBlockMmas; ++i) {
        wgmma(short_sums, filter[i].low, highs.moved(2 * i), i > 0);
        wgmma(short_sums, filter[i].high, lows.moved(2 * i), true);
      }
#pragma unroll
      for (int i = 0; i < kKBlockMmas; ++i) wgmma(short_sums, filter[i].high, highs.moved(2 * i), true);
      commit_wgmma();
      wait_for_wgmma<0>();
      pin_registers(short_sums);
      shared_.pipeline.release(state_.stage);
      state_.advance(s_.stages);
      low_buffer_ ^= 1;
#pragma unroll
      for (int i = 0; i < N / 2; ++i) accumulators[i] += short_sums[i];
    }
  }

  const HopperWork& work_;
  const HopperSchedule& s_;
  HopperShared& shared_;
  int consumer_;
  PipelineState state_;
  int k_blocks_to_lead_ = consumer_ == 0 ? s_.lead : 0;
  int previous_ = 0;
  int low_buffer_ = 0;
};

/// One warpgroup's epilogue through a buffer (output_route.cuh). TMA's stores run on behind the next tile's MMAs.
template <class T, int N>
class BufferedEpilogue {
 public:
  /// `warp` counts within the consumer's warpgroup.
  CONVOY_DEVICE BufferedEpilogue(const HopperEpilogue& epilogue, const HopperWork& work, HopperShared& shared,
                                 int consumer, int warp)
      : e_(epilogue.arithmetic()),
        correction_(epilogue.correction()),
        work_(work),
        route_(work.s.output),
        pixels_(epilogue.pixels()),
        shared_(shared),
        consumer_(consumer),
        warp_(warp) {}

  /// Loads a tile's scales and biases while its MMAs still run.
  CONVOY_DEVICE void use_channels_from(int first) {
    // Without pinned(), the addresses of every route would be worked out before the first tile, and kept in registers.
    lane_ = static_cast<int>(pinned(threadIdx.x % kWarpSize));
    channels_.load(e_, first, warp_, lane_);
  }

  template <class Functor>
  CONVOY_DEVICE void store(Accumulator<T>* accumulators, const OutputTile& window, const Functor& functor) {
    char* const buffer = shared_memory() + work_.s.epilogue_offset(consumer_) + buffer_.stage * work_.s.buffer_bytes;
    const ChannelFactors factors = channels_.factors(e_);
    const bool by_threads = route_.route == Route::threads;
    if (by_threads) {
      sync_threads(kConsumerBarrier + consumer_, kSubtileThreads);
    } else {
      shared_.ready[consumer_][buffer_.stage].wait(buffer_.parity);
    }
    WgmmaTile<T, N> values(warp_, lane_);
    const HopperSchedule& s = work_.s;
    const TilePlace place{
        pixels_, {s.counted_plane, s.plane, s.images}, window.first_channel, window.first_pixel, window.phase};
    values.template finish<true, true>(accumulators, e_, correction_, factors, place, {route_.loaded_addend, buffer},
                                       functor);
    __syncwarp();  // A warp overwrites only the addends that it has read itself.
    with_usual_packer([&](const auto& packer) { write(packer, values, buffer); });
    if (by_threads) {
      sync_threads(kConsumerBarrier + consumer_, kSubtileThreads);
#pragma unroll 1
      for (int first = 0; first < N; first += kSubtilePixels) {
        store_by_threads<N>(e_.y, route_, pixels_, work_.part_of(window, first, min(kSubtilePixels, N - first)), buffer,
                            first, warp_ * kWarpSize + lane_);
      }
      return;
    }
    async_proxy_fence();
    __syncwarp();
    if (lane_ == 0) shared_.filled[consumer_][buffer_.stage].arrive();
    buffer_.advance(work_.s.buffers);
  }

 private:
  /// As with_packer(), for the types of is_usual_output().
  template <class Use>
  CONVOY_DEVICE void with_usual_packer(Use use) const {
    if constexpr (!Traits<T>::kIsFp32) {
      if (size_of(e_.y.type) == sizeof(T)) return with_own_packer<T>(e_, use);
    }
    if constexpr (Traits<T>::kIsInteger) {
      if (e_.y.type == DataType::fp16) return use(PackFp16{});
    }
    use(PackFp32{});
  }

  template <class Packer>
  CONVOY_DEVICE void write(const Packer& packer, const WgmmaTile<T, N>& values, char* buffer) const {
    if constexpr (Packer::kBytes == 1) {
      if (route_.rows_are_channels || route_.boxes == Boxes::planes) {
        values.write_byte_planes(packer, buffer, route_.lane_bits);
      } else {
        values.write(packer, buffer);
      }
    } else if (!route_.rows_are_channels) {
      values.write(packer, buffer);
    } else {
      values.write_planes(packer, buffer);
    }
  }

  const EpilogueArithmetic& e_;
  const ZeroPointCorrection& correction_;
  const HopperWork& work_;
  const OutputRoute& route_;
  const PixelIndex& pixels_;
  HopperShared& shared_;
  int consumer_, warp_;
  PipelineState buffer_;
  int lane_ = 0;
  ThreadChannels channels_;
};

/// One warpgroup that multiplies.
template <class T, int N, Feed F>
class Consumer {
 public:
  using Acc = Accumulator<T>;

  CONVOY_DEVICE Consumer(const HopperWork& work, HopperShared& shared, int index)
      : s_(work.s),
        work_(work),
        shared_(shared),
        main_loop_(work, shared, index),
        index_(index),
        epilogue_memory_(shared_memory() + s_.epilogue_offset(index)) {}

  template <class Functor>
  CONVOY_DEVICE void run(const HopperEpilogue& subtiles, const Functor& functor, int warp) {
    const bool is_buffered = !has_subtiles(N, F) || s_.output.route != Route::subtiles;
    BufferedEpilogue<T, N> buffered(subtiles, work_, shared_, index_, warp);
    if (is_buffered) buffered.use_channels_from(window_of(work_.first_tile).first_channel);
    main_loop_.give_lead();
    int tile = work_.first_tile;
    do {
      if constexpr (has_subtiles(N, F)) {
        if (!is_buffered) prepare_subtiles(window_of(tile), subtiles);
      }
      OutputTile window{};
      main_loop_.run(accumulators_, work_.k_blocks_of(tile), [&] {
        window = window_of(tile);
        if (is_buffered) buffered.use_channels_from(window.first_channel);
      });
      if (is_buffered) {
        buffered.store(accumulators_, window, functor);
      } else if constexpr (has_subtiles(N, F)) {
        finish_in_subtiles(window, subtiles, functor, warp);
      }
      tile += s_.blocks;
    } while (tile < s_.tiles);
  }

 private:
  static constexpr int kSubtileValues = kSubtileChannels * kSubtilePixels / kSubtileThreads;
  static constexpr int kSubtiles = ceil_div(N, kSubtilePixels);

  static CONVOY_DEVICE int member() { return static_cast<int>(threadIdx.x % kWarpgroupThreads); }
  [[nodiscard]] CONVOY_DEVICE int barrier() const { return kConsumerBarrier + index_; }

  [[nodiscard]] CONVOY_DEVICE bool is_split() const { return N <= kMostSplitPixels && s_.splits > 1; }
  [[nodiscard]] CONVOY_DEVICE SubtileTables& tables() const {
    return *reinterpret_cast<SubtileTables*>(epilogue_memory_ + kSubtileBytes);
  }
  [[nodiscard]] CONVOY_DEVICE OutputTile window_of(int tile) const {
    return work_.consumer_tile(s_.slices[tile].window, index_);
  }

  /// With a split, each block of the cluster finishes some of the pixels, from all the blocks' partials.
  [[nodiscard]] CONVOY_DEVICE OutputTile part_of(const OutputTile& window, int part) const {
    if (is_split()) return work_.part_of(window, work_.rank * (N >> s_.split_bits), N >> s_.split_bits);
    return work_.part_of(window, part * kSubtilePixels, min(kSubtilePixels, N - part * kSubtilePixels));
  }

  CONVOY_DEVICE void prepare_subtiles(const OutputTile& window, const HopperEpilogue& epilogue) const {
#pragma unroll 1
    for (int i = member(); i < N; i += kWarpgroupThreads) {
      epilogue.prefetch(window.first_channel, work_.part_of(window, i, 1).first_pixel, window.phase);
    }
    epilogue.fill(tables(), part_of(window, 0), member());
  }

  /// Puts 64 of the pixels in the subtile. The loop over them stays rolled, so the epilogue is compiled once whatever N
  /// is.
  CONVOY_DEVICE void put_subtile(int part, const HopperEpilogue& epilogue, Acc* subtile, int warp) {
    Acc accumulators[kSubtileValues];
#pragma unroll
    for (int i = 0; i < kSubtiles; ++i) {
      if (i != part) continue;
#pragma unroll
      for (int j = 0; j < kSubtileValues; ++j) accumulators[j] = accumulators_[(i * kSubtileValues + j) % (N / 2)];
      pin_registers(accumulators);
    }
    epilogue.template put<kSubtilePixels>(accumulators, subtile, 16 * warp);
  }

  /// The caller has filled the tables for the first subtile.
  template <class Functor>
  CONVOY_DEVICE void finish_in_subtiles(const OutputTile& window, const HopperEpilogue& epilogue,
                                        const Functor& functor, int warp) {
#pragma unroll 1
    for (int part = 0; part < (is_split() ? 1 : kSubtiles); ++part) {
      const OutputTile own = part_of(window, part);
      auto* subtile = reinterpret_cast<Acc*>(epilogue_memory_);
      if (is_split()) {
        subtile = reinterpret_cast<Acc*>(shared_memory()) + index_ * N * kSubtilePitch;
        sync_threads(kPipelineIsDrained, s_.consumers * kWarpgroupThreads);
        epilogue.template put<N>(accumulators_, subtile, 16 * warp);
        subtile += work_.rank * (N >> s_.split_bits) * kSubtilePitch;
        arrive_in_cluster();
        wait_for_cluster();
      } else {
        if (part > 0) epilogue.fill(tables(), own, member());
        put_subtile(part, epilogue, subtile, warp);
        sync_threads(barrier(), kWarpgroupThreads);
      }
      const auto read = [&](int word) {
        return is_split() ? sum_over_cluster(subtile + word) : load_words<4>(subtile + word);
      };
      epilogue.template drain<Acc>(tables(), own, member(), read, functor);
      if (is_split()) {
        arrive_in_cluster_relaxed();
        wait_for_cluster();  // No block may leave while another reads from it.
      } else {
        sync_threads(barrier(), kWarpgroupThreads);
      }
    }
  }

  [[nodiscard]] CONVOY_DEVICE Words<4> sum_over_cluster(const Acc* own) const {
    Words<4> parts[kMostSplits];
#pragma unroll
    for (int rank = 0; rank < kMostSplits; ++rank)
      parts[rank] = rank < s_.splits ? load_from_cluster(own, rank) : Words<4>{};
#pragma unroll
    for (int rank = 1; rank < kMostSplits; ++rank) add_partial<Acc>(parts[0], parts[rank]);
    return parts[0];
  }

  const HopperSchedule& s_;
  const HopperWork& work_;
  HopperShared& shared_;
  HopperMainLoop<T, N, F> main_loop_;
  int index_;
  char* epilogue_memory_;
  Acc accumulators_[N / 2];
};

/// `warp` counts from the second warpgroup. Each initialises a few barriers, since the first load waits for all of
/// this.
template <Feed F>
CONVOY_DEVICE void set_up_barriers(HopperShared& shared, const HopperSchedule& s, int warp) {
  if (warp == 0) shared.zeros[threadIdx.x % kWarpSize] = 0;
  if (elect_one()) {
    if (warp < 2 * kMostConsumers) {
      shared.ready[warp / 2][warp % 2].initialize(1);
      shared.filled[warp / 2][warp % 2].initialize(kWarpgroupWarps);
    }
    const int warps = static_cast<int>(blockDim.x / kWarpSize) - kWarpgroupWarps;
#pragma unroll 1
    for (int stage = warps - 1 - warp; stage < s.stages; stage += warps) {
      shared.pipeline.initialize(stage, 1, s.consumers * kWarpgroupWarps);
      if constexpr (F != Feed::direct) shared.converted[stage].initialize(kWarpgroupWarps);
    }
    Mbarrier::publish();
  }
  __syncwarp();
  if (warp == 0) async_proxy_fence();
  // The first warpgroup has more to work out before it waits, and these have no need to wait for it.
  arrive_at(kBarriersAreShown, static_cast<int>(blockDim.x));
  sync_threads(kBarriersAreSetUp, static_cast<int>(blockDim.x) - kWarpgroupThreads);
  dependent_launch_wait();
}

/// The first warpgroup: a warp for each consumer's pixels, one for the filter and one for the output.
template <class T, Feed F>
CONVOY_DEVICE void run_tma_warps(const HopperWork& work, const HopperMaps& maps, const PixelIndex& pixels,
                                 HopperShared& shared, int warp) {
  if (warp == 0 || (warp == 1 && work.s.arrangement == Arrangement::same_channels)) {
    Producer<T, F>(work, maps, shared).load_pixels(pixels, warp);
  } else if (warp == 2) {
    Producer<T, F>(work, maps, shared).load_filter();
  } else {
    const bool stores = warp == 3 && work.s.output.route == Route::tma;
    if (stores && elect_one()) prefetch_map(maps.y[0]);
    __syncwarp();
    join_block();
    if (stores && elect_one()) Storer(work, maps, pixels, shared).run();
  }
}

template <class T, int N, Feed F, class Functor>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? hopper_threads(F) : kWarpSize, 1)
    hopper_kernel([[maybe_unused]] const HeadStart head_start,
                  [[maybe_unused]] const __grid_constant__ HopperSchedule schedule,
                  [[maybe_unused]] const __grid_constant__ HopperEpilogue epilogue,
                  [[maybe_unused]] const __grid_constant__ HopperMaps maps, [[maybe_unused]] const Functor functor) {
#if CONVOY_HAS_WARPGROUPS
  if (threadIdx.x == 3 * kWarpSize) {
    prefetch_map(maps.x);
    prefetch_map(maps.w);
  }
  head_start.take();
  auto& shared = *reinterpret_cast<HopperShared*>(shared_memory() + schedule.pipeline_bytes);
  const int warp =
      __shfl_sync(kAllLanes, static_cast<int>(threadIdx.x / kWarpSize), 0);  // The shuffle shows it to be uniform.
  const HopperWork work(schedule);
  // Both split-K barriers expect one arrival from every thread in the cluster, not only from the consumers.
  const auto join_split_k_barriers = [&] {
    __syncwarp();
    for (int barrier = 0; schedule.splits > 1 && barrier < 2; ++barrier) {
      arrive_in_cluster_relaxed();
      wait_for_cluster();
    }
  };
  if (warp < kWarpgroupWarps) {
    if constexpr (moves_registers(N, F)) lower_registers_to<40>();
    run_tma_warps<T, F>(work, maps, epilogue.pixels(), shared, warp);
    join_split_k_barriers();
    return;
  }
  set_up_barriers<F>(shared, schedule, warp - kWarpgroupWarps);
  if (const int consumer = warp / kWarpgroupWarps - feeding_warpgroups(F); consumer >= 0) {
    if constexpr (moves_registers(N, F)) raise_registers_to<F == Feed::direct ? 232 : 208>();
    Consumer<T, N, F>(work, shared, consumer).run(epilogue, functor, warp % kWarpgroupWarps);
  } else if constexpr (F != Feed::direct) {
    lower_registers_to<56>();
    Converter<F>(work).run(shared, warp % kWarpgroupWarps);
    join_split_k_barriers();
  }
#endif
}

CONVOY_END_PER_FILE
