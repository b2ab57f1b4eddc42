// The plan of the Hopper kernels, one algorithm for each N: the form of each operand's panels, the stages and the
// tensor maps.
#pragma once

#include <algorithm>
#include <cstdint>
#include <string>
#include <vector>

#include "convoy/gpu/common/operands/multipliers.cuh"
#include "convoy/gpu/common/operands/tensor_maps.cuh"
#include "convoy/gpu/dense/wgrad/plan.cuh"
#include "convoy/gpu/dense/wgrad/sm90/fp32_kernel.cuh"
#include "convoy/gpu/dense/wgrad/sm90/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad)

template <class OwnMultiplier, int N>
class HopperPlan {
 public:
  using Multiplier = OwnMultiplier;
  using T = typename Multiplier::Element;
  static constexpr Features kFeatures = Feature::groups | Feature::bias_gradient | Feature::depth;

  static std::string name() { return text("gradient_wgmma_", kIsCompensated ? "3xtf32_" : "", N); }

  static Status check(const Request& request) {
    constexpr int kFewestProducts = 128;  // A whole k-block is summed with truncation, which a short sum would show.
    if (!request.device.has_wgmma) return unsupported("this GPU, as compiled for, has no wgmma");
    CONVOY_TRY(check_mappable_windows(geometry_of(request.problem), spatial_axis(request.problem, kDepth)));
    CONVOY_TRY(Multiplier::check(request));
    if (!kIsCompensated || reduction_length(request.problem) >= kFewestProducts) return {};
    return unsupported("a sum of under ", kFewestProducts, " products would miss the error bound");
  }

  static InPlace in_place(const Request& request) {
    const Problem& problem = request.problem;
    const bool x_fits = is_pointwise(geometry_of(problem)) && spatial_axis(problem, kDepth).is_pointwise() &&
                        has_planes(frames_as_rows(problem.x));
    return has_planes(frames_as_rows(problem.y)) && (x_fits || may_pad_dy(request)) ? InPlace{x_fits, true} : InPlace{};
  }

  static std::vector<HopperPlan> configurations(const Request& request, const GradientOperands<T>& operands) {
    if (kIsFp32) return {HopperPlan(request, operands, N / kSide, fp32::kXPanels, false)};
    std::vector<HopperPlan> all;
    for (const bool shares_panels : {false, true}) {
      if (shares_panels && !may_share_panels(request)) break;
      const int x_panels = shares_panels ? 1 : N / kSide;
      for (const auto& [down, across] :
           {std::pair{1, 1}, std::pair{2, 1}, std::pair{1, 2}}) {  // How the consumers stand in the tile.
        all.push_back(HopperPlan(request, operands, down, across * x_panels, shares_panels));
      }
    }
    return all;
  }

  /// The bias takes four ordinary additions for each MMA at most, which err less than the MMA.
  [[nodiscard]] Accumulation accumulation(int k_blocks) const {
    if (kIsCompensated) return {k_blocks * kSide, 3 * fp32::kMmas, k_blocks};
    return Multiplier::accumulation(k_blocks * kSide);
  }

  [[nodiscard]] Work work(const Device& device) const {
    const auto& c = cost_constants.gradient;
    const double operations = 2.0 * Multiplier::kMmasEach * accumulators() * kSide;
    const double mmas = mma_clocks(operations, Traits<T>::kType, device);
    const double multiplying =
        kIsFp32 ? c.fp32_slowdown * mmas + (kIsCompensated ? c.per_compensated_k_block : c.per_tf32_k_block)
                : c.mma_slowdown * mmas;
    const Tiling& t = s_.tiling;
    const Copying x = copying(s_.x, t.columns);
    const Copying dy = copying(s_.dy, t.rows);
    const double k_block = slowest_of(std::max(multiplying, c.shortest_k_block), x.tma + dy.tma);
    const double block = c.per_block + c.per_accumulator * accumulators();
    return {t.tiles(), t.k_blocks, operations * t.tiles() * t.k_blocks, k_block, k_block, block, 1, x.l2 + dy.l2};
  }

  Status load(const Device& device) const {
    tensor_map_encoders();
    return load_kernel(kernel_, device, kHopperThreads);
  }

