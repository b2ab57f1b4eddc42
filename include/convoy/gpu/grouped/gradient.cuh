// The filter gradient as dispatch sees it: one algorithm for each kind of product.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "convoy/gpu/grouped/cut.cuh"
#include "convoy/gpu/grouped/gradient_kernel.cuh"
#include "convoy/gpu/grouped/input.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

template <class Products>
struct CONVOY_LOCAL GradientPlanner {
  using T = typename Products::Element;

  const Request& request;
  Axes axes;
  Band band;
  Input<T> x, dy;
  int taps, job_cells, strip_jobs;

  explicit GradientPlanner(const Request& asked)
      : request(asked),
        axes(asked.problem),
        band(asked.problem, kCellChannels, kCellChannels),
        x(asked.problem.x, asked.device),
        dy(asked.problem.y, asked.device),
        taps(axes.rows.taps * axes.columns.taps),
        job_cells(ceil_div(band.most_steps() * taps, ceil_div(band.most_steps() * taps, kJobCells))),
        strip_jobs(ceil_div(band.most_steps() * taps, job_cells)) {}

  [[nodiscard]] int record_bytes() const { return Jobs::record_quads_for(job_cells) * kChunkBytes; }

  /// A slab is a few whole strips, or a share of one. Then each strip has as many jobs as fill its slabs.
  [[nodiscard]] int jobs_per_strip(int slab_jobs) const {
    return slab_jobs < strip_jobs ? round_up(strip_jobs, slab_jobs) : strip_jobs;
  }

  [[nodiscard]] int first_strip(int job, int slab_jobs) const { return job / jobs_per_strip(slab_jobs); }

  [[nodiscard]] int first_input(int job, int slab_jobs) const {
    const int step = job % jobs_per_strip(slab_jobs) * job_cells / taps;
    return band.reach(first_strip(job, slab_jobs)).first + step * kCellChannels;
  }

  [[nodiscard]] int input_chunks(int slab_jobs) const {
    if (slab_jobs >= strip_jobs) return band.chunks_of_slab(slab_jobs / strip_jobs);
    const int cells = slab_jobs * job_cells;
    int steps = 0;
    for (int first = 0; first < band.most_steps() * taps; first += cells) {
      steps = std::max(steps, std::min((first + cells - 1) / taps + 1, band.most_steps()) - first / taps);
    }
    return band.chunks_of_steps(steps);
  }

  [[nodiscard]] BoxShape gradients(const TileShape& tile, int slab_jobs, bool mapped) const {
    return BoxShape::outputs(tile, band.chunks_of_steps(ceil_div(slab_jobs, strip_jobs)), mapped);
  }

  Result<Cut> best_cut() const {
    CutContest contest(request);
    const std::vector<TileShape> shapes = tile_shapes(axes, false);
    for (int most = 1; most < strip_jobs && most <= kMostWarps; most *= 2) {
      offer_cuts(ceil_div(strip_jobs, ceil_div(strip_jobs, most)), shapes, contest);
    }
    for (int strips = 1; strips <= std::min({band.strips(), kMostWarps / strip_jobs, 8}); ++strips) {
      if (ceil_div(band.strips(), ceil_div(band.strips(), strips)) == strips) {
        offer_cuts(strips * strip_jobs, shapes, contest);
      }
    }
    return contest.winner();
  }

  void offer_cuts(int jobs, const std::vector<TileShape>& shapes, CutContest& contest) const {
    const bool may_map = x.can_be_mapped(request.device, axes) && dy.can_be_mapped(request.device, axes);
    const int slabs = ceil_div(band.strips() * jobs_per_strip(jobs), jobs);
    const int chunks = input_chunks(jobs);
    const double records = static_cast<double>(jobs) * record_bytes();
    const auto most_workers = static_cast<int>(std::max(room_for_records() / (records * slabs), 1.0));
    for (const TileShape& tile : shapes) {
      BoxShape patch = BoxShape::patch(axes, tile, chunks, may_map);
      BoxShape outputs = gradients(tile, jobs, may_map);
      if (may_map && !(patch.fits_a_map() && outputs.fits_a_map())) {
        patch = BoxShape::patch(axes, tile, chunks, false);
        outputs = gradients(tile, jobs, false);
      }
      const int pairs_bytes = round_up(tile.pixels(), kFragmentPixels) * static_cast<int>(sizeof(Pair));
      const int stage_bytes = patch.bytes() + outputs.bytes() + pairs_bytes;
      const Ring ring{kZeroRowBytes + Ring::kBarrierBytes, stage_bytes, 0, 0, patch.is_mapped ? 2 : 0};
      Cut cut{tile, patch, slabs, jobs, 0, ring, 0, axes.tiles(tile), 0};
      for (int most = kMostWarps; most >= std::max(jobs, 4); most /= 2) {
        cut.warps = most / jobs * jobs;
        const int sums_bytes = cut.warps * record_bytes();
        cut.shared_bytes = ring.offset + sums_bytes;
        contest.offer(cut, cost(cut, outputs), most_workers, [&](const Cut& whole) {
          const double workspace = whole.ring.workers > 1 ? whole.blocks() * records : 0;
          return adding_seconds(request.device, whole.blocks(), sums_bytes, workspace);
        });
      }
    }
  }

  [[nodiscard]] double room_for_records() const {
    const std::size_t limit = request.options.workspace_limit;
    const std::size_t repacked = std::min(limit, x.scratch_bytes() + dy.scratch_bytes());
    return static_cast<double>(std::min<std::size_t>(limit - repacked, kMostExtraBytes));
  }

