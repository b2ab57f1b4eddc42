// What the family's plans share: its limits, the tile configurations and the search among them.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "convoy/core/method.hpp"
#include "convoy/gpu/common/indexing/phases.cuh"
#include "convoy/gpu/common/model/terms.cuh"
#include "convoy/gpu/grouped/cost_model.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

inline Status check_fits_family(const Problem& problem) {
  constexpr std::int64_t kMostChannels = 128;
  constexpr std::int64_t kNarrow = 32;
  constexpr std::int64_t kFewestInputs = 8;
  constexpr std::int64_t kShortStride = 16;
  const Geometry g = geometry_of(problem);
  if (problem.x.empty() || problem.w.empty()) return unsupported("x or w is empty");
  // Such a layer would leave half of the dense kernels' tiles empty, or more.
  const std::int64_t inputs = problem.x.shape.c();
  const std::int64_t outputs = problem.y.shape.c();
  const bool is_narrow = outputs <= kNarrow || (problem.pass == Pass::backward_filter && inputs <= kNarrow);
  if (g.groups == 1 && (!is_narrow || inputs < kFewestInputs)) {
    return unsupported("it has one group, with under ", kFewestInputs, " inputs or over ", kNarrow, " outputs");
  }
  if (g.c == g.groups) return unsupported("it is depthwise");
  if (std::max(g.c, g.k) / g.groups > kMostChannels) return unsupported("a group has over 128 channels");
  // Every phase of a data gradient has its tiles, even one that has no outputs.
  if (problem.pass == Pass::backward_data &&
      (g.rows.stride > std::max(g.h, kShortStride) || g.columns.stride > std::max(g.w, kShortStride))) {
    return unsupported("a stride is over ", kShortStride, " and longer than dx");
  }
  // Offsets are 64-bit, but coordinates and counts of tiles are not.
  if (std::max(saturating_mul(g.rows.stride, g.rows.dilation), saturating_mul(g.columns.stride, g.columns.dilation)) >
      (1 << 16)) {
    return unsupported("a stride times its dilation is over 2^16");
  }
  if (std::max({g.c, g.k, g.rows.padded(g.h), g.columns.padded(g.w), g.p, g.q, saturating_mul(g.r * g.s, 1 << 12),
                problem.y.shape.elements() / problem.y.shape.c() / 16}) > (1 << 24)) {
    return unsupported("it has over 2^28 output pixels, over 4096 taps or an extent over 2^24");
  }
  return {};
}

/// TMA pads with zeros alone, and cannot skip pixels.
inline bool can_map(const Request& request, const Axes& axes) {
  return request.device.has_tma && axes.rows.is_dense() && axes.columns.is_dense() &&
         request.problem.x.quantization.zero_point == 0;
}

struct TileConfig {
  TileShape tile;
  BoxShape patch;
  int slabs;
  int slab_units;  ///< Strips, or a filter gradient's jobs.
  std::int64_t tiles;
  TilePipeline pipeline;
  int warps = 0;
  int shared_bytes = 0;  ///< At first, the least that a block needs however few its stages.
  double seconds = HUGE_VAL;

  [[nodiscard]] int blocks() const { return slabs * pipeline.workers; }

  [[nodiscard]] LaunchShape launch_shape() const {
    return {dim3(static_cast<unsigned>(blocks())), warps * kWarpSize, static_cast<std::size_t>(shared_bytes)};
  }
};

