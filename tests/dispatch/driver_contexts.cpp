// Device resets, second driver contexts and GPUs without memory pools. This is a program of its own, because a reset
// would end every other test's memory, and because the linker lets it take the pools away.
#include <cstdint>
#include <cstdlib>
#include <string>
#include <vector>

#include <cuda.h>
#include <cuda_runtime_api.h>

#include "convoy/convoy.hpp"
#include "tests/support/machine.hpp"
#include "tests/support/tested_kernels.hpp"

namespace {
bool has_pools = true;
}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage): --wrap's names
extern "C" {
decltype(cudaMemPoolCreate) __real_cudaMemPoolCreate;

cudaError_t __wrap_cudaMemPoolCreate(cudaMemPool_t* pool, const cudaMemPoolProps* properties) {
  return has_pools ? __real_cudaMemPoolCreate(pool, properties) : cudaErrorNotSupported;
}
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, misc-use-internal-linkage)

namespace convoy::test {
namespace {

const Kernels& kernels() { return tested_gpu_kernels(DataType::fp16); }

/// A layer of ones in the current context. Its kernel needs much shared memory, and workspace to repack the filter.
class Layer {
 public:
  Layer() {
    args_.x = filled(problem_.x, 1);
    args_.w = filled(problem_.w, 1);
    args_.y = filled(problem_.y, 0);
  }

  [[nodiscard]] Result<Plan> plan(const Options& options = {}) const { return make_plan(problem_, kernels(), options); }

  Status call(const Options& options = {}, Stream stream = nullptr) const {
    return run_once(problem_, args_, kernels(), stream, options);
  }

  Status run(const Plan& plan) {
    Arguments args = args_;
    args.workspace_bytes = plan.workspace_bytes();
    args.workspace = filled(detail::aligned_bytes(args.workspace_bytes + 2), 0);
    return plan.run(args);
  }

  /// Checks the status and the output, and clears that for the next call.
  [[nodiscard]] ::testing::AssertionResult is_right_after(const Status& status) const {
    if (!status.ok()) return is_ok(status);
    std::vector<Half> y(problem_.y.span());
    cudaDeviceSynchronize();
    cudaMemcpy(y.data(), args_.y, problem_.y.span_bytes(), cudaMemcpyDefault);
    cudaMemset(args_.y, 0, problem_.y.span_bytes());
    if (const cudaError_t error = cudaDeviceSynchronize();
        error != cudaSuccess || cudaPeekAtLastError() != cudaSuccess) {
      return ::testing::AssertionFailure() << cudaGetErrorName(cudaGetLastError());
    }
    for (const Half value : y) {
      if (to_float(value) != 64 * 9) return ::testing::AssertionFailure() << "y has " << to_float(value);
    }
    return ::testing::AssertionSuccess();
  }

 private:
  /// The memory goes when its context does.
  static void* filled(const ArrayDesc& desc, float value) {
    const std::vector<Half> values(desc.span(), to_half(value));
    void* data = nullptr;
    EXPECT_EQ(cudaMalloc(&data, desc.span_bytes()), cudaSuccess);
    EXPECT_EQ(cudaMemcpy(data, values.data(), desc.span_bytes(), cudaMemcpyDefault), cudaSuccess);
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    return data;
  }

