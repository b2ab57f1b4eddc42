// Runs a forward problem or a data gradient as its parts. For each chunk of frames it stages the input if need be, and
// launches the kernel of each part that reads that input.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <string>
#include <utility>
#include <vector>

#include "convoy/dispatch/lowering/composite_kernel.hpp"
#include "convoy/dispatch/lowering/part.hpp"
#include "convoy/dispatch/lowering/part_planner.hpp"

namespace convoy::detail {

class LoweredKernel final : public CompositeKernel {
 public:
  struct Step : Part {
    std::shared_ptr<const Kernel> kernel;
    std::size_t gathered_at = 0, packed_at = 0;  ///< In the packed filter.
  };

  /// Steps that differ only in height and width follow one another, and share their staged input.
  struct Layout {
    std::vector<Step> steps;
    std::size_t sharing = 1;
    std::size_t channel_values_at = 0, kernel_scratch_at = 0;  ///< In the scratch memory, after the staged input.
    MemoryNeeds memory;
    std::string description;
  };

  static constexpr int kChannelArrays = 3;  ///< A scale, a bias and the filter's zero points.

  LoweredKernel(Layout layout, const Passes& passes, const Device& device)
      : CompositeKernel(passes, device), layout_(std::move(layout)) {}

  [[nodiscard]] MemoryNeeds memory() const override { return layout_.memory; }
  [[nodiscard]] std::string passes() const override { return layout_.description; }

  CONVOY_COLD Status load(const Device& device) const override {
    for (const Step& step : layout_.steps) CONVOY_TRY(step.kernel->load(device));
    return load_passes(device);
  }

  CONVOY_COLD Status pack_filter(const Call& call, void* packed) const override {
    for (const Step& step : layout_.steps) {
      Arguments args = call.args;
      if (step.gathers) {
        args.w = at_byte(packed, step.gathered_at);
        for (std::int64_t tap = 0; tap < step.stacked(); ++tap)
          CONVOY_TRY(gather(call, step, tap, at_byte(packed, step.gathered_at)));
      }
      if (step.kernel->memory().packed_filter == 0) continue;
      CONVOY_TRY(step.kernel->pack_filter({step.plain(call.problem), args, call.stream, call.threads},
                                          at_byte(packed, step.packed_at)));
    }
    return {};
  }

  CONVOY_COLD Status launch(const Call& call) const override {
    const std::vector<Step>& steps = layout_.steps;
    for (std::size_t first = 0; first < steps.size(); first += layout_.sharing) {
      const Step& leader = steps[first];
      for (std::int64_t image = 0; image < call.problem.y.shape.n(); image += leader.chunk.images) {
        for (std::int64_t frame = 0; frame < leader.depth().outputs; frame += leader.chunk.frames) {
          for (std::int64_t tap = 0; tap < leader.stacked() && leader.stages; ++tap) {
            CONVOY_TRY(stage(call, leader, {image, frame}, tap));
          }
          for (std::size_t i = 0; i < layout_.sharing; ++i) CONVOY_TRY(launch(call, steps[first + i], {image, frame}));
        }
      }
    }
    return {};
  }

 private:
  static Conversion conversion(const Slice<TensorDesc>& from, const void* source, const Slice<TensorDesc>& to,
                               void* destination) {
    Conversion job{from.batch(), from.address(source), to.batch(), to.address(destination)};
    job.from.alignment = alignment_of(job.source);
    job.to.alignment = alignment_of(job.destination);
    return job;
  }

  /// Fills one stacked tap of a part's filter.
  CONVOY_COLD Status gather(const Call& call, const Step& step, std::int64_t tap, void* gathered) const {
    const Problem& problem = call.problem;
    const int summed = Part::summed_axis(problem);
    Slice to(as_tensor(step.gathered(problem)));
    to.along(summed, step.channels_of(tap, to.desc.shape[summed], problem));
    if (step.depth().taps == 0) return clear(to.batch(), to.address(gathered), call);

    const TapRanges& depth = step.along[kDepth].taps;
    const std::int64_t all = problem.w.shape.t(), begin = depth.begin(tap), end = depth.end(tap, all);
    Slice from(as_tensor(problem.w));
    from.along(0, step.filters(problem)).along(2, {problem.conv.flips_filter() ? all - end : begin});
    if (step.fold_factor == 0) {
      return copy(conversion(from, call.args.w, to, gathered), call);
    }
    return run_pass(FilterFold{{from.batch(), from.address(call.args.w)},
                               {to.batch(), to.address(gathered)},
                               OutputOrder(to.batch()),
                               step.along[kHeight].taps,
                               step.along[kWidth].taps,
                               problem.w.shape.r(),
                               problem.w.shape.s(),
                               end - begin,
                               from.desc.strides.d(),
                               step.fold_factor,
                               problem.conv.flips_filter()},
                    call);
  }