  Status launch(const Call& call, const GradientRows& rows, const GradientOutput<T>& output, SplitK split_k) const {
    Geometry dy{};  // As windows, dy is the input of a 1x1 convolution whose padding is the added zeros.
    dy.r = dy.s = 1;
    dy.columns.pad_after = g_.q - dy_.shape.w();
    PanelMaps maps{};
    CONVOY_TRY(map(maps.x, s_.x, x_, rows.x, g_, depth_));
    if (s_.dy.form == PanelForm::windows && depth_.outputs > 1) {
      TensorDesc frames = dy_;
      frames.shape = {g_.n * depth_.outputs, dy_.shape.c(), g_.p, dy_.shape.w()};
      CONVOY_TRY(map(maps.dy, s_.dy, frames, {rows.dy.data, g_.p * rows.dy.row, rows.dy.row, rows.dy.column}, dy, {}));
    } else {
      CONVOY_TRY(map(maps.dy, s_.dy, dy_, rows.dy, dy, {}));
    }
    PanelSchedule s = s_;
    const dim3 grid = s.tiling.split(split_k);
    s.stages = std::min(s.stages, ceil_div(s.tiling.k_blocks, split_k.splits));
    const int consumers = accumulators() / (64 * N);
    const int staging = kIsFp32 ? N * fp32::kStagingPitch : kSide * Consumer<T, N>::kStagingPitch;
    s.pipeline_offset = std::max(s.stages * s.stage_bytes + overhang(), consumers * staging * int{sizeof(float)});
    const int threads = kIsFp32 ? kHopperThreads : consumers * kWarpgroupThreads + (s.dy.count + s.x.count) * kWarpSize;
    const LaunchShape shape{grid, threads, s.pipeline_offset + sizeof(PanelPipeline)};
    return launch_kernel(kernel_, shape, call.stream, maps, s, output);
  }

 private:
  static constexpr bool kIsFp32 = Traits<T>::kIsFp32;
  static constexpr bool kIsCompensated = Multiplier::kIsCompensated;
  static constexpr int kSide = kPanelSide<T>;

  /// The three taps in a filter's row see the same pixels of x, shifted. With a stride of 1 they can share one panel
  /// that is a few pixels longer. Each row of dy then gets zeros at its end, to be as long as x's.
  static constexpr int kSharingTaps = 3;

  /// The clocks for one k-block of an operand's panels.
  struct Copying {
    double tma, l2;
  };

  HopperPlan(const Request& request, const GradientOperands<T>& operands, int dy_panels, int x_panels,
             bool shares_panels)
      : g_(shares_panels ? with_whole_rows(geometry_of(request.problem)) : geometry_of(request.problem)),
        depth_(spatial_axis(request.problem, kDepth)),
        x_(operands.x().desc()),
        dy_(operands.dy().desc()),
        s_{Tiling(g_, {dy_panels * kSide, x_panels * kSide, kSide, kSide, in_place(request).dy}, depth_)} {
    const InPlace planes = in_place(request);
    const PanelForm pixels = shares_panels ? PanelForm::windows : PanelForm::matrix;
    const PanelForm x_form =
        is_pointwise(g_) && depth_.is_pointwise() && pixel_pitch(x_) != 0 ? pixels : PanelForm::windows;
    const auto shift = static_cast<int>(shares_panels ? g_.columns.dilation : 0);
    s_.image_k_blocks = Divisor(s_.tiling.k_blocks / (planes.dy ? g_.n : 1));
    s_.image_pixels = static_cast<int>(depth_.outputs * g_.p * g_.q);
    s_.frames = FrameIndex(depth_);
    s_.frame_reach = Divisor(g_.r * g_.rows.dilation);
    s_.depth_dilation = static_cast<int>(depth_.conv.dilation);
    s_.shares_panels = shares_panels;
    s_.dy = set_of(planes.dy ? PanelForm::planes : pixels, dy_panels, 0, 0, dy_);
    s_.x = set_of(planes.x ? PanelForm::planes : x_form, x_panels, shift, dy_panels * s_.dy.pitch_bytes, x_);
    s_.stage_bytes = (kIsCompensated ? 2 : 1) * s_.x.first_byte + x_panels * s_.x.pitch_bytes;
    const auto room = static_cast<int>(request.device.shared_memory_per_block - sizeof(PanelPipeline)) - overhang();
    s_.stages = std::min(room / s_.stage_bytes, kMostStages);
  }

  /// Zeros in dy, whether they lengthen a row or fill a plane's last k-block, meet real values of x. So a NaN could
  /// reach a tap that never sees it.
  static bool may_pad_dy(const Request& request) { return allows(request.options.math, Math::standard); }

  static bool may_share_panels(const Request& request) {
    constexpr int kMostDilation = 16;
    const Geometry g = geometry_of(request.problem);
    const SpatialAxis depth = spatial_axis(request.problem, kDepth);
    const Geometry whole = with_frames_as_images(with_whole_rows(g), depth);
    return N == kSharingTaps * kSide && g.s == kSharingTaps && g.columns.stride == 1 &&
           g.columns.dilation <= kMostDilation && may_pad_dy(request) && !in_place(request).dy &&
           has_mappable_windows(whole, depth) && whole.n * whole.p * whole.q <= (1 << 30);
  }

