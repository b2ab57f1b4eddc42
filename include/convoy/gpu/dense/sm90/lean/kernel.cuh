// The lean Hopper kernel: dense convolution with one group and an aligned output of the input's type. It is a quarter
// of the general kernel's size, and faster for that, since the instruction cache is cold in each launch.
//
// Warps     0 to 7   One or two consumer warpgroups. Each multiplies, finishes its tile in registers and stores it.
//           last     The producer, of which one thread issues every TMA load. Four warps copy ragged planes.
// Barriers  pipeline       A full and an empty barrier for each stage. An addend comes through the stages too.
//           gathered[c]    With split-K, counts the bytes of the partials that the cluster sends to consumer c.
//           kConsumerBarrier + c, kLeadIsTaken
// Shared    LeanBarriers | the stages' pixels | the stages' filter, or all of it | each consumer's buffer and partials
//
// Blocks are persistent. With split-K the blocks of a cluster share one tile instead: each sends its partials to the
// block that owns their pixels, which adds them in the order of the ranks. Paired blocks have other channels of the
// same pixels, and a stage is empty once the consumers of both have released it.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/epilogue/vect_c_stores.cuh"
#include "convoy/gpu/dense/sm90/lean/producer.cuh"
#include "convoy/gpu/dense/sm90/lean/statistics.cuh"
#include "convoy/gpu/dense/sm90/lean/transposer.cuh"
#include "convoy/gpu/runtime/launch.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

/// How a k-block's operand lies, and the sixteenths from one MMA to the next.
struct OperandLayout {
  MatrixDescriptor first;
  std::uint32_t step;

  [[nodiscard]] CONVOY_DEVICE MatrixDescriptor of(int mma) const { return first.moved(mma * step); }
};

CONVOY_HOST_DEVICE constexpr OperandLayout operand_layout(bool is_transposed) {
  if (is_transposed) return {transposed_matrix_descriptor(kSubtileChannels), 2 * kSubtileChannels};
  return {matrix_descriptor(kKBlockBytes), 2};
}

/// What a consumer needs to finish a tile, beside the schedule and the maps.
template <class Functor>
struct LeanEpilogue {
  const EpilogueArithmetic& arithmetic;
  const ZeroPointCorrection& correction;
  const Functor& functor;
  const RaggedPlanes& ragged_y;
};

template <int N, Lean Kind>
CONVOY_DEVICE bool is_in_cluster(const LeanSchedule& s) {
  return Kind == Lean::split || (may_pair(Kind, N) && s.is_paired);
}

/// Where threads read a stage that cp.async fills again, each releases it itself. One lane behind a barrier would do,
/// but compute-sanitizer's racecheck does not follow that chain.
template <class T, Lean Kind>
inline constexpr bool kEachLaneReleases = Kind == Lean::ragged && sizeof(T) == 1;

/// One warpgroup that multiplies.
template <class T, int N, Lean Kind, class Functor>
class LeanConsumer {
 public:
  CONVOY_DEVICE LeanConsumer(const LeanSchedule& s, const LeanMaps& maps, const LeanEpilogue<Functor>& epilogue,
                             unsigned warp)
      : s_(s),
        work_(s),
        maps_(maps),
        epilogue_(epilogue),
        e_(epilogue.arithmetic),
        index_(static_cast<int>(warp / kWarpgroupWarps)),
        warp_(static_cast<int>(warp % kWarpgroupWarps)),
        own_channels_(s.has_same_pixels ? index_ * kSubtileChannels : 0),
        own_pixels_(s.has_same_pixels ? 0 : index_ * (has_run_time_width(Kind, N) ? s.width : N)),
        buffer_(shared_memory() + s.epilogue_start + index_ * s.epilogue_bytes) {}

  CONVOY_DEVICE void run() {
    join();
    int tile = work_.first_tile;
    do {
      const TileCorner whole = s_.corner_of(tile);
      const TileCorner corner{whole.channel + own_channels_, whole.pixel + own_pixels_};
      multiply(corner.channel);
      if constexpr (Kind == Lean::split) {
        finish_own_unit(corner);
      } else {
        finish_tile(corner);
      }
      if constexpr (finds_statistics<T>(Kind, N)) {
        if (s_.statistics.shares > 0) statistics_.add(s_, buffer_, corner, warp_, static_cast<int>(e_.channels));
      }
      tile += s_.blocks;
    } while (Kind != Lean::split && tile < s_.tiles);
    await_stores();
  }

