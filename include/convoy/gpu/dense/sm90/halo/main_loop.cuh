// The halo kernel's main loop, for one consumer.
#pragma once

#include <cstdint>

#include "convoy/gpu/dense/sm90/halo/schedule.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

inline constexpr int kHaloAccumulators = 2 * kPartValues;

template <class T>
class HaloMainLoop {
 public:
  using Acc = Accumulator<T>;

  CONVOY_DEVICE HaloMainLoop(const HaloSchedule& s, int consumer) : s_(s), consumer_(consumer) {}

  [[nodiscard]] CONVOY_DEVICE char* next_stage() const {
    return shared_memory() + s_.pixel_stage_start(consumer_, pixel_state_.stage);
  }

  CONVOY_DEVICE void await_next_stage() const { pixel_pipeline().wait_until_full(pixel_state_); }

  /// Adds the products of a tile's next loads, of which there is at least one, and waits for them.
  template <int Shape = 0>
  CONVOY_DEVICE void multiply(Acc (&accumulators)[kHaloAccumulators], const HaloTile& tile, int loads) {
    if constexpr (Shape + 1 < kHaloShapeCount) {
      if (s_.shape != Shape) return multiply<Shape + 1>(accumulators, tile, loads);
    }
    constexpr int kChannels = kShapeChannels<Shape>, kTiles = kShapeMmaTiles<Shape>;
    regroup<kChannels, kTiles>(accumulators);
    multiply_in<kChannels, kTiles>(accumulators, tile, loads);
    regroup<kChannels, kTiles>(accumulators);
  }

 private:
  static constexpr int kNone = -1;

  struct MmaOperands {
    MatrixDescriptor pixels, filter;
  };

  [[nodiscard]] CONVOY_DEVICE TmaPipeline<kMostPixelStages>& pixel_pipeline() const {
    return halo_header().pixels[consumer_];
  }

  template <int N>
  static CONVOY_DEVICE auto& of_tile(Acc (&accumulators)[kHaloAccumulators], int mma_tile) {
    return reinterpret_cast<Acc(&)[N / 2]>(accumulators[mma_tile * kFragmentValues << tile_bits_of(N)]);
  }

  /// ptxas serialises all MMAs if one's registers start within another's. Adding a zero that it cannot see gives the
  /// narrow tiles registers of their own.
  template <int N, int MmaTiles>
  static CONVOY_DEVICE void regroup([[maybe_unused]] Acc (&accumulators)[kHaloAccumulators]) {
    if constexpr (!Traits<T>::kIsFp8 && tile_bits_of(N) < tile_bits_of(kMostHaloChannels)) {
#pragma unroll
      for (int i = 0; i < N / 2 * MmaTiles; ++i) accumulators[i] += static_cast<Acc>(blockIdx.y);
    }
  }

  /// The stages that the MMAs in flight are reading for the last time.
  struct Used {
    int pixels = kNone, filter = kNone;
  };

  CONVOY_DEVICE void release(const Used& used) const {
    if (used.pixels != kNone) pixel_pipeline().release(used.pixels);
    if (used.filter != kNone) halo_header().filter.release(used.filter);
  }

  template <int N, int MmaTiles>
  CONVOY_DEVICE void multiply_in(Acc (&accumulators)[kHaloAccumulators], const HaloTile& tile, int loads) {
    const MatrixDescriptor stages =
        s_.pixel_matrix.moved(matrix_address(shared_memory()) + consumer_ * s_.pixel_stages * s_.pixel_step +
                              s_.first_shift(tile) * s_.row_step);
    const int row_loads = min(s_.period, tile.columns.count);
    Used used;
#pragma unroll 1
    do {
      await_next_stage();
      multiply_taps<N, MmaTiles>(accumulators, stages.moved(pixel_state_.stage * s_.pixel_step), tile.columns.count,
                                 k_block_ + 1 < s_.k_blocks.value() ? s_.k_block_mmas : s_.last_mmas, used);
      used.pixels = pixel_state_.stage;
      pixel_state_.advance(s_.pixel_stages);
      first_tap_ = first_tap_ + 1 < row_loads ? first_tap_ + 1 : 0;
      if (first_tap_ == 0) k_block_ = k_block_ + 1 < s_.k_blocks.value() ? k_block_ + 1 : 0;
    } while (--loads > 0);
    wait_for_wgmma<0>();
#pragma unroll
    for (int m = 0; m < MmaTiles; ++m) pin_registers(of_tile<N>(accumulators, m));
    release(used);
  }