  Problem problem_ = Problem::forward({DataType::fp16, NHWC, {16, 64, 58, 58}}, {DataType::fp16, KCRS, {64, 64, 3, 3}},
                                      {DataType::fp16, NHWC, {16, 64, 56, 56}});
  Arguments args_;
};

/// Each way of calling that keeps something in a context. It names the kernel, so that none can give up its workspace.
void expect_that_every_way_works(Context* context) {
  Layer layer;
  Options options;
  options.context = context;
  const Result<Plan> plan = layer.plan(options);
  ASSERT_TRUE(is_ok(plan.status()));
  EXPECT_GT(plan->workspace_bytes(), 0U);
  EXPECT_TRUE(layer.is_right_after(layer.run(*plan)));

  Options tuned = options;
  tuned.tune = true;
  EXPECT_TRUE(layer.plan(tuned)->is_tuned()) << layer.plan(tuned)->explain();
  EXPECT_TRUE(layer.is_right_after(layer.call(tuned)));

  options.algorithm = plan->algorithm();
  EXPECT_TRUE(layer.is_right_after(layer.call(options)));
#if defined(CONVOY_USE_CUDNN)
  options.algorithm = "cudnn";
  EXPECT_TRUE(layer.is_right_after(layer.call(options)));
#endif
}

template <class Function>
Function* driver_function(const char* name, unsigned version) {
  void* address = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &address, version, cudaEnableDefault);
#else
  static_cast<void>(version);
#endif
  return reinterpret_cast<Function*>(address);
}

/// The parameter says whether the GPU has memory pools.
class DriverContexts : public ::testing::TestWithParam<bool> {
 protected:
  void SetUp() override {
    has_pools = GetParam();
    if (cudaSetDevice(0) == cudaSuccess) return;
    ASSERT_EQ(std::getenv("CONVOY_REQUIRE_GPU"), nullptr) << "there is no GPU";
    GTEST_SKIP() << "there is no GPU";
  }
};

TEST_P(DriverContexts, CallsWorkAfterAResetAndAnOldPlanIsRefused) {
  Context own;
  for (Context* context : {static_cast<Context*>(nullptr), &own}) expect_that_every_way_works(context);
  const Result<Plan> old = Layer{}.plan();
  ASSERT_EQ(cudaDeviceReset(), cudaSuccess);
  EXPECT_TRUE(is_refusal(old->run({}), {"before cudaDeviceReset()", "make it again"}));
  for (Context* context : {static_cast<Context*>(nullptr), &own}) expect_that_every_way_works(context);
  ASSERT_EQ(cudaDeviceReset(), cudaSuccess);  // `own` is then destroyed with nothing of its two contexts left.
}

TEST_P(DriverContexts, CallsWorkInASecondContextAndAfterIt) {
  auto* const create = driver_function<CUresult(CUcontext*, unsigned, CUdevice)>("cuCtxCreate", 3020);
  auto* const destroy = driver_function<CUresult(CUcontext)>("cuCtxDestroy", 4000);
  if (create == nullptr) GTEST_SKIP() << "needs CUDA 12.5";
  Context own;
  expect_that_every_way_works(&own);
  Layer first;
  const Result<Plan> plan = first.plan();
  CUcontext second = nullptr;
  ASSERT_EQ(create(&second, 0, 0), CUDA_SUCCESS);
  expect_that_every_way_works(&own);
  ASSERT_EQ(destroy(second), CUDA_SUCCESS);
  EXPECT_TRUE(first.is_right_after(first.run(*plan)));
  expect_that_every_way_works(&own);
}

TEST_P(DriverContexts, AGraphKeepsItsScratchMemoryBeyondTheContext) {
  const Layer layer;
  cudaStream_t stream = nullptr;
  cudaGraph_t graph = nullptr;
  cudaGraphExec_t executable = nullptr;
  ASSERT_EQ(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), cudaSuccess);
  {
    Context own;
    Options options;
    options.context = &own;
    options.algorithm = layer.plan()->algorithm();
    ASSERT_EQ(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal), cudaSuccess);
    EXPECT_TRUE(is_ok(layer.call(options, stream)));
    ASSERT_EQ(cudaStreamEndCapture(stream, &graph), cudaSuccess);
    EXPECT_TRUE(layer.is_right_after(layer.call(options, stream)));
  }
  ASSERT_EQ(cudaGraphInstantiate(&executable, graph, 0), cudaSuccess);
  cudaGraphDestroy(graph);
  EXPECT_EQ(cudaGraphLaunch(executable, stream), cudaSuccess);
  EXPECT_TRUE(layer.is_right_after({}));
  cudaGraphExecDestroy(executable);
  cudaStreamDestroy(stream);
}

TEST_P(DriverContexts, EveryWayCanBePlannedDuringACapture) {
  const Layer layer;
  ASSERT_EQ(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal), cudaSuccess);
  Context own;
  Options options;
  options.context = &own;
  options.tune = true;  // The trial includes the fallback, where there is one.
  EXPECT_TRUE(layer.plan(options)->is_tuned());
  cudaGraph_t graph = nullptr;
  EXPECT_EQ(cudaStreamEndCapture(cudaStreamPerThread, &graph), cudaSuccess);
  cudaGraphDestroy(graph);
}

TEST_P(DriverContexts, ScratchMemoryIsReusedButNeverLentTwice) {
  const auto allocator = kernels().backend().make_allocator(0);
  ASSERT_TRUE(is_ok(allocator.status()));
  Allocator& scratch = **allocator;
  void* const first = scratch.allocate(1000, cudaStreamLegacy);
  scratch.deallocate(first, 1000, cudaStreamLegacy);
  void* const again = scratch.allocate(1000, cudaStreamLegacy);
  void* const other = scratch.allocate(1000, cudaStreamLegacy);
  EXPECT_EQ(again, first);
  EXPECT_NE(other, again);
  for (void* memory : {again, other}) scratch.deallocate(memory, 1000, cudaStreamLegacy);
  EXPECT_EQ(scratch.allocate(std::size_t{1} << 50, cudaStreamLegacy), nullptr);
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
}

INSTANTIATE_TEST_SUITE_P(, DriverContexts, ::testing::Bool(),
                         [](const auto& pools) { return pools.param ? "with_pools" : "without_pools"; });

}  // namespace
}  // namespace convoy::test
