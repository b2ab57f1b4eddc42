// The dense filter gradient on Hopper, for FP32 as TF32 or with compensated products. For TF32, wgmma cannot transpose.
// So x is its first operand, which threads pick out of the panels into registers, and dy is the second.
//
//   Consumers      warpgroups 0 and 1, each with N rows by 64 columns of the tile. One multiplies while the other
//   reads. Preparers      warpgroup 2, a warp for each of dy's panels. It transposes the panel in place unless that
//   came from
//                  planes, splits off the low parts and adds up the bias.
//   Producers      warpgroup 3. Each warp loads one panel of dy and one of x.
//   Barriers       full: one arrival for each panel, and its bytes. prepared: one from each preparer. empty: one from
//                  each consumer warp. Named barrier 1: the consumers, around the staging of their accumulators.
//   Shared memory  the stages, each with dy's panels, x's, and dy's low parts; the barriers.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/operands/compensated_mma.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/dense/wgrad/sm90/panels.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad::fp32)

inline constexpr int kSide = kPanelSide<float>;
inline constexpr int kPanelBytes = kSide * kPanelRowBytes;
inline constexpr int kMmas = kSide / Traits<float>::kMmaDepth;  ///< For one k-block, or three times as many.
inline constexpr int kConsumerColumns = 64;
inline constexpr int kConsumerWarps = 8;
inline constexpr int kXPanels = kConsumerWarps / 4 * kConsumerColumns / kSide;
inline constexpr int kStagingPitch = kConsumerColumns + 4;

CONVOY_DEVICE int low_parts_offset(const PanelSchedule& s) { return s.x.first_byte + kXPanels * kPanelBytes; }

/// Each lane has one channel of the panel.
template <bool Compensated>
CONVOY_DEVICE void prepare_dy(const PanelSchedule& s, const GradientOutput<float>& output, const Tile& tile,
                              PanelPipeline& pipeline, int index) {
  constexpr int kQuads = kSide / 4;
  const int lane = lane_index();
  const bool adds_bias = output.has_bias() && tile.first_column == 0;
  double bias = 0;
  PipelineState at;
#pragma unroll 1
  for (int k_block = 0; k_block < tile.k_blocks; ++k_block, at.advance(s.stages)) {
    char* const panel = shared_memory() + at.stage * s.stage_bytes + index * kPanelBytes;
    Words<4> quads[kQuads];
    pipeline.wait_until_full(at);
    if (s.dy.form != PanelForm::planes) {
#pragma unroll
      for (int pixel = 0; pixel < kSide; ++pixel) {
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
      char* const lows = panel + low_parts_offset(s);
#pragma unroll
      for (int i = 0; i < kQuads; ++i) store_words(lows + in_panel(lane, i), split_b(quads[i]).low);
    }
    if (adds_bias) {
      float sum = 0;
#pragma unroll
      for (int pixel = 0; pixel < kSide; ++pixel) sum += __uint_as_float(quads[pixel / 4][pixel % 4]);
      bias += sum;
    }
    async_proxy_fence();
    __syncwarp();
    if (lane == 0) pipeline.prepared_barriers[at.stage].arrive();
  }
  if (adds_bias) s.tiling.put_bias(output, tile, index * kSide + lane, static_cast<float>(bias));
}

/// One warp of a consumer, with 16 of a panel's columns.
template <int N, bool Compensated>
class Consumer {
 public:
  CONVOY_DEVICE Consumer(const PanelSchedule& s, int warp)
      : s_(s), warp_(warp), from_planes_(s.x.form == PanelForm::planes) {}

  CONVOY_DEVICE void multiply(PanelPipeline& pipeline, int k_blocks) {
    SecondLevel<N / 2> second_level;
    AccumulationRuns runs(k_blocks, s_.tiling.split_k.run);
    PipelineState at;
    int k_block = 0;
    do {
#pragma unroll 1
      for (; k_block < runs.end(); ++k_block, at.advance(s_.stages)) {
        const char* const stage = shared_memory() + at.stage * s_.stage_bytes;
        Words<4> x[kMmas];
        pipeline.wait_until_full(at);
        read(x, stage + s_.x.first_byte + warp_ / 2 * kPanelBytes);
        pipeline.prepared_barriers[at.stage].wait(at.parity);
        multiply_k_block(x, s_.dy.matrix.moved(matrix_address(stage)));
        pipeline.release(at.stage);
      }
    } while (runs.flush(second_level, accumulators_));
  }

  CONVOY_DEVICE void store(const GradientOutput<float>& output, const Tile& tile) {
    float* const staged = reinterpret_cast<float*>(shared_memory()) + warp_ / 4 * N * kStagingPitch;
    float* const upper = staged + lane_index() % 4 * 2 * kStagingPitch + warp_ / 2 % 2 * kSide + own_channel();
    float* const lower = upper + (from_planes_ ? 8 : 1);
    sync_threads(1, kConsumerWarps * kWarpSize);
#pragma unroll
    for (int i = 0; i < N / 2; ++i) (i % 4 < 2 ? upper : lower)[(i / 4 * 8 + i % 2) * kStagingPitch] = accumulators_[i];
    sync_threads(1, kConsumerWarps * kWarpSize);
    const int first_row = warp_ % 4 * (N / 4);
    s_.tiling.put<kConsumerColumns, kStagingPitch>(output, tile, staged + first_row * kStagingPitch, first_row, N / 4,
                                                   warp_ / 4 * kConsumerColumns);
  }

 private:
  /// The panel's channel for a fragment's upper row. Where a panel's rows are pixels, the lower row has the next
  /// channel, and this order keeps the reads in different banks.
  [[nodiscard]] CONVOY_DEVICE int own_channel() const {
    const int g = lane_index() / 4;
    return from_planes_ ? warp_ % 2 * 16 + g : warp_ % 2 * 8 + g / 2 % 2 * 16 + g / 4 * 4 + g % 2 * 2;
  }

  CONVOY_DEVICE void read(Words<4> (&x)[kMmas], const char* panel) const {
    const int lane = lane_index();
    if (from_planes_) {
#pragma unroll
      for (int i = 0; i < kMmas; ++i)
        x[i] = load_matrices(panel + in_panel(warp_ % 2 * 16 + lane % 16, 2 * i + lane / 16));
      return;
    }
#pragma unroll
    for (int i = 0; i < 2 * kMmas; ++i) {
      const Words<2> pair =
          load_words<2>(panel + in_panel(4 * i + lane % 4, own_channel() / 4) + own_channel() % 4 * 4);
      x[i / 2][i % 2 * 2] = pair[0];
      x[i / 2][i % 2 * 2 + 1] = pair[1];
    }
  }

  /// Compensated, a k-block's sum starts from zero and takes the small terms first, since a tensor core truncates.
  CONVOY_DEVICE void multiply_k_block(const Words<4> (&x)[kMmas], MatrixDescriptor dy) {
    constexpr int kDepth = kMmaBytes / 16;  // A descriptor counts in units of 16 bytes.
    if constexpr (Compensated) {
      Words<4> low[kMmas];
#pragma unroll
      for (int i = 0; i < kMmas; ++i) low[i] = split_a(x[i]).low;
      float sums[N / 2];
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < kMmas; ++i) {
        wgmma(sums, low[i], dy.moved(i * kDepth), i > 0);
        wgmma(sums, x[i], dy.moved(low_parts_offset(s_) / 16 + i * kDepth), true);
      }
#pragma unroll
      for (int i = 0; i < kMmas; ++i) wgmma(sums, x[i], dy.moved(i * kDepth), true);
      commit_wgmma();
      wait_for_wgmma<0>();
      pin_registers(sums);
#pragma unroll
      for (int i = 0; i < N / 2; ++i) accumulators_[i] += sums[i];
    } else {
      pin_registers(accumulators_);
      begin_wgmma();
#pragma unroll
      for (int i = 0; i < kMmas; ++i) wgmma(accumulators_, x[i], dy.moved(i * kDepth), true);
      commit_wgmma();
      wait_for_wgmma<0>();
      pin_registers(accumulators_);
    }
  }

  const PanelSchedule& s_;
  int warp_;
  bool from_planes_;
  float accumulators_[N / 2] = {};
};

