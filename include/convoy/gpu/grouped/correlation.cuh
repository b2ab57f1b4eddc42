// The forward pass and the data gradient as dispatch sees them: one algorithm for each kind of product and strip.
#pragma once

#include <algorithm>
#include <cstdint>
#include <memory>
#include <string>

#include "convoy/gpu/grouped/cut.cuh"
#include "convoy/gpu/grouped/input.cuh"
#include "convoy/gpu/grouped/kernel.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

template <class Products>
struct CONVOY_LOCAL CorrelationPlanner {
  using T = typename Products::Element;
  static constexpr int kStrip = Products::kStrip;

  const Request& request;
  Axes axes;
  Band band;
  Input<T> x;
  bool writes_planes;
  double item_steps;  ///< Over all the taps of an average residue.

  explicit CorrelationPlanner(const Request& asked)
      : request(asked),
        axes(asked.problem),
        band(asked.problem, kStrip, kStepBytes / sizeof(T)),
        x(asked.problem.x, asked.device),
        writes_planes(is_planar(asked.problem.y)),
        item_steps((Products::kUnit == Unit::ordinary_cores ? band.share_of_steps_for(4) : 1) * band.most_steps() *
                   axes.rows.filter_taps * axes.columns.filter_taps / axes.residues()) {}

  [[nodiscard]] std::int64_t strip_bytes() const {
    return std::int64_t{band.most_steps()} * axes.rows.filter_taps * axes.columns.filter_taps * kStrip * kStepBytes;
  }

  [[nodiscard]] int room_for_weights() const {
    return static_cast<int>(request.device.shared_memory_per_block * 2 / 3);
  }

  [[nodiscard]] bool holds_weights() const { return strip_bytes() <= room_for_weights(); }

  Result<Cut> best_cut() const {
    CutContest contest(request);
    const bool may_map = x.can_be_mapped(request.device, axes);
    const bool may_stack = holds_weights() && Products::kUnit == Unit::tensor_cores;
    std::vector<TileShape> shapes = tile_shapes(axes, may_stack);
    if (may_stack && writes_planes) {
      const std::vector<TileShape> flat = tile_shapes(axes, false);
      shapes.insert(shapes.end(), flat.begin(), flat.end());
    }
    for (int strips = 1; strips <= std::min(band.strips(), 8); ++strips) {
      const int slabs = ceil_div(band.strips(), strips);
      const int weights = holds_weights() ? strips * static_cast<int>(strip_bytes()) : 0;
      if (ceil_div(band.strips(), slabs) != strips || weights > room_for_weights()) continue;
      const int chunks = band.chunks_of_slab(strips);
      for (const TileShape& tile : shapes) {
        BoxShape patch = BoxShape::patch(axes, tile, chunks, may_map);
        if (!patch.fits_a_map()) patch = BoxShape::patch(axes, tile, chunks, false);
        const int batches = ceil_div(tile.pixels(), kBatchPixels);
        const int stage_bytes = patch.bytes() + batches * kBatchPixels * static_cast<int>(sizeof(Target));
        const int affines = strips * kStrip * static_cast<int>(sizeof(Affine));
        const Ring ring{affines + weights + Ring::kBarrierBytes, stage_bytes, 0, 0, patch.is_mapped ? 1 : 0};
        Cut cut{tile, patch, slabs, strips, 0, ring, 0, axes.tiles(tile), 0};
        for (int most = kMostWarps; most >= std::max(strips, 2); most /= 2) {
          const int splits = ceil_div(batches, ceil_div(batches, most / strips));
          if (cut.warps == strips * splits) continue;
          cut.warps = strips * splits;
          contest.offer(cut, cost(cut, batches * strips), INT32_MAX, [](const Cut& /*whole*/) { return 0.0; });
        }
      }
    }
    return contest.winner();
  }

  [[nodiscard]] TileCost cost(const Cut& cut, int items) const {
    constexpr double kHalves = 1.0 * kStrip / kHalfChannels;
    const double steps = item_steps;
    const int shared_rows = cut.tile.stack > 1 ? axes.rows.taps - axes.rows.taps % kSharingTaps : 0;
    const double input_reads = (kStack - 2.0 * shared_rows / axes.rows.taps) * (1 + cut.patch.conflicts);
    const double products = 2 * kStack * kHalves * Products::kRelativeTime;
    constexpr double kFinishes = sizeof(T) == 1 ? 2 : kHalves;  // Bytes take as long in either width of strip.
    TileCost total(cut.warps, items, {steps * products, steps * (input_reads + kHalves), kFinishes});
    total.add_box(cut.patch);
    if (!holds_weights()) total.add_bytes(items * steps * kStrip * kStepBytes);
    const double outputs = static_cast<double>(cut.tile.pixels()) * cut.slab_units * kStrip;
    total.add_bytes(outputs * size_of(request.problem.y.type));
    if (writes_planes) {
      const bool rows_join = cut.tile.stack == 1 && cut.tile.columns == axes.columns.points;
      total.add_runs(outputs / std::min(rows_join ? kWarpSize : cut.tile.columns,
                                        cut.tile.stack > 1 ? kFragmentPixels : kWarpSize));
    }
    return total;
  }
};

