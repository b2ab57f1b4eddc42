// The portable kernel's planner: how to read the input, how far to split the reduction, the cost and the launch.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <string>

#include "convoy/core/method.hpp"
#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/dense/sm80/portable/kernel.cuh"

CONVOY_BEGIN_PER_FILE(gpu::dense)

struct PortableWork {
  std::int64_t blocks;
  int resident;            ///< Blocks on a multiprocessor at once.
  double k_blocks;         ///< Of a block.
  double k_block_seconds;  ///< For one k-block's MMAs, with the multiprocessor to itself.
  int stage_bytes;
  int plane_pixels;  ///< Those that a k-block's copies from planes span, or 0.
  int tile_outputs;
  bool has_subtiles;
};

/// The time follows from the waves of blocks and from the traffic.
inline double portable_seconds(const Problem& problem, const PortableWork& work, const Device& device) {
  const auto& c = cost_constants.portable;
  const double k_block = std::hypot(work.k_block_seconds * device.clock_hz, c.per_byte * work.stage_bytes) +
                         c.per_plane_pixel * work.plane_pixels;
  const TensorDesc& y = problem.y;
  const bool has_planar_bytes = size_of(y.type) == 1 && y.strides.c() != 1 && y.lanes <= 4;
  const double per_output = (work.has_subtiles ? c.per_subtile_value : c.per_output) +
                            (has_planar_bytes ? c.per_planar_byte : 0) +
                            (has_smooth_activation(problem) ? c.per_activated_output : 0);
  const double busy = work.k_blocks * k_block + c.per_block + work.tile_outputs * per_output;
  const double waiting = work.k_blocks * c.k_block_latency + c.block_latency;
  // Blocks that run together fill most of each other's waits.
  const auto wave = [&](std::int64_t blocks) {
    return blocks > 0 ? static_cast<double>(blocks) * busy + waiting / static_cast<double>(blocks) : 0;
  };
  const std::int64_t each = ceil_div(work.blocks, device.multiprocessors);
  const std::int64_t full_waves = each / work.resident;
  const double blocks =
      (static_cast<double>(full_waves) * wave(work.resident) + wave(each % work.resident)) / device.clock_hz;
  const double traffic = memory_seconds(problem, device, c.share_of_bandwidth);
  return kLaunchSeconds + slowest_of(blocks, traffic) + phased_store_seconds(problem, device);
}

/// A PortableTile as plain values for one device, so that the planner is compiled once for all tiles.
struct PortableShape {
  int channels, pixels, resident_blocks;
  PipelineShape pipeline;
  std::size_t table_bytes;
  VectorRuns runs;
  bool can_read_planes;
  double operations_per_second;
  int mmas_per_product, run_products;
  Accumulation (*accumulation)(std::int64_t products);

  [[nodiscard]] int k_block_vectors() const { return pipeline.row_bytes / kFullAlignment; }
  [[nodiscard]] int stage_bytes() const { return pipeline.row_bytes * (channels + pixels); }
};

/// One way to run a problem: from planes or from pixels, and in so many splits of the reduction.
template <class T>
struct PortableConfig {
  PortableShape shape;
  Operands<T> operands;
  Reduction reduction;
  std::int64_t tiles;
  int k_blocks, split_k_blocks;

  PortableConfig(const Request& request, const PortableShape& tile, InputReading reading)
      : shape(tile),
        operands(request.problem, request.device, reading, kSignedBytes),
        reduction(reduction_of(request.problem)),
        tiles(reduction.slices.set_tile(shape.channels, shape.pixels, PixelIndex(request.problem).count)),
        k_blocks(k_blocks_for(std::int64_t{reduction.slices.rows.most_taps().value()} *
                              reduction.slices.columns.most_taps().value())),
        split_k_blocks(k_blocks) {}

  [[nodiscard]] int splits() const { return ceil_div(k_blocks, split_k_blocks); }

  [[nodiscard]] Status check(const Problem& problem, const Device& device) const {
    CONVOY_TRY(operands.check());
    const MemoryNeeds packed = operands.memory();
    const std::size_t longest =
        std::max({problem.x.span_bytes(), problem.w.span_bytes(), packed.packed_filter, packed.scratch});
    if (longest / kFullAlignment > INT32_MAX) return unsupported("x or the filter spans over 32 GiB");
    if (shared_bytes() > device.shared_memory_per_block) return unsupported("its stages do not fit in shared memory");
    return tiles <= INT32_MAX ? Status{} : unsupported("it has too many tiles");
  }