  /// Whether TMA can read its planes, and they fill half of their k-blocks at least.
  static bool has_planes(const TensorDesc& a) {
    return a.lanes == 1 && has_mappable_planes(a) && 2 * a.shape.h() * a.shape.w() >= kSide;
  }

  /// For shared panels: one tap in each row of the filter, and an output for each column of x and of its padding. What
  /// a shifted tap reads past the end of a row is the next row's padding, so one side's is enough.
  static Geometry with_whole_rows(Geometry g) {
    g.q = std::max(g.q, g.w + std::max(g.columns.pad_before, g.columns.pad_after));
    g.columns.pad_after = g.q - g.w - g.columns.pad_before;
    g.s = 1;
    return g;
  }

  /// With a `shift`, the next 64 channels of an MMA are the same panel, that many pixels on.
  [[nodiscard]] PanelSet set_of(PanelForm form, int count, int shift, int first_byte, const TensorDesc& read) const {
    const int rows = kSide + (kSharingTaps - 1) * shift;
    const bool is_transposed = form != PanelForm::planes && !kIsFp32;
    return {
        form,
        count,
        rows,
        first_byte,
        round_up(rows, 8) * kPanelRowBytes,  // The swizzle repeats after eight rows.
        static_cast<int>(read.shape.c() / g_.groups),
        is_transposed ? transposed_matrix_descriptor(shift > 0 ? shift : kSide) : matrix_descriptor(kPanelRowBytes)};
  }

  [[nodiscard]] int accumulators() const {
    return s_.tiling.shape.rows * s_.tiling.shape.columns * (s_.shares_panels ? kSharingTaps : 1);
  }

  /// These bytes are never touched. compute-sanitizer takes the three taps of a shared panel to lie one after another,
  /// and would report a read past the last stage.
  [[nodiscard]] int overhang() const { return s_.shares_panels ? (kSharingTaps - 1) * 16 * kPanelRowBytes : 0; }

  /// `extent` is the product's along these panels. Those past it are not loaded.
  [[nodiscard]] Copying copying(const PanelSet& set, int extent) const {
    const auto& c = cost_constants.gradient;
    constexpr int kSectorElements = 32 / Traits<T>::kBytes;
    const int length = set.form == PanelForm::planes ? s_.image_pixels : set.group_channels;
    const double row = c.per_row + (length < kSide ? c.per_short_row : 0) +
                       (length % kSectorElements != 0 ? c.per_row_across_sectors : 0);
    const int panels = ceil_div(extent, kSide);
    double l2 = length % kSide != 0 ? c.l2_per_row_across_lines : c.l2_per_row;
    if (g_.groups > 1 && length < kSide) l2 = c.l2_per_shared_row;
    return {row * set.rows * std::min(set.count, panels), l2 * kSide * panels / ceil_div(panels, set.count)};
  }

  static Status map(CUtensorMap& map, const PanelSet& set, const TensorDesc& read, const PixelRows& rows,
                    const Geometry& g, const SpatialAxis& depth) {
    constexpr bool kRounds = Multiplier::kRoundsToTf32;
    if (set.form == PanelForm::planes) return map_planes(map, read, rows.data, kSide, kSide, true, kRounds);
    // A pixel's next 128 bytes are often another block's, and fetching them here too would slow both.
    constexpr CUtensorMapL2promotion kFetch = CU_TENSOR_MAP_L2_PROMOTION_L2_128B;
    if (set.form == PanelForm::matrix) {
      MappedArray<2> matrix =
          mapped_matrix(read.shape, rows.data, sizeof(T), pixel_pitch(read) * Traits<T>::kBytes, kRounds);
      matrix.fetch = kFetch;
      return map_boxes<2>(map, matrix, {kSide, kSide});
    }
    MappedArray<4> images = mapped_pixels(read.shape, rows, sizeof(T), kRounds);
    images.fetch = kFetch;
    return map_windows(map, images, g, kSide, static_cast<cuuint32_t>(set.rows), depth);
  }

  static auto kernel_of() {
    if constexpr (kIsFp32) {
      return fp32::hopper_kernel<N, kIsCompensated>;
    } else {
      return hopper_kernel<T, N>;
    }
  }

  Geometry g_;
  SpatialAxis depth_;
  TensorDesc x_, dy_;  ///< As the kernel reads them, with their frames as rows.
  PanelSchedule s_;
  void (*kernel_)(PanelMaps, PanelSchedule, GradientOutput<T>) = kernel_of();
};

template <class Multiplier, int N>
using Hopper = DenseGradient<HopperPlan<Multiplier, N>>;

CONVOY_END_PER_FILE
