// The first-layer kernel's plan: the size of its rectangles, and how its warps stand.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "convoy/gpu/dense/wgrad/first_layer/kernel.cuh"
#include "convoy/gpu/dense/wgrad/plan.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense::wgrad)
namespace first_layer {

template <class OwnMultiplier>
class Plan {
 public:
  using Multiplier = OwnMultiplier;
  using T = typename Multiplier::Element;
  static constexpr Features kFeatures = Feature::bias_gradient;

  static std::string name() { return text("gradient_few_channel_", Multiplier::kName); }
  static InPlace in_place(const Request& /*request*/) { return {true, false}; }

  static Status check(const Request& request) {
    if (request.problem.x.shape.c() > 4) return unsupported("x has over 4 channels");
    if (!has_short_strides(request.problem.x)) return unsupported("x has a stride of over 2^31 bytes within an image");
    CONVOY_TRY(Multiplier::check(request));
    // Where a rectangle juts out of dy, zeros meet real values of x.
    if (allows(request.options.math, Math::standard)) return {};
    return unsupported("the math mode forbids a NaN to reach taps that never see it");
  }

  static std::vector<Plan> configurations(const Request& request, const GradientOperands<T>& operands) {
    constexpr int kMostRows = 64;
    const Geometry g = geometry_of(request.problem);
    std::vector<Plan> all;
    for (int row_warp_bits = 0; row_warp_bits < (g.k > kWarpRows ? 2 : 1); ++row_warp_bits) {
      // The tallest rectangle that fits, made shorter if it then cuts the image more evenly.
      for (std::int64_t rows = std::min<std::int64_t>(g.p, kMostRows); rows > 0; --rows) {
        if (!patch_fits(g, rows)) continue;
        const Plan plan(g, operands.dy().desc(), row_warp_bits, ceil_div(g.p, ceil_div(g.p, rows)));
        if (plan.shared_bytes() > request.device.shared_memory_per_block) continue;
        all.push_back(plan);
        break;
      }
    }
    return all;
  }

  [[nodiscard]] Accumulation accumulation(int k_blocks) const {
    return Multiplier::accumulation(k_blocks * warp_rows() * Traits<T>::kMmaDepth).then_added(s_.pixel_warps());
  }

  [[nodiscard]] Work work(const Device& device) const {
    constexpr double kRowProducts = kWarpRows * kWarpColumns * Traits<T>::kMmaDepth;
    const int rows = warp_rows() * kWarps;
    const double k_block = rows * (Fit::kPerRow + Multiplier::clocks(device, kRowProducts)) +
                           Fit::kPerCopiedWord * s_.rectangle_rows * kWidth * s_.tile_rows() + Fit::kPerKBlock;
    const std::int64_t tiles = std::int64_t{grid(1).x} * grid(1).y;
    const double operations =
        2 * kRowProducts * Multiplier::kMmasEach * rows * s_.k_blocks * static_cast<double>(tiles);
    return {tiles, s_.k_blocks, operations, k_block, k_block, Fit::kPerBlock, 1};
  }

  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(const Call& call, const GradientRows& rows, const GradientOutput<T>& output, SplitK split_k) const {
    Schedule s = s_;
    s.run = split_k.run;
    return launch_kernel(kernel_, {grid(split_k.splits), kThreads, shared_bytes()}, call.stream, s,
                         InputAccessor(call.problem.x, call.args.x), rows.dy, output);
  }

 private:
  /// In a multiprocessor's clocks, fitted on an H200.
  struct Fit {
    static constexpr double kPerRow = Multiplier::kIsCompensated ? 23 : 7.5;  ///< Of a rectangle, for one warp.
    static constexpr double kPerKBlock = 2200;
    static constexpr double kPerCopiedWord = 0.04;
    static constexpr double kPerBlock = 12000;
  };

  static std::int64_t patch_extent(const ConvAxis& axis, std::int64_t taps, std::int64_t outputs) {
    return (outputs - 1) * axis.stride + axis.window(taps);
  }

  /// Whether the patch under so many rows fits in the threads' registers.
  static bool patch_fits(const Geometry& g, std::int64_t rows) {
    const std::int64_t rows_at_once = kThreads / (patch_extent(g.columns, g.s, kWidth) * g.c);
    return patch_extent(g.rows, g.r, rows) <= rows_at_once * kPatchWords;
  }

  Plan(const Geometry& g, const TensorDesc& dy, int row_warp_bits, std::int64_t rows) {
    constexpr int kBanks = 32;
    const auto i = [](std::int64_t value) { return static_cast<int>(value); };
    Schedule& s = s_;
    s.channels = Divisor(g.c);
    s.row_taps = Divisor(g.s);
    s.filters = i(g.k);
    s.taps = i(g.r * g.s);
    s.row_warp_bits = row_warp_bits;
    const auto taps_that_fit = [&] { return (kWarpColumns << s.column_warp_bits) / i(g.c); };
    while (taps_that_fit() < s.taps && s.pixel_warps() > 1) ++s.column_warp_bits;
    s.tile_taps = std::min(s.taps, taps_that_fit());

    s.height = i(g.h);
    s.width = i(g.w);
    s.dy_height = i(g.p);
    s.dy_width = i(g.q);
    s.images = i(g.n);
    s.row_stride = i(g.rows.stride);
    s.column_stride = i(g.columns.stride);
    s.row_dilation = i(g.rows.dilation);
    s.column_dilation = i(g.columns.dilation);
    s.pad_top = i(g.rows.pad_before);
    s.pad_left = i(g.columns.pad_before);

    s.rectangle_rows = i(rows);
    s.rectangles_across = Divisor(ceil_div(g.q, kWidth));
    s.rectangles_down = Divisor(ceil_div(g.p, rows));
    s.k_blocks = i(ceil_div(g.n * s.rectangles_across.value() * s.rectangles_down.value(), kRectangles<T>));

    const int row_words = i(patch_extent(g.columns, g.s, kWidth) * g.c);
    const int filter_row_words = i(g.s * g.c);
    s.patch_row_words = Divisor(row_words);
    s.patch_rows = i(patch_extent(g.rows, g.r, rows));
    s.patch_rows_at_once = kThreads / row_words;
    // Columns that run on into the filter's next row then run on in the banks too.
    s.patch_pitch = filter_row_words + round_up(row_words - filter_row_words, kBanks);
    s.dy_pitch = s.tile_rows() + kRowPadding;
    s.dy_channels = i(dy.shape.c());
    s.dy_pixel_bytes = pixel_pitch(dy) * Traits<T>::kBytes;
  }

  /// The rows of a rectangle that one warp multiplies.
  [[nodiscard]] int warp_rows() const { return ceil_div(s_.rectangle_rows, s_.pixel_warps()); }

  [[nodiscard]] std::size_t shared_bytes() const {
    return std::max<std::size_t>(s_.patches_at() + 2 * s_.patch_bytes(), sizeof(float) * kWarps * kStagingFloats);
  }

  [[nodiscard]] dim3 grid(int splits) const {
    return {static_cast<unsigned>(ceil_div(s_.filters, s_.tile_rows())),
            static_cast<unsigned>(ceil_div(s_.taps, s_.tile_taps)), static_cast<unsigned>(splits)};
  }

  Schedule s_{};
  decltype(&kernel<Multiplier>) kernel_ = kernel<Multiplier>;
};

}  // namespace first_layer

template <class Multiplier>
using FirstLayer = DenseGradient<first_layer::Plan<Multiplier>>;

CONVOY_END_PER_FILE
