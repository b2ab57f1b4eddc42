// Plans the tiled kernels, by counting instructions and bytes for each of a few hundred tiles.
#pragma once

#include <algorithm>
#include <array>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>
#include <utility>

#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/depthwise/tiled/gradient_kernel.cuh"
#include "convoy/gpu/depthwise/tiled/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// Fitted on an H200. Those per something are one thread's instructions.
struct TiledCosts {
  static constexpr double kPerBlock = 250, kPerWeight = 40, kPerStrip = 130, kPerLength = 40, kPerColumn = 10,
                          kPerInput = 3;
  static constexpr double kPerGradientBlock = 400, kPerGradientTile = 150, kPerGradientStrip = 60;
  static constexpr double kPerFill = 60, kPerPiece = 60, kPerCopiedRow = 6, kPerAwaitedRow = 36;
  static constexpr double kTurnedPlanesSlowdown = 1.5;
  static constexpr double kIdleWarpShare = 0.6;      ///< Warps without a strip issue nothing, but hold their place.
  static constexpr double kLoneBlockSlowdown = 0.8;  ///< Few blocks cannot hide each other's copies.
  static constexpr double kCrampedSlowdown = 1.12;   ///< Copies pass through L1, which has what shared memory leaves.
};

struct TiledConfig {
  Tiling tiling;
  bool is_turned;
  std::size_t shared_bytes = 0;
  double blocks = 0;
  bool restarts = false;
};

/// A 1-D problem with its axes exchanged, so that strips run along its one long axis, where they reuse their inputs.
inline Problem turned(Problem problem) {
  const ConvAxis axis = geometry_of(problem).columns;
  const auto turn = [](ArrayDesc& array) {
    std::swap(array.shape[2], array.shape[3]);
    std::swap(array.strides[2], array.strides[3]);
  };
  turn(problem.x);
  turn(problem.w);
  for_each_output_sized(problem, turn);
  problem.conv = conv_of(axis, {}, problem.conv);
  return problem;
}

class TurnedKernel final : public Kernel {
 public:
  explicit TurnedKernel(std::shared_ptr<const Kernel> kernel) : kernel_(std::move(kernel)) {}

  [[nodiscard]] MemoryNeeds memory() const override { return kernel_->memory(); }
  Status load(const Device& device) const override { return kernel_->load(device); }
  Status launch(const Call& call) const override {
    return kernel_->launch({turned(call.problem), call.args, call.stream});
  }

 private:
  std::shared_ptr<const Kernel> kernel_;
};

class TilePlanner {
 public:
  TilePlanner(const Request& request, bool is_turned, int flush_strips, Search<TiledConfig>& search)
      : request_(request), is_turned_(is_turned), flush_strips_(flush_strips), search_(search) {}

  void offer_tiles() const {
    for (const bool reuse : {true, false}) {
      const Tiling blank(shape_, reuse);
      // The same tiles would only take more instructions. A gradient may gain from having more jobs.
      if (!reuse && !is_gradient_ && shape_.rows.down * shape_.rows.up * shape_.rows.dilation == 1) break;
      if (is_integer(problem_.x.type) && products_in_length(blank.chains) > exact_products(problem_)) continue;
      if (!is_gradient_ && !TiledParams<float>::Epilogue::takes(problem_, TiledParams<float>::line_step(blank)))
        continue;
      // The likely winners come first, so that their times rule out more of the others.
      for (const int most_groups : x_.channels_last ? kGroupsOfPixels : kGroupsOfPlanes) {
        if (most_groups >= 2 * shape_.groups) continue;
        for (int columns = std::min(shape_.columns.outputs, 4096); columns > 0; columns = halved(columns)) {
          try_heights(blank, std::min(most_groups, shape_.groups), columns);
        }
      }
    }
  }

 private:
  using Costs = TiledCosts;

  static constexpr int kMostResidentBlocks = 4;
  static constexpr std::array kGroupsOfPixels{32, 64, 16, 128, 256, 8, 4, 2, 1};
  static constexpr std::array kGroupsOfPlanes{1, 2, 4, 8, 16, 32, 64, 128, 256};

  static int halved(int count) { return count > 1 ? ceil_div(count, 2) : 0; }

  static double exposure(int resident) { return 1 + Costs::kLoneBlockSlowdown / (resident * resident); }
  static int lengths_of(const Chains& chains) { return chains.tap_step * ceil_div(chains.links, kMostLinks); }