  /// One tap's MMAs stay in flight while the next one's are issued, so each stage is released a tap late. Their count
  /// is made a constant, because a branch takes longer than a narrow MMA.
  template <int N, int MmaTiles, int Mmas = kKBlockMmas>
  CONVOY_DEVICE void multiply_taps(Acc (&accumulators)[kHaloAccumulators], MatrixDescriptor pixels, int taps, int mmas,
                                   Used& used) {
    if constexpr (Mmas > 1) {
      if (mmas != Mmas) return multiply_taps<N, MmaTiles, Mmas - 1>(accumulators, pixels, taps, mmas, used);
    }
    const MatrixDescriptor filters = s_.filter_matrix.moved(matrix_address(shared_memory()));
    if constexpr (Traits<T>::kIsFp8 && Mmas == 1) {
      if (taps == kRowTaps && s_.period == 1)
        return add_row_of_taps<N, MmaTiles>(accumulators, {pixels, filters}, used);
    }
    int tap = first_tap_;
#pragma unroll 1
    do {
      if (!s_.keeps_filter()) halo_header().filter.wait_until_full(filter_state_);
      const MatrixDescriptor filter = filters.moved(filter_state_.stage * s_.filter_step);
      if constexpr (Traits<T>::kIsFp8) {
        release(used);
        add_short_sums<N, MmaTiles, Mmas>(accumulators, [&](int mma) { return in_k_block({pixels, filter}, mma); });
      } else {
        begin_wgmma();
#pragma unroll
        for (int i = 0; i < Mmas * MmaTiles; ++i)
          issue<T>(of_tile<N>(accumulators, i % MmaTiles), in_k_block({pixels, filter}, i / MmaTiles), i % MmaTiles);
        commit_wgmma();
        wait_for_wgmma<1>();
        release(used);
      }
      used = {kNone, s_.keeps_filter() ? kNone : filter_state_.stage};
      filter_state_.advance(s_.filter_stages);
      pixels = pixels.moved(s_.shift_step * s_.row_step);
    } while ((tap += s_.period) < taps);
  }

  static CONVOY_DEVICE MmaOperands in_k_block(const MmaOperands& first, int mma) {
    return {first.pixels.moved(mma * kMmaBytes / 16), first.filter.moved(mma * kMmaBytes / 16)};
  }

  template <class Operands, int Count>
  CONVOY_DEVICE void issue(Acc (&sums)[Count], const MmaOperands& at, int mma_tile) const {
    wgmma<Operands>(sums, at.pixels.moved(mma_tile * kMmaRows * s_.row_step), at.filter);
  }

  /// Where a tap has only one MMA, several taps share a short sum.
  template <int N, int MmaTiles>
  CONVOY_DEVICE void add_row_of_taps(Acc (&accumulators)[kHaloAccumulators], const MmaOperands& first, Used& used) {
    release(used);
    used = {};
    const auto state_of = [&](int tap) {
      const bool laps = filter_state_.stage + tap >= s_.filter_stages;
      return PipelineState{filter_state_.stage + tap - (laps ? s_.filter_stages : 0),
                           filter_state_.parity ^ (laps ? 1 : 0)};
    };
#pragma unroll 1
    for (int tap = 0; tap < kRowTaps && !s_.keeps_filter(); ++tap) halo_header().filter.wait_until_full(state_of(tap));
    add_short_sums<N, MmaTiles, kRowTaps>(accumulators, [&](int tap) {
      return MmaOperands{first.pixels.moved(tap * s_.shift_step * s_.row_step),
                         first.filter.moved(state_of(tap).stage * s_.filter_step)};
    });
#pragma unroll 1
    for (int tap = 0; tap < kRowTaps; ++tap, filter_state_.advance(s_.filter_stages))
      release({kNone, s_.keeps_filter() ? kNone : filter_state_.stage});
  }

  /// The tensor cores keep only 14 bits of a sum of FP8 products. So each k-block is summed apart and then added in
  /// FP32, while they work for the other consumer.
  template <int N, int MmaTiles, int Mmas, class OperandsOf>
  CONVOY_DEVICE void add_short_sums(Acc (&accumulators)[kHaloAccumulators], OperandsOf operands_of) const {
    constexpr int kAtOnce = MmaTiles * N <= kMostHaloChannels ? MmaTiles : kMostHaloChannels / N;
#pragma unroll
    for (int first = 0; first < MmaTiles; first += kAtOnce) {
      float sums[kAtOnce][N / 2];
      begin_wgmma();
#pragma unroll
      for (int m = 0; m < kAtOnce; ++m) issue<Replacing<T>>(sums[m], operands_of(0), first + m);
#pragma unroll
      for (int i = kAtOnce; i < Mmas * kAtOnce; ++i)
        issue<T>(sums[i % kAtOnce], operands_of(i / kAtOnce), first + i % kAtOnce);
      commit_wgmma();
      wait_for_wgmma<0>();
#pragma unroll
      for (int m = 0; m < kAtOnce; ++m) {
        pin_registers(sums[m]);
        change_each(of_tile<N>(accumulators, first + m), [&](float total, int i) { return total + sums[m][i]; });
        pin_registers(of_tile<N>(accumulators, first + m));
      }
    }
  }

  const HaloSchedule& s_;
  int consumer_;
  PipelineState pixel_state_, filter_state_;
  int first_tap_ = 0, k_block_ = 0;  ///< Of the next load. Both come back to 0 at the end of a tile.
};

CONVOY_END_PER_FILE
