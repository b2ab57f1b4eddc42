// The CPU and the GPU behind one face, so that a test is written once for both.
#pragma once

#include <cstddef>
#include <functional>
#include <memory>
#include <ostream>
#include <string>
#include <vector>

#include <gtest/gtest.h>

#include "convoy/api/one_call.hpp"
#include "convoy/api/plan.hpp"

namespace convoy::test {

using Bytes = std::vector<unsigned char>;

class Machine {
 public:
  virtual ~Machine() = default;

  /// Why tests cannot run here. Empty if they can.
  [[nodiscard]] virtual std::string absence() const { return ""; }

  [[nodiscard]] virtual const Kernels& kernels(DataType input) const = 0;

  /// Aligned to 256 bytes.
  virtual std::shared_ptr<unsigned char> allocate(std::size_t bytes) = 0;

  /// In either direction, after all queued work.
  virtual void copy(void* to, const void* from, std::size_t bytes) = 0;

  virtual Status run(const Plan& plan, const Arguments& args) = 0;
  virtual Status run_once(const Problem& problem, const Arguments& args, const Options& options) = 0;
  virtual Result<PreparedFilter> prepare_filter(const Plan& plan, const void* w, void* buffer, std::size_t bytes) = 0;

  /// On the GPU, captures what `work` queues in a graph and launches that.
  virtual Status captured(const std::function<Status()>& work) { return work(); }

  /// The stream that this machine's calls use.
  [[nodiscard]] virtual Stream stream() const { return nullptr; }
};

Machine& cpu();
Machine& gpu();

/// The CPU, but with the passes of item_passes.hpp, and with each part of a lowering checked as a call would be.
Machine& cpu_with_gpu_passes();

/// Of the GPU, as the kernels were compiled. FP32 stands for TF32.
inline bool has_tensor_cores(DataType type) { return gpu().kernels(type).backend().describe(0)->tensor_rate(type) > 0; }

/// Skips the test, with the reason, where there is no GPU. With CONVOY_REQUIRE_GPU set it fails instead.
void require(const Machine& machine);

class OnGpu : public ::testing::Test {
 protected:
  void SetUp() override { require(gpu()); }
};

/// For TEST_P over types, on kernels that need wgmma.
class OnHopper : public ::testing::TestWithParam<DataType> {
 protected:
  void SetUp() override {
    require(gpu());
    if (IsSkipped() || HasFailure()) return;
    if (!gpu().kernels(GetParam()).backend().describe(0)->has_wgmma) {
      GTEST_SKIP() << "this GPU, as compiled for, has no wgmma";
    }
  }
};

/// For TEST_P, with CONVOY_ON_EACH_MACHINE.
class OnEachMachine : public ::testing::TestWithParam<std::string> {
 protected:
  void SetUp() override { require(machine()); }
  static bool on_gpu() { return GetParam() == "gpu"; }
  static Machine& machine() {
    if (GetParam() == "cpu_with_gpu_passes") return cpu_with_gpu_passes();
    return on_gpu() ? gpu() : cpu();
  }
};

#define CONVOY_ON_EACH_MACHINE(suite) \
  INSTANTIATE_TEST_SUITE_P(, suite, ::testing::Values("cpu", "gpu"), [](const auto& where) { return where.param; })

inline ::testing::AssertionResult is_ok(const Status& status) {
  return status.ok() ? ::testing::AssertionSuccess() : ::testing::AssertionFailure() << status.message();
}

/// Holds if the status has this code and its message has every one of the words.
::testing::AssertionResult is_refusal(const Status& status, const std::vector<std::string>& words,
                                      StatusCode code = StatusCode::invalid_argument);

}  // namespace convoy::test
