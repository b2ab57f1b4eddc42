// The plan of the forward pass and the data gradient: one algorithm for each multiplier and width of strip.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/grouped/correlation/kernel.cuh"
#include "convoy/gpu/grouped/plan.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

template <class Multiplier, int Strip>
struct CorrelationPlanner {
  using T = typename Multiplier::Element;
  static constexpr int kKBlockProducts = kBatchPixels * Strip * kKBlockChannels<T>;

  /// On top of those in Fit. The wider strip leaves no registers to load fragments ahead.
  static constexpr double kSlowdown = by_multiplier<Multiplier>(Strip > kHalfChannels ? 1.12 : 1, 1.4, 1.04);

  const Request& request;
  Axes axes;
  Band band;
  PackedOperand x;
  std::int64_t strip_bytes;
  int room_for_weights;
  bool holds_weights, stores_elements;
  double item_k_blocks;  ///< Over all the taps of an average phase.
  double multiplying;    ///< Clocks for one of them.

  explicit CorrelationPlanner(const Request& asked)
      : request(asked),
        axes(asked.problem),
        band(asked.problem, Strip, kKBlockChannels<T>),
        x(operand_of(asked.problem.x)),
        strip_bytes(std::int64_t{band.most_k_blocks()} * axes.rows.filter_taps * axes.columns.filter_taps * Strip *
                    kMmaBytes),
        room_for_weights(static_cast<int>(asked.device.shared_memory_per_block * 2 / 3)),
        holds_weights(strip_bytes <= room_for_weights),
        stores_elements(PixelStores<Strip / 4, AnyOutputOf<T>>::vector_channels_of(asked.problem.y) == 1),
        item_k_blocks((Multiplier::kUnit == Unit::ordinary_cores ? band.share_of_k_blocks_for(4) : 1) *
                      band.most_k_blocks() * axes.rows.filter_taps * axes.columns.filter_taps / axes.phases()),
        multiplying(kSlowdown * Multiplier::clocks(asked.device, kKBlockProducts)) {}

  [[nodiscard]] MemoryNeeds memory() const {
    return {static_cast<std::size_t>(band.strips() * strip_bytes), x.packed_bytes()};
  }

  Result<TileConfig> best_config() const {
    TileSearch search(request);
    const bool may_map = can_map(request, axes);
    const bool may_stack = holds_weights && Multiplier::kUnit == Unit::tensor_cores;
    std::vector<TileShape> shapes = tile_shapes(axes, may_stack);
    if (may_stack && stores_elements) {
      const std::vector<TileShape> flat = tile_shapes(axes, false);
      shapes.insert(shapes.end(), flat.begin(), flat.end());
    }
    for (int strips = 1; strips <= std::min(band.strips(), 8); ++strips) {
      const int slabs = ceil_div(band.strips(), strips);
      const int weights = holds_weights ? strips * static_cast<int>(strip_bytes) : 0;
      if (ceil_div(band.strips(), slabs) != strips || weights > room_for_weights) continue;
      const int chunks = band.chunks_of_slab(strips);
      const int offset = strips * Strip * int{sizeof(Affine)} + weights + TilePipeline::kBarrierBytes;
      for (const TileShape& tile : shapes) {
        BoxShape patch = BoxShape::patch(axes, tile, chunks, may_map);
        if (!patch.fits_a_map()) patch = BoxShape::patch(axes, tile, chunks, false);
        const int batches = ceil_div(tile.pixels(), kBatchPixels);
        const int stage_bytes = patch.bytes() + batches * kBatchPixels * int{sizeof(Target)};
        TileConfig config{tile, patch, slabs, strips, axes.tiles(tile), {offset, stage_bytes, patch.is_mapped ? 1 : 0}};
        for (int most = kMostWarps; most >= std::max(strips, 2); most /= 2) {
          const int warps = strips * ceil_div(batches, ceil_div(batches, most / strips));
          if (config.warps == warps) continue;
          config.warps = warps;
          search.offer(config, cost(config, batches * strips), INT32_MAX, [](const TileConfig&) { return 0.0; });
        }
      }
    }
    return search.winner();
  }

  [[nodiscard]] TileCost cost(const TileConfig& config, int items) const {
    constexpr double kHalves = 1.0 * Strip / kHalfChannels;
    constexpr double kEpilogues = Traits<T>::kIsInteger ? 2 : kHalves;  // Bytes take as long in either width of strip.
    const TileShape& tile = config.tile;
    const int shared_rows = tile.stack > 1 ? axes.rows.taps - axes.rows.taps % kSharingTaps : 0;
    const double per_fragment = 1 + config.patch.conflicts + (Traits<T>::kIsFp8 ? Fit::kReadsToWiden : 0);
    const double reads = (kStack - 2.0 * shared_rows / axes.rows.taps) * per_fragment + kHalves;
    const double epilogues = kEpilogues * (has_smooth_activation(request.problem) ? Fit::kActivatedEpilogue : 1);
    TileCost total(config.warps, items, {item_k_blocks * multiplying, item_k_blocks * reads, epilogues});
    total.add_box(config.patch);
    if (!holds_weights) total.add_bytes(items * item_k_blocks * Strip * kMmaBytes);
    const double outputs = static_cast<double>(tile.pixels()) * config.slab_units * Strip;
    total.add_bytes(outputs * size_of(request.problem.y.type));
    if (stores_elements && request.problem.y.strides.c() != 1) {
      const bool rows_join = tile.stack == 1 && tile.columns == axes.columns.points;
      total.add_runs(outputs /
                     std::min(rows_join ? kWarpSize : tile.columns, tile.stack > 1 ? kFragmentPixels : kWarpSize));
    }
    return total;
  }
};

