// Plans the banded kernels, by counting what a block does for each of a few hundred tiles.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <type_traits>

#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/depthwise/banded/gradient_kernel.cuh"
#include "convoy/gpu/depthwise/banded/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::depthwise)

/// A multiprocessor's clocks, fitted on an H200. Most of the work passes through the L1 cache, so its parts add up.
struct BandedCosts {
  static constexpr double kPerLoad = 70, kPerRow = 7.5, kPerWavefront = 0.5, kPerJob = 16, kPerGradientJob = 80;
  static constexpr double kPerLine = 72, kPerWeights = 18;
  static constexpr double kShareOfMmaTime = 0.48;  ///< This much of the tensor cores' time is not hidden.
  static constexpr double kByteSlowdown = 1.08;    ///< Bytes go through FP16 and FP32.
  static constexpr double kShareOfMemoryTime = 0.94;
  static constexpr double kLoneSlowdown = 1.12, kLoadLatency = 600, kTileLatency = 1700, kBlockLatency = 3000;
};

/// What a block does for one tile.
struct BandWork {
  double loads = 0;        ///< Turns of a warp through PlaneSource::fill(), weighted by their length.
  double load_rounds = 0;  ///< Those that follow each other.
  double rows = 0;         ///< Filter rows that a warp takes through a run.
  double mmas = 0;
  double wavefronts = 0;  ///< Shared memory's, for the MMAs.
  double jobs = 0;        ///< Sets of accumulators that a warp hands on.
  double lines = 0;       ///< Turns of a warp through the epilogue, weighted likewise.
  double bytes = 0;
  double weights = 0;  ///< These are loaded once for all tiles.
};

/// `Plan` is BandedPlan or BandedGradientPlan.
template <class Plan>
class BandPlanner {
 public:
  BandPlanner(const Request& request, bool has_quads, Search<Plan>& search)
      : request_(request), has_quads_(has_quads), search_(search) {}

  void offer_tiles() const {
    const int across = blocks_across(shape_.columns);
    const int least_groups = std::min(has_channels_last(problem_.x) ? 4 : 2, shape_.groups);
    for (int most_groups = least_groups; most_groups < std::min(2 * shape_.groups, 65); most_groups *= 2) {
      for (int blocks = 1; blocks < std::min(2 * across, 33); blocks *= 2) {
        if (blocks < std::min(across, 2)) continue;
        const int run = shape_.columns.down > 1 ? 1 : std::min(blocks, kMostRunBlocks);
        const int runs = ceil_div(ceil_div(across, ceil_div(across, blocks)), run);
        BandTile tile{std::min(most_groups, shape_.groups), 0, 0, run, runs};
        for (const int row_blocks : {1, 2, 3, 4, 7, 14}) {
          if (set_rows(tile, row_blocks * kBlockRows) && !offer(tile)) break;
        }
      }
    }
  }

 private:
  using Costs = BandedCosts;
  static constexpr double kMmaOperations = 2.0 * kBlockRows * kBlockColumns * kBandDepth;
  static constexpr bool kIsGradient = std::is_same_v<Plan, BandedGradientPlan>;

  /// Gives the tile at most `most` stacked rows, and returns whether that has changed it.
  bool set_rows(BandTile& tile, int most) const {
    const int phase_rows = ceil_div(shape_.rows.outputs, shape_.rows.up);
    const int images = balanced(shape_.images, std::max(most / phase_rows, 1));
    const int rows = std::min(balanced(phase_rows, most) * shape_.rows.up, shape_.rows.outputs);
    const bool has_changed = images != tile.images || rows != tile.rows;
    tile.images = images;
    tile.rows = rows;
    return has_changed;
  }

  /// Rules out the tiles whose sizes could overflow. None of them would fit in shared memory.
  [[nodiscard]] bool is_small(const BandTile& tile) const {
    const Axis& columns = shape_.columns;
    const double rows = std::max({shape_.rows.inputs_under(tile.rows), tile.rows, shape_.rows.taps});
    const double width = tile.run * tile.runs * kBlockColumns * columns.down * columns.up + columns.reach();
    return rows * width * tile.images * tile.groups * shape_.fan_in * shape_.fan_out < (1 << 22);
  }

