// The Hopper kernel of hopper_kernel.cuh, cut down to the commonest layers: one group, a piecewise-linear
// epilogue and an aligned output of the input's type.
//
// The instruction cache is cold in each launch, and an instruction's first use costs about 8 clocks. So this kernel is
// short, and a warpgroup rehearses its epilogue on no tile while the first loads are under way. One thread feeds the
// ring, and each warpgroup sends off its own buffer. The blocks of a cluster may split a reduction: each then sends its
// sums to the block that owns their pixels, which adds them in the order of the ranks.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/cluster.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/operands/head_start.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/sm90/lean_lanes.cuh"
#include "convoy/gpu/dense/sm90/lean_producer.cuh"
#include "convoy/gpu/dense/sm90/lean_transposer.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

/// How a step's operand lies at address 0, and the sixteenths from one product to the next.
struct OperandLayout {
  MatrixDescriptor first;
  std::uint32_t step;
};

CONVOY_HOST_DEVICE constexpr OperandLayout operand_layout(bool is_transposed) {
  if (is_transposed) return {transposed_matrix_descriptor(kStageChannels), 2 * kStageChannels};
  return {matrix_descriptor(kStepBytes), 2};
}

/// One warpgroup that multiplies.
template <class T, int N, Lean Kind>
class LeanConsumer {
 public:
  CONVOY_DEVICE LeanConsumer(const LeanSchedule& s, const LeanMaps& maps, const BoundEpilogue& epilogue, unsigned warp)
      : s_(s),
        work_(s),
        maps_(maps),
        e_(epilogue),
        index_(static_cast<int>(warp / kWarpgroupWarps)),
        warp_(static_cast<int>(warp % kWarpgroupWarps)),
        own_channels_(s.shares_pixels ? index_ * kStageChannels : 0),
        own_pixels_(s.shares_pixels ? 0 : index_ * N),
        buffer_(shared_memory() + s.room_start + index_ * s.room_bytes) {}

  CONVOY_DEVICE void run() {
    TileCorner corner{};
    for (int next = work_.first_tile;; next += s_.blocks) {
      const bool is_real = next != work_.first_tile;
      multiply(is_real ? work_.steps : 0, corner.channel);
      if constexpr (Kind == Lean::split) {
        finish_own_unit(corner, is_real);
      } else {
        finish_tile(corner, is_real);
      }
      if (next >= s_.tiles) break;
      corner = s_.corner_of(next);
      corner = {corner.channel + own_channels_, corner.pixel + own_pixels_};
      if (!is_real) join();
    }
    await_stores();
  }

 private:
  using Sum = Accumulator<T>;
  static constexpr int kSplits = splits_of(Kind, N);
  static constexpr int kPartPixels = N / parts_of(Kind, N, sizeof(T));
  static constexpr int kBoxChannels = box_channels(sizeof(T));
  static constexpr int kRowBytes = kBoxChannels * sizeof(T);
  static constexpr int kUnitQuads = kUnitPixels / 2 / 4;
  static constexpr int kQuadBytes = kUnitSumsBytes / kUnitQuads;

  CONVOY_DEVICE void meet() const { sync_threads(kConsumerBarrier + index_, kWarpgroupThreads); }

  /// Where its own pixels start in a slot of the ring.
  [[nodiscard]] CONVOY_DEVICE char* own_slot(int slot) const {
    return shared_memory() + sizeof(LeanBarriers) + slot * s_.slot_bytes + own_pixels_ * kStepBytes;
  }

  CONVOY_DEVICE void release(int slot) const {
    if (lane_index() == 0) lean_barriers().consumed[slot].arrive();
  }

  CONVOY_DEVICE void await_stores() const {
    if (Kind != Lean::lanes && warp_ == 0 && elect_one()) wait_until_stores_have_read<0>();
  }

