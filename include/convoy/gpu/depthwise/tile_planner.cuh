// Chooses the tiled kernels' tile by counting instructions and bytes for each of a few hundred shapes.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>

#include "convoy/gpu/depthwise/partial_sums.cuh"
#include "convoy/gpu/depthwise/tile.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

struct RatedTiling {
  Tiling tiling;
  std::size_t shared_bytes = 0;
  double blocks = 0, products = 0, seconds = 0;
};

class TilePlanner {
 public:
  explicit TilePlanner(const Request& request)
      : request_(request),
        problem_(request.problem),
        shape_(Correlation(problem_).with_images_as_rows()),
        x_(problem_.x),
        y_(problem_.y),
        is_gradient_(problem_.pass == Pass::backward_filter),
        stored_channels_(is_gradient_ ? shape_.filters() : round_up(problem_.y.shape.c(), problem_.y.lanes)),
        result_bytes_(static_cast<double>(problem_.y.shape.elements()) * size_of(problem_.y.type)) {}

  [[nodiscard]] std::optional<RatedTiling> best() const {
    std::optional<RatedTiling> best;
    for (const bool reuse : {true, false}) {
      const Tiling blank(shape_, reuse);
      // The same tiles would only take more instructions. A gradient may gain from having more jobs.
      if (!reuse && !is_gradient_ && shape_.rows.down * shape_.rows.up * shape_.rows.dilation == 1) break;
      // The likely winners come first, so that their times rule out more of the others.
      for (const int most_groups : x_.channels_last ? kGroupsOfPixels : kGroupsOfPlanes) {
        if (most_groups >= 2 * shape_.groups) continue;
        for (int columns = std::min(shape_.columns.outputs, 4096); columns > 0; columns = halved(columns)) {
          try_heights(blank, std::min(most_groups, shape_.groups), columns, best);
        }
      }
    }
    return best;
  }

 private:
  static constexpr int kMostResidentBlocks = 4;
  static constexpr std::array kGroupsOfPixels{32, 64, 16, 128, 256, 8, 4, 2, 1};
  static constexpr std::array kGroupsOfPlanes{1, 2, 4, 8, 16, 32, 64, 128, 256};

  static int halved(int count) { return count > 1 ? ceil_div(count, 2) : 0; }

  /// Few blocks cannot hide each other's copies.
  static double exposure(int resident) { return 1 + 0.8 / (resident * resident); }

  /// Most tiles are ruled out by bounds on their size and time, which cost far less than a rating.
  void try_heights(const Tiling& blank, int groups, int columns, std::optional<RatedTiling>& best) const {
    constexpr double kLeastPerTile = 376;  // A thread's instructions, besides those for strips.
    const double per_strip = instructions_for_strip(blank.chains);
    const int turns = is_gradient_ ? gradient_jobs(blank.chains) : 1;
    const Device& device = request_.device;
    const int channels = groups * shape_.fan_out;
    const double row_bytes =
        static_cast<double>(std::min<std::int64_t>(shape_.columns.inputs_under(columns), x_.width)) * groups *
        shape_.fan_in * x_.element_bytes;
    const double tiles_across = static_cast<double>(shape_.images) * ceil_div(shape_.columns.outputs, columns) *
                                static_cast<double>(stored_channels_) / channels;
    const double output_traffic = result_bytes_ * traffic_factor(problem_.y, channels, columns);
    const int band_rows = kStripRows * blank.chains.spacing;
    for (int bands = std::min(ceil_div(shape_.rows.outputs, band_rows), 64); bands > 0; bands = halved(bands)) {
      const double input_bytes = row_bytes * static_cast<double>(shape_.rows.inputs_under(bands * band_rows));
      if (input_bytes > static_cast<double>(device.shared_memory_per_block)) continue;
      const double tiles = tiles_across * ceil_div(shape_.rows.outputs, bands * band_rows);
      const double strips = static_cast<double>(bands) * blank.chains.spacing * columns * channels * turns;
      const double instructions = kTiledThreads * kLeastPerTile + std::max(strips, 0.6 * kTiledThreads) * per_strip;
      const double least = exposure(kMostResidentBlocks) *
                           seconds_for(device, tiles * instructions, tiles * input_bytes + output_traffic);
      if (best && least >= best->seconds) continue;
      const std::optional<RatedTiling> rated = rate(blank, groups, columns, bands);
      if (rated && (!best || rated->seconds < best->seconds)) best = rated;
    }
  }

