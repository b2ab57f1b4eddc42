// The host's side of panels.cuh: the form of each input's panels, the ring and the tensor maps.
#pragma once

#include <algorithm>
#include <cstdint>

#include "convoy/gpu/dense/wgrad/inputs.cuh"
#include "convoy/gpu/dense/wgrad/panels.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

/// The three taps in a filter's row see the same pixels of x, shifted. With a stride of 1 they can share one panel that
/// is a few pixels longer. Each row of dy then gets zeros at its end, to be as long as x's.
inline constexpr int kSharingTaps = 3;

/// Such zeros, and those that fill a plane's last step, meet real values of x. So a NaN could reach a tap that never
/// sees it.
inline bool may_pad_dy(const Request& request) { return allows(request.options.math, Math::standard); }

inline bool is_pointwise(const Geometry& g) {
  return g.r * g.s * g.rows.stride * g.columns.stride == 1 && g.p == g.h && g.q == g.w;
}

template <class T>
class CONVOY_LOCAL PanelPlan {
 public:
  static Status check(const Request& request) {
    if (!request.device.has_wgmma) return unsupported("this GPU, as compiled for, has no warpgroup products");
    if (has_mappable_windows(geometry_of(request.problem))) return {};
    return unsupported("TMA takes strides up to 8, and padding and filters up to 128 pixels");
  }

  static InputNeeds needs(const Request& request) {
    const Problem& problem = request.problem;
    const bool x_fits = is_pointwise(geometry_of(problem)) && has_planes(problem.x);
    if (!has_planes(problem.y) || !(x_fits || may_pad_dy(request))) return {};
    return {x_fits ? Needs::nothing : Needs::vectors, Needs::nothing};
  }

  static bool may_share_panels(const Request& request) {
    constexpr int kMostDilation = 16;
    const Geometry g = geometry_of(request.problem);
    const Geometry whole = with_whole_rows(g);
    return g.s == kSharingTaps && g.columns.stride == 1 && g.columns.dilation <= kMostDilation && may_pad_dy(request) &&
           needs(request).dy != Needs::nothing && has_mappable_windows(whole) &&
           whole.n * whole.p * whole.q <= (1 << 30);
  }

  /// Each slot ends with `spare_panels` for the kernel's own use.
  PanelPlan(const Request& request, const Inputs<T>& inputs, int dy_panels, int x_panels, bool shares_panels,
            int spare_panels = 0)
      : g_(shares_panels ? with_whole_rows(geometry_of(request.problem)) : geometry_of(request.problem)),
        shape_{dy_panels * kSide, x_panels * kSide, kSide, kSide, needs(request).dy == Needs::nothing},
        s_{Tiling(g_, shape_)} {
    const auto shift = static_cast<int>(shares_panels ? g_.columns.dilation : 0);
    s_.image_steps = Divisor(s_.tiling.steps / (shape_.keeps_to_images ? g_.n : 1));
    s_.image_pixels = static_cast<int>(g_.p * g_.q);
    s_.shares_panels = shares_panels;

    PanelForm dy_form = shares_panels ? PanelForm::windows : PanelForm::matrix;
    PanelForm x_form = is_pointwise(g_) && inputs.x.is_evenly_spaced() ? dy_form : PanelForm::windows;
    if (shape_.keeps_to_images) dy_form = PanelForm::planes;
    if (needs(request).x == Needs::nothing) x_form = PanelForm::planes;
    s_.dy = set_of(dy_form, dy_panels, 0, 0, inputs.dy);
    s_.x = set_of(x_form, x_panels, shift, dy_panels * s_.dy.pitch_bytes, inputs.x);
    s_.slot_bytes = s_.x.first_byte + x_panels * s_.x.pitch_bytes + spare_panels * s_.dy.pitch_bytes;
    s_.slots =
        std::min(static_cast<int>(request.device.shared_memory_per_block - sizeof(Ring) - overhang()) / s_.slot_bytes,
                 kMostSlots);
  }

  [[nodiscard]] std::int64_t tiles() const { return shape_.tiles(g_); }
  [[nodiscard]] std::int64_t steps() const { return shape_.steps(g_); }
  [[nodiscard]] double operations() const { return shape_.operations(g_) * (s_.shares_panels ? kSharingTaps : 1); }
  [[nodiscard]] int panels() const { return s_.dy.count + s_.x.count; }

  /// A multiprocessor's clocks to copy one step, fitted on an H200.
  [[nodiscard]] double copy_clocks() const {
    constexpr double kPerWholeRow = 1.7;
    constexpr double kPerWindowRow = 2.0;
    constexpr double kPerShortWindowRow = 3.8;
    constexpr double kPerRowAcrossLines = 2.6;
    const auto of = [&](const PanelSet& set) {
      double row = kPerWholeRow;
      if (set.form == PanelForm::windows) row = set.group_channels < kSide ? kPerShortWindowRow : kPerWindowRow;
      if (set.form == PanelForm::planes && s_.image_pixels % kSide != 0) row = kPerRowAcrossLines;
      return row * set.count * set.rows;
    };
    return of(s_.dy) + of(s_.x);
  }

