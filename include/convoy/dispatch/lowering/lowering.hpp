// Plans a forward problem or a data gradient for a candidate that knows only plain 2-D convolutions: cuts it into
// parts, sizes their chunks, and adds up the cost of the kernels and the passes.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <utility>
#include <vector>

#include "convoy/dispatch/lowering/lowered_kernel.hpp"

namespace convoy::detail {

class Lowering {
 public:
  Lowering(const Request& request, const PartPlanner& planner)
      : request_(request), problem_(request.problem), planner_(planner), fold_factor_(fold_factor()) {}

  CONVOY_COLD Result<Estimate> estimate() {
    CONVOY_TRY(check_parts());
    const std::vector<AxisPart> rows = parts_along(kHeight), columns = parts_along(kWidth);
    layout_.sharing = rows.size() * columns.size();
    for (const AxisPart& depth : parts_along(kDepth)) {
      Part part{{without_idle_taps(depth), rows[0], columns[0]}, {}};
      part.stages = !part.can_read_in_place(problem_);
      part.gathers = problem_.x.shape.rank() == 3 || layout_.sharing > 1 || fold_factor_ != 0;
      part.fold_factor = fold_factor_;
      part.chunk = chunk_of(part);
      for (std::size_t i = 0; i < layout_.sharing; ++i) {
        part.along[kHeight] = rows[i / columns.size()];
        part.along[kWidth] = columns[i % columns.size()];
        layout_.steps.push_back({part, nullptr});
      }
    }
    CONVOY_TRY(lay_out_own_memory());
    for (LoweredKernel::Step& step : layout_.steps) CONVOY_TRY(plan(step));
    layout_.memory = {filter_.used(), layout_.kernel_scratch_at + kernel_scratch_};
    layout_.description = description();
    total_.kernel = make_kernel<LoweredKernel>(std::move(layout_), planner_.passes, request_.device);
    return total_;
  }

 private:
  /// Each part has a kernel and a filter of its own, which take time to find and room to keep.
  static constexpr std::int64_t kMostParts = 1024;

  /// The sums of the taps are rounded to the filter's type, which Math::strict does not permit.
  [[nodiscard]] float fold_factor() const {
    if (!features_of(problem_).has(Feature::upsampling) || is_quantized(problem_.w.type) || problem_.epilogue.functor ||
        request_.options.math == Math::strict) {
      return 0;
    }
    std::int64_t summed = 1;
    for (const int along : {kDepth, kHeight, kWidth}) {
      const SpatialAxis axis = spatial_axis(problem_, along);
      if (axis.resampling.upsampling == 1 && along == kDepth) continue;
      if (axis.repeats_pixels()) return 0;
      if (axis.resampling.upsampling > 1 && (axis.conv.stride > 1 || axis.conv.dilation > 1)) return 0;
      summed = saturating_mul(summed, std::min(axis.resampling.upsampling, axis.taps));
    }
    float factor = 1;
    for (; summed > 1; summed = ceil_div(summed, 2)) factor /= 2;
    return factor;
  }

  Status check_parts() const {
    std::int64_t parts = problem_.pass == Pass::forward ? 1 : spatial_axis(problem_, kDepth).conv.stride;
    for (const int along : {kDepth, kHeight, kWidth}) {
      const Resampling& resampling = problem_.conv.resampling(along);
      parts = saturating_mul(parts, saturating_mul(resampling.shuffle, fold_factor_ != 0 ? resampling.upsampling : 1));
    }
    if (parts > kMostParts) return unsupported("it would run as over ", kMostParts, " convolutions");
    if (!problem_.epilogue.functor || (problem_.x.shape.rank() == 2 && parts == 1)) return {};
    return unsupported("it would run as 2-D convolutions, whose coordinates are not those that the functor expects");
  }

  [[nodiscard]] std::vector<AxisPart> parts_along(int along) const {
    const SpatialAxis whole = spatial_axis(problem_, along);
    if (problem_.pass == Pass::forward) return forward_parts(whole, fold_factor_ != 0);
    return along == kDepth ? transposed_parts(whole) : std::vector{AxisPart{whole}};
  }