  /// Between the rehearsal and the first tile.
  CONVOY_DEVICE void join() {
    if constexpr (Kind == Lean::split) {
      wait_for_cluster();
    } else if (s_.lead > 0) {
      if (index_ == 0) steps_to_lead_ = s_.lead;
      if (index_ == 1) meet_at(kLeadIsTaken, kMostConsumers * kWarpgroupThreads);
    }
    dependent_launch_wait();
  }

  CONVOY_DEVICE void multiply(int steps, int first_channel) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) sums_[i] = 0;
    pin_registers(sums_);
    if (steps > 0) channels_.load(e_, first_channel, warp_, lane_index());
    if constexpr (std::is_integral_v<T>) {
      s_.x_is_unsigned ? multiply_by<std::uint8_t>(steps) : multiply_by<T>(steps);
    } else if constexpr (sizeof(T) == 4) {
      multiply_by<T>(steps);
    } else if (Kind == Lean::planes && s_.form == InputForm::planes) {
      if constexpr (Kind == Lean::planes) {
        s_.transposes_filter ? multiply_by<BothTransposed<T>>(steps) : multiply_by<Transposed<T>>(steps);
      }
    } else {
      s_.transposes_filter ? multiply_by<FirstTransposed<T>>(steps) : multiply_by<T>(steps);
    }
    factors_ = channels_.factors(e_);
    wait_for_wgmma<0>();
    pin_registers(sums_);
    if (steps > 0) release(previous_);
  }

  template <class Operands>
  CONVOY_DEVICE void multiply_by(int steps) {
    constexpr bool kTransposesBoth = std::is_same_v<Operands, BothTransposed<T>>;
    constexpr OperandLayout kFilter = operand_layout(kTransposesBoth || std::is_same_v<Operands, FirstTransposed<T>>);
    const bool has_lanes = Kind == Lean::lanes && s_.form == InputForm::planes;
    const OperandLayout input = has_lanes ? OperandLayout{matrix_descriptor(kProductBytes), N * kProductBytes / 16}
                                          : operand_layout(kTransposesBoth || std::is_same_v<Operands, Transposed<T>>);
    const std::uint32_t start = matrix_address(shared_memory());
    const MatrixDescriptor filters = kFilter.first.moved(start + (s_.filter_start + own_channels_ * kStepBytes) / 16U);
    const MatrixDescriptor pixels = input.first.moved(start + (sizeof(LeanBarriers) + own_pixels_ * kStepBytes) / 16U);
#pragma unroll 1
    for (int step = 0; step < steps; ++step) {
      const std::uint32_t filter = (s_.keeps_filter ? step : ring_.stage) * s_.tile_channels * (kStepBytes / 16);
      const std::uint32_t slot = ring_.stage * s_.tile_pixels * (kStepBytes / 16);
      lean_barriers().landed[ring_.stage].wait(ring_.parity);
      if (transposes_bytes(Kind, s_.form, sizeof(T))) transpose_slot();
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < kStepProducts; ++i) {
        wgmma<Operands>(sums_, filters.moved(filter + i * kFilter.step), pixels.moved(slot + i * input.step));
      }
      commit_wgmma();
      if (Kind != Lean::split && --steps_to_lead_ == 0) arrive_at(kLeadIsTaken, kMostConsumers * kWarpgroupThreads);
      steps_to_lead_ = max(steps_to_lead_, 0);
      wait_for_wgmma<1>();  // This step stays in flight, and the one before it is done with its slot.
      if (step > 0) release(previous_);
      previous_ = ring_.stage;
      ring_.advance(s_.slots);
    }
  }

  CONVOY_DEVICE void transpose_slot() const {
    ByteTransposer<N> bytes(own_slot(ring_.stage), warp_);
    bytes.load();
    meet();
    bytes.store();
    async_proxy_fence();
    meet();
  }

  /// Waits for every slot of the addend, since one may be released only after it has landed. Returns where a buffer
  /// would start that had this warp's box of it, from `pixel` on.
  [[nodiscard]] CONVOY_DEVICE const char* await_addend(int steps, int pixel) const {
    const int box = sizeof(T) == 4 ? warp_ / 2 : 0;
    const char* own = buffer_;
    PipelineState at = ring_;
#pragma unroll 1
    for (int i = 0; i < steps; ++i, at.advance(s_.slots)) {
      lean_barriers().landed[at.stage].wait(at.parity);
      if ((i - box) * kBoxChannels != own_channels_) continue;
      own = own_slot(at.stage) + (pixel - box * kPartPixels) * kRowBytes;
    }
    return own;
  }

  CONVOY_DEVICE void store_lanes(const TileValues<T, N>& values, TileCorner corner, bool is_real) const {
    const LaneBuffer<N> buffer(buffer_, warp_);
    with_own_packer<T>(e_.y, s_.finishing,
                       [&](const auto& packer) { buffer.fill(values, packer, s_.form == InputForm::planes); });
    meet();
    buffer.drain(e_, s_, corner, is_real ? s_.images : 0);
  }

  CONVOY_DEVICE void store(const TileValues<T, kPartPixels>& values, TileCorner corner, bool is_real) const {
    with_own_packer<T>(e_.y, s_.finishing, [&](const auto& packer) {
      if constexpr (Kind != Lean::planes) {
        values.write(packer, buffer_);
      } else if constexpr (sizeof(T) == 1) {
        values.write_byte_planes(packer, buffer_, 0);
      } else {
        values.write_planes(packer, buffer_);
      }
    });
    async_proxy_fence();
    meet();
    if (!is_real || warp_ != 0 || !elect_one()) return;
    if constexpr (Kind == Lean::planes) {
#pragma unroll 1
      for (int first = 0; first < N; first += kStagePixels) {
        const auto [n, in_plane] = s_.counted_plane.divide(corner.pixel + first);
        store_box(maps_.y, shared_address(buffer_) + first * kStageChannels * sizeof(T), in_plane, corner.channel, n);
      }
    } else {
#pragma unroll
      for (int first = 0; first < kStageChannels; first += kBoxChannels) {
        store_box(maps_.y, shared_address(buffer_) + first * kPartPixels * sizeof(T), corner.channel + first,
                  corner.pixel);
      }
    }
    commit_stores();
  }

  CONVOY_DEVICE void finish_tile(TileCorner corner, bool is_real) {
    const int addend_steps = writes_nhwc(Kind) && is_real ? s_.addend_steps : 0;
#pragma unroll
    for (int first = 0; first < N; first += kPartPixels) {
      TileValues<T, kPartPixels> values(warp_, lane_index());
      values.scale(sums_ + first / 2, factors_);
      values.template finish<writes_nhwc(Kind)>(e_, s_.finishing, await_addend(addend_steps, first));
      await_stores();
      meet();
      if (first + kPartPixels == N) {
#pragma unroll 1
        for (int i = 0; i < addend_steps; ++i, ring_.advance(s_.slots)) release(ring_.stage);
      }
      if constexpr (Kind == Lean::lanes) {
        store_lanes(values, corner, is_real);
      } else {
        store(values, {corner.channel, corner.pixel + first}, is_real);
      }
    }
  }

  CONVOY_DEVICE void send_units(std::uint32_t gathered) const {
#pragma unroll
    for (int owner = 0; owner < kSplits; ++owner) {
      const std::uint32_t to = address_in_cluster(gathered + work_.rank * kUnitSumsBytes, owner);
      const std::uint32_t barrier = address_in_cluster(lean_barriers().gathered[index_].address(), owner);
#pragma unroll
      for (int quad = 0; quad < kUnitQuads; ++quad) {
        const auto bits = [&](int i) { return bit_cast<std::uint32_t>(sums_[4 * (owner * kUnitQuads + quad) + i]); };
        send_in_cluster(to + quad * kQuadBytes, {{bits(0), bits(1), bits(2), bits(3)}}, barrier);
      }
    }
  }

  CONVOY_DEVICE void finish_own_unit(TileCorner corner, bool is_real) {
    const char* const gathered = buffer_ + s_.buffer_bytes + threadIdx.x % kWarpgroupThreads * sizeof(Words<4>);
    Sum sums[kUnitPixels / 2] = {};
    if (is_real) {
      send_units(shared_address(gathered));
      lean_barriers().gathered[index_].wait(0);
#pragma unroll
      for (int quad = 0; quad < kSplits * kUnitQuads; ++quad) {
        const Words<4> words = load_words<4>(gathered + quad * kQuadBytes);
#pragma unroll
        for (int i = 0; i < 4; ++i) sums[quad % kUnitQuads * 4 + i] += bit_cast<Sum>(words[i]);
      }
    }
    const int pixel = is_real ? work_.rank * kUnitPixels : 0;
    TileValues<T, kUnitPixels> values(warp_, lane_index());
    values.scale(sums, factors_);
    values.finish(e_, s_.finishing, await_addend(is_real ? s_.addend_steps : 0, pixel));
    __syncwarp();  // The rehearsal's addend is the buffer.
    store(values, {corner.channel, corner.pixel + pixel}, is_real);
  }

  const LeanSchedule& s_;
  LeanWork<kSplits> work_;
  const LeanMaps& maps_;
  const BoundEpilogue& e_;
  int index_, warp_;
  int own_channels_, own_pixels_;  ///< Where its share starts in the tile.
  char* buffer_;
  ThreadChannels channels_;
  ChannelFactors factors_{};
  PipelineState ring_;
  int previous_ = 0;
  int steps_to_lead_ = 0;
  Sum sums_[N / 2];
};

