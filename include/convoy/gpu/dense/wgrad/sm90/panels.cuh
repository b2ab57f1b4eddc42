// How the Hopper kernels get their operands. TMA brings panels into the stages of a pipeline. A panel is one k-block's
// pixels by as many channels, in rows of 128 swizzled bytes: dy's pixels in order, or x's as one tap sees them.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/tma.cuh"
#include "convoy/gpu/arch/wgmma.cuh"
#include "convoy/gpu/common/operands/tensor_maps.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/wgrad/tiling.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad)

inline constexpr int kHopperThreads = 4 * kWarpgroupThreads;
inline constexpr int kPanelRowBytes = 128;
inline constexpr int kMostStages = 12;

/// A panel's channels, and its pixels.
template <class T>
inline constexpr int kPanelSide = kPanelRowBytes / Traits<T>::kBytes;

/// Where 16 bytes of a panel lie.
CONVOY_DEVICE int in_panel(int row, int vector) { return row * kPanelRowBytes + (vector ^ (row & 7)) * kFullAlignment; }

enum class PanelForm : std::uint8_t {
  matrix,   ///< A row is a pixel, and the pixels are consecutive.
  windows,  ///< A row is a pixel, or padding.
  planes,   ///< A row is a channel, from NCHW.
};

/// The panels of x, or those of dy, in a stage.
struct PanelSet {
  PanelForm form = PanelForm::matrix;
  int count = 0, rows = 0;
  int first_byte = 0, pitch_bytes = 0;
  int group_channels = 0;  ///< With their padding.
  MatrixDescriptor matrix{};
};

struct PanelSchedule {
  Tiling tiling;              ///< With shared panels, that of a filter with one tap in each row.
  Divisor image_k_blocks{1};  ///< With planes, no k-block spans two images. Otherwise all pixels count as one image.
  int image_pixels = 0;
  PanelSet dy{}, x{};
  bool shares_panels = false;
  int stages = 0, stage_bytes = 0;
  int pipeline_offset = 0;  ///< The PanelPipeline follows the stages.
  FrameIndex frames{};      // NOLINT(readability-redundant-member-init): it lets an initialiser leave this out
  Divisor frame_reach{1};   ///< What Column::down counts for one frame of the filter.
  int depth_dilation = 0;
};

struct PanelMaps {
  CUtensorMap x, dy;
};

/// Panels past the product's edge are not loaded. What their place holds reaches only accumulators that are dropped.
template <class T>
CONVOY_DEVICE int existing_panels(const PanelSchedule& s, const Tile& tile, bool of_x) {
  const int left = of_x ? s.tiling.columns - tile.first_column : s.tiling.rows - tile.first_row;
  return min((of_x ? s.x : s.dy).count, (left + kPanelSide<T> - 1) / kPanelSide<T>);
}

struct PanelPipeline : TmaPipeline<kMostStages> {
  Mbarrier prepared_barriers[kMostStages];  ///< For FP32, whose kernel rewrites dy's panels before it multiplies.

  /// The whole block calls it.
  template <class T>
  static CONVOY_DEVICE PanelPipeline& open(const PanelSchedule& s, const PanelMaps& maps, const Tile& tile,
                                           int consumer_warps) {
    auto& pipeline = *reinterpret_cast<PanelPipeline*>(shared_memory() + s.pipeline_offset);
    const int warp = warp_index();
    const int warps = block_threads() / kWarpSize;
    if (elect_one()) {
      if (warp == warps - 1) prefetch_map(maps.x);
      if (warp == warps - 2) prefetch_map(maps.dy);
      const int dy_panels = existing_panels<T>(s, tile, false);
#pragma unroll 1
      for (int stage = warp; stage < s.stages; stage += warps) {
        pipeline.initialize(stage, dy_panels + existing_panels<T>(s, tile, true), consumer_warps);
        if constexpr (Traits<T>::kIsFp32) pipeline.prepared_barriers[stage].initialize(dy_panels);
      }
      Mbarrier::publish();
    }
    __syncthreads();
    return pipeline;
  }
};

/// Loads the same panel in every k-block.
template <class T>
class PanelLoader {
 public:
  CONVOY_DEVICE PanelLoader(const PanelSchedule& s, const PanelMaps& maps, const Tile& tile, bool of_x, int panel)
      : s_(s),
        map_(of_x ? maps.x : maps.dy),
        pixels_(s.tiling.pixels),
        frames_(s.frames),
        exists_(panel < existing_panels<T>(s, tile, of_x)) {
    const PanelSet set = of_x ? s.x : s.dy;
    const int first = (of_x ? tile.first_column : tile.first_row) + panel * kPanelSide<T>;
    const Column column = of_x ? s.tiling.column(first) : Column{0, first, 0, 0};
    const auto [t, down] = s.frame_reach.divide(column.down);
    channel_ = column.c + tile.group * set.group_channels;
    tap_ = {column.right, down, t * s.depth_dilation};
    if (!of_x) {  // As windows, dy is the input of a 1x1 convolution with padding only after it, and its frames are
                  // images.
      pixels_.row_stride = pixels_.column_stride = 1;
      pixels_.pad_top = pixels_.pad_left = 0;
      frames_.rank = 2;
    }
    form_ = set.form;
    bytes_ = set.rows * kPanelRowBytes;
    to_ = shared_address(shared_memory()) + set.first_byte + panel * set.pitch_bytes;
  }

  [[nodiscard]] CONVOY_DEVICE bool exists() const { return exists_; }
  [[nodiscard]] CONVOY_DEVICE PanelForm form() const { return form_; }

  /// `form` is form(), which a caller can make a constant by testing it outside its loop.
  CONVOY_DEVICE void load(PanelForm form, int k_block, PanelPipeline& pipeline, PipelineState at) const {
    const auto [image, in_image] = s_.image_k_blocks.divide(k_block);
    const int pixel = image * s_.image_pixels + in_image * kPanelSide<T>;
    const PixelPlace corner = pixels_.window(pixel);
    const std::uint32_t to = to_ + at.stage * s_.stage_bytes;
    const Mbarrier& full = pipeline.acquire(at, bytes_);
    if (form == PanelForm::matrix) {
      load_box(to, map_, full, channel_, pixel);
    } else if (form == PanelForm::windows) {
      load_tap(to, map_, full, channel_, corner, tap_, frames_);
    } else {
      load_box(to, map_, full, in_image * kPanelSide<T>, channel_, image);
    }
  }

 private:
  const PanelSchedule& s_;
  const CUtensorMap& map_;
  PixelIndex pixels_;
  FrameIndex frames_;
  bool exists_;
  PanelForm form_;
  TapOffset tap_;
  int channel_, bytes_;
  std::uint32_t to_;
};

CONVOY_END_PER_FILE
