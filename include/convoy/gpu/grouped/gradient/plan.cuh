// The plan of the filter gradient: one algorithm for each multiplier.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "convoy/gpu/common/operands/gradient_operands.cuh"
#include "convoy/gpu/grouped/gradient/kernel.cuh"
#include "convoy/gpu/grouped/plan.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

template <class Multiplier>
struct GradientPlanner {
  using T = typename Multiplier::Element;
  static constexpr double kSlowdown = by_multiplier<Multiplier>(1, 2, 2);  ///< On top of those in Fit.

  const Request& request;
  Axes axes;
  Band band;
  GradientOperands<T> operands;
  int taps, job_cells, strip_jobs, job_quads;
  int run_fragments;  ///< The most that a warp may add between two flushes.

  explicit GradientPlanner(const Request& asked)
      : request(asked),
        axes(asked.problem),
        band(asked.problem, kCellChannels, kCellChannels),
        operands(operand_of(asked.problem.x), operand_of(asked.problem.y), asked.device),
        taps(axes.rows.taps * axes.columns.taps),
        job_cells(ceil_div(band.most_k_blocks() * taps, ceil_div(band.most_k_blocks() * taps, kJobCells))),
        strip_jobs(ceil_div(band.most_k_blocks() * taps, job_cells)),
        job_quads(Jobs::quads_for(job_cells)),
        run_fragments(longest_run({asked.problem, Multiplier::kRoundsToTf32}, accumulation)) {}

  static Accumulation accumulation(int fragments) {
    return Multiplier::accumulation(fragments * kFragmentPixels).then_added(kMostWarps + kClosingSums);
  }

  /// The tiles between two flushes.
  [[nodiscard]] int run(const TileConfig& config) const {
    return run_fragments / ceil_div(ceil_div(config.tile.pixels(), kFragmentPixels), config.warps / config.slab_units);
  }

  /// A slab is a few whole strips, or a share of one. Then each strip has as many jobs as fill its slabs.
  [[nodiscard]] int jobs_per_strip(int slab_jobs) const {
    return slab_jobs < strip_jobs ? round_up(strip_jobs, slab_jobs) : strip_jobs;
  }

  [[nodiscard]] int first_strip(int slab, int slab_jobs) const { return slab * slab_jobs / jobs_per_strip(slab_jobs); }

  [[nodiscard]] int first_input(int slab, int slab_jobs) const {
    const int k_block = slab * slab_jobs % jobs_per_strip(slab_jobs) * job_cells / taps;
    return band.reach(first_strip(slab, slab_jobs)).first + k_block * kCellChannels;
  }

  [[nodiscard]] int input_chunks(int slab_jobs) const {
    if (slab_jobs >= strip_jobs) return band.chunks_of_slab(slab_jobs / strip_jobs);
    const int cells = slab_jobs * job_cells;
    int k_blocks = 0;
    for (int first = 0; first < band.most_k_blocks() * taps; first += cells) {
      k_blocks = std::max(k_blocks, std::min((first + cells - 1) / taps + 1, band.most_k_blocks()) - first / taps);
    }
    return band.chunks_of(k_blocks);
  }

  [[nodiscard]] BoxShape gradients(const TileShape& tile, int slab_jobs, bool mapped) const {
    return {tile, tile.rows, tile.columns, band.chunks_of(ceil_div(slab_jobs, strip_jobs)), 1, 1, mapped};
  }

  [[nodiscard]] Partials partials(const TileConfig& config) const {
    const int workers = config.pipeline.workers;
    return {nullptr, workers > 1 ? workers : 0, std::int64_t{config.slabs} * config.slab_units * job_quads};
  }

  [[nodiscard]] MemoryNeeds memory(const TileConfig& config) const {
    return {0, operands.bytes() + Partials::bytes(partials(config).splits, partials(config).quads)};
  }