template <int N, bool Compensated>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? kHopperThreads : kWarpSize, 1)
    hopper_kernel([[maybe_unused]] const __grid_constant__ PanelMaps maps,
                  [[maybe_unused]] const __grid_constant__ PanelSchedule s,
                  [[maybe_unused]] const __grid_constant__ GradientOutput<float> output) {
#if CONVOY_HAS_WARPGROUPS
  constexpr bool kTradesRegisters = Compensated && N > 64;
  const int warp = warp_index();
  const Tile tile = s.tiling.own_tile();
  PanelPipeline& pipeline = PanelPipeline::open<float>(s, maps, tile, kConsumerWarps);
  if (warp < kConsumerWarps) {
    if constexpr (kTradesRegisters) raise_registers_to<192>();
    Consumer<N, Compensated> consumer(s, warp);
    consumer.multiply(pipeline, tile.k_blocks);
    consumer.store(output, tile);
  } else if (warp < kConsumerWarps + 4) {
    if constexpr (kTradesRegisters) lower_registers_to<80>();
    if (warp % 4 < existing_panels<float>(s, tile, false)) prepare_dy<Compensated>(s, output, tile, pipeline, warp % 4);
  } else {
    if constexpr (kTradesRegisters) lower_registers_to<48>();
    if (!elect_one()) return;
    const PanelLoader<float> dy(s, maps, tile, false, warp % 4);
    const PanelLoader<float> x(s, maps, tile, true, warp % 4);
    PipelineState at;
#pragma unroll 1
    for (int i = 0; i < tile.k_blocks; ++i, at.advance(s.stages)) {
      if (dy.exists()) dy.load(dy.form(), tile.first_k_block + i, pipeline, at);
      if (x.exists()) x.load(x.form(), tile.first_k_block + i, pipeline, at);
    }
  }
#endif
}

CONVOY_END_PER_FILE