  /// The kernel that adds the partials knows no groups, phases or zero points. A few tiles may split until they
  /// fill the GPU.
  [[nodiscard]] int most_splits(const Problem& problem, const Device& device) const {
    const Features features = features_of(problem);
    const bool is_plain =
        !features.has(Feature::groups) && !features.has(Feature::input_zero_point) && !reduction.slices.has_phases();
    const auto to_fill = static_cast<int>(std::int64_t{shape.resident_blocks} * device.multiprocessors / tiles);
    return is_plain ? std::min(k_blocks, std::max(OutputPartials::most_splits(problem.y), to_fill)) : 1;
  }

  [[nodiscard]] MemoryNeeds memory(const Problem& problem) const {
    MemoryNeeds needs = operands.memory();
    if (splits() > 1) needs.scratch += static_cast<std::size_t>(splits()) * OutputPartials::bytes(problem.y);
    return needs;
  }

  /// A short reduction uses only some of the stages, which leaves room for more blocks.
  [[nodiscard]] std::size_t shared_bytes() const {
    const auto stages = static_cast<std::size_t>(std::min(shape.pipeline.stages, split_k_blocks)) * shape.stage_bytes();
    return std::max({stages, kSubtileBytes + sizeof(SubtileTables), shape.table_bytes});
  }

  [[nodiscard]] Cost cost(const Problem& problem, const Device& device) const {
    // A phase has only its share of the taps.
    const Shape2d& w = problem.w.shape;
    const double mean_k_blocks = reduction.slices.has_phases()
                                     ? static_cast<double>(k_blocks_for(w.r() * w.s())) / reduction.slices.phases()
                                     : k_blocks;
    const int depth = shape.pipeline.row_bytes / int{sizeof(T)};
    const double k_block_operations = 2.0 * shape.channels * shape.pixels * static_cast<double>(depth);
    const auto resident =
        std::min<std::size_t>(shape.resident_blocks, device.shared_memory_per_multiprocessor / shared_bytes());
    PortableWork work{};
    work.blocks = tiles * splits();
    work.resident = std::max(static_cast<int>(resident), 1);
    work.k_blocks = splits() > 1 ? split_k_blocks : mean_k_blocks;
    work.k_block_seconds = k_block_operations * device.multiprocessors / shape.operations_per_second;
    work.stage_bytes = shape.stage_bytes();
    work.plane_pixels = reduction.reads_planes ? shape.pixels * std::min(PixelIndex(problem).column_stride, 8) : 0;
    work.tile_outputs = shape.channels * shape.pixels;
    work.has_subtiles = splits() == 1 && vector_axis_for(problem, shape.runs) == VectorAxis::none;
    const double seconds = operands.repack_seconds(device, problem.pass) + portable_seconds(problem, work, device) +
                           (splits() > 1 ? OutputPartials::seconds(problem.y, splits(), device) : 0);
    const std::int64_t run = std::min<std::int64_t>(
        std::int64_t{split_k_blocks} * depth, Traits<T>::kIsInteger ? reduction_length(problem) : shape.run_products);
    return {seconds, static_cast<double>(tiles) * mean_k_blocks * k_block_operations * shape.mmas_per_product,
            shape.accumulation(run), memory(problem)};
  }

 private:
  [[nodiscard]] int k_blocks_for(std::int64_t taps) const {
    return static_cast<int>(ceil_div(taps * reduction.tap_vectors.value(), shape.k_block_vectors()));
  }

  [[nodiscard]] Reduction reduction_of(const Problem& problem) const {
    const Shape2d& x = problem.x.shape;
    const bool reads_planes = operands.reading() == InputReading::planes;
    const int vectors = operands.channels() / Operands<T>::kVectorChannels;
    return {Slices(problem, geometry_of(problem), operands.channels()),
            Divisor(reads_planes ? round_up(vectors, shape.k_block_vectors()) : vectors),
            static_cast<int>(problem.y.shape.c()),
            static_cast<int>(x.c() / problem.conv.group_count()),
            static_cast<int>(x.h()),
            static_cast<int>(x.w()),
            static_cast<std::uint32_t>(addressing_of(problem.x).channel),
            reads_planes};
  }
};

template <class T>
CONVOY_COLD Status search_portable(const Request& request, const PortableShape& shape,
                                   Search<PortableConfig<T>>& search) {
  const auto& [problem, device, options] = request;
  CONVOY_TRY(check_fits_slices(problem));
  const std::int64_t groups = problem.conv.group_count();
  const bool can_read_planes = shape.can_read_planes && problem.x.lanes == 1 && problem.x.span() <= INT32_MAX &&
                               (groups == 1 || problem.x.shape.c() / groups % Operands<T>::kVectorChannels == 0);
  for (const InputReading reading : {InputReading::pixels, InputReading::planes}) {
    if (reading == InputReading::planes && !can_read_planes) continue;
    PortableConfig<T> config(request, shape, reading);
    CONVOY_TRY(config.check(problem, device));
    const int most_splits = config.most_splits(problem, device);
    for (int splits = 1; splits <= most_splits; splits += splits < OutputPartials::kUsualMostSplits ? 1 : splits) {
      config.split_k_blocks = ceil_div(config.k_blocks, splits);
      const MemoryNeeds memory = config.memory(problem);
      // The allowance leaves out a repacked filter, which beside a repacked x would use it up.
      const bool is_modest = memory.scratch <= workspace_allowance(problem) &&
                             memory.workspace(options.filter_is_prepared) <= workspace_bound(problem);
      if (splits > 1 && !is_modest) break;
      search.offer(config, config.cost(problem, device));
    }
  }
  return {};
}