  /// Returns whether the tile fits.
  [[nodiscard]] bool offer(const BandTile& tile) const {
    if (!is_small(tile)) return false;
    Plan plan({shape_, tile, Pieces(problem_.x, tile.groups * shape_.fan_in)}, problem_.y, has_quads_);
    BandTiling& t = plan.tiling;
    const Device& device = request_.device;
    const auto shared = static_cast<std::size_t>(plan.shared_bytes());
    const std::int64_t channel_tiles = ceil_div(stored_channels_of(problem_), t.channels);
    const std::int64_t places =
        saturating_mul(ceil_div(shape_.images, t.images), std::int64_t{t.row_tiles.value()} * t.column_tiles.value());
    if (shared > device.shared_memory_per_block || places > (1 << 30)) return false;

    const int resident = resident_blocks(device, shared, kMostBandBlocks);
    const BandWork work = work_of(plan);
    const int most_splits = kIsGradient ? GradientSink::most_splits(request_) : INT32_MAX;
    t.channel_tiles = Divisor(channel_tiles);
    t.places = static_cast<int>(places);
    const double operations = work.mmas * kMmaOperations * t.places * t.channel_tiles.value();
    for (const int waves : {1, 2, 4}) {
      const auto wanted = static_cast<int>(waves * resident * device.multiprocessors / channel_tiles);
      const int rounds = ceil_div(t.places, std::clamp(wanted, 1, most_splits));
      t.splits = ceil_div(t.places, rounds);
      const MemoryNeeds memory = kIsGradient ? GradientSink::memory(problem_, t.splits) : MemoryNeeds{};
      const double seconds =
          seconds_for(work, rounds, ceil_div(channel_tiles * t.splits, device.multiprocessors), resident) +
          GradientSink::second_pass_seconds(memory, device);
      search_.offer(plan, {kLaunchSeconds + seconds, operations, chain_of(t, rounds), memory});
    }
    return true;
  }

  /// A gradient's longest chain of additions is the bias's: each lane adds its part of a tile's plane, 8 at a time.
  [[nodiscard]] Accumulation chain_of(const BandTiling& t, std::int64_t rounds) const {
    if (!kIsGradient) {
      const std::int64_t rows = std::int64_t{shape_.fan_in} * ceil_div(shape_.rows.taps, TapSteps(shape_.rows).taps);
      return {rows * shape_.columns.taps, rows * t.k_blocks, 0};
    }
    const std::int64_t row_blocks = ceil_div(t.stacked_rows(), kBlockRows);
    return {reduction_length(problem_), row_blocks * t.blocks(),
            (row_blocks * (t.blocks() + 1) / 2 + 2) * kBlockColumns + rounds * t.k_blocks};
  }