 private:
  using Acc = Accumulator<T>;
  static constexpr int kSplits = splits_of(Kind, N);
  static constexpr int kPartPixels = N / parts_of(Kind, N, sizeof(T));
  static constexpr int kBoxChannels = box_channels(sizeof(T));
  static constexpr int kRowBytes = kBoxChannels * sizeof(T);
  static constexpr int kUnitQuads = kUnitPixels / 2 / 4;
  static constexpr int kQuadBytes = kUnitPartialBytes / kUnitQuads;

  CONVOY_DEVICE void meet() const { sync_threads(kConsumerBarrier + index_, kWarpgroupThreads); }

  /// Some tiles have no registers to keep addresses in from one tile to the next, so those are worked out anew.
  static CONVOY_DEVICE int fresh_lane() {
    return N > 128 || most_resident_blocks(Kind, N) > 1 ? static_cast<int>(pinned(lane_index())) : lane_index();
  }

  /// Where this consumer's pixels start in a stage.
  [[nodiscard]] CONVOY_DEVICE char* own_stage(int stage) const {
    return shared_memory() + sizeof(LeanBarriers) + stage * s_.pixel_stage_bytes + own_pixels_ * kKBlockBytes;
  }

  static CONVOY_DEVICE auto& pipeline() { return lean_barriers().pipeline; }

  CONVOY_DEVICE void release(int stage) const {
    if (kEachLaneReleases<T, Kind>) return pipeline().release_own_reads(stage);
    if (!may_pair(Kind, N) || !s_.is_paired) return pipeline().release(stage);
    if (lane_index() < 2) arrive_at_block(pipeline().empty_barriers[stage].address(), lane_index());
  }

  CONVOY_DEVICE void await_stores() const {
    if (stores_by_tma(Kind) && warp_ == 0 && elect_one()) wait_until_stores_have_read<0>();
  }

  /// Waits for all that must come before global memory is touched.
  CONVOY_DEVICE void join() {
    if (is_in_cluster<N, Kind>(s_)) wait_for_cluster();
    if (Kind != Lean::split && s_.lead > 0) {
      if (index_ == 0) k_blocks_to_lead_ = s_.lead;
      if (index_ == 1) meet_at(kLeadIsTaken, kConsumersThreads);
    }
    dependent_launch_wait();
  }