  /// The kernel may have to repack both the gathered filter and what was staged, so there is room for each twice.
  [[nodiscard]] Chunk chunk_of(Part part) const {
    const std::int64_t images = problem_.y.shape.n(), frames = part.depth().outputs;
    if (problem_.epilogue.functor) return {images, 1};
    std::int64_t most = kTooLarge;
    if (part.stages) {
      const std::size_t limit = std::min(request_.options.workspace_limit, workspace_bound(problem_));
      const std::size_t room = (limit - std::min(limit, 2 * problem_.w.span_bytes())) / 2;
      most = static_cast<std::int64_t>(std::min(room, planner_.passes.largest_stage()) /
                                       std::max<std::size_t>(part.staged(problem_).span_bytes(), 1));
    }
    part.chunk = {images, frames};
    bool is_even = part.stages || part.input_in_place(problem_, {}).has_even_frames();
    for_each_output_sized(problem_, [&](const TensorDesc& desc) {
      is_even = is_even && part.output(problem_, desc, {}).has_even_frames();
    });
    return Chunk::largest(images, frames, is_even, most);
  }

  Status lay_out_own_memory() {
    std::size_t staged = 0;
    for (LoweredKernel::Step& step : layout_.steps) {
      if (step.stages) CONVOY_TRY(check_size(step.staged(problem_)));
      if (step.stages) staged = std::max(staged, step.staged(problem_).span_bytes());
      if (step.gathers) step.gathered_at = filter_.take(step.gathered(problem_).span_bytes());
    }
    const Positions filters = layout_.steps[0].filters(problem_);
    const std::int64_t values = filters.step > 1 ? LoweredKernel::kChannelArrays * round_up(filters.count, 4) : 0;
    Arena scratch;
    scratch.take(staged);
    layout_.channel_values_at = scratch.take(static_cast<std::size_t>(values) * sizeof(float));
    layout_.kernel_scratch_at = scratch.used();
    return {};
  }

  static Status check_size(const TensorDesc& staged) {
    if (static_cast<std::int64_t>(staged.span()) < kTooLarge / 16) return {};
    return unsupported("its copy of x would have extents ", staged.shape, ", which overflow");
  }

  Status plan(LoweredKernel::Step& step) {
    const std::size_t index = static_cast<std::size_t>(&step - layout_.steps.data());
    const Problem plain = step.plain(problem_);
    const MemoryNeeds own{filter_.used(), layout_.kernel_scratch_at};
    const Result<Estimate> part =
        planner_.estimate(plain, request_, own.workspace(request_.options.filter_is_prepared), index == 0);
    CONVOY_TRY(part.status());
    step.kernel = part->kernel;
    step.packed_at = filter_.take(part->memory().packed_filter);
    kernel_scratch_ = std::max(kernel_scratch_, part->memory().scratch);

    const std::int64_t chunks = problem_.y.shape.n() / step.chunk.images * (step.depth().outputs / step.chunk.frames);
    add_launches(total_, *part, static_cast<double>(chunks));
    launches_ += chunks;
    if (step.stages && index % layout_.sharing == 0) {
      // A group's depth taps alternate along the channels, so each element then takes a sector of memory.
      constexpr double kSectorBytes = 32;
      const bool is_interleaved = problem_.conv.group_count() > 1 && step.stacked() > 1 && plain.x.layout == NHWC;
      const double passes = static_cast<double>(step.stacked()) * std::min(step.chunk.images, step.chunk.frames);
      total_.seconds +=
          chunks * planner_.passes.seconds(
                       passes, (is_interleaved ? kSectorBytes / size_of(plain.x.type) : 2.0) * plain.x.span_bytes(),
                       request_.device);
      stages_ = true;
    }
    return {};
  }

  [[nodiscard]] std::string description() const {
    return text("  runs as ", launches_, " plain 2-D convolution(s)", stages_ ? ", after passes that stage x" : "",
                fold_factor_ != 0 ? ", with the upsampling folded into the filter" : "", "\n");
  }

  const Request& request_;
  const Problem& problem_;
  const PartPlanner& planner_;
  float fold_factor_;
  LoweredKernel::Layout layout_;
  Arena filter_;
  std::size_t kernel_scratch_ = 0;
  std::int64_t launches_ = 0;
  bool stages_ = false;
  Estimate total_;
};

}  // namespace convoy::detail
