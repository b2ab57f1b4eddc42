// The dense filter gradient on Hopper, for FP32 as TF32 or with compensated products.
//
// For TF32, wgmma cannot transpose. So x is its first operand, which threads pick out of the panels into registers, and
// dy is the second. Each of dy's panels has a warp that transposes it in place, unless it came from planes, and that
// also splits off the low parts and adds up the bias. Two consumer warpgroups each have N rows by 64 columns of the
// tile, and one multiplies while the other reads.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/wgrad/panels.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

struct HopperFp32Tuning {
  static constexpr int kSide = kPanelSide<float>;
  static constexpr int kPanelBytes = kSide * kPanelRowBytes;
  static constexpr int kConsumerColumns = 64;
  static constexpr int kConsumingWarps = 8;
  static constexpr int kXPanels = kConsumingWarps / 4 * kConsumerColumns / kSide;
  static constexpr int kThreads = 4 * kWarpgroupThreads;
  static constexpr int kStagePitch = kConsumerColumns + 4;
};

/// dy's low parts follow x's panels.
CONVOY_DEVICE int low_parts_offset(const PanelSchedule& s) {
  return s.x.first_byte + HopperFp32Tuning::kXPanels * HopperFp32Tuning::kPanelBytes;
}

/// Each lane has one channel.
template <bool Compensated>
CONVOY_DEVICE void prepare_dy(const PanelSchedule& s, const SplitSums<float>& output, const Tile& tile, Ring& ring,
                              int index) {
  constexpr int kQuads = HopperFp32Tuning::kSide / 4;
  const int lane = lane_index();
  const bool transposes = s.dy.form != PanelForm::planes;
  const bool adds_bias = output.has_bias() && tile.first_column == 0;
  float bias = 0;
  PipelineState at;
#pragma unroll 1
  for (int step = 0; step < tile.steps; ++step, at.advance(s.slots)) {
    char* const panel = shared_memory() + at.stage * s.slot_bytes + index * HopperFp32Tuning::kPanelBytes;
    Words<4> quads[kQuads];
    ring.landed[at.stage].wait(at.parity);
    if (transposes) {
#pragma unroll
      for (int pixel = 0; pixel < 4 * kQuads; ++pixel) {
        quads[pixel / 4][pixel % 4] = load_words<1>(panel + in_panel(pixel, lane / 4) + lane % 4 * 4)[0];
      }
      __syncwarp();
#pragma unroll
      for (int i = 0; i < kQuads; ++i) store_words(panel + in_panel(lane, i), quads[i]);
    } else if (Compensated || adds_bias) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i) quads[i] = load_words<4>(panel + in_panel(lane, i));
    }
    if constexpr (Compensated) {
#pragma unroll
      for (int i = 0; i < kQuads; ++i)
        store_words(panel + low_parts_offset(s) + in_panel(lane, i), split_for_tf32(quads[i]).low);
    }
    if (adds_bias) {
#pragma unroll
      for (int pixel = 0; pixel < 4 * kQuads; ++pixel) bias += __uint_as_float(quads[pixel / 4][pixel % 4]);
    }
    async_proxy_fence();
    __syncwarp();
    if (lane == 0) ring.prepared[at.stage].arrive();
  }
  if (adds_bias) s.tiling.put_bias(output, tile, index * HopperFp32Tuning::kSide + lane, bias);
}

/// One warp of a consumer, with 16 of a panel's columns.
template <int N, bool Compensated>
class Fp32Consumer {
  using Tuning = HopperFp32Tuning;

 public:
  CONVOY_DEVICE Fp32Consumer(const PanelSchedule& s, int warp)
      : s_(s), warp_(warp), from_planes_(s.x.form == PanelForm::planes) {}

  CONVOY_DEVICE void multiply(Ring& ring, int steps) {
#pragma unroll
    for (int i = 0; i < N / 2; ++i) sums_[i] = 0;
    PipelineState at;
#pragma unroll 1
    for (int step = 0; step < steps; ++step, at.advance(s_.slots)) {
      const char* const slot = shared_memory() + at.stage * s_.slot_bytes;
      Words<4> x[kProducts];
      ring.landed[at.stage].wait(at.parity);
      read(x, slot + s_.x.first_byte + warp_ / 2 * Tuning::kPanelBytes);
      ring.prepared[at.stage].wait(at.parity);
      multiply_step(x, s_.dy.matrix.moved(matrix_address(slot)));
      if (lane_index() == 0) ring.consumed[at.stage].arrive();
    }
  }

  CONVOY_DEVICE void pass_on(const SplitSums<float>& output, const Tile& tile) {
    float* const stage = reinterpret_cast<float*>(shared_memory()) + warp_ / 4 * N * Tuning::kStagePitch;
    float* const upper =
        stage + lane_index() % 4 * 2 * Tuning::kStagePitch + warp_ / 2 % 2 * Tuning::kSide + own_channel();
    float* const lower = upper + (from_planes_ ? 8 : 1);
    sync_threads(1, Tuning::kConsumingWarps * kWarpSize);  // Every warp is done with the ring.
#pragma unroll
    for (int i = 0; i < N / 2; ++i) (i % 4 < 2 ? upper : lower)[(i / 4 * 8 + i % 2) * Tuning::kStagePitch] = sums_[i];
    sync_threads(1, Tuning::kConsumingWarps * kWarpSize);
    const int first_row = warp_ % 4 * (N / 4);
    s_.tiling.drain<Tuning::kConsumerColumns, Tuning::kStagePitch>(
        output, tile, stage + first_row * Tuning::kStagePitch, first_row, N / 4, warp_ / 4 * Tuning::kConsumerColumns);
  }

