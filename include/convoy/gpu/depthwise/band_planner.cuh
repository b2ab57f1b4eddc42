// Chooses the banded kernels' tile by counting what a block does for each of a few hundred.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <type_traits>

#include "convoy/gpu/depthwise/banded_gradient_kernel.cuh"
#include "convoy/gpu/depthwise/banded_kernel.cuh"

namespace convoy::detail::CONVOY_GPU::depthwise {

/// What a block does for one tile.
struct BandWork {
  double loads = 0;        ///< Turns of a warp through PlaneSource::fill(), weighted by their length.
  double load_rounds = 0;  ///< Those that follow each other.
  double rows = 0;         ///< Filter rows that a warp takes through a run.
  double products = 0;
  double wavefronts = 0;  ///< Of shared memory, for the products.
  double jobs = 0;        ///< Sums that a warp hands on.
  double lines = 0;       ///< Turns of a warp through the epilogue, weighted likewise.
  double bytes = 0;
  double weights = 0;  ///< Once for all tiles.
};

template <class Plan>
struct RatedBands {
  Plan plan;
  BandWork work;
  double seconds;
};

/// `Plan` is BandedPlan or BandedGradientPlan.
template <class Plan>
class BandPlanner {
 public:
  using Rated = RatedBands<Plan>;

  explicit BandPlanner(const Request& request)
      : request_(request), problem_(request.problem), shape_(Correlation(problem_).with_images_as_rows()) {}

  [[nodiscard]] std::optional<Rated> best() const {
    std::optional<Rated> best;
    const int across = blocks_across(shape_.columns);
    const int least_groups = std::min(has_channels_last(problem_.x) ? 4 : 2, shape_.groups);
    for (int most_groups = least_groups; most_groups < std::min(2 * shape_.groups, 65); most_groups *= 2) {
      for (int blocks = 1; blocks < std::min(2 * across, 33); blocks *= 2) {
        if (blocks < std::min(across, 2)) continue;
        const int run = shape_.columns.down > 1 ? 1 : std::min(blocks, kMostRunBlocks);
        const int runs = ceil_div(ceil_div(across, ceil_div(across, blocks)), run);
        BandCut cut{std::min(most_groups, shape_.groups), 0, 0, run, runs};
        for (const int row_blocks : {1, 2, 3, 4, 7, 14}) {
          if (!set_rows(cut, row_blocks * kBlockRows)) continue;
          const std::optional<Rated> rated = rate(cut);
          if (!rated) break;
          if (!best || rated->seconds < best->seconds) best = rated;
        }
      }
    }
    return best;
  }

 private:
  static constexpr bool kIsGradient = std::is_same_v<Plan, BandedGradientPlan>;

  /// For at most `most` stacked rows. Returns whether that has changed the cut.
  bool set_rows(BandCut& cut, int most) const {
    const auto balanced = [](int extent, int size) { return ceil_div(extent, ceil_div(extent, size)); };
    const int phase_rows = ceil_div(shape_.rows.outputs, shape_.rows.up);
    const int images = balanced(shape_.images, std::max(most / phase_rows, 1));
    const int rows = std::min(balanced(phase_rows, most) * shape_.rows.up, shape_.rows.outputs);
    const bool has_changed = images != cut.images || rows != cut.rows;
    cut.images = images;
    cut.rows = rows;
    return has_changed;
  }

  /// Rules out the cuts whose sizes could overflow. None of them would fit in shared memory.
  [[nodiscard]] bool is_small(const BandCut& cut) const {
    const Axis& columns = shape_.columns;
    const double rows = std::max({shape_.rows.inputs_under(cut.rows), cut.rows, shape_.rows.taps});
    const double width = cut.run * cut.runs * kBlockColumns * columns.down * columns.up + columns.reach();
    return rows * width * cut.images * cut.groups * shape_.fan_in * shape_.fan_out < (1 << 22);
  }

  [[nodiscard]] std::optional<Rated> rate(const BandCut& cut) const {
    if (!is_small(cut)) return {};
    Plan plan({shape_, cut, Pieces(problem_.x, cut.groups * shape_.fan_in)}, problem_.y);
    BandTiling& t = plan.tiling;
    const Device& device = request_.device;
    const auto shared = static_cast<std::size_t>(plan.shared_bytes());
    const std::int64_t channel_tiles =
        ceil_div(kIsGradient ? shape_.filters() : round_up(problem_.y.shape.c(), problem_.y.lanes), t.channels);
    const std::int64_t places =
        saturating_mul(ceil_div(shape_.images, t.images), std::int64_t{t.row_tiles.value()} * t.column_tiles.value());
    if (shared > device.shared_memory_per_block || places > (1 << 30)) return {};

    const int resident =
        std::clamp(static_cast<int>(device.shared_memory_per_multiprocessor / (shared + 1024)), 1, kMostBandBlocks);
    const BandWork work = work_of(plan);
    const int most_parts = kIsGradient ? PartialSums::most_parts(request_) : INT32_MAX;
    t.channel_tiles = Divisor(channel_tiles);
    t.places = static_cast<int>(places);
    double seconds = HUGE_VAL;
    for (const int waves : {1, 2, 4}) {
      const auto wanted = static_cast<int>(waves * resident * device.multiprocessors / channel_tiles);
      const int rounds = ceil_div(t.places, std::clamp(wanted, 1, most_parts));
      const int parts = ceil_div(t.places, rounds);
      const double time = seconds_for(work, rounds, ceil_div(channel_tiles * parts, device.multiprocessors), resident);
      if (time >= seconds) continue;
      seconds = time;
      t.parts = parts;
    }
    return Rated{plan, work, seconds + (kIsGradient && t.parts > 1 ? kLaunchSeconds : 0)};
  }