template <class Products, class Functor>
class CONVOY_LOCAL LoadedCorrelation final : public Kernel {
  using T = typename Products::Element;
  using Packer = FilterPacker<T, Products::kStrip>;

 public:
  LoadedCorrelation(const CorrelationPlanner<Products>& planner, const Cut& cut)
      : x_(planner.x),
        schedule_{planner.band,
                  Tiling(planner.axes, cut.tile),
                  Box(cut.patch),
                  cut.ring,
                  Divisor(cut.slabs),
                  Divisor(cut.slab_units),
                  ceil_div(cut.tile.pixels(), kBatchPixels),
                  cut.patch.bytes(),
                  static_cast<int>(planner.strip_bytes()),
                  planner.holds_weights(),
                  !allows(planner.request.options.math, Math::standard),
                  planner.request.problem.x.type == DataType::uint8 ? 0x80808080U : 0},
        shape_(cut.launch_shape()) {
    x_.fit_windows(cut.patch, cut.slabs, [&](int slab) { return planner.band.reach(slab * cut.slab_units).first; });
  }

  [[nodiscard]] MemoryNeeds memory() const override {
    return {static_cast<std::size_t>(schedule_.band.strips() * schedule_.strip_bytes), x_.scratch_bytes()};
  }

  Status load(const Device& device) const override {
    CONVOY_TRY(x_.load(device));
    CONVOY_TRY(load_kernel(pack_, device));
    return load_kernel(correlate_, device);
  }

  Status pack_filter(const Call& call, void* packed) const override {
    const Packer packer(call.problem, call.args, schedule_.band, packed);
    return launch_kernel(pack_, grid_stride_shape(packer.pairs()), call.stream, packer);
  }

  Status launch(const Call& call) const override {
    Source x;
    CONVOY_TRY(x_.prepare(x, schedule_.patch.shape(), call.problem.x, call.args.x, call.args.workspace, call.stream));
    HeadStart head_start;
    if (x_.scratch_bytes() == 0) head_start.add(call.problem.x, call.args.x);
    return launch_kernel(correlate_, shape_, call.stream, head_start, schedule_, x,
                         static_cast<const char*>(call.args.w), {call.problem, call.args},
                         functor_of<Functor>(call.problem));
  }

 private:
  Input<T> x_;
  Schedule schedule_;
  LaunchShape shape_;
  decltype(&pack_filter_kernel<Packer>) pack_ = pack_filter_kernel<Packer>;
  decltype(&correlation_kernel<Products, Functor>) correlate_ = correlation_kernel<Products, Functor>;
};

template <class Products, class Functor, Pass P>
class CONVOY_LOCAL Correlation final : public Algorithm {
  using T = typename Products::Element;
  using Loaded = LoadedCorrelation<Products, Functor>;

 public:
  [[nodiscard]] AlgorithmInfo info() const override {
    return algorithm_info<T, Functor>(name_.c_str(), Role::tuned, P);
  }

  Result<Estimate> estimate(const Request& request) const override {
    CONVOY_TRY(check_fits_family(request.problem));
    CONVOY_TRY(Products::check(request));
    const CorrelationPlanner<Products> planner(request);
    if (planner.band.strips() * planner.strip_bytes() > kMostExtraBytes) {
      return unsupported("the filter, with its zeros, would take over ", kMostExtraBytes, " bytes");
    }
    const Result<Cut> cut = planner.best_cut();
    CONVOY_TRY(cut.status());
    const double items =
        static_cast<double>(cut->tiles) * ceil_div(cut->tile.pixels(), kBatchPixels) * planner.band.strips();
    const double operations = 2.0 * kBatchPixels * Products::kStrip * kStepBytes / sizeof(T) * Products::kProductsEach;
    return Estimate{cut->seconds + planner.x.repack_seconds(request.device), items * planner.item_steps * operations,
                    make_kernel<Loaded>(planner, *cut), Products::kUnit};
  }

 private:
  std::string name_ = text("grouped_", Products::kName, "_", Products::kStrip);
};

}  // namespace convoy::detail::CONVOY_GPU::grouped