  CONVOY_DEVICE void multiply(int first_channel) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) accumulators_[i] = 0;
    pin_registers(accumulators_);
    channels_.load(e_, first_channel, warp_, lane_index(), Traits<T>::kIsInteger ? s_.channel_period : 0);
    if constexpr (Traits<T>::kIsInteger) {
      s_.x_is_unsigned ? multiply_by<std::uint8_t>() : multiply_by<T>();
    } else if constexpr (!Traits<T>::kIs16Bit) {
      multiply_by<T>();
    } else if (writes_nchw(Kind) && s_.form == InputForm::planes) {
      if constexpr (writes_nchw(Kind)) {
        s_.transposes_filter ? multiply_by<BothTransposed<T>>() : multiply_by<Transposed<T>>();
      }
    } else {
      s_.transposes_filter ? multiply_by<FirstTransposed<T>>() : multiply_by<T>();
    }
    factors_ = channels_.factors(e_);
    wait_for_wgmma<0>();
    pin_registers(accumulators_);
    if (!Traits<T>::kIsFp8) release(previous_);
  }

  template <class Operands, int Width = N>
  CONVOY_DEVICE void multiply_by() {
    if constexpr (Width > narrowest_width<T, Functor>(Kind, N)) {
      if (s_.width < Width) return multiply_by<Operands, Width - kWidthStep>();
    }
    constexpr bool kTransposesBoth = std::is_same_v<Operands, BothTransposed<T>>;
    constexpr OperandLayout kFilter = operand_layout(kTransposesBoth || std::is_same_v<Operands, FirstTransposed<T>>);
    const bool has_lanes = Kind == Lean::lanes && s_.form == InputForm::planes;
    const OperandLayout input = has_lanes ? OperandLayout{matrix_descriptor(kMmaBytes), N * kMmaBytes / 16}
                                          : operand_layout(kTransposesBoth || std::is_same_v<Operands, Transposed<T>>);
    const std::uint32_t start = matrix_address(shared_memory());
    const MatrixDescriptor filters =
        kFilter.first.moved(start + (s_.filter_start + own_channels_ * kKBlockBytes) / 16U);
    const MatrixDescriptor pixels =
        input.first.moved(start + (sizeof(LeanBarriers) + own_pixels_ * kKBlockBytes) / 16U);
    int in_tap = 0;
#pragma unroll 1
    for (int k_block = 0; k_block < work_.k_blocks; ++k_block) {
      in_tap = in_tap + 1 < s_.tap_k_blocks.value() ? in_tap + 1 : 0;
      const int mmas = in_tap == 0 ? s_.last_mmas : kKBlockMmas;
      const std::uint32_t filter = (s_.keeps_filter ? k_block : state_.stage) * s_.tile_channels * (kKBlockBytes / 16);
      const std::uint32_t stage = state_.stage * s_.tile_pixels * (kKBlockBytes / 16);
      pipeline().wait_until_full(state_);
      if (transposes_bytes(Kind, s_.form, sizeof(T))) transpose_stage();
      if (sizeof(T) > 1 && copies_planes(Kind, s_.form)) async_proxy_fence();
      multiply_k_block<Operands, Width>({filters.moved(filter), kFilter.step}, {pixels.moved(stage), input.step}, mmas);
      if (Kind != Lean::split && --k_blocks_to_lead_ == 0) arrive_at(kLeadIsTaken, kConsumersThreads);
      k_blocks_to_lead_ = max(k_blocks_to_lead_, 0);
      if constexpr (!Traits<T>::kIsFp8) {
        wait_for_wgmma<1>();  // This k-block stays in flight, and the one before it is done with its stage.
        if (k_block > 0) release(previous_);
        previous_ = state_.stage;
      }
      state_.advance(s_.stages);
    }
  }

  /// The count of MMAs is made a constant, because ptxas serialises those that have a branch between them.
  template <class Operands, int Width, int Mmas = kKBlockMmas>
  CONVOY_DEVICE void multiply_k_block(OperandLayout filter, OperandLayout pixels, int mmas) {
    if constexpr (Mmas > 1 && has_short_k_blocks(Kind, N)) {
      if (mmas != Mmas) return multiply_k_block<Operands, Width, Mmas - 1>(filter, pixels, mmas);
    }
    begin_wgmma();
    if constexpr (Traits<T>::kIsFp8) {
      // The tensor cores keep only 14 bits of a sum of FP8 products, so each k-block is summed apart.
      float sums[N / 2];
      wgmma<Replacing<T>>(sums, filter.first, pixels.first);
#pragma unroll
      for (int i = 1; i < Mmas; ++i) wgmma<T>(sums, filter.of(i), pixels.of(i));
      commit_wgmma();
      wait_for_wgmma<0>();
      pin_registers(sums);
      release(state_.stage);
      change_each(accumulators_, [&](float total, int i) { return total + sums[i]; });
    } else {
      auto& accumulators = reinterpret_cast<Acc(&)[Width / 2]>(accumulators_);
#pragma unroll
      for (int i = 0; i < Mmas; ++i) wgmma<Operands>(accumulators, filter.of(i), pixels.of(i));
      commit_wgmma();
    }
  }

  CONVOY_DEVICE void transpose_stage() const {
    ByteTransposer<N> bytes(own_stage(state_.stage), warp_, Kind == Lean::ragged ? fresh_lane() : lane_index());
    bytes.load();
    meet();
    bytes.store();
    async_proxy_fence();
    meet();
  }

  /// Waits for every stage of the addend, since one may be released only after it has landed. Returns where a buffer
  /// would start that had this warp's box of it, from `pixel` on.
  [[nodiscard]] CONVOY_DEVICE const char* await_addend(int stages, int pixel) const {
    const int box = sizeof(T) == 4 ? warp_ / 2 : 0;
    const char* own = buffer_;
    PipelineState at = state_;
#pragma unroll 1
    for (int i = 0; i < stages; ++i, at.advance(s_.stages)) {
      pipeline().wait_until_full(at);
      if ((i - box) * kBoxChannels != own_channels_) continue;
      own = own_stage(at.stage) + (pixel - box * kPartPixels) * kRowBytes;
    }
    return own;
  }

  [[nodiscard]] CONVOY_DEVICE TilePlace place_of(TileCorner corner) const {
    return {s_.pixels,    s_.counted, corner.channel,
            corner.pixel, {},         Kind == Lean::lanes && s_.form == InputForm::planes};
  }

  template <int Pixels>
  CONVOY_DEVICE void finish(WgmmaTile<T, Pixels>& values, Acc* accumulators, const TilePlace& place,
                            const char* addend) const {
    values.template finish<writes_nhwc(Kind), false>(accumulators, e_, epilogue_.correction, factors_, place,
                                                     {s_.loaded_addend, addend}, epilogue_.functor);
  }

  CONVOY_DEVICE void store_vect_c(const WgmmaTile<T, N>& values, const TilePlace& place) const {
    const VectCBuffer<N> buffer(buffer_, warp_);
    with_own_packer<T, T>(e_, [&](const auto& packer) { buffer.fill(values, packer, place.is_shuffled); });
    meet();
    buffer.drain(e_, place);
  }

  CONVOY_DEVICE void fill_buffer(const WgmmaTile<T, kPartPixels>& values) const {
    with_own_packer<T, T>(e_, [&](const auto& packer) {
      if constexpr (!writes_nchw(Kind)) {
        values.write(packer, buffer_);
      } else if constexpr (sizeof(T) == 1) {
        values.write_byte_planes(packer, buffer_, 0);
      } else {
        values.write_planes(packer, buffer_);
      }
    });
  }

  CONVOY_DEVICE void store_ragged(const WgmmaTile<T, N>& values, const TilePlace& place) const {
    fill_buffer(values);
    epilogue_.ragged_y.template store<sizeof(T)>(buffer_, place.counted, {place.first_channel, place.first_pixel}, N,
                                                 warp_);
  }

  CONVOY_DEVICE void store(const WgmmaTile<T, kPartPixels>& values, TileCorner corner) const {
    fill_buffer(values);
    async_proxy_fence();
    meet();
    if (warp_ != 0 || !elect_one()) return;
    if constexpr (Kind == Lean::planes) {
#pragma unroll 1
      for (int first = 0; first < N; first += kSubtilePixels) {
        const auto [n, in_plane] = s_.counted.counted_plane.divide(corner.pixel + first);
        store_box(maps_.y, shared_address(buffer_) + first * kSubtileChannels * sizeof(T), in_plane, corner.channel, n);
      }
    } else {
#pragma unroll
      for (int first = 0; first < kSubtileChannels; first += kBoxChannels) {
        store_box(maps_.y, shared_address(buffer_) + first * kPartPixels * sizeof(T), corner.channel + first,
                  corner.pixel);
      }
    }
    commit_stores();
  }

  CONVOY_DEVICE void finish_tile(TileCorner corner) {
    const int addend_stages = writes_nhwc(Kind) ? s_.addend_stages : 0;
    const int lane = fresh_lane();
#pragma unroll
    for (int first = 0; first < N; first += kPartPixels) {
      WgmmaTile<T, kPartPixels> values(warp_, lane);
      const TilePlace place = place_of({corner.channel, corner.pixel + first});
      finish(values, accumulators_ + first / 2, place, await_addend(addend_stages, first));
      await_stores();
      if constexpr (Kind != Lean::ragged) meet();
      if (first + kPartPixels == N) {
#pragma unroll 1
        for (int i = 0; i < addend_stages; ++i, state_.advance(s_.stages)) release(state_.stage);
      }
      if constexpr (Kind == Lean::lanes) {
        store_vect_c(values, place);
      } else if constexpr (Kind == Lean::ragged) {
        store_ragged(values, place);
      } else {
        store(values, {corner.channel, corner.pixel + first});
      }
    }
  }

  CONVOY_DEVICE void send_units(std::uint32_t gathered) const {
#pragma unroll
    for (int owner = 0; owner < kSplits; ++owner) {
      const std::uint32_t to = address_in_cluster(gathered + work_.rank * kUnitPartialBytes, owner);
      const std::uint32_t barrier = address_in_cluster(lean_barriers().gathered[index_].address(), owner);
#pragma unroll
      for (int quad = 0; quad < kUnitQuads; ++quad) {
        const auto bits = [&](int i) {
          return bit_cast<std::uint32_t>(accumulators_[4 * (owner * kUnitQuads + quad) + i]);
        };
        send_in_cluster(to + quad * kQuadBytes, {{bits(0), bits(1), bits(2), bits(3)}}, barrier);
      }
    }
  }

  CONVOY_DEVICE void finish_own_unit(TileCorner corner) {
    const char* const gathered = buffer_ + s_.buffer_bytes + threadIdx.x % kWarpgroupThreads * sizeof(Words<4>);
    Acc accumulators[kUnitPixels / 2] = {};
    send_units(shared_address(gathered));
    lean_barriers().gathered[index_].wait_for_other_blocks(0);
#pragma unroll
    for (int quad = 0; quad < kSplits * kUnitQuads; ++quad) {
      const Words<4> words = load_words<4>(gathered + quad * kQuadBytes);
#pragma unroll
      for (int i = 0; i < 4; ++i) accumulators[quad % kUnitQuads * 4 + i] += bit_cast<Acc>(words[i]);
    }
    const int pixel = work_.rank * kUnitPixels;
    WgmmaTile<T, kUnitPixels> values(warp_, lane_index());
    finish(values, accumulators, place_of({corner.channel, corner.pixel + pixel}),
           await_addend(s_.addend_stages, pixel));
    store(values, {corner.channel, corner.pixel + pixel});
  }

  const LeanSchedule& s_;
  LeanWork<kSplits> work_;
  const LeanMaps& maps_;
  LeanEpilogue<Functor> epilogue_;
  const EpilogueArithmetic& e_;
  int index_, warp_;
  int own_channels_, own_pixels_;  ///< Where this consumer's part of the tile starts.
  char* buffer_;
  ThreadChannels channels_;
  ChannelFactors factors_{};
  LeanStatistics<T> statistics_;
  PipelineState state_;
  int previous_ = 0;
  int k_blocks_to_lead_ = 0;
  Acc accumulators_[N / 2];
};

