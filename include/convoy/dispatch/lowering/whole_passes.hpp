// Kernels with one pass over a whole tensor beside them: the prologue before, or the statistics after. Each launch
// derives the inner problem anew, because a cached plan serves calls with other scalars.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "convoy/core/passes.hpp"

namespace convoy::detail {

class KernelWithPass : public Kernel {
 public:
  KernelWithPass(std::shared_ptr<const Kernel> kernel, const Passes& passes, const Device& device)
      : kernel_(std::move(kernel)), passes_(passes), multiprocessors_(device.multiprocessors) {}

  CONVOY_COLD Status load(const Device& device) const final {
    CONVOY_TRY(kernel_->load(device));
    return passes_.load(device);
  }

 protected:
  template <class AnyPass>
  Status run(const AnyPass& pass, const Call& call) const {
    return passes_.run(pass, {call.stream, call.threads, multiprocessors_});
  }

  std::shared_ptr<const Kernel> kernel_;

 private:
  const Passes& passes_;
  int multiprocessors_;
};

class KernelWithPrologue final : public KernelWithPass {
 public:
  /// What the kernel is given: a packed x in the workspace, and no prologue.
  static Problem staged(Problem problem) {
    const int rank = problem.x.shape.rank();
    const Quantization quantization = convolved_quantization(problem);
    problem.x = {convolved_type(problem), with_rank(with_rank(problem.x.layout, 2) == NCHW ? NCHW : NHWC, rank),
                 problem.x.shape};
    problem.x.quantization = quantization;
    problem.prologue = {};
    return problem;
  }

  static std::size_t staged_bytes(const Problem& problem) {
    return round_up(staged(problem).x.span_bytes(), std::size_t{256});
  }

  KernelWithPrologue(std::shared_ptr<const Kernel> kernel, const Passes& passes, const Request& request)
      : KernelWithPass(std::move(kernel), passes, request.device), staged_bytes_(staged_bytes(request.problem)) {}

  [[nodiscard]] MemoryNeeds memory() const override {
    return {kernel_->memory().packed_filter, staged_bytes_ + kernel_->memory().scratch};
  }

  [[nodiscard]] std::string passes() const override {
    return "  a pass first writes x through the prologue\n" + kernel_->passes();
  }

  CONVOY_COLD Status pack_filter(const Call& call, void* packed) const override {
    return kernel_->pack_filter({staged(call.problem), call.args, call.stream, call.threads}, packed);
  }

  CONVOY_COLD Status launch(const Call& call) const override {
    const Problem plain = staged(call.problem);
    const Conversion arrays{frames_as_rows(call.problem.x), call.args.x, frames_as_rows(plain.x), call.args.workspace};
    const auto whole = [](std::int64_t extent) { return SpatialAxis{{}, {}, extent, 1, extent}; };
    CONVOY_TRY(run(InputPass{arrays, whole(arrays.to.shape.h()), whole(arrays.to.shape.w()), {call.problem, call.args}},
                   call));
    Arguments args = call.args;
    args.x = call.args.workspace;
    args.workspace = at_byte(args.workspace, static_cast<std::int64_t>(staged_bytes_));
    args.workspace_bytes = kernel_->memory().scratch;
    return kernel_->launch({plain, args, call.stream, call.threads});
  }

 private:
  std::size_t staged_bytes_;
};

class KernelWithStatistics final : public KernelWithPass {
 public:
  static Problem without_statistics(Problem problem) {
    problem.epilogue.statistics.reset();
    return problem;
  }

  KernelWithStatistics(std::shared_ptr<const Kernel> kernel, const Passes& passes, const Request& request)
      : KernelWithPass(std::move(kernel), passes, request.device) {
    const MemoryNeeds wanted{kernel_->memory().packed_filter, passes.statistics_scratch(request.problem.y)};
    if (check_workspace_limit(wanted, request.options).ok()) scratch_ = wanted.scratch;
  }

  [[nodiscard]] MemoryNeeds memory() const override {
    return {kernel_->memory().packed_filter, std::max(kernel_->memory().scratch, scratch_)};
  }

  [[nodiscard]] std::string passes() const override {
    return kernel_->passes() + "  a pass over y then finds its statistics\n";
  }

  CONVOY_COLD Status pack_filter(const Call& call, void* packed) const override {
    return kernel_->pack_filter({without_statistics(call.problem), call.args, call.stream, call.threads}, packed);
  }

  CONVOY_COLD Status launch(const Call& call) const override {
    const Arguments& args = call.args;
    CONVOY_TRY(kernel_->launch({without_statistics(call.problem), args, call.stream, call.threads}));
    return run(StatisticsPass{call.problem.y, args.y, args.statistics, scratch_ > 0 ? args.workspace : nullptr}, call);
  }

 private:
  std::size_t scratch_ = 0;
};

}  // namespace convoy::detail
