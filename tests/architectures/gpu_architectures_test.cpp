// Files and shared libraries that were compiled for different GPUs, in one process.
#include <dlfcn.h>
#include <set>

#include "tests/architectures/part.hpp"
#include "tests/support/instance.hpp"

namespace convoy::test {
namespace {

/// RTLD_GLOBAL lets the second library bind to whatever the first one exports.
const Part& library(const std::string& name) {
  void* const handle = dlopen(("lib" + name + ".so").c_str(), RTLD_NOW | RTLD_GLOBAL);
  if (handle == nullptr) throw std::runtime_error(dlerror());
  return *reinterpret_cast<const Part* (*)()>(dlsym(handle, name.c_str()))();
}

struct Parts {
  const Part& file_75 = *convoy_part_for_75();
  const Part& file_80 = *convoy_part_for_80();
  const Part& library_75 = library("convoy_part_for_75");
  const Part& library_80 = library("convoy_part_for_80");
};

Case stem() { return Case({2, 3, 20, 21}, {40, 3, 3, 3}).as(DataType::fp16, NHWC); }

TEST(Architectures, EachPartKeepsTheKernelsThatItWasCompiledWith) {
  const Parts parts;
  const Problem problem = Problem::forward({DataType::fp16, NHWC, {}}, {DataType::fp16, KRSC, {}}, {});
  const std::vector<std::string> for_75{"few_channel_mma", "few_channel_fma", "direct_by_definition", "direct"};
  const std::vector<std::string> for_80{"few_channel_mma", "direct_by_definition", "direct"};
  EXPECT_EQ(parts.file_75.kernels->names(problem), for_75);
  EXPECT_EQ(parts.file_80.kernels->names(problem), for_80);
  EXPECT_EQ(parts.library_75.kernels->names(problem), for_75);
  EXPECT_EQ(parts.library_80.kernels->names(problem), for_80);

  std::set<const void*> shared_by_nobody;
  for (const Part* part : {&parts.file_75, &parts.file_80, &parts.library_75, &parts.library_80}) {
    EXPECT_TRUE(shared_by_nobody.insert(&part->kernels->backend()).second);
    for (const auto* algorithm : part->kernels->algorithms()) EXPECT_TRUE(shared_by_nobody.insert(algorithm).second);
  }
}

TEST(Architectures, FilesShareTheDefaultContextAndLibrariesDoNot) {
  const Parts parts;
  EXPECT_EQ(parts.file_75.default_context, parts.file_80.default_context);
  EXPECT_NE(parts.library_75.default_context, parts.file_75.default_context);
  EXPECT_NE(parts.library_75.default_context, parts.library_80.default_context);
}

using ArchitecturesOnGpu = OnGpu;

TEST_F(ArchitecturesOnGpu, EachPartConvolvesWithAPlanOfItsOwn) {
  if (convoy_part_for_80()->kernels->backend().describe(0).status().code() == StatusCode::no_kernel_image) {
    GTEST_SKIP() << "needs Ampere or later";
  }
  const Parts parts;
  Instance instance(gpu(), stem(), Data::random);
  for (const Part* part : {&parts.file_75, &parts.file_80, &parts.library_75, &parts.library_80}) {
    const std::size_t plans = part->default_context->cached_plans();
    instance.reset_output();
    ASSERT_TRUE(is_ok(part->convolve(instance.problem(), instance.arguments(), gpu().stream())));
    EXPECT_TRUE(instance.output_is_right());
    EXPECT_EQ(part->default_context->cached_plans(), plans + 1);
  }
}

}  // namespace
}  // namespace convoy::test
