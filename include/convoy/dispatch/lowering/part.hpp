// One plain 2-D convolution within a forward problem or a data gradient, and the views of the operands that it takes.
//
// The frames that an output reads are stacked along the channels, so a 3x3x3 filter over C channels becomes a 3x3 one
// over 3C. The sum over the depth then stays in the kernel's accumulators, and the whole epilogue applies as it is.
#pragma once

#include <array>
#include <cstdint>

#include "convoy/dispatch/lowering/axis_parts.hpp"
#include "convoy/dispatch/lowering/frames.hpp"

namespace convoy::detail {

/// The first image and the first frame of one launch. The frame counts the part's outputs.
struct Origin {
  std::int64_t image = 0, frame = 0;
};

struct Part {
  std::array<AxisPart, 3> along;  ///< kDepth, kHeight and kWidth are the indices.
  Chunk chunk;
  bool stages = false;    ///< It reads a copy of x in the workspace.
  bool gathers = false;   ///< It reads a copy of w.
  float fold_factor = 0;  ///< As in FilterFold, or 0 if no upsampling is folded.

  [[nodiscard]] const SpatialAxis& depth() const { return along[kDepth].axis; }

  /// A part that no tap reaches still has its epilogue to run, and does so on one frame of zeros.
  [[nodiscard]] std::int64_t stacked() const { return std::max<std::int64_t>(depth().taps, 1); }

  /// The frame of x that an output reads through a stacked tap, or -1 for zeros.
  [[nodiscard]] std::int64_t source(std::int64_t output, std::int64_t tap) const {
    return tap < depth().taps ? depth().source(output, tap) : -1;
  }

  /// Whether a pass has to do more than copy frames.
  [[nodiscard]] bool transforms(const Problem& problem) const {
    const auto resamples = [](const SpatialAxis& axis) {
      return axis.resampling.upsampling > 1 || axis.repeats_pixels();
    };
    return !problem.prologue.is_none() || resamples(along[kHeight].axis) || resamples(along[kWidth].axis);
  }

  [[nodiscard]] bool can_read_in_place(const Problem& problem) const {
    const SpatialAxis& axis = depth();
    const std::int64_t last = (axis.outputs - 1) * axis.conv.stride - axis.conv.pad_before;
    return !transforms(problem) && axis.taps == 1 && axis.resampling.upsampling == 1 && axis.conv.pad_before <= 0 &&
           last < axis.inputs;
  }

  /// The kernel adds zeros itself, so only padding of another kind is staged.
  [[nodiscard]] SpatialAxis staged_axis(const Problem& problem, int axis) const {
    SpatialAxis staged = along[axis].axis;
    staged.inputs =
        axis == kHeight ? problem.x.shape.h() : problem.x.shape.w();  // The parts that share it need it all.
    if (!staged.repeats_pixels()) staged.conv.pad_before = staged.conv.pad_after = 0;
    return staged;
  }

  /// The whole copy of x for one launch.
  [[nodiscard]] CONVOY_COLD TensorDesc staged(const Problem& problem) const {
    const TensorDesc& x = problem.x;
    const auto extent = [&](int axis) {
      const SpatialAxis staged = staged_axis(problem, axis);
      return staged.conv.padded(staged.upsampled());
    };
    const bool is_planar = with_rank(x.layout, 2) == NCHW;
    TensorDesc desc(
        convolved_type(problem), is_planar ? NCHW : NHWC,
        {chunk.images * chunk.frames, saturating_mul(x.shape.c(), stacked()), extent(kHeight), extent(kWidth)});
    desc.quantization = convolved_quantization(problem);
    return desc;
  }

  /// Where one depth tap lies among `channels` stacked ones. A group's channels have to stay together, and otherwise a
  /// tap's do, which is quicker to copy.
  [[nodiscard]] Positions channels_of(std::int64_t tap, std::int64_t channels, const Problem& problem) const {
    const std::int64_t own = channels / stacked();
    return problem.conv.group_count() > 1 ? Positions{tap, stacked(), own} : Positions{tap * own, 1, own};
  }

  [[nodiscard]] CONVOY_COLD Slice<TensorDesc> input_in_place(const Problem& problem, const Origin& at) const {
    return Slice(problem.x)
        .along(0, {at.image, 1, chunk.images})
        .along(2, {source(at.frame, 0), depth().conv.stride, chunk.frames});
  }

  /// For y or a residual.
  [[nodiscard]] CONVOY_COLD Slice<TensorDesc> output(const Problem& problem, const TensorDesc& whole,
                                                     const Origin& at) const {
    const AxisPart& frames = along[kDepth];
    Slice slice(whole);
    slice.along(0, {at.image, 1, chunk.images})
        .along(2, {frames.first_output + at.frame * frames.output_step, frames.output_step, chunk.frames});
    if (problem.pass != Pass::forward) return slice;
    for (const int axis : {kHeight, kWidth}) {
      slice.along(axis + 2, {along[axis].first_output, along[axis].output_step, along[axis].axis.outputs});
    }
    return slice;
  }

  /// The filters, and the values of a scale or a bias, whose outputs the shuffle sends to this part's pixels.
  [[nodiscard]] CONVOY_COLD Positions filters(const Problem& problem) const {
    Positions own;
    for (const int axis : {kDepth, kHeight, kWidth}) {
      const std::int64_t shuffle = problem.conv.resampling(axis).shuffle;
      own.first = own.first * shuffle + along[axis].shuffle_phase;
      own.step *= shuffle;
    }
    own.count = problem.w.shape.k() / own.step;
    return own;
  }

  /// The axis of w over which the problem sums.
  static int summed_axis(const Problem& problem) { return problem.pass == Pass::forward ? 1 : 0; }

  [[nodiscard]] CONVOY_COLD FilterDesc gathered(const Problem& problem) const {
    const FilterDesc& w = problem.w;
    AnyShape shape{filters(problem).count, w.shape.c(), along[kHeight].axis.taps, along[kWidth].axis.taps};
    shape[summed_axis(problem)] *= stacked();
    FilterDesc desc(w.type, with_rank(w.layout, 2) == KCRS ? KCRS : KRSC, shape);
    desc.zero_point = w.zero_point;
    if (w.channel_zero_points) desc.channel_zero_points = shape.k();
    return desc;
  }

  /// What the kernel is given. It takes its scalars from `whole`, so it is made again for each run.
  [[nodiscard]] CONVOY_COLD Problem plain(const Problem& whole) const {
    Problem part = whole;
    part.x = stages ? staged(whole) : input_in_place(whole, {}).batch();
    if (gathers) part.w = gathered(whole);
    for_each_output_sized(part, [&](TensorDesc& desc) { desc = output(whole, desc, {}).batch(); });
    std::array<ConvAxis, 3> moves{};
    for (const int axis : {kHeight, kWidth}) {
      const SpatialAxis& own = along[axis].axis;
      moves[axis] = own.conv;
      if (own.repeats_pixels()) moves[axis].pad_before = moves[axis].pad_after = 0;
      if (fold_factor != 0) part.x.shape[axis + 1] = own.inputs;
    }
    part.conv =
        conv_of(moves[kHeight], moves[kWidth], whole.conv).flip_filter(whole.conv.flips_filter() && fold_factor == 0);
    part.prologue = {};
    if (fold_factor != 0) part.epilogue.alpha /= fold_factor;
    for (auto* values : {&part.epilogue.scale, &part.epilogue.bias}) {
      if (*values) (*values)->count = part.y.shape.c();
    }
    return part;
  }
};

}  // namespace convoy::detail
