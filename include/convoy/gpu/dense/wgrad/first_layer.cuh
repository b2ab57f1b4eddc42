// The first-layer kernel's plan: the size of its rectangles, and how its warps stand.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <string>
#include <vector>

#include "convoy/gpu/dense/wgrad/algorithm.cuh"
#include "convoy/gpu/dense/wgrad/first_layer_kernel.cuh"

namespace convoy::detail::CONVOY_GPU::dense::wgrad {

template <class Products>
class CONVOY_LOCAL FirstLayerMethod {
  using Tuning = FirstLayerTuning;

 public:
  using Element = typename Products::Element;
  static constexpr Unit kUnit = Unit::tensor_cores;

  static std::string name() { return text("gradient_few_channel_", Products::kName); }
  static InputNeeds needs(const Request& /*request*/) { return {Needs::nothing}; }

  static Status check(const Request& request) {
    if (request.problem.x.shape.c() > 4) return unsupported("x has over 4 channels");
    if (request.problem.conv.group_count() > 1) return unsupported("it has groups");
    if (!has_short_strides(request.problem.x)) return unsupported("x has a stride of over 2^31 bytes within an image");
    CONVOY_TRY(Products::check(request));
    // Where a rectangle juts out of dy, zeros meet real values of x.
    if (allows(request.options.math, Math::standard)) return {};
    return unsupported("the math mode forbids a NaN to reach taps that never see it");
  }

  static std::vector<FirstLayerSchedule> cuts(const Request& request) {
    const Geometry g = geometry_of(request.problem);
    std::vector<FirstLayerSchedule> all;
    for (int row_warp_bits = 0; row_warp_bits < (g.k > Tuning::kWarpRows ? 2 : 1); ++row_warp_bits) {
      // The tallest rectangle that fits, made shorter if it then cuts the image more evenly.
      for (std::int64_t rows = std::min<std::int64_t>(g.p, kMostRows); rows > 0; --rows) {
        if (!patch_fits(g, rows)) continue;
        const FirstLayerSchedule s = schedule_of(g, row_warp_bits, ceil_div(g.p, ceil_div(g.p, rows)));
        if (shared_bytes(s) > request.device.shared_memory_per_block) continue;
        all.push_back(s);
        break;
      }
    }
    return all;
  }

  FirstLayerMethod(const Request& /*request*/, const Inputs<Element>& /*inputs*/, const FirstLayerSchedule& s)
      : s_(s) {}

  /// The constants are fitted on an H200.
  [[nodiscard]] Work work(const Request& request) const {
    constexpr double kPerRun = Products::kProductsEach == 1 ? 7.5 : 23;
    constexpr double kPerStep = 2200;
    constexpr double kPerCopiedWord = 0.04;
    constexpr double kPerBlock = 12000;
    constexpr double kRunOperations = 2.0 * Tuning::kWarpRows * Tuning::kWarpColumns * Products::kPixels;
    const Device& device = request.device;
    const int runs = ceil_div(s_.rectangle_rows, s_.pixel_warps()) * Tuning::kWarps;
    const double products =
        kRunOperations / Products::operations_per_second(device) * device.multiprocessors * device.clock_hz;
    const double step =
        runs * (kPerRun + products) + kPerCopiedWord * s_.rectangle_rows * Tuning::kWidth * s_.tile_rows() + kPerStep;
    const std::int64_t tiles = std::int64_t{grid(1).x} * grid(1).y;
    const double operations = kRunOperations * Products::kProductsEach * runs * s_.steps * static_cast<double>(tiles);
    return {tiles, s_.steps, operations, step, step, kPerBlock, 1};
  }

  Status load(const Device& device) const { return load_kernel(kernel_, device); }

  Status launch(const Call& call, const InputPixels& pixels, const SplitSums<Element>& sums) const {
    return launch_kernel(kernel_, {grid(sums.split().parts()), Tuning::kThreads, shared_bytes(s_)}, call.stream, s_,
                         InputAccessor(call.problem.x, call.args.x), pixels.dy, sums);
  }

 private:
  static constexpr int kMostRows = 64;

  static std::int64_t patch_extent(const ConvAxis& axis, std::int64_t taps, std::int64_t outputs) {
    return (outputs - 1) * axis.stride + axis.window(taps);
  }

  /// In the threads' registers.
  static bool patch_fits(const Geometry& g, std::int64_t rows) {
    const std::int64_t rows_at_once = Tuning::kThreads / (patch_extent(g.columns, g.s, Tuning::kWidth) * g.c);
    return patch_extent(g.rows, g.r, rows) <= rows_at_once * Tuning::kPatchWords;
  }

  static FirstLayerSchedule schedule_of(const Geometry& g, int row_warp_bits, std::int64_t rows) {
    constexpr int kBanks = 32;
    const auto i = [](std::int64_t value) { return static_cast<int>(value); };
    FirstLayerSchedule s{};
    s.channels = Divisor(g.c);
    s.row_taps = Divisor(g.s);
    s.filters = i(g.k);
    s.taps = i(g.r * g.s);
    s.row_warp_bits = row_warp_bits;
    const auto taps_that_fit = [&] { return (Tuning::kWarpColumns << s.column_warp_bits) / i(g.c); };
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
    s.rectangles_across = Divisor(ceil_div(g.q, Tuning::kWidth));
    s.rectangles_down = Divisor(ceil_div(g.p, rows));
    s.steps = i(ceil_div(g.n * s.rectangles_across.value() * s.rectangles_down.value(), kRectanglesInStep<Element>));

    const int row_words = i(patch_extent(g.columns, g.s, Tuning::kWidth) * g.c);
    const int filter_row_words = i(g.s * g.c);
    s.patch_row_words = Divisor(row_words);
    s.patch_rows = i(patch_extent(g.rows, g.r, rows));
    s.patch_rows_at_once = Tuning::kThreads / row_words;
    // Columns that run on into the filter's next row then run on in the banks too.
    s.patch_pitch = filter_row_words + round_up(row_words - filter_row_words, kBanks);
    s.dy_pitch = s.tile_rows() + kRowPadding;
    return s;
  }

  static std::size_t shared_bytes(const FirstLayerSchedule& s) {
    return std::max<std::size_t>(s.patches_at() + 2 * s.patch_bytes(),
                                 sizeof(float) * Tuning::kWarps * Tuning::kStageFloats);
  }

  [[nodiscard]] dim3 grid(int parts) const {
    return {static_cast<unsigned>(ceil_div(s_.filters, s_.tile_rows())),
            static_cast<unsigned>(ceil_div(s_.taps, s_.tile_taps)), static_cast<unsigned>(parts)};
  }

  FirstLayerSchedule s_;
  decltype(&first_layer_kernel<Products>) kernel_ = first_layer_kernel<Products>;
};

template <class Products>
using FirstLayer = DenseGradient<FirstLayerMethod<Products>>;

}  // namespace convoy::detail::CONVOY_GPU::dense::wgrad