  static void add_fill(BandWork& work, const TensorDesc& tensor, const Planes& planes, int columns) {
    const bool is_copied = !planes.pieces.channels_last && planes.pieces.elements > 1 && size_of(tensor.type) > 1;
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
      work.jobs = round_up(plan.jobs, kBandWarps) * t.k_blocks;
      work.rows = work.jobs * runs * shape_.rows.taps * t.channels / plan.jobs;
      work.mmas = work.rows * t.run;
      work.wavefronts = 2 * (work.rows * (t.run + 1) * conflicts + work.jobs * runs * t.run);
    } else {
      add_bytes(work, problem_.y, t.channels, t.images * t.rows, t.columns());
      const int channel_warps = 1 << plan.jobs.channel_bits;
      const int lengths = ceil_div(t.k_blocks, Plan::kMostKBlocks);
      work.jobs = round_up(plan.jobs.count, kBandWarps / channel_warps) * round_up(t.channels, channel_warps);
      const double filter_rows = work.jobs * shape_.fan_in * shape_.rows.taps / shape_.rows.up;
      work.rows = filter_rows * lengths;
      work.mmas = filter_rows * t.k_blocks * t.run;
      work.wavefronts = 2 * filter_rows * ((lengths * (t.run - 1) + 2 * t.k_blocks) * conflicts + t.k_blocks);
      work.lines = ceil_div(plan.lines.count, kWarpSize) * (plan.vector > 1 ? 1.2 : 1);
    }
    return work;
  }

  /// A multiprocessor runs `blocks` with `rounds` tiles each, `resident` at a time.
  [[nodiscard]] double seconds_for(const BandWork& w, int rounds, std::int64_t blocks, int resident) const {
    const Device& device = request_.device;
    const double bytes_per_clock = device.bytes_per_second / device.multiprocessors / device.clock_hz;
    const double mma_clocks =
        kMmaOperations * device.multiprocessors * device.clock_hz / mma_rate(device, device.tensor_fp16_rate);
    const double busy = Costs::kPerLoad * w.loads + Costs::kPerRow * w.rows +
                        Costs::kShareOfMmaTime * mma_clocks * w.mmas + Costs::kPerWavefront * w.wavefronts +
                        (kIsGradient ? Costs::kPerGradientJob : Costs::kPerJob) * w.jobs + Costs::kPerLine * w.lines;
    const double conversions = is_integer(problem_.x.type) ? Costs::kByteSlowdown : 1;
    const double own = rounds * std::hypot(conversions * busy, Costs::kShareOfMemoryTime * w.bytes / bytes_per_clock) +
                       Costs::kPerWeights * w.weights;
    const double alone = Costs::kLoneSlowdown * own +
                         rounds * (Costs::kLoadLatency * w.load_rounds + Costs::kTileLatency) + Costs::kBlockLatency;
    const auto count = static_cast<double>(blocks);
    return std::hypot(count * own, std::ceil(count / resident) * alone) / device.clock_hz;
  }

  const Request& request_;
  bool has_quads_;
  Search<Plan>& search_;
  const Problem& problem_ = request_.problem;
  Correlation shape_{problem_};
};

/// For 16-bit and 8-bit types.
template <class T, class Functor, Pass P>
struct Banded : DepthwiseMethod<T, Functor, P, Unit::tensor_cores> {
  static constexpr bool kIsGradient = P == Pass::backward_filter;
  using Config = std::conditional_t<kIsGradient, BandedGradientPlan, BandedPlan>;

  static std::string name() { return "depthwise_banded"; }

  static Status search(const Request& request, Search<Config>& search) {
    const Problem& problem = request.problem;
    CONVOY_TRY(check_fits_family(problem));
    CONVOY_TRY(check_has_tensor_cores(request.device, data_type_of<PlaneElement<T>>));
    const Correlation shape(problem);
    const Addressing y = shape.addressing_for(problem.y);
    if (!PlaneSource<T>::can_read(problem.x, shape) || (y.row | y.column) > INT32_MAX / 4) {
      return unsupported("the rows of a tensor lie over 2^29 elements apart");
    }
    const bool has_quads = has_channels_last(problem.y) && BandedParams<T, 4>::Epilogue::takes(problem, {});
    BandPlanner<Config>(request, has_quads, search).offer_tiles();
    return {};
  }

  static std::shared_ptr<const Kernel> kernel([[maybe_unused]] const Request& request, const Config& plan) {
    const BandTiling& t = plan.tiling;
    const LaunchShape shape{dim3(static_cast<unsigned>(t.channel_tiles.value() * t.splits)), kBandThreads,
                            static_cast<std::size_t>(plan.shared_bytes())};
    if constexpr (kIsGradient) {
      return make_kernel<GradientLauncher<BandedGradientParams<T>>>(banded_gradient_kernel<T>, plan, shape,
                                                                    GradientSink::memory(request.problem, t.splits));
    } else {
      return plan.vector == 1
                 ? make_kernel<Launcher<BandedParams<T, 1>, Functor>>(banded_kernel<T, 1, Functor>, plan, shape)
                 : make_kernel<Launcher<BandedParams<T, 4>, Functor>>(banded_kernel<T, 4, Functor>, plan, shape);
    }
  }
};

CONVOY_END_PER_FILE