  [[nodiscard]] TileCost cost(const Cut& cut, const BoxShape& outputs) const {
    const double cells = round_up(job_cells, 3);
    const double reads = (cells * (1 + cut.patch.conflicts) + 1) * sizeof(T) / 2;
    const int items = ceil_div(cut.tile.pixels(), kFragmentPixels) * cut.slab_units;
    TileCost total(cut.warps, items, {2 * cells * Products::kRelativeTime, reads, 0});
    total.add_box(cut.patch);
    total.add_box(outputs);
    return total;
  }
};

template <class Products>
class CONVOY_LOCAL LoadedGradient final : public Kernel {
  using T = typename Products::Element;

 public:
  LoadedGradient(const GradientPlanner<Products>& planner, const Cut& cut)
      : LoadedGradient(planner, cut, planner.gradients(cut.tile, cut.slab_units, cut.patch.is_mapped)) {}

  [[nodiscard]] MemoryNeeds memory() const override {
    const int parts = schedule_.ring.workers;
    const std::size_t records = parts > 1 ? static_cast<std::size_t>(part_quads_) * parts * kChunkBytes : 0;
    return {0, x_.scratch_bytes() + dy_.scratch_bytes() + records};
  }

  Status load(const Device& device) const override {
    CONVOY_TRY(x_.load(device));
    CONVOY_TRY(dy_.load(device));
    CONVOY_TRY(adder_.load(device));
    return load_kernel(kernel_, device);
  }

  Status launch(const Call& call) const override {
    char* const x_scratch = static_cast<char*>(call.args.workspace);
    char* const dy_scratch = x_scratch + x_.scratch_bytes();
    Source x;
    Source dy;
    CONVOY_TRY(x_.prepare(x, schedule_.patch.shape(), call.problem.x, call.args.x, x_scratch, call.stream));
    CONVOY_TRY(dy_.prepare(dy, schedule_.gradients.shape(), call.problem.y, call.args.dy, dy_scratch, call.stream));
    const Records records{reinterpret_cast<float4*>(dy_scratch + dy_.scratch_bytes()),
                          part_quads_,
                          schedule_.ring.workers,
                          band_,
                          jobs_,
                          GradientAccessor(call.problem, call.args)};
    HeadStart head_start;
    if (x_.scratch_bytes() == 0) head_start.add(call.problem.x, call.args.x);
    if (dy_.scratch_bytes() == 0) head_start.add(call.problem.y, call.args.dy);
    CONVOY_TRY(launch_kernel(kernel_, shape_, call.stream, head_start, schedule_, x, dy, records));
    return adder_.launch(records, call.stream);
  }

 private:
  LoadedGradient(const GradientPlanner<Products>& planner, const Cut& cut, const BoxShape& gradients)
      : x_(planner.x),
        dy_(planner.dy),
        band_(planner.band),
        jobs_{Divisor(planner.jobs_per_strip(cut.slab_units)), Divisor(planner.taps),
              Divisor(planner.axes.columns.taps), planner.job_cells,
              Divisor(Jobs::record_quads_for(planner.job_cells))},
        schedule_{Tiling(planner.axes, cut.tile),
                  Box(cut.patch),
                  Box(gradients),
                  cut.ring,
                  Divisor(cut.slabs),
                  Divisor(cut.slab_units),
                  ceil_div(cut.tile.pixels(), kFragmentPixels),
                  cut.patch.bytes(),
                  cut.patch.bytes() + gradients.bytes(),
                  !allows(planner.request.options.math, Math::standard)},
        shape_(cut.launch_shape()),
        part_quads_(cut.slabs * cut.slab_units * jobs_.record_quads.value()) {
    const int jobs = cut.slab_units;
    x_.fit_windows(cut.patch, cut.slabs, [&](int slab) { return planner.first_input(slab * jobs, jobs); });
    dy_.fit_windows(gradients, cut.slabs,
                    [&](int slab) { return planner.first_strip(slab * jobs, jobs) * kCellChannels; });
  }

  Input<T> x_, dy_;
  Band band_;
  Jobs jobs_;
  GradientSchedule schedule_;
  LaunchShape shape_;
  int part_quads_;
  decltype(&gradient_kernel<Products>) kernel_ = gradient_kernel<Products>;
  RecordsAdder<T> adder_;
};

template <class Products>
class CONVOY_LOCAL Gradient final : public Algorithm {
  using Planner = GradientPlanner<Products>;
  using Loaded = LoadedGradient<Products>;

 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<typename Products::Element, NoFunctor>(name_.c_str(), Role::tuned, Pass::backward_filter);
  }

  Result<Estimate> estimate(const Request& request) const override {
    CONVOY_TRY(check_fits_family(request.problem));
    CONVOY_TRY(Products::check(request));
    const Planner planner(request);
    const double jobs = static_cast<double>(planner.band.strips()) * planner.strip_jobs;
    if (jobs * planner.record_bytes() > 0x1p32)
      return unsupported("it has over 2^30 sums, with those off the diagonal");
    const Result<Cut> cut = planner.best_cut();
    CONVOY_TRY(cut.status());
    const double pixels = static_cast<double>(cut->tiles) * round_up(cut->tile.pixels(), kFragmentPixels);
    return Estimate{cut->seconds + planner.x.repack_seconds(request.device) + planner.dy.repack_seconds(request.device),
                    2 * pixels * jobs * planner.job_cells * kCellSums * Products::kProductsEach,
                    make_kernel<Loaded>(planner, *cut), Products::kUnit};
  }

 private:
  std::string name_ = text("grouped_", Products::kName);
};

}  // namespace convoy::detail::CONVOY_GPU::grouped
