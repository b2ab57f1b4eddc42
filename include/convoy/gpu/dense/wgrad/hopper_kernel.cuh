// The dense filter gradient on Hopper, for 16-bit types.
//
// wgmma reads the panels where they land, whether their rows are pixels or channels, so nothing is transposed. One or
// two consumer warpgroups each have 64 rows by N columns of the block's tile. Each panel of a slot has a warp that asks
// for it, so the steps land in order and the first one early.
#pragma once

#include <cstdint>
#include <type_traits>

#include "convoy/gpu/arch/matrix_io.cuh"
#include "convoy/gpu/arch/named_barriers.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/wgrad/panels.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

inline constexpr int kHopperThreads = 2 * kWarpgroupThreads + 8 * kWarpSize;

/// One warp's sums of dy over the pixels, for its 16 rows. They are added while the tensor cores work.
template <class T>
class BiasSums {
 public:
  template <bool FromPlanes>
  CONVOY_DEVICE void add(const char* panel, int warp) {
    const int lane = lane_index();
#pragma unroll
    for (int i = 0; i < kPanelSide<T> / 16; ++i) {
      const Words<4> words =
          FromPlanes ? load_matrices(panel + in_panel(16 * warp + lane / 16 * 8 + lane % 8, 2 * i + lane / 8 % 2))
                     : load_matrices_transposed(panel + in_panel(16 * i + lane % 16, 2 * warp + lane / 16));
#pragma unroll
      for (int j = 0; j < 8; ++j) sums_[j / 4] += to_float(element_of<T>(words, j));
    }
  }

  CONVOY_DEVICE void put(const SplitSums<T>& output, const Tiling& t, const Tile& tile, int first_row) {
#pragma unroll
    for (float& sum : sums_) {
      sum += __shfl_xor_sync(kAllLanes, sum, 1);
      sum += __shfl_xor_sync(kAllLanes, sum, 2);
    }
    const int which = lane_index() % 4;
    if (which < 2) t.put_bias(output, tile, first_row + lane_index() / 4 + 8 * which, which == 0 ? sums_[0] : sums_[1]);
  }

 private:
  float sums_[2] = {};
};

/// One warp of a consumer.
template <class T, int N>
class Consumer {
 public:
  static constexpr int kStagePitch = N + 8;  ///< Keeps a fragment's rows in different banks.

  CONVOY_DEVICE Consumer(const PanelSchedule& s, const SplitSums<T>& output, const Tile& tile, int warp)
      : s_(s),
        output_(output),
        tile_(tile),
        warp_(warp),
        dy_panel_(warp / 4 % s.dy.count),
        x_panel_(warp / 4 / s.dy.count * (s.shares_panels ? 1 : N / kSide)),
        adds_bias_(output.has_bias() && tile.first_column + x_panel_ == 0) {}

  CONVOY_DEVICE void run(Ring& ring, int warps) {
    if (s_.x.form == PanelForm::planes) {
      multiply<T>(ring);
    } else if (s_.dy.form == PanelForm::planes) {
      multiply<Transposed<T>>(ring);
    } else {
      multiply<BothTransposed<T>>(ring);
    }
    sync_threads(1, warps * kWarpSize);  // Every warp is done with the ring.
    pass_on();
  }

 private:
  static constexpr int kSide = kPanelSide<T>;

