// A GPU that exists only as a description. The kernels' host code plans, loads and launches as usual, and a stand-in
// for the CUDA runtime holds each launch and tensor map to the limits that CUDA documents. No kernel runs.
//
// A program that uses this is linked with --wrap for the functions listed in wrapped_functions.txt.
#pragma once

#include <utility>

#include "convoy/api/plan.hpp"
#include "tests/dry_run/runtime.hpp"

namespace convoy::test {

class PaperGpu final : public detail::Backend {
 public:
  explicit PaperGpu(Device device, Runs runs = Runs::whole) : device_(std::move(device)), runs_(runs) {}

  /// convoy's own kernels for this input type, on this GPU.
  [[nodiscard]] Kernels kernels(DataType input) const;

  /// Plans `problem` and runs the plan on made-up addresses. Gives the plan, planning's refusal, or cuda_error with
  /// the rule that a run broke.
  [[nodiscard]] Result<Plan> dry_run(const Problem& problem, const Options& options = {}) const;

  [[nodiscard]] bool is_gpu() const override { return true; }
  Result<int> current_device() const override { return device_.ordinal; }
  Result<Device> describe(int /*ordinal*/) const override { return device_; }
  Status check_reachable(const char* /*name*/, const void* /*data*/, int /*ordinal*/) const override { return {}; }
  Status copy(void* /*to*/, const void* /*from*/, std::size_t /*bytes*/, Stream /*stream*/) const override {
    return {};
  }

  Status clear(void* /*data*/, std::size_t /*bytes*/, Stream /*stream*/) const override { return {}; }

  Result<std::shared_ptr<Allocator>> make_allocator(int /*ordinal*/) const override {
    return detail::unsupported("a paper GPU has no memory");
  }

 private:
  Device device_;
  Runs runs_;
};

/// The second half of PaperGpu::dry_run().
Status run_on_made_up_addresses(const Plan& plan, const Options& options);

}  // namespace convoy::test