  template <class Function>
  Status launch(Function kernel, int threads, int stage_bytes, bool rounds_to_tf32, const Call& call,
                const InputPixels& pixels, const SplitSums<T>& sums) const {
    Geometry dy = g_;  // As windows, dy is the input of a 1x1 convolution whose padding is the added zeros.
    dy.h = g_.p;
    dy.w = call.problem.y.shape.w();
    dy.r = dy.s = 1;
    dy.rows = dy.columns = ConvAxis{};
    dy.columns.pad_after = g_.q - dy.w;
    PanelMaps maps{};
    CONVOY_TRY(map(maps.x, s_.x, call.problem.x, pixels.x, g_, rounds_to_tf32));
    CONVOY_TRY(map(maps.dy, s_.dy, call.problem.y, pixels.dy, dy, rounds_to_tf32));
    PanelSchedule s = s_;
    s.tiling.split(sums.split().parts());
    s.slots = std::min(s.slots, ceil_div(s.tiling.steps, sums.split().parts()));
    s.ring_bytes = std::max(s.slots * s.slot_bytes + overhang(), stage_bytes);
    return launch_kernel(kernel, {s.tiling.grid(), threads, s.ring_bytes + sizeof(Ring)}, call.stream, maps, s, sums);
  }

 private:
  static constexpr int kSide = kPanelSide<T>;

  /// Never touched. compute-sanitizer takes the three taps of a shared panel to lie one after another, and would report
  /// a read past the last slot.
  [[nodiscard]] int overhang() const { return s_.shares_panels ? (kSharingTaps - 1) * 16 * kPanelRowBytes : 0; }

  /// Whether TMA can read its planes, and they fill half of their steps at least.
  static bool has_planes(const TensorDesc& a) {
    const auto is_mappable = [&](int axis) {
      const std::int64_t stride = a.strides[axis];
      return a.shape[axis] == 1 ||
             (stride > 0 && stride % Input<T>::kVectorChannels == 0 && stride < kLongestMappedStride);
    };
    const std::int64_t plane = a.shape.h() * a.shape.w();
    return a.lanes == 1 && a.alignment >= kFullAlignment && is_mappable(0) && is_mappable(1) && a.strides.w() == 1 &&
           (a.shape.h() == 1 || a.strides.h() == a.shape.w()) && 2 * plane >= kSide;
  }

  /// For shared panels: one tap in each row of the filter, and an output for each column of x and of its padding. What
  /// a shifted tap reads past the end of a row is the next row's padding, so one side's is enough.
  static Geometry with_whole_rows(Geometry g) {
    g.q = std::max(g.q, g.w + std::max(g.columns.pad_before, g.columns.pad_after));
    g.columns.pad_after = g.q - g.w - g.columns.pad_before;
    g.s = 1;
    return g;
  }

  /// With a `shift`, the next 64 channels of a product are the same panel, that many pixels on.
  static PanelSet set_of(PanelForm form, int count, int shift, int first_byte, const Input<T>& input) {
    const int rows = kSide + (kSharingTaps - 1) * shift;
    const bool is_transposed = form != PanelForm::planes && sizeof(T) == 2;
    return {
        form,
        count,
        rows,
        first_byte,
        round_up(rows, 8) * kPanelRowBytes,  // The swizzle repeats after eight rows.
        input.group_channels(),
        is_transposed ? transposed_matrix_descriptor(shift > 0 ? shift : kSide) : matrix_descriptor(kPanelRowBytes)};
  }

  static Status map(CUtensorMap& map, const PanelSet& set, const TensorDesc& given, const Pixels& a, const Geometry& g,
                    bool rounds) {
    const auto u = [](std::int64_t value) { return static_cast<cuuint64_t>(value); };
    const cuuint64_t channels = u(g.groups * a.group_channels);
    if (set.form == PanelForm::planes) {
      const cuuint64_t plane = given.shape.c() > 1 ? u(given.strides.c()) * sizeof(T) : kFullAlignment;
      return map_boxes<4>(
          map, {a.data, sizeof(T), rounds, {u(g.p * g.q), channels, 1, u(g.n)}, {plane, u(a.image), u(a.image)}},
          {kSide, kSide, 1, 1});
    }
    // A pixel's next 128 bytes are often another block's, and fetching them here too would slow both.
    constexpr CUtensorMapL2promotion kFetch = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    if (set.form == PanelForm::matrix) {
      MappedArray<2> matrix{a.data, sizeof(T), rounds, {channels, u(g.n * g.p * g.q)}, {u(a.pitch)}};
      matrix.fetch = kFetch;
      return map_boxes<2>(map, matrix, {kSide, kSide});
    }
    MappedArray<4> images{
        a.data, sizeof(T), rounds, {channels, u(g.w), u(g.h), u(g.n)}, {u(a.column), u(a.row), u(a.image)}};
    images.fetch = kFetch;
    return map_windows(map, images, g, kSide, static_cast<cuuint32_t>(set.rows));
  }

  Geometry g_;
  TileShape shape_;
  PanelSchedule s_;
};

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