 private:
  static constexpr int kProducts = Tuning::kSide / 8;

  /// Of the panel, for a fragment's upper row. Where a panel's rows are pixels, the lower row has the next channel, and
  /// this order keeps the reads in different banks.
  [[nodiscard]] CONVOY_DEVICE int own_channel() const {
    const int g = lane_index() / 4;
    return from_planes_ ? warp_ % 2 * 16 + g : warp_ % 2 * 8 + g / 2 % 2 * 16 + g / 4 * 4 + g % 2 * 2;
  }

  CONVOY_DEVICE void read(Words<4> (&x)[kProducts], const char* panel) const {
    const int lane = lane_index();
    if (from_planes_) {
#pragma unroll
      for (int i = 0; i < kProducts; ++i)
        x[i] = load_matrices(panel + in_panel(warp_ % 2 * 16 + lane % 16, 2 * i + lane / 16));
      return;
    }
#pragma unroll
    for (int i = 0; i < 2 * kProducts; ++i) {
      const Words<2> pair =
          load_words<2>(panel + in_panel(4 * i + lane % 4, own_channel() / 4) + own_channel() % 4 * 4);
      x[i / 2][i % 2 * 2] = pair[0];
      x[i / 2][i % 2 * 2 + 1] = pair[1];
    }
  }

  /// Compensated, a step's sum starts from zero and takes the small terms first, since a tensor core truncates.
  CONVOY_DEVICE void multiply_step(const Words<4> (&x)[kProducts], MatrixDescriptor dy) {
    constexpr int kSixteenths = 2;  // Of one product's depth.
    if constexpr (Compensated) {
      Words<4> low[kProducts];
#pragma unroll
      for (int i = 0; i < kProducts; ++i) low[i] = split_for_tf32(x[i]).low;
      float step_sums[N / 2];
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < kProducts; ++i) {
        wgmma(step_sums, low[i], dy.moved(i * kSixteenths), i > 0);
        wgmma(step_sums, x[i], dy.moved(low_parts_offset(s_) / 16 + i * kSixteenths), true);
      }
#pragma unroll
      for (int i = 0; i < kProducts; ++i) wgmma(step_sums, x[i], dy.moved(i * kSixteenths), true);
      commit_wgmma();
      wait_for_wgmma<0>();
      pin_registers(step_sums);
#pragma unroll
      for (int i = 0; i < N / 2; ++i) sums_[i] += step_sums[i];
    } else {
      pin_registers(sums_);
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < kProducts; ++i) wgmma(sums_, x[i], dy.moved(i * kSixteenths), true);
      commit_wgmma();
      wait_for_wgmma<0>();
      pin_registers(sums_);
    }
  }

  const PanelSchedule& s_;
  int warp_;
  bool from_planes_;
  float sums_[N / 2];
};

/// The warpgroups are two consumers, one that prepares dy and one that asks for the panels.
template <int N, bool Compensated>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? HopperFp32Tuning::kThreads : kWarpSize, 1)
    hopper_fp32_kernel([[maybe_unused]] const __grid_constant__ PanelMaps maps,
                       [[maybe_unused]] const __grid_constant__ PanelSchedule s,
                       [[maybe_unused]] const __grid_constant__ SplitSums<float> output) {
#if CONVOY_HAS_WARPGROUPS
  constexpr int kConsumingWarps = HopperFp32Tuning::kConsumingWarps;
  constexpr bool kTradesRegisters = Compensated && N > 64;
  const int warp = own_warp();
  const Tile tile = s.tiling.own_tile();
  Ring& ring = Ring::open<float>(s, maps, tile, kConsumingWarps);
  if (warp < kConsumingWarps) {
    if constexpr (kTradesRegisters) raise_registers_to<192>();
    Fp32Consumer<N, Compensated> consumer(s, warp);
    consumer.multiply(ring, tile.steps);
    consumer.pass_on(output, tile);
  } else if (warp < kConsumingWarps + 4) {
    if constexpr (kTradesRegisters) lower_registers_to<80>();
    if (warp % 4 < existing_panels<float>(s, tile, false)) prepare_dy<Compensated>(s, output, tile, ring, warp % 4);
  } else {
    if constexpr (kTradesRegisters) lower_registers_to<48>();
    if (!elect_one()) return;
    const PanelLoader<float> dy(s, maps, tile, false, warp % 4);
    const PanelLoader<float> x(s, maps, tile, true, warp % 4);
    PipelineState at;
#pragma unroll 1
    for (int step = 0; step < tile.steps; ++step, at.advance(s.slots)) {
      if (dy.exists()) dy.load(tile.first_step + step, ring, at);
      if (x.exists()) x.load(tile.first_step + step, ring, at);
    }
  }
#endif
}

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
