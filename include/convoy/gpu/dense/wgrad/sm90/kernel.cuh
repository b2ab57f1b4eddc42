// The dense filter gradient on Hopper, for 16-bit types. wgmma reads the panels where they land, whether their rows are
// pixels or channels, so nothing is transposed.
//
//   Consumers      1 or 2 warpgroups, each with 64 rows by N columns of the tile.
//   Producers      a warp for each panel of a stage, so that the k-blocks land in order and the first one early.
//   Barriers       full: one arrival from each producer, and its bytes. empty: one from each consumer warp.
//                  Named barrier 1: the consumers are done with the stages.
//   Shared memory  the stages, each with dy's panels and then x's, which in the end stage the accumulators; the
//   barriers.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/reduce/second_level.cuh"
#include "convoy/gpu/dense/wgrad/sm90/panels.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad)

/// One warp of a consumer.
template <class T, int N>
class Consumer {
 public:
  static constexpr int kStagingPitch = N + 8;  ///< Keeps a fragment's rows in different banks.

  CONVOY_DEVICE Consumer(const PanelSchedule& s, const GradientOutput<T>& output, const Tile& tile, int warp)
      : s_(s),
        output_(output),
        tile_(tile),
        warp_(warp),
        dy_panel_(warp / 4 % s.dy.count),
        x_panel_(warp / 4 / s.dy.count * (s.shares_panels ? 1 : N / kSide)),
        adds_bias_(output.has_bias() && tile.first_column + x_panel_ == 0) {}

  CONVOY_DEVICE void multiply(PanelPipeline& pipeline) {
    SecondLevel<N / 2 + 2> second_level;
    AccumulationRuns runs(tile_.k_blocks, s_.tiling.split_k.run);
    int first = 0;
    do {
      const int k_blocks = runs.end() - first;
      first = runs.end();
      if (s_.x.form == PanelForm::planes) {
        multiply_run<T>(pipeline, k_blocks);
      } else if (s_.dy.form == PanelForm::planes) {
        multiply_run<Transposed<T>>(pipeline, k_blocks);
      } else {
        multiply_run<BothTransposed<T>>(pipeline, k_blocks);
      }
    } while (runs.flush(second_level, accumulators_, bias_));
  }

  CONVOY_DEVICE void store() {
    const int lane = lane_index();
    float* const staged = reinterpret_cast<float*>(shared_memory()) + warp_ * 16 * kStagingPitch;
    float* const own = staged + lane / 4 * kStagingPitch + lane % 4 * 2;
#pragma unroll
    for (int i = 0; i < N / 2; i += 2) {
      *reinterpret_cast<float2*>(own + i % 4 * 4 * kStagingPitch + i / 4 * 8) = {accumulators_[i],
                                                                                 accumulators_[i + 1]};
    }
    __syncwarp();
    const int first_row = dy_panel_ * kSide + warp_ % 4 * 16;
#pragma unroll 1
    for (int i = 0; i < N / kSide; ++i) {
      const int tap = s_.shares_panels ? i : 0;
      s_.tiling.put<kSide, kStagingPitch>(output_, tile_, staged + i * kSide, first_row, 16,
                                          (x_panel_ + i - tap) * kSide, s_.shares_panels ? N / kSide : 1, tap);
    }
    if (!adds_bias_) return;
#pragma unroll
    for (float& sum : bias_) {
      sum += __shfl_xor_sync(kAllLanes, sum, 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 2);
    }
    const int row = first_row + lane / 4 + 8 * (lane % 4);
    if (lane % 4 < 2) s_.tiling.put_bias(output_, tile_, row, lane % 4 == 0 ? bias_[0] : bias_[1]);
  }

 private:
  static constexpr int kSide = kPanelSide<T>;

