// The ways to cut a problem into blocks and tiles.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <vector>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/counts.hpp"
#include "convoy/gpu/grouped/cost_model.cuh"
#include "convoy/gpu/grouped/packed_filter.cuh"

namespace convoy::detail::CONVOY_GPU::grouped {

/// Of workspace, beyond repacked inputs.
inline constexpr int kMostExtraBytes = 60'000'000;

inline Status check_fits_family(const Problem& problem) {
  constexpr std::int64_t kMostChannels = 128;
  const Geometry g = geometry_of(problem);
  if (problem.x.empty() || problem.w.empty()) return unsupported("x or w is empty");
  // The dense kernels' tiles have 64 outputs, of which such a layer would fill a quarter at most.
  const bool has_few_outputs = problem.pass != Pass::backward_filter && problem.y.shape.c() <= kHalfChannels;
  if (g.groups == 1 && (!has_few_outputs || problem.x.shape.c() < kHalfChannels)) {
    return unsupported("it has one group, and is not a layer from 16 or more channels to 16 or fewer");
  }
  if (g.c == g.groups) return unsupported("it is depthwise");
  if (std::max(g.c, g.k) / g.groups > kMostChannels)
    return unsupported("a group has over ", kMostChannels, " channels");
  if (problem.w.type == DataType::uint8 || problem.w.has_zero_point()) {
    return unsupported("the filter is uint8 or has a zero point");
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

struct Cut {
  TileShape tile;
  BoxShape patch;
  int slabs;
  int slab_units;  ///< Strips, or a filter gradient's jobs.
  int warps;
  Ring ring;
  int shared_bytes;  ///< At first, the least that a block needs whatever its ring.
  std::int64_t tiles;
  double seconds;

  [[nodiscard]] int blocks() const { return slabs * ring.workers; }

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

/// Keeps the fastest of the cuts that it is offered.
class CutContest {
 public:
  explicit CutContest(const Request& request)
      : device_(request.device),
        memory_clocks_(nominal_bytes(request.problem) / device_.bytes_per_second * device_.clock_hz) {
    best_.seconds = HUGE_VAL;
  }

  /// Completes `cut` with each number of stages that fits. extra_seconds(cut) is for what follows the kernel, and is
  /// least with one worker.
  template <class Extra>
  void offer(Cut cut, const TileCost& cost, int most_workers, Extra extra_seconds) {
    constexpr int kReservedBytes = 1024;
    const int least_bytes = cut.shared_bytes;
    Ring& ring = cut.ring;
    ring.workers = 1;
    if (cut.tiles > (1 << 30)) return;
    if (cost.must_exceed(clocks_to_beat(extra_seconds(cut)), cut.tiles, cut.slabs, memory_clocks_, device_)) return;
    const auto tiles = static_cast<int>(cut.tiles);
    for (ring.stages = 1; ring.stages <= kMostStages; ++ring.stages) {
      cut.shared_bytes = std::max(ring.offset + ring.stages * ring.stage_bytes, least_bytes);
      if (static_cast<std::size_t>(cut.shared_bytes) > device_.shared_memory_per_block) return;
      const int fit = static_cast<int>(device_.shared_memory_per_multiprocessor) / (cut.shared_bytes + kReservedBytes);
      const int resident = std::clamp(fit, 1, kMostWarps / cut.warps);
      const int turns = ceil_div(tiles, std::clamp(resident * device_.multiprocessors / cut.slabs, 1, most_workers));
      if (ring.stages > turns) return;
      ring.workers = ceil_div(tiles, turns);
      const double extra = extra_seconds(cut);
      const double clocks = cost.clocks(ceil_div(cut.blocks(), device_.multiprocessors), resident, turns, ring.stages,
                                        memory_clocks_, clocks_to_beat(extra));
      cut.seconds = kLaunchSeconds + clocks / device_.clock_hz + extra;
      if (cut.seconds < best_.seconds) best_ = cut;
    }
  }

  Result<Cut> winner() const {
    if (best_.seconds == HUGE_VAL) return unsupported("the input under the filter does not fit in shared memory");
    return best_;
  }

 private:
  [[nodiscard]] double clocks_to_beat(double extra_seconds) const {
    return (best_.seconds - kLaunchSeconds - extra_seconds) * device_.clock_hz;
  }

  const Device& device_;
  double memory_clocks_;
  Cut best_{};
};

}  // namespace convoy::detail::CONVOY_GPU::grouped