template <class Multiplier, int Strip, class Functor, Pass P>
struct Correlation : Method<typename Multiplier::Element, Functor, P> {
  using T = typename Multiplier::Element;
  using Planner = CorrelationPlanner<Multiplier, Strip>;
  using Config = TileConfig;
  static constexpr Unit kUnit = Multiplier::kUnit;
  static constexpr bool kRoundsToTf32 = Multiplier::kRoundsToTf32;
  static constexpr Features kFeatures = Feature::groups | Feature::input_zero_point;

  static std::string name() { return text("grouped_", Multiplier::kName, "_", Strip); }

  static Status search(const Request& request, Search<Config>& search) {
    constexpr std::size_t kMostFilterBytes = 60'000'000;
    CONVOY_TRY(check_fits_family(request.problem));
    CONVOY_TRY(Multiplier::check(request));
    const Planner planner(request);
    if (planner.memory().packed_filter > kMostFilterBytes) {
      return unsupported("the filter, with its zeros, would take over ", kMostFilterBytes, " bytes");
    }
    const Result<TileConfig> config = planner.best_config();
    CONVOY_TRY(config.status());
    const double items =
        static_cast<double>(config->tiles) * ceil_div(config->tile.pixels(), kBatchPixels) * planner.band.strips();
    const int taps = planner.axes.rows.taps * planner.axes.columns.taps;
    // A forward filter is usually prepared ahead, but in training it changes with every step.
    const double packing = P == Pass::backward_data ? kLaunchSeconds : 0;
    search.offer(*config, {config->seconds + packing + planner.x.repack_seconds(request.device),
                           2 * items * planner.item_k_blocks * Planner::kKBlockProducts * Multiplier::kMmasEach,
                           WarpTile<Multiplier, Strip>::accumulation(planner.band, taps), planner.memory()});
    return {};
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    return make_kernel<Loaded>(Planner(request), config);
  }

 private:
  struct Loaded final : Kernel {
    PackedOperand x;
    CorrelationSchedule schedule;
    LaunchShape shape;
    MemoryNeeds needs;
    int multiprocessors;
    Repack<T> repack;
    decltype(&pack_filter_kernel<T, Strip>) pack = pack_filter_kernel<T, Strip>;
    decltype(&correlation_kernel<Multiplier, Strip, Functor>) correlate =
        correlation_kernel<Multiplier, Strip, Functor>;

    Loaded(const Planner& planner, const TileConfig& config)
        : x(planner.x),
          schedule{planner.band,
                   Tiling(planner.axes, config.tile),
                   Box(config.patch, x.desc(), config.slabs,
                       [&](int slab) { return planner.band.reach(slab * config.slab_units).first; }),
                   config.pipeline,
                   Divisor(config.slabs),
                   Divisor(config.slab_units),
                   ceil_div(config.tile.pixels(), kBatchPixels),
                   config.patch.bytes(),
                   static_cast<int>(planner.strip_bytes),
                   planner.holds_weights,
                   !allows(planner.request.options.math, Math::standard),
                   planner.request.problem.x.type == DataType::uint8 ? 0x80808080U : 0},
          shape(config.launch_shape()),
          needs(planner.memory()),
          multiprocessors(planner.request.device.multiprocessors) {}

    [[nodiscard]] MemoryNeeds memory() const override { return needs; }

    Status load(const Device& device) const override {
      if (x.packed_bytes() > 0) CONVOY_TRY(repack.load(device));
      CONVOY_TRY(load_kernel(pack, device));
      return load_kernel(correlate, device);
    }

    Status pack_filter(const Call& call, void* packed) const override {
      const FilterPacker<T, Strip> packer(call.problem, call.args, schedule.band, packed);
      return launch_kernel(pack, grid_stride_shape(packer.pairs()), call.stream, packer);
    }

    Status launch(const Call& call) const override {
      const Problem& problem = call.problem;
      const Arguments& args = call.args;
      CONVOY_TRY(x.copy(repack, args.x, args.workspace, problem.x.quantization, multiprocessors, call.stream));
      Source source{{},
                    x.rows(args.x, args.workspace),
                    static_cast<std::uint8_t>(problem.x.quantization.zero_point) * 0x01010101U};
      CONVOY_TRY(schedule.patch.map(source, x.desc()));
      HeadStart head_start;
      if (x.packed_bytes() == 0) head_start.add(problem.x, args.x);
      return launch_kernel(correlate, shape, call.stream, head_start, schedule, source,
                           static_cast<const char*>(args.w), {problem, args}, functor_of<Functor>(problem));
    }
  };
};

CONVOY_END_PER_FILE
