// The Hopper kernel's main loop: one warpgroup's products for a tile, step by step round the ring.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/sm90/hopper_converter.cuh"

namespace convoy::detail::CONVOY_GPU::dense {

template <class T, int N, Feed F>
class HopperProducts {
 public:
  using Sums = Accumulator<T>[N / 2];

  CONVOY_DEVICE HopperProducts(const HopperWork& work, HopperShared& shared, int consumer)
      : work_(work), s_(work.s), shared_(shared), consumer_(consumer) {}

  /// Before the first tile.
  CONVOY_DEVICE void give_lead() const {
    if (F == Feed::direct && consumer_ == 1 && s_.lead > 0) meet_at(kLeadIsTaken, kConsumersThreads);
  }

  /// Leaves the last products in flight, for the caller to do other work before finish().
  CONVOY_DEVICE void start(Sums& sums, TileSteps tile) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) sums[i] = 0;
    __builtin_assume(tile.steps > 0);
    if constexpr (F == Feed::compensated) {
      multiply_compensated(sums, tile);
    } else if constexpr (std::is_integral_v<T>) {
      s_.x_is_unsigned ? multiply_by<std::uint8_t>(sums, tile) : multiply_by<T>(sums, tile);
    } else if constexpr (sizeof(T) == 2) {
      if constexpr (N % kStagePixels == 0) {
        if (s_.form == InputForm::planes) {
          return s_.transposes_filter ? multiply_by<BothTransposed<T>>(sums, tile)
                                      : multiply_by<Transposed<T>>(sums, tile);
        }
      }
      s_.transposes_filter ? multiply_by<FirstTransposed<T>>(sums, tile) : multiply_by<T>(sums, tile);
    } else {
      multiply_by<T>(sums, tile);
    }
  }

  CONVOY_DEVICE void finish([[maybe_unused]] Sums& sums) const {
    if constexpr (F != Feed::compensated) {
      wait_for_wgmma<0>();
      pin_registers(sums);
      release(previous_);
    }
  }

 private:
  static constexpr int kConsumersThreads = kMostConsumers * kWarpgroupThreads;

  CONVOY_DEVICE void wait_for_slot() const {
    (F == Feed::direct ? shared_.landed : shared_.converted)[ring_.stage].wait(ring_.parity);
  }

  CONVOY_DEVICE void release(int slot) const {
    if (threadIdx.x % kWarpSize == 0) shared_.consumed[slot].arrive();
  }

  template <class Operands>
  CONVOY_DEVICE void multiply_by(Sums& sums, TileSteps tile) {
    const bool has_patches = F == Feed::direct && is_wide(N) && s_.form == InputForm::patches;
    // A small product takes no longer than a dozen scalar instructions, so its descriptors are all but ready.
    const std::uint32_t ring = matrix_address(shared_memory());
    MatrixDescriptor filter[kStepProducts];
    MatrixDescriptor pixels[kStepProducts];
#pragma unroll
    for (int i = 0; i < kStepProducts; ++i) {
      filter[i] = s_.filter[i].moved(ring + consumer_ * s_.next_filter);
      pixels[i] = s_.pixels[i].moved(ring + consumer_ * s_.next_pixels);
    }
    const int last_products = (tile.pieces & (s_.step_pieces - 1)) * (kStepProducts >> s_.step_bits);
    const int short_step = last_products != 0 ? (tile.pieces >> s_.step_bits) - work_.first_step : -1;
    pin_registers(sums);
#pragma unroll 1
    for (int step = 0; step < tile.steps; ++step) {
      const std::uint32_t slot = ring_.stage * (static_cast<std::uint32_t>(s_.slot_bytes) / 16);
      const std::uint32_t filter_slot = s_.filter_offset(step, ring_.stage) / 16;
      if (F == Feed::direct && step == short_step) {
        // Pieces past the end are not loaded, and zeros take their place: a branch round a product would serialise all.
#pragma unroll
        for (int i = 1; i < kStepProducts; ++i) {
          if (i < last_products) continue;
          filter[i] = {matrix_address(&shared_.zeros) - filter_slot, 0};
          pixels[i] = {matrix_address(&shared_.zeros) - slot, 0};
        }
      }
      std::uint32_t starts[kStepProducts];
#pragma unroll
      for (int i = 0; i < kStepProducts; ++i) {
        starts[i] = slot + (has_patches ? s_.patch_offsets[step * kStepProducts + i] : 0);
      }
      wait_for_slot();
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < kStepProducts; ++i) {
        wgmma<Operands>(sums, filter[i].moved(filter_slot), pixels[i].moved(starts[i]));
      }
      commit_wgmma();
      if (F == Feed::direct && steps_to_lead_ > 0) {
        if (--steps_to_lead_ == 0) arrive_at(kLeadIsTaken, kConsumersThreads);
      }
      wait_for_wgmma<1>();  // This step stays in flight, and the one before it is done with its slot.
      if (step > 0 && !has_patches) release(previous_);
      previous_ = ring_.stage;
      if (!has_patches || step + 1 == tile.steps) ring_.advance(s_.slots);
    }
  }

  /// As in compensated_mma.cuh. The filter is split in registers. While one warpgroup adds a step's short sums to its
  /// long ones, the other has the tensor cores.
  CONVOY_DEVICE void multiply_compensated(Sums& sums, TileSteps tile) {
    const auto member = static_cast<int>(threadIdx.x % kWarpgroupThreads);
    const int row = member / kWarpSize * 16 + member % 16;
    const MatrixDescriptor rows = s_.pixels[0].moved(matrix_address(shared_memory()) + consumer_ * s_.next_pixels);
    Sums step_sums = {};
#pragma unroll 1
    for (int step = 0; step < tile.steps; ++step) {
      const char* const own_filter =
          shared_memory() + s_.filter_start + s_.filter_offset(step, ring_.stage) + consumer_ * s_.next_filter * 16;
      const MatrixDescriptor highs = rows.moved(ring_.stage * s_.slot_bytes / 16U);
      const MatrixDescriptor lows = rows.moved((s_.lows_start + low_slot_ * s_.slot_bytes) / 16U);
      wait_for_slot();
      SplitWords<4> filter[kStepProducts];
#pragma unroll
      for (int i = 0; i < kStepProducts; ++i) {
        filter[i] = split_for_tf32(load_matrices(own_filter + swizzled_chunk(row, 2 * i + member / 16 % 2)));
      }
      pin_registers(step_sums);
      begin_wgmma();
      // The small products come first, where the truncation of their sums does no harm.
#pragma unroll
      for (int i = 0; i < kStepProducts; ++i) {
        wgmma(step_sums, filter[i].low, highs.moved(2 * i), i > 0);
        wgmma(step_sums, filter[i].high, lows.moved(2 * i), true);
      }
#pragma unroll
      for (int i = 0; i < kStepProducts; ++i) wgmma(step_sums, filter[i].high, highs.moved(2 * i), true);
      commit_wgmma();
      wait_for_wgmma<0>();
      pin_registers(step_sums);
      release(ring_.stage);
      ring_.advance(s_.slots);
      low_slot_ ^= 1;
#pragma unroll
      for (int i = 0; i < N / 2; ++i) sums[i] += step_sums[i];
    }
  }

  const HopperWork& work_;
  const HopperSchedule& s_;
  HopperShared& shared_;
  int consumer_;
  PipelineState ring_;
  int steps_to_lead_ = consumer_ == 0 ? s_.lead : 0;
  int previous_ = 0;
  int low_slot_ = 0;
};

}  // namespace convoy::detail::CONVOY_GPU::dense
