// A 3-D filter gradient as 2-D ones. Each depth tap has a gradient of its own, whose batch is the frames that it meets,
// so x and dy are read in place. The launches add to FP32 sums in the workspace, which are rounded once at the end.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "convoy/dispatch/lowering/composite_kernel.hpp"
#include "convoy/dispatch/lowering/frames.hpp"
#include "convoy/dispatch/lowering/part_planner.hpp"

namespace convoy::detail {

class GradientByTaps final : public CompositeKernel {
 public:
  CONVOY_COLD static Result<Estimate> estimate(const Request& request, const PartPlanner& planner) {
    constexpr std::int64_t kMostTaps = 1024;
    const Problem& problem = request.problem;
    if (problem.w.shape.t() > kMostTaps) return unsupported("it would run as over ", kMostTaps, " filter gradients");
    const auto kernel = std::make_shared<GradientByTaps>(problem, planner.passes, request.device);
    Estimate total;
    total.seconds = planner.passes.seconds(static_cast<double>(problem.w.shape.t() + 1),
                                           3.0 * kernel->kernel_scratch_at_, request.device);
    for (Tap& tap : kernel->taps_) {
      const std::int64_t launches = problem.y.shape.n() / tap.chunk.images * (tap.outputs.count / tap.chunk.frames);
      // Each launch rounds the sums once more. So many roundings take about a tenth of the error bound.
      if (launches > (problem.x.type == DataType::fp32 ? 64 : 1024))
        return unsupported("it would add up ", launches, " launches in FP32, which could drift past the error bound");
      const Result<Estimate> part =
          planner.estimate(tap.plain(problem), request, kernel->kernel_scratch_at_, &tap == kernel->taps_.data());
      CONVOY_TRY(part.status());
      tap.kernel = part->kernel;
      kernel->kernel_scratch_ = std::max(kernel->kernel_scratch_, part->memory().scratch);
      add_launches(total, *part, static_cast<double>(launches));
    }
    total.kernel = kernel;
    return total;
  }

  CONVOY_COLD GradientByTaps(const Problem& problem, const Passes& passes, const Device& device)
      : CompositeKernel(passes, device) {
    const SpatialAxis depth = spatial_axis(problem, kDepth);
    bool lacks_bias = problem.filter_gradient.bias.has_value() && !problem.y.empty();
    for (std::int64_t t = 0; t < depth.taps && !problem.x.empty() && !problem.y.empty(); ++t) {
      const std::int64_t start = t * depth.conv.dilation - depth.conv.pad_before, stride = depth.conv.stride;
      const auto outputs_before = [&](std::int64_t frame) {
        return std::min(ceil_div(std::max<std::int64_t>(frame - start, 0), stride), depth.outputs);
      };
      const std::int64_t first = outputs_before(0), count = outputs_before(depth.inputs) - first;
      if (count == 0) continue;
      const bool sums_bias = lacks_bias && count == depth.outputs;
      add(problem, {t, {start + first * stride, stride, count}, {first, 1, count}, sums_bias, {}, nullptr});
      lacks_bias = lacks_bias && !sums_bias;
    }
    if (lacks_bias) add(problem, {kOnlyBias, {0, 1, depth.outputs}, {0, 1, depth.outputs}, true, {}, nullptr});

    Arena scratch;
    scratch.take(sums_of(problem).span_bytes());
    const auto bias_bytes = static_cast<std::size_t>(problem.w.shape.k()) * sizeof(float);
    bias_at_ = scratch.take(bias_bytes);
    unused_at_ = scratch.take(bias_bytes);
    kernel_scratch_at_ = scratch.used();
  }

  [[nodiscard]] MemoryNeeds memory() const override { return {0, kernel_scratch_at_ + kernel_scratch_}; }

  [[nodiscard]] std::string passes() const override {
    return "  runs as a 2-D filter gradient for each depth tap, with FP32 sums in the workspace\n";
  }

  CONVOY_COLD Status load(const Device& device) const override {
    for (const Tap& tap : taps_) CONVOY_TRY(tap.kernel->load(device));
    return load_passes(device);
  }

  CONVOY_COLD Status launch(const Call& call) const override {
    const Problem& problem = call.problem;
    const auto copy_image = [&](const Conversion& job) { return copy(job, call); };
    const auto for_each_gradient = [&](auto visit) {
      CONVOY_TRY(visit(as_tensor(problem.w), call.args.dw, as_tensor(sums_of(problem)), call.args.workspace));
      const auto& bias = problem.filter_gradient.bias;
      if (!bias) return Status{};
      return visit(flat_array(*bias), call.args.dbias, flat_array({DataType::fp32, bias->count}),
                   scratch(call, bias_at_));
    };

    CONVOY_TRY(for_each_gradient([&](const TensorDesc& given, void* data, const TensorDesc& sums, void* room) {
      if (problem.filter_gradient.accumulates) return for_each_in_2d({given, data, sums, room}, copy_image);
      return clear(flat_array({DataType::fp32, sums.shape.elements()}), room, call);
    }));
    for (const Tap& tap : taps_) {
      for (std::int64_t image = 0; image < problem.y.shape.n(); image += tap.chunk.images) {
        for (std::int64_t frame = 0; frame < tap.outputs.count; frame += tap.chunk.frames)
          CONVOY_TRY(launch(call, tap, image, frame));
      }
    }
    return for_each_gradient([&](const TensorDesc& given, void* data, const TensorDesc& sums, void* room) {
      return for_each_in_2d({sums, room, given, data}, copy_image);
    });
  }