  template <class Operands>
  CONVOY_DEVICE void multiply_run(PanelPipeline& pipeline, int k_blocks) {
    constexpr bool kHasDyPlanes = !std::is_same_v<Operands, BothTransposed<T>>;
    constexpr int kDyPixelBytes = kHasDyPlanes ? sizeof(T) : kPanelRowBytes;
    constexpr int kXPixelBytes = std::is_same_v<Operands, T> ? sizeof(T) : kPanelRowBytes;
    const char* const dy_panel = shared_memory() + dy_panel_ * s_.dy.pitch_bytes;
    const MatrixDescriptor dy = s_.dy.matrix.moved(matrix_address(dy_panel));
    const MatrixDescriptor x =
        s_.x.matrix.moved(matrix_address(shared_memory() + s_.x.first_byte + x_panel_ * s_.x.pitch_bytes));
    pin_registers(accumulators_);
    int previous = 0;
    __builtin_assume(k_blocks > 0);
#pragma unroll 1
    for (int k_block = 0; k_block < k_blocks; ++k_block, at_.advance(s_.stages)) {
      const auto stage = static_cast<std::uint32_t>(at_.stage * s_.stage_bytes);
      pipeline.wait_until_full(at_);
      begin_wgmma();
#pragma unroll
      for (int pixel = 0; pixel < kSide; pixel += Traits<T>::kMmaDepth) {
        wgmma<Operands>(accumulators_, dy.moved(stage / 16 + pixel * kDyPixelBytes / 16),
                        x.moved(stage / 16 + pixel * kXPixelBytes / 16));
      }
      commit_wgmma();
      wait_for_wgmma<1>();  // This k-block stays in flight, and the one before it is done with its stage.
      if (k_block > 0) pipeline.release(previous);
      if (adds_bias_) add_to_bias<kHasDyPlanes>(dy_panel + stage);
      previous = at_.stage;
    }
    wait_for_wgmma<0>();
    pin_registers(accumulators_);
    pipeline.release(previous);
  }

  /// Sums dy over the pixels, for the warp's 16 rows, while the tensor cores work.
  template <bool FromPlanes>
  CONVOY_DEVICE void add_to_bias(const char* panel) {
    const int lane = lane_index();
    const int warp = warp_ % 4;
#pragma unroll
    for (int i = 0; i < kSide / 16; ++i) {
      const Words<4> words =
          FromPlanes ? load_matrices(panel + in_panel(16 * warp + lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2))
                     : load_matrices_transposed(panel + in_panel(16 * i + lane % 16, 2 * warp + lane / 16));
#pragma unroll
      for (int j = 0; j < 8; ++j) bias_[j / 4] += to_float(element_of<T>(words, j));
    }
  }

  const PanelSchedule& s_;
  const GradientOutput<T>& output_;
  const Tile& tile_;
  int warp_, dy_panel_, x_panel_;
  bool adds_bias_;
  PipelineState at_;
  float bias_[2] = {};
  float accumulators_[N / 2] = {};
};

template <class T, int N>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? kHopperThreads : kWarpSize, 1)
    hopper_kernel([[maybe_unused]] const __grid_constant__ PanelMaps maps,
                  [[maybe_unused]] const __grid_constant__ PanelSchedule s,
                  [[maybe_unused]] const __grid_constant__ GradientOutput<T> output) {
#if CONVOY_HAS_WARPGROUPS
  const int warp = warp_index();
  const int consumer_warps = block_threads() / kWarpSize - s.dy.count - s.x.count;
  const Tile tile = s.tiling.own_tile();
  PanelPipeline& pipeline = PanelPipeline::open<T>(s, maps, tile, consumer_warps);
  if (warp < consumer_warps) {
    Consumer<T, N> consumer(s, output, tile, warp);
    consumer.multiply(pipeline);
    sync_threads(1, consumer_warps * kWarpSize);
    consumer.store();
  } else if (elect_one()) {
    const int panel = warp - consumer_warps;
    const bool of_x = panel >= s.dy.count;
    const PanelLoader<T> loader(s, maps, tile, of_x, of_x ? panel - s.dy.count : panel);
    // A narrow k-block's MMAs take no longer than these instructions, so the form is tested outside the loop.
    const auto load_all = [&](PanelForm form) {
      PipelineState at;
#pragma unroll 1
      for (int i = 0; i < tile.k_blocks; ++i, at.advance(s.stages))
        loader.load(form, tile.first_k_block + i, pipeline, at);
    };
    if (!loader.exists()) return;
    if (loader.form() == PanelForm::matrix) return load_all(PanelForm::matrix);
    if (loader.form() == PanelForm::windows) return load_all(PanelForm::windows);
    load_all(PanelForm::planes);
  }
#endif
}

CONVOY_END_PER_FILE
