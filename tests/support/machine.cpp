#include "tests/support/machine.hpp"

#include <cstdlib>
#include <cstring>
#include <new>

#if defined(CONVOY_DEV_HAS_CUDA)
#include <cuda_runtime_api.h>
#endif

#include "bench/common/kernels.hpp"
#include "tests/support/checked_parts.hpp"
#include "tests/support/item_passes.hpp"
#include "tests/support/tested_kernels.hpp"

namespace convoy::test {
namespace {

class Cpu : public Machine {
 public:
  [[nodiscard]] const Kernels& kernels(DataType /*input*/) const override { return dev::all_cpu_kernels(); }

  std::shared_ptr<unsigned char> allocate(std::size_t bytes) override {
    constexpr std::align_val_t kAlignment{256};
    return {static_cast<unsigned char*>(::operator new(bytes, kAlignment)),
            [](unsigned char* memory) { ::operator delete(memory, kAlignment); }};
  }

  void copy(void* to, const void* from, std::size_t bytes) override { std::memcpy(to, from, bytes); }

  Status run(const Plan& plan, const Arguments& args) override { return plan.run(args, context_); }

  Status run_once(const Problem& problem, const Arguments& args, const Options& options) override {
    return convoy::run_once(problem, args, kernels(detail::convolved_type(problem)), context_, options);
  }

  Result<PreparedFilter> prepare_filter(const Plan& plan, const void* w, void* buffer, std::size_t bytes) override {
    return plan.prepare_filter(w, buffer, bytes, context_);
  }

 private:
  CpuContext context_;
};

class CpuWithGpuPasses final : public Cpu {
 public:
  CpuWithGpuPasses()
      : checked_(dev::all_cpu_kernels().algorithms().begin(), dev::all_cpu_kernels().algorithms().end()),
        kernels_(make_kernels()) {}

  [[nodiscard]] const Kernels& kernels(DataType /*input*/) const override { return kernels_; }

 private:
  [[nodiscard]] Kernels make_kernels() const {
    Kernels::Algorithms list;
    for (const CheckedParts& algorithm : checked_) list.push_back(&algorithm);
    return {&dev::all_cpu_kernels().backend(), list, {&passes_, &passes_, &passes_, &passes_}};
  }

  ItemPasses passes_;
  std::vector<CheckedParts> checked_;
  Kernels kernels_;
};

#if defined(CONVOY_DEV_HAS_CUDA)

#define EXPECT_CUDA(call) EXPECT_STREQ(cudaGetErrorName(call), "cudaSuccess")

class Gpu final : public Machine {
 public:
  // The stream does not wait for the default one, so a launch on the wrong stream shows.
  Gpu() : error_(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking)) {}

  [[nodiscard]] std::string absence() const override {
    return error_ == cudaSuccess ? "" : std::string("no GPU: ") + cudaGetErrorString(error_);
  }

  [[nodiscard]] const Kernels& kernels(DataType input) const override { return test::tested_gpu_kernels(input); }

  std::shared_ptr<unsigned char> allocate(std::size_t bytes) override {
    void* memory = nullptr;
    EXPECT_CUDA(cudaMalloc(&memory, bytes));
    return {static_cast<unsigned char*>(memory), cudaFree};
  }

  void copy(void* to, const void* from, std::size_t bytes) override {
    EXPECT_CUDA(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream_));
    EXPECT_CUDA(cudaStreamSynchronize(stream_));
  }

  Status run(const Plan& plan, const Arguments& args) override { return plan.run(args, stream_); }

  Status run_once(const Problem& problem, const Arguments& args, const Options& options) override {
    return convoy::run_once(problem, args, kernels(detail::convolved_type(problem)), stream_, options);
  }

  Result<PreparedFilter> prepare_filter(const Plan& plan, const void* w, void* buffer, std::size_t bytes) override {
    return plan.prepare_filter(w, buffer, bytes, stream_);
  }

  Status captured(const std::function<Status()>& work) override {
    EXPECT_CUDA(cudaStreamBeginCapture(stream_, cudaStreamCaptureModeGlobal));
    Status status = work();
    cudaGraph_t graph = nullptr;
    cudaGraphExec_t executable = nullptr;
    EXPECT_CUDA(cudaStreamEndCapture(stream_, &graph));
    EXPECT_CUDA(cudaGraphInstantiate(&executable, graph, 0));
    EXPECT_CUDA(cudaGraphLaunch(executable, stream_));
    EXPECT_CUDA(cudaStreamSynchronize(stream_));
    EXPECT_CUDA(cudaGraphExecDestroy(executable));
    EXPECT_CUDA(cudaGraphDestroy(graph));
    return status;
  }

  [[nodiscard]] Stream stream() const override { return stream_; }

 private:
  cudaStream_t stream_ = nullptr;
  cudaError_t error_;
};

#else

class Gpu final : public Cpu {
  [[nodiscard]] std::string absence() const override { return "built without the CUDA toolkit"; }
};

#endif

}  // namespace

Machine& cpu() {
  static Cpu machine;
  return machine;
}

Machine& cpu_with_gpu_passes() {
  static CpuWithGpuPasses machine;
  return machine;
}

Machine& gpu() {
  static Gpu machine;
  return machine;
}

void require(const Machine& machine) {
  if (machine.absence().empty()) return;
  ASSERT_EQ(std::getenv("CONVOY_REQUIRE_GPU"), nullptr) << machine.absence();
  GTEST_SKIP() << machine.absence();
}

::testing::AssertionResult is_refusal(const Status& status, const std::vector<std::string>& words, StatusCode code) {
  if (status.code() != code) {
    return ::testing::AssertionFailure() << "code " << static_cast<int>(status.code()) << ": " << status.message();
  }
  for (const std::string& word : words) {
    if (status.message().find(word) == std::string::npos) {
      return ::testing::AssertionFailure() << '"' << word << "\" is not in: " << status.message();
    }
  }
  return ::testing::AssertionSuccess();
}

}  // namespace convoy::test
