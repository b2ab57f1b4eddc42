// Chooses the tiled kernels' tile by counting instructions and bytes for each of a few hundred shapes.
#pragma once

#include <algorithm>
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
        shape_(problem_),
        is_gradient_(problem_.pass == Pass::backward_filter) {
    Axis& rows = shape_.rows;
    images_as_rows_ = rows.inputs == 1 && rows.outputs == 1 && rows.taps == 1 && rows.pad == 0;
    if (!images_as_rows_) return;
    rows.inputs = rows.outputs = std::exchange(shape_.images, 1);
    rows.down = rows.up = 1;
  }

  [[nodiscard]] std::optional<RatedTiling> best() const {
    std::optional<RatedTiling> best;
    const auto halved = [](int count) { return count > 1 ? ceil_div(count, 2) : 0; };
    for (const bool reuse : {true, false}) {
      const Tiling blank(shape_, images_as_rows_, reuse);
      for (int most_groups = 1; most_groups < std::min(2 * shape_.groups, 512); most_groups *= 2) {
        for (int columns = std::min(shape_.columns.outputs, 4096); columns > 0; columns = halved(columns)) {
          for (int bands = std::min(ceil_div(shape_.rows.outputs, kStripRows * blank.chains.spacing), 64); bands > 0;
               bands = halved(bands)) {
            const std::optional<RatedTiling> rated = rate(blank, std::min(most_groups, shape_.groups), columns, bands);
            if (rated && (!best || rated->seconds < best->seconds)) best = rated;
          }
        }
      }
    }
    return best;
  }

 private:
  static constexpr int kMostResidentBlocks = 4;

  static int inputs_under(const Axis& axis, int outputs) {
    return static_cast<int>(
        std::min<std::int64_t>((std::int64_t{outputs - 1} * axis.down + axis.reach()) / axis.up + 1, axis.inputs));
  }

  [[nodiscard]] std::optional<RatedTiling> rate(Tiling t, int groups, int columns, int bands) const {
    const Device& device = request_.device;
    const int channels = groups * shape_.fan_out;
    t.groups = groups;
    t.strips = bands * t.chains.spacing;
    t.rows = t.strips * kStripRows;
    const int input_columns = inputs_under(shape_.columns, columns);
    if (std::int64_t{groups} * shape_.fan_in * shape_.fan_out * std::max(columns, input_columns) > (1 << 16) ||
        std::int64_t{t.strips} * columns * channels > (1 << 24) || (is_gradient_ && channels > kTiledThreads)) {
      return {};
    }
    const bool last = has_channels_last(problem_.x);
    t.input = Box(problem_.x, last, inputs_under(shape_.rows, t.rows), input_columns, groups * shape_.fan_in);
    std::int64_t shared = t.input.bytes() + std::int64_t{4} * channels * shape_.fan_in * t.filter_pitch();
    if (is_gradient_) {
      t.gradient =
          Box(problem_.y, has_channels_last(problem_.y), std::min(t.rows, shape_.rows.outputs), columns, channels);
      shared = std::max<std::int64_t>(t.input.bytes() + t.gradient.bytes(), 4 * kMostLinks * kTiledThreads);
    }
    // Offsets of rows in the padding must not wrap around into the box.
    const std::int64_t farthest_row = std::int64_t{t.rows + kMostLinks * t.chains.spacing} * shape_.rows.down +
                                      shape_.rows.reach() + std::abs(shape_.rows.pad) + std::int64_t{t.rows};
    if (static_cast<std::size_t>(shared) > device.shared_memory_per_block ||
        farthest_row * std::max(t.input.pitch, t.gradient.pitch) > (1 << 30)) {
      return {};
    }

    const std::int64_t stored = is_gradient_ ? shape_.filters() : round_up(problem_.y.shape.c(), problem_.y.lanes);
    t.columns = Divisor(columns);
    t.channels = Divisor(channels);
    t.spacing = Divisor(t.chains.spacing);
    t.tap_step = Divisor(t.chains.tap_step);
    t.fan_out = Divisor(shape_.fan_out);
    t.channel_tiles = Divisor(ceil_div(stored, channels));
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
    const double results = static_cast<double>(problem_.y.shape.elements()) * size_of(problem_.y.type);
    const double bytes = tiles * t.input.rows * t.input.pitch * waste(problem_.x, t.input.channels, t.input.columns) +
                         results * waste(problem_.y, channels, columns);
    const double blocks = std::max<double>(rated.blocks + device.multiprocessors, 3 * device.multiprocessors);
    const double exposure = 1 + 0.8 / (resident * resident);  // Few blocks cannot hide each other's copies.
    rated.seconds = exposure * seconds_for(device, blocks * kTiledThreads * per_thread, bytes);
    return rated;
  }

  /// What short runs of bytes add to the traffic.
  static double waste(const TensorDesc& tensor, int channels, int columns) {
    const std::int64_t together = tensor.lanes > 1 ? tensor.lanes : tensor.shape.c();
    std::int64_t run = columns == tensor.shape.w() ? 1024 : columns;
    if (has_channels_last(tensor))
      run = channels == together ? together * columns : std::min<std::int64_t>(channels, together);
    const auto bytes = static_cast<double>(run * size_of(tensor.type));
    return std::max(1.0, 32 / bytes) + 16 / bytes;
  }

  static double instructions_to_fill(const Box& box) {
    return ceil_div(box.row_pieces.value(), kTiledThreads) * (60 + 6.0 * ceil_div(box.rows, box.row_lanes)) + 60;
  }

  /// For one length of a chain in one column.
  static double instructions_for_length(const Chains& chains) {
    const double links = static_cast<double>(chains.links) / ceil_div(chains.links, kMostLinks);
    return 10 + (kStripRows + 1) * links + 3 * (kStripRows + links - 1);
  }

  [[nodiscard]] double instructions_for_outputs(RatedTiling& rated) const {
    const Tiling& t = rated.tiling;
    rated.blocks = static_cast<double>(t.places) * t.channel_tiles.value();
    const double lengths =
        static_cast<double>(t.chains.tap_step * ceil_div(t.chains.links, kMostLinks)) / shape_.rows.up;
    const int columns = shape_.fan_in * ceil_div(shape_.columns.taps, shape_.columns.up);
    const double per_strip = 130 + lengths * (40 + columns * instructions_for_length(t.chains));
    // Warps without a strip issue nothing, but they hold their place.
    const double strips = static_cast<double>(t.strips) * t.columns.value() * t.channels.value() / kTiledThreads;
    const double weights = static_cast<double>(t.channels.value()) * shape_.fan_in * shape_.taps() / kTiledThreads;
    return 250 + instructions_to_fill(t.input) + 40 * weights + (0.4 * strips + 0.6 * std::ceil(strips)) * per_strip;
  }

  [[nodiscard]] double share_out_gradient(RatedTiling& rated, int resident) const {
    Tiling& t = rated.tiling;
    t.jobs = shape_.columns.taps * t.chains.tap_step * ceil_div(t.chains.links, kMostLinks) +
             (problem_.filter_gradient.bias ? 1 : 0);
    const int seats = kTiledThreads / t.channels.value();
    t.job_blocks = Divisor(ceil_div(t.jobs, seats));
    t.block_jobs = Divisor(ceil_div(t.jobs, t.job_blocks.value()));
    t.shares = Divisor(seats / t.block_jobs.value());
    const double per_part = static_cast<double>(t.channel_tiles.value()) * t.job_blocks.value();
    const auto wanted_parts = static_cast<int>(4 * resident * request_.device.multiprocessors / per_part);
    const int rounds = ceil_div(t.places, std::clamp(wanted_parts, 1, PartialSums::most_parts(request_)));
    t.parts = ceil_div(t.places, rounds);
    rated.blocks = per_part * t.parts;
    const double per_strip = 40 + 3 * kStripRows + instructions_for_length(t.chains);
    const double per_tile = 150 + instructions_to_fill(t.input) + instructions_to_fill(t.gradient) +
                            ceil_div(t.strips * t.columns.value(), t.shares.value()) * per_strip;
    return 400 + rounds * per_tile;
  }

  const Request& request_;
  const Problem& problem_;
  Correlation shape_;
  bool is_gradient_;
  bool images_as_rows_ = false;
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
