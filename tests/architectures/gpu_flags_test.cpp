// Each file gets the behaviour that it was compiled for, whichever the linker sees first.
#include <functional>

#include <cuda_runtime_api.h>

#include "tests/architectures/flags.hpp"
#include "tests/support/machine.hpp"

namespace convoy::test {
namespace {

class MixedFlags : public OnGpu {
 protected:
  void SetUp() override {
    OnGpu::SetUp();
    if (IsSkipped() || HasFailure()) return;
    ASSERT_EQ(cudaMallocManaged(reinterpret_cast<void**>(&x), 12 * sizeof(float)), cudaSuccess);
    w = x + 4;
    y = x + 8;
    *x = *w = 1;
  }

  void TearDown() override {
    if (x != nullptr) cudaFree(x);
  }

  /// While the per-thread stream is being captured, work for it is recorded and work for the legacy stream fails.
  static bool goes_to_the_per_thread_stream(const std::function<Status()>& work) {
    EXPECT_TRUE(is_ok(work()));
    EXPECT_EQ(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeRelaxed), cudaSuccess);
    const Status status = work();
    cudaGraph_t graph = nullptr;
    std::size_t nodes = 0;
    if (cudaStreamEndCapture(cudaStreamPerThread, &graph) == cudaSuccess) {
      cudaGraphGetNodes(graph, nullptr, &nodes);
      cudaGraphDestroy(graph);
    }
    static_cast<void>(cudaGetLastError());
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    return status.ok() && nodes > 0;
  }

  float *x = nullptr, *w = nullptr, *y = nullptr;
};

TEST(MixedFlagsOnTheHost, FilesShareNoKernel) {
  EXPECT_NE(plain_file().kernels->algorithms().at(0), flagged_file().kernels->algorithms().at(0));
}

TEST_F(MixedFlags, FastMathInOneFileFlushesNothingInAnother) {
  *x = 1e-39F;
  for (int round = 0; round < 2; ++round) {  // The second round finds both files' plans in the default context.
    ASSERT_TRUE(is_ok(flagged_file().call(x, w, y)));
    ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    *y = 1;
    ASSERT_TRUE(is_ok(plain_file().call(x, w, y)));
    ASSERT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    EXPECT_EQ(*y, 1e-39F);
  }
}

TEST_F(MixedFlags, ANullStreamIsThatOfTheCallersFile) {
  EXPECT_TRUE(goes_to_the_per_thread_stream([&] { return flagged_file().call(x, w, y); }));
  EXPECT_FALSE(goes_to_the_per_thread_stream([&] { return plain_file().call(x, w, y); }));

  const TensorDesc one(DataType::fp32, NCHW, {1, 1, 1, 1});
  Arguments args;
  args.x = x;
  args.w = w;
  args.y = y;
  for (const Flagged& maker : {plain_file(), flagged_file()}) {
    const Result<Plan> plan = make_plan(Problem::forward(one, {one.type, KCRS, one.shape}, one), *maker.kernels);
    EXPECT_TRUE(goes_to_the_per_thread_stream([&] { return flagged_file().run(*plan, args); }));
    EXPECT_FALSE(goes_to_the_per_thread_stream([&] { return plain_file().run(*plan, args); }));
  }
}

}  // namespace
}  // namespace convoy::test
