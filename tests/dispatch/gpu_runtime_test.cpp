// convoy as a guest in someone else's CUDA program.
#include <thread>

#include <cuda_runtime_api.h>

#include "tests/support/instance.hpp"

namespace convoy::test {
namespace {

class Guest : public OnGpu {
 protected:
  static Case stem() { return Case({1, 3, 32, 32}, {32, 3, 3, 3}).as(DataType::fp16, NHWC); }
  static Status call(const Instance& i, const Options& options = {}) {
    return gpu().run_once(i.problem(), i.arguments(), options);
  }
};

TEST_F(Guest, HostMemoryIsRefusedUnlessTheDeviceCanReadIt) {
  const Instance instance(gpu(), stem(), Data::random);
  const Instance on_host(cpu(), stem(), Data::random);
  Arguments args = instance.arguments();
  args.x = on_host.arguments().x;
  const Status status = gpu().run_once(instance.problem(), args, {});
  int reads_host_memory = 0;
  ASSERT_EQ(cudaDeviceGetAttribute(&reads_host_memory, cudaDevAttrPageableMemoryAccess, 0), cudaSuccess);
  EXPECT_TRUE(reads_host_memory != 0 ? instance.output_is_right()
                                     : is_refusal(status, {"x at", "is host memory", "CpuContext"}));
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
}

TEST_F(Guest, ManagedAndMappedMemoryAreFine) {
  const Instance instance(gpu(), stem(), Data::random);
  Arguments args = instance.arguments();
  void* managed = nullptr;
  void* mapped = nullptr;
  ASSERT_EQ(cudaMallocManaged(&managed, instance.problem().x.span_bytes()), cudaSuccess);
  ASSERT_EQ(cudaHostAlloc(&mapped, instance.problem().w.span_bytes(), cudaHostAllocMapped), cudaSuccess);
  gpu().copy(managed, args.x, instance.problem().x.span_bytes());
  gpu().copy(mapped, args.w, instance.problem().w.span_bytes());
  args.x = managed;
  args.w = mapped;
  EXPECT_TRUE(is_ok(gpu().run_once(instance.problem(), args, {})));
  EXPECT_TRUE(instance.output_is_right());
  cudaFree(managed);
  cudaFreeHost(mapped);
}

// Under ctest each test has a process of its own, so these really are the first calls.
TEST_F(Guest, TheFirstCallMayHappenDuringCapture) {
  Context fresh;
  Options options;
  options.context = &fresh;
  const Instance instance(gpu(), stem(), Data::random);
  EXPECT_TRUE(is_ok(gpu().captured([&] { return call(instance, options); })));
  EXPECT_TRUE(instance.output_is_right());
}

#if defined(CONVOY_USE_CUDNN)
TEST_F(Guest, TheFirstCallOfTheFallbackMayHappenDuringCapture) {
  Context fresh;
  Options options;
  options.context = &fresh;
  options.algorithm = "cudnn";
  const Instance instance(gpu(), Case({2, 32, 8, 8}, {32, 32, 3, 3}).as(DataType::fp16, NHWC), Data::random);
  EXPECT_TRUE(is_ok(gpu().captured([&] { return call(instance, options); })));
  EXPECT_TRUE(instance.output_is_right());
}
#endif

TEST_F(Guest, APendingErrorIsNeitherClearedNorBlamedOnTheCall) {
  const Instance instance(gpu(), stem(), Data::random);
  ASSERT_EQ(cudaSetDevice(-1), cudaErrorInvalidDevice);
  EXPECT_TRUE(is_ok(call(instance)));
  EXPECT_EQ(cudaGetLastError(), cudaErrorInvalidDevice);
  EXPECT_TRUE(instance.output_is_right());
}

TEST_F(Guest, APoolThatHasNoMemoryLeavesNoErrorBehind) {
  const auto pool = gpu().kernels(DataType::fp16).backend().make_allocator(0);
  ASSERT_TRUE(is_ok(pool.status()));
  EXPECT_EQ((*pool)->allocate(std::size_t{1} << 50, gpu().stream()), nullptr);
  EXPECT_EQ(cudaPeekAtLastError(), cudaSuccess);
}

TEST_F(Guest, AWholeHopperHoldsClustersOfThePortableSize) {
  const Result<Device> device = gpu().kernels(DataType::fp16).backend().describe(0);
  if (!device->has_wgmma || device->multiprocessors < 100) GTEST_SKIP() << "needs a whole H100 or H200";
  EXPECT_EQ(device->largest_cluster, 8);
}

TEST_F(Guest, ThreadsOnTheirOwnStreamsShareAPlanAndAContext) {
  constexpr int kThreads = 8;
  std::vector<Instance> instances;
  instances.reserve(kThreads);
  for (int i = 0; i < kThreads; ++i) {
    Case c = stem();
    c.seed = static_cast<std::uint64_t>(i);
    instances.emplace_back(gpu(), c, Data::random);
  }
  const Kernels& kernels = gpu().kernels(DataType::fp16);
  const Result<Plan> plan = make_plan(instances[0].problem(), kernels);
  const GuardedBytes workspaces(gpu(), kThreads * plan->workspace_bytes());
  Context shared;
  Options options;
  options.context = &shared;
  const auto work = [&](std::size_t i) {
    Arguments args = instances[i].arguments();
    args.workspace = workspaces.data() + i * plan->workspace_bytes();
    args.workspace_bytes = plan->workspace_bytes();
    for (int repeat = 0; repeat < 20; ++repeat) {
      EXPECT_TRUE(is_ok(i % 2 == 0 ? plan->run(args, cudaStreamPerThread)
                                   : run_once(instances[i].problem(), args, kernels, cudaStreamPerThread, options)));
    }
    EXPECT_EQ(cudaStreamSynchronize(cudaStreamPerThread), cudaSuccess);
  };
  std::vector<std::thread> threads;
  threads.reserve(kThreads);
  for (std::size_t i = 0; i < kThreads; ++i) threads.emplace_back(work, i);
  for (std::thread& thread : threads) thread.join();
  for (const Instance& instance : instances) EXPECT_TRUE(instance.output_is_right());
  EXPECT_EQ(shared.cached_plans(), 1U);
}

}  // namespace
}  // namespace convoy::test