template <class T, class Functor>
class PortablePlan final : public DenseKernel<T> {
 public:
  using Function = void (*)(PortableSchedule, OperandAddresses, OutputPartials, PortableEpilogue<T>, Functor);

  PortablePlan(Function kernel, const Request& request, const PortableConfig<T>& config)
      : DenseKernel<T>(request, config.operands),
        kernel_(kernel),
        config_(config),
        memory_(config.memory(request.problem)) {}

  [[nodiscard]] MemoryNeeds memory() const override { return memory_; }

  Status load(const Device& device) const override {
    CONVOY_TRY(config_.operands.load(device));
    if (config_.splits() > 1) CONVOY_TRY(reduction_.load(device));
    return load_kernel(kernel_, device, kPortableThreads);
  }

  Status launch(const Call& call) const override {
    const Problem& problem = call.problem;
    const Result<OperandAddresses> at = config_.operands.prepare(call);
    CONVOY_TRY(at.status());
    const int splits = config_.splits();
    PortableSchedule schedule{config_.reduction, config_.split_k_blocks,
                              problem.x.type == DataType::uint8 ? 0x80808080U : 0,
                              splits > 1 ? VectorAxis::channels : vector_axis_for(problem, config_.shape.runs)};
    schedule.reduction.x = strides_of(at->x, config_.reduction.reads_planes ? sizeof(T) : kFullAlignment);
    schedule.reduction.w = strides_of(at->w, kFullAlignment);
    const OutputPartials partials(problem.y, splits,
                                  static_cast<char*>(call.args.workspace) + config_.operands.memory().scratch);
    const dim3 grid(static_cast<unsigned>(config_.tiles), static_cast<unsigned>(splits));
    CONVOY_TRY(launch_kernel(kernel_, {grid, kPortableThreads, config_.shared_bytes()}, call.stream, schedule, *at,
                             partials, {problem, call.args, at->correction}, functor_of<Functor>(problem)));
    return reduction_.launch(partials.partials(), {partials, call}, call.stream);
  }

 private:
  static CopyStrides strides_of(const PixelRows& rows, std::int64_t unit) {
    const auto in_units = [&](std::int64_t bytes) { return static_cast<std::uint32_t>(bytes / unit); };
    return {in_units(rows.outer), in_units(rows.row), in_units(rows.column)};
  }

  Function kernel_;
  PortableConfig<T> config_;
  MemoryNeeds memory_;
  SplitKReduction<EpilogueSink<T, Functor>> reduction_;
};

template <class Tile, class Functor, Pass P>
struct PortableMethod : Method<typename Tile::Element, Functor, P> {
  using T = typename Tile::Element;
  using Mma = typename Tile::Mma;
  using Config = PortableConfig<T>;
  static constexpr Unit kUnit = Mma::kUnit;
  static constexpr Features kFeatures = Feature::groups | Feature::input_zero_point;
  static constexpr bool kRoundsToTf32 = std::is_same_v<Mma, TensorCoreMma<float>>;

  static std::string name() { return text("gemm_", Mma::kName, "_", Tile::kChannels, "x", Tile::kPixels); }

  static Status search(const Request& request, Search<Config>& search) {
    const Device& device = request.device;
    CONVOY_TRY(Mma::check(request));
    if (Tile::kYieldsToHopper && device.has_wgmma) {
      return unsupported("beside the Hopper kernels it is compiled only if family::PortableDense is named");
    }
    return search_portable<T>(
        request,
        {Tile::kChannels, Tile::kPixels, Tile::blocks_per_multiprocessor(device.has_async_copies),
         Tile::pipeline_shape(device.has_async_copies), sizeof(typename MmaTile<Tile>::Tables), TileOrder<Tile>::kRuns,
         kCanReadPlanes<Tile>, Mma::operations_per_second(device), Mma::kMmasPerProduct,
         Tile::kHasSecondLevel ? Mma::kRunProducts : INT32_MAX, Mma::accumulation},
        search);
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return make_kernel<PortablePlan<T, Functor>>(portable_kernel<Tile, Functor>, request, config);
  }
};

CONVOY_END_PER_FILE
