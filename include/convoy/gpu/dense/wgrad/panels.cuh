// How the Hopper kernels get their inputs. TMA brings panels into a ring of slots. A panel is one step's
// pixels by as many channels, in rows of 128 swizzled bytes: dy's in place, and x's as one tap sees them.
#pragma once

#include <cstdint>

#include "convoy/gpu/arch/wgmma.cuh"
#include "convoy/gpu/common/operands/tensor_maps.cuh"
#include "convoy/gpu/common/pipeline/tma_pipeline.cuh"
#include "convoy/gpu/dense/wgrad/tiling.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

inline constexpr int kPanelRowBytes = 128;
inline constexpr int kMostSlots = 12;

/// Channels, and pixels.
template <class T>
inline constexpr int kPanelSide = kPanelRowBytes / sizeof(T);

/// Where 16 bytes of a panel lie.
CONVOY_DEVICE int in_panel(int row, int vector) { return row * kPanelRowBytes + (vector ^ (row & 7)) * kFullAlignment; }

enum class PanelForm : std::uint8_t {
  matrix,   ///< A row is a pixel, and the pixels are consecutive.
  windows,  ///< A row is a pixel, or padding.
  planes,   ///< A row is a channel, from NCHW.
};

/// The panels of x, or those of dy, in a slot.
struct PanelSet {
  PanelForm form = PanelForm::matrix;
  int count = 0;
  int rows = 0;
  int first_byte = 0, pitch_bytes = 0;
  int group_channels = 0;
  MatrixDescriptor matrix{};
};

struct PanelSchedule {
  Tiling tiling;           ///< With shared panels, that of a filter with one tap in each row.
  Divisor image_steps{1};  ///< With planes, no step spans two images. Otherwise all pixels count as one image.
  int image_pixels = 0;
  PanelSet dy{}, x{};
  bool shares_panels = false;
  int slots = 0, slot_bytes = 0;
  int ring_bytes = 0;  ///< The Ring's barriers follow. The sums are staged here too.
};

struct PanelMaps {
  CUtensorMap x, dy;
};

/// Panels past the product's edge are not loaded. What their place holds reaches only sums that are dropped.
template <class T>
CONVOY_DEVICE int existing_panels(const PanelSchedule& s, const Tile& tile, bool of_x) {
  const int left = of_x ? s.tiling.columns - tile.first_column : s.tiling.rows - tile.first_row;
  return min((of_x ? s.x : s.dy).count, (left + kPanelSide<T> - 1) / kPanelSide<T>);
}

struct Ring {
  Mbarrier landed[kMostSlots], consumed[kMostSlots];
  Mbarrier prepared[kMostSlots];  ///< For FP32, whose kernel rewrites a slot before it multiplies.

  /// The whole block calls it.
  template <class T>
  static CONVOY_DEVICE Ring& open(const PanelSchedule& s, const PanelMaps& maps, const Tile& tile,
                                  int consuming_warps) {
    Ring& ring = *reinterpret_cast<Ring*>(shared_memory() + s.ring_bytes);
    const int warp = own_warp();
    const auto warps = static_cast<int>(blockDim.x / kWarpSize);
    if (elect_one()) {  // A warp initialises barriers one after another, so the warps share them out.
      if (warp == warps - 1) prefetch_map(maps.x);
      if (warp == warps - 2) prefetch_map(maps.dy);
      const int dy_panels = existing_panels<T>(s, tile, false);
#pragma unroll 1
      for (int slot = warp; slot < s.slots; slot += warps) {
        ring.landed[slot].initialize(dy_panels + existing_panels<T>(s, tile, true));
        ring.consumed[slot].initialize(consuming_warps);
        if constexpr (sizeof(T) == 4) ring.prepared[slot].initialize(dy_panels);
      }
      Mbarrier::publish();
    }
    __syncthreads();
    return ring;
  }
};

/// Asks for the same panel in every step.
template <class T>
class PanelLoader {
 public:
  CONVOY_DEVICE PanelLoader(const PanelSchedule& s, const PanelMaps& maps, const Tile& tile, bool of_x, int panel)
      : s_(s),
        map_(of_x ? maps.x : maps.dy),
        pixels_(s.tiling.pixels),
        exists_(panel < existing_panels<T>(s, tile, of_x)) {
    const PanelSet set = of_x ? s.x : s.dy;
    const int first = (of_x ? tile.first_column : tile.first_row) + panel * kPanelSide<T>;
    column_ = of_x ? s.tiling.column(first) : Column{0, first, 0, 0};
    column_.c += tile.group * set.group_channels;
    if (!of_x) {  // As windows, dy is the input of a 1x1 convolution with padding only after it.
      pixels_.row_stride = pixels_.column_stride = 1;
      pixels_.pad_top = pixels_.pad_left = 0;
    }
    form_ = set.form;
    bytes_ = set.rows * kPanelRowBytes;
    to_ = shared_address(shared_memory()) + set.first_byte + panel * set.pitch_bytes;
  }

  [[nodiscard]] CONVOY_DEVICE bool exists() const { return exists_; }

  CONVOY_DEVICE void load(int step, Ring& ring, PipelineState at) const { load_as(form_, step, ring, at); }

  /// A narrow step's products take no longer than these instructions, so the form is tested outside the loop.
  CONVOY_DEVICE void load_all(const Tile& tile, Ring& ring) const {
    const auto all_as = [&](PanelForm form) {
      PipelineState at;
#pragma unroll 1
      for (int step = tile.first_step; step < tile.first_step + tile.steps; ++step, at.advance(s_.slots)) {
        load_as(form, step, ring, at);
      }
    };
    if (form_ == PanelForm::matrix) return all_as(PanelForm::matrix);
    if (form_ == PanelForm::windows) return all_as(PanelForm::windows);
    all_as(PanelForm::planes);
  }

 private:
  CONVOY_DEVICE void load_as(PanelForm form, int step, Ring& ring, PipelineState at) const {
    const auto [image, image_step] = s_.image_steps.divide(step);
    const int pixel = image * s_.image_pixels + image_step * kPanelSide<T>;
    const PixelPlace corner = pixels_.window(pixel);
    const std::uint32_t to = to_ + at.stage * s_.slot_bytes;
    Mbarrier& landed = ring.landed[at.stage];
    ring.consumed[at.stage].wait(at.parity ^ 1);
    landed.arrive_expecting(bytes_);
    if (form == PanelForm::matrix) {
      load_box(to, map_, landed, column_.c, pixel);
    } else if (form == PanelForm::windows) {
      load_windows(to, map_, landed, column_.c, corner.column, corner.row, corner.n, column_.right, column_.down);
    } else {
      load_box(to, map_, landed, image_step * kPanelSide<T>, column_.c, 0, image);
    }
  }

  const PanelSchedule& s_;
  const CUtensorMap& map_;
  PixelIndex pixels_;
  bool exists_;
  PanelForm form_;
  Column column_;
  int bytes_;
  std::uint32_t to_;
};

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
