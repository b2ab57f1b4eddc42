// Kernels with one pass over a whole tensor beside them: the prologue before, or a transposition or the statistics
// after. Each launch derives the inner problem anew, because a cached plan serves calls with other scalars.
#pragma once

#include <algorithm>
#include <cstddef>
#include <memory>
#include <string>
#include <utility>

#include "convoy/dispatch/lowering/composite_kernel.hpp"

namespace convoy::detail {

class KernelWithPass : public CompositeKernel {
 public:
  KernelWithPass(std::shared_ptr<const Kernel> kernel, const Passes& passes, const Device& device)
      : CompositeKernel(passes, device), kernel_(std::move(kernel)) {}

  CONVOY_COLD Status load(const Device& device) const final {
    CONVOY_TRY(kernel_->load(device));
    return load_passes(device);
  }

 protected:
  std::shared_ptr<const Kernel> kernel_;
};

/// A kernel that works on a copy of one operand, which lies at the start of the workspace. `Staged` gives the problem
/// that the kernel sees.
template <TensorDesc Problem::* Operand, Problem (*Staged)(Problem)>
class KernelWithCopy : public KernelWithPass {
 public:
  static const TensorDesc& operand(const Problem& problem) { return problem.*Operand; }
  static Problem staged(const Problem& problem) { return Staged(problem); }

  static std::size_t staged_bytes(const Problem& problem) {
    return round_up(operand(staged(problem)).span_bytes(), std::size_t{256});
  }

  KernelWithCopy(std::shared_ptr<const Kernel> kernel, const Passes& passes, const Request& request)
      : KernelWithPass(std::move(kernel), passes, request.device), staged_bytes_(staged_bytes(request.problem)) {}

  [[nodiscard]] MemoryNeeds memory() const final {
    return {kernel_->memory().packed_filter, staged_bytes_ + kernel_->memory().scratch};
  }

  CONVOY_COLD Status pack_filter(const Call& call, void* packed) const final {
    return kernel_->pack_filter({staged(call.problem), call.args, call.stream, call.threads}, packed);
  }

 protected:
  /// Leaves the kernel the workspace behind the copy.
  [[nodiscard]] Arguments behind_copy(Arguments args) const {
    args.workspace = at_byte(args.workspace, static_cast<std::int64_t>(staged_bytes_));
    args.workspace_bytes = kernel_->memory().scratch;
    return args;
  }

 private:
  std::size_t staged_bytes_;
};

/// The problem that is left once a pass has applied the prologue and packed x.
inline Problem after_prologue(Problem problem) {
  const int rank = problem.x.shape.rank();
  const Quantization quantization = convolved_quantization(problem);
  problem.x = {convolved_type(problem), with_rank(with_rank(problem.x.layout, 2) == NCHW ? NCHW : NHWC, rank),
               problem.x.shape};
  problem.x.quantization = quantization;
  problem.prologue = {};
  return problem;
}

class KernelWithPrologue final : public KernelWithCopy<&Problem::x, after_prologue> {
 public:
  using KernelWithCopy::KernelWithCopy;

  [[nodiscard]] std::string passes() const override {
    return "  a pass first writes x through the prologue\n" + kernel_->passes();
  }

  CONVOY_COLD Status launch(const Call& call) const override {
    const Problem plain = staged(call.problem);
    const Conversion arrays{frames_as_rows(call.problem.x), call.args.x, frames_as_rows(plain.x), call.args.workspace};
    const auto whole = [](std::int64_t extent) { return SpatialAxis{{}, {}, extent, 1, extent}; };
    CONVOY_TRY(run_pass(
        InputPass{arrays, whole(arrays.to.shape.h()), whole(arrays.to.shape.w()), {call.problem, call.args}}, call));
    Arguments args = behind_copy(call.args);
    args.x = call.args.workspace;
    return kernel_->launch({plain, args, call.stream, call.threads});
  }
};

inline Problem with_channels_last_output(Problem problem) {
  const Quantization quantization = problem.y.quantization;
  problem.y = {problem.y.type, with_rank(NHWC, problem.y.shape.rank()), problem.y.shape};
  problem.y.quantization = quantization;
  return problem;
}

/// A strided data gradient is computed one phase of the stride at a time. In planes, a phase's pixels lie apart, and
/// storing them singly can cost more than storing whole pixels and transposing those.
class KernelWithTransposition final : public KernelWithCopy<&Problem::y, with_channels_last_output> {
 public:
  using KernelWithCopy::KernelWithCopy;

  /// An addend would stay in planes, and only an output as wide as the input has a fast copy.
  static bool may_pay(const Problem& problem) {
    const EpilogueDesc& e = problem.epilogue;
    return writes_phases_to_planes(problem) && problem.y.shape.c() > 1 && e.beta == 0 && !e.residual_before &&
           !e.residual_after && size_of(problem.y.type) == size_of(convolved_type(problem));
  }

  [[nodiscard]] std::string passes() const override {
    return kernel_->passes() + "  the kernel writes channels last, and a pass then transposes them to planes\n";
  }

  CONVOY_COLD Status launch(const Call& call) const override {
    const Problem by_pixel = staged(call.problem);
    Arguments args = behind_copy(call.args);
    args.y = call.args.workspace;
    CONVOY_TRY(kernel_->launch({by_pixel, args, call.stream, call.threads}));
    return copy({frames_as_rows(by_pixel.y), args.y, frames_as_rows(call.problem.y), call.args.y}, call);
  }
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
    return run_pass(StatisticsPass{call.problem.y, args.y, args.statistics, scratch_ > 0 ? args.workspace : nullptr},
                    call);
  }

 private:
  std::size_t scratch_ = 0;
};

}  // namespace convoy::detail