  template <class Operands>
  CONVOY_DEVICE void multiply(Ring& ring) {
    constexpr int kDepth = 16;
    constexpr bool kHasDyPlanes = !std::is_same_v<Operands, BothTransposed<T>>;
    constexpr int kDyPixelBytes = kHasDyPlanes ? sizeof(T) : kPanelRowBytes;
    constexpr int kXPixelBytes = std::is_same_v<Operands, T> ? sizeof(T) : kPanelRowBytes;
    const char* const dy_panel = shared_memory() + dy_panel_ * s_.dy.pitch_bytes;
    const MatrixDescriptor dy = s_.dy.matrix.moved(matrix_address(dy_panel));
    const MatrixDescriptor x =
        s_.x.matrix.moved(matrix_address(shared_memory() + s_.x.first_byte + x_panel_ * s_.x.pitch_bytes));
#pragma unroll
    for (int i = 0; i < N / 2; ++i) sums_[i] = 0;
    pin_registers(sums_);
    PipelineState at;
    int previous = 0;
    __builtin_assume(tile_.steps > 0);
#pragma unroll 1
    for (int step = 0; step < tile_.steps; ++step, at.advance(s_.slots)) {
      const auto slot = static_cast<std::uint32_t>(at.stage * s_.slot_bytes);
      ring.landed[at.stage].wait(at.parity);
      begin_wgmma();
#pragma unroll
      for (int pixel = 0; pixel < kSide; pixel += kDepth) {
        wgmma<Operands>(sums_, dy.moved(slot / 16 + pixel * kDyPixelBytes / 16),
                        x.moved(slot / 16 + pixel * kXPixelBytes / 16));
      }
      commit_wgmma();
      wait_for_wgmma<1>();  // This step stays in flight, and the one before it is done with its slot.
      if (step > 0 && lane_index() == 0) ring.consumed[previous].arrive();
      if (adds_bias_) bias_.template add<kHasDyPlanes>(dy_panel + slot, warp_ % 4);
      previous = at.stage;
    }
    wait_for_wgmma<0>();
    pin_registers(sums_);
  }

  CONVOY_DEVICE void pass_on() {
    float* const stage = reinterpret_cast<float*>(shared_memory()) + warp_ * 16 * kStagePitch;
    float* const own = stage + lane_index() / 4 * kStagePitch + lane_index() % 4 * 2;
#pragma unroll
    for (int i = 0; i < N / 2; i += 2) {
      *reinterpret_cast<float2*>(own + i % 4 * 4 * kStagePitch + i / 4 * 8) = {sums_[i], sums_[i + 1]};
    }
    __syncwarp();
    const int first_row = dy_panel_ * kSide + warp_ % 4 * 16;
#pragma unroll 1
    for (int i = 0; i < N / kSide; ++i) {
      const int tap = s_.shares_panels ? i : 0;
      s_.tiling.drain<kSide, kStagePitch>(output_, tile_, stage + i * kSide, first_row, 16,
                                          (x_panel_ + i - tap) * kSide, s_.shares_panels ? N / kSide : 1, tap);
    }
    if (adds_bias_) bias_.put(output_, s_.tiling, tile_, first_row);
  }

  const PanelSchedule& s_;
  const SplitSums<T>& output_;
  const Tile& tile_;
  int warp_, dy_panel_, x_panel_;
  bool adds_bias_;
  BiasSums<T> bias_;
  float sums_[N / 2];
};

template <class T, int N>
__global__ void __launch_bounds__(CONVOY_HAS_WARPGROUPS ? kHopperThreads : kWarpSize, 1)
    hopper_kernel([[maybe_unused]] const __grid_constant__ PanelMaps maps,
                  [[maybe_unused]] const __grid_constant__ PanelSchedule s,
                  [[maybe_unused]] const __grid_constant__ SplitSums<T> output) {
#if CONVOY_HAS_WARPGROUPS
  const int warp = own_warp();
  const int consuming_warps = static_cast<int>(blockDim.x / kWarpSize) - s.dy.count - s.x.count;
  const Tile tile = s.tiling.own_tile();
  Ring& ring = Ring::open<T>(s, maps, tile, consuming_warps);
  if (warp < consuming_warps) {
    Consumer<T, N>(s, output, tile, warp).run(ring, consuming_warps);
  } else if (elect_one()) {
    const int panel = warp - consuming_warps;
    const bool of_x = panel >= s.dy.count;
    const PanelLoader<T> loader(s, maps, tile, of_x, of_x ? panel - s.dy.count : panel);
    if (loader.exists()) loader.load_all(tile, ring);
  }
#endif
}

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