  Result<TileConfig> best_config() const {
    TileSearch search(request);
    const std::vector<TileShape> shapes = tile_shapes(axes, false);
    for (int most = 1; most < strip_jobs && most <= kMostWarps; most *= 2) {
      offer(ceil_div(strip_jobs, ceil_div(strip_jobs, most)), shapes, search);
    }
    for (int strips = 1; strips <= std::min({band.strips(), kMostWarps / strip_jobs, 8}); ++strips) {
      if (ceil_div(band.strips(), ceil_div(band.strips(), strips)) == strips)
        offer(strips * strip_jobs, shapes, search);
    }
    return search.winner();
  }

  void offer(int jobs, const std::vector<TileShape>& shapes, TileSearch& search) const {
    constexpr int kOffset = kZeroRowBytes + TilePipeline::kBarrierBytes;
    const Device& device = request.device;
    const bool may_map = can_map(request, axes);
    const int slabs = ceil_div(band.strips() * jobs_per_strip(jobs), jobs);
    const int chunks = input_chunks(jobs);
    const int most_workers =
        Partials::most_splits(request.options, operands.bytes(), std::int64_t{slabs} * jobs * job_quads);
    const double cells = round_up(job_cells, 3);
    const double multiplying = kSlowdown * Multiplier::clocks(device, cells * kCellSums * kFragmentPixels);
    for (const TileShape& tile : shapes) {
      BoxShape patch = BoxShape::patch(axes, tile, chunks, may_map);
      BoxShape outputs = gradients(tile, jobs, may_map);
      if (may_map && !(patch.fits_a_map() && outputs.fits_a_map())) {
        patch = BoxShape::patch(axes, tile, chunks, false);
        outputs = gradients(tile, jobs, false);
      }
      const int fragments = ceil_div(tile.pixels(), kFragmentPixels);
      const int stage_bytes = patch.bytes() + outputs.bytes() + fragments * kFragmentPixels * int{sizeof(PixelOffsets)};
      const double reads = (cells * (1 + patch.conflicts) + 1) * Traits<T>::kBytes / 2;
      TileConfig config{tile, patch, slabs, jobs, axes.tiles(tile), {kOffset, stage_bytes, patch.is_mapped ? 2 : 0}};
      for (int most = kMostWarps; most >= std::max(jobs, 4); most /= 2) {
        config.warps = most / jobs * jobs;
        if (run(config) == 0) break;
        const auto staging = static_cast<int>(Partials::bytes(config.warps, job_quads));
        config.shared_bytes = kOffset + staging;
        TileCost cost(config.warps, fragments * jobs, {multiplying, reads, 0});
        cost.add_box(patch);
        cost.add_box(outputs);
        search.offer(config, cost, std::max(most_workers, 1), [&](const TileConfig& whole) {
          const auto bytes = static_cast<double>(Partials::bytes(whole.blocks(), jobs * job_quads));
          const double second_pass = Fit::kSecondPass + Fit::kPerPartialByte * bytes / device.multiprocessors;
          return Fit::kPerReducedByte * staging * ceil_div(whole.blocks(), device.multiprocessors) +
                 (whole.pipeline.workers > 1 ? second_pass : 0);
        });
      }
    }
  }
};

template <class Multiplier>
struct Gradient : Method<typename Multiplier::Element, NoFunctor, Pass::backward_filter> {
  using T = typename Multiplier::Element;
  using Planner = GradientPlanner<Multiplier>;
  using Config = TileConfig;
  static constexpr Unit kUnit = Multiplier::kUnit;
  static constexpr bool kRoundsToTf32 = Multiplier::kRoundsToTf32;
  static constexpr Features kFeatures = Feature::groups | Feature::bias_gradient;

  static std::string name() { return text("grouped_", Multiplier::kName); }