  [[nodiscard]] std::int64_t products_in_length(const Chains& chains) const {
    return std::int64_t{std::min(chains.links, kMostLinks)} *
           ceil_div(shape_.columns.taps, TapSteps(shape_.columns).taps) * shape_.fan_in;
  }

  [[nodiscard]] Accumulation chain_of(const Tiling& t, bool restarts) const {
    if (is_gradient_)
      return Accumulation::on_ordinary_cores(flush_strips_ * kStripRows)
          .then_added(t.job_threads.value() + kClosingSums);
    const std::int64_t products = products_in_length(t.chains);
    return restarts ? Accumulation::on_ordinary_cores(products).then_added(lengths_of(t.chains) * boxes_)
                    : Accumulation::on_ordinary_cores(products * lengths_of(t.chains) * boxes_);
  }

  /// Most tiles are ruled out by bounds on their size and time, which cost far less than a rating.
  void try_heights(const Tiling& blank, int groups, int columns) const {
    constexpr double kLeastPerTile = Costs::kPerBlock + Costs::kPerFill + Costs::kPerPiece + Costs::kPerCopiedRow;
    const double per_strip = instructions_for_strip(blank.chains);
    const int turns = is_gradient_ ? gradient_jobs(blank.chains) : 1;
    const Device& device = request_.device;
    const int channels = groups * shape_.fan_out;
    const double row_bytes =
        static_cast<double>(std::min<std::int64_t>(shape_.columns.inputs_under(columns), x_.width)) * groups *
        shape_.fan_in * x_.element_bytes * boxes_;
    const double tiles_across =
        images_ * ceil_div(shape_.columns.outputs, columns) * static_cast<double>(stored_channels_) / channels;
    const double output_traffic = result_bytes_ * traffic_factor(problem_.y, channels, columns);
    const int band_rows = kStripRows * blank.chains.spacing;
    for (int bands = std::min(ceil_div(shape_.rows.outputs, band_rows), 64); bands > 0; bands = halved(bands)) {
      const double input_bytes = row_bytes * static_cast<double>(shape_.rows.inputs_under(bands * band_rows));
      if (input_bytes > static_cast<double>(device.shared_memory_per_block)) continue;
      const double tiles = tiles_across * ceil_div(shape_.rows.outputs, bands * band_rows);
      const double strips = static_cast<double>(bands) * blank.chains.spacing * columns * channels * turns;
      const double instructions =
          kTiledThreads * kLeastPerTile + std::max(strips, Costs::kIdleWarpShare * kTiledThreads) * per_strip;
      const double least = exposure(kMostResidentBlocks) *
                           seconds_for(device, tiles * instructions, tiles * input_bytes + output_traffic);
      if (!search_.best() || kLaunchSeconds + least < search_.best()->cost.seconds)
        offer(blank, groups, columns, bands);
    }
  }