  /// Fills one stacked tap of a chunk's input, a run of evenly spaced frames at a time.
  CONVOY_COLD Status stage(const Call& call, const Step& step, const Origin& origin, std::int64_t tap) const {
    const Chunk& chunk = step.chunk;
    const auto source = [&](std::int64_t frame) { return step.source(origin.frame + frame, tap); };
    for (std::int64_t first = 0, count = 1; first < chunk.frames; first += count, count = 1) {
      const std::int64_t start = source(first);
      const std::int64_t spacing = start >= 0 && first + 1 < chunk.frames ? source(first + 1) - start : 0;
      while (spacing >= 0 && first + count < chunk.frames && source(first + count) == start + count * spacing) ++count;
      // A pass takes several frames of one image, or one frame of several images.
      const bool by_image = count > chunk.images;
      for (std::int64_t i = 0; i < (by_image ? chunk.images : count); ++i) {
        const Run run =
            by_image
                ? Run{{origin.image + i}, {start, spacing, count}, {i * chunk.frames + first, 1, count}}
                : Run{{origin.image, 1, chunk.images}, {start + i * spacing}, {first + i, chunk.frames, chunk.images}};
        CONVOY_TRY(stage_run(call, step, run, tap));
      }
    }
    return {};
  }

  struct Run {
    Positions images, frames;  ///< In x. A first frame of -1 stands for zeros.
    Positions staged;          ///< In the batch of the copy.
  };

  CONVOY_COLD Status stage_run(const Call& call, const Step& step, const Run& run, std::int64_t tap) const {
    const Problem& problem = call.problem;
    Slice to(step.staged(problem));
    to.along(0, run.staged).along(1, step.channels_of(tap, to.desc.shape.c(), problem));
    if (to.desc.empty()) return {};
    if (run.frames.first < 0) return clear(to.batch(), to.address(call.args.workspace), call);

    const Slice from = Slice(problem.x).along(0, run.images).along(2, run.frames);
    const Conversion arrays = conversion(from, call.args.x, to, call.args.workspace);
    if (!step.transforms(problem)) return copy(arrays, call);
    const BoundPrologue prologue =
        BoundPrologue(problem, call.args).from_image(run.images.first, run.images.count > 1 ? 1 : 0);
    return run_pass(InputPass{arrays, step.staged_axis(problem, kHeight), step.staged_axis(problem, kWidth), prologue},
                    call);
  }

  CONVOY_COLD Status launch(const Call& call, const Step& step, const Origin& origin) const {
    const Problem& problem = call.problem;
    const EpilogueDesc& e = problem.epilogue;
    const MemoryNeeds needs = step.kernel->memory();
    Arguments args = call.args;
    args.x = step.stages ? call.args.workspace : step.input_in_place(problem, origin).address(args.x);
    args.w = at_byte(args.w, needs.packed_filter > 0 ? step.packed_at : step.gathered_at);
    args.y = step.output(problem, problem.y, origin).address(args.y);
    if (e.residual_before)
      args.residual_before = step.output(problem, *e.residual_before, origin).address(args.residual_before);
    if (e.residual_after)
      args.residual_after = step.output(problem, *e.residual_after, origin).address(args.residual_after);
    args.workspace = at_byte(call.args.workspace, layout_.kernel_scratch_at);
    args.workspace_bytes = needs.scratch;
    CONVOY_TRY(gather_channel_values(call, step.filters(problem), args));
    return step.kernel->launch({step.plain(problem), args, call.stream, call.threads});
  }

  /// A kernel reads these arrays without gaps, so the values for one phase of a shuffle are copied together.
  CONVOY_COLD Status gather_channel_values(const Call& call, const Positions& own, Arguments& args) const {
    if (own.step == 1) return {};
    const EpilogueDesc& e = call.problem.epilogue;
    void* room = at_byte(call.args.workspace, layout_.channel_values_at);
    for (const auto& [values, type] : {std::pair(&args.scale, e.scale.value_or(ChannelValuesDesc{}).type),
                                       std::pair(&args.bias, e.bias.value_or(ChannelValuesDesc{}).type),
                                       std::pair(&args.filter_zero_points, call.problem.w.type)}) {
      if (*values == nullptr) continue;
      const Slice from = Slice(flat_array({type, own.step * own.count})).along(4, own);
      CONVOY_TRY(copy(conversion(from, *values, Slice(flat_array({type, own.count})), room), call));
      *values = room;
      room = advanced(room, round_up(own.count, 4), DataType::fp32);
    }
    return {};
  }

  Layout layout_;
};

}  // namespace convoy::detail
