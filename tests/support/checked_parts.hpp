// Kernels trust their problem and their addresses, because the public calls have checked those. A lowering makes up
// both, so this wrapper holds each of its launches to the same checks.
#pragma once

#include <memory>
#include <utility>

#include "convoy/core/algorithm.hpp"
#include "convoy/core/check_arguments.hpp"
#include "convoy/core/check_problem.hpp"

namespace convoy::test {

class CheckedParts final : public detail::Algorithm {
 public:
  explicit CheckedParts(const detail::Algorithm* inner) : inner_(inner) {}

  /// It lists only the plain features, so that a general kernel is lowered too.
  [[nodiscard]] detail::AlgorithmInfo info() const override {
    detail::AlgorithmInfo info = inner_->info();
    info.features = info.features.without(info.features.without(detail::kPlainFeatures));
    return info;
  }

  Result<detail::Estimate> estimate(const detail::Request& request) const override {
    Result<detail::Estimate> estimate = inner_->estimate(request);
    if (estimate.ok()) estimate->kernel = detail::make_kernel<Checked>(estimate->kernel);
    return estimate;
  }

 private:
  struct Checked final : detail::Kernel {
    std::shared_ptr<const detail::Kernel> inner;

    explicit Checked(std::shared_ptr<const detail::Kernel> kernel) : inner(std::move(kernel)) {}

    [[nodiscard]] detail::MemoryNeeds memory() const override { return inner->memory(); }
    Status load(const Device& device) const override { return inner->load(device); }
    Status pack_filter(const detail::Call& call, void* packed) const override {
      return inner->pack_filter(call, packed);
    }

    Status launch(const detail::Call& call) const override {
      Problem problem = call.problem;
      problem.epilogue.statistics.reset();
      CONVOY_TRY(detail::check_problem(problem));
      const auto check = [&](const char* name, const ArrayDesc& desc, const void* data) {
        const bool is_packed = &desc == &problem.w && memory().packed_filter > 0;
        return is_packed ? Status{} : detail::check_address(name, desc, data);
      };
      Arguments args = call.args;
      args.prepared_filter = {};
      CONVOY_TRY(detail::for_each_input(problem, args, 0, check));
      CONVOY_TRY(detail::for_each_output(problem, args, check));
      CONVOY_TRY(detail::check_address("workspace", detail::aligned_bytes(memory().scratch), args.workspace));
      return inner->launch(call);
    }
  };

  const detail::Algorithm* inner_;
};

}  // namespace convoy::test