  void offer(Tiling t, int groups, int columns, int bands) const {
    const Device& device = request_.device;
    const int channels = groups * shape_.fan_out;
    t.groups = groups;
    t.strips = bands * t.chains.spacing;
    t.rows = t.strips * kStripRows;
    const int input_columns = shape_.columns.inputs_under(columns);
    if (std::int64_t{groups} * shape_.fan_in * shape_.fan_out * std::max(columns, input_columns) > (1 << 16) ||
        std::int64_t{t.strips} * columns * channels > (1 << 24) || (is_gradient_ && channels > kTiledThreads)) {
      return;
    }
    t.input = Box(x_, shape_.rows.inputs_under(t.rows), input_columns, groups * shape_.fan_in);
    std::int64_t shared = boxes_ * t.input.bytes() + std::int64_t{4} * channels * shape_.fan_in * t.filter_pitch();
    if (is_gradient_) {
      t.gradient = Box(y_, std::min(t.rows, shape_.rows.outputs), columns, channels);
      shared = std::max<std::int64_t>(t.input.bytes() + t.gradient.bytes(), 4 * kMostLinks * kTiledThreads);
    }
    // Offsets of rows in the padding must not wrap around into the box.
    const std::int64_t farthest_row = std::int64_t{t.rows + kMostLinks * t.chains.spacing} * shape_.rows.down +
                                      shape_.rows.reach() + std::abs(shape_.rows.pad) + std::int64_t{t.rows};
    if (static_cast<std::size_t>(shared) > device.shared_memory_per_block ||
        farthest_row * std::max(t.input.pitch, t.gradient.pitch) > (1 << 30)) {
      return;
    }

    t.columns = Divisor(columns);
    t.channels = Divisor(channels);
    t.spacing = Divisor(t.chains.spacing);
    t.tap_step = Divisor(t.chains.tap_step);
    t.filter_rows = Divisor(shape_.rows.taps);
    t.fan_out = Divisor(shape_.fan_out);
    t.channel_tiles = Divisor(ceil_div(stored_channels_, channels));
    t.column_tiles = Divisor(ceil_div(shape_.columns.outputs, columns));
    t.row_tiles = Divisor(ceil_div(shape_.rows.outputs, t.rows));
    const double places = images_ * t.row_tiles.value() * t.column_tiles.value();
    if (places > (1 << 30)) return;
    t.places = static_cast<int>(places);

    const int resident = resident_blocks(device, static_cast<std::size_t>(shared), kMostResidentBlocks);
    TiledConfig config{t, is_turned_, static_cast<std::size_t>(shared)};
    const double per_thread = is_gradient_ ? share_out_gradient(config, resident) : instructions_for_outputs(config);
    if (config.blocks > INT32_MAX || places / config.tiling.splits * config.tiling.job_turns > (1 << 30)) return;
    const double tiles = places * t.channel_tiles.value();
    const double products = tiles * boxes_ * t.rows * columns * channels * shape_.fan_in * shape_.taps() /
                            (shape_.rows.up * shape_.columns.up);
    const double bytes =
        tiles * boxes_ * t.input.rows * t.input.pitch * traffic_factor(problem_.x, t.input.channels, t.input.columns) +
        result_bytes_ * traffic_factor(problem_.y, channels, columns);
    const double blocks = std::max<double>(config.blocks + device.multiprocessors, 3 * device.multiprocessors);
    const bool is_cramped =
        !is_gradient_ && 3 * config.shared_bytes * resident > 2 * device.shared_memory_per_multiprocessor;
    // In a turned NCHW problem, neighbouring threads lie a strip apart, which costs bank conflicts and partial stores.
    const double slowdown = (is_cramped ? Costs::kCrampedSlowdown : 1) *
                            (is_turned_ && !x_.channels_last ? Costs::kTurnedPlanesSlowdown : 1);
    const double seconds =
        slowdown * exposure(resident) * seconds_for(device, blocks * kTiledThreads * per_thread, bytes);
    config.restarts = problem_.x.type == DataType::fp32 &&
                      (request_.problem.x.shape.rank() == 3 || !search_.limit().admits(chain_of(config.tiling, false)));
    const MemoryNeeds memory = GradientSink::memory(problem_, config.tiling.splits);
    search_.offer(config, {kLaunchSeconds + seconds + GradientSink::second_pass_seconds(memory, device), 2 * products,
                           chain_of(config.tiling, config.restarts), memory});
  }

  static double instructions_to_fill(const Box& box) {
    const double per_row = box.pitch < 4 * box.row_pieces.value() ? Costs::kPerAwaitedRow : Costs::kPerCopiedRow;
    return ceil_div(box.row_pieces.value(), kTiledThreads) *
               (Costs::kPerPiece + per_row * ceil_div(box.rows, box.parallel_rows)) +
           Costs::kPerFill;
  }

  /// Counts one length of a chain in one column.
  static double instructions_for_length(const Chains& chains) {
    const double links = static_cast<double>(chains.links) / ceil_div(chains.links, kMostLinks);
    return Costs::kPerColumn + (kStripRows + 1) * links + Costs::kPerInput * (kStripRows + links - 1);
  }

  /// In a filter gradient, it counts one of the jobs.
  [[nodiscard]] double instructions_for_strip(const Chains& chains) const {
    if (is_gradient_) return Costs::kPerGradientStrip + Costs::kPerInput * kStripRows + instructions_for_length(chains);
    const double lengths = static_cast<double>(lengths_of(chains)) * boxes_ / shape_.rows.up;
    const int columns = shape_.fan_in * ceil_div(shape_.columns.taps, shape_.columns.up);
    return Costs::kPerStrip + lengths * (Costs::kPerLength + columns * instructions_for_length(chains));
  }

  [[nodiscard]] int gradient_jobs(const Chains& chains) const {
    return shape_.columns.taps * lengths_of(chains) + (problem_.filter_gradient.bias ? 1 : 0);
  }