/// Each of the first four warps takes a share, since the first load waits for all of this.
template <int N, Lean Kind>
CONVOY_DEVICE void set_up_barriers(const LeanSchedule& s, unsigned warp) {
  LeanBarriers& barriers = lean_barriers();
  if (warp >= kWarpgroupWarps || !elect_one()) return;
#pragma unroll
  for (int slot = 0; slot < kMostLeanSlots; slot += kWarpgroupWarps) {
    barriers.landed[slot + warp].initialize(1);
    barriers.consumed[slot + warp].initialize(s.consumers * kWarpgroupWarps);
  }
  if (Kind == Lean::split && warp < kMostConsumers) {
    barriers.gathered[warp].initialize(1);
    barriers.gathered[warp].arrive_expecting(splits_of(Kind, N) * kUnitSumsBytes);
  }
  Mbarrier::publish();
}

template <class T, int N, Lean Kind>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? kLeanThreads : kWarpSize, 1)
    lean_kernel([[maybe_unused]] const HeadStart head_start, [[maybe_unused]] const __grid_constant__ LeanSchedule s,
                [[maybe_unused]] const __grid_constant__ PixelIndex pixels,
                [[maybe_unused]] const __grid_constant__ BoundEpilogue epilogue,
                [[maybe_unused]] const __grid_constant__ LeanMaps maps) {
#if CONVOY_HAS_WARPGROUPS
  const unsigned warp = __shfl_sync(kAllLanes, threadIdx.x / kWarpSize, 0);  // Known to be uniform.
  if (warp == kWarpgroupWarps && elect_one()) {
    prefetch_map(maps.x);
    prefetch_map(maps.w);
    if constexpr (Kind != Lean::lanes) prefetch_map(maps.y);
  }
  set_up_barriers<N, Kind>(s, warp);
  head_start.take();
  __syncthreads();
  if constexpr (Kind == Lean::split)
    arrive_in_cluster_relaxed();  // No block may send before the others' barriers are there.
  if (warp == s.consumers * kWarpgroupWarps) {
    dependent_launch_wait();
    if (elect_one()) LeanProducer<T, N, Kind>(s, maps, pixels).run();
    __syncwarp();
    if constexpr (Kind == Lean::split) wait_for_cluster();
  } else {
    LeanConsumer<T, N, Kind>(s, maps, epilogue, warp).run();
  }
#endif
}

}  // namespace convoy::detail::CONVOY_GPU::dense