  [[nodiscard]] std::optional<RatedTiling> rate(Tiling t, int groups, int columns, int bands) const {
    const Device& device = request_.device;
    const int channels = groups * shape_.fan_out;
    t.groups = groups;
    t.strips = bands * t.chains.spacing;
    t.rows = t.strips * kStripRows;
    const int input_columns = shape_.columns.inputs_under(columns);
    if (std::int64_t{groups} * shape_.fan_in * shape_.fan_out * std::max(columns, input_columns) > (1 << 16) ||
        std::int64_t{t.strips} * columns * channels > (1 << 24) || (is_gradient_ && channels > kTiledThreads)) {
      return {};
    }
    t.input = Box(x_, shape_.rows.inputs_under(t.rows), input_columns, groups * shape_.fan_in);
    std::int64_t shared = t.input.bytes() + std::int64_t{4} * channels * shape_.fan_in * t.filter_pitch();
    if (is_gradient_) {
      t.gradient = Box(y_, std::min(t.rows, shape_.rows.outputs), columns, channels);
      shared = std::max<std::int64_t>(t.input.bytes() + t.gradient.bytes(), 4 * kMostLinks * kTiledThreads);
    }
    // Offsets of rows in the padding must not wrap around into the box.
    const std::int64_t farthest_row = std::int64_t{t.rows + kMostLinks * t.chains.spacing} * shape_.rows.down +
                                      shape_.rows.reach() + std::abs(shape_.rows.pad) + std::int64_t{t.rows};
    if (static_cast<std::size_t>(shared) > device.shared_memory_per_block ||
        farthest_row * std::max(t.input.pitch, t.gradient.pitch) > (1 << 30)) {
      return {};
    }

    t.columns = Divisor(columns);
    t.channels = Divisor(channels);
    t.spacing = Divisor(t.chains.spacing);
    t.tap_step = Divisor(t.chains.tap_step);
    t.fan_out = Divisor(shape_.fan_out);
    t.channel_tiles = Divisor(ceil_div(stored_channels_, channels));
    t.column_tiles = Divisor(ceil_div(shape_.columns.outputs, columns));
    t.row_tiles = Divisor(ceil_div(shape_.rows.outputs, t.rows));
    const double places = static_cast<double>(shape_.images) * t.row_tiles.value() * t.column_tiles.value();
    if (places > (1 << 30)) return {};
    t.places = static_cast<int>(places);

    const int resident =
        std::clamp(static_cast<int>(device.shared_memory_per_multiprocessor / static_cast<std::size_t>(shared + 1024)),
                   1, kMostResidentBlocks);
    RatedTiling rated{t, static_cast<std::size_t>(shared)};
    const double per_thread = is_gradient_ ? share_out_gradient(rated, resident) : instructions_for_outputs(rated);
    if (rated.blocks > INT32_MAX) return {};
    const double tiles = places * t.channel_tiles.value();
    rated.products =
        tiles * t.rows * columns * channels * shape_.fan_in * shape_.taps() / (shape_.rows.up * shape_.columns.up);
    const double bytes =
        tiles * t.input.rows * t.input.pitch * traffic_factor(problem_.x, t.input.channels, t.input.columns) +
        result_bytes_ * traffic_factor(problem_.y, channels, columns);
    const double blocks = std::max<double>(rated.blocks + device.multiprocessors, 3 * device.multiprocessors);
    // Copies pass through the L1 cache, which has what shared memory leaves.
    const bool is_cramped =
        !is_gradient_ && 3 * rated.shared_bytes * resident > 2 * device.shared_memory_per_multiprocessor;
    rated.seconds =
        (is_cramped ? 1.12 : 1) * exposure(resident) * seconds_for(device, blocks * kTiledThreads * per_thread, bytes);
    return rated;
  }