  [[nodiscard]] double instructions_for_outputs(TiledConfig& config) const {
    const Tiling& t = config.tiling;
    config.blocks = static_cast<double>(t.places) * t.channel_tiles.value();
    const double per_strip = instructions_for_strip(t.chains);
    const double strips = static_cast<double>(t.strips) * t.columns.value() * t.channels.value() / kTiledThreads;
    const double weights =
        static_cast<double>(t.channels.value()) * shape_.fan_in * shape_.taps() * frames_.axis.taps / kTiledThreads;
    return Costs::kPerBlock + boxes_ * instructions_to_fill(t.input) + Costs::kPerWeight * weights +
           (strips + Costs::kIdleWarpShare * (std::ceil(strips) - strips)) * per_strip;
  }

  [[nodiscard]] double share_out_gradient(TiledConfig& config, int resident) const {
    Tiling& t = config.tiling;
    t.jobs = gradient_jobs(t.chains);
    const int channel_threads = kTiledThreads / t.channels.value();
    t.job_blocks = Divisor(ceil_div(t.jobs, channel_threads));
    t.block_jobs = Divisor(ceil_div(t.jobs, t.job_blocks.value()));
    t.job_threads = Divisor(channel_threads / t.block_jobs.value());
    t.job_turns = ceil_div(t.strips * t.columns.value(), t.job_threads.value());
    const double per_split = static_cast<double>(t.channel_tiles.value()) * t.job_blocks.value();
    const auto wanted_splits = static_cast<int>(4 * resident * request_.device.multiprocessors / per_split);
    const int rounds = ceil_div(t.places, std::clamp(wanted_splits, 1, GradientSink::most_splits(request_)));
    t.splits = ceil_div(t.places, rounds);
    config.blocks = per_split * t.splits;
    const double per_strip = instructions_for_strip(t.chains);
    const double per_tile = Costs::kPerGradientTile + instructions_to_fill(t.input) + instructions_to_fill(t.gradient) +
                            t.job_turns * per_strip;
    return Costs::kPerGradientBlock + rounds * per_tile;
  }

  const Request& request_;
  bool is_turned_;
  int flush_strips_;
  Search<TiledConfig>& search_;
  const Problem problem_ = is_turned_ ? turned(request_.problem) : with_frames_as_rows(request_.problem);
  Correlation shape_{is_turned_ ? problem_ : request_.problem};
  Frames frames_{shape_.frames};
  int boxes_ = frames_.most_taps();
  double images_ = static_cast<double>(shape_.images) * frames_.axis.outputs;
  BoxedTensor x_{problem_.x}, y_{problem_.y};
  bool is_gradient_ = problem_.pass == Pass::backward_filter;
  int stored_channels_ = stored_channels_of(problem_);
  double result_bytes_ = static_cast<double>(problem_.y.shape.elements()) * size_of(problem_.y.type);
};

template <class T, class Functor, Pass P, bool HasDepth>
struct Tiled : DepthwiseMethod<T, Functor, P> {
  using Config = TiledConfig;

  static constexpr Features kFeatures =
      DepthwiseMethod<T, Functor, P>::kFeatures | (HasDepth ? Feature::depth : Features{});

  static std::string name() { return "depthwise_tiled"; }

  static Status search(const Request& request, Search<Config>& search) {
    CONVOY_TRY(check_fits_family(request.problem));
    CONVOY_TRY(check_even_rows(request.problem));
    TilePlanner(request, false, kFlushStrips<T>, search).offer_tiles();
    // A user's functor would be handed exchanged coordinates.
    if (std::is_same_v<Functor, NoFunctor> && Correlation(request.problem).images_as_rows)
      TilePlanner(request, true, kFlushStrips<T>, search).offer_tiles();
    return {};
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    const Tiling& t = config.tiling;
    const LaunchShape shape{dim3(static_cast<unsigned>(config.blocks)), kTiledThreads, config.shared_bytes};
    std::shared_ptr<const Kernel> kernel;
    if constexpr (P == Pass::backward_filter) {
      kernel = make_kernel<GradientLauncher<TiledGradientParams<T>>>(tiled_gradient_kernel<T>, t, shape,
                                                                     GradientSink::memory(request.problem, t.splits));
    } else {
      constexpr bool kMayRestart = Traits<T>::kIsFp32 || Traits<T>::kIsInteger;
      auto function = config.restarts ? tiled_kernel<T, kMayRestart, false, Functor>
                                      : tiled_kernel<T, Traits<T>::kIsInteger, false, Functor>;
      if (request.problem.x.shape.rank() == 3) function = tiled_kernel<T, kMayRestart, HasDepth, Functor>;
      kernel = make_kernel<Launcher<TiledParams<T>, Functor>>(function, t, shape);
    }
    return config.is_turned ? make_kernel<TurnedKernel>(kernel) : kernel;
  }
};

CONVOY_END_PER_FILE