/// Each of the first four warps initialises some of the barriers, since the first load waits for all of this.
template <class T, int N, Lean Kind>
CONVOY_DEVICE void set_up_barriers(const LeanSchedule& s, unsigned warp) {
  LeanBarriers& barriers = lean_barriers();
  if (warp >= kWarpgroupWarps || !elect_one()) return;
  constexpr int kReleases = kEachLaneReleases<T, Kind> ? kWarpgroupThreads : kWarpgroupWarps;
#pragma unroll
  for (int stage = 0; stage < kMostLeanStages; stage += kWarpgroupWarps) {
    barriers.pipeline.initialize(stage + warp, copies_planes(Kind, s.form) ? kWarpgroupThreads + 1 : 1,
                                 s.consumers * kReleases * (may_pair(Kind, N) && s.is_paired ? 2 : 1));
  }
  if (Kind == Lean::split && warp < kMostConsumers) {
    barriers.gathered[warp].initialize(1);
    barriers.gathered[warp].arrive_expecting(splits_of(Kind, N) * kUnitPartialBytes);
  }
  Mbarrier::publish();
}

template <class T, int N, Lean Kind, class Functor>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? lean_threads(Kind) : kWarpSize, most_resident_blocks(Kind, N))
    lean_kernel([[maybe_unused]] const HeadStart head_start, [[maybe_unused]] const __grid_constant__ LeanSchedule s,
                [[maybe_unused]] const __grid_constant__ EpilogueArithmetic arithmetic,
                [[maybe_unused]] const __grid_constant__ LeanMaps maps,
                [[maybe_unused]] const __grid_constant__ ZeroPointCorrection correction,
                [[maybe_unused]] const __grid_constant__ RaggedOperands ragged,
                [[maybe_unused]] const __grid_constant__ Functor functor) {
#if CONVOY_HAS_WARPGROUPS
  const unsigned warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);  // The shuffle shows it to be uniform.
  if (warp == kWarpgroupWarps && elect_one()) {
    if (!copies_planes(Kind, s.form)) prefetch_map(maps.x);
    prefetch_map(maps.w);
    if (has_short_k_blocks(Kind, N) && s.last_mmas < kKBlockMmas) prefetch_map(maps.short_x);
    if constexpr (stores_by_tma(Kind)) prefetch_map(maps.y);
  }
  set_up_barriers<T, N, Kind>(s, warp);
  head_start.take(s.blocks);
  __syncthreads();
  // No block may send anything before the others' barriers are there.
  if (is_in_cluster<N, Kind>(s)) arrive_in_cluster_relaxed();
  if (copies_planes(Kind, s.form) && warp >= s.consumers * kWarpgroupWarps) {
    dependent_launch_wait();
    if constexpr (Kind == Lean::ragged) LeanProducer<T, N, Kind>(s, maps).copy_planes(ragged.x, warp % kWarpgroupWarps);
  } else if (warp == s.consumers * kWarpgroupWarps) {
    if (Kind != Lean::split && is_in_cluster<N, Kind>(s)) wait_for_cluster();
    dependent_launch_wait();
    if (elect_one()) LeanProducer<T, N, Kind>(s, maps).run();
    __syncwarp();
    if constexpr (Kind == Lean::split) wait_for_cluster();
  } else {
    LeanConsumer<T, N, Kind, Functor>(s, maps, {arithmetic, correction, functor, ragged.y}, warp).run();
  }
#endif
}

CONVOY_END_PER_FILE