  static double instructions_to_fill(const Box& box) {
    const double per_row = box.pitch < 4 * box.row_pieces.value() ? 36 : 6;  // Single elements are waited for.
    return ceil_div(box.row_pieces.value(), kTiledThreads) * (60 + per_row * ceil_div(box.rows, box.row_lanes)) + 60;
  }

  /// For one length of a chain in one column.
  static double instructions_for_length(const Chains& chains) {
    const double links = static_cast<double>(chains.links) / ceil_div(chains.links, kMostLinks);
    return 10 + (kStripRows + 1) * links + 3 * (kStripRows + links - 1);
  }

  /// In a filter gradient, for one of its jobs.
  [[nodiscard]] double instructions_for_strip(const Chains& chains) const {
    if (is_gradient_) return 60 + 3 * kStripRows + instructions_for_length(chains);
    const double lengths = static_cast<double>(chains.tap_step * ceil_div(chains.links, kMostLinks)) / shape_.rows.up;
    const int columns = shape_.fan_in * ceil_div(shape_.columns.taps, shape_.columns.up);
    return 130 + lengths * (40 + columns * instructions_for_length(chains));
  }

  [[nodiscard]] int gradient_jobs(const Chains& chains) const {
    return shape_.columns.taps * chains.tap_step * ceil_div(chains.links, kMostLinks) +
           (problem_.filter_gradient.bias ? 1 : 0);
  }

  [[nodiscard]] double instructions_for_outputs(RatedTiling& rated) const {
    const Tiling& t = rated.tiling;
    rated.blocks = static_cast<double>(t.places) * t.channel_tiles.value();
    const double per_strip = instructions_for_strip(t.chains);
    // Warps without a strip issue nothing, but they hold their place.
    const double strips = static_cast<double>(t.strips) * t.columns.value() * t.channels.value() / kTiledThreads;
    const double weights = static_cast<double>(t.channels.value()) * shape_.fan_in * shape_.taps() / kTiledThreads;
    return 250 + instructions_to_fill(t.input) + 40 * weights + (0.4 * strips + 0.6 * std::ceil(strips)) * per_strip;
  }

  [[nodiscard]] double share_out_gradient(RatedTiling& rated, int resident) const {
    Tiling& t = rated.tiling;
    t.jobs = gradient_jobs(t.chains);
    const int seats = kTiledThreads / t.channels.value();
    t.job_blocks = Divisor(ceil_div(t.jobs, seats));
    t.block_jobs = Divisor(ceil_div(t.jobs, t.job_blocks.value()));
    t.shares = Divisor(seats / t.block_jobs.value());
    const double per_part = static_cast<double>(t.channel_tiles.value()) * t.job_blocks.value();
    const auto wanted_parts = static_cast<int>(4 * resident * request_.device.multiprocessors / per_part);
    const int rounds = ceil_div(t.places, std::clamp(wanted_parts, 1, PartialSums::most_parts(request_)));
    t.parts = ceil_div(t.places, rounds);
    rated.blocks = per_part * t.parts;
    const double per_strip = instructions_for_strip(t.chains);
    const double per_tile = 150 + instructions_to_fill(t.input) + instructions_to_fill(t.gradient) +
                            ceil_div(t.strips * t.columns.value(), t.shares.value()) * per_strip;
    return 400 + rounds * per_tile;
  }

  const Request& request_;
  const Problem& problem_;
  Correlation shape_;
  BoxedTensor x_, y_;
  bool is_gradient_;
  std::int64_t stored_channels_;
  double result_bytes_;
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
