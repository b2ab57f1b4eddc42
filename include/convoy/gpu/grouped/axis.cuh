// One spatial axis of any pass, rewritten as small convolutions with no dilation and no inserted zeros.
//
// A data gradient is a convolution, with the filter reversed, of an input whose pixels are spread apart by the stride.
// Outputs with the same remainder by that spread, a phase, meet the same few taps. Within a phase, the outputs of one
// subgrid read only every dilation-th input, so a tile of them has a halo as narrow as that of an undilated filter.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>

#include "convoy/core/problem.hpp"
#include "convoy/gpu/common/indexing/divisor.cuh"

CONVOY_BEGIN_PER_FILE(gpu::grouped)

/// Pixels along an axis: number i of a subgrid is at first + subgrid * subgrid_step + i * step, if that is within the
/// extent.
struct Line {
  int first, subgrid_step, step, extent;

  [[nodiscard]] CONVOY_DEVICE int at(int subgrid, int i) const { return first + subgrid * subgrid_step + i * step; }
  [[nodiscard]] CONVOY_DEVICE bool holds(int position) const {
    return static_cast<unsigned>(position) < static_cast<unsigned>(extent);
  }
};

/// A tile's share of an axis. Its output i meets input i * Axis::stride + t with tap first_tap + t * Axis::tap_step.
struct Span {
  Line inputs, outputs;
  int first_tap, taps;
};

struct Axis {
  int filter_taps;
  Divisor phases, tap_step, subgrids;
  int stride;  ///< Between the windows of a subgrid, in the inputs that it reads.
  int taps;    ///< The most in a phase.
  int points;  ///< The most outputs in a subgrid.

  Axis(const Problem& problem, int axis) {
    const bool transposed = problem.pass == Pass::backward_data;
    const Geometry g = geometry_of(problem);
    const ConvAxis& given = axis == 0 ? g.rows : g.columns;
    const int spread = transposed ? static_cast<int>(given.stride) : 1;
    const int hop = transposed ? 1 : static_cast<int>(given.stride);
    filter_taps = static_cast<int>(axis == 0 ? g.r : g.s);
    dilation_ = static_cast<int>(given.dilation);
    const int shared = std::gcd(spread, dilation_);
    phases = Divisor(spread);
    tap_step = Divisor(spread / shared);
    taps = ceil_div(filter_taps, tap_step.value());

    // A lone tap can have any dilation, and this one skips the inputs that it never meets.
    const int step = taps == 1 ? hop : dilation_ / shared;
    const auto outputs = static_cast<int>(problem.y.shape[axis + 2]);
    const int all_subgrids = step / std::gcd(hop, step);
    stride = hop / std::gcd(hop, step);
    subgrids = Divisor(std::min(all_subgrids, ceil_div(outputs, spread)));
    points = ceil_div(ceil_div(outputs, spread), all_subgrids);

    const auto padding =
        static_cast<int>(transposed ? given.window(filter_taps) - 1 - given.pad_before : given.pad_before);
    const int lift = ceil_div(std::max((tap_step.value() - 1) * dilation_ - padding, 0), spread);
    lifted_padding_ = padding + lift * spread;
    inputs_ = {lift, hop, step, static_cast<int>(problem.x.shape[axis + 2])};
    outputs_ = {0, spread, spread * all_subgrids, outputs};
  }

  /// The inputs under so many outputs of a subgrid.
  [[nodiscard]] int patch_extent(int outputs) const { return (outputs - 1) * stride + taps; }

  /// Whether the inputs of a patch are adjacent in the tensor.
  [[nodiscard]] bool is_dense() const { return inputs_.step == 1; }

  /// Phases are numbered by their first tap, which spares a modular inverse. Those that no tap reaches come last.
  [[nodiscard]] CONVOY_DEVICE Span span(int phase, int first_point) const {
    const auto [missed_by, first_tap] = tap_step.divide(phase);
    const auto [before, first_output] = phases.divide(lifted_padding_ - first_tap * dilation_ + missed_by);
    Span span{inputs_, outputs_, first_tap, 0};
    span.inputs.first += first_point * stride * inputs_.step - before;
    span.outputs.first = first_output + first_point * outputs_.step;
    if (missed_by == 0) span.taps = tap_step.divide(filter_taps - first_tap + tap_step.value() - 1).quotient;
    return span;
  }

 private:
  int dilation_;
  int lifted_padding_;  ///< With whole spreads added, so that what span() divides is never negative.
  Line inputs_{}, outputs_{};
};

CONVOY_END_PER_FILE