/// Tiles of about each power of two in pixels and in width, evened out over the output.
inline std::vector<TileShape> tile_shapes(const Axes& axes, bool may_stack) {
  constexpr int kMostPixels = 512;
  constexpr int kWidestPatch = 1 << 12;  // Far more than shared memory holds. It keeps sizes in bytes from overflowing.
  const auto evened = [](int extent, int most) { return ceil_div(extent, ceil_div(extent, most)); };
  const int stack = may_stack && axes.rows.stride == 1 && axes.rows.taps >= 3 && axes.rows.points >= 3 ? kStack : 1;
  std::vector<TileShape> shapes;
  const auto add = [&](int heads, int columns) {
    const int stacks = evened(ceil_div(axes.rows.points, stack), heads / columns);
    const TileShape shape{evened(axes.planes, heads / columns / stacks), stacks * stack, columns, stack};
    const std::int64_t patch_pixels =
        std::int64_t{shape.planes} * axes.rows.patch_extent(shape.rows) * axes.columns.patch_extent(columns);
    if (patch_pixels <= kWidestPatch) shapes.push_back(shape);
  };
  for (int pixels = kMostPixels; pixels >= stack; pixels /= pixels > kBatchPixels ? 2 : 4) {
    const int heads = pixels / stack;
    for (int width = std::min(8, heads); width <= heads; width *= 2) {
      const int columns = evened(axes.columns.points, width);
      add(heads, columns);
      // The eight pixels of a matrix share no bank if they share a row.
      if (columns % 4 != 0 && width >= 8 && axes.columns.taps > 1) add(heads, round_up(columns, 8));
      if (width >= axes.columns.points) break;
    }
  }
  return shapes;
}

/// Keeps the fastest of the configurations that it is offered. There are thousands, so it drops most of them early.
class TileSearch {
 public:
  explicit TileSearch(const Request& request)
      : device_(request.device),
        phases_(Axes(request.problem).phases()),
        memory_clocks_(memory_seconds(request.problem, device_, Fit::kShareOfBandwidth) * device_.clock_hz) {}

  /// Completes `config` with each number of stages that fits. extra_clocks(config) is for what follows the main loop,
  /// and is least with one worker.
  template <class Extra>
  void offer(TileConfig config, const TileCost& cost, int most_workers, Extra extra_clocks) {
    const int least_bytes = config.shared_bytes;
    const double share = static_cast<double>(config.tiles) * config.slabs / device_.multiprocessors;
    if (config.tiles > (1 << 30) || cost.must_exceed(best_clocks_ - extra_clocks(config), share, memory_clocks_))
      return;
    const auto tiles = static_cast<int>(config.tiles);
    TilePipeline& pipeline = config.pipeline;
    for (pipeline.stages = 1; pipeline.stages <= kMostStages; ++pipeline.stages) {
      config.shared_bytes = std::max(pipeline.offset + pipeline.stages * pipeline.stage_bytes, least_bytes);
      if (static_cast<std::size_t>(config.shared_bytes) > device_.shared_memory_per_block) return;
      const int resident =
          resident_blocks(device_, static_cast<std::size_t>(config.shared_bytes), kMostWarps / config.warps);
      const int at_once = std::clamp(resident * device_.multiprocessors / config.slabs, 1, most_workers);
      const int workers = blocks_that_meet_every_phase(at_once, tiles, phases_);
      const int turns = ceil_div(tiles, workers);
      if (pipeline.stages > turns) return;
      pipeline.workers = phases_ > 1 ? workers : ceil_div(tiles, turns);
      const double extra = extra_clocks(config);
      const double clocks = extra + cost.clocks(ceil_div(config.blocks(), device_.multiprocessors), resident, turns,
                                                pipeline.stages, memory_clocks_, best_clocks_ - extra);
      if (clocks >= best_clocks_) continue;
      best_clocks_ = clocks;
      best_ = config;
      best_.seconds = kLaunchSeconds + Fit::kScale * clocks / device_.clock_hz;
    }
  }

  Result<TileConfig> winner() const {
    if (best_clocks_ == HUGE_VAL) return unsupported("the input under the filter does not fit in shared memory");
    return best_;
  }

 private:
  const Device& device_;
  int phases_;
  double memory_clocks_, best_clocks_ = HUGE_VAL;
  TileConfig best_{};
};

CONVOY_END_PER_FILE