 private:
  /// Where no tap meets every frame of dy, one more gradient sums the bias. Its weights are not used.
  static constexpr std::int64_t kOnlyBias = -1;

  /// One tap's weights after another's, each packed as a 2-D filter.
  static FilterDesc sums_of(const Problem& problem) {
    FilterDesc sums = with_rank(FilterDesc(DataType::fp32, KRSC, problem.w.shape.with_rank(2)), 3);
    sums.strides[2] = sums.shape.elements();
    sums.shape[2] = problem.w.shape.t();
    return sums;
  }

  struct Tap {
    std::int64_t index;
    Positions inputs, outputs;  ///< The frames of x and of dy that meet.
    bool sums_bias;
    Chunk chunk;
    std::shared_ptr<const Kernel> kernel;

    [[nodiscard]] CONVOY_COLD Slice<TensorDesc> slice(const TensorDesc& whole, const Positions& frames,
                                                      std::int64_t image, std::int64_t frame) const {
      return Slice(whole)
          .along(0, {image, 1, chunk.images})
          .along(2, {frames.first + frame * frames.step, frames.step, chunk.frames});
    }

    [[nodiscard]] CONVOY_COLD Slice<TensorDesc> x(const Problem& problem, std::int64_t image = 0,
                                                  std::int64_t frame = 0) const {
      return index == kOnlyBias ? dy(problem, image, frame).along(1, {}) : slice(problem.x, inputs, image, frame);
    }

    [[nodiscard]] CONVOY_COLD Slice<TensorDesc> dy(const Problem& problem, std::int64_t image = 0,
                                                   std::int64_t frame = 0) const {
      return slice(problem.y, outputs, image, frame);
    }

    [[nodiscard]] CONVOY_COLD Slice<FilterDesc> sums(const Problem& problem) const {
      if (index == kOnlyBias) return Slice(FilterDesc(DataType::fp32, KRSC, {problem.w.shape.k(), 1, 1, 1}));
      return Slice(sums_of(problem)).along(2, {problem.conv.flips_filter() ? problem.w.shape.t() - 1 - index : index});
    }

    [[nodiscard]] CONVOY_COLD Problem plain(const Problem& whole) const {
      const Geometry g = geometry_of(whole);
      FilterGradientDesc gradient{whole.filter_gradient.alpha, true, std::nullopt};
      if (sums_bias) gradient.bias = ChannelValuesDesc{DataType::fp32, g.k};
      return Problem::backward_filter(x(whole).batch(), dy(whole).batch(), sums(whole).batch(),
                                      index == kOnlyBias ? Conv2d{} : conv_of(g.rows, g.columns, whole.conv), gradient);
    }
  };

  static void* scratch(const Call& call, std::size_t offset) {
    return static_cast<char*>(call.args.workspace) + offset;
  }

  void add(const Problem& problem, Tap tap) {
    tap.chunk = {problem.y.shape.n(), tap.outputs.count};
    const bool is_even = tap.x(problem).has_even_frames() && tap.dy(problem).has_even_frames();
    tap.chunk = Chunk::largest(tap.chunk.images, tap.chunk.frames, is_even, kTooLarge);
    taps_.push_back(tap);
  }

  CONVOY_COLD Status launch(const Call& call, const Tap& tap, std::int64_t image, std::int64_t frame) const {
    const Problem& problem = call.problem;
    const bool is_only_bias = tap.index == kOnlyBias;
    Arguments args;
    args.x = tap.x(problem, image, frame).address(is_only_bias ? call.args.dy : call.args.x);
    args.dy = tap.dy(problem, image, frame).address(call.args.dy);
    args.dw = tap.sums(problem).address(scratch(call, is_only_bias ? unused_at_ : 0));
    args.dbias = tap.sums_bias ? scratch(call, bias_at_) : nullptr;
    args.workspace = scratch(call, kernel_scratch_at_);
    args.workspace_bytes = tap.kernel->memory().scratch;
    return tap.kernel->launch({tap.plain(problem), args, call.stream, call.threads});
  }

  std::vector<Tap> taps_;
  std::size_t bias_at_, unused_at_, kernel_scratch_at_, kernel_scratch_ = 0;
};

}  // namespace convoy::detail