  static Status search(const Request& request, Search<Config>& search) {
    CONVOY_TRY(check_fits_family(request.problem));
    CONVOY_TRY(Multiplier::check(request));
    const Planner planner(request);
    const double jobs = static_cast<double>(planner.band.strips()) * planner.strip_jobs;
    if (jobs * planner.job_quads > 0x1p28) return unsupported("it has over 2^30 sums, with those off the diagonal");
    const Result<TileConfig> config = planner.best_config();
    CONVOY_TRY(config.status());
    const double pixels = static_cast<double>(config->tiles) * round_up(config->tile.pixels(), kFragmentPixels);
    search.offer(*config, {config->seconds + planner.operands.repack_seconds(request.device),
                           2 * pixels * jobs * planner.job_cells * kCellSums * Multiplier::kMmasEach,
                           Planner::accumulation(planner.run_fragments), planner.memory(*config)});
    return {};
  }

  static std::shared_ptr<const Kernel> kernel(const Request& request, const Config& config) {
    const Planner planner(request);
    return make_kernel<Loaded>(planner, config,
                               planner.gradients(config.tile, config.slab_units, config.patch.is_mapped));
  }

 private:
  struct Loaded final : Kernel {
    GradientOperands<T> operands;
    Band band;
    Jobs jobs;
    GradientSchedule schedule;
    Partials partials;
    LaunchShape shape;
    MemoryNeeds needs;
    decltype(&gradient_kernel<Multiplier>) kernel = gradient_kernel<Multiplier>;
    SplitKReduction<GradientOutput<T>> reduction;

    Loaded(const Planner& planner, const TileConfig& config, const BoxShape& gradients)
        : operands(planner.operands),
          band(planner.band),
          jobs{Divisor(planner.jobs_per_strip(config.slab_units)), Divisor(planner.taps),
               Divisor(planner.axes.columns.taps), planner.job_cells, Divisor(planner.job_quads)},
          schedule{Tiling(planner.axes, config.tile),
                   Box(config.patch, operands.x().desc(), config.slabs,
                       [&](int slab) { return planner.first_input(slab, config.slab_units); }),
                   Box(gradients, operands.dy().desc(), config.slabs,
                       [&](int slab) { return planner.first_strip(slab, config.slab_units) * kCellChannels; }),
                   config.pipeline,
                   Divisor(config.slabs),
                   Divisor(config.slab_units),
                   ceil_div(config.tile.pixels(), kFragmentPixels),
                   config.patch.bytes(),
                   config.patch.bytes() + gradients.bytes(),
                   planner.run(config) * config.pipeline.workers,
                   !allows(planner.request.options.math, Math::standard)},
          partials(planner.partials(config)),
          shape(config.launch_shape()),
          needs(planner.memory(config)) {}

    [[nodiscard]] MemoryNeeds memory() const override { return needs; }

    Status load(const Device& device) const override {
      CONVOY_TRY(operands.load(device));
      CONVOY_TRY(reduction.load(device));
      return load_kernel(kernel, device);
    }

    Status launch(const Call& call) const override {
      const Result<GradientRows> rows = operands.prepare(call);
      CONVOY_TRY(rows.status());
      Source x{{}, rows->x, 0};
      Source dy{{}, rows->dy, 0};
      CONVOY_TRY(schedule.patch.map(x, operands.x().desc()));
      CONVOY_TRY(schedule.gradients.map(dy, operands.dy().desc()));
      const GradientOutput<T> output{
          {operands.rest_of_workspace(call), partials.splits, partials.quads}, band, jobs, {call.problem, call.args}};
      HeadStart head_start;
      if (operands.x().packed_bytes() == 0) head_start.add(call.problem.x, call.args.x);
      if (operands.dy().packed_bytes() == 0) head_start.add(call.problem.y, call.args.dy);
      CONVOY_TRY(launch_kernel(kernel, shape, call.stream, head_start, schedule, x, dy, output));
      return reduction.launch(output.partials, output, call.stream);
    }
  };
};

CONVOY_END_PER_FILE