  static void add_fill(BandWork& work, const TensorDesc& tensor, const Planes& planes, int columns) {
    const bool is_copied = !planes.pieces.channels_last && planes.pieces.elements > 1 && size_of(tensor.type) == 2;
    work.loads += ceil_div(planes.loads, kWarpSize) * (is_copied ? 1 : 1 + 0.25 * planes.pieces.channels());
    work.load_rounds += is_copied ? 1 : ceil_div(planes.loads, kBandThreads);
    add_bytes(work, tensor, planes.channels, planes.images * planes.rows, columns);
  }

  static void add_bytes(BandWork& work, const TensorDesc& tensor, int channels, int rows, int most_columns) {
    const auto columns = static_cast<int>(std::min<std::int64_t>(most_columns, tensor.shape.w()));
    work.bytes += traffic_factor(tensor, channels, columns) * channels * rows * columns * size_of(tensor.type);
  }

  [[nodiscard]] BandWork work_of(const Plan& plan) const {
    const BandTiling& t = plan.tiling;
    BandWork work;
    add_fill(work, problem_.x, t.input, shape_.columns.inputs_under(t.columns()));
    const double runs = t.runs * ceil_div(t.stacked_rows(), kBlockRows) * shape_.columns.up;
    const int conflicts = shape_.rows.down % 2 == 0 ? 2 : 1;
    work.weights = ceil_div(t.channels * shape_.fan_in * shape_.taps(), kWarpSize);
    if constexpr (kIsGradient) {
      add_fill(work, problem_.y, plan.gradient, t.columns());
      work.jobs = round_up(plan.jobs, kBandWarps) * t.steps;
      work.rows = work.jobs * runs * shape_.rows.taps * t.channels / plan.jobs;
      work.products = work.rows * t.run;
      work.wavefronts = 2 * (work.rows * (t.run + 1) * conflicts + work.jobs * runs * t.run);
    } else {
      add_bytes(work, problem_.y, t.channels, t.images * t.rows, t.columns());
      const int channel_warps = 1 << plan.jobs.channel_bits;
      const int lengths = ceil_div(t.steps, Plan::kMostSteps);
      work.jobs = round_up(plan.jobs.count, kBandWarps / channel_warps) * round_up(t.channels, channel_warps);
      const double filter_rows = work.jobs * shape_.fan_in * shape_.rows.taps / shape_.rows.up;
      work.rows = filter_rows * lengths;
      work.products = filter_rows * t.steps * t.run;
      work.wavefronts = 2 * filter_rows * ((lengths * (t.run - 1) + 2 * t.steps) * conflicts + t.steps);
      work.lines = ceil_div(plan.lines.count, kWarpSize) * (plan.vector > 1 ? 1.2 : 1);
    }
    return work;
  }

  /// A multiprocessor runs `blocks` with `rounds` tiles each, `resident` at a time. The constants are its clocks,
  /// fitted on an H200. Most of the work passes through the L1 cache, so its parts add up.
  [[nodiscard]] double seconds_for(const BandWork& w, int rounds, std::int64_t blocks, int resident) const {
    const Device& device = request_.device;
    const double bytes_per_clock = device.bytes_per_second / device.multiprocessors / device.clock_hz;
    const double busy = 70 * w.loads + 7.5 * w.rows + 0.8 * w.products + 0.5 * w.wavefronts +
                        (kIsGradient ? 80 : 16) * w.jobs + 72 * w.lines;
    const double conversions = is_integer(problem_.x.type) ? 1.08 : 1;  // Bytes go through FP16 and FP32.
    const double own = rounds * std::hypot(conversions * busy, 0.94 * w.bytes / bytes_per_clock) + 18 * w.weights;
    const double alone = 1.12 * own + rounds * (600 * w.load_rounds + 1700) + 3000;
    const auto count = static_cast<double>(blocks);
    return std::hypot(count * own, std::ceil(count / resident) * alone) / device.clock_hz;
  }

  const Request& request_;
  const Problem& problem_;
  Correlation shape_;
};

}  // namespace convoy::detail::CONVOY_GPU::depthwise
